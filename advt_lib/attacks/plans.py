"""The plan that attacks images batch by batch."""

import warnings
from typing import Any

import torch
from torch import Tensor, nn

from advt_lib.attacks.batch import AttackedBatch, attack_batch
from advt_lib.attacks.registry import (
    ATTACKS,
    AUTOATTACK_NAMES,
    get_component_names,
    parse_inputs,
    parse_options,
)
from advt_lib.core.images import get_batch_size
from advt_lib.core.validation import parse_choice, parse_integer
from advt_lib.execution import JobType, Plan, gather, map_result, plan_value
from advt_lib.threat import Threat

_ATTACK = JobType(
    "attack", attack_batch, "name classifier x y threat seed", "images no_gradient", AttackedBatch
)


def plan_attack(
    name: str,
    classifier: nn.Module,
    x: Tensor,
    y: Tensor,
    threat: Threat,
    seed: int,
    batch_size: int | None = None,
    **options: Any,
) -> Plan[Tensor]:
    """Create the plan of `advt.attack`, which describes the arguments and the value."""
    name = parse_choice("attack", name, ATTACKS)
    inputs = parse_inputs(classifier, x, y, threat)
    seed = parse_integer("seed", seed, 0)
    size = parse_integer("batch_size", get_batch_size(x) if batch_size is None else batch_size)
    options = parse_options(name, options, inputs)
    if name in AUTOATTACK_NAMES and inputs.class_count < 10:
        components = ", ".join(get_component_names(name, inputs.class_count))
        warnings.warn(
            f"With {inputs.class_count} classes, AutoAttack runs as {components}, "
            "on the targets that exist.",
            stacklevel=2,
        )
    if len(x) == 0 or threat.eps == 0:
        return plan_value(x.detach().clone())

    tensors = {"x": x, "y": y} | {k: v for k, v in options.items() if isinstance(v, Tensor)}
    jobs = []
    for start in range(0, len(x), size):
        batch = {k: v[start : start + size].detach().clone() for k, v in tensors.items()}
        jobs.append(_ATTACK(name, classifier, threat=threat, seed=seed, **options | batch))

    def concatenate_batches(batches: list[AttackedBatch]) -> Tensor:
        if any(batch.lacks_gradient for batch in batches):
            warnings.warn(
                f"The model's gradients are all zero, NaN or absent, so {name} does not measure "
                "its robustness. advt.evaluate handles a denoiser without a gradient.",
                stacklevel=2,
            )
        attacked = torch.cat([batch.images for batch in batches]).to(x.device)
        threat.check(x, attacked)
        return attacked

    return map_result(gather(jobs), concatenate_batches)
