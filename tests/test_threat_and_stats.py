"""Threat models, confidence intervals and paired tests."""

import numpy as np
import pytest
import torch
from scipy.stats import binomtest

from advt_lib import Threat, stats


@pytest.mark.parametrize("norm", ["linf", "Linf", "inf", float("inf")])
@pytest.mark.parametrize("eps", [8 / 255, "8/255", "8 / 255"])
def test_threat_accepts_equivalent_spellings(norm, eps):
    threat = Threat(norm, eps)
    assert (threat.norm, threat.eps) == ("Linf", 8 / 255)
    assert threat in {Threat("Linf", 8 / 255)}


@pytest.mark.parametrize(
    ("norm", "eps", "expected"),
    [
        ("inf", "8/255", "L∞ 8/255"),
        ("inf", 0.031, "L∞ 0.031"),
        ("inf", "1e-3", "L∞ 0.001"),
        ("inf", 0.2, "L∞ 0.2"),
        ("l2", 8, "L2 8"),
    ],
)
def test_threat_formats_eps(norm, eps, expected):
    assert str(Threat(norm, eps)) == expected


@pytest.mark.parametrize(
    ("norm", "eps", "message"),
    [
        ("Linf", 8, "8/255"),
        ("L1", 1, "Unknown norm 'L1'.* Choices: Linf, L2"),
        ("L2", -1, "at least 0"),
        ("L2", "nan", "number"),
        ("L2", "1/0", "number"),
    ],
)
def test_invalid_threat_raises(norm, eps, message):
    with pytest.raises(ValueError, match=message):
        Threat(norm, eps)


@pytest.mark.parametrize(
    ("delta", "message"), [(0.11, "outside the threat"), (0.6, "pixel range"), (torch.nan, "NaN")]
)
def test_invalid_attacked_images_raise(delta, message):
    x = torch.full((2, 1, 4, 4), 0.5)
    with pytest.raises(ValueError, match=message):
        Threat("Linf", 0.1).check(x, x + delta)


@pytest.mark.parametrize("correct_count", [0, 1, 17, 40])
def test_confidence_interval_equals_scipy(correct_count):
    result = stats.accuracy(np.arange(40) < correct_count)
    expected = binomtest(correct_count, 40).proportion_ci()
    assert (result.ci_low, result.ci_high) == pytest.approx(expected)


def test_paired_test_equals_scipy_and_has_nominal_coverage():
    rng = np.random.default_rng(0)
    repetition_count, covered_count = 300, 0
    for _ in range(repetition_count):
        # The true accuracies are 0.6 and 0.5.
        first = rng.random(100) < 0.6
        second = np.where(rng.random(100) < 0.5, first, rng.random(100) < 0.4)
        result = stats.paired_test(first, second)
        expected = binomtest(result.only_first, result.only_first + result.only_second)
        assert result.p_value == pytest.approx(expected.pvalue)
        covered_count += result.ci_low <= 0.1 <= result.ci_high
    assert covered_count >= 0.92 * repetition_count


@pytest.mark.parametrize(
    ("first_count", "second_count", "expected"),
    [(6, 6, "not told apart"), (5, 0, "not told apart"), (6, 0, "better"), (0, 6, "worse")],
)
def test_paired_test_verdict_uses_5_percent_level(first_count, second_count, expected):
    # Five discordant images of the same sign give p = 0.0625, and six give p = 0.03125.
    indices = np.arange(20)
    assert stats.paired_test(indices < first_count, indices < second_count).verdict == expected
