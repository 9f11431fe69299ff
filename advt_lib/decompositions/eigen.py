"""Eigenvalues and eigenvectors of a batch of Gram matrices.

As in `torch.linalg.eigh`, eigenvalues are in ascending order and eigenvectors are columns.
"""

import torch
from torch import Tensor

from advt_lib.decompositions.algebra import draw_initial_factors

# The limit on the estimated root-mean-square error of a truncated matrix. On CIFAR, the largest
# error of an entry is up to 35 times the estimate, so this is just under half a grey level.
_TOLERANCE = 5e-5


def compute_eigenpairs(gram: Tensor) -> tuple[Tensor, Tensor]:
    """Compute all eigenpairs, with small eigenvalues that are accurate even in float32.

    LAPACK's errors scale with the largest eigenvalue, which is an image's brightness and far
    exceeds the others. At high ranks, these errors change pixels by several grey levels. Deflating
    that one eigenvalue changes no eigenvector, and costs far less than float64.

    Args:
        gram: Symmetric positive semi-definite matrices, N × M × M, in float32 or float64.

    Returns:
        The eigenvalues, N × M, and the eigenvectors, N × M × M.
    """
    if gram.dtype == torch.float64:
        return torch.linalg.eigh(gram)
    if _is_float64_cheaper(gram):
        eigenvalues, eigenvectors = torch.linalg.eigh(gram.double())
        return eigenvalues.float(), eigenvectors.float()

    diagonal = gram.diagonal(dim1=1, dim2=2)
    trace = diagonal.sum(1).view(-1, 1, 1) + 1e-20
    gram = gram / trace

    # Find the dominant eigenpair by power iteration, from the row with the largest diagonal entry.
    dominant = gram.take_along_dim(diagonal.argmax(1).view(-1, 1, 1), 1)
    for _ in range(5):
        dominant = torch.bmm(dominant, gram)
    dominant = torch.nn.functional.normalize(dominant, dim=2)
    product = torch.bmm(dominant, gram)
    rayleigh_quotient = torch.bmm(product, dominant.mT)
    residual = product.addcmul_(rayleigh_quotient, dominant, value=-1)
    has_converged = residual.norm(dim=2, keepdim=True) < 1e-5

    # Subtract `shift` from the dominant eigenvalue, solve, and add it back.
    shift = (rayleigh_quotient - _deflate_eigenvalue(rayleigh_quotient, 1)) * has_converged
    deflated_gram = gram.addcmul_(dominant.mT, dominant * shift, value=-1)
    eigenvalues, eigenvectors = torch.linalg.eigh(deflated_gram)
    eigenvalues[:, -1] += shift.view(-1)
    return eigenvalues * trace.view(-1, 1), eigenvectors


def compute_eigenpairs_for_rank(gram: Tensor, rank: int, entry_count: int) -> tuple[Tensor, Tensor]:
    """Compute all eigenpairs, accurately enough for a truncation at `rank`.

    A matrix is solved again in float64 if float32 does not resolve the gap between its retained
    and its discarded eigenvalues.

    Args:
        gram: The Gram matrices A Aᵀ, N × M × M.
        rank: The number of eigenpairs that the caller retains.
        entry_count: The number of entries of each A, which scales the error estimate.

    Returns:
        The eigenvalues, N × M, and the eigenvectors, N × M × M.
    """
    eigenvalues, eigenvectors = compute_eigenpairs(gram)
    if gram.dtype == torch.float64 or _is_float64_cheaper(gram) or rank >= gram.shape[1]:
        return eigenvalues, eigenvectors

    largest_eigenvalue = _deflate_eigenvalue(eigenvalues[:, -1], eigenvalues.sum(1))
    gap = eigenvalues[:, -rank] - eigenvalues[:, -rank - 1]
    angle = torch.finfo(gram.dtype).eps * largest_eigenvalue / gap
    error = angle.clamp_max(1) * (eigenvalues[:, -rank] / entry_count).sqrt()
    is_inaccurate = error > _TOLERANCE
    if is_inaccurate.any():
        accurate_values, accurate_vectors = torch.linalg.eigh(gram[is_inaccurate].double())
        eigenvalues[is_inaccurate] = accurate_values.float()
        eigenvectors[is_inaccurate] = accurate_vectors.float()
    return eigenvalues, eigenvectors


def compute_leading_eigenpairs(gram: Tensor, rank: int, entry_count: int) -> tuple[Tensor, Tensor]:
    """Compute at least the `rank` largest eigenpairs.

    If `rank` is much smaller than M, Chebyshev-filtered subspace iteration is up to three times as
    fast as LAPACK. Matrices on which it has not converged fall back to LAPACK.

    Args:
        gram: The Gram matrices A Aᵀ, N × M × M.
        rank: The number of eigenpairs that the caller retains.
        entry_count: The number of entries of each A, which scales the error estimate.

    Returns:
        The K largest eigenvalues, N × K, and their eigenvectors, N × M × K. K is `rank` or M.

    Reference:
        Saad, "Numerical Methods for Large Eigenvalue Problems", 2011, chapters 5 and 7.
    """
    size, block_size = gram.shape[1], rank * 3 // 2 + 8
    if not gram.is_cpu or gram.dtype != torch.float32 or 7 * block_size > 2 * size or size < 64:
        return compute_eigenpairs_for_rank(gram, rank, entry_count)

    (initial_basis,) = draw_initial_factors(gram, [(size, block_size)])
    basis = torch.linalg.qr(torch.bmm(gram, initial_basis - 0.5)).Q
    for _ in range(3):
        # Apply a Chebyshev polynomial of degree 2, which is small on all eigenvalues below
        # `cutoff`, the Rayleigh quotient of the block's last vector.
        product = torch.bmm(gram, basis)
        cutoff = (product[..., -1:] * basis[..., -1:]).sum(1, keepdim=True)
        product.addcmul_(basis, cutoff, value=-0.6)
        basis = torch.linalg.qr(torch.bmm(gram, product).addcmul_(product, cutoff, value=-0.1)).Q

    # The Rayleigh-Ritz step solves the eigenproblem within the subspace.
    product = torch.bmm(gram, basis)
    ritz_values, rotation = compute_eigenpairs(torch.bmm(basis.mT, product))
    eigenvalues, rotation = ritz_values[:, -rank:], rotation[..., -rank:]
    eigenvectors = torch.bmm(basis, rotation)

    # The error that a vector causes is its angle to the exact subspace times its singular value.
    gaps = eigenvalues - ritz_values[:, :1]
    residuals = torch.bmm(product, rotation).addcmul_(eigenvectors, eigenvalues[:, None], value=-1)
    error = (residuals.norm(dim=1) / gaps * eigenvalues.sqrt()).norm(dim=1) / entry_count**0.5
    is_inaccurate = ~(error < _TOLERANCE / 2)  # Also true if `error` is NaN.
    if is_inaccurate.any():
        accurate_values, accurate_vectors = compute_eigenpairs_for_rank(
            gram[is_inaccurate], rank, entry_count
        )
        eigenvalues[is_inaccurate] = accurate_values[:, -rank:]
        eigenvectors[is_inaccurate] = accurate_vectors[..., -rank:]
    return eigenvalues, eigenvectors


def _deflate_eigenvalue(largest_eigenvalue: Tensor, trace: Tensor | float) -> Tensor:
    """Limit the eigenvalue to just above twice the sum of the others, so it remains the largest."""
    return largest_eigenvalue.minimum(2.005 * trace - 2 * largest_eigenvalue)


def _is_float64_cheaper(gram: Tensor) -> bool:
    """Return whether the matrices are so small that float64 costs less than deflation."""
    batch_size, size, _ = gram.shape
    return gram.is_cpu and (size <= 25 or batch_size * size**3 < 1e6)
