"""Denoisers: modules that map images to images of the same shape."""

from advt_lib.denoisers.baselines import BASELINES, BitDepth, GaussianBlur, Jpeg, MedianFilter
from advt_lib.denoisers.defense_file import load_defense, load_denoiser, save_defense
from advt_lib.denoisers.patcher import LAYOUTS, MERGERS, Patcher
from advt_lib.denoisers.registry import DENOISERS, describe_denoiser, get_denoiser_name
from advt_lib.denoisers.soft import SoftDenoiser
from advt_lib.denoisers.tensor import Inspection, TensorDenoiser

__all__ = [
    "BASELINES",
    "DENOISERS",
    "LAYOUTS",
    "MERGERS",
    "BitDepth",
    "GaussianBlur",
    "Inspection",
    "Jpeg",
    "MedianFilter",
    "Patcher",
    "SoftDenoiser",
    "TensorDenoiser",
    "describe_denoiser",
    "get_denoiser_name",
    "load_defense",
    "load_denoiser",
    "save_defense",
]
