"""Registers the extensions' attacks, denoisers and steps. Importing `advt_lib` runs it."""

from advt_lib.attacks.registry import ATTACKS, OPTION_PARSERS
from advt_lib.denoisers import DENOISERS
from advt_lib.extensions import adversarial_training, certificates, fine_tuning, gan, latent
from advt_lib.pipeline import register_extension

ATTACKS.update(latent.LATENT_ATTACKS)
OPTION_PARSERS.update(latent.LATENT_OPTION_PARSERS)
DENOISERS["gan"] = gan.GanDenoiser

# The notebooks run in this order.
for package in (latent, gan, fine_tuning, adversarial_training, certificates):
    register_extension(package.EXTENSION)
