"""Classifiers by name. Each takes images in [0, 1] and normalizes them itself."""

from advt_lib.models.classifier import Classifier, Normalized
from advt_lib.models.pretrained import load_classifier
from advt_lib.models.registry import NETWORKS, SCALABLE_NETWORKS, parse_network_name

__all__ = [
    "NETWORKS",
    "SCALABLE_NETWORKS",
    "Classifier",
    "Normalized",
    "load_classifier",
    "parse_network_name",
]
