"""The tensor-train decomposition. For a matrix, it is the truncated SVD."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from advt_lib.decompositions.algebra import Decomposition, Ranks
from advt_lib.decompositions.truncation import ErrorBudget, compute_truncated_svd


def cap_ranks(shape: Sequence[int], ranks: Sequence[int]) -> Ranks:
    """Limit each rank to the maximum rank of the unfolding that it truncates.

    Args:
        shape: The shape of one tensor, I₁ × … × I_d.
        ranks: The d − 1 inner ranks.

    Returns:
        The capped ranks.
    """
    capped_ranks = [1]
    for mode, rank in enumerate(ranks):
        row_count, column_count = capped_ranks[-1] * shape[mode], math.prod(shape[mode + 1 :])
        capped_ranks.append(min(rank, row_count, column_count))
    return tuple(capped_ranks[1:])


def factorize(tensor: Tensor, ranks: Sequence[int | ErrorBudget]) -> Decomposition:
    """Compute the tensor-train decomposition of each tensor by TT-SVD.

    Args:
        tensor: The batch, N × I₁ × … × I_d.
        ranks: The d − 1 inner ranks R_k, each capped or an `ErrorBudget` that selects it.

    Returns:
        The first d − 1 cores as matrices, N × (R_{k−1} I_k) × R_k with R₀ = 1, followed by the
        remainder of the last truncation. A core is None if its rank truncates nothing; its mode
        then stays in the remainder that the next step factorizes.

    Reference:
        Oseledets, "Tensor-Train Decomposition", SIAM J. Sci. Comput., 2011, algorithm 1.
    """
    batch_size, *shape = tensor.shape
    cores: Decomposition = []
    remainder = tensor
    for mode, rank in enumerate(ranks):
        remainder = remainder.reshape(batch_size, -1, math.prod(shape[mode + 1 :]))
        if rank == min(remainder.shape[1:]):
            core = None
        else:
            core, remainder = compute_truncated_svd(remainder, rank)
        cores.append(core)
    return [*cores, remainder]


def factorize_within_budget(
    tensor: Tensor, max_squared_error: Tensor
) -> tuple[Decomposition, Tensor]:
    """Compute the tensor-train decomposition of each tensor, with ranks selected by its error.

    Args:
        tensor: The batch, N × I₁ × … × I_d.
        max_squared_error: The maximum squared Frobenius error of each tensor, of length N.

    Returns:
        The decomposition, as in `factorize`, and the selected ranks, N × (d − 1).
    """
    truncation_count = tensor.ndim - 2
    budget = ErrorBudget(max_squared_error, truncation_count)
    decomposition = factorize(tensor, [budget] * truncation_count)
    return decomposition, torch.stack(budget.selected_ranks, 1)


def reconstruct_tensor(decomposition: Decomposition, shape: Sequence[int]) -> Tensor:
    """Compute the full tensors from their tensor-train decomposition.

    Args:
        decomposition: The result of `factorize`.
        shape: The shape of one tensor.

    Returns:
        The tensors, N × `shape`.
    """
    *cores, product = decomposition
    for core in reversed(cores):
        if core is not None:
            product = torch.bmm(core, product.reshape(core.shape[0], core.shape[2], -1))
    return product.reshape(len(product), *shape)
