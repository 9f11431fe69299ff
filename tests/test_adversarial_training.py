"""Adversarial training and its attack."""

from dataclasses import replace

import pytest
import torch

import advt_lib as advt
import linear
from advt_lib.extensions.adversarial_training.regime import AdversarialRegime
from advt_lib.training import checkpoints, loop

THREAT = advt.Threat("Linf", 0.1)
RECIPE = advt.Recipe(width=8, depth=1, epochs=2, batch_size=32, learning_rate=0.04, flip=False)


@pytest.fixture
def splits(digits):
    train, val = digits.fold(0)
    return train.first(1000), val.first(100)


def flatten_weights(model):
    return torch.cat([tensor.flatten().float() for tensor in model.state_dict().values()])


@pytest.mark.parametrize("norm", ["Linf", "L2"])
def test_training_attack_finds_worst_case_of_linear_classifier(norm):
    model, x, y, threat, _ = linear.create_task(2, norm)
    gradient = (model[1].weight[1 - y] - model[1].weight[y]).view_as(x)
    step = gradient.sign() if norm == "Linf" else gradient / threat.size(gradient).view(-1, 1, 1, 1)
    regime = AdversarialRegime(threat=threat, steps=10)
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        pgd = regime.attack(model, x, y)
        n_fgsm = replace(regime, steps=1).attack(model, x, y)
        half_ramp = replace(regime, ramp_fraction=0.5).attack(model, x, y, progress=0.25)

    threat.check(x, pgd)
    max_margin_decrease = threat.eps * (step * gradient).sum((1, 2, 3))
    assert (((pgd - x) * gradient).sum((1, 2, 3)) > 0.95 * max_margin_decrease).all()
    assert threat.size(half_ramp - x).tolist() == pytest.approx([threat.eps / 2] * len(x), rel=1e-2)
    # N-FGSM takes the optimal step from a point within the threat, and does not project.
    threat.check(x, n_fgsm - threat.eps * step)
    assert not threat.contains(x, n_fgsm).all()


@pytest.mark.parametrize("steps", [1, 3])
def test_training_increases_accuracy_under_apgd(steps, classifier, splits, digits):
    weights, rng_state = flatten_weights(classifier), torch.get_rng_state()
    x, y = digits.test.tensors(100)

    def compute_robust_accuracy(model):
        attacked = advt.attack("apgd-transfer", model, x, y, THREAT, steps=20)
        return (advt.predict(model, attacked) == y).float().mean()

    trained = advt.train_adversarially(*splits, THREAT, RECIPE, steps=steps, start=classifier)
    assert compute_robust_accuracy(trained.classifier) > compute_robust_accuracy(classifier) + 0.3
    assert flatten_weights(classifier).equal(weights)
    assert torch.get_rng_state().equal(rng_state)
    assert not classifier.training
    assert not trained.classifier.training


def test_catastrophic_overfitting_switches_to_pgd_and_best_epoch_is_kept(splits, monkeypatch):
    robust_accuracies, weights_by_epoch = iter([0.3, 0.6, 0.2, 0.5]), []
    validate = AdversarialRegime.validate

    def validate_with_fixed_accuracy(regime, model, *args):
        weights_by_epoch.append(flatten_weights(model))
        return validate(regime, model, *args) | {"val_robust": next(robust_accuracies)}

    monkeypatch.setattr(AdversarialRegime, "validate", validate_with_fixed_accuracy)
    train, val = (split.first(32) for split in splits)
    trained = advt.train_adversarially(train, val, THREAT, replace(RECIPE, epochs=4))
    assert trained.history.steps.tolist() == [1, 1, 1, 3]
    assert flatten_weights(trained.classifier).equal(weights_by_epoch[1])


def test_training_with_weight_averaging_and_denoiser_resumes(splits, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoints, "_MIN_INTERVAL_SECONDS", 0)
    arguments = (*(split.first(64) for split in splits), THREAT, RECIPE)
    options = {"steps": 2, "denoiser": advt.TensorDenoiser("svd", 1, patch=4, stride=4)}
    expected = advt.train_adversarially(*arguments, **options)
    assert not advt.train_adversarially(*arguments, steps=2).history.equals(expected.history)
    train_epoch, started_epochs = loop._train_epoch, []

    def interrupt_second_epoch(*args):
        started_epochs.append(args[-1])
        if started_epochs == [0, 1]:
            raise KeyboardInterrupt
        return train_epoch(*args)

    monkeypatch.setattr(loop, "_train_epoch", interrupt_second_epoch)
    with pytest.raises(KeyboardInterrupt):
        advt.train_adversarially(*arguments, **options, store=tmp_path)
    resumed = advt.train_adversarially(*arguments, **options, store=tmp_path)
    assert started_epochs == [0, 1, 1]
    assert resumed.history.equals(expected.history)
    assert flatten_weights(resumed.classifier).equal(flatten_weights(expected.classifier))


def test_invalid_input_raises(splits):
    with pytest.raises(ValueError, match="no gradient"):
        advt.train_adversarially(*splits, THREAT, denoiser=advt.Jpeg())
    with pytest.raises(TypeError, match="must be a Threat"):
        advt.train_adversarially(*splits, 0.1)
    with pytest.raises(ValueError, match="steps must be"):
        advt.train_adversarially(*splits, THREAT, steps=0)
