"""The registry of decomposition methods, and the tensor formats that they produce."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from torch import Tensor

from advt_lib.decompositions import (
    cp,
    nonnegative_tucker,
    tensor_train,
    tensorly_conversion,
    tucker,
)
from advt_lib.decompositions.algebra import Decomposition, Ranks


@dataclass(frozen=True)
class Format:
    """A low-rank representation of tensors, such as Tucker, tensor-train or CP.

    Below, `shape` is the shape of one tensor, without the batch axis.

    Attributes:
        count_ranks: Maps the number of modes to the number of ranks.
        cap_ranks: Maps `(shape, ranks)` to ranks that do not exceed the maximum for `shape`.
        reconstruct_tensor: Maps `(decomposition, shape)` to the full tensors, N × `shape`.
        to_tensorly: Maps `(decomposition, shape, ranks)` of a batch of one to a TensorLy tensor.
    """

    count_ranks: Callable[[int], int]
    cap_ranks: Callable[[Sequence[int], Ranks], Ranks]
    reconstruct_tensor: Callable[[Decomposition, Sequence[int]], Tensor]
    to_tensorly: Callable[[Decomposition, Sequence[int], Ranks], Any]


@dataclass(frozen=True)
class Method:
    """A format, and an algorithm that computes decompositions in it.

    Attributes:
        format: The format of the algorithm's result.
        factorize: Maps a batch of tensors and capped ranks to their decomposition.
        factorize_within_budget: Maps a batch of tensors and the maximum squared error of each to
            their decomposition and their ranks, N × number of ranks. Only direct methods have it,
            since they read the ranks from a spectrum. It is None for iterative methods.
        uses_matrix: If True, the denoiser passes a matrix with one row for each patch.
    """

    format: Format
    factorize: Callable[[Tensor, Ranks], Decomposition]
    factorize_within_budget: Callable[[Tensor, Tensor], tuple[Decomposition, Tensor]] | None = None
    uses_matrix: bool = False

    @property
    def is_iterative(self) -> bool:
        """Whether the method has no spectrum from which to select its ranks."""
        return self.factorize_within_budget is None


_TUCKER = Format(
    count_ranks=lambda mode_count: mode_count,
    cap_ranks=tucker.cap_ranks,
    reconstruct_tensor=tucker.reconstruct_tensor,
    to_tensorly=tensorly_conversion.convert_tucker,
)
_NONNEGATIVE_TUCKER = Format(
    count_ranks=lambda mode_count: mode_count,
    cap_ranks=nonnegative_tucker.cap_ranks,
    reconstruct_tensor=tucker.reconstruct_tensor,
    to_tensorly=tensorly_conversion.convert_tucker,
)
_TENSOR_TRAIN = Format(
    count_ranks=lambda mode_count: mode_count - 1,
    cap_ranks=tensor_train.cap_ranks,
    reconstruct_tensor=tensor_train.reconstruct_tensor,
    to_tensorly=tensorly_conversion.convert_tensor_train,
)
_SVD = Format(
    count_ranks=lambda mode_count: 1,
    cap_ranks=tensor_train.cap_ranks,
    reconstruct_tensor=tensor_train.reconstruct_tensor,
    to_tensorly=tensorly_conversion.convert_svd,
)
_CP = Format(
    count_ranks=lambda mode_count: 1,
    cap_ranks=cp.cap_ranks,
    reconstruct_tensor=cp.reconstruct_tensor,
    to_tensorly=tensorly_conversion.convert_cp,
)

# The keys are the values of `TensorDenoiser`'s parameter `method`.
METHODS = {
    "tucker": Method(_TUCKER, tucker.factorize, tucker.factorize_within_budget),
    "tt": Method(_TENSOR_TRAIN, tensor_train.factorize, tensor_train.factorize_within_budget),
    "cp": Method(_CP, cp.factorize),
    "nn-tucker": Method(_NONNEGATIVE_TUCKER, nonnegative_tucker.factorize),
    "nn-cp": Method(_CP, partial(cp.factorize, nonnegative=True)),
    "svd": Method(
        _SVD, tensor_train.factorize, tensor_train.factorize_within_budget, uses_matrix=True
    ),
    "nmf": Method(_CP, partial(cp.factorize, nonnegative=True), uses_matrix=True),
}
