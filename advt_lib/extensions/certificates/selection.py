"""The candidates and the criterion for choosing a noise level and a denoiser."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from advt_lib.attacks.victim import prepare_for_attack
from advt_lib.core.images import add_noise
from advt_lib.core.validation import parse_choice, parse_number
from advt_lib.denoisers import BASELINES, SoftDenoiser, TensorDenoiser
from advt_lib.extensions.certificates.smoothing import compute_radius, parse_smoothing_parameters

type Candidates = str | nn.Module | Sequence[nn.Module | None] | None

# Multiples of the radius. With 1,000 samples, no σ below 0.41 times the radius can certify it.
_SIGMA_FACTORS = (0.5, 0.7, 1.0)


def get_candidates(denoisers: Candidates, sigma: float) -> Sequence[nn.Module | None]:
    """List the modules that `tune_smoothing` tries for its argument `denoisers` at `sigma`."""
    if not isinstance(denoisers, str):
        return [denoisers] if isinstance(denoisers, nn.Module | None) else denoisers
    if (kind := parse_choice("kind of denoiser", denoisers, ("tensor", *BASELINES))) != "tensor":
        return BASELINES[kind]
    # Clamping leaves less noise than was added. Wider patches cost more, and do no better.
    return [
        *(SoftDenoiser(min(1, max(1e-4, k * sigma / 10))) for k in range(9, 15)),
        *(TensorDenoiser("svd", patch=4, noise=min(1, k * sigma / 20)) for k in range(14, 21)),
        *(TensorDenoiser("svd", rank, patch=4) for rank in (2, 3, 4, 5, 6, 8, 10)),
        *(TensorDenoiser("tucker", (rank, 3, 3, 3), 4, layout="stack") for rank in (4, 6, 8)),
    ]


@dataclass(frozen=True)
class CertificationTarget:
    """The radius to certify, with the parameters that `certify` will get.

    Args:
        radius, samples, alpha, sigmas: See `advt.tune_smoothing`.
    """

    radius: float
    samples: int = 1000
    alpha: float = 0.001
    sigmas: Sequence[float] | None = None

    def get_feasible_sigmas(self) -> list[float]:
        """List the noise levels at which the samples can certify the radius.

        Raises:
            ValueError: If there is none.
        """
        if not parse_number("radius", self.radius):
            raise ValueError("radius must be above 0.")
        defaults = [round(factor * self.radius, 9) for factor in _SIGMA_FACTORS]
        sigmas = defaults if self.sigmas is None else np.atleast_1d(self.sigmas).tolist()
        sigmas = [parse_smoothing_parameters(s, self.samples, self.alpha)[0] for s in sigmas]
        if not (feasible := [sigma for sigma in sigmas if self.get_max_error_rate(sigma) >= 0]):
            raise ValueError(
                f"samples={self.samples} cannot certify radius={self.radius:g} at any sigma of "
                f"{sigmas}: increase samples or sigma."
            )
        return feasible

    def get_max_error_rate(self, sigma: float) -> float:
        """Return the fraction of samples that may be wrong at `sigma`: negative if infeasible."""
        radii = compute_radius(np.arange(self.samples + 1), self.samples, sigma, self.alpha)
        return (int((radii >= self.radius).sum()) - 1) / self.samples


@torch.no_grad()
def count_stable_images(
    model: nn.Module, x: Tensor, y: Tensor, sigma: float, draws: int, max_errors: int, seed: int
) -> int:
    """Count the images that are rarely misclassified under noise.

    Args:
        model: A module from images to logits.
        x: Images, N × C × H × W.
        y: Their N labels.
        sigma: The standard deviation of the noise.
        draws: The number of noisy copies of each image.
        max_errors: The number of those that may be misclassified.
        seed: The seed of the noise.

    Returns:
        The number of images with at most `max_errors` errors.
    """
    with prepare_for_attack(model, seed) as victim:
        x, y = victim.copy_batch(x, y)
        error_counts = torch.zeros_like(y)
        for _ in range(draws):
            if (active := error_counts <= max_errors).any():
                error_counts[active] += ~victim.is_correct(add_noise(x[active], sigma), y[active])
    return int((error_counts <= max_errors).sum())
