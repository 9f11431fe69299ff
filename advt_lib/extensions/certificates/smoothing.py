"""Randomized smoothing (Cohen et al., 2019), with a denoiser in front (Salman et al., 2020)."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy import special
from torch import Tensor, nn

from advt_lib.attacks.victim import prepare_for_attack
from advt_lib.core.images import add_noise, get_batch_size
from advt_lib.core.progress import report_progress
from advt_lib.core.state import fork_rng
from advt_lib.core.validation import parse_integer, parse_number

ABSTAIN = -1


@dataclass(frozen=True)
class Votes:
    """For each image, the selected class in `classes`, and its number of votes in `counts`."""

    classes: list[int]
    counts: list[int]


@torch.no_grad()
def count_votes(
    model: nn.Module,
    x: Tensor,
    first_index: int,
    sigma: float,
    selection_samples: int,
    samples: int,
    seed: int,
) -> Votes:
    """Run the sampling of Cohen et al.'s CERTIFY.

    Args:
        model: The base classifier, from images to logits.
        x: Images, N × C × H × W.
        first_index: The index of `x[0]` among all images. Each image has its own random stream.
        sigma: The standard deviation of the noise.
        selection_samples: The number of draws whose most frequent class is selected.
        samples: The number of further draws that vote.
        seed: The seed of the noise.

    Returns:
        Each image's class and its votes.
    """
    votes = Votes([], [])
    with prepare_for_attack(model, seed) as victim:

        def sample_predictions(image: Tensor, count: int) -> Tensor:
            copies = image.to(victim.device, torch.float32).expand(count, -1, -1, -1)
            batches = copies.split(min(100, get_batch_size(x)))  # larger ones exceed the CPU cache
            return torch.cat([victim.predict(add_noise(batch, sigma)) for batch in batches])

        for index, image in enumerate(x):
            with fork_rng(seed * 1_000_003 + first_index + index):
                top_class = int(sample_predictions(image, selection_samples).bincount().argmax())
                votes.classes.append(top_class)
                votes.counts.append(int((sample_predictions(image, samples) == top_class).sum()))
            report_progress((index + 1) / len(x))
    return votes


def compute_radius(votes: ArrayLike, samples: int, sigma: float, alpha: float) -> np.ndarray:
    """Compute the certified L2 radius (Cohen et al., 2019, Theorem 1).

    Args:
        votes: The votes for the selected class, of any shape.
        samples: The number of draws that voted.
        sigma: The standard deviation of the noise.
        alpha: The probability that the bound fails.

    Returns:
        σ Φ⁻¹(p) for the one-sided Clopper–Pearson bound p, or 0 where p is not above ½.
    """
    votes = np.asarray(votes)
    lower_bound = np.where(votes > 0, special.betaincinv(votes, samples - votes + 1, alpha), 0)
    return sigma * special.ndtri(np.maximum(lower_bound, 0.5))


def parse_smoothing_parameters(
    sigma: float, samples: int, alpha: float
) -> tuple[float, int, float]:
    """Validate and return `sigma`, `samples` and `alpha`, which `compute_radius` describes."""
    sigma, alpha = parse_number("sigma", sigma), parse_number("alpha", alpha, 0, 0.5)
    if not (sigma and alpha):
        raise ValueError("sigma and alpha must be above 0.")
    samples = parse_integer("samples", samples)
    if not compute_radius(samples, samples, sigma, alpha):
        raise ValueError(f"samples={samples} cannot certify any radius at alpha={alpha:g}.")
    return sigma, samples, alpha
