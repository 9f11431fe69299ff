"""The plans that certify images, and that choose the noise level and the denoiser."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from advt_lib.attacks.validation import check_model_inputs
from advt_lib.core.validation import parse_integer
from advt_lib.denoisers import describe_denoiser
from advt_lib.evaluation.defended import DefendedModel
from advt_lib.execution import JobType, Plan, gather, map_result
from advt_lib.extensions.certificates.result import Certificates, Smoothing
from advt_lib.extensions.certificates.selection import (
    Candidates,
    CertificationTarget,
    count_stable_images,
    get_candidates,
)
from advt_lib.extensions.certificates.smoothing import (
    ABSTAIN,
    Votes,
    compute_radius,
    count_votes,
    parse_smoothing_parameters,
)
from advt_lib.extensions.fine_tuning.stability import StabilityRegime
from advt_lib.training import Regime, TrainedClassifier

_IMAGES_PER_JOB = 20
_SCREENING_DRAWS, _FINALISTS_PER_SIGMA = 2, 2
_FINAL_DRAWS, _FINAL_IMAGE_COUNT = 100, 200

_VOTES = JobType(
    "votes", count_votes, "model x first sigma selection samples seed", "classes votes", Votes
)
_STABILITY = JobType("steady", count_stable_images, "model x y sigma draws allowed seed", "steady")

# Creates the plan that trains a classifier under a regime: as a pilot run, if the flag is True.
type PlanRetraining = Callable[[nn.Module, Regime, bool], Plan[TrainedClassifier]]


def plan_certificates(
    classifier: nn.Module,
    x: Tensor,
    y: Tensor,
    sigma: float,
    denoiser: nn.Module | None,
    seed: int,
    samples: int,
    alpha: float = 0.001,
    selection: int | None = None,
) -> Plan[Certificates]:
    """Create the plan of `advt.certify`, which describes the arguments and the value."""
    sigma, samples, alpha = parse_smoothing_parameters(sigma, samples, alpha)
    check_model_inputs(model := DefendedModel(classifier, denoiser), x, y)
    if len(x) == 0:
        raise ValueError("x holds no images to certify.")
    selection = parse_integer("selection", min(samples, 64) if selection is None else selection)
    seed = parse_integer("seed", seed, 0)
    jobs = [
        _VOTES(model, batch.clone(), index * _IMAGES_PER_JOB, sigma, selection, samples, seed)
        for index, batch in enumerate(x.detach().split(_IMAGES_PER_JOB))
    ]

    def create_certificates(batches: list[Votes]) -> Certificates:
        counts = [count for votes in batches for count in votes.counts]
        radii = torch.from_numpy(compute_radius(counts, samples, sigma, alpha))
        classes = torch.tensor([top_class for votes in batches for top_class in votes.classes])
        classes = classes.masked_fill(radii == 0, ABSTAIN)
        return Certificates(classes, radii, y.cpu(), sigma, samples, alpha)

    return map_result(gather(jobs), create_certificates)


@dataclass(frozen=True)
class SmoothingSearch:
    """Creates the plans that choose a `Smoothing`.

    Args:
        target: The radius to certify.
        x: Validation images, N × C × H × W.
        y: Their N labels.
        seed: The seed of the noise.
    """

    target: CertificationTarget
    x: Tensor
    y: Tensor
    seed: int

    def plan_frozen(self, classifier: nn.Module, denoisers: Candidates) -> Plan[Smoothing]:
        """Choose the noise level and the best of `denoisers` for an unchanged `classifier`."""
        finalists_plan = self._plan_finalists(classifier, denoisers)

        def generate_rounds() -> Plan[Smoothing]:
            options = [option for group in (yield from finalists_plan) for option in group]
            return (yield from self._plan_choice(options))

        return generate_rounds()

    def plan_fine_tuned(
        self, classifier: nn.Module, denoisers: Candidates, plan_retraining: PlanRetraining
    ) -> Plan[tuple[Smoothing, Smoothing]]:
        """Choose the noise level by pilot runs, and fine-tune the classifier for it.

        Args:
            classifier: The plain classifier.
            denoisers: See `advt.tune_smoothing`. Each noise level uses its best one.
            plan_retraining: Creates the plan of each training run.

        Returns:
            A plan whose value is that of `plan_frozen`, and the fine-tuned smoothing.
        """
        finalists_plan = self._plan_finalists(classifier, denoisers)

        def plan_training(
            option: Smoothing, regime_type: type[Regime], is_pilot: bool
        ) -> Plan[Smoothing]:
            regime = regime_type(option.denoiser, option.sigma)
            trained = yield from plan_retraining(option.classifier, regime, is_pilot)
            return replace(option, classifier=trained.classifier)

        def plan_pilot(option: Smoothing) -> Plan[Smoothing]:
            # Train on noise first. Otherwise a short run would minimize the stability loss with a
            # constant prediction, at every sigma alike.
            adapted = yield from plan_training(option, Regime, True)
            return (yield from plan_training(adapted, StabilityRegime, True))

        def generate_rounds() -> Plan[tuple[Smoothing, Smoothing]]:
            finalists = yield from finalists_plan
            options = [option for group in finalists for option in group]
            frozen = yield from self._plan_choice(options)
            pilots = yield from gather(plan_pilot(group[0]) for group in finalists)
            best = replace((yield from self._plan_choice(pilots)), classifier=classifier)
            return frozen, (yield from plan_training(best, StabilityRegime, False))

        return generate_rounds()

    def _plan_finalists(
        self, classifier: nn.Module, denoisers: Candidates
    ) -> Plan[list[list[Smoothing]]]:
        """For each noise level, screen the denoisers with a few draws of every image."""

        def plan_screening(sigma: float) -> Plan[list[Smoothing]]:
            options = [Smoothing(classifier, sigma, d) for d in get_candidates(denoisers, sigma)]
            if len(options) == 1:
                return options
            fractions = yield from self._plan_stable_fractions(options, _SCREENING_DRAWS, None)
            return [
                options[i] for i in np.argsort(-fractions, kind="stable")[:_FINALISTS_PER_SIGMA]
            ]

        return gather(map(plan_screening, self.target.get_feasible_sigmas()))

    def _plan_choice(self, options: Sequence[Smoothing]) -> Plan[Smoothing]:
        """Choose the option with the most images whose error rate would allow a certificate."""
        draws = min(_FINAL_DRAWS, self.target.samples)
        fractions = yield from self._plan_stable_fractions(options, draws, _FINAL_IMAGE_COUNT)
        table = pd.DataFrame(
            {
                "sigma": option.sigma,
                "setting": describe_denoiser(option.denoiser),
                "n": len(self.x[:_FINAL_IMAGE_COUNT]),
                "estimate": fraction,
            }
            for option, fraction in zip(options, fractions)
        )
        return replace(options[int(fractions.argmax())], table=table)

    def _plan_stable_fractions(
        self, options: Sequence[Smoothing], draws: int, image_count: int | None
    ) -> Plan[np.ndarray]:
        x, y, jobs = self.x[:image_count].clone(), self.y[:image_count].clone(), []
        get_max_error_rate = cache(self.target.get_max_error_rate)
        for option in options:
            check_model_inputs(model := DefendedModel(option.classifier, option.denoiser), x, y)
            max_errors = int(draws * get_max_error_rate(option.sigma))
            jobs.append(_STABILITY(model, x, y, option.sigma, draws, max_errors, self.seed))
        return map_result(gather(jobs), lambda counts: np.array(counts) / len(x))
