"""The adapter that gives attacks one interface to any model."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from advt_lib.core.images import check_images, get_batch_size
from advt_lib.core.state import fork_rng, freeze_model, get_device_and_dtype
from advt_lib.core.validation import check_module


class _Sanitize(torch.autograd.Function):
    """Replaces NaN by 0 in both passes. One NaN would stall an attack and inflate the accuracy."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, victim: VictimModel) -> Tensor:
        ctx.victim = victim
        return x.nan_to_num(0.0).clamp_(0, 1)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        grad = grad.nan_to_num(0.0, 0.0, 0.0).contiguous()
        ctx.victim.had_gradient = ctx.victim.had_gradient or bool(grad.any())
        return grad, None


class VictimModel(nn.Module):
    """Wraps a model so that it takes and returns float32, and always has a finite gradient.

    Args:
        model: A module from images to logits, of any dtype and on any device.

    Attributes:
        device, dtype: Those of `model`.
        had_gradient: Whether any backward pass was nonzero. None until a gradient is requested.
    """

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model, self.training = model, False
        self.device, self.dtype = get_device_and_dtype(model)
        self.had_gradient: bool | None = None

    def forward(self, x: Tensor) -> Tensor:
        """Return the logits, N × classes, of the images `x`, N × C × H × W."""
        logits = self.model(_Sanitize.apply(x, self).to(self.dtype))
        if not isinstance(logits, Tensor) or logits.ndim != 2 or logits.shape[1] < 2:
            actual = tuple(logits.shape) if isinstance(logits, Tensor) else type(logits).__name__
            raise ValueError(
                f"A classifier must return N × classes logits, for 2 classes or more, not {actual}."
            )
        if logits.isnan().any():
            raise ValueError("The model returned NaN logits.")
        if x.requires_grad and torch.is_grad_enabled():
            self.had_gradient = bool(self.had_gradient)
            if not logits.requires_grad:
                return logits.float() + 0 * x.sum()
        return logits.to(torch.float32, copy=True)  # the Square attack modifies them in place

    @torch.no_grad()
    def predict(self, x: Tensor) -> Tensor:
        """Return the class of each image of `x`, computed in batches."""
        batches = x.split(get_batch_size(x))
        return torch.cat([self(batch.to(self.device)).argmax(1) for batch in batches])

    def is_correct(self, x: Tensor, y: Tensor) -> Tensor:
        """Return whether each image of `x` is classified as its label in `y`."""
        return self.predict(x) == y

    @torch.no_grad()
    def count_classes(self, x: Tensor) -> int:
        """Return the number of logits for the first image of `x`."""
        return self(x[:1]).shape[1]

    def copy_batch(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        """Copy images `x` to contiguous float32 and labels `y` to int64, on the model's device."""
        images = x.detach().to(self.device, torch.float32)
        return images.clone(memory_format=torch.contiguous_format), y.to(self.device).long().clone()


@contextmanager
def prepare_for_attack(model: nn.Module, seed: int) -> Iterator[VictimModel]:
    """Freeze a model, enable gradients and seed the generators. All state is restored on exit.

    Args:
        model: A module from images to logits.
        seed: The seed of the global random generators.

    Yields:
        The model as a `VictimModel`.
    """
    check_module("classifier", model)
    with torch.inference_mode(False), torch.enable_grad(), freeze_model(model), fork_rng(seed):
        yield VictimModel(model)


@torch.no_grad()
def is_randomized(model: nn.Module, x: Tensor) -> bool:
    """Return whether the logits of `model` on the images `x` vary by more than rounding."""
    first = model(x[:8])
    return any((model(x[:8]) - first).abs().max() > 1e-5 * first.abs().max() for _ in range(15))


def predict(classifier: nn.Module, x: Tensor, seed: int = 0) -> Tensor:
    """Classify images in eval mode and in batches.

    Args:
        classifier: A module from images to logits.
        x: Images, N × C × H × W floats in [0, 1].
        seed: The seed for a randomized classifier.

    Returns:
        N class indices, on the device of `x`.
    """
    check_images(x)
    with prepare_for_attack(classifier, seed) as victim:
        return victim.predict(x).to(x.device)
