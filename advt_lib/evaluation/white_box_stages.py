"""The white-box attacker's attacks, in the order in which they run."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from torch import Tensor, nn

from advt_lib.attacks.autoattack import get_eot_stages, get_standard_stages, run_square
from advt_lib.attacks.budget import ResolvedBudget
from advt_lib.attacks.early_stopping import with_early_stopping
from advt_lib.attacks.foolbox_attacks import run_carlini_wagner, run_hop_skip_jump
from advt_lib.attacks.margin_pgd import descend_margin, run_eot_margin_pgd, run_margin_pgd
from advt_lib.attacks.stages import Attack, AttackStage
from advt_lib.attacks.validation import check_attacked_images
from advt_lib.evaluation.backward_passes import EXACT, FINITE_DIFFERENCES, BackwardPass
from advt_lib.threat import Threat

# Against a randomized model, these get every image that is still correct in 1% of the draws.
_MIN_ROBUSTNESS = 0.01


def get_user_stages(
    attacks: Mapping[str, Attack], passes: Sequence[BackwardPass]
) -> list[AttackStage]:
    """List the user's `attacks`. Each gets the model with the first of the backward `passes`."""
    stages = []
    for name, attack in attacks.items():
        checked: Attack = partial(_run_checked, name, attack)
        bound = _bind_model(checked, passes[0].model) if passes else checked
        stages.append(AttackStage(name, bound, min_robustness=_MIN_ROBUSTNESS))
    return stages


def get_builtin_stages(
    passes: Sequence[BackwardPass],
    threat: Threat,
    class_count: int,
    budget: ResolvedBudget,
    is_randomized: bool,
    skip_autoattack: bool,
) -> list[AttackStage]:
    """List the built-in attacks, the cheap and strong ones first.

    Args:
        passes: The backward passes, best first. With none, only black-box attacks can succeed.
        threat: The threat model.
        class_count: The model's number of classes.
        budget: The mode and the effort.
        is_randomized: If True, gradient attacks use EOT, and do not stop at a misclassification.
        skip_autoattack: If True, AutoAttack has already run on this model with its exact gradient.

    Returns:
        The stages.
    """
    stages = _get_margin_stages(passes, budget, is_randomized)
    queries = budget.queries
    if budget.mode == "full":
        # The best backward pass, and the exact gradient, with which AutoAttack is standard.
        others = [backward for backward in passes[1:] if backward.name != FINITE_DIFFERENCES]
        others.sort(key=lambda backward: backward.name != EXACT)
        selected = [
            b for b in (*passes[:1], *others[:1]) if not (skip_autoattack and b.name == EXACT)
        ]
        components = get_standard_stages(class_count, steps=max(100, budget.steps))[:-1]
        if is_randomized:
            components = get_eot_stages(class_count, max(20, budget.eot_samples)) + components
        for _, group in itertools.groupby(components, lambda stage: stage.name):
            for backward, stage in itertools.product(selected, group):
                if not is_randomized:
                    stage = replace(stage, attack=with_early_stopping(stage.attack))
                stages.append(_use_backward_pass(stage, backward))
        if threat.norm == "L2" and passes:  # in L∞, margin PGD is Carlini and Wagner's attack
            attack = partial(run_carlini_wagner, steps=budget.steps // 2 + 1)
            stages.append(_use_backward_pass(AttackStage("carlini-wagner", attack, 600), passes[0]))
        if not is_randomized:
            attack = partial(run_hop_skip_jump, queries=queries // 5)
            stages.append(AttackStage("hop-skip-jump", attack, queries / 5))
        queries = max(5000, queries)
    if not skip_autoattack or queries > (5000 if budget.mode == "full" else 100):
        stages.append(AttackStage("square", partial(run_square, queries=queries), queries))
    return stages


def _get_margin_stages(
    passes: Sequence[BackwardPass], budget: ResolvedBudget, is_randomized: bool
) -> list[AttackStage]:
    stages = []
    for backward in passes:
        is_best = backward is passes[0]
        restarts = budget.restarts if is_best else 1
        if backward.name == FINITE_DIFFERENCES:  # each step costs 24 passes through the denoiser
            steps = budget.steps if budget.mode == "full" else math.ceil(budget.steps / 3)
            attack = partial(_descend_once, steps=steps, eot_samples=2 if is_randomized else 1)
            stages.append(
                _use_backward_pass(AttackStage("margin-pgd", attack, 12 * steps), backward)
            )
            continue
        if not is_randomized:
            prune = not (is_best and budget.mode == "full")
            attack = partial(run_margin_pgd, steps=budget.steps, restarts=restarts, prune=prune)
            stages.append(_use_backward_pass(AttackStage("margin-pgd", attack), backward))
            continue
        for rank in range(restarts):
            attack = partial(
                run_eot_margin_pgd,
                steps=budget.steps,
                eot_samples=budget.eot_samples,
                target_rank=rank,
            )
            cost = 2 * budget.steps * budget.eot_samples
            stage = AttackStage("margin-pgd eot", attack, cost, reseed=rank == 0)
            if is_best and rank == 0:
                stage = replace(stage, min_robustness=_MIN_ROBUSTNESS)
            stages.append(_use_backward_pass(stage, backward))
    return stages


def _descend_once(
    model: nn.Module, x: Tensor, y: Tensor, threat: Threat, steps: int, eot_samples: int
) -> Tensor:
    return descend_margin(model, x, y, threat, steps, eot_samples=eot_samples).images


def _use_backward_pass(stage: AttackStage, backward: BackwardPass) -> AttackStage:
    name = stage.name if backward.name == EXACT else f"{stage.name} ({backward.name})"
    return replace(stage, name=name, attack=_bind_model(stage.attack, backward.model))


def _bind_model(attack: Attack, model: nn.Module) -> Attack:
    return lambda _, x, y, threat: attack(model, x, y, threat)


def _run_checked(
    name: str, attack: Attack, model: nn.Module, x: Tensor, y: Tensor, threat: Threat
) -> Tensor:
    attacked = attack(model, x.clone(), y.clone(), threat)
    check_attacked_images(name, x, attacked, threat)
    return attacked.detach().to(x)
