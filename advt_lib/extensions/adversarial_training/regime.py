"""The training attack: N-FGSM (de Jorge et al., 2022) or PGD (Madry et al., 2018)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from advt_lib.core.images import add_noise
from advt_lib.core.key_names import declare_key_names
from advt_lib.threat import Threat
from advt_lib.training.batch_loader import BatchLoader
from advt_lib.training.regime import Forward, Regime

VALIDATION_IMAGE_COUNT, VALIDATION_STEPS = 500, 10  # of the PGD that scores each epoch
_STEPS_AFTER_OVERFITTING = 3


@declare_key_names("Regime", "denoiser noise threat steps ramp averaging")
@dataclass(frozen=True)
class AdversarialRegime(Regime):
    """Attacks each image after the noise, through the denoiser.

    Args:
        denoiser, noise: See `Regime`.
        threat: The threat of the attack.
        steps: The steps of the attack: 1 is N-FGSM, and more is PGD.
        ramp_fraction: The fraction of the training over which eps grows from 0.
        averaging_fraction: See `Regime.get_averaging_fraction`.
    """

    threat: Threat = field(kw_only=True)
    steps: int = 1
    ramp_fraction: float = 0.0
    averaging_fraction: float = 0.0

    def get_averaging_fraction(self) -> float:
        """Return `averaging_fraction`."""
        return self.averaging_fraction

    def adapt_to_history(self, history: Sequence[Mapping[str, float]]) -> Self:
        """Switch from N-FGSM to PGD if an epoch in `history` halved the best robust accuracy.

        That is catastrophic overfitting (Wong et al., 2020).
        """
        accuracies = [metrics["val_robust"] for metrics in history]
        has_overfit = any(
            accuracies[i] < max(accuracies[:i]) / 2 for i in range(1, len(accuracies))
        )
        return (
            replace(self, steps=_STEPS_AFTER_OVERFITTING)
            if has_overfit and self.steps == 1
            else self
        )

    def preprocess(self, forward: Forward, x: Tensor, y: Tensor, progress: float = 1.0) -> Tensor:
        """Return the noisy, attacked and denoised images. See `Regime.preprocess`."""
        return self.denoise(self.attack(forward, add_noise(x, self.noise), y, progress))

    def attack(self, forward: Forward, x: Tensor, y: Tensor, progress: float = 1.0) -> Tensor:
        """Return the attacked images, N × C × H × W. The arguments are those of `preprocess`."""
        norm = self.threat.norm
        eps = self.threat.eps * min(1, progress / (self.ramp_fraction or progress))
        threat = Threat(norm, eps)

        @torch.enable_grad()
        def compute_gradient(images: Tensor) -> Tensor:
            leaf = images.detach().requires_grad_()
            loss = F.cross_entropy(forward(self.denoise(leaf)), y, reduction="sum")
            return torch.autograd.grad(loss, leaf)[0].nan_to_num(0.0, 0.0, 0.0)

        if norm == "Linf":
            iterate = (x + eps * (2 * torch.rand_like(x) - 1)).clamp(0, 1)
        else:
            iterate = threat.step_to_boundary(x, torch.randn_like(x))
        if self.steps == 1:  # no projection onto the threat, which causes catastrophic overfitting
            return threat.step_to_boundary(iterate, compute_gradient(iterate))
        step = Threat(norm, eps * min(1, 2.5 / self.steps))
        for _ in range(self.steps):
            iterate = threat.project(x, step.step_to_boundary(iterate, compute_gradient(iterate)))
        return iterate

    def validate(
        self, model: nn.Module, loader: BatchLoader, batch_size: int, max_images: int | None = None
    ) -> dict[str, float]:
        """Add "val_robust", the accuracy under PGD, and "steps" to `Regime.validate`'s metrics."""
        clean = Regime(self.denoiser, self.noise).validate(model, loader, batch_size, max_images)
        pgd = replace(self, steps=VALIDATION_STEPS)
        robust = Regime.validate(pgd, model, loader, batch_size, VALIDATION_IMAGE_COUNT)
        return clean | {"val_robust": robust["val_accuracy"], "steps": self.steps}
