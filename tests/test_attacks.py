"""The attacks, against closed forms and against pyautoattack."""

import copy
import random

import numpy as np
import pyautoattack
import pytest
import torch
from torch import nn

import advt_lib as advt
import linear
from advt_lib.attacks import ATTACKS
from advt_lib.attacks.autoattack import run_square

for_each_norm = pytest.mark.parametrize("norm", ["Linf", "L2"])


class OscillateLogits(nn.Module):
    """Makes the gradient misleading, so that AutoAttack's later stages receive images too."""

    def forward(self, logits):
        return logits + 0.02 * (300 * logits).sin()


@for_each_norm
def test_autoattack_equals_pyautoattack(norm):
    model, x, y, threat, _ = linear.create_task(10, norm, image_count=30)
    model = nn.Sequential(model, OscillateLogits())
    reference = pyautoattack.AutoAttack(model, norm=norm, eps=threat.eps, seed=3)
    with torch.random.fork_rng():
        expected, _ = reference.run_standard_evaluation(x, y)
    assert advt.attack("autoattack", model, x, y, threat, seed=3).equal(expected)


@for_each_norm
@pytest.mark.parametrize("name", [name for name in ATTACKS if name != "autoattack"])
def test_attack_stays_within_threat_and_lowers_accuracy(name, norm):
    model, x, y, threat, is_robust = linear.create_task(4, norm)
    if name == "square":  # a robust image would cost 5,000 queries
        is_close = linear.compute_boundary_distances(model, x, y, norm) < 0.6 * threat.eps
        x, y, is_robust = x[is_close], y[is_close], is_robust[is_close]
    attacked = advt.attack(name, model, x, y, threat)
    norms = (attacked - x).flatten(1).norm(p=torch.inf if norm == "Linf" else 2, dim=1)
    assert 0 < norms.max() <= threat.eps * 1.0001
    is_correct = model(attacked).argmax(1) == y
    assert is_correct[is_robust].all()
    if name not in ("uniform", "gaussian", "universal"):  # these do not depend on the image
        assert is_correct[~is_robust].float().mean() <= 0.35


@for_each_norm
def test_fgsm_equals_closed_form(norm):
    model, x, y, threat, _ = linear.create_task(2, norm)
    direction = model[1].weight[1 - y] - model[1].weight[y]
    step = direction.sign() if norm == "Linf" else direction / direction.norm(dim=1, keepdim=True)
    expected = x + threat.eps * step.view_as(x)
    torch.testing.assert_close(advt.attack("fgsm", model, x, y, threat), expected)


@for_each_norm
@pytest.mark.parametrize(("name", "min_success_rate"), [("fgsm", 0.8), ("pgd", 1)])
def test_targeted_attack_reaches_target_class(name, min_success_rate, norm):
    model, x, y, threat, _ = linear.create_task(5, norm)
    large_threat = advt.Threat(norm, 20 * threat.eps)
    for target in (3, (y + 1) % 5):
        attacked = advt.attack(name, model, x, y, large_threat, target=target, batch_size=16)
        assert (model(attacked).argmax(1) == target).float().mean() >= min_success_rate


def test_pgd_path_ends_at_pgd_result_and_increases_loss():
    model, x, y, threat, _ = linear.create_task(2, "L2")
    iterates = advt.pgd_path(model, x, y, threat, steps=5)
    assert len(iterates) == 6
    assert iterates[-1].equal(advt.attack("pgd", model, x, y, threat, steps=5))
    losses = torch.stack([nn.functional.cross_entropy(model(images), y) for images in iterates])
    assert (losses.diff() > -1e-6).all()


def test_autoattack_with_few_classes_warns_and_lists_components():
    model, x, y, threat, _ = linear.create_task(3, "Linf")
    with pytest.warns(UserWarning, match="3 classes.*apgd-ce, apgd-margin, fab-t, square"):
        attacked = advt.attack("autoattack", model, x, y, advt.Threat("Linf", 0.3))
    assert (model(attacked).argmax(1) != y).all()
    with pytest.raises(ValueError, match="fewer than 4 classes"):
        advt.attack("apgd-t", model, x, y, threat)


@pytest.mark.parametrize(
    "shape", [(1, 1, 2), (1, 4, 9), (3, 12, 12), (3, 14, 30), (1, 32, 24), (2, 33, 7)], ids=str
)
def test_l2_square_accepts_any_shape(shape):
    model, x, y, threat, _ = linear.create_task(4, "L2", image_count=6, shape=shape)
    attacked = run_square(model, x, y, threat, queries=20)
    assert attacked.shape == x.shape
    assert threat.contains(x, attacked).all()
    assert not attacked.equal(x)


def test_attack_accepts_channels_last_float64_and_empty_input():
    model, x, y, threat, is_robust = linear.create_task(10, "L2", shape=(3, 6, 8))
    expected = advt.attack("autoattack-quick", model, x, y, threat)
    with torch.inference_mode():
        channels_last = x.contiguous(memory_format=torch.channels_last)
        attacked = advt.attack("autoattack-quick", model, channels_last, y.int(), threat)
    assert attacked.equal(expected)

    attacked = advt.attack("autoattack-quick", model.double(), x.double(), y, threat)
    assert attacked.dtype == torch.float64
    assert (model(attacked).argmax(1) == y).equal(is_robust)

    assert advt.attack("autoattack", model, x[:0], y[:0], threat).shape == x[:0].shape


def get_rng_states():
    numpy_state = np.random.get_state()[1]  # noqa: NPY002
    return torch.get_rng_state().tolist(), random.getstate(), numpy_state.tolist()


def test_attack_and_evaluate_preserve_model_and_rng_state(classifier, digits):
    model = copy.deepcopy(classifier).train()
    model.network[1].eval()
    (x, y), threat = digits.test.tensors(8), advt.Threat("Linf", 0.3)
    weights, rng_states = copy.deepcopy(model.state_dict()), get_rng_states()
    training_modes = [module.training for module in model.modules()]

    report = advt.evaluate(model, x, y, threat, advt.GaussianBlur(), mode="quick")
    advt.attack("fab-t", model, x, y, threat)

    assert report.correct("clean", "none").equal(classifier(x).argmax(1) == y)
    assert all(value.equal(weights[name]) for name, value in model.state_dict().items())
    assert [module.training for module in model.modules()] == training_modes
    assert all(weight.requires_grad and weight.grad is None for weight in model.parameters())
    assert get_rng_states() == rng_states


def test_model_without_gradient_warns():
    model, x, y, threat, _ = linear.create_task(10, "Linf")
    with pytest.warns(UserWarning, match="does not measure its robustness"):
        advt.attack("pgd", nn.Sequential(advt.BitDepth(8), model), x, y, threat, steps=2)


def test_invalid_input_raises():
    model, x, y, threat, _ = linear.create_task(4, "Linf")
    for arguments, options, message in [
        (("pgd", model, (x - 0.5) / 0.2, y), {}, "normalization into the classifier"),
        (("autoatack", model, x, y), {}, "Did you mean 'autoattack'"),
        (("pgd", model, x, y), {"step": 3}, "Did you mean 'steps'"),
        (("pgd", model, x, y[1:]), {}, "40 class indices"),
        (("pgd", model, x, y + 3), {}, "4 classes"),
        (("square", model, x, y), {"target": 1}, "takes no options"),
    ]:
        with pytest.raises(ValueError, match=message):
            advt.attack(*arguments, threat, **options)


def test_invalid_result_of_registered_attack_is_not_stored(tmp_path, monkeypatch):
    model, x, y, threat, _ = linear.create_task(4, "Linf")
    monkeypatch.setitem(ATTACKS, "mine", lambda model, x, y, threat: x + 2 * threat.eps)
    with pytest.raises(ValueError, match=r"'mine'.*outside the threat"):
        advt.attack("mine", model, x, y, threat, store=tmp_path)
    monkeypatch.setitem(ATTACKS, "mine", lambda model, x, y, threat: x)
    assert advt.attack("mine", model, x, y, threat, store=tmp_path).equal(x)
