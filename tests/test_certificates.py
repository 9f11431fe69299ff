"""Randomized smoothing, against closed forms and against SciPy."""

import pytest
import torch
from scipy import stats
from torch import nn

import advt_lib as advt
import linear
from advt_lib.extensions.certificates.smoothing import compute_radius


class RecordingClassifier(nn.Module):
    """Records its batches. It predicts class 0 for the first `zero_count` images, then class 1."""

    def __init__(self, zero_count):
        super().__init__()
        self.zero_count, self.batches = zero_count, []

    def forward(self, x):
        first_index = sum(map(len, self.batches))
        if len(x) > 1:  # a single image is argument validation
            self.batches.append(x)
        return torch.eye(2)[(first_index + torch.arange(len(x)) >= self.zero_count).long()]


def test_radius_of_linear_classifier_approaches_boundary_distance():
    model, x, y, *_ = linear.create_task(2, "L2")
    distances = linear.compute_boundary_distances(model, x, y, "L2")
    sigma = 0.06  # clamping needs more than six standard deviations
    certificates = advt.certify(model, x, y, sigma, samples=10_000, alpha=1e-4)
    radii = certificates.radii
    assert (radii <= distances).all()
    assert (radii > distances.clamp_max(2 * sigma) - 0.25 * sigma).all()
    assert certificates.classes.equal(y.masked_fill(radii == 0, -1))
    assert certificates.accuracy(sigma) == pytest.approx((radii >= sigma).float().mean())


@pytest.mark.parametrize("seed", range(3))
def test_multiclass_radius_with_denoiser_is_within_boundary_distance(seed):
    model, x, *_ = linear.create_task(5, "L2", image_count=20, seed=seed)
    blur = advt.GaussianBlur(0.5)
    composed = linear.compose_with_denoiser(model, blur)
    y = composed(x).argmax(1)
    certificates = advt.certify(model, x, y, 0.03, blur, seed)
    # With several classes the majority may differ from the prediction, but only near a tie.
    assert (certificates.radii <= linear.compute_boundary_distances(composed, x, y, "L2")).all()
    assert certificates.accuracy() > 0.5


def test_false_certificate_rate_matches_alpha():
    model, x, y, *_ = linear.create_task(2, "L2")
    distances = linear.compute_boundary_distances(model, x, y, "L2")
    indices = (distances - 0.05).abs().argmin().repeat(300)
    certificates = advt.certify(model, x[indices], y[indices], 0.05, samples=100, alpha=0.2)
    assert 0.05 < (certificates.radii > distances[indices]).float().mean() < 0.25


@pytest.mark.parametrize("votes", [0, 500, 560, 900, 1000])
def test_radius_uses_clopper_pearson_bound(votes):
    lower_bound = stats.binomtest(votes, 1000, alternative="greater").proportion_ci(0.999).low
    expected = 0.25 * stats.norm.ppf(max(lower_bound, 0.5))
    assert compute_radius(votes, 1000, 0.25, 0.001) == pytest.approx(expected)


def test_selection_uses_separate_samples_and_all_samples_are_clamped():
    x, y, model = torch.rand(1, 1, 6, 6), torch.tensor([1]), RecordingClassifier(zero_count=10)
    certificates = advt.certify(model, x, y, 1.0, samples=200, selection=10)
    # The selected class is 0, and all 200 votes are for class 1.
    assert certificates.classes.tolist() == [-1]
    assert certificates.accuracy() == 0
    samples = torch.cat(model.batches)
    assert len(samples.unique(dim=0)) == 210
    assert (samples.min(), samples.max()) == (0, 1)


def test_certificate_is_independent_of_later_images_and_store(tmp_path):
    model, x, y, *_ = linear.create_task(3, "L2", image_count=30)
    rng_state = torch.get_rng_state()
    certificates = advt.certify(model, x, y, 0.05, samples=100, store=tmp_path)
    radii = certificates.radii
    assert advt.certify(model, x[:25], y[:25], 0.05, samples=100).radii.equal(radii[:25])
    assert advt.certify(model, x, y, 0.05, samples=100, store=tmp_path).radii.equal(radii)
    assert not advt.certify(model, x, y, 0.05, seed=1, samples=100).radii.equal(radii)
    assert torch.get_rng_state().equal(rng_state)

    accuracies = certificates.curve().accuracy
    assert accuracies.is_monotonic_decreasing
    assert accuracies.iloc[-1] == 0
    assert "n = 30" in repr(certificates)


def test_tuned_denoiser_increases_certified_accuracy(classifier, digits):
    val, test = digits.fold(0)[1].tensors(30), digits.test.tensors(40)
    accuracies = {}
    for kind in (None, "tensor"):
        best = advt.tune_smoothing(classifier, *val, 0.3, kind, sigmas=[0.01, 0.3], samples=100)
        assert best.sigma == 0.3  # 0.01 cannot certify the radius
        certificates = advt.certify(classifier, *test, best.sigma, best.denoiser, samples=100)
        accuracies[kind] = certificates.accuracy(0.3)
    assert accuracies["tensor"] > accuracies[None] + 0.1


def test_tune_smoothing_treats_one_denoiser_as_a_list(classifier, digits):
    val, blur = digits.fold(0)[1].tensors(5), advt.denoisers.GaussianBlur(1.0)
    from_module, from_list = (
        advt.tune_smoothing(classifier, *val, 0.1, denoisers, sigmas=[0.2, 0.4], samples=20)
        for denoisers in (blur, [blur])
    )
    assert from_module.denoiser is blur
    assert from_module.table.equals(from_list.table)


def test_invalid_input_raises():
    model, x, y, *_ = linear.create_task(2, "L2")
    for message, call in {
        "above 0": lambda: advt.certify(model, x, y, 0),
        "sigma must be a number": lambda: advt.certify(model, x, y, advt.Threat("L2", 1)),
        "cannot certify any radius": lambda: advt.certify(model, x, y, 0.1, samples=5),
        "alpha must be": lambda: advt.certify(model, x, y, 0.1, alpha=0.999),
        "no images": lambda: advt.certify(model, x[:0], y[:0], 0.1),
        "normalization": lambda: advt.certify(model, x - 1, y, 0.1),
        "must be a torch.nn.Module": lambda: advt.certify(model, x, y, 0.1, "tensor"),
        "cannot certify radius=1": lambda: advt.tune_smoothing(model, x, y, 1, sigmas=[0.1]),
        "Did you mean 'blur'": lambda: advt.tune_smoothing(model, x, y, 1, "blurr"),
    }.items():
        with pytest.raises((ValueError, TypeError), match=message):
            call()
