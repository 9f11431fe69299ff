"""The table that compares measured accuracies with published ones."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from advt_lib import leaderboard, stats
from advt_lib.results.rows import aggregate_folds, fill_defense_column
from advt_lib.threat import Threat

_COLUMNS = (
    "dataset",
    "threat",
    "source",
    "defense",
    "attacker",
    "mode",
    "n",
    "folds",
    "accuracy",
    "sd",
    "ci_low",
    "ci_high",
    "ms_per_image",
    "rank",
    "note",
    "recheck",
    "radius",
)
_DTYPES = {"folds": "Int64", "rank": "Int64", "sd": float, "radius": float, "ms_per_image": float}


def comparison(results: pd.DataFrame) -> pd.DataFrame:
    """Compare measured accuracies with those of RobustBench and of the paper.

    Args:
        results: Rows of `results.csv`, of any number of datasets and threats.

    Returns:
        For each `dataset` and `threat`, the published rows and then the measured ones: a row for
        each `source`, `defense`, `attacker` and `mode`. Measured rows have the columns of
        `aggregate_folds`, and in published rows `folds` is missing. `rank` is the position of a
        white-box accuracy on RobustBench, `radius` is the L2 radius of a certified accuracy, and
        `note` is a remark for the reader.
    """
    records = []
    groups = fill_defense_column(results).groupby(["dataset", "norm", "eps"], sort=False)
    for (dataset, norm, eps), rows in groups:
        threat = Threat(norm, eps)
        defaults = {"dataset": dataset, "threat": str(threat), "note": "", "recheck": False}
        records += [defaults | row for row in _generate_published_rows(dataset, threat)]
        records += [defaults | row for row in _generate_measured_rows(dataset, threat, rows)]
    return pd.DataFrame(records, columns=list(_COLUMNS)).astype(_DTYPES).round(6)


def _generate_published_rows(dataset: str, threat: Threat) -> Iterator[dict[str, Any]]:
    for title, entry in leaderboard.get_leaders(dataset, threat).items():
        yield _build_published_row("RobustBench", title, "clean", entry.clean)
        ranking = {"rank": int(entry.name) + 1, "note": entry.model}
        yield _build_published_row("RobustBench", title, "white-box", entry.robust) | ranking
    for attacker, accuracy in zip(
        ("clean", "unaware"), leaderboard.PAPER.get((dataset, threat), ())
    ):
        note = "not ranked: no white-box accuracy" if attacker == "unaware" else ""
        yield _build_published_row("paper", "tensor", attacker, accuracy) | {"note": note}


def _build_published_row(
    source: str, defense: str, attacker: str, accuracy: float
) -> dict[str, Any]:
    image_count = leaderboard.TEST_IMAGE_COUNT
    ci_low, ci_high = stats.compute_interval(round(accuracy * image_count), image_count)
    return {
        "source": source,
        "defense": defense,
        "attacker": attacker,
        "mode": "full",
        "n": image_count,
        "accuracy": accuracy,
        "ci_low": ci_low,
        "ci_high": ci_high,
    }


def _generate_measured_rows(
    dataset: str, threat: Threat, rows: pd.DataFrame
) -> Iterator[dict[str, Any]]:
    profile = rows.profile.iloc[0]
    source = "demo, not ranked" if profile == "demo" else f"ours, {profile}"
    entries = leaderboard.entries(dataset, threat)
    keys = ["defense", "attacker", "mode"]
    for row in aggregate_folds(rows).to_dict("records"):
        fold_rows = rows[(rows[keys] == [row[key] for key in keys]).all(axis=1)]
        if row["attacker"] == "certified":
            row["radius"] = fold_rows.radius.iloc[0]
        if profile != "demo" and len(entries) and _is_rankable(row, fold_rows):
            row["rank"] = int((entries.robust > row["accuracy"]).sum()) + 1
        yield row | {"source": source, "note": _format_note(row, fold_rows)}


def _is_rankable(row: dict[str, Any], fold_rows: pd.DataFrame) -> bool:
    """Only a nonzero full white-box accuracy of a defense that RobustBench accepts is ranked."""
    is_accepted = "rankable" in fold_rows and fold_rows.rankable.isin([True, "True", "TRUE"]).all()
    is_full_white_box = (row["attacker"], row["mode"]) == ("white-box", "full")
    return bool(is_accepted and is_full_white_box and row["accuracy"] > 0)


def _format_note(row: dict[str, Any], fold_rows: pd.DataFrame) -> str:
    """Return the remarks on the aggregated `row`, given its `fold_rows` in `results.csv`."""
    notes = []
    # Report every other defense that is not worse than the tensor denoiser under attack.
    if row["attacker"] != "clean":
        verdicts = set(fold_rows.versus_tensor.dropna())
        if verdicts and "worse" not in verdicts and row["defense"] != "tensor-authors":
            if "better" not in verdicts:
                notes.append("no significant difference from tensor")
            else:
                notes.append(
                    "better than tensor" + ("" if len(verdicts) == 1 else " on some folds")
                )
    if (draw_count := fold_rows.get("draws", pd.Series([1])).max()) > 1:
        notes.append(f"mean of {draw_count:.0f} draws, ± {100 * fold_rows.draw_sd.mean():.1f}")
    attacks_run = str(fold_rows.attacks_run.iloc[0]) if "attacks_run" in fold_rows else ""
    if row["attacker"] == "unaware" and "," not in attacks_run:  # AutoAttack lists its components
        notes.append(f"{attacks_run} in place of AutoAttack")
    if row["attacker"] == "transfer" and attacks_run == "apgd-transfer":  # a row of release 0.4.0
        notes.append("APGD alone, which overstates accuracy")
    return "; ".join(notes)
