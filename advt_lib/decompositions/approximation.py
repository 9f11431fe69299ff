"""Apply a decomposition method with fixed ranks, or within a maximum error for each tensor."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from advt_lib.decompositions.algebra import Decomposition, Ranks, compute_energy
from advt_lib.decompositions.registry import Method

# An iterative method tries these ranks in ascending order until it is within the maximum error.
CANDIDATE_RANKS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256)


class FactorizedGroup(NamedTuple):
    """M tensors of a batch that were factorized together.

    Attributes:
        indices: Their indices in the batch, of length M.
        decomposition: Their decomposition, with a batch axis of length M.
        ranks: Their ranks, M × number of ranks.
    """

    indices: Tensor
    decomposition: Decomposition
    ranks: Tensor


def approximate(method: Method, tensor: Tensor, target: Ranks | Tensor) -> Tensor:
    """Compute the low-rank approximation of each tensor in a batch.

    Args:
        method: A value of `METHODS`.
        tensor: The batch, N × I₁ × … × I_d.
        target: Either the ranks of all tensors, which are capped, or a tensor of length N with
            the maximum squared error of each.

    Returns:
        The approximations, in the shape of `tensor`.
    """
    shape, reconstruct_tensor = tensor.shape[1:], method.format.reconstruct_tensor
    if not isinstance(target, Tensor):
        return reconstruct_tensor(
            method.factorize(tensor, method.format.cap_ranks(shape, target)), shape
        )

    groups = list(factorize_in_groups(method, tensor, target))
    approximations = [reconstruct_tensor(group.decomposition, shape) for group in groups]
    if len(groups) == 1:
        return approximations[0]
    batch_order = torch.cat([group.indices for group in groups]).argsort()
    return torch.cat(approximations)[batch_order]


def factorize_in_groups(
    method: Method, tensor: Tensor, target: Ranks | Tensor
) -> Iterator[FactorizedGroup]:
    """Factorize each tensor in a batch.

    Args:
        method: A value of `METHODS`.
        tensor: The batch, N × I₁ × … × I_d.
        target: Either the ranks of all tensors, which are capped, or a tensor of length N with
            the maximum squared error of each.

    Yields:
        Groups that partition the batch. An iterative method with a maximum error yields one group
        for each selected rank. Otherwise the whole batch is one group.
    """
    indices = torch.arange(len(tensor), device=tensor.device)
    if not isinstance(target, Tensor):
        ranks = method.format.cap_ranks(tensor.shape[1:], target)
        decomposition = method.factorize(tensor, ranks)
        yield FactorizedGroup(indices, decomposition, torch.tensor(ranks).expand(len(tensor), -1))
    elif method.factorize_within_budget is not None:
        yield FactorizedGroup(indices, *method.factorize_within_budget(tensor, target))
    else:
        yield from _search_ranks(method, tensor, target)


def _search_ranks(
    method: Method, tensor: Tensor, max_squared_error: Tensor
) -> Iterator[FactorizedGroup]:
    """Give each tensor the first candidate rank within its maximum error, or else the last."""
    shape = tensor.shape[1:]
    rank_count = method.format.count_ranks(len(shape))
    capped_ranks = (
        method.format.cap_ranks(shape, (rank,) * rank_count) for rank in CANDIDATE_RANKS
    )
    candidates = list(dict.fromkeys(capped_ranks))  # Capping can produce duplicates.

    pending = torch.arange(len(tensor), device=tensor.device)
    for ranks in candidates:
        decomposition = method.factorize(tensor[pending], ranks)
        approximation = method.format.reconstruct_tensor(decomposition, shape)
        squared_error = compute_energy(approximation - tensor[pending])
        threshold = math.inf if ranks == candidates[-1] else max_squared_error[pending]
        is_accepted = squared_error <= threshold
        if is_accepted.any():
            yield FactorizedGroup(
                pending[is_accepted],
                [None if factor is None else factor[is_accepted] for factor in decomposition],
                torch.tensor(ranks).expand(int(is_accepted.sum()), -1),
            )
        if is_accepted.all():
            return
        pending = pending[~is_accepted]
