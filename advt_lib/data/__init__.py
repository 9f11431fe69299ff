"""Datasets by name, by path, or from Python objects."""

from advt_lib.data.loading import load_dataset, locate_dataset
from advt_lib.data.options import LoadOptions
from advt_lib.data.registry import DATASETS, Source
from advt_lib.data.splits import Dataset, Split

__all__ = [
    "DATASETS",
    "Dataset",
    "LoadOptions",
    "Source",
    "Split",
    "load_dataset",
    "locate_dataset",
]
