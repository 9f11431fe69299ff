"""The worst case of each image over a sequence of attacks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

from advt_lib.core.progress import report_progress
from advt_lib.threat import Threat

type Attack = Callable[[nn.Module, Tensor, Tensor, Threat], Tensor]


@dataclass(frozen=True)
class AttackStage:
    """One attack in a sequence.

    Args:
        name: The name in reports.
        attack: A function of a model, images, labels and a threat that returns attacked images.
        cost: The forward and backward passes for an image that it does not break.
        reseed: If False, the stage continues the random stream of the previous stage.
        min_robustness: It attacks the images whose `WorstCase.robustness` is above this.
    """

    name: str
    attack: Attack
    cost: float = 200
    reseed: bool = True
    min_robustness: float = 0.5


class LogEntry(NamedTuple):
    """The number of images that the attack `name` was run on, and the number that it broke."""

    name: str
    tried_count: int
    broken_count: int


class WorstCase:
    """Keeps, for each image, the attacked version that is least likely to be classified correctly.

    Args:
        x: Clean images, N × C × H × W.
        y: Their N labels.
        threat: Images outside it are ignored.
        estimate_robustness: Maps images and labels to the probabilities of a correct prediction,
            which are 0 or 1 for a deterministic model.

    Attributes:
        images: The worst case so far. It starts as `x`.
        robustness: Its probabilities. They start as 1. An image is broken once it is at most ½.
        log: An entry for each set of images and each stage.
    """

    def __init__(
        self,
        x: Tensor,
        y: Tensor,
        threat: Threat,
        estimate_robustness: Callable[[Tensor, Tensor], Tensor],
    ) -> None:
        self._x, self._y, self._threat, self._estimate_robustness = (
            x,
            y,
            threat,
            estimate_robustness,
        )
        self.images, self.robustness = x.clone(), x.new_ones(len(x))
        self.log: list[LogEntry] = []

    def add_images(self, name: str, attacked: Tensor, robustness: Tensor | None = None) -> None:
        """Consider the set `name` of `attacked` versions of all images, of known `robustness`."""
        tried_count = int((self.robustness > 0.5).sum())
        indices = torch.arange(len(attacked), device=attacked.device)
        self.log.append(LogEntry(name, tried_count, self._update(indices, attacked, robustness)))

    def run_stages(self, stages: Sequence[AttackStage], model: nn.Module) -> None:
        """Run each of `stages` against `model`, on the images that are still robust."""
        seed, spent_cost, total_cost = torch.initial_seed(), 0.0, sum(s.cost for s in stages)
        for stage in stages:
            indices, broken_count = (self.robustness > stage.min_robustness).nonzero()[:, 0], 0
            if len(indices):
                if stage.reseed:
                    torch.manual_seed(seed)
                attacked = stage.attack(model, self._x[indices], self._y[indices], self._threat)
                broken_count = self._update(indices, attacked)
            self.log.append(LogEntry(stage.name, len(indices), broken_count))
            spent_cost += stage.cost
            report_progress(spent_cost / total_cost)

    def _update(self, indices: Tensor, attacked: Tensor, robustness: Tensor | None = None) -> int:
        """Keep the images that are worse than before, and return how many are newly broken."""
        if robustness is None:
            robustness = self._estimate_robustness(attacked, self._y[indices])
        previous = self.robustness[indices]
        is_worse = (robustness < previous) & self._threat.contains(self._x[indices], attacked)
        rows = indices[is_worse]
        self.images[rows], self.robustness[rows] = attacked[is_worse], robustness[is_worse]
        return int((is_worse & (previous > 0.5) & (robustness <= 0.5)).sum())
