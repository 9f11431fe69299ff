"""Combining the evaluations of batches into the result of each attacker."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from advt_lib.attacks.registry import get_component_names
from advt_lib.attacks.stages import LogEntry
from advt_lib.evaluation.attackers import SOURCES_BY_ATTACKER
from advt_lib.evaluation.config import EvaluationConfig
from advt_lib.evaluation.results import AttackResult
from advt_lib.evaluation.white_box import BatchEvaluation


def merge_logs(batches: Sequence[BatchEvaluation]) -> list[LogEntry]:
    """Sum the logs of `batches` into one entry for each attack.

    If the white-box attacker got any batch, only its batches count.
    """
    attacked = [batch for batch in batches if batch.white_box_images is not None]
    tried_counts, broken_counts = Counter[str](), Counter[str]()
    for batch in attacked or batches:
        # An attack with several runs was tried on the images that its first run got.
        tried_counts.update({name: count for name, count, _ in reversed(batch.log)})
        for name, _, count in batch.log:
            broken_counts[name] += count
    return [LogEntry(name, tried_counts[name], count) for name, count in broken_counts.items()]


def concatenate_scores(scores: Sequence[Tensor]) -> Tensor:
    """Join the draws × N `scores` of batches. One that showed no randomness repeats its draw."""
    draw_count = max(map(len, scores))
    return torch.cat([score.expand(draw_count, -1) for score in scores], 1)


def collect_attack_results(
    config: EvaluationConfig,
    batches: Sequence[BatchEvaluation],
    images: Mapping[str, Tensor],
    skip_autoattack: bool,
    include_informed: bool,
) -> dict[tuple[str, str], AttackResult]:
    """Concatenate the evaluations of one denoiser.

    Args:
        config: The evaluation's arguments.
        batches: The evaluation of each batch, in order.
        images: The attacked images that the batches were scored on, by name.
        skip_autoattack: The value that `evaluate_batch` got.
        include_informed: Whether the informed-transfer attacker was evaluated.

    Returns:
        The results by attacker and attack. The attack "all" is the attacker's overall result.
    """

    def get_result(name: str, attacked: Tensor, mode: str, attacks_run: str) -> AttackResult:
        scores = [batch.is_correct[name] for batch in batches if name in batch.is_correct]
        return AttackResult(concatenate_scores(scores), attacked, mode, attacks_run)

    components = get_component_names(config.unaware_attack, config.class_count)
    unaware_mode = "quick" if config.unaware_attack == "autoattack-quick" else "full"
    protocol = get_result("unaware", images["unaware"], unaware_mode, ", ".join(components))
    results = {
        ("clean", "all"): get_result("clean", config.x, "full", ""),
        ("unaware", "all"): protocol,
    }
    for attacker, sources in SOURCES_BY_ATTACKER.items():
        candidates = {}
        for name in (name for name in images if name not in config.extra):
            source, _, attack = name.partition(" ")
            if source in sources:
                label = attack or config.unaware_attack
                label += " through the denoiser" if source == "informed-transfer" else ""
                candidates[label] = get_result(name, images[name], "full", label)
        if candidates and (include_informed or attacker != "informed-transfer"):
            strongest = min(candidates.values(), key=lambda result: int(result.is_correct.sum()))
            description = f"{strongest.attacks_run}, the strongest of {', '.join(candidates)}"
            mode = unaware_mode if "unaware" in sources else "full"
            results[attacker, "all"] = replace(strongest, mode=mode, attacks_run=description)
            if attacker == "transfer" and not isinstance(config.transfer, torch.nn.Module):
                results |= {(attacker, label): result for label, result in candidates.items()}
    worst_cases = [b.white_box_images for b in batches if b.white_box_images is not None]
    if not worst_cases:
        return results
    given = [name if name in config.extra else "other attackers'" for name in images]
    attacks_run = [f"{name} images" for name in dict.fromkeys(["clean", *given])]
    attacks_run += components if skip_autoattack else []
    log = [entry for entry in merge_logs(batches) if entry.name not in ("clean", *images)]
    attacks_run += [entry.name for entry in log if entry.tried_count]
    is_full = config.mode == "full" or (skip_autoattack and unaware_mode == "full")
    worst_case, mode = torch.cat(worst_cases).to(config.x.device), "full" if is_full else "quick"
    results["white-box", "all"] = get_result(
        "white-box", worst_case, mode, ", ".join(dict.fromkeys(attacks_run))
    )
    for name in (name for name in images if name in config.extra):
        results["white-box", name] = get_result(name, images[name], "full", name)
    return results
