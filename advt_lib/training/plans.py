"""The plan that chooses a recipe by pilot runs, and trains it."""

import copy
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from torch import nn

from advt_lib.data import Split
from advt_lib.execution import Job, JobType, Plan, gather, plan_job
from advt_lib.training.loop import fit_classifier
from advt_lib.training.recipe import Recipe
from advt_lib.training.regime import Regime
from advt_lib.training.result import (
    TrainedClassifier,
    TrainingState,
    get_best_epoch,
    get_validation_score,
)

_TRAINING = JobType(
    "training",
    fit_classifier,
    "train val n_classes recipe",
    "best history",
    TrainingState,
    optional_keys="start regime",
    is_resumable=True,
)


def plan_training(
    train: Split,
    val: Split,
    class_count: int,
    recipes: Sequence[Recipe],
    device: str,
    pilot_epochs: int = 1,
    pilot_images: int | None = None,
    *,
    initial_model: nn.Module | None = None,
    regime: Regime | None = None,
) -> Plan[TrainedClassifier]:
    """Create the plan that trains a classifier with the best of several recipes.

    Args:
        train, val, class_count, device, initial_model, regime: See `fit_classifier`.
        recipes: The candidates. If there are several, each gets a pilot run.
        pilot_epochs: The epochs of a pilot run.
        pilot_images: The maximum number of training images in a pilot run.

    Returns:
        A plan whose value has the classifier on the CPU, or on the device of `initial_model`.
    """
    if not (len(train) and len(val)):
        raise ValueError("Training needs at least one training and one validation image.")

    def create_job(images: Split, recipe: Recipe) -> Job[TrainingState]:
        return _TRAINING(images, val, class_count, recipe, initial_model, regime, device=device)

    def generate_rounds() -> Plan[TrainedClassifier]:
        recipe, pilots = recipes[0], []
        if len(recipes) > 1:
            subset = train.at_most(pilot_images)
            short_recipes = [replace(r, epochs=min(pilot_epochs, r.epochs)) for r in recipes]
            states = yield from gather(create_job(subset, short) for short in short_recipes)
            pilots = [get_best_epoch(state.history) for state in states]
            recipe = recipes[_choose_pilot(pilots)]
        state = yield from plan_job(create_job(train, recipe))
        best_epoch = get_best_epoch(state.history)
        if not math.isfinite(best_epoch["val_loss"]):
            raise FloatingPointError(
                f"Training diverged at learning_rate={recipe.learning_rate:g}: lower it."
            )
        if initial_model is None:
            classifier: nn.Module = recipe.build_classifier(train.image_shape[0], class_count)
        else:
            classifier = copy.deepcopy(initial_model)
        classifier.eval().load_state_dict(state.weights)
        pilot_table = pd.DataFrame(
            {
                "learning_rate": candidate.learning_rate,
                "weight_decay": candidate.weight_decay,
                "val_accuracy": metrics["val_accuracy"],
                "chosen": candidate is recipe,
            }
            for candidate, metrics in zip(recipes, pilots or [best_epoch])
        )
        history, denoiser = pd.DataFrame(state.history), regime.denoiser if regime else None
        return TrainedClassifier(classifier, recipe, history, pilot_table, denoiser)

    return generate_rounds()


def _choose_pilot(pilots: Sequence[dict[str, float]]) -> int:
    """Return the index of the highest validation score. The lower loss breaks a tie."""
    losses = np.nan_to_num([metrics["val_loss"] for metrics in pilots], nan=np.inf)
    return min(range(len(pilots)), key=lambda i: (-get_validation_score(pilots[i]), losses[i]))
