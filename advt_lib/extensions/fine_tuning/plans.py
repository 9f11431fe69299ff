"""The plans of fine-tuning."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

import pandas as pd
from torch import nn

from advt_lib.attacks.validation import check_ensemble_inputs, check_model_inputs
from advt_lib.data import Split
from advt_lib.denoisers import describe_denoiser
from advt_lib.evaluation import EvaluationConfig
from advt_lib.evaluation.attackers import TRANSFER_ATTACKERS
from advt_lib.evaluation.defended import DefendedModel
from advt_lib.evaluation.plans import plan_attacker_images
from advt_lib.execution import Plan, gather
from advt_lib.extensions.fine_tuning.stability import StabilityRegime
from advt_lib.search.objective import Objective, create_validation_set
from advt_lib.search.plans import create_trial_job
from advt_lib.threat import Threat
from advt_lib.training import Recipe, Regime, TrainedClassifier
from advt_lib.training.plans import plan_training

DEFAULT_RECIPE = Recipe(epochs=3, batch_size=128, learning_rate=0.04, flip=False)
PILOT_IMAGE_COUNT = 8000
_SELECTION_IMAGE_COUNT = 1000


def plan_retraining(
    classifier: nn.Module,
    train: Split,
    val: Split,
    regime: Regime,
    recipe: Recipe,
    device: str,
    is_pilot: bool = False,
) -> Plan[TrainedClassifier]:
    """Create the plan that trains a copy of a classifier further.

    Args:
        classifier: The initial model.
        train, val, regime, recipe, device: See `fit_classifier`.
        is_pilot: If True, train for one epoch on at most `PILOT_IMAGE_COUNT` images.

    Returns:
        A plan whose value is the trained copy.
    """
    if is_pilot:
        train, val = train.at_most(PILOT_IMAGE_COUNT), val.at_most(250)
        recipe = replace(recipe, epochs=1)
    return plan_training(
        train, val, train.n_classes, [recipe], device, initial_model=classifier, regime=regime
    )


def plan_fine_tuning(
    classifier: nn.Module,
    train: Split,
    val: Split,
    denoisers: Sequence[nn.Module | None],
    threat: Threat | None,
    recipe: Recipe,
    noise: float,
    device: str,
    attacker: str,
    transfer: nn.Module | None = None,
) -> Plan[TrainedClassifier]:
    """Create the plan of `advt.fine_tune`, which describes the arguments and the value.

    `denoisers` lists the candidates, and `device` is the device to train on.
    """
    # A certificate needs the same prediction for nearly every draw, so noise implies stability.
    regimes = [StabilityRegime(d, noise) if noise else Regime(d) for d in denoisers]
    if not regimes or (len(regimes) > 1 and threat is None):
        raise ValueError("Give one denoiser, or several and the threat to choose among them by.")
    x, y = val.at_most(_SELECTION_IMAGE_COUNT).tensors()
    for denoiser in denoisers:
        check_model_inputs(DefendedModel(classifier, denoiser), x, y)
    objective, source = Objective(attacker=attacker), classifier if transfer is None else transfer
    if threat is not None:
        check_ensemble_inputs([classifier, source], x, y, threat)

    def plan_selection(threat: Threat) -> Plan[pd.DataFrame]:
        pilots = yield from gather(
            plan_retraining(classifier, train, val, regime, recipe, device, is_pilot=True)
            for regime in regimes
        )
        configs = [
            EvaluationConfig(pilot.classifier, x, y, threat, recipe.seed, "quick", source)
            for pilot in pilots
        ]
        # The transfer attackers' images are the same for every pilot.
        attacked_configs = configs[:1] if objective.attacker in TRANSFER_ATTACKERS else configs
        images = yield from gather(
            plan_attacker_images(objective.attacker, c) for c in attacked_configs
        )
        counts = yield from gather(
            create_trial_job(
                create_validation_set(config, objective, recipe.seed, attacked),
                pilot.denoiser,
                0,
                len(x),
            )
            for config, pilot, attacked in zip(configs, pilots, itertools.cycle(images))
        )
        table = pd.DataFrame(
            {"setting": describe_denoiser(denoiser), **count.to_accuracies(len(x))}
            for denoiser, count in zip(denoisers, counts)
        )
        table["chosen"] = table.index == (table.clean + table.adversarial).argmax()
        return table.rename(columns={"adversarial": objective.attacker})

    def generate_rounds() -> Plan[TrainedClassifier]:
        table = (yield from plan_selection(threat)) if threat else pd.DataFrame()
        regime = regimes[table.chosen.argmax() if threat else 0]
        trained = yield from plan_retraining(classifier, train, val, regime, recipe, device)
        return replace(trained, pilots=table)

    return generate_rounds()
