"""Training a classifier, with hyperparameters and epoch chosen on validation images."""

from advt_lib.training.api import train
from advt_lib.training.recipe import OPTIMIZERS, Recipe
from advt_lib.training.regime import Regime
from advt_lib.training.result import TrainedClassifier

__all__ = ["OPTIMIZERS", "Recipe", "Regime", "TrainedClassifier", "train"]
