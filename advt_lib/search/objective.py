"""What a search maximizes, and how one denoiser is scored."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from advt_lib import stats
from advt_lib.attacks.budget import ResolvedBudget
from advt_lib.core.validation import parse_choice, parse_number
from advt_lib.evaluation.attackers import ATTACKERS
from advt_lib.evaluation.backward_passes import prepare_defense
from advt_lib.evaluation.config import EvaluationConfig, get_transfer_classifier
from advt_lib.evaluation.informed_transfer import attack_through_denoiser
from advt_lib.evaluation.scoring import score_once
from advt_lib.evaluation.white_box import evaluate_batch
from advt_lib.threat import Threat


@dataclass(frozen=True)
class CorrectCounts:
    """The numbers of `clean` and of `adversarial` images that are classified correctly."""

    clean: int = 0
    adversarial: int = 0

    def __add__(self, other: CorrectCounts) -> CorrectCounts:
        return CorrectCounts(self.clean + other.clean, self.adversarial + other.adversarial)

    def to_accuracies(self, image_count: int) -> dict[str, float]:
        """Return `image_count` as "n", and the "clean" and "adversarial" fractions of it."""
        clean, adversarial = self.clean / image_count, self.adversarial / image_count
        return {"n": image_count, "clean": clean, "adversarial": adversarial}


@dataclass(frozen=True)
class Objective:
    """A weighted mean of clean and adversarial accuracy. The defaults are the paper's.

    Args:
        weight: The weight of the adversarial accuracy, from 0 to 1.
        clean_floor: Configurations with a lower clean accuracy rank below all others.
        attacker: "unaware" (the paper's protocol), "unaware-strongest", "transfer",
            "informed-transfer" or "white-box" (quick mode). The last two attack every
            configuration. An image counts as correct if it survives all of the attacker's attacks.
    """

    weight: float = 0.5
    clean_floor: float = 0.0
    attacker: str = "unaware"

    def __post_init__(self) -> None:
        for name in ("weight", "clean_floor"):
            object.__setattr__(self, name, parse_number(name, getattr(self, name), 0, 1))
        attacker = parse_choice("attacker", self.attacker, ATTACKERS)
        object.__setattr__(self, "attacker", attacker)

    def compute_score(self, counts: CorrectCounts, image_count: int, final: bool) -> float:
        """Score a configuration.

        Args:
            counts: Its correctly classified images.
            image_count: The number of images that it was scored on.
            final: Unless True, compare the upper confidence bound with `clean_floor`.

        Returns:
            The weighted mean, or a negative number if the clean accuracy is below `clean_floor`.
        """
        clean_accuracy = counts.clean / image_count
        bound = clean_accuracy if final else stats.compute_interval(counts.clean, image_count)[1]
        if bound < self.clean_floor:
            return clean_accuracy - self.clean_floor
        return ((1 - self.weight) * counts.clean + self.weight * counts.adversarial) / image_count


@dataclass(frozen=True)
class ValidationSet:
    """Everything on which denoisers are compared.

    Args:
        classifier: A module from images to logits.
        x: Validation images, N × C × H × W.
        y: Their N labels.
        attacked: `x` under each attack of the objective's attacker that ignores the denoiser.
        threat: The threat model.
        objective: The score to maximize.
        seed: The seed of the sampler and of the attacks.
        batch_size: The number of images scored at once. The default depends on their size.
        transfer_classifier: The classifier of the informed-transfer attacker, or None.
    """

    classifier: nn.Module
    x: Tensor
    y: Tensor
    attacked: Sequence[Tensor]
    threat: Threat
    objective: Objective = field(default_factory=Objective)
    seed: int = 0
    batch_size: int | None = None
    transfer_classifier: nn.Module | None = None


def count_correct(
    classifier: nn.Module,
    denoiser: nn.Module | None,
    x: Tensor,
    y: Tensor,
    attacked: Tensor,
    threat: Threat,
    attacker: str,
    start: int,
    stop: int,
    batch_size: int,
    seed: int,
    more_attacked: Sequence[Tensor] = (),
    transfer_classifier: nn.Module | None = None,
    budget: ResolvedBudget | None = None,
) -> CorrectCounts:
    """Score one denoiser on a range of validation images. A randomized one gets one draw.

    Args:
        classifier, x, y, threat, batch_size, seed, transfer_classifier: See `ValidationSet`.
        denoiser: A module from images to images, or None.
        attacked, more_attacked: The first and the other entries of `ValidationSet.attacked`.
        attacker: See `Objective`.
        start, stop: The range of indices in `x`.
        budget: That of the white-box attacker.

    Returns:
        The counts for that range.
    """
    counts = CorrectCounts()
    for batch_start in range(start, stop, batch_size):
        rows = slice(batch_start, min(batch_start + batch_size, stop))
        inputs = (denoiser, x[rows], y[rows], threat)
        images = {str(index): value[rows] for index, value in enumerate((attacked, *more_attacked))}
        if attacker == "informed-transfer" and denoiser is not None:
            assert transfer_classifier is not None
            images |= attack_through_denoiser(transfer_classifier, denoiser, *inputs[1:], seed)
        if attacker == "white-box":
            scores = evaluate_batch(classifier, *inputs, images, budget, seed).is_correct
            clean, adversarial = scores["clean"][0], scores["white-box"][0]
        else:
            with prepare_defense(classifier, denoiser, None, seed) as victim:
                clean, *flags = (
                    score_once(victim, *victim.copy_batch(value, y[rows]), seed)
                    for value in (x[rows], *images.values())
                )
            adversarial = torch.stack(flags).all(0)
        counts += CorrectCounts(int(clean.sum()), int(adversarial.sum()))
    return counts


def create_validation_set(
    config: EvaluationConfig, objective: Objective, seed: int, images: Mapping[str, Tensor]
) -> ValidationSet:
    """Combine `config`, `objective`, `seed` and the `images` of `plan_attacker_images`."""
    is_informed = objective.attacker == "informed-transfer"
    return ValidationSet(
        config.classifier,
        config.x,
        config.y,
        list(images.values()),
        config.threat,
        objective,
        seed,
        config.batch_size,
        get_transfer_classifier(config.transfer) if is_informed else None,
    )
