"""The sets of attacked images that the transfer matrix compares."""

import torch
from torch import Tensor

from advt_lib.extensions.latent.features import Latent
from advt_lib.extensions.latent.fusion import SOURCE_ATTACKS
from advt_lib.threat import Threat


def create_attack_variants(
    latent: Latent,
    x: Tensor,
    threat: Threat,
    seed: int,
    perturbations: Tensor,
    consensus: Tensor,
    refined_consensus: Tensor,
    refined_zero: Tensor,
) -> dict[str, Tensor]:
    """Apply the source attacks, the latent attacks and their ablations.

    Args:
        latent: The features, for the universal attack.
        x: Clean images, N × C × H × W.
        threat: The threat model.
        seed: The seed of the random signs.
        perturbations: Those of `x`, attacks × models × N × C × H × W.
        consensus: Their consensus, N × C × H × W.
        refined_consensus, refined_zero: `refine_perturbation` of the consensus, and of zero.

    Returns:
        Attacked versions of `x`, by name.
    """
    mean = perturbations.mean((0, 1))
    signs = torch.randint(2, x.shape, generator=torch.Generator().manual_seed(seed)) - 0.5
    images = {
        f"{attack} on {name}": threat.project(x, x + perturbation)
        for attack, by_model in zip(SOURCE_ATTACKS, perturbations)
        for name, perturbation in zip(latent.classifiers, by_model)
    }
    images["mean"] = threat.project(x, x + mean)
    directions = {
        "mean, scaled to eps": mean,
        "fused, without refinement": consensus,
        "refinement alone": refined_zero,
        "fused": refined_consensus,
        "random signs": signs,
        "universal, without refinement": latent.initial_pattern,
        "universal": latent.pattern,
    }
    return images | {name: threat.step_to_boundary(x, d) for name, d in directions.items()}
