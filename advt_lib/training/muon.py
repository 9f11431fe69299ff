"""Muon (Jordan et al., 2024) for convolutions, which torch's own Muon does not accept."""

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT


class Muon(torch.optim.Optimizer):
    """Nesterov momentum with an approximately orthogonalized update for each filter bank.

    Args:
        filters: Convolution weights, or parameter groups of them.
        lr: The learning rate.
        weight_decay: The decoupled weight decay.
        momentum: The momentum coefficient.
    """

    def __init__(
        self, filters: ParamsT, lr: float, weight_decay: float, momentum: float = 0.8
    ) -> None:
        super().__init__(filters, {"lr": lr, "weight_decay": weight_decay, "momentum": momentum})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        """Update every weight that has a gradient."""
        for group in self.param_groups:
            for weight in (p for p in group["params"] if p.grad is not None):
                velocity = self.state[weight].setdefault("velocity", torch.zeros_like(weight))
                velocity.mul_(group["momentum"]).add_(weight.grad)
                direction = weight.grad.add(velocity, alpha=group["momentum"]).flatten(1)
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                weight.sub_(_orthogonalize(direction).reshape(weight.shape), alpha=group["lr"])


def _orthogonalize(matrix: Tensor) -> Tensor:
    """Apply three Newton–Schulz steps, with Jordan's coefficients."""
    if len(matrix) > matrix.shape[1]:
        return _orthogonalize(matrix.T).T
    matrix = matrix / (matrix.norm() + 1e-7)
    for _ in range(3):
        gram = matrix @ matrix.T
        matrix = torch.addmm(
            matrix, gram.addmm(gram, gram, beta=-4.775, alpha=2.0315), matrix, beta=3.4445
        )
    return matrix
