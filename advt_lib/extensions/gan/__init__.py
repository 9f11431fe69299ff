"""The GAN denoiser, which is trained on adversarial noise without labels."""

from advt_lib.extensions.gan.api import train_gan
from advt_lib.extensions.gan.denoiser import GanDenoiser
from advt_lib.extensions.gan.recipe import GanRecipe, TrainedGan
from advt_lib.extensions.gan.steps import EXTENSION

__all__ = ["EXTENSION", "GanDenoiser", "GanRecipe", "TrainedGan", "train_gan"]
