"""Latent attack features: what the perturbations of many attacks on many classifiers share."""

from advt_lib.extensions.latent.api import latent_features, transfer_matrix
from advt_lib.extensions.latent.attacks import LATENT_ATTACKS, LATENT_OPTION_PARSERS
from advt_lib.extensions.latent.features import Latent
from advt_lib.extensions.latent.steps import EXTENSION

__all__ = [
    "EXTENSION",
    "LATENT_ATTACKS",
    "LATENT_OPTION_PARSERS",
    "Latent",
    "latent_features",
    "transfer_matrix",
]
