"""The Tucker decomposition."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from advt_lib.decompositions.algebra import Decomposition, Ranks, mode_product
from advt_lib.decompositions.truncation import ErrorBudget, compute_truncated_svd


def cap_ranks(shape: Sequence[int], ranks: Sequence[int]) -> Ranks:
    """Limit each rank to the maximum rank of the unfolding that it truncates.

    Args:
        shape: The shape of one tensor.
        ranks: One rank for each mode.

    Returns:
        The capped ranks.
    """
    core_shape = list(shape)
    for mode in _sort_modes(shape):
        row_count = core_shape[mode]
        column_count = math.prod(core_shape) // row_count
        core_shape[mode] = min(ranks[mode], row_count, column_count)
    return tuple(core_shape)


def factorize(tensor: Tensor, ranks: Sequence[int | ErrorBudget]) -> Decomposition:
    """Compute the Tucker decomposition of each tensor by the sequentially truncated HOSVD.

    Args:
        tensor: The batch, N × I₁ × … × I_d.
        ranks: The ranks R₁, …, R_d, each capped or an `ErrorBudget` that selects it.

    Returns:
        The core, N × R₁ × … × R_d, followed by the factor of each mode k, N × I_k × R_k. The
        factor is None if the given rank equals I_k.

    Reference:
        Vannieuwenhoven, Vandebril and Meerbergen, "A New Truncation Strategy for the Higher-Order
        Singular Value Decomposition", SIAM J. Sci. Comput., 2012, algorithm 1.
    """
    shape = tensor.shape[1:]
    factors: Decomposition = [None] * len(shape)
    core = tensor
    for mode in _sort_modes(shape):
        if ranks[mode] != shape[mode]:
            permuted = core.movedim(mode + 1, 1)
            factors[mode], unfolded_core = compute_truncated_svd(permuted.flatten(2), ranks[mode])
            core = unfolded_core.unflatten(2, permuted.shape[2:]).movedim(1, mode + 1)
    return [core, *factors]


def factorize_within_budget(
    tensor: Tensor, max_squared_error: Tensor
) -> tuple[Decomposition, Tensor]:
    """Compute the Tucker decomposition of each tensor, with ranks selected by its error.

    Args:
        tensor: The batch, N × I₁ × … × I_d.
        max_squared_error: The maximum squared Frobenius error of each tensor, of length N.

    Returns:
        The decomposition, as in `factorize`, and the selected ranks, N × d.
    """
    modes = _sort_modes(tensor.shape[1:])
    budget = ErrorBudget(max_squared_error, len(modes))
    decomposition = factorize(tensor, [budget] * len(modes))
    ranks_by_mode = dict(zip(modes, budget.selected_ranks))
    return decomposition, torch.stack([ranks_by_mode[mode] for mode in range(len(modes))], 1)


def reconstruct_tensor(decomposition: Decomposition, shape: Sequence[int]) -> Tensor:
    """Compute the full tensors from their Tucker decomposition.

    Args:
        decomposition: The core, followed by the factor of each mode or None for the identity.
        shape: The shape of one tensor.

    Returns:
        The tensors, N × `shape`.
    """
    tensor, *factors = decomposition
    for mode in reversed(_sort_modes(shape)):
        if factors[mode] is not None:
            tensor = mode_product(tensor, factors[mode], mode)
    return tensor


def _sort_modes(shape: Sequence[int]) -> list[int]:
    """Return the modes in the order of truncation, which is by ascending size.

    Small modes are cheap to truncate and reduce the cost of the large ones. The error is also
    closer to that of higher-order orthogonal iteration than it is in the natural order.
    """
    return sorted(range(len(shape)), key=lambda mode: shape[mode])
