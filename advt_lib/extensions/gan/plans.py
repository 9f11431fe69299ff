"""The plans that train the GAN denoiser, and that test it on unseen attacks."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd
import torch
from torch import Tensor, nn

from advt_lib.attacks import predict
from advt_lib.attacks.plans import plan_attack
from advt_lib.evaluation import EvaluationConfig
from advt_lib.evaluation.defended import DefendedModel
from advt_lib.evaluation.plans import plan_accuracy_table
from advt_lib.execution import JobType, Plan, gather, gather_by_name
from advt_lib.extensions.gan.loop import fit_gan
from advt_lib.extensions.gan.recipe import GanRecipe, TrainedGan
from advt_lib.threat import Threat
from advt_lib.training.result import TrainingState

_TRAINING_ATTACKS: dict[str, dict[str, Any]] = {
    "fgsm": {},
    "bim": {"steps": 5},
    "pgd": {"steps": 10},
}
_GAN = JobType(
    "gan",
    fit_gan,
    "classifier attacked clean threats recipe",
    "generator history",
    TrainingState,
    is_resumable=True,
)


def plan_gan_training(
    classifier: nn.Module,
    x: Tensor,
    threats: Sequence[Threat],
    recipes: Sequence[GanRecipe],
    seed: int,
    device: str,
) -> Plan[list[TrainedGan]]:
    """Create the plan that attacks half of the images, and trains one GAN for each recipe.

    Args:
        classifier, x, threats: See `advt.train_gan`. Each attack and threat gets an equal part.
        recipes: The hyperparameters of each GAN.
        seed: The seed of the attacks.
        device: The device to train on.

    Returns:
        A plan whose value lists the trained GANs, on the CPU.
    """
    if not threats or not all(isinstance(threat, Threat) for threat in threats):
        raise TypeError(f"threats must be a list of Threats, not {threats!r}.")
    variants = list(itertools.product(threats, _TRAINING_ATTACKS))
    pseudo_labels = predict(classifier, x[: len(x) // 2])
    if len(pseudo_labels) < len(variants):
        raise ValueError(f"The GAN needs at least {2 * len(variants)} images, not {len(x)}.")
    originals, others = x[: len(pseudo_labels)].detach(), x[len(pseudo_labels) :].detach()
    attacks_plan = gather(
        plan_attack(name, classifier, images, labels, threat, seed, **_TRAINING_ATTACKS[name])
        for (threat, name), images, labels in zip(
            variants,
            originals.tensor_split(len(variants)),
            pseudo_labels.tensor_split(len(variants)),
        )
    )

    def generate_rounds() -> Plan[list[TrainedGan]]:
        attacked = torch.cat((yield from attacks_plan))
        if not (is_adversarial := predict(classifier, attacked) != pseudo_labels).any():
            raise ValueError("No attack changed a prediction, so the GAN has no training data.")
        attacked, jobs = attacked[is_adversarial], []
        for recipe in recipes:
            clean = originals[is_adversarial] if recipe.paired else others
            jobs.append(_GAN(classifier, attacked, clean, list(threats), recipe, device=device))
        states = yield from gather(jobs)
        return [_load_gan(recipe, state, x.shape[1]) for recipe, state in zip(recipes, states)]

    return generate_rounds()


def _load_gan(recipe: GanRecipe, state: TrainingState, channels: int) -> TrainedGan:
    history = pd.DataFrame(state.history)
    if history.isna().any(axis=None):
        raise FloatingPointError(
            f"The GAN diverged at learning_rate={recipe.learning_rate:g}: lower it."
        )
    denoiser = recipe.build_networks(channels)[0].eval().requires_grad_(False)
    denoiser.load_state_dict(state.weights)
    return TrainedGan(denoiser, recipe, history)


def plan_unseen_attacks(
    config: EvaluationConfig, denoisers: Mapping[str, nn.Module]
) -> Plan[pd.DataFrame]:
    """Create the plan that scores denoisers on unaware attacks that the GAN was not trained on.

    Args:
        config: The classifier, the images and the threat.
        denoisers: The denoisers, by name.

    Returns:
        A plan whose value is the table of `plan_accuracy_table`.
    """
    autoattack = "autoattack" if config.unaware_attack == "autoattack" else "autoattack-quick"
    attacks = {
        autoattack: autoattack,
        "deepfool": "deepfool",
        "apgd, highest loss": "apgd-transfer",
        "di-fgsm": "di-fgsm",
    }
    inputs = (config.x, config.y, config.threat, config.seed)
    attack_plans = {
        k: plan_attack(v, config.classifier, *inputs, config.batch_size) for k, v in attacks.items()
    }
    models = {
        k: DefendedModel(config.classifier, v) for k, v in {"none": None, **denoisers}.items()
    }

    def generate_rounds() -> Plan[pd.DataFrame]:
        images = yield from gather_by_name(attack_plans)
        table = yield from plan_accuracy_table(models, images, *inputs)
        return table.assign(
            attack=table.attack.mask(table.attack != "clean", "unaware: " + table.attack)
        )

    return generate_rounds()
