"""The CP factorization of perturbations, and the universal pattern built from its components."""

from dataclasses import dataclass

import pandas as pd
import torch
from torch import Tensor, nn

from advt_lib.attacks.victim import prepare_for_attack
from advt_lib.core.images import get_batch_size
from advt_lib.decompositions import cp
from advt_lib.extensions.latent.fusion import SOURCE_ATTACKS, refine_perturbation
from advt_lib.threat import Threat

_MAX_PATTERN_COMPONENTS = 4


@dataclass(frozen=True)
class LatentFactors:
    """perturbation[attack, model, image] ≈ Σ weight · attack · model · image · component.

    Args:
        components: rank × C × H × W, each of unit norm, by descending weight.
        shares: Each one's squared weight, divided by the perturbations' sum of squares.
        attack_factors: rank × attacks, with rows of unit norm.
        model_factors: rank × models, with rows of unit norm.
    """

    components: Tensor
    shares: Tensor
    attack_factors: Tensor
    model_factors: Tensor


@dataclass(frozen=True)
class LatentFeatures(LatentFactors):
    """The factors, and the universal perturbation.

    Args:
        initial_pattern: C × H × W: the signed sum of the few components that cause most errors.
        pattern: `initial_pattern` after `refine_perturbation`: the universal attack's direction.
    """

    initial_pattern: Tensor
    pattern: Tensor


@dataclass(frozen=True, repr=False)
class Latent(LatentFeatures):
    """The result of `advt.latent_features`.

    Args:
        components, shares, attack_factors, model_factors: See `LatentFactors`.
        initial_pattern, pattern: See `LatentFeatures`.
        classifiers: The classifiers that were attacked, by name.
    """

    classifiers: dict[str, nn.Module]

    @property
    def loadings(self) -> pd.DataFrame:
        """For each component, the squared factor of each attack and of each model."""
        modes = {
            "attack": (list(SOURCE_ATTACKS), self.attack_factors),
            "model": (list(self.classifiers), self.model_factors),
        }
        return pd.DataFrame(
            {"component": row + 1, "share": float(self.shares[row]), "mode": mode, "name": name}
            | {"loading": float(factors[row, column] ** 2)}
            for mode, (names, factors) in modes.items()
            for column, name in enumerate(names)
            for row in range(len(factors))
        )

    def __repr__(self) -> str:
        attacks, models = ", ".join(SOURCE_ATTACKS), ", ".join(self.classifiers)
        return f"Latent({len(self.components)} components of {attacks} on {models})"


def factorize_perturbations(perturbations: Tensor, rank: int) -> LatentFactors:
    """Compute the CP decomposition (Carroll and Chang, 1970) of perturbations.

    Args:
        perturbations: attacks × models × N × C × H × W.
        rank: The number of components.

    Returns:
        The normalized factors.
    """
    tensor = perturbations.flatten(3)[None]
    scale = tensor.square().mean().sqrt().clamp_min(1e-12)
    factors = [f[0] for f in cp.factorize(tensor / scale, cp.cap_ranks(tensor.shape[1:], [rank]))]
    weights, order = torch.stack([f.norm(dim=1) for f in factors]).prod(0).sort(descending=True)
    attacks, models, _, pixels = (nn.functional.normalize(factor[order]) for factor in factors)
    components = pixels.unflatten(1, perturbations.shape[3:])
    return LatentFactors(components, weights**2 / tensor.numel(), attacks, models)


def learn_features(
    classifiers: nn.ModuleList,
    perturbations: Tensor,
    x: Tensor,
    y: Tensor,
    threat: Threat,
    rank: int,
) -> LatentFeatures:
    """Factorize perturbations, and greedily combine components into a universal pattern.

    Args:
        classifiers: The classifiers that were attacked.
        perturbations: attacks × classifiers × N × C × H × W.
        x: The clean images, N × C × H × W. Their first batch chooses the pattern.
        y: Their N labels.
        threat: The threat model.
        rank: The number of components.

    Returns:
        The factors and the pattern.
    """
    factors, batch_size = factorize_perturbations(perturbations, rank), get_batch_size(x)
    x, y = x[:batch_size], y[:batch_size]

    def count_correct(direction: Tensor) -> int:
        count = 0
        for classifier in classifiers:
            with prepare_for_attack(classifier, 0) as victim:
                images, labels = victim.copy_batch(x, y)
                attacked = threat.step_to_boundary(images, direction)
                count += int(victim.is_correct(attacked, labels).sum())
        return count

    pattern, min_count = torch.zeros_like(factors.components[0]), float("inf")
    for _ in range(_MAX_PATTERN_COMPONENTS):
        candidates = pattern + torch.cat([factors.components, -factors.components])
        count, best_index = min((count_correct(c), index) for index, c in enumerate(candidates))
        if count >= min_count:
            break
        pattern, min_count = candidates[best_index], count
    refined = refine_perturbation(classifiers, pattern[None], x, y, threat, 0)[0]
    return LatentFeatures(**vars(factors), initial_pattern=pattern, pattern=refined)
