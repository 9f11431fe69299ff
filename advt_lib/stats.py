"""Confidence intervals and significance tests for accuracies."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import special


class Accuracy(NamedTuple):
    """An accuracy with its 95% Clopper–Pearson confidence interval.

    Attributes:
        n: The number of images.
        accuracy: The fraction of them that is classified correctly.
        ci_low: The lower confidence bound.
        ci_high: The upper confidence bound.
    """

    n: int
    accuracy: float
    ci_low: float
    ci_high: float


class PairedTestResult(NamedTuple):
    """The result of a paired test of two defenses on the same images.

    Attributes:
        n: The number of images.
        only_first: The number of images that only the first defense classifies correctly.
        only_second: The number of images that only the second defense classifies correctly.
        difference: The first accuracy minus the second.
        ci_low: The lower 95% confidence bound of `difference`.
        ci_high: The upper 95% confidence bound of `difference`.
        p_value: The two-sided p-value for the null hypothesis of equal accuracies.
    """

    n: int
    only_first: int
    only_second: int
    difference: float
    ci_low: float
    ci_high: float
    p_value: float

    @property
    def verdict(self) -> str:
        """Whether the first defense is "better", "worse" or "not told apart" at the 5% level."""
        if self.p_value >= 0.05:
            return "not told apart"
        return "better" if self.difference > 0 else "worse"


def compute_interval(success_count: float, n: int) -> tuple[float, float]:
    """Compute the exact 95% confidence interval of a binomial proportion.

    Reference: Clopper and Pearson (1934), "The use of confidence or fiducial limits illustrated in
    the case of the binomial".

    Args:
        success_count: The number of successes.
        n: The number of trials.

    Returns:
        The lower and the upper bound.
    """
    failure_count = n - success_count
    low = special.betaincinv(success_count, failure_count + 1, 0.025) if success_count else 0.0
    high = special.betaincinv(success_count + 1, failure_count, 0.975) if failure_count > 0 else 1.0
    return float(low), float(high)


def accuracy(correct: ArrayLike) -> Accuracy:
    """Compute an accuracy and its confidence interval.

    Args:
        correct: N booleans, true for each correctly classified image. Or draws × N of a randomized
            model: the accuracy is then their mean, with the conservative interval of one draw.

    Returns:
        N, the accuracy and the bounds of its 95% Clopper–Pearson interval.
    """
    is_correct = np.atleast_2d(np.asarray(correct, dtype=bool))
    draw_count, n = is_correct.shape
    correct_count = int(is_correct.sum()) / draw_count
    return Accuracy(n, correct_count / n, *compute_interval(correct_count, n))


def paired_test(first: ArrayLike, second: ArrayLike) -> PairedTestResult:
    """Compare two defenses on the same images with McNemar's exact test.

    References: McNemar (1947) for the test, and Bonett and Price (2012), "Adjusted Wald confidence
    interval for a difference of binomial proportions based on paired data", for the interval.

    Args:
        first: N booleans, true for each image that the first defense classifies correctly.
        second: The same for the second defense, in the same order.

    Returns:
        The difference of the accuracies, its 95% confidence interval and the p-value.
    """
    first, second = np.asarray(first, dtype=bool), np.asarray(second, dtype=bool)
    n = len(first)
    only_first, only_second = int((first & ~second).sum()), int((second & ~first).sum())
    tail_probability = special.bdtr(min(only_first, only_second), only_first + only_second, 0.5)
    p_value = min(1.0, 2 * float(tail_probability))

    # The Laplace estimates of the two discordant proportions.
    p_first, p_second = (only_first + 1) / (n + 2), (only_second + 1) / (n + 2)
    center = p_first - p_second
    half_width = float(special.ndtri(0.975) * np.sqrt((p_first + p_second - center**2) / (n + 2)))
    low, high = max(-1.0, center - half_width), min(1.0, center + half_width)
    return PairedTestResult(
        n, only_first, only_second, (only_first - only_second) / n, low, high, p_value
    )
