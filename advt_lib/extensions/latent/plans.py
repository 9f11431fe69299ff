"""The plans of the latent features, of their transfer attacker and of the transfer matrix."""

from collections.abc import Iterator, Mapping

import pandas as pd
import torch
from torch import Tensor, nn

from advt_lib.attacks.validation import check_attack_inputs, check_ensemble_inputs
from advt_lib.core.images import get_batch_size
from advt_lib.core.validation import parse_integer
from advt_lib.evaluation import EvaluationConfig
from advt_lib.evaluation.config import get_transfer_classifier
from advt_lib.evaluation.plans import plan_accuracy_table, plan_transfer_images
from advt_lib.execution import JobType, Plan, gather, map_result, plan_job
from advt_lib.extensions.latent.attacks import check_pattern
from advt_lib.extensions.latent.features import Latent, LatentFeatures, learn_features
from advt_lib.extensions.latent.fusion import (
    SOURCE_ATTACKS,
    compute_consensus,
    compute_perturbations,
    refine_perturbation,
)
from advt_lib.extensions.latent.transfer import create_attack_variants
from advt_lib.threat import Threat

MAX_VALUES = 1 << 30  # in the tensor of perturbations: 4 GiB

_PERTURBATIONS = JobType(
    "perturbations", compute_perturbations, "classifier x y threat seed", "perturbations"
)
_REFINEMENT = JobType(
    "fusion", refine_perturbation, "classifiers start x y threat seed", "direction"
)
_FEATURES = JobType(
    "latent",
    learn_features,
    "classifiers perturbations x y threat rank",
    "components shares attacks models sketch pattern",
    LatentFeatures,
)
# The names of the sets of images enter the key of the job that scores them.
_VARIANT_KEY_NAMES = {
    "fused, without refinement": "fused, without the polish",
    "refinement alone": "the polish alone",
    "universal, without refinement": "universal, without the polish",
}


def _iterate_batches(x: Tensor, *others: Tensor) -> Iterator[list[Tensor]]:
    for batch in zip(*(tensor.detach().split(get_batch_size(x)) for tensor in (x, *others))):
        yield [tensor.clone() for tensor in batch]


def plan_perturbations(
    classifiers: Mapping[str, nn.Module], x: Tensor, y: Tensor, threat: Threat, seed: int
) -> Plan[Tensor]:
    """Create the plan of the tensor attacks × models × N × C × H × W.

    `advt.latent_features` describes the arguments.
    """
    if not isinstance(classifiers, Mapping) or not classifiers:
        raise TypeError('classifiers must be named, as in {"vgg": first, "resnet": second}.')
    check_ensemble_inputs(classifiers.values(), x, y, threat)
    if len(x) == 0 or threat.eps == 0:
        raise ValueError("Latent features need at least one image, and an eps above 0.")
    if (value_count := len(SOURCE_ATTACKS) * len(classifiers) * x.numel()) > MAX_VALUES:
        raise ValueError(
            f"The perturbations would hold {value_count:,} values, and the limit is "
            f"{MAX_VALUES:,}. Use fewer images."
        )
    batches = list(_iterate_batches(x, y))
    jobs = [
        _PERTURBATIONS(classifier, images, labels, threat, seed)
        for classifier in classifiers.values()
        for images, labels in batches
    ]
    shape = (len(classifiers), len(x))
    return map_result(gather(jobs), lambda results: torch.cat(results, 1).unflatten(1, shape))


def plan_refinement(
    latent: Latent, initial_directions: Tensor, x: Tensor, y: Tensor, threat: Threat, seed: int
) -> Plan[Tensor]:
    """Create the plan that refines each image's direction on the classifiers of `latent`.

    `refine_perturbation` describes the other arguments and the value.
    """
    classifiers = nn.ModuleList(latent.classifiers.values())
    jobs = [
        _REFINEMENT(classifiers, directions, images, labels, threat, seed)
        for images, labels, directions in _iterate_batches(x, y, initial_directions)
    ]
    return map_result(gather(jobs), torch.cat)


def plan_latent(
    classifiers: Mapping[str, nn.Module], x: Tensor, y: Tensor, threat: Threat, rank: int, seed: int
) -> Plan[Latent]:
    """Create the plan of `advt.latent_features`, which describes the arguments and the value."""
    rank, seed = parse_integer("rank", rank), parse_integer("seed", seed, 0)
    perturbations_plan = plan_perturbations(classifiers, x, y, threat, seed)

    def generate_rounds() -> Plan[Latent]:
        perturbations, models = (yield from perturbations_plan), nn.ModuleList(classifiers.values())
        features = yield from plan_job(_FEATURES(models, perturbations, x, y, threat, rank))
        return Latent(**vars(features), classifiers=dict(classifiers))

    return generate_rounds()


@get_transfer_classifier.register
def _get_first_classifier(latent: Latent) -> nn.Module:
    return next(iter(latent.classifiers.values()))


@plan_transfer_images.register
def _plan_latent_transfer(latent: Latent, config: EvaluationConfig) -> Plan[dict[str, Tensor]]:
    """Add the fused and the universal attack to those on the first classifier."""
    x, y, threat, seed = config.x.detach(), config.y, config.threat, config.seed
    base_plan = plan_transfer_images(_get_first_classifier(latent), config)
    if threat.eps == 0:
        return base_plan
    check_pattern(latent.pattern, x)
    perturbations_plan = plan_perturbations(latent.classifiers, x, y, threat, seed)

    def generate_rounds() -> Plan[dict[str, Tensor]]:
        consensus = compute_consensus((yield from perturbations_plan))
        refined = yield from plan_refinement(latent, consensus, x, y, threat, seed)
        return (yield from base_plan) | {
            "transfer fused": threat.step_to_boundary(x, refined),
            "transfer universal": threat.step_to_boundary(x, latent.pattern),
        }

    return generate_rounds()


def plan_transfer_matrix(
    latent: Latent,
    targets: Mapping[str, nn.Module],
    x: Tensor,
    y: Tensor,
    threat: Threat,
    seed: int,
) -> Plan[pd.DataFrame]:
    """Create the plan of `advt.transfer_matrix`, which describes the arguments and the value."""
    if not isinstance(targets, Mapping) or set(targets) & set(latent.classifiers):
        raise ValueError("targets must have names other than those of the attacked classifiers.")
    for target in targets.values():
        check_attack_inputs(target, x, y, threat)
    check_pattern(latent.pattern, x)
    x = x.detach().cpu()
    perturbations_plan = plan_perturbations(latent.classifiers, x, y, threat, seed)

    def generate_rounds() -> Plan[pd.DataFrame]:
        perturbations = yield from perturbations_plan
        consensus = compute_consensus(perturbations)
        refined = yield from plan_refinement(latent, consensus, x, y, threat, seed)
        refined_zero = yield from plan_refinement(latent, 0 * x, x, y, threat, seed)
        images = create_attack_variants(
            latent, x, threat, seed, perturbations, consensus, refined, refined_zero
        )
        models = {**latent.classifiers, **targets}
        keyed_images = {_VARIANT_KEY_NAMES.get(name, name): value for name, value in images.items()}
        table = yield from plan_accuracy_table(models, keyed_images, x, y, threat, seed)
        names = table.attack.replace(dict(zip(keyed_images, images)))
        return table.assign(attack=names, held_out=table.target.isin(targets))

    return generate_rounds()
