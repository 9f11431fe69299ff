"""Convert one decomposition to TensorLy's tensor classes, in the caller's TensorLy backend.

Every converter has the signature of `Format.to_tensorly`, and takes a batch of one.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from advt_lib.decompositions import tensor_train
from advt_lib.decompositions.algebra import Decomposition
from advt_lib.decompositions.truncation import compute_truncated_svd


def convert_tucker(decomposition: Decomposition, shape: Sequence[int], ranks: Sequence[int]) -> Any:
    """Convert a Tucker decomposition.

    Args:
        decomposition: The result of `tucker.factorize` for a batch of one.
        shape: The shape of the tensor.
        ranks: Unused.

    Returns:
        A `TuckerTensor`, with an identity factor for each mode that was not truncated.
    """
    from tensorly.tucker_tensor import TuckerTensor

    core, *factors = decomposition
    # Eigenvectors are in ascending order, but by convention the leading one comes first.
    core = core[0].flip([mode for mode, factor in enumerate(factors) if factor is not None])
    factors = [
        torch.eye(size).to(core) if factor is None else factor[0].flip(1)
        for size, factor in zip(shape, factors)
    ]
    return TuckerTensor((_copy_to_backend(core), [_copy_to_backend(factor) for factor in factors]))


def convert_tensor_train(
    decomposition: Decomposition, shape: Sequence[int], ranks: Sequence[int]
) -> Any:
    """Convert a tensor-train decomposition.

    Args:
        decomposition: The result of `tensor_train.factorize` for a batch of one.
        shape: The shape of the tensor, I₁ × … × I_d.
        ranks: The d − 1 inner ranks.

    Returns:
        A `TTTensor` with d cores.
    """
    from tensorly.tt_tensor import TTTensor

    # `factorize` omits the cores that truncate nothing, so factorize the approximation again.
    remainder = tensor_train.reconstruct_tensor(decomposition, shape).double()
    cores = []
    for previous_rank, size, rank in zip((1, *ranks), shape, ranks):
        unfolding = remainder.reshape(1, previous_rank * size, -1)
        core, remainder = compute_truncated_svd(unfolding, rank)
        cores.append(core.flip(2).reshape(previous_rank, size, rank))
        remainder = remainder.flip(1)
    cores.append(remainder.reshape(ranks[-1], shape[-1], 1))
    return TTTensor([_copy_to_backend(core.to(decomposition[-1])) for core in cores])


def convert_cp(decomposition: Decomposition, shape: Sequence[int], ranks: Sequence[int]) -> Any:
    """Convert a CP decomposition.

    Args:
        decomposition: The result of `cp.factorize` for a batch of one.
        shape: Unused.
        ranks: Unused.

    Returns:
        A `CPTensor` with normalized factors, and weights in descending order.
    """
    from tensorly.cp_tensor import CPTensor

    norms = torch.stack([factor[0].norm(dim=1) for factor in decomposition])
    weights, order = norms.prod(0).sort(descending=True)
    factors = [factor[0].T / norm.clamp_min(1e-30) for factor, norm in zip(decomposition, norms)]
    return CPTensor(
        (_copy_to_backend(weights), [_copy_to_backend(factor[:, order]) for factor in factors])
    )


def convert_svd(decomposition: Decomposition, shape: Sequence[int], ranks: Sequence[int]) -> Any:
    """Convert a truncated SVD.

    Args:
        decomposition: The result of `tensor_train.factorize` for a batch of one matrix.
        shape: The shape of the matrix.
        ranks: A sequence with the one rank.

    Returns:
        A `CPTensor` with two factors, whose weights are the singular values.
    """
    matrix = tensor_train.reconstruct_tensor(decomposition, shape).double()
    left, right = compute_truncated_svd(matrix, ranks[0])
    return convert_cp([left.mT.to(decomposition[-1]), right.to(decomposition[-1])], shape, ranks)


def _copy_to_backend(tensor: Tensor) -> Any:
    import tensorly

    return tensorly.tensor(tensor.detach().cpu().numpy().copy())
