"""Choosing a denoiser's configuration on validation images."""

from advt_lib.search.api import tune, tune_baselines
from advt_lib.search.objective import Objective, ValidationSet
from advt_lib.search.result import Search
from advt_lib.search.schedule import SAMPLERS
from advt_lib.search.space import SPACES, Space, get_space

__all__ = [
    "SAMPLERS",
    "SPACES",
    "Objective",
    "Search",
    "Space",
    "ValidationSet",
    "get_space",
    "tune",
    "tune_baselines",
]
