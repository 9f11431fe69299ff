"""The update of one factor in alternating least squares, unconstrained or non-negative.

Both solvers approximately solve the normal equations `gram @ factor = right_hand_side`.
"""

import torch
from torch import Tensor

EPSILON = 1e-12  # Keeps the equations of an all-zero image solvable.
_RELATIVE_DAMPING = 2e-4
_GRADIENT_STEP_COUNT = 8


def solve_unconstrained(gram: Tensor, right_hand_side: Tensor, factor: Tensor) -> Tensor:
    """Solve the normal equations, with a small penalty on the distance from `factor`.

    The penalty gives singular equations a unique solution.

    Args:
        gram: The Gram matrices, N × rank × rank.
        right_hand_side: N × rank × size.
        factor: The current transposed factor, N × rank × size.

    Returns:
        The updated transposed factor, N × rank × size.
    """
    damping = torch.diag_embed(gram.diagonal(dim1=1, dim2=2) * _RELATIVE_DAMPING + EPSILON)
    inverse, _ = torch.linalg.inv_ex(gram + damping)
    residual = torch.baddbmm(right_hand_side, gram, factor, alpha=-1)
    return torch.baddbmm(factor, inverse, residual)


def solve_nonnegative(gram: Tensor, right_hand_side: Tensor, factor: Tensor) -> Tensor:
    """Take a fixed number of projected gradient steps with Nesterov momentum.

    Args:
        gram: The non-negative Gram matrices, N × rank × rank.
        right_hand_side: N × rank × size.
        factor: The current transposed factor, N × rank × size.

    Returns:
        The updated non-negative transposed factor, N × rank × size.

    Reference:
        Guan et al., "NeNMF: An Optimal Gradient Method for Nonnegative Matrix Factorization", 2012.
    """
    # The diagonal matrix of its weighted row sums majorizes a non-negative Gram matrix, so these
    # step sizes are stable for any scaling of the components.
    weights = (gram.diagonal(dim1=1, dim2=2).unsqueeze(2) + EPSILON).rsqrt()
    step_size = weights / (gram @ weights + EPSILON * weights)
    gram, right_hand_side = step_size * gram, step_size * right_hand_side
    extrapolated = factor
    for step in range(_GRADIENT_STEP_COUNT):
        previous_factor = factor
        factor = torch.baddbmm(right_hand_side + extrapolated, gram, extrapolated, alpha=-1).relu_()
        extrapolated = previous_factor.lerp(factor, 1 + (step + 1) / (step + 4))
    return factor
