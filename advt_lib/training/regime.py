"""The regime: how images are preprocessed in training, and which loss and metrics are computed."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from advt_lib.core.images import add_noise, to_float
from advt_lib.core.key_names import declare_key_names
from advt_lib.core.validation import parse_number
from advt_lib.training.batch_loader import BatchLoader

type Forward = Callable[[Tensor], Tensor]  # from images to logits

# In format 1, the key of every regime contains the parameters of adversarial training.
NO_ATTACK_KEY = {"threat": None, "steps": 1, "ramp": 0.0, "averaging": 0.0}


@declare_key_names("Regime", "denoiser noise", constants=NO_ATTACK_KEY)
@dataclass(frozen=True)
class Regime:
    """Training with the cross-entropy loss. Extensions override its methods.

    Args:
        denoiser: A module that precedes the classifier, or None.
        noise: The standard deviation of the Gaussian noise that is added before the denoiser.
    """

    denoiser: nn.Module | None = None
    noise: float = 0.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "noise", parse_number("noise", self.noise))

    def get_averaging_fraction(self) -> float:
        """Return the time constant of weight averaging as a fraction of the run; 0 for none."""
        return 0.0

    def adapt_to_history(self, history: Sequence[Mapping[str, float]]) -> Self:
        """Return the regime for the next epoch, given the metrics of the epochs in `history`."""
        return self

    def denoise(self, x: Tensor) -> Tensor:
        """Apply the denoiser, if there is one, to the images `x`."""
        return x if self.denoiser is None else self.denoiser(x)

    def preprocess(self, forward: Forward, x: Tensor, y: Tensor, progress: float = 1.0) -> Tensor:
        """Compute the classifier's input.

        Args:
            forward: The classifier's forward pass.
            x: Augmented images, N × C × H × W.
            y: Their N labels.
            progress: The fraction of the training steps that is done.

        Returns:
            The noisy and denoised images.
        """
        return self.denoise(add_noise(x, self.noise))

    def compute_loss(
        self, forward: Forward, x: Tensor, y: Tensor, progress: float
    ) -> tuple[Tensor, Tensor]:
        """Return a batch's loss and its logits, N × classes. The arguments are `preprocess`'s."""
        logits = forward(self.preprocess(forward, x, y, progress))
        return F.cross_entropy(logits, y), logits

    @torch.no_grad()
    def validate(
        self, model: nn.Module, loader: BatchLoader, batch_size: int, max_images: int | None = None
    ) -> dict[str, float]:
        """Compute the metrics of an epoch.

        Args:
            model: The classifier in eval mode.
            loader: The validation images.
            batch_size: The number of images in a forward pass.
            max_images: If given, use only this many of the first images.

        Returns:
            "val_loss" and "val_accuracy" on preprocessed images.
        """
        labels = loader.labels[:max_images]
        batches = loader.iterate_batches(torch.arange(len(labels)), batch_size)
        logits = torch.cat([model(self.preprocess(model, to_float(x), y)) for x, y in batches])
        accuracy = int((logits.argmax(1) == labels).sum()) / len(labels)
        return {"val_loss": F.cross_entropy(logits, labels).item(), "val_accuracy": accuracy}
