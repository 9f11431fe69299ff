"""The fused and the universal attack, for `advt.attack`."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn

from advt_lib.attacks.registry import AttackInputs
from advt_lib.attacks.validation import check_ensemble_inputs
from advt_lib.extensions.latent.features import learn_features
from advt_lib.extensions.latent.fusion import (
    compute_consensus,
    compute_perturbations,
    refine_perturbation,
)
from advt_lib.threat import Threat


def run_fused_attack(
    model: nn.Module, x: Tensor, y: Tensor, threat: Threat, *, others: Iterable[nn.Module] = ()
) -> Tensor:
    """Attack with the refined consensus of the source attacks on several classifiers.

    Args:
        model, x, y, threat: The classifier, images of N × C × H × W, N labels and the threat.
        others: Further classifiers to attack.

    Returns:
        The attacked images.
    """
    models, seed = [model, *others], torch.initial_seed()
    perturbations = torch.stack([compute_perturbations(m, x, y, threat, seed) for m in models], 1)
    direction = refine_perturbation(models, compute_consensus(perturbations), x, y, threat, seed)
    return threat.step_to_boundary(x, direction)


def run_universal_attack(
    model: nn.Module, x: Tensor, y: Tensor, threat: Threat, *, pattern: Tensor | None = None
) -> Tensor:
    """Add the same perturbation to every image (after Moosavi-Dezfooli et al., 2017).

    Args:
        model, x, y, threat: The classifier, images of N × C × H × W, N labels and the threat.
        pattern: The perturbation's direction. If None, it is learned from `x` first.

    Returns:
        The attacked images.
    """
    if pattern is None:
        perturbations = compute_perturbations(model, x, y, threat, torch.initial_seed())[:, None]
        pattern = learn_features(nn.ModuleList([model]), perturbations, x, y, threat, 8).pattern
    return threat.step_to_boundary(x, pattern)


def check_pattern(pattern: Any, x: Tensor) -> None:
    """Raise ValueError unless `pattern` is a tensor with the shape of one of the images `x`."""
    if not isinstance(pattern, Tensor) or pattern.shape != x.shape[1:]:
        actual = tuple(pattern.shape) if isinstance(pattern, Tensor) else type(pattern).__name__
        raise ValueError(f"pattern must be a tensor of {tuple(x.shape[1:])}, not {actual}.")


def _parse_pattern(pattern: Any, inputs: AttackInputs) -> Tensor:
    check_pattern(pattern, inputs.x)
    return pattern.expand_as(inputs.x)


def _parse_others(others: Any, inputs: AttackInputs) -> nn.ModuleList:
    models = nn.ModuleList([others] if isinstance(others, nn.Module) else others)
    check_ensemble_inputs([inputs.classifier, *models], inputs.x, inputs.y, inputs.threat)
    return models


LATENT_ATTACKS: dict[str, Callable[..., Tensor]] = {
    "fused": run_fused_attack,
    "universal": run_universal_attack,
}
LATENT_OPTION_PARSERS = {"pattern": _parse_pattern, "others": _parse_others}
