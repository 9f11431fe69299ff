"""Scoring images on the real model, which may be randomized."""

import torch
from torch import Tensor

from advt_lib.attacks.margin_pgd import compute_margins
from advt_lib.attacks.victim import VictimModel, is_randomized
from advt_lib.core.images import get_batch_size
from advt_lib.core.state import fork_rng

DRAW_COUNT = 20
_SCORING_SEED, _SELECTION_SEED = 1_000_003, 2_000_003  # offsets to streams that no attack sees


def score_once(victim: VictimModel, x: Tensor, y: Tensor, seed: int) -> Tensor:
    """Return whether `victim` classifies each image of `x` as its label in `y`, in one draw."""
    with fork_rng(seed + _SCORING_SEED):
        return victim.is_correct(x, y)


class Scorer:
    """Scores attacked images, and compares candidates for each image's worst case.

    A randomized model is scored on other draws than those that choose among the candidates. A
    misclassification by chance can therefore select an image, but never counts as a success.

    Args:
        victim: The model.
        x: Clean images, on which it is tested for randomness.
        seed: The seed of the draws.
    """

    def __init__(self, victim: VictimModel, x: Tensor, seed: int) -> None:
        self._victim, self._seed = victim, seed
        self.is_randomized = is_randomized(victim, x)

    def score(self, x: Tensor, y: Tensor) -> Tensor:
        """Return draws × N flags: whether each image of `x` gets its label in `y`.

        A deterministic model has one draw, and a randomized one `DRAW_COUNT`.
        """
        with fork_rng(self._seed + _SCORING_SEED):
            draws = range(DRAW_COUNT if self.is_randomized else 1)
            return torch.stack([self._victim.is_correct(x, y) for _ in draws])

    @torch.no_grad()
    def estimate_robustness(self, x: Tensor, y: Tensor) -> Tensor:
        """Estimate the probability that each image of `x` gets its label in `y`.

        For a randomized model, a normal approximation of the margin varies less than a count.
        """
        if not self.is_randomized:
            return self._victim.is_correct(x, y).float()
        with fork_rng(self._seed + _SELECTION_SEED):
            batches = x.split(get_batch_size(x))
            draws = (torch.cat([self._victim(b) for b in batches]) for _ in range(DRAW_COUNT))
            margins = torch.stack([compute_margins(logits, y) for logits in draws])
        return torch.special.ndtr(margins.mean(0) / margins.std(0).clamp_min(1e-30))
