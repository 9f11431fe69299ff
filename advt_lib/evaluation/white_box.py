"""The white-box attacker: for each image, the worst case over all attacks."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from torch import Tensor, nn

from advt_lib.attacks.batch import match_dtype
from advt_lib.attacks.budget import ResolvedBudget
from advt_lib.attacks.stages import Attack, LogEntry, WorstCase
from advt_lib.evaluation.backward_passes import find_backward_passes, prepare_defense
from advt_lib.evaluation.scoring import Scorer
from advt_lib.evaluation.white_box_stages import get_builtin_stages, get_user_stages
from advt_lib.threat import Threat


@dataclass(frozen=True)
class BatchEvaluation:
    """The result of `evaluate_batch`.

    Args:
        is_correct: draws × N flags for "clean", for each given set of images, and for "white-box".
        log: An entry for each set of images and each attack, in the order of the worst case.
        white_box_images: The worst case of each image, or None if the batch was only scored.
        backward_passes: The names of the backward passes that the attacks used, best first.
    """

    is_correct: dict[str, Tensor]
    log: list[LogEntry]
    white_box_images: Tensor | None = None
    backward_passes: list[str] = field(default_factory=list)


def evaluate_batch(
    classifier: nn.Module,
    denoiser: nn.Module | None,
    x: Tensor,
    y: Tensor,
    threat: Threat,
    images: Mapping[str, Tensor],
    budget: ResolvedBudget | None,
    seed: int,
    attacks: Mapping[str, Attack] | None = None,
    surrogate: nn.Module | None = None,
    skip_autoattack: bool = False,
) -> BatchEvaluation:
    """Score clean and attacked images, then attack the images that are correct in every set.

    Args:
        classifier: A module from images to logits.
        denoiser: A module from images to images, or None.
        x: Clean images, N × C × H × W.
        y: Their N labels.
        threat: The threat model.
        images: Attacked versions of `x`, by name.
        budget: The white-box attacker's mode and effort, or None to score without attacking.
        seed: The seed of the attacks and of a randomized model.
        attacks: The user's attacks, by name. They run first.
        surrogate: The user's approximation of the denoiser, for the backward pass.
        skip_autoattack: If True, `images` already hold AutoAttack's result on this model.

    Returns:
        Which images are classified correctly, and the worst case of each.
    """
    with prepare_defense(classifier, denoiser, surrogate, seed) as victim:
        clean, labels = victim.copy_batch(x, y)
        scorer = Scorer(victim, clean, seed)
        image_sets = {k: victim.copy_batch(v, y)[0] for k, v in {"clean": x, **images}.items()}
        scores = {name: scorer.score(attacked, labels) for name, attacked in image_sets.items()}
        worst_case = WorstCase(clean, labels, threat, scorer.estimate_robustness)
        for name, attacked in image_sets.items():
            worst_case.add_images(
                name, attacked, None if scorer.is_randomized else scores[name][0].float()
            )
        if budget is None:
            return BatchEvaluation({k: v.cpu() for k, v in scores.items()}, worst_case.log)

        passes = (
            find_backward_passes(classifier, denoiser, clean, threat, surrogate)
            if threat.eps
            else []
        )
        stages = get_user_stages(attacks or {}, passes)
        if threat.eps:
            class_count = victim.count_classes(clean)
            stages += get_builtin_stages(
                passes, threat, class_count, budget, scorer.is_randomized, skip_autoattack
            )
        worst_case.run_stages(stages, victim)
        threat.check(clean, worst_images := worst_case.images)
        worst_score = worst_case.robustness.bool()[None]
        if scorer.is_randomized:
            # The choice for each image is an estimate, so a whole set may still be stronger.
            candidates = [(scorer.score(worst_images, labels), worst_images)]
            candidates += [(scores[name], attacked) for name, attacked in image_sets.items()]
            worst_score, worst_images = min(candidates, key=lambda pair: int(pair[0].sum()))
        return BatchEvaluation(
            {name: score.cpu() for name, score in (scores | {"white-box": worst_score}).items()},
            worst_case.log,
            match_dtype(x, worst_images),
            [backward.name for backward in passes],
        )
