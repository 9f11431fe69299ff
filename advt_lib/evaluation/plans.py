"""The plans of an evaluation: which attacks run on which images."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import singledispatch
from typing import Any

import pandas as pd
import torch
from torch import Tensor, nn

from advt_lib import stats
from advt_lib.attacks.plans import plan_attack
from advt_lib.core.images import get_batch_size
from advt_lib.denoisers import describe_denoiser
from advt_lib.denoisers.registry import detect_optimization_loop
from advt_lib.evaluation import gradient_masking
from advt_lib.evaluation.aggregation import collect_attack_results, merge_logs
from advt_lib.evaluation.attackers import CHECK_IMAGES, TRANSFER_ATTACKERS
from advt_lib.evaluation.config import Denoisers, EvaluationConfig, get_transfer_classifier
from advt_lib.evaluation.informed_transfer import attack_through_denoiser
from advt_lib.evaluation.report import Report
from advt_lib.evaluation.results import DenoiserResult
from advt_lib.evaluation.timing import time_denoiser
from advt_lib.evaluation.white_box import BatchEvaluation, evaluate_batch
from advt_lib.execution import Job, JobType, Plan, gather, gather_by_name, map_result, plan_value
from advt_lib.threat import Threat

_WHITE_BOX = JobType(
    "white-box",
    evaluate_batch,
    "classifier denoiser x y threat images budget seed",
    "right log images backward_passes",
    BatchEvaluation,
    optional_keys="attacks surrogate settled",
)
_SCORE = replace(_WHITE_BOX, kind="score")
_INFORMED_TRANSFER = JobType(
    "informed-transfer",
    attack_through_denoiser,
    "classifier denoiser x y threat seed",
    "images",
    optional_keys="surrogate",
)
_GRADIENT_CHECK = JobType(
    "gradient-check",
    gradient_masking.count_robust_images,
    "classifier denoiser x y threat budget seed",
    "images n backward_pass black_box one_step huge_eps by_steps",
    gradient_masking.MaskingCounts,
    optional_keys="surrogate",
)
_TIMING = JobType("timing", time_denoiser, "classifier denoiser x", "ms_per_image")


@singledispatch
def plan_transfer_images(source: Any, config: EvaluationConfig) -> Plan[dict[str, Tensor]]:
    """Create the plan of the transfer attacker. Extensions register other source types.

    Args:
        source: The attacker's classifier.
        config: The evaluation's arguments.

    Returns:
        A plan whose value has each attack's images under "transfer <attack>".
    """
    names = ("apgd-transfer", "di-fgsm")
    return gather_by_name(
        {f"transfer {name}": _plan_attack(name, source, config) for name in names}
    )


def _plan_attack(name: str, model: nn.Module, config: EvaluationConfig) -> Plan[Tensor]:
    return plan_attack(
        name, model, config.x, config.y, config.threat, config.seed, config.batch_size
    )


def plan_attacker_images(attacker: str, config: EvaluationConfig) -> Plan[dict[str, Tensor]]:
    """Create the plan of the attacks that do not depend on the denoiser.

    Args:
        attacker: One of `ATTACKERS`. The white-box attacker has the images of all others.
        config: The evaluation's arguments.

    Returns:
        A plan whose value has the attacked images by the name of their set.
    """
    plans, own_plans = [], {}
    if attacker not in TRANSFER_ATTACKERS:
        if isinstance(config.attack, Tensor):
            own_plans["unaware"] = plan_value(config.attack)
        else:
            own_plans["unaware"] = _plan_attack(config.unaware_attack, config.classifier, config)
        if attacker != "unaware" and config.unaware_attack != "di-fgsm":
            own_plans["unaware di-fgsm"] = _plan_attack("di-fgsm", config.classifier, config)
    elif config.transfer is None:
        raise ValueError(f"attacker={attacker!r} requires another classifier as transfer.")
    if config.transfer is not None and attacker in (*TRANSFER_ATTACKERS, "white-box"):
        plans.append(plan_transfer_images(config.transfer, config))
    plan = gather([gather_by_name(own_plans), *plans])
    return map_result(plan, lambda groups: {k: v for group in groups for k, v in group.items()})


def plan_report(
    config: EvaluationConfig,
    denoiser: Denoisers,
    adaptive: bool = True,
    check_gradients: bool = True,
) -> Plan[Report]:
    """Create the plan of an evaluation.

    Args:
        config: The evaluation's arguments.
        denoiser: One denoiser, several by name, or None.
        adaptive: If False, omit the attackers who know the denoiser.
        check_gradients: If False, omit the checks for gradient masking.

    Returns:
        A plan whose value is the report.
    """
    denoisers = config.parse_denoisers(denoiser)
    surrogates, images_plan = (
        config.parse_surrogates(denoisers),
        plan_attacker_images("white-box", config),
    )

    def generate_rounds() -> Plan[Report]:
        images = yield from images_plan
        images |= {name: value for name, value in config.extra.items() if isinstance(value, Tensor)}
        # The denoisers share these batches, so that each is hashed and sent to Ray once.
        batches = _split_into_batches(config, {"x": config.x, "y": config.y})
        image_batches = _split_into_batches(config, images)
        plans = {
            name: _plan_denoiser(
                config,
                module,
                surrogates.get(name),
                batches,
                images,
                image_batches,
                adaptive,
                check_gradients,
            )
            for name, module in denoisers.items()
        }
        results = yield from gather_by_name(plans)
        return Report(config.threat, config.y.cpu(), results, list(config.extra))

    return generate_rounds()


type _Batches = Mapping[int, dict[str, Tensor]]  # by the index of their first image


def _split_into_batches(config: EvaluationConfig, tensors: Mapping[str, Tensor]) -> _Batches:
    """Split each of `tensors`. A batch starts after the last white-box image."""
    size, image_count = config.batch_size or get_batch_size(config.x), len(config.x)
    bounds = sorted({*range(0, image_count, size), config.white_box_count, image_count})
    return {
        start: {name: tensor[start:stop].detach().clone() for name, tensor in tensors.items()}
        for start, stop in itertools.pairwise(bounds)
    }


def _plan_adaptive_images(
    config: EvaluationConfig,
    denoiser: nn.Module | None,
    surrogate: nn.Module | None,
    batches: _Batches,
    check_gradients: bool,
) -> Plan[tuple[dict[str, Tensor], gradient_masking.MaskingCounts | None]]:
    """Run the informed-transfer attacker and the checks, whose images join the worst case."""
    threat, seed, informed_jobs, check_jobs = config.threat, config.seed, [], []
    if denoiser is not None and config.transfer is not None:
        source = get_transfer_classifier(config.transfer)
        informed_jobs = [
            _INFORMED_TRANSFER(source, denoiser, batch["x"], batch["y"], threat, seed, surrogate)
            for batch in batches.values()
        ]
    count = min(gradient_masking.IMAGE_COUNT, config.white_box_count)
    if check_gradients:
        x, y, budget = config.x[:count].clone(), config.y[:count].clone(), config.resolved_budget
        check_jobs = [
            _GRADIENT_CHECK(config.classifier, denoiser, x, y, threat, budget, seed, surrogate)
        ]
    plans: list[Plan[Any]] = [gather(informed_jobs), gather(check_jobs)]
    informed, checks = yield from gather(plans)
    names = sorted(informed[0]) if informed else []
    images = {
        name: torch.cat([batch[name] for batch in informed]).to(config.x.device) for name in names
    }
    if checks:
        images[CHECK_IMAGES] = torch.cat(
            [checks[0].images.to(config.x.device), config.x[count:].detach()]
        )
    return images, checks[0] if checks else None


def _plan_denoiser(
    config: EvaluationConfig,
    denoiser: nn.Module | None,
    surrogate: nn.Module | None,
    batches: _Batches,
    images: Mapping[str, Tensor],
    image_batches: _Batches,
    adaptive: bool,
    check_gradients: bool,
) -> Plan[DenoiserResult]:
    own_images: dict[str, Tensor] = {}
    masking = None
    if adaptive and config.threat.eps:
        plan = _plan_adaptive_images(config, denoiser, surrogate, batches, check_gradients)
        own_images, masking = yield from plan
    skip, own_batches = (
        config.can_skip_autoattack(denoiser),
        _split_into_batches(config, own_images),
    )
    attacks = {name: attack for name, attack in config.extra.items() if callable(attack)} or None
    jobs: dict[int | str, Job] = {}
    for start, batch in batches.items():
        attacked = image_batches[start] | own_batches[start]
        inputs = (config.classifier, denoiser, batch["x"], batch["y"], config.threat, attacked)
        if adaptive and start < config.white_box_count:
            jobs[start] = _WHITE_BOX(
                *inputs, config.resolved_budget, config.seed, attacks, surrogate, skip
            )
        else:
            jobs[start] = _SCORE(*inputs, None, config.seed)
    if denoiser is not None:
        count = min(64, get_batch_size(config.x))
        jobs["timing"] = _TIMING(config.classifier, denoiser, config.x[:count].clone())
    results = yield from gather_by_name(jobs)
    evaluations = [results[start] for start in batches]
    return DenoiserResult(
        configuration="" if denoiser is None else describe_denoiser(denoiser),
        attack_results=collect_attack_results(
            config, evaluations, {**images, **own_images}, skip, adaptive
        ),
        log=merge_logs(evaluations),
        backward_passes=list(
            dict.fromkeys(name for e in evaluations for name in e.backward_passes)
        ),
        masking=masking,
        has_optimization_loop=detect_optimization_loop(config.classifier, denoiser),
        ms_per_image=results.get("timing", 0.0),
    )


def plan_eps_curve(
    config: EvaluationConfig, denoiser: Denoisers, eps: Sequence[float | str] | None = None
) -> Plan[pd.DataFrame]:
    """Create the plan of `advt.against_eps`, which describes `denoiser`, `eps` and the value.

    `config` holds the other arguments.
    """
    if eps is None:
        max_eps = 1 if config.threat.norm == "Linf" else math.inf
        eps = [min(factor * config.threat.eps, max_eps) for factor in (0, 0.25, 0.5, 1, 2)]
    threats = sorted({Threat(config.threat.norm, value) for value in eps}, key=lambda t: t.eps)

    def concatenate_tables(reports: list[Report]) -> pd.DataFrame:
        # An adversarial image at one eps is adversarial at every larger eps.
        for smaller, larger in itertools.pairwise(reports):
            for name, result in larger.results.items():
                if not result.is_randomized:  # there, a misclassification may be chance
                    larger.correct("white-box", name).logical_and_(
                        smaller.correct("white-box", name)
                    )
        tables = [r.table.assign(norm=r.threat.norm, eps=r.threat.eps) for r in reports]
        return pd.concat(tables, ignore_index=True).drop(columns="ms_per_image")

    plans = (
        plan_report(replace(config, threat=t), denoiser, check_gradients=False) for t in threats
    )
    return map_result(gather(plans), concatenate_tables)


def plan_accuracy_table(
    models: Mapping[str, nn.Module],
    images: dict[str, Tensor],
    x: Tensor,
    y: Tensor,
    threat: Threat,
    seed: int,
) -> Plan[pd.DataFrame]:
    """Create the plan that scores several sets of attacked images on several models.

    Args:
        models: Modules from images to logits, by name.
        images: Attacked versions of `x`, by name.
        x: Clean images, N × C × H × W. They appear as the attack "clean".
        y: Their N labels.
        threat: The threat that `images` must lie within.
        seed: The seed for randomized models.

    Returns:
        A plan whose value has the columns attack, target, n, accuracy, ci_low and ci_high.
    """
    for attacked in images.values():
        threat.check(x, attacked)

    def create_table(evaluations: dict[str, BatchEvaluation]) -> pd.DataFrame:
        return pd.DataFrame(
            {"attack": attack, "target": name, **stats.accuracy(batch.is_correct[attack])._asdict()}
            for name, batch in evaluations.items()
            for attack in ("clean", *images)
        )

    jobs = {k: _SCORE(m, None, x, y, threat, images, None, seed) for k, m in models.items()}
    return map_result(gather_by_name(jobs), create_table)
