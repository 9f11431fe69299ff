"""FGSM, BIM, PGD, DeepFool, Carlini–Wagner, HopSkipJump and noise, from foolbox.

Every attack takes `model`, a module from images to logits; `x`, images of N × C × H × W; `y`, their
N labels; and `threat`. It returns attacked images of the shape of `x`.
"""

import math
import os
from typing import Any

import torch
from torch import Tensor, nn

from advt_lib.attacks.margin_pgd import descend_margin
from advt_lib.attacks.victim import is_randomized
from advt_lib.core.images import get_batch_size
from advt_lib.threat import Threat


def _run_foolbox(
    class_name: str,
    model: nn.Module,
    x: Tensor,
    y: Tensor,
    threat: Threat,
    target: Tensor | None = None,
    starts: Tensor | None = None,
    **options: Any,
) -> Tensor:
    os.environ.setdefault("GIT_PYTHON_REFRESH", "quiet")  # or importing foolbox requires git
    import foolbox

    criterion = (
        foolbox.Misclassification(y)
        if target is None
        else foolbox.TargetedMisclassification(target.to(y))
    )
    foolbox_model = foolbox.PyTorchModel(model, bounds=(0, 1), device=x.device)
    attack = getattr(foolbox.attacks, class_name)(**options)
    has_eps = isinstance(attack, foolbox.attacks.base.FixedEpsilonAttack)
    run_options: dict[str, Any] = {"epsilon": threat.eps} if has_eps else {}
    if starts is not None:
        run_options["starting_points"] = starts
    return threat.project(x, attack.run(foolbox_model, x, criterion, **run_options).detach())


def run_pgd(
    model: nn.Module,
    x: Tensor,
    y: Tensor,
    threat: Threat,
    *,
    steps: int = 40,
    step_size: float | None = None,
    random_start: bool = True,
    target: Tensor | None = None,
) -> Tensor:
    """Run projected gradient descent (Madry et al., 2018).

    Args:
        model, x, y, threat: See the module's docstring.
        steps: The number of gradient steps.
        step_size: The norm of a step. The default is 2.5 × eps / steps, and at most eps.
        random_start: If True, start from a random point within the threat.
        target: N target classes, or None for an untargeted attack.

    Returns:
        The last iterate.
    """
    if step_size is None:
        step_size = min(1, 2.5 / steps) * threat.eps
    options: dict[str, Any] = {
        "steps": steps,
        "abs_stepsize": step_size,
        "random_start": random_start,
    }
    return _run_foolbox(f"{threat.norm}PGD", model, x, y, threat, target, **options)


def run_bim(
    model: nn.Module,
    x: Tensor,
    y: Tensor,
    threat: Threat,
    *,
    steps: int = 10,
    step_size: float | None = None,
    target: Tensor | None = None,
) -> Tensor:
    """Run the basic iterative method (Kurakin et al., 2017): `run_pgd` without a random start."""
    return run_pgd(
        model, x, y, threat, steps=steps, step_size=step_size, random_start=False, target=target
    )


def run_fgsm(
    model: nn.Module, x: Tensor, y: Tensor, threat: Threat, *, target: Tensor | None = None
) -> Tensor:
    """Run the fast gradient method (Goodfellow et al., 2015): `run_bim` with one step of eps."""
    return run_bim(model, x, y, threat, steps=1, target=target)


def run_deepfool(
    model: nn.Module, x: Tensor, y: Tensor, threat: Threat, *, steps: int = 50
) -> Tensor:
    """Run DeepFool (Moosavi-Dezfooli et al., 2016) for `steps`, and project onto the threat."""
    return _run_foolbox(f"{threat.norm}DeepFoolAttack", model, x, y, threat, steps=steps)


def add_uniform_noise(model: nn.Module, x: Tensor, y: Tensor, threat: Threat) -> Tensor:
    """Add uniform noise, scaled to eps."""
    return _run_foolbox(f"{threat.norm}AdditiveUniformNoiseAttack", model, x, y, threat)


def add_gaussian_noise(model: nn.Module, x: Tensor, y: Tensor, threat: Threat) -> Tensor:
    """Add Gaussian noise: in L2 of norm eps; in L∞ of standard deviation eps, clipped at eps."""
    if threat.norm == "Linf":  # foolbox has no such attack
        return threat.project(x, x + threat.eps * torch.randn_like(x))
    return _run_foolbox("L2AdditiveGaussianNoiseAttack", model, x, y, threat)


def run_carlini_wagner(
    model: nn.Module, x: Tensor, y: Tensor, threat: Threat, *, steps: int = 100
) -> Tensor:
    """Run the attack of Carlini and Wagner (2017).

    In L2 it is foolbox's: `steps` of Adam in each of six rounds of a binary search, projected onto
    the threat. foolbox has no L∞ form, so there it is PGD on the same loss (Madry et al., 2018).
    """
    if threat.norm == "Linf":
        return descend_margin(model, x, y, threat, steps).images
    options: dict[str, Any] = {
        "binary_search_steps": 6,
        "steps": steps,
        "initial_const": 0.01,
        "confidence": 1e-3,
    }
    # Adam moves each pixel by about this much in a step, in the space of artanh.
    options["stepsize"] = 20 * threat.eps / (steps * math.sqrt(x[0].numel()))
    return _run_foolbox("L2CarliniWagnerAttack", model, x, y, threat, **options)


def run_hop_skip_jump(
    model: nn.Module, x: Tensor, y: Tensor, threat: Threat, *, queries: int = 5000
) -> Tensor:
    """Run HopSkipJump (Chen et al., 2020), which sees only the predicted class.

    It spends about `queries` forward passes on each image, and its result is projected onto the
    threat. An image for which no misclassified starting point is found stays clean.
    """
    if is_randomized(model, x):  # foolbox's line search would not terminate
        raise ValueError("hop-skip-jump requires a deterministic model.")
    starts, has_start = x.clone(), torch.zeros_like(y).bool()
    for attempt in range(12):
        candidates = (x.roll(attempt // 3 + 1, 0), torch.rand_like(x), torch.rand_like(x).round())
        with torch.no_grad():
            is_new = ~has_start & (model(candidate := candidates[attempt % 3]).argmax(1) != y)
        starts[is_new], has_start = candidate[is_new], has_start | is_new
        if has_start.all():
            break
    attacked, samples = x.clone(), max(10, round(math.sqrt(queries)) * 2)
    options: dict[str, Any] = {
        "initial_gradient_eval_steps": samples,
        "max_gradient_eval_steps": samples,
    }
    options |= {"steps": max(1, queries // (samples + 20)), "constraint": threat.norm.lower()}
    # Each step holds all of its samples of every image in memory at once.
    for rows in has_start.nonzero()[:, 0].split(max(1, 8 * get_batch_size(x) // samples)):
        with torch.no_grad():
            attacked[rows] = _run_foolbox(
                "HopSkipJumpAttack", model, x[rows], y[rows], threat, starts=starts[rows], **options
            )
    return attacked
