"""A denoiser in front of a classifier."""

import torch
from torch import Tensor, nn

from advt_lib.attacks.victim import VictimModel
from advt_lib.core.key_names import declare_key_names
from advt_lib.core.validation import check_module


@declare_key_names("Defended", constants={"bpda": False})
class DefendedModel(nn.Module):
    """Computes `classifier(denoiser(x))`.

    Args:
        classifier: A module from images to logits.
        denoiser: A module from images to images, or None.
    """

    def __init__(self, classifier: nn.Module, denoiser: nn.Module | None) -> None:
        super().__init__()
        check_module("classifier", classifier)
        if denoiser is not None:
            check_module("denoiser", denoiser)
        self.classifier, self.denoiser = classifier, denoiser

    def forward(self, x: Tensor) -> Tensor:
        """Return the logits, N × classes, of the images `x`, N × C × H × W."""
        return self.classifier(x if self.denoiser is None else self.denoiser(x))


def has_gradient(victim: VictimModel, x: Tensor) -> bool:
    """Return whether `victim` has a nonzero gradient with respect to the images `x`."""
    leaf = x[:16].clone().requires_grad_()
    try:
        return bool(torch.autograd.grad(victim(leaf).amax(1).sum(), leaf)[0].any())
    except torch.OutOfMemoryError:
        raise
    except RuntimeError, NotImplementedError:  # for example, the denoiser converts to NumPy
        return False
