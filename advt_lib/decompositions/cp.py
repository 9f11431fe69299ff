"""The CP decomposition, unconstrained or non-negative. Non-negative CP of a matrix is NMF."""

import math
from collections.abc import Sequence
from functools import reduce

import torch
from torch import Tensor

from advt_lib.decompositions import least_squares
from advt_lib.decompositions.algebra import Ranks, draw_initial_factors, khatri_rao

# A fixed number of sweeps makes an image's result independent of its batch. With over-relaxation,
# these counts reach the error of TensorLy's 100 sweeps.
_SWEEP_COUNT = 90
_NONNEGATIVE_SWEEP_COUNT = 15
_RELAXATION_FACTOR = 1.6  # Scales each update, except in the first two sweeps and the last.


def cap_ranks(shape: Sequence[int], ranks: Sequence[int]) -> Ranks:
    """Limit the rank to one at which every tensor of `shape` has an exact CP decomposition.

    Args:
        shape: The shape of one tensor.
        ranks: A sequence with the one rank.

    Returns:
        A tuple with the capped rank.
    """
    return (min(ranks[0], math.prod(shape) // max(shape)),)


def factorize(tensor: Tensor, ranks: Sequence[int], nonnegative: bool = False) -> list[Tensor]:
    """Compute the CP decomposition of each tensor by alternating least squares (ALS).

    Args:
        tensor: The batch, N × I₁ × … × I_d.
        ranks: A sequence with the one rank R, capped.
        nonnegative: If True, constrain the factors to be non-negative.

    Returns:
        The transposed factor of each mode k, N × R × I_k.

    Reference:
        Kolda and Bader, "Tensor Decompositions and Applications", SIAM Review, 2009, section 3.4.
    """
    shape = tensor.shape[1:]
    split_mode = _find_split_mode(shape)
    matrix = tensor.reshape(len(tensor), math.prod(shape[:split_mode]), -1)
    row_modes, column_modes = range(split_mode), range(split_mode, len(shape))

    factors = draw_initial_factors(tensor, [(ranks[0], size) for size in shape])
    if not nonnegative:  # With zero mean, the initial components are nearly orthogonal.
        factors = [factor - 0.5 for factor in factors]
    grams = [factor @ factor.mT for factor in factors]
    solve = least_squares.solve_nonnegative if nonnegative else least_squares.solve_unconstrained
    sweep_count = _NONNEGATIVE_SWEEP_COUNT if nonnegative else _SWEEP_COUNT

    for sweep in range(sweep_count):
        for modes, fixed_modes, unfolding in (
            (row_modes, column_modes, matrix.mT),
            (column_modes, row_modes, matrix),
        ):
            # All of `modes` share this product, so a sweep reads the tensor only twice.
            partial_product = khatri_rao([factors[other] for other in fixed_modes]) @ unfolding
            for mode in modes:
                gram = reduce(torch.mul, grams[:mode] + grams[mode + 1 :])
                right_hand_side = _contract_other_modes(
                    partial_product, factors[modes.start : mode], factors[mode + 1 : modes.stop]
                )
                factor = solve(gram, right_hand_side, factors[mode])
                if 1 < sweep < sweep_count - 1:
                    factor = factors[mode].lerp(factor, _RELAXATION_FACTOR)
                    if nonnegative:
                        factor = factor.relu()
                factors[mode] = factor
                grams[mode] = factor @ factor.mT
    return factors


def reconstruct_tensor(factors: Sequence[Tensor], shape: Sequence[int]) -> Tensor:
    """Compute the full tensors from their CP decomposition.

    Args:
        factors: The transposed factor of each mode k, N × R × I_k.
        shape: The shape of one tensor, I₁ × … × I_d.

    Returns:
        The tensors, N × `shape`.
    """
    split_mode = _find_split_mode(shape)
    matrix = khatri_rao(factors[:split_mode]).mT @ khatri_rao(factors[split_mode:])
    return matrix.view(len(matrix), *shape)


def _find_split_mode(shape: Sequence[int]) -> int:
    """Return the first column mode of the matricization that is closest to square."""
    return min(
        range(1, len(shape)), key=lambda mode: math.prod(shape[:mode]) + math.prod(shape[mode:])
    )


def _contract_other_modes(
    product: Tensor, preceding_factors: list[Tensor], following_factors: list[Tensor]
) -> Tensor:
    """Contract each component of `product` with the factors that precede and follow one mode."""
    if preceding_factors:
        weights = khatri_rao(preceding_factors)
        product = (product.unflatten(2, (weights.shape[2], -1)) * weights.unsqueeze(3)).sum(2)
    if following_factors:
        weights = khatri_rao(following_factors)
        product = (product.unflatten(2, (-1, weights.shape[2])) * weights.unsqueeze(2)).sum(3)
    return product
