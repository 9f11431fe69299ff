"""Confidence intervals as matplotlib's error bars."""

import numpy as np
import pandas as pd


def compute_error_bars(rows: pd.DataFrame) -> np.ndarray:
    """Convert confidence intervals to the argument `xerr` or `yerr` of matplotlib.

    Args:
        rows: A table of N rows with the columns `accuracy`, `ci_low` and `ci_high`, in [0, 1].

    Returns:
        The lengths of the lower and the upper error bars in percentage points, of shape 2 × N.
    """
    return 100 * np.array([rows.accuracy - rows.ci_low, rows.ci_high - rows.accuracy]).clip(0)
