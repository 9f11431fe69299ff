"""Stopping an attack on each image at its first misclassification."""

import torch
from torch import Tensor, nn

from advt_lib.attacks.stages import Attack
from advt_lib.threat import Threat


class EarlyStoppingModel(nn.Module):
    """Records each image's first adversarial query, and returns cached logits for it from then on.

    It serves one run of an attack whose queries hold the same images in the same order.

    Args:
        model: A module from images to logits.
        x: The clean images, N × C × H × W.
        y: Their N labels.
        threat: Only a query within it counts.

    Attributes:
        is_broken: Whether each image has had an adversarial query.
        adversarial: That query, or the clean image.
    """

    def __init__(self, model: nn.Module, x: Tensor, y: Tensor, threat: Threat) -> None:
        super().__init__()
        self.model, self.x, self.y, self.threat, self.training = model, x, y, threat, False
        self.adversarial = x.clone()
        self.is_broken = torch.zeros_like(y, dtype=torch.bool)
        self._logits: Tensor | None = None

    def forward(self, query: Tensor) -> Tensor:
        """Return the logits of `query`. The model runs only on the images that are not broken."""
        if len(query) != len(self.x):  # the attack drops broken images itself
            return self.model(query)
        active = (~self.is_broken).nonzero()[:, 0]
        if self._logits is None or len(active) == len(query):
            logits = self.model(query)
        elif len(active):
            logits = self._logits.index_copy(0, active, self.model(query[active]))
        else:
            return self._logits + 0 * query.sum()
        self._logits = logits.detach().clone()
        broken = active[(logits.argmax(1) != self.y)[active]]
        if len(broken):
            broken = broken[self.threat.contains(self.x[broken], query.detach()[broken])]
            self.adversarial[broken], self.is_broken[broken] = query.detach()[broken], True
        return logits


def with_early_stopping(attack: Attack) -> Attack:
    """Wrap `attack` so that it returns each image's first adversarial query, where there is one."""

    def run_attack(model: nn.Module, x: Tensor, y: Tensor, threat: Threat) -> Tensor:
        recorder = EarlyStoppingModel(model, x, y, threat)
        final_images = attack(recorder, x, y, threat)
        return torch.where(recorder.is_broken.view(-1, 1, 1, 1), recorder.adversarial, final_images)

    return run_attack
