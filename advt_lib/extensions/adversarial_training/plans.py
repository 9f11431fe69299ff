"""The plans of adversarial training."""

from dataclasses import replace

from torch import nn

from advt_lib.attacks.validation import check_attack_inputs
from advt_lib.attacks.victim import prepare_for_attack
from advt_lib.core.validation import parse_integer
from advt_lib.data import Split
from advt_lib.evaluation.defended import DefendedModel, has_gradient
from advt_lib.execution import Plan
from advt_lib.extensions.adversarial_training.regime import AdversarialRegime
from advt_lib.threat import Threat
from advt_lib.training import Recipe, TrainedClassifier
from advt_lib.training.plans import plan_training

DEFAULT_RECIPE = Recipe(epochs=10, batch_size=128, learning_rate=0.05, flip=False)
_RAMP_FRACTION, _AVERAGING_FRACTION = 0.1, 0.1


def plan_adversarial_training(
    train: Split,
    val: Split,
    threat: Threat,
    recipe: Recipe,
    steps: int,
    denoiser: nn.Module | None,
    start: nn.Module | None,
    device: str,
) -> Plan[TrainedClassifier]:
    """Create the plan of `advt.train_adversarially`, which describes the arguments and value."""
    steps, class_count = parse_integer("steps", steps), train.n_classes
    x, y = val.at_most(class_count).tensors()
    classifier = recipe.build_classifier(x.shape[1], class_count) if start is None else start
    check_attack_inputs(DefendedModel(classifier, denoiser), x, y, threat)
    with prepare_for_attack(DefendedModel(nn.Flatten(), denoiser), 0) as victim:
        low_contrast = (
            0.25 + victim.copy_batch(x[:4], y[:4])[0] / 2
        )  # clamping zeroes gradients too
        if not has_gradient(victim, low_contrast):
            raise ValueError("The denoiser has no gradient, so training cannot attack through it.")
    regime = AdversarialRegime(
        denoiser,
        threat=threat,
        steps=steps,
        # A network that is not yet robust learns little from images attacked at the full eps.
        ramp_fraction=_RAMP_FRACTION if start is None or steps == 1 else 0.0,
        averaging_fraction=_AVERAGING_FRACTION if steps > 1 else 0.0,
    )
    return plan_training(
        train, val, class_count, [recipe], device, initial_model=start, regime=regime
    )


def plan_two_phase_training(
    train: Split,
    val: Split,
    threat: Threat,
    recipe: Recipe,
    pgd_epochs: int,
    pgd_steps: int,
    denoiser: nn.Module | None,
    start: nn.Module | None,
    device: str,
) -> Plan[tuple[TrainedClassifier, TrainedClassifier]]:
    """Create the plan that trains with N-FGSM, and continues with PGD.

    Args:
        train, val, threat, denoiser, start, device: See `advt.train_adversarially`.
        recipe: The hyperparameters of the first phase.
        pgd_epochs, pgd_steps: The epochs and the attack's steps of the second phase.

    Returns:
        A plan whose value is the result of each phase.
    """
    fast_plan = plan_adversarial_training(train, val, threat, recipe, 1, denoiser, start, device)
    # At the full learning rate, a few epochs would only recover from the restart.
    learning_rate = recipe.learning_rate / 4
    recipe = replace(recipe, epochs=pgd_epochs, learning_rate=learning_rate, seed=recipe.seed + 1)
    pgd_steps = parse_integer("pgd_steps", pgd_steps)

    def generate_rounds() -> Plan[tuple[TrainedClassifier, TrainedClassifier]]:
        fast = yield from fast_plan
        pgd = yield from plan_adversarial_training(
            train, val, threat, recipe, pgd_steps, denoiser, fast.classifier, device
        )
        return fast, pgd

    return generate_rounds()
