"""Stability training (Zheng et al., 2016; Li et al., 2019)."""

from dataclasses import dataclass

from torch import Tensor
from torch.nn import functional as F

from advt_lib.core.key_names import declare_key_names
from advt_lib.training.regime import NO_ATTACK_KEY, Forward, Regime

DIVERGENCE_WEIGHT = 6.0  # on CIFAR-10, 12 and more cost too much accuracy


@declare_key_names(
    "Consistent", "denoiser noise", constants=NO_ATTACK_KEY | {"weight": DIVERGENCE_WEIGHT}
)
@dataclass(frozen=True)
class StabilityRegime(Regime):
    """Classifies two noisy copies of each image, and penalizes the predictions' KL divergence."""

    def compute_loss(
        self, forward: Forward, x: Tensor, y: Tensor, progress: float
    ) -> tuple[Tensor, Tensor]:
        """Add the divergence to the first copy's loss. See `Regime.compute_loss`."""
        loss, first_logits = super().compute_loss(forward, x, y, progress)
        second_logits = forward(self.preprocess(forward, x, y, progress))
        log_probs = second_logits.log_softmax(1), first_logits.log_softmax(1)
        divergence = F.kl_div(*log_probs, reduction="batchmean", log_target=True)
        return loss + DIVERGENCE_WEIGHT * divergence, first_logits
