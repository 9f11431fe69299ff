"""The results of training."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import pandas as pd
from torch import Tensor, nn

from advt_lib.training.recipe import Recipe


@dataclass(frozen=True)
class TrainingState:
    """The result of a training loop so far.

    Args:
        weights: The state dict that the loop keeps, such as that of the best epoch.
        history: The metrics of each finished epoch.
    """

    weights: dict[str, Tensor] = field(default_factory=dict)
    history: list[dict[str, float]] = field(default_factory=list)


@dataclass(frozen=True)
class TrainedClassifier:
    """The result of `advt.train`, `advt.fine_tune` and `advt.train_adversarially`.

    Args:
        classifier: The classifier at its best epoch on the validation images, in eval mode.
        recipe: The hyperparameters, or None for a pretrained classifier.
        history: A row for each epoch.
        pilots: A row for each candidate that got a short pilot run.
        denoiser: The denoiser that preceded the classifier in training, if any.
    """

    classifier: nn.Module
    recipe: Recipe | None
    history: pd.DataFrame
    pilots: pd.DataFrame
    denoiser: nn.Module | None = None

    @property
    def defended(self) -> nn.Module:
        """A `Sequential` of the denoiser, if there is one, and the classifier."""
        modules = [module for module in (self.denoiser, self.classifier) if module is not None]
        return nn.Sequential(*modules)


def get_validation_score(metrics: Mapping[str, float]) -> float:
    """Return an epoch's robust validation accuracy if its `metrics` have one, or else the clean."""
    return metrics.get("val_robust", metrics["val_accuracy"])


def get_best_epoch(history: list[dict[str, float]]) -> dict[str, float]:
    """Return the last of the epochs in `history` with the highest validation score."""
    return max(history, key=lambda metrics: (get_validation_score(metrics), metrics["epoch"]))
