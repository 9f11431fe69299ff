"""Low-rank approximations of a batch of tensors. Each tensor is factorized independently."""

from advt_lib.decompositions import algebra
from advt_lib.decompositions.algebra import Decomposition, Ranks
from advt_lib.decompositions.approximation import approximate, factorize_in_groups
from advt_lib.decompositions.registry import METHODS, Format, Method

__all__ = [
    "METHODS",
    "Decomposition",
    "Format",
    "Method",
    "Ranks",
    "algebra",
    "approximate",
    "factorize_in_groups",
]
