"""Linear classifiers, whose robustness has a closed form."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

import advt_lib as advt


class Task(NamedTuple):
    """A classifier, images, their labels, a threat, and which images are robust within it."""

    model: nn.Sequential
    x: Tensor
    y: Tensor
    threat: advt.Threat
    is_robust: Tensor


def create_task(class_count, norm, image_count=40, shape=(1, 6, 6), seed=0):
    """Create a random task in which all images are correct and half of them are robust."""
    generator = torch.Generator().manual_seed(seed)
    x = 0.4 + 0.2 * torch.rand(image_count, *shape, generator=generator)  # no attack is clamped
    layer = nn.Linear(x[0].numel(), class_count).requires_grad_(False)
    layer.weight.copy_(torch.randn(layer.weight.shape, generator=generator))
    layer.bias.copy_(-0.5 * layer.weight.sum(1))
    model = nn.Sequential(nn.Flatten(), layer).eval()
    y = model(x).argmax(1)
    distances = compute_boundary_distances(model, x, y, norm)
    middle = image_count // 2
    eps = distances.sort().values[middle - 1 : middle + 1].mean().item()
    return Task(model, x, y, advt.Threat(norm, eps), distances > eps)


def compute_boundary_distances(model, x, y, norm):
    """Return each image's distance to the nearest boundary: the margin over the dual norm."""
    weight, logits = model[1].weight, model(x)
    dual_norms = (weight[y, None] - weight).norm(p=1 if norm == "Linf" else 2, dim=2)
    return ((logits.gather(1, y[:, None]) - logits) / dual_norms).nan_to_num(torch.inf).amin(1)


def compose_with_denoiser(model, denoiser):
    """Return the linear classifier that equals `model` after a linear denoiser of 1 × 6 × 6."""
    layer = nn.Linear(36, len(model[1].bias)).requires_grad_(False)
    layer.weight.copy_(model[1].weight @ denoiser(torch.eye(36).view(36, 1, 6, 6)).flatten(1).T)
    layer.bias.copy_(model[1].bias)
    return nn.Sequential(nn.Flatten(), layer)
