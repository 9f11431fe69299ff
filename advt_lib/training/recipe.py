"""The hyperparameters of one training run."""

import math
from dataclasses import dataclass

import torch
from torch import nn

from advt_lib.core.key_names import declare_key_names
from advt_lib.core.state import fork_rng
from advt_lib.models import Classifier
from advt_lib.training.muon import Muon

OPTIMIZERS = ("sgd", "muon")


@declare_key_names(
    "Recipe",
    "classifier width depth epochs batch_size optimizer learning_rate weight_decay shift flip seed",
)
@dataclass(frozen=True)
class Recipe:
    """How a classifier is trained.

    Args:
        classifier: A key of `advt_lib.models.NETWORKS`, "timm/<model>" or "torchvision/<model>".
        width: The channels of the first layer, for the networks that can be scaled.
        depth: The convolutions in each stage, for those networks.
        epochs: The number of passes over the training images.
        batch_size: The number of images in a step.
        optimizer: "sgd" is the authors': Nesterov momentum 0.9, 30% warm-up, then cosine decay.
            "muon" needs far fewer epochs: Muon for the filters and Adam for the other parameters,
            5% warm-up, then linear decay.
        learning_rate: The peak learning rate.
        weight_decay: The weight decay.
        shift: The maximum translation of a random crop, in pixels.
        flip: Whether images are flipped horizontally.
        seed: The seed of the initialization, the order and the augmentation.
    """

    classifier: str = "small"
    width: int = 40
    depth: int = 2
    epochs: int = 12
    batch_size: int = 256
    optimizer: str = "muon"
    learning_rate: float = 0.1
    weight_decay: float = 0.02
    shift: int = 2
    flip: bool = True
    seed: int = 0

    def build_classifier(self, channels: int, class_count: int) -> Classifier:
        """Build the untrained network for images of `channels`, with `class_count` logits."""
        with fork_rng(self.seed):
            return Classifier(self.classifier, channels, class_count, self.width, self.depth)

    def get_learning_rate_factor(self, progress: float) -> float:
        """Return the schedule's factor when the fraction `progress` of the steps is done."""
        warmup = 0.3 if self.optimizer == "sgd" else 0.05
        if progress < warmup:
            return progress / warmup
        decay = (progress - warmup) / (1 - warmup)
        return (1 + math.cos(math.pi * decay)) / 2 if self.optimizer == "sgd" else 1 - decay

    def create_optimizers(self, model: nn.Module) -> list[torch.optim.Optimizer]:
        """Create the optimizers that together cover the parameters of `model`."""
        rate, decay = self.learning_rate, self.weight_decay
        if self.optimizer == "sgd":
            return [
                torch.optim.SGD(model.parameters(), rate, 0.9, weight_decay=decay, nesterov=True)
            ]
        filters = [parameter for parameter in model.parameters() if parameter.ndim == 4]
        others = [parameter for parameter in model.parameters() if parameter.ndim != 4]
        # Parameter groups may be empty, and a user's classifier need not have convolutions.
        return [
            Muon([{"params": filters}], rate, decay),
            torch.optim.Adam([{"params": others}], rate / 5),
        ]
