"""The hyperparameters and the result of training the GAN denoiser."""

from dataclasses import dataclass

import pandas as pd
from torch import nn

from advt_lib.core.key_names import declare_key_names
from advt_lib.core.state import fork_rng
from advt_lib.core.validation import parse_integer, parse_number
from advt_lib.extensions.gan.denoiser import DetailExtractor, GanDenoiser


@declare_key_names(
    "GanRecipe",
    "steps width depth batch_size learning_rate agreement recovery adversarial paired seed",
)
@dataclass(frozen=True)
class GanRecipe:
    """How the GAN denoiser is trained.

    Args:
        steps: The number of optimizer steps.
        width, depth: Those of the `GanDenoiser`.
        batch_size: The number of attacked images, and of clean images, in a step.
        learning_rate: The generator's peak learning rate.
        agreement: The weight of the consistency loss: denoising should keep a clean prediction.
        recovery: The weight of the recovery loss: denoising should change an attacked prediction.
        adversarial: The weight of the adversarial loss. 0 omits the discriminator.
        paired: If True, the generator sees the original of each attacked image.
        seed: The seed of the initialization and of the batches.
    """

    steps: int = 2000
    width: int = 64
    depth: int = 5
    batch_size: int = 32
    learning_rate: float = 0.02
    agreement: float = 100.0
    recovery: float = 15.0
    adversarial: float = 1.0
    paired: bool = False
    seed: int = 0

    def __post_init__(self) -> None:
        minimums = {"steps": 1, "width": 1, "depth": 2, "batch_size": 4, "seed": 0}
        for name, minimum in minimums.items():
            object.__setattr__(self, name, parse_integer(name, getattr(self, name), minimum))
        for name in ("learning_rate", "agreement", "recovery", "adversarial"):
            object.__setattr__(self, name, parse_number(name, getattr(self, name)))

    def build_networks(self, channels: int) -> tuple[GanDenoiser, nn.Module]:
        """Build the untrained generator and discriminator for images of `channels`."""
        with fork_rng(self.seed):
            generator = GanDenoiser(channels, self.width, self.depth)
            # A patch discriminator, as in pix2pix (Isola et al., 2017).
            discriminator = nn.Sequential(
                DetailExtractor(channels),
                nn.Conv2d(4 * channels, 32, 3, 2, 1),
                nn.LeakyReLU(0.2),
                nn.Conv2d(32, 32, 3, 2, 1),
                nn.LeakyReLU(0.2),
                nn.Conv2d(32, 1, 1),
            )
        return generator, discriminator


@dataclass(frozen=True)
class TrainedGan:
    """The result of `advt.train_gan`.

    Args:
        denoiser: The generator, in eval mode.
        recipe: The hyperparameters.
        history: The mean losses of every 50 steps.
    """

    denoiser: GanDenoiser
    recipe: GanRecipe
    history: pd.DataFrame
