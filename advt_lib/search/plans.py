"""The plans of a search: propose on a few images, drop the worst, score the best on all."""

import itertools
import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from torch import nn

from advt_lib.attacks.budget import AttackBudget
from advt_lib.core.images import get_batch_size
from advt_lib.core.validation import parse_choice
from advt_lib.denoisers import TensorDenoiser, describe_denoiser, get_denoiser_name
from advt_lib.execution import (
    Job,
    JobType,
    Plan,
    TuneTrial,
    gather,
    gather_by_name,
    map_result,
    plan_job,
)
from advt_lib.search import schedule
from advt_lib.search.objective import CorrectCounts, Objective, ValidationSet, count_correct
from advt_lib.search.proposals import Proposer, RoundScores
from advt_lib.search.result import Search, Trial
from advt_lib.search.space import Space


def _propose_configurations(
    proposal_count: int, history: Sequence[RoundScores], *, proposer: Proposer
) -> list[dict[str, Any]]:
    return [denoiser.settings for denoiser in proposer.propose(proposal_count, history)]


_TRIAL = JobType(
    "trial",
    count_correct,
    "classifier denoiser x y attacked threat attacker start stop batch_size seed",
    "clean adversarial",
    CorrectCounts,
    optional_keys="more_attacked transfer budget",
)
# Proposals are cached because TPE takes seconds to replay a finished search.
_PROPOSALS = JobType(
    "proposals", _propose_configurations, "wanted told", "settings", runs_in_driver=True
)


def plan_search(
    validation: ValidationSet, space: Space, trial_count: int, sampler: str
) -> Plan[Search]:
    """Create the plan of a search.

    Args:
        validation: The classifier, images and objective.
        space: The configurations to choose from.
        trial_count: The number of configurations to try.
        sampler: "tpe" for TPE with successive halving, or "random" to score on all images.

    Returns:
        A plan whose value is the search's result.
    """
    if parse_choice("sampler", sampler, schedule.SAMPLERS) == "tpe":
        return _plan_tpe_search(validation, space, trial_count)
    denoisers = space.sample(validation.x.shape[1:], validation.seed)
    return plan_exhaustive_search(validation, list(itertools.islice(denoisers, trial_count)))


def plan_exhaustive_search(
    validation: ValidationSet, denoisers: Sequence[nn.Module]
) -> Plan[Search]:
    """Create the plan that scores each of `denoisers` on all images of `validation`."""
    trials = [Trial(denoiser) for denoiser in denoisers]
    plan = _plan_scoring(validation, trials, len(validation.x), 0)
    return map_result(plan, lambda _: _rank_trials(validation, trials))


def plan_best_of_each(
    validation: ValidationSet, candidates: Mapping[str, Sequence[nn.Module]]
) -> Plan[dict[str, nn.Module]]:
    """Create the plan that finds the best on `validation` in each list of `candidates`."""
    plans = {name: plan_exhaustive_search(validation, group) for name, group in candidates.items()}
    return map_result(
        gather_by_name(plans), lambda searches: {k: v.top(1)[0] for k, v in searches.items()}
    )


def _plan_tpe_search(validation: ValidationSet, space: Space, trial_count: int) -> Plan[Search]:
    first_rung, *later_rungs = schedule.get_rungs(trial_count, len(validation.x))
    later_job_count = sum(rung.trial_count for rung in later_rungs)
    startup_count = schedule.get_startup_trial_count(trial_count)
    proposer = Proposer(space, validation.x.shape[1:], validation.seed, startup_count)
    trials: list[Trial] = []
    history: list[RoundScores] = []
    while len(trials) < trial_count:
        round_size = schedule.PROPOSALS_PER_ROUND if trials else startup_count
        proposal_count = min(round_size, trial_count - len(trials))
        job = _PROPOSALS(proposal_count, tuple(history), proposer=proposer)
        job.key |= proposer.cache_key
        new_trials = [Trial(TensorDenoiser(**config)) for config in (yield from plan_job(job))]
        if not new_trials:
            break
        trials += new_trials
        remaining_job_count = trial_count - len(trials) + later_job_count
        yield from _plan_scoring(
            validation, new_trials, first_rung.image_count, remaining_job_count
        )
        history.append((proposal_count, tuple(trial.score for trial in new_trials)))
    promoted = trials
    for rung in later_rungs:
        promoted = sorted(promoted, key=lambda trial: -trial.score)[: rung.trial_count]
        later_job_count -= rung.trial_count
        yield from _plan_scoring(validation, promoted, rung.image_count, later_job_count)
    return _rank_trials(validation, trials)


def create_trial_job(
    validation: ValidationSet, denoiser: nn.Module | None, start: int, stop: int
) -> Job[CorrectCounts]:
    """Create the job that scores `denoiser` on `validation`, from index `start` to `stop`."""
    attacker = validation.objective.attacker
    return _TRIAL(
        validation.classifier,
        denoiser,
        validation.x,
        validation.y,
        validation.attacked[0],
        validation.threat,
        attacker,
        start,
        stop,
        validation.batch_size or get_batch_size(validation.x),
        validation.seed,
        tuple(validation.attacked[1:]),
        validation.transfer_classifier,
        AttackBudget().resolve("quick") if attacker == "white-box" else None,
    )


def _plan_scoring(
    validation: ValidationSet, trials: list[Trial], image_count: int, remaining_job_count: int
) -> Plan[None]:
    """Extend `trials` in place to the first `image_count` images. No image is scored twice."""
    objective, is_final, jobs = validation.objective, image_count == len(validation.x), []
    for trial in trials:
        job = create_trial_job(validation, trial.denoiser, trial.image_count, image_count)
        get_metrics = partial(
            _get_tune_metrics, objective, trial.counts, image_count, is_final, validation.seed
        )
        job.trial = TuneTrial(_get_tune_config(trial.denoiser), get_metrics)
        job.remaining_job_count = remaining_job_count
        jobs.append(job)
    for trial, counts in zip(trials, (yield from gather(jobs))):
        trial.image_count, trial.counts = image_count, trial.counts + counts
        trial.score = objective.compute_score(trial.counts, image_count, is_final)


def _get_tune_config(denoiser: nn.Module) -> dict[str, Any]:
    if isinstance(denoiser, TensorDenoiser):
        return denoiser.settings
    return {"denoiser": get_denoiser_name(denoiser), "configuration": describe_denoiser(denoiser)}


def _get_tune_metrics(
    objective: Objective,
    earlier_counts: CorrectCounts,
    image_count: int,
    is_final: bool,
    seed: int,
    new_counts: CorrectCounts,
) -> dict[str, float]:
    counts = earlier_counts + new_counts
    score = objective.compute_score(counts, image_count, is_final)
    # Tune ranks by "final_score", so a high score on a few images cannot be its best result.
    final_score = score if is_final else math.nan
    metrics = counts.to_accuracies(image_count)
    return metrics | {"score": score, "final_score": final_score, "seed": seed}


def _rank_trials(validation: ValidationSet, trials: list[Trial]) -> Search:
    ranked = sorted(trials, key=lambda trial: (-trial.image_count, -trial.score))
    return Search(validation.threat, validation.objective, ranked)
