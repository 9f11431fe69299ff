"""Running a registered attack on one batch."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from advt_lib.attacks.registry import ATTACKS
from advt_lib.attacks.validation import check_attacked_images
from advt_lib.attacks.victim import prepare_for_attack
from advt_lib.threat import Threat


@dataclass(frozen=True)
class AttackedBatch:
    """The result of `attack_batch`.

    Args:
        images: The attacked images, N × C × H × W, on the CPU.
        lacks_gradient: Whether the attack requested gradients, and all were zero, NaN or absent.
    """

    images: Tensor
    lacks_gradient: bool


def attack_batch(
    name: str,
    classifier: nn.Module,
    x: Tensor,
    y: Tensor,
    threat: Threat,
    seed: int,
    **options: Any,
) -> AttackedBatch:
    """Attack one batch. `advt.attack` describes the arguments, which must be valid."""
    with prepare_for_attack(classifier, seed) as victim:
        attacked = ATTACKS[name](victim, *victim.copy_batch(x, y), threat, **options)
        check_attacked_images(name, x.float(), attacked, threat)  # before the store keeps them
        return AttackedBatch(match_dtype(x, attacked), victim.had_gradient is False)


def match_dtype(x: Tensor, attacked: Tensor) -> Tensor:
    """Move float32 `attacked` images to the CPU, as float64 if the clean images `x` are.

    Unchanged pixels keep their exact float64 values.
    """
    x, attacked = x.cpu(), attacked.cpu()
    return torch.where(attacked == x.float(), x, attacked) if x.dtype == torch.float64 else attacked
