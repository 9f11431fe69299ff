"""Tensor algebra on batches.

Axis 0 is the batch axis, of length N. Modes exclude it, so mode 0 is axis 1.

Reference:
    Kolda and Bader, "Tensor Decompositions and Applications", SIAM Review, 2009.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

type Ranks = tuple[int, ...]

# The cores and factors of a batch, each with a batch axis. An entry is None where it would be the
# identity. The `factorize` function of each format documents the order and the shapes.
type Decomposition = list[Any]


def unfold(tensor: Tensor, mode: int) -> Tensor:
    """Compute the mode-`mode` unfolding (matricization) of each tensor.

    Args:
        tensor: The batch, N × I₁ × … × I_d.
        mode: The mode that becomes the rows, counted from 0.

    Returns:
        The matrices, N × size of `mode` × product of the other sizes.
    """
    return tensor.movedim(mode + 1, 1).flatten(2)


def mode_product(tensor: Tensor, matrix: Tensor, mode: int) -> Tensor:
    """Compute the mode-`mode` product of each tensor with its matrix.

    Args:
        tensor: The batch, N × I₁ × … × I_d.
        matrix: The matrices, N × J × size of `mode`.
        mode: The mode to contract, counted from 0.

    Returns:
        The products, in which `mode` has the size J.
    """
    permuted = tensor.movedim(mode + 1, 1)
    return (matrix @ permuted.flatten(2)).unflatten(2, permuted.shape[2:]).movedim(1, mode + 1)


def khatri_rao(factors: Sequence[Tensor]) -> Tensor:
    """Compute the transposed Khatri-Rao product, which is the row-wise Kronecker product.

    Args:
        factors: Transposed factors, each N × rank × size.

    Returns:
        The product, N × rank × product of the sizes.
    """
    product = factors[-1]
    for factor in reversed(factors[:-1]):
        product = (factor.unsqueeze(3) * product.unsqueeze(2)).flatten(2)
    return product


def compute_energy(tensor: Tensor) -> Tensor:
    """Compute the energy of each tensor, which is its squared Frobenius norm.

    Args:
        tensor: The batch, N × I₁ × … × I_d.

    Returns:
        The sums of squares, of length N, detached from the autograd graph.
    """
    return tensor.detach().square().sum(tuple(range(1, tensor.ndim)))


def draw_initial_factors(tensor: Tensor, shapes: Sequence[tuple[int, ...]]) -> list[Tensor]:
    """Draw initial values for an iteration, uniformly from [0, 1) with a fixed seed.

    The values are the same for every tensor of the batch and on every device.

    Args:
        tensor: The batch, which determines N, the dtype and the device.
        shapes: The shape of each factor, without the batch axis.

    Returns:
        One factor for each shape, N × shape.
    """
    generator = torch.Generator().manual_seed(0)
    factors = (torch.rand(shape, generator=generator, dtype=torch.float32) for shape in shapes)
    return [factor.to(tensor).expand(len(tensor), *factor.shape) for factor in factors]
