"""The text of titles, legends and axis labels that several plots share."""

import pandas as pd

from advt_lib.results.rows import get_threat

ACCURACY_AXIS_LABEL = "accuracy (%), 95% CI"


def join_title(prefix: str, description: str) -> str:
    """Return "<prefix>, <description>", or only `description` if `prefix` is empty."""
    return f"{prefix}, {description}" if prefix else description


def format_range(values: pd.Series) -> str:
    """Return "<minimum>–<maximum>" of `values`, or a single number if the two are equal."""
    minimum, maximum = values.min(), values.max()
    return str(minimum) if minimum == maximum else f"{minimum}–{maximum}"


def format_attacker_label(rows: pd.DataFrame, default_image_count: int | None = None) -> str:
    """Name an attacker and the conditions of its evaluation.

    Args:
        rows: The rows of one attacker, with the columns `attacker` and `n`, optionally `mode`, and
            `radius` if the attacker is "certified".
        default_image_count: The sample size that the figure states elsewhere. If it is given and
            differs from the rows' `n`, the label states `n`.

    Returns:
        A label such as "unaware" or "white-box (quick, n = 500)".
    """
    attacker = rows.attacker.iloc[0]
    details = []
    if attacker != "clean" and "quick" in set(rows.get("mode", ())):
        details.append("quick")
    if attacker == "certified":
        details.append(f"L2 radius {rows.radius.iloc[0]:g}")
    if default_image_count and rows.n.max() != default_image_count:
        details.append(f"n = {rows.n.max():,}")
    return f"{attacker} ({', '.join(details)})" if details else attacker


def format_dataset_and_threat(rows: pd.DataFrame) -> str:
    """Return text such as "cifar10, L∞ 8/255" from the `dataset`, `norm` and `eps` of `rows`."""
    return f"{rows.dataset.iloc[0]}, {get_threat(rows)}"


def format_experiment_subtitle(rows: pd.DataFrame) -> str:
    """Return a subtitle with the dataset, threat, sample size, number of folds and profile.

    Args:
        rows: The rows of one dataset and threat in `results.csv`.
    """
    first, fold_count = rows.iloc[0], rows.fold.nunique()
    folds = f"{fold_count} folds" if fold_count > 1 else f"{fold_count} fold"
    return (
        f"{format_dataset_and_threat(rows)}, n = {first.n:,} test images, "
        f"{folds}, {first.profile} profile"
    )


def format_interval_subtitle(rows: pd.DataFrame) -> str:
    """Return a subtitle with the dataset, threat, sample size and widest confidence interval.

    Args:
        rows: A table with the columns `dataset`, `norm`, `eps`, `n`, `ci_low` and `ci_high`.
    """
    max_half_width = 100 * (rows.ci_high - rows.ci_low).max() / 2
    return (
        f"{format_dataset_and_threat(rows)}, n = {rows.n.max():,}, "
        f"95% confidence intervals up to ± {max_half_width:.0f} percentage points"
    )
