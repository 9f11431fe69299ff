"""Attacks that transfer: momentum (Dong et al., 2018) and input diversity (Xie et al., 2019)."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from advt_lib.threat import Threat


def compute_log_odds(logits: Tensor, y: Tensor) -> Tensor:
    """Return the log-odds against the labels `y`, from `logits` of N × classes.

    Its gradient has the direction of the cross-entropy's, but does not vanish at high confidence.
    """
    return logits.scatter(1, y[:, None], -torch.inf).logsumexp(1) - logits[range(len(y)), y]


def run_di_fgsm(
    model: nn.Module,
    x: Tensor,
    y: Tensor,
    threat: Threat,
    *,
    steps: int = 20,
    step_size: float | None = None,
    min_scale: float = 27 / 32,
    eot_samples: int = 1,
) -> Tensor:
    """Run iterative FGSM with momentum 1, on randomly shrunk and padded inputs (M-DI²-FGSM).

    The transformations keep the perturbation from depending on fine detail, which another
    classifier or a denoiser would not preserve.

    Args:
        model: A module from images to logits.
        x: Clean images, N × C × H × W.
        y: Their N labels.
        threat: The threat model.
        steps: The number of gradient steps.
        step_size: The norm of a step. The default is eps / 4.
        min_scale: The smallest factor by which a step shrinks the images. 1 is momentum alone.
        eot_samples: The number of gradients that each step averages.

    Returns:
        The last iterate.
    """
    step_size = threat.eps / 4 if step_size is None else step_size
    iterate, velocity = x, torch.zeros_like(x)
    for _ in range(steps):
        leaf, gradient = iterate.detach().requires_grad_(), torch.zeros_like(x)
        for _ in range(eot_samples):
            loss = compute_log_odds(model(_shrink_and_pad(leaf, min_scale)), y).sum()
            gradient += torch.autograd.grad(loss, leaf)[0]
        velocity += gradient / gradient.abs().mean((1, 2, 3), keepdim=True).clamp_min(1e-30)
        if threat.norm == "Linf":
            direction = velocity.sign()
        else:
            direction = F.normalize(velocity.flatten(1)).view_as(x)
        iterate = threat.project(x, iterate + step_size * direction)
    return iterate


def run_mi_fgsm(
    model: nn.Module,
    x: Tensor,
    y: Tensor,
    threat: Threat,
    *,
    steps: int = 20,
    step_size: float | None = None,
    eot_samples: int = 1,
) -> Tensor:
    """Run iterative FGSM with momentum: `run_di_fgsm` without the transformations."""
    options = {"steps": steps, "eot_samples": eot_samples}
    return run_di_fgsm(model, x, y, threat, step_size=step_size, min_scale=1, **options)


def _shrink_and_pad(x: Tensor, min_scale: float) -> Tensor:
    """Resize the batch to a random smaller size, and pad it with zeros at a random offset."""
    scale, top, left = torch.rand(3).tolist()
    size = [side - math.floor(scale * (round(side * (1 - min_scale)) + 1)) for side in x.shape[2:]]
    rows, columns = x.shape[2] - size[0], x.shape[3] - size[1]
    if not (rows or columns):
        return x
    above, before = math.floor(top * (rows + 1)), math.floor(left * (columns + 1))
    resized = F.interpolate(x, [max(1, side) for side in size], mode="bilinear")
    return F.pad(resized, [before, columns - before, above, rows - above])[
        ..., : x.shape[2], : x.shape[3]
    ]
