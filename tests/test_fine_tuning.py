"""Fine-tuning on denoised images, and stability training."""

from dataclasses import replace

import pytest
import torch
from torch import nn

import advt_lib as advt
import linear
from advt_lib.extensions.fine_tuning import get_rank_candidates
from advt_lib.extensions.fine_tuning.stability import DIVERGENCE_WEIGHT, StabilityRegime

RECIPE = advt.Recipe(width=8, depth=1, epochs=2, batch_size=32, learning_rate=0.04, flip=False)
LOW_RANK_DENOISER = advt.TensorDenoiser("svd", 1, patch=4, stride=4)


@pytest.fixture
def splits(digits):
    train, val = digits.fold(0)
    return train.first(1000), val.first(100)


def compute_accuracy(model, x, y):
    return (advt.predict(model, x) == y).float().mean()


def test_fine_tuning_recovers_accuracy_lost_to_low_rank(classifier, splits, digits):
    x, y = digits.test.tensors(300)
    baseline_accuracy = compute_accuracy(classifier, LOW_RANK_DENOISER(x), y)
    tuned = advt.fine_tune(classifier, *splits, LOW_RANK_DENOISER, recipe=RECIPE)
    assert compute_accuracy(tuned.defended, x, y) > baseline_accuracy + 0.1


def test_stability_loss_adds_kl_divergence_of_two_draws():
    model, x, y, *_ = linear.create_task(3, "L2")
    outputs = []
    model.register_forward_hook(lambda module, inputs, output: outputs.append(output))
    loss, _ = StabilityRegime(noise=0.2).compute_loss(model, x, y, 1)
    first, second = (torch.distributions.Categorical(logits=logits) for logits in outputs)
    divergence = torch.distributions.kl_divergence(first, second).mean()
    assert divergence > 0
    torch.testing.assert_close(loss, DIVERGENCE_WEIGHT * divergence - first.log_prob(y).mean())


def test_denoiser_is_chosen_by_clean_and_transfer_accuracy(classifier, splits):
    (train, val), threat = splits, advt.Threat("Linf", 0.1)
    candidates = [advt.GaussianBlur(20), advt.BitDepth(1), None]
    recipe = replace(RECIPE, epochs=1)
    tuned = advt.fine_tune(classifier, train.first(128), val, candidates, threat, recipe)
    assert tuned.denoiser is candidates[1]
    assert tuned.pilots.chosen.tolist() == [False, True, False]
    assert (tuned.pilots.transfer <= tuned.pilots.clean).all()


@pytest.mark.parametrize("attacker", ["unaware-strongest", "informed-transfer"])
def test_pilots_are_scored_against_the_chosen_attacker(attacker, classifier, splits):
    (train, val), threat = (splits[0].first(64), splits[1].first(16)), advt.Threat("Linf", 0.15)
    recipe, (x, y) = replace(RECIPE, epochs=1, learning_rate=0.005), val.tensors()
    tuned = advt.fine_tune(
        classifier, train, val, [advt.GaussianBlur(0.7)], threat, recipe, attacker=attacker
    )
    # With so few images and one epoch, the pilot run equals the full run.
    options = {"mode": "quick", "transfer": classifier, "n_white_box": 1}
    report = advt.evaluate(tuned.classifier, x, y, threat, tuned.denoiser, **options)
    assert (
        report.accuracy(attacker) - 0.07
        <= tuned.pilots[attacker].item()
        <= report.accuracy(attacker)
    )


@pytest.mark.parametrize(
    ("ranks", "expected"),
    [
        ((12, 8, 3), [(12, 8, 3), (9, 6, 3), (6, 4, 3), (4, 3, 3)]),
        ((4, 2, 1), [(4, 2, 1), (3, 2, 1)]),
    ],
)
def test_rank_candidates_preserve_colour_and_are_distinct(ranks, expected):
    candidates = get_rank_candidates(advt.TensorDenoiser("tt", ranks, 4, layout="stack"))
    assert [candidate.ranks for candidate in candidates] == expected


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_fine_tuning_trains_a_copy_of_any_classifier(dtype, splits):
    model = nn.Sequential(nn.Flatten(), nn.Linear(784, 10)).to(dtype).requires_grad_(False)
    nn.init.zeros_(model[1].weight)
    tuned = advt.fine_tune(model, *splits, None, recipe=RECIPE, noise=0.1)
    assert compute_accuracy(tuned.classifier, *splits[1].tensors()) > 0.7
    assert not model[1].weight.any()


def test_invalid_input_raises(classifier, splits):
    (train, val), denoiser = splits, LOW_RANK_DENOISER
    two_class_model = nn.Sequential(nn.Flatten(), nn.Linear(784, 2))
    for message, call in {
        "the threat to choose": lambda: advt.fine_tune(classifier, train, val, [denoiser, None]),
        "must be a torch.nn.Module": lambda: advt.fine_tune(classifier, train, val, "tensor"),
        "noise must be": lambda: advt.fine_tune(classifier, train, val, denoiser, noise=-1),
        "has 2 classes": lambda: advt.fine_tune(two_class_model, train, val, denoiser),
        "one training": lambda: advt.fine_tune(classifier, train.first(0), val, denoiser),
    }.items():
        with pytest.raises((ValueError, TypeError), match=message):
            call()
