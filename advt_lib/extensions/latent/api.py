"""The public functions of the latent attacks."""

from collections.abc import Mapping

import pandas as pd
from torch import Tensor, nn

from advt_lib.execution import StorePath, run_plan
from advt_lib.extensions.latent.features import Latent
from advt_lib.extensions.latent.plans import plan_latent, plan_transfer_matrix
from advt_lib.threat import Threat


def latent_features(
    classifiers: Mapping[str, nn.Module],
    x: Tensor,
    y: Tensor,
    threat: Threat,
    rank: int = 16,
    seed: int = 0,
    *,
    store: StorePath | None = None,
    ray: bool | str = False,
) -> Latent:
    """Run four attacks on each classifier, and factorize all perturbations by CP.

    Args:
        classifiers: Modules from images to logits, by name.
        x: Images, N × C × H × W. They also choose the universal pattern, so score it on others.
        y: Their N labels.
        threat: The norm and eps of the perturbations.
        rank: The number of components.
        seed: The seed of the attacks.
        store, ray: See `advt.evaluate`.

    Returns:
        The components, their loadings and the universal pattern.
    """
    plan = plan_latent(classifiers, x, y, threat, rank, seed)
    return run_plan(plan, store, ray, next(iter(classifiers.values())))


def transfer_matrix(
    latent: Latent,
    targets: Mapping[str, nn.Module],
    x: Tensor,
    y: Tensor,
    threat: Threat,
    seed: int = 0,
    *,
    store: StorePath | None = None,
    ray: bool | str = False,
) -> pd.DataFrame:
    """Measure how the source attacks, their mean, noise and the latent attacks transfer.

    Args:
        latent: The result of `latent_features`.
        targets: Held-out classifiers, by name.
        x, y, threat, seed, store, ray: See `advt.evaluate`.

    Returns:
        The accuracy for each attack and model: the classifiers of `latent`, then the targets.
    """
    plan = plan_transfer_matrix(latent, targets, x, y, threat, seed)
    return run_plan(plan, store, ray, next(iter(latent.classifiers.values())))
