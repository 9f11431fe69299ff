"""Checks of the backward pass that the attacks use (Athalye et al., 2018; Carlini et al., 2019)."""

import math
from dataclasses import dataclass, field
from functools import partial

from torch import Tensor, nn

from advt_lib.attacks.autoattack import run_square
from advt_lib.attacks.batch import match_dtype
from advt_lib.attacks.budget import ResolvedBudget
from advt_lib.attacks.early_stopping import with_early_stopping
from advt_lib.attacks.foolbox_attacks import run_bim, run_fgsm
from advt_lib.attacks.margin_pgd import descend_margin
from advt_lib.attacks.stages import Attack, WorstCase
from advt_lib.evaluation.backward_passes import find_backward_passes, prepare_defense
from advt_lib.evaluation.scoring import Scorer
from advt_lib.threat import Threat

IMAGE_COUNT = 32
_STEP_FACTORS = (1 / 16, 1 / 4, 1, 2)  # of the budget's steps
_MAX_EOT_SAMPLES = 4


@dataclass(frozen=True)
class MaskingCounts:
    """The number of images that remain correct under each check. None is a check that did not run.

    Args:
        images: The worst case of each image over all checks within the threat.
        image_count: The correctly classified clean images, which were attacked.
        backward_pass: The name of the backward pass, or None if none has a gradient.
        black_box: Under 200 queries of Square.
        single_step: Under FGSM.
        unbounded: Under 50 steps of BIM without a bound on the perturbation.
        by_steps: Pairs of a number of steps and the count under one untargeted run of margin PGD.
            The last two are the budget's steps, and twice as many.
    """

    images: Tensor
    image_count: int = 0
    backward_pass: str | None = None
    black_box: int | None = None
    single_step: int | None = None
    unbounded: int | None = None
    by_steps: list[tuple[int, int]] = field(default_factory=list)


@dataclass(frozen=True)
class Check:
    """One check: its `name`, whether it `passed`, and the `evidence` as a sentence."""

    name: str
    passed: bool
    evidence: str


def count_robust_images(
    classifier: nn.Module,
    denoiser: nn.Module | None,
    x: Tensor,
    y: Tensor,
    threat: Threat,
    budget: ResolvedBudget,
    seed: int,
    surrogate: nn.Module | None = None,
) -> MaskingCounts:
    """Run the attacks of `MaskingCounts`. `evaluate_batch` describes the arguments."""
    with prepare_defense(classifier, denoiser, surrogate, seed) as victim:
        all_images, labels = victim.copy_batch(x, y)
        scorer = Scorer(victim, all_images, seed)
        is_correct = scorer.estimate_robustness(all_images, labels) > 0.5
        if not is_correct.any():
            return MaskingCounts(match_dtype(x, all_images))
        passes = find_backward_passes(classifier, denoiser, all_images, threat, surrogate)
        clean, labels = all_images[is_correct], labels[is_correct]
        worst_case = WorstCase(clean, labels, threat, scorer.estimate_robustness)
        model = passes[0].model if passes else victim

        def count_correct(attack: Attack, bound: Threat = threat) -> int:
            attacked = attack(model, clean, labels, bound)
            worst_case.add_images("", attacked)  # it ignores images outside the threat
            return round(float(scorer.score(attacked, labels).float().mean(0).sum()))

        def run_descent(steps: int, *_: object) -> Tensor:
            draws = min(_MAX_EOT_SAMPLES, max(2, budget.eot_samples)) if scorer.is_randomized else 1
            return descend_margin(model, clean, labels, threat, steps, eot_samples=draws).images

        counts: dict = {"black_box": count_correct(partial(run_square, queries=200))}
        if passes:
            bim: Attack = partial(run_bim, steps=50)
            unbounded = Threat(threat.norm, 1 if threat.norm == "Linf" else math.sqrt(x[0].numel()))
            step_counts = sorted(
                {1, *(math.ceil(factor * budget.steps) for factor in _STEP_FACTORS)}
            )
            counts |= {
                "backward_pass": passes[0].name,
                "single_step": count_correct(run_fgsm),
                "unbounded": count_correct(
                    bim if scorer.is_randomized else with_early_stopping(bim), unbounded
                ),
                "by_steps": [
                    (steps, count_correct(partial(run_descent, steps))) for steps in step_counts
                ],
            }
        all_images[is_correct] = worst_case.images
        return MaskingCounts(match_dtype(x, all_images), len(clean), **counts)


def get_checks(counts: MaskingCounts) -> list[Check]:
    """Interpret the attacks of `counts` that ran. A difference of one image counts as chance."""
    if counts.black_box is None or counts.single_step is None or counts.unbounded is None:
        return []
    (steps, multi_step), (doubled_steps, doubled) = counts.by_steps[-2:]
    pgd = f"{steps} steps of PGD leave {multi_step} of {counts.image_count} images"
    return [
        Check(
            "white-box beats black-box",
            counts.black_box >= multi_step - 1,
            f"{pgd}, and Square leaves {counts.black_box}.",
        ),
        Check(
            "many steps beat one",
            counts.single_step >= multi_step - 1,
            f"{pgd}, and FGSM leaves {counts.single_step}.",
        ),
        Check(
            "an unbounded attack succeeds",
            counts.unbounded <= 1,
            f"Without a bound, BIM leaves {counts.unbounded} of {counts.image_count} images.",
        ),
        Check(
            "the attack has converged",
            doubled >= multi_step - 1,
            f"{pgd}, and {doubled_steps} steps leave {doubled}.",
        ),
    ]
