"""The truncated SVD of a batch of matrices, computed from the smaller Gram matrix.

The derivative of a singular vector is unbounded where two singular values coincide. Tucker and
tensor-train approximations depend only on the subspace that the retained vectors span, so the
gradients here are those of the subspace. They contain only the gaps between retained and discarded
values, and are exact for any function that is invariant to the choice of basis of the subspace.
"""

from typing import Any

import torch
from torch import Tensor

from advt_lib.decompositions import eigen


class ErrorBudget:
    """The squared error that each tensor may still incur in a sequence of truncations.

    Each truncation may use an equal fraction of the remaining budget. What it does not use is
    available to the later ones.

    Args:
        max_squared_error: The total budget of each tensor, of length N.
        truncation_count: The number of truncations.

    Attributes:
        selected_ranks: The result of each call to `select_ranks` so far.
    """

    def __init__(self, max_squared_error: Tensor, truncation_count: int) -> None:
        self._remaining_error = max_squared_error
        self._remaining_truncation_count = truncation_count
        self.selected_ranks: list[Tensor] = []

    def select_ranks(self, eigenvalues: Tensor) -> Tensor:
        """Select the ranks of the next truncation, and subtract its error from the budget.

        Args:
            eigenvalues: The squared singular values in ascending order, N × M.

        Returns:
            For each tensor, the smallest rank of at least 1 that is within its budget.
        """
        max_error = self._remaining_error / self._remaining_truncation_count
        cumulative_error = eigenvalues.clamp_min(0).cumsum(1)[:, :-1]
        is_discarded = cumulative_error < max_error.unsqueeze(1)
        error = (eigenvalues[:, :-1].clamp_min(0) * is_discarded).sum(1)
        ranks = eigenvalues.shape[1] - is_discarded.sum(1)
        self._remaining_error = self._remaining_error - error
        self._remaining_truncation_count -= 1
        self.selected_ranks.append(ranks)
        return ranks


def compute_truncated_svd(matrix: Tensor, rank: int | ErrorBudget) -> tuple[Tensor, Tensor]:
    """Compute the best low-rank approximation of each matrix as the product U (S Vᵀ).

    Args:
        matrix: The batch, N × rows × columns.
        rank: The capped rank R of all matrices, or a budget that selects a rank for each. R is
            then the largest selected rank.

    Returns:
        U, N × rows × R, with orthonormal columns, and S Vᵀ, N × R × columns. The singular values
        are in ascending order. Columns of U in excess of a matrix's own rank are zero.
    """
    is_tall = matrix.shape[1] > matrix.shape[2]
    wide_matrix = matrix.mT if is_tall else matrix
    detached = wide_matrix.detach()
    gram = torch.bmm(detached, detached.mT)

    ranks: Tensor | int
    if isinstance(rank, ErrorBudget):
        eigenvalues, eigenvectors = eigen.compute_eigenpairs(gram)
        ranks = rank.select_ranks(eigenvalues)
        max_rank = int(ranks.max())
        basis = eigenvectors[..., -max_rank:] * _build_retained_mask(ranks, max_rank).unsqueeze(1)
    else:
        entry_count = matrix.shape[1] * matrix.shape[2]
        if matrix.requires_grad:  # The backward pass needs the full spectrum.
            eigenvalues, eigenvectors = eigen.compute_eigenpairs_for_rank(gram, rank, entry_count)
        else:
            eigenvalues, eigenvectors = eigen.compute_leading_eigenpairs(gram, rank, entry_count)
        ranks = max_rank = rank
        basis = eigenvectors[..., -max_rank:]
    if matrix.requires_grad:
        basis = _LeadingSubspace.apply(wide_matrix, basis, eigenvalues, eigenvectors, ranks)

    if not is_tall:  # `basis` is U.
        return basis, torch.bmm(basis.mT, matrix)

    # `basis` is V, so the product with `matrix` is U S.
    scaled_left = torch.bmm(matrix, basis)
    resolution = _compute_resolution(eigenvalues)
    singular_values = eigenvalues[:, None, -max_rank:].maximum(resolution).sqrt_()
    if not matrix.requires_grad:
        return scaled_left.div_(singular_values), (basis * singular_values).mT
    left, scale = _NormalizeColumns.apply(scaled_left, singular_values)
    return left, torch.bmm(scale, basis.mT)


def _compute_resolution(eigenvalues: Tensor) -> Tensor:
    """Return the rounding error of the eigenvalues, N × 1 × 1.

    Its lower bound keeps the results for an all-zero image finite.
    """
    return eigenvalues[:, None, -1:].clamp_min(1e-6).mul_(torch.finfo(eigenvalues.dtype).eps / 4)


def _build_retained_mask(ranks: Tensor, size: int) -> Tensor:
    """Return an N × `size` mask of the retained ones among the `size` largest eigenvalues."""
    return torch.arange(size, 0, -1, device=ranks.device) <= ranks.unsqueeze(1)


class _LeadingSubspace(torch.autograd.Function):
    """Makes `basis`, the leading eigenvectors of `matrix @ matrix.mT`, depend on `matrix`."""

    @staticmethod
    def forward(
        ctx: Any,
        matrix: Tensor,
        basis: Tensor,
        eigenvalues: Tensor,
        eigenvectors: Tensor,
        ranks: Tensor | int,
    ) -> Tensor:
        rank_tensor = torch.as_tensor(ranks, device=matrix.device).view(-1)
        ctx.save_for_backward(matrix, eigenvalues, eigenvectors, rank_tensor)
        return basis.clone()

    @staticmethod
    def backward(ctx: Any, grad_basis: Tensor) -> tuple[Tensor, None, None, None, None]:
        matrix, eigenvalues, eigenvectors, ranks = ctx.saved_tensors
        max_rank, resolution = grad_basis.shape[2], _compute_resolution(eigenvalues)
        is_retained = _build_retained_mask(ranks, eigenvalues.shape[1])
        gaps = eigenvalues[:, None, -max_rank:] - eigenvalues[:, :, None]
        gaps = gaps * (is_retained[:, None, -max_rank:] & ~is_retained[:, :, None]) / resolution
        # This is 1 / gap, damped where the gap is below the resolution.
        inverse_gaps = gaps / (gaps.square() + 1) / resolution
        rotation = eigenvectors @ (inverse_gaps * (eigenvectors.mT @ grad_basis))
        grad_gram = rotation @ eigenvectors[..., -max_rank:].mT
        grad_gram = grad_gram + grad_gram.mT
        # Give the gradient the memory layout of `matrix`, which avoids a slow copy later.
        grad_matrix = (matrix.mT @ grad_gram).mT if matrix.stride(1) == 1 else grad_gram @ matrix
        return grad_matrix, None, None, None, None


class _NormalizeColumns(torch.autograd.Function):
    """Factors orthogonal columns with known norms into orthonormal columns and a square matrix."""

    @staticmethod
    def forward(ctx: Any, columns: Tensor, norms: Tensor) -> tuple[Tensor, Tensor]:
        normalized = columns / norms
        ctx.save_for_backward(normalized, norms)
        return normalized, torch.diag_embed(norms[:, 0])

    @staticmethod
    def backward(ctx: Any, grad_normalized: Tensor, grad_scale: Tensor) -> tuple[Tensor, None]:
        # A perturbation within the column space changes only the square matrix. Its orthogonal
        # component rotates the column space.
        normalized, norms = ctx.saved_tensors
        grad_columns = grad_normalized / norms
        grad_within_span = grad_scale - normalized.mT @ grad_columns
        return torch.baddbmm(grad_columns, normalized, grad_within_span), None
