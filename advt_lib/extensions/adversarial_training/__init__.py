"""Adversarial training: each batch is attacked before the classifier learns from it."""

from advt_lib.extensions.adversarial_training.api import train_adversarially
from advt_lib.extensions.adversarial_training.steps import EXTENSION

__all__ = ["EXTENSION", "train_adversarially"]
