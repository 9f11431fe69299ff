"""The public functions that attack images."""

from typing import Any

import torch
from torch import Tensor, nn

from advt_lib.attacks.foolbox_attacks import run_pgd
from advt_lib.attacks.plans import plan_attack
from advt_lib.attacks.registry import parse_inputs, parse_options
from advt_lib.attacks.victim import prepare_for_attack
from advt_lib.execution import StorePath, run_plan
from advt_lib.threat import Threat


def attack(
    name: str,
    classifier: nn.Module,
    x: Tensor,
    y: Tensor,
    threat: Threat,
    seed: int = 0,
    *,
    batch_size: int | None = None,
    store: StorePath | None = None,
    **options: Any,
) -> Tensor:
    """Run an attack by name.

    Args:
        name: A key of `advt_lib.attacks.ATTACKS`.
        classifier: A module from images to logits.
        x: Images, N × C × H × W floats in [0, 1].
        y: Their N labels.
        threat: The norm and eps of the perturbation.
        seed: The seed of the attack's random choices.
        batch_size: The number of images attacked at once: by default 250, or fewer if they are
            large. The random choices depend on it.
        store: A directory in which finished batches are cached.
        **options: The keyword parameters of the attack's function, such as `steps`, `step_size`,
            `queries`, or `target`: one class, or one for each image. `docs/evaluation.md` lists
            them for each attack.

    Returns:
        Attacked images of the shape of `x`: finite, in [0, 1] and within the threat.
    """
    return run_plan(plan_attack(name, classifier, x, y, threat, seed, batch_size, **options), store)


def pgd_path(
    classifier: nn.Module, x: Tensor, y: Tensor, threat: Threat, seed: int = 0, **options: Any
) -> Tensor:
    """Run PGD (Madry et al., 2018), and record its iterates.

    Args:
        classifier, x, y, threat, seed: See `attack`.
        **options: Those of the attack "pgd".

    Returns:
        Every iterate, (steps + 1) × N × C × H × W.
    """
    options = parse_options("pgd", options, parse_inputs(classifier, x, y, threat))
    iterates: list[Tensor] = []
    with prepare_for_attack(classifier, seed) as victim:
        victim.register_forward_pre_hook(lambda _, args: iterates.append(args[0].detach().clone()))
        last_iterate = run_pgd(victim, *victim.copy_batch(x, y), threat, **options)
    return torch.stack([*iterates, last_iterate]).to(x.device)
