"""The white-box attacker: backward passes, randomized defenses, the budget and broken defenses."""

import numpy as np
import pytest
import torch
from scipy.stats import norm as normal
from torch import nn
from torch.nn import functional as F

import advt_lib as advt
import broken_defenses
import linear
from advt_lib.denoisers.surrogates import (
    DifferentiableJpeg,
    FiniteDifferenceSurrogate,
    LinearSurrogate,
    fit_linear_surrogate,
)
from advt_lib.evaluation.backward_passes import find_backward_passes

pytestmark = pytest.mark.filterwarnings("ignore:With .* classes")


class WithoutGradient(nn.Module):
    def __init__(self, module):
        super().__init__()
        self.module = module

    def forward(self, x):
        return self.module(x).detach()


class Rotation(nn.Module):
    """A linear denoiser that no convolution approximates."""

    def forward(self, x):
        return x.flip(2, 3)


class UnseededNoise(nn.Module):
    def __init__(self, std):
        super().__init__()
        self.std = std

    def forward(self, x):
        noise = np.random.default_rng().standard_normal(x.shape, np.float32)
        return x + self.std * torch.from_numpy(noise)


def compute_gradient(model, x):
    leaf = x.clone().requires_grad_()
    return torch.autograd.grad(model(leaf)[:, 0].sum(), leaf)[0]


def create_linear_defense(denoiser):
    """Return a task behind the linear `denoiser`, with its robust images from the closed form."""
    model, x, _, threat, _ = linear.create_task(4, "Linf")
    y, composed = model(denoiser(x)).argmax(1), linear.compose_with_denoiser(model, denoiser)
    is_robust = linear.compute_boundary_distances(composed, x, y, "Linf") > threat.eps
    return linear.Task(model, x, y, threat, is_robust)


@pytest.mark.parametrize("quality", [30, 80])
@pytest.mark.parametrize("crop", [np.s_[:], np.s_[:, :1], np.s_[..., :21, :27]])
def test_differentiable_jpeg_is_close_to_pillow(photos, quality, crop):
    x = photos[crop]
    expected = advt.Jpeg(quality)(x)
    error = (DifferentiableJpeg(quality)(x) - expected).abs().mean()
    assert error < 0.6 * (x - expected).abs().mean()


def test_fitted_surrogate_recovers_a_convolution(photos):
    weight = torch.randn(3, 3, 7, 7, generator=torch.Generator().manual_seed(0)) / 50
    surrogate = fit_linear_surrogate(lambda x: F.conv2d(x, weight, padding=3), photos, 0.02)
    torch.testing.assert_close(surrogate.weight, weight, atol=1e-4, rtol=0)


def test_finite_differences_remove_the_bias_of_the_fitted_surrogate(photos):
    torch.manual_seed(0)
    denoise = broken_defenses.differentiate_total_variation
    fitted = fit_linear_surrogate(denoise, photos, 2 / 255)
    leaf = photos[:1].repeat(30, 1, 1, 1).requires_grad_()  # 30 estimates
    direction = torch.randn_like(leaf[:1]).expand_as(leaf)
    expected, by_fit, by_differences = (
        torch.autograd.grad(function(leaf), leaf, direction)[0].mean(0)
        for function in (denoise, fitted, FiniteDifferenceSurrogate(denoise, fitted, 2 / 255))
    )
    assert (by_differences - expected).norm() < 0.7 * (by_fit - expected).norm()


def test_identity_surrogate_follows_a_change_of_shape():
    x = torch.full((2, 3, 8, 8), 0.25)
    torch.testing.assert_close(LinearSurrogate((1, 4, 4))(x), torch.full((2, 1, 4, 4), 0.25))


@pytest.mark.parametrize("is_inside_classifier", [False, True])
def test_chain_keeps_the_gradients_of_its_differentiable_stages(is_inside_classifier):
    model, x, _, threat, _ = linear.create_task(4, "Linf")
    chain = nn.Sequential(advt.BitDepth(8), Rotation())
    arguments = (nn.Sequential(chain, model), None) if is_inside_classifier else (model, chain)
    passes = {p.name: p.model for p in find_backward_passes(*arguments, x, threat)}
    expected = compute_gradient(nn.Sequential(Rotation(), model), x)
    torch.testing.assert_close(compute_gradient(passes["identity"], x), expected)
    assert "exact" not in passes
    for approximate in passes.values():
        torch.testing.assert_close(approximate(x.clone().requires_grad_()), model(chain(x)))


def test_fitted_surrogate_reaches_the_closed_form_without_a_gradient():
    model, x, y, threat, is_robust = create_linear_defense(blur := advt.GaussianBlur(0.8))
    report = advt.evaluate(model, x, y, threat, WithoutGradient(blur), mode="quick")
    assert not (is_robust & ~report.correct()).any()
    assert report.correct().sum() <= is_robust.sum() + 1


def test_user_surrogate_is_the_backward_pass_of_builtin_and_extra_attacks():
    model, x, y, threat, is_robust = create_linear_defense(Rotation())
    denoiser, gradients = WithoutGradient(Rotation()), []

    def record_gradient(model, images, labels, threat):
        gradients.append(compute_gradient(model, images)[0])
        return images

    options = {"mode": "quick", "surrogate": Rotation(), "extra": {"mine": record_gradient}}
    report = advt.evaluate(model, x, y, threat, denoiser, **options)
    assert report.correct().equal(is_robust)
    expected = compute_gradient(nn.Sequential(Rotation(), model), x)[0]
    assert any(gradient.allclose(expected) for gradient in gradients)
    assert report.convergence.backward_pass.iloc[-1] == "user surrogate"


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"surrogate": WithoutGradient(nn.Identity())}, ValueError, "gives no gradient"),
        ({"surrogate": {"jpg": nn.Identity()}}, ValueError, "key 'jpg'"),
        ({"surrogate": nn.AvgPool2d(2)}, ValueError, "surrogate returns images of"),
        ({"surrogate": torch.sin}, TypeError, "surrogate"),
        ({"budget": 100}, TypeError, "AttackBudget"),
        ({"extra": {"transfer": torch.zeros(1)}}, ValueError, "reserved"),
    ],
)
def test_invalid_option_raises(options, error, message):
    model, x, y, threat, _ = linear.create_task(4, "Linf")
    with pytest.raises(error, match=message):
        advt.evaluate(model, x, y, threat, advt.Jpeg(80), **options)


def test_accuracy_under_unseeded_noise_equals_closed_form():
    # With two classes, the margin under noise is normal, and the optimal attack shifts its mean.
    model, x, y, threat, _ = linear.create_task(2, "L2", image_count=100)
    distances, std = linear.compute_boundary_distances(model, x, y, "L2").numpy(), 2 * threat.eps
    report = advt.evaluate(model, x, y, threat, UnseededNoise(std), mode="quick")
    for attacker, shift in {"clean": 0, "white-box": threat.eps}.items():
        expected = normal.cdf((distances - shift) / std).mean()
        assert report.accuracy(attacker) == pytest.approx(expected, abs=0.055)  # 5 deviations
    row = report.table.iloc[-1]
    assert (row.attacker, row.draws, row.rankable) == ("white-box", 20, False)
    assert 0.01 < row.draw_sd < 0.1
    assert "margin-pgd eot" in row.attacks_run


def test_only_differentiable_denoisers_without_optimization_loop_are_rankable():
    model, x, y, threat, _ = linear.create_task(4, "Linf", image_count=4)
    declared = Rotation()
    declared.has_optimization_loop = False
    expected = {
        advt.TensorDenoiser("tt", (3, 2, 1), 2, 2, layout="stack"): True,
        advt.TensorDenoiser("nmf", 2, 2, 2): False,
        advt.BitDepth(4): False,
        Rotation(): False,
        declared: True,
    }
    denoisers = {str(index): denoiser for index, denoiser in enumerate(expected)}
    options = {"mode": "quick", "attack": "fgsm", "budget": advt.AttackBudget(1, queries=1)}
    table = advt.evaluate(model, x, y, threat, denoisers, **options).table
    assert table.query("attacker == 'white-box'").rankable.tolist() == [True, *expected.values()]
    defense = nn.Sequential(denoisers["1"], model)  # as `load_defense` returns it
    assert not advt.evaluate(defense, x, y, threat, **options).table.rankable.any()


def test_budget_sets_the_passes_of_the_attack():
    model, x, y, threat, is_robust = linear.create_task(4, "Linf")

    def count_passes(**budget):
        calls, denoiser = [], nn.Identity()
        denoiser.register_forward_hook(lambda *_: calls.append(None))
        options = {"mode": "quick", "attack": "fgsm", "budget": advt.AttackBudget(**budget)}
        report = advt.evaluate(model, x, y, threat, denoiser, **options)
        assert report.correct().equal(is_robust)
        assert report.convergence.steps.max() == 2 * budget.get("steps", 60)
        return len(calls)

    default_count = count_passes()
    assert count_passes(steps=10) < default_count - 100
    assert count_passes(queries=400) > default_count + 250
    with pytest.raises(ValueError, match="steps"):
        advt.AttackBudget(steps=0)


def test_full_mode_holds_standard_autoattack_at_the_smallest_budget():
    model, x, y, threat, is_robust = linear.create_task(4, "L2", image_count=4)
    options = {"attack": "fgsm", "budget": advt.AttackBudget(1, 1, 1, 1)}
    calls = []
    model.register_forward_hook(lambda *_: calls.append(None))
    report = advt.evaluate(model, x, y, threat, **options)
    tried = report.attacks.set_index("attack").tried
    names = ["apgd-ce", "apgd-t", "fab-t", "carlini-wagner", "hop-skip-jump", "square"]
    assert (tried[names] >= int(is_robust.sum())).all()
    assert len(calls) > 5000
    assert report.correct().equal(is_robust)


@pytest.fixture(scope="module")
def colour_task(photos):
    """A convolutional classifier, and crops of photographs that it labels."""
    x = photos.unfold(2, 16, 16).unfold(3, 16, 16).permute(0, 2, 3, 1, 4, 5).flatten(0, 2)[::2]
    with torch.random.fork_rng():
        torch.manual_seed(0)
        layers = [nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Flatten(), nn.Linear(8 * 14 * 14, 4)]
    return nn.Sequential(*layers).eval().requires_grad_(False), x.contiguous()


# The benchmark's held-out defenses stay out of the tests, so that nothing is tuned to them.
@pytest.mark.parametrize(
    ("name", "norm"),
    [
        ("JPEG", "L2"),
        ("WebP", "L2"),
        ("total variation", "Linf"),
        ("noise", "Linf"),
        ("rounding, tensor", "L2"),
        ("JPEG, tensor", "Linf"),
    ],
)
def test_white_box_attacker_matches_the_adaptive_attack(colour_task, name, norm):
    (model, x), defense = colour_task, broken_defenses.DEFENSES[name]
    threat = advt.Threat(norm, "3/255" if norm == "Linf" else 0.25)
    y = model(x).argmax(1)
    torch.manual_seed(0)
    attacked = defense.attack(model, x, y, threat, steps=20)
    adaptive, clean = (
        broken_defenses.measure_accuracy(defense, model, i, y) for i in (attacked, x)
    )
    options = {"mode": "quick", "attack": "uniform", "budget": advt.AttackBudget(20, queries=10)}
    report = advt.evaluate(model, x, y, threat, defense.denoiser, **options)
    assert adaptive < clean - 0.2
    assert report.accuracy() <= adaptive + 1 / len(x)
