"""The results of certifying, and of tuning the smoothing."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from torch import Tensor, nn

from advt_lib import stats
from advt_lib.core.validation import parse_number
from advt_lib.extensions.certificates.smoothing import ABSTAIN, compute_radius


@dataclass(frozen=True, repr=False)
class Certificates:
    """The smoothed classifier's class for each image, and the L2 radius in which it is constant.

    Args:
        classes: N class indices; −1 where the classifier abstains.
        radii: N certified radii; 0 where it abstains.
        labels: The N true labels.
        sigma: The standard deviation of the noise.
        samples: The number of draws for each image.
        alpha: The maximum probability that a certificate is wrong.
    """

    classes: Tensor
    radii: Tensor
    labels: Tensor
    sigma: float
    samples: int
    alpha: float

    def correct(self, radius: float = 0.0) -> Tensor:
        """Return N flags: whether each image is correct and certified for `radius`."""
        return (self.classes == self.labels) & (self.radii >= parse_number("radius", radius))

    def accuracy(self, radius: float = 0.0) -> float:
        """Return the certified accuracy at `radius`, from 0 to 1. An abstention is an error."""
        return stats.accuracy(self.correct(radius)).accuracy

    @property
    def reach(self) -> float:
        """The largest radius that this number of samples can certify."""
        return float(compute_radius(self.samples, self.samples, self.sigma, self.alpha))

    def curve(self, radii: Sequence[float] | None = None) -> pd.DataFrame:
        """Tabulate the certified accuracy at `radii`: by default, from 0 to just past `reach`."""
        if radii is None:
            grid = self.sigma / 25 * np.arange(25 * self.reach / self.sigma + 1)
            radii = grid.round(9).tolist()
        return pd.DataFrame(
            {"sigma": self.sigma, "radius": radius} | stats.accuracy(self.correct(radius))._asdict()
            for radius in radii
        )

    def __repr__(self) -> str:
        title = (
            f"Certified accuracy, n = {len(self.labels)}, σ = {self.sigma:g}, "
            f"{self.samples:,} samples, α = {self.alpha:g}; "
            f"abstains on {int((self.classes == ABSTAIN).sum())}"
        )
        radii = [k * self.sigma / 2 for k in range(int(2 * self.reach / self.sigma) + 1)]
        lines = (
            f"  L2 radius {row.radius:<8.4g}{row.accuracy:6.1%} "
            f"[{row.ci_low:.1%}, {row.ci_high:.1%}]"
            for row in self.curve(radii).itertuples()
        )
        return "\n".join([title, *lines])


@dataclass(frozen=True, repr=False)
class Smoothing:
    """The arguments with which to call `certify`.

    Args:
        classifier: The base classifier.
        sigma: The standard deviation of the noise.
        denoiser: The module between the noise and the classifier, or None.
        table: The finalists that it was chosen from, with their estimated certified accuracy.
    """

    classifier: nn.Module
    sigma: float
    denoiser: nn.Module | None
    table: pd.DataFrame | None = None

    def __repr__(self) -> str:
        return f"Smoothing(sigma={self.sigma:g}, denoiser={self.denoiser!r})"
