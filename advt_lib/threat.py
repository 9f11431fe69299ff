"""The threat model: the norm and the radius that bound an attacker's perturbations."""

import math
from dataclasses import dataclass

from torch import Tensor

from advt_lib.core.images import PIXEL_TOLERANCE
from advt_lib.core.key_names import declare_key_names
from advt_lib.core.validation import parse_choice, parse_number

_NORM_ALIASES = {"inf": "Linf", "∞": "Linf", "l∞": "Linf", "2": "L2"}


def parse_norm(norm: object) -> str:
    """Convert the name of a norm to its canonical spelling.

    Args:
        norm: A common spelling, such as "linf", "inf", `math.inf`, "l2" or 2.

    Returns:
        "Linf" or "L2".

    Raises:
        ValueError: If `norm` is neither of them.
    """
    return parse_choice("norm", _NORM_ALIASES.get(str(norm).casefold(), norm), ("Linf", "L2"))


@declare_key_names("Threat", "norm eps")
@dataclass(frozen=True, init=False)
class Threat:
    """The ball of radius `eps` in `norm` around each image, intersected with [0, 1].

    Args:
        norm: "Linf" or "L2".
        eps: The radius on the pixel scale [0, 1], as a number or a fraction such as "8/255".

    Raises:
        ValueError: If `norm` is unknown, or `eps` is negative or, in L∞, greater than 1.
    """

    norm: str
    eps: float

    def __init__(self, norm: str, eps: float | str) -> None:
        object.__setattr__(self, "norm", parse_norm(norm))
        object.__setattr__(self, "eps", parse_number("eps", eps))
        if self.norm == "Linf" and self.eps > 1:
            raise ValueError(
                f"An L∞ eps of {self.eps:g} exceeds the pixel range [0, 1]. "
                f"Did you mean {self.eps:g}/255?"
            )

    @property
    def eps_label(self) -> str:
        """`eps` as a fraction such as "8/255" if it is a multiple of 1/255, else as a decimal."""
        numerator = round(self.eps * 255)
        # Multiples of 51/255 are short decimals: 0.2 is more readable than 51/255.
        if numerator % 51 != 0 and math.isclose(self.eps * 255, numerator, rel_tol=1e-9):
            return f"{numerator}/255"
        return f"{self.eps:.10g}"

    def __str__(self) -> str:
        return f"{'L∞' if self.norm == 'Linf' else 'L2'} {self.eps_label}"

    def size(self, delta: Tensor) -> Tensor:
        """Compute the norm of each perturbation.

        Args:
            delta: Perturbations, N × C × H × W.

        Returns:
            N norms.
        """
        flat = delta.flatten(1)
        return flat.abs().amax(1) if self.norm == "Linf" else flat.square().sum(1).sqrt()

    def project(self, x: Tensor, attacked: Tensor) -> Tensor:
        """Project images onto the ball around `x`, then clamp them to [0, 1].

        Args:
            x: Clean images, N × C × H × W.
            attacked: Perturbed images of the same shape.

        Returns:
            The projected images, N × C × H × W.
        """
        if self.norm == "Linf":
            return attacked.clamp(x - self.eps, x + self.eps).clamp(0, 1)
        scale = (self.eps / self.size(attacked - x).clamp_min(1e-12)).clamp_max(1)
        return x.lerp(attacked, scale.view(-1, 1, 1, 1)).clamp(0, 1)

    def step_to_boundary(self, x: Tensor, direction: Tensor) -> Tensor:
        """Take a step of norm `eps`: along `direction` in L2, and along its sign in L∞.

        Args:
            x: Clean images, N × C × H × W.
            direction: One direction for each image, or one that is broadcast to all.

        Returns:
            The perturbed images clamped to [0, 1], N × C × H × W.
        """
        direction = direction.to(x).expand_as(x)
        if self.norm == "Linf":
            return self.project(x, x + self.eps * direction.sign())
        norms = self.size(direction).clamp_min(1e-12).view(-1, 1, 1, 1)
        return self.project(x, x + self.eps * direction / norms)

    def contains(self, x: Tensor, attacked: Tensor) -> Tensor:
        """Test whether each attacked image is within `eps` of `x`, up to float32 rounding.

        Args:
            x: Clean images, N × C × H × W.
            attacked: Perturbed images of the same shape.

        Returns:
            N booleans.
        """
        return self.size(attacked - x) <= self.eps * (1 + 1e-5) + 1e-6

    def check(self, x: Tensor, attacked: Tensor) -> None:
        """Validate the output of an attack.

        Args:
            x: Clean images, N × C × H × W.
            attacked: The images that the attack returned.

        Raises:
            ValueError: Unless `attacked` has the shape of `x`, and each of its images is finite,
                in [0, 1] and within `eps` of its clean image.
        """
        if attacked.shape != x.shape:
            raise ValueError(
                f"The attacked images have the shape {tuple(attacked.shape)}, "
                f"but the clean images have the shape {tuple(x.shape)}."
            )
        if len(x) == 0:
            return
        if not attacked.isfinite().all():
            raise ValueError("The attacked images contain NaN or infinite pixel values.")
        if attacked.min() < -PIXEL_TOLERANCE or attacked.max() > 1 + PIXEL_TOLERANCE:
            raise ValueError("The attacked images have values outside the pixel range [0, 1].")
        if not self.contains(x, attacked).all():
            distances = self.size(attacked - x)
            raise ValueError(
                f"Attacked image {int(distances.argmax())} is at distance "
                f"{float(distances.max()):.6g} from its clean image, outside the threat {self}."
            )
