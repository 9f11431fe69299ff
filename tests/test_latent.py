"""The latent attack features, and the fused and the universal attack."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import advt_lib as advt
import linear
from advt_lib.extensions.latent import plans
from advt_lib.extensions.latent.features import factorize_perturbations
from advt_lib.extensions.latent.fusion import compute_consensus


def compute_absolute_cosine(first, second):
    return F.cosine_similarity(first.flatten(), second.flatten(), 0).abs()


@pytest.mark.parametrize("seed", range(3))
def test_factorization_recovers_known_components_from_noise(seed):
    generator = torch.Generator().manual_seed(seed)
    expected_factors = {
        "attack_factors": torch.tensor([[0.0, 2, 4, 4], [1, 1, 0, 1]]),
        "model_factors": torch.tensor([[1.0, 0, 1], [1, 1, 1]]),
        "components": torch.randn(2, 3, 8, 8, generator=generator),
    }
    image_factors = torch.randn(2, 60, generator=generator)
    terms = torch.einsum("ra,rm,rchw,rn->ramnchw", *expected_factors.values(), image_factors)
    noise = 2 * terms.std() * torch.randn(terms.shape[1:], generator=generator)
    perturbations = terms.sum(0) + noise

    factors = factorize_perturbations(0.01 * perturbations, 2)

    for name, expected in expected_factors.items():
        assert min(map(compute_absolute_cosine, getattr(factors, name), expected)) > 0.95
    expected_shares = terms.flatten(1).square().sum(1) / perturbations.square().sum()
    torch.testing.assert_close(factors.shares, expected_shares, rtol=0.1, atol=0)


def test_consensus_recovers_common_direction_of_noisy_perturbations():
    generator = torch.Generator().manual_seed(0)
    directions = torch.randn(5, 3, 8, 8, generator=generator)
    noisy = directions + torch.randn(4, 3, *directions.shape, generator=generator)
    for consensus, expected, single in zip(compute_consensus(noisy), directions, noisy[0, 0]):
        assert (consensus * expected).sum() > 0
        assert compute_absolute_cosine(consensus, expected) > 0.9
        assert compute_absolute_cosine(single, expected) < 0.9
    assert compute_consensus(0 * noisy).isfinite().all()


@pytest.mark.parametrize("norm", ["Linf", "L2"])
def test_attacks_on_linear_classifier_equal_closed_form(norm):
    model, x, y, threat, is_robust = linear.create_task(2, norm)
    latent = advt.latent_features({"linear": model}, x, y, threat, rank=1)
    normal = model[1].weight[0] - model[1].weight[1]
    expected_pattern = normal.sign() if norm == "Linf" else normal
    assert compute_absolute_cosine(latent.initial_pattern, expected_pattern) > 0.99

    fused = advt.attack("fused", model, x, y, threat, others=[model])
    assert (model(fused).argmax(1) == y).equal(is_robust)

    # One direction misclassifies one class, and needs no gradient.
    non_differentiable = nn.Sequential(advt.BitDepth(1), model)
    universal = advt.attack("universal", non_differentiable, x, y, threat, pattern=latent.pattern)
    is_misclassified = model(universal).argmax(1) != y
    assert any(is_misclassified.equal(~is_robust & (y == label)) for label in (0, 1))


def test_transfer_matrix_and_transfer_attacker_match_named_attacks():
    model, x, y, threat, _ = linear.create_task(4, "Linf")
    first, second = (linear.create_task(4, "Linf", seed=seed).model for seed in (1, 2))
    for surrogate in (first, second):
        for parameter, target_parameter in zip(surrogate.parameters(), model.parameters()):
            parameter.lerp_(target_parameter, 0.7)
    latent = advt.latent_features({"first": first, "second": second}, x, y, threat, rank=2)
    loading_sums = latent.loadings.groupby(["component", "mode"]).loading.sum()
    assert loading_sums.tolist() == pytest.approx([1] * 4, abs=1e-5)

    images_by_attack = {
        "fused": advt.attack("fused", first, x, y, threat, others=[second]),
        "universal": advt.attack("universal", first, x, y, threat, pattern=latent.pattern),
        "bim on second": advt.attack("bim", second, x, y, threat),
    }
    expected = {
        attack: int((model(images).argmax(1) == y).sum()) / len(y)
        for attack, images in images_by_attack.items()
    }
    matrix = advt.transfer_matrix(latent, {"target": model}, x, y, threat)
    assert len(matrix) == 3 * (1 + 8 + 8)  # models × (clean, source attacks, combinations)
    held_out = matrix[matrix.held_out].set_index("attack").accuracy
    assert held_out[list(expected)].to_dict() == expected

    report = advt.evaluate(model, x, y, threat, mode="quick", transfer=latent)
    accuracies = report.table.query("attacker == 'transfer'").set_index("attack").accuracy
    assert accuracies["fused"] == expected["fused"]
    assert accuracies["universal"] == expected["universal"]
    assert report.accuracy("white-box") <= report.accuracy("transfer")
    assert report.accuracy("transfer") == accuracies.drop("all").min()


def test_invalid_input_raises(monkeypatch):
    model, x, y, threat, _ = linear.create_task(4, "Linf")
    five_class_model = linear.create_task(5, "Linf").model
    with pytest.raises(TypeError, match="must be named"):
        advt.latent_features([model], x, y, threat)
    with pytest.raises(ValueError, match="numbers of classes"):
        advt.latent_features({"first": model, "second": five_class_model}, x, y, threat)
    with pytest.raises(ValueError, match="numbers of classes"):
        advt.attack("fused", model, x, y, threat, others=five_class_model)
    with pytest.raises(ValueError, match=r"tensor of \(1, 6, 6\)"):
        advt.attack("universal", model, x, y, threat, pattern=torch.ones(3, 6, 6))
    monkeypatch.setattr(plans, "MAX_VALUES", 100)
    with pytest.raises(ValueError, match="Use fewer images"):
        advt.latent_features({"first": model}, x, y, threat)
