"""Fusing the perturbations of several attacks on several classifiers into one direction."""

from collections.abc import Callable, Iterable
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from advt_lib.attacks.autoattack import run_max_loss_apgd
from advt_lib.attacks.foolbox_attacks import run_bim, run_fgsm, run_pgd
from advt_lib.attacks.momentum import compute_log_odds
from advt_lib.attacks.victim import VictimModel, prepare_for_attack
from advt_lib.core.progress import report_progress
from advt_lib.decompositions import METHODS, approximate
from advt_lib.threat import Threat

# Each maximizes the loss. Attacks that stop at the decision boundary transfer poorly.
SOURCE_ATTACKS: dict[str, Callable[..., Tensor]] = {
    "fgsm": run_fgsm,
    "bim": run_bim,
    "pgd": partial(run_pgd, steps=20),
    "apgd": partial(run_max_loss_apgd, steps=20),
}
_REFINEMENT_STEPS, _MAX_SHIFT = 10, 2


def compute_perturbations(
    classifier: nn.Module, x: Tensor, y: Tensor, threat: Threat, seed: int
) -> Tensor:
    """Run each of `SOURCE_ATTACKS`. `advt.attack` describes the arguments.

    Returns:
        The perturbations, attacks × N × C × H × W, on the CPU.
    """
    perturbations = []
    with prepare_for_attack(classifier, seed) as victim:
        x, y = victim.copy_batch(x, y)
        for attack in SOURCE_ATTACKS.values():
            perturbations.append((attack(victim, x, y, threat) - x).cpu())
            report_progress(len(perturbations) / len(SOURCE_ATTACKS))
    return torch.stack(perturbations)


def compute_consensus(perturbations: Tensor) -> Tensor:
    """Approximate each image's perturbations by a Tucker tensor of rank 1 (Tucker, 1966).

    Args:
        perturbations: attacks × models × N × C × H × W.

    Returns:
        The mean of each approximation over attacks and models, N × C × H × W.
    """
    per_image = perturbations.movedim(2, 0).flatten(3)
    approximation = approximate(METHODS["tucker"], per_image, (1, 1, 1))
    return approximation.mean((1, 2)).unflatten(1, perturbations.shape[3:])


class _Ensemble(nn.ModuleList):
    def forward(self, x: Tensor) -> Tensor:
        return torch.stack([VictimModel(model)(x) for model in self])


def refine_perturbation(
    classifiers: Iterable[nn.Module],
    initial_direction: Tensor,
    x: Tensor,
    y: Tensor,
    threat: Threat,
    seed: int,
) -> Tensor:
    """Improve a direction by gradient steps on an ensemble's mean logits.

    The gradients accumulate (Dong et al., 2018), and each is taken at a randomly translated image
    (Dong et al., 2019), so that the result does not overfit one network's sampling grid.

    Args:
        classifiers: The ensemble.
        initial_direction: N × C × H × W, or 1 × C × H × W for one direction for all images.
        x, y, threat, seed: See `advt.attack`.

    Returns:
        The refined direction, or the initial one where that causes more misclassifications.
    """

    def normalize(directions: Tensor) -> Tensor:
        return F.normalize(directions.flatten(1)).view_as(directions)

    with prepare_for_attack(ensemble := _Ensemble(classifiers), seed) as victim:
        (x, y), (height, width) = victim.copy_batch(x, y), x.shape[2:]
        initial = initial_direction.to(x)
        direction = 2 * normalize(initial)
        for _ in range(_REFINEMENT_STEPS):
            images = threat.step_to_boundary(x, direction).requires_grad_()
            top, left = torch.randint(2 * _MAX_SHIFT + 1, (2,)).tolist()
            padded = F.pad(images, [_MAX_SHIFT] * 4, mode="replicate")
            logits = ensemble(padded[..., top : top + height, left : left + width]).mean(0)
            gradient = torch.autograd.grad(compute_log_odds(logits, y).sum(), images)[0]
            direction += normalize(gradient.sum_to_size(initial.shape))

        @torch.no_grad()
        def count_errors(candidate: Tensor) -> Tensor:
            is_wrong = ensemble(threat.step_to_boundary(x, candidate)).argmax(2) != y
            return is_wrong.sum(0).sum_to_size(len(initial)).view(-1, 1, 1, 1)

        # Translations mislead the gradient of a classifier that is not invariant to them.
        is_worse = count_errors(initial) > count_errors(direction)
        return torch.where(is_worse, initial, direction).cpu()
