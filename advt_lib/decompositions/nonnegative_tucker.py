"""The non-negative Tucker decomposition."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from advt_lib.decompositions import least_squares
from advt_lib.decompositions.algebra import Decomposition, Ranks, mode_product, unfold

_SWEEP_COUNT = 4
_CORE_UPDATE_COUNT = 2  # In each sweep.


def cap_ranks(shape: Sequence[int], ranks: Sequence[int]) -> Ranks:
    """Limit each rank to the size of its mode.

    No tighter limit applies, since a non-negative rank can exceed the rank of an unfolding.

    Args:
        shape: The shape of one tensor.
        ranks: One rank for each mode.

    Returns:
        The capped ranks.
    """
    return tuple(map(min, shape, ranks))


def factorize(tensor: Tensor, ranks: Sequence[int]) -> Decomposition:
    """Compute the non-negative Tucker decomposition of each tensor.

    Each sweep updates the factors by projected gradients, and the core by multiplicative updates.

    Args:
        tensor: The non-negative batch, N × I₁ × … × I_d.
        ranks: The capped ranks R₁, …, R_d.

    Returns:
        The core, N × R₁ × … × R_d, followed by the factor of each mode k, N × I_k × R_k. The
        factor is None if R_k = I_k.

    Reference:
        Kim and Choi, "Nonnegative Tucker Decomposition", CVPR 2007, for the update of the core.
    """
    shape = tensor.shape[1:]
    # A sequence of mode products is cheapest if it starts with the modes that shrink the most.
    modes = [mode for mode, size in enumerate(shape) if ranks[mode] < size]
    modes.sort(key=lambda mode: ranks[mode] / shape[mode])
    if not modes:
        return [tensor, *[None] * len(shape)]

    # The factors are stored transposed, N × R_k × I_k.
    factors = {}
    for mode in modes:
        basis = _build_interpolation_basis(ranks[mode], shape[mode])
        factors[mode] = basis.to(tensor).expand(len(tensor), -1, -1)
    grams = {mode: factor @ factor.mT for mode, factor in factors.items()}
    normalized = {mode: factor / factor.sum(2, keepdim=True) for mode, factor in factors.items()}
    core = _multiply_modes(tensor, normalized, modes)
    # In this memory layout, the unfolding along the first of `modes` needs no copy.
    tensor = tensor.movedim(modes[0] + 1, 1).contiguous().movedim(1, modes[0] + 1)

    for _ in range(_SWEEP_COUNT):
        projected = tensor  # The tensor times the factors that this sweep has updated.
        for index, mode in enumerate(modes):
            other_modes, later_modes = modes[:index] + modes[index + 1 :], modes[index + 1 :]
            unfolded_core = unfold(core, mode)
            gram = unfolded_core @ unfold(_multiply_modes(core, grams, other_modes), mode).mT
            right_hand_side = (
                unfolded_core @ unfold(_multiply_modes(projected, factors, later_modes), mode).mT
            )
            factors[mode] = least_squares.solve_nonnegative(gram, right_hand_side, factors[mode])
            grams[mode] = factors[mode] @ factors[mode].mT
            projected = mode_product(projected, factors[mode], mode)
        for _ in range(_CORE_UPDATE_COUNT):
            core = core * projected / (_multiply_modes(core, grams, modes) + least_squares.EPSILON)
    return [core, *(factors[mode].mT if mode in factors else None for mode in range(len(shape)))]


def _build_interpolation_basis(rank: int, size: int) -> Tensor:
    """Return the `rank` × `size` basis of linear interpolation, a good initial value for images."""
    positions = torch.linspace(0, rank - 1, size, dtype=torch.float64)
    return (1 - (positions - torch.arange(rank).unsqueeze(1)).abs()).clamp_min(0.01)


def _multiply_modes(tensor: Tensor, matrices: Mapping[int, Tensor], modes: Sequence[int]) -> Tensor:
    """Apply the mode product with `matrices[mode]` for each of `modes`, in order."""
    for mode in modes:
        tensor = mode_product(tensor, matrices[mode], mode)
    return tensor
