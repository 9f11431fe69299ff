"""Selecting and aggregating the rows of `results.csv`."""

import pandas as pd

from advt_lib.threat import Threat


def get_threat(rows: pd.DataFrame) -> Threat:
    """Return the threat model in the columns `norm` and `eps` of the first of `rows`."""
    return Threat(rows.norm.iloc[0], rows.eps.iloc[0])


def matches_dataset_and_threat(rows: pd.DataFrame, dataset: str, threat: Threat) -> pd.Series:
    """Find the rows of one dataset and threat.

    Args:
        rows: A table with the columns `dataset`, `norm` and `eps`.
        dataset: The name of the dataset.
        threat: The threat model.

    Returns:
        A Boolean mask over `rows`.
    """
    return (
        (rows.dataset == dataset)
        & (rows.norm == threat.norm)
        & ((rows.eps - threat.eps).abs() < 1e-9)
    )


def fill_defense_column(rows: pd.DataFrame) -> pd.DataFrame:
    """Use the name of the denoiser wherever a row has no name for its defense.

    Args:
        rows: A table with the column `denoiser`, and optionally `defense`.

    Returns:
        A copy of `rows` with a complete column `defense` directly before `denoiser`.
    """
    names = rows.get("defense", rows.denoiser)
    names = names.where(names.notna() & (names != ""), rows.denoiser)
    rows = rows.drop(columns="defense", errors="ignore")
    rows.insert(list(rows).index("denoiser"), "defense", names)
    return rows


def is_recheck(rows: pd.DataFrame) -> pd.Series:
    """Find the rechecks: full white-box evaluations of defenses that also have a quick one.

    A recheck uses fewer images or folds than the quick evaluation, so it is reported separately.

    Args:
        rows: Rows of one dataset and threat, with the columns `defense`, `attacker` and `mode`.

    Returns:
        A Boolean mask over `rows`.
    """
    is_white_box = rows.attacker == "white-box"
    quick_defenses = rows.defense[is_white_box & (rows["mode"] == "quick")]
    return is_white_box & (rows["mode"] == "full") & rows.defense.isin(quick_defenses)


def aggregate_folds(rows: pd.DataFrame) -> pd.DataFrame:
    """Average the accuracies of each defense's best configuration over the folds.

    Folds share their test images, so they are never pooled: `n` is the sample size of one fold,
    and the confidence interval is the mean of the folds' intervals.

    Args:
        rows: The rows of one dataset and threat in `results.csv`.

    Returns:
        A row for each `defense`, `attacker`, `mode` and `recheck`, with `n`, the number of `folds`,
        the standard deviation `sd` of the accuracy, and the means of `accuracy`, `ci_low`,
        `ci_high` and `ms_per_image`.
    """
    best_rows = rows[(rows.setting_rank == 1) & (rows.attack == "all")]
    return (
        best_rows.assign(recheck=is_recheck)
        .groupby(["defense", "attacker", "mode", "recheck"], sort=False, as_index=False)
        .agg(
            n=("n", "first"),
            folds=("fold", "nunique"),
            accuracy=("accuracy", "mean"),
            sd=("accuracy", "std"),
            ci_low=("ci_low", "mean"),
            ci_high=("ci_high", "mean"),
            ms_per_image=("ms_per_image", "mean"),
        )
    )
