"""Validation and conversion of image batches: N × C × H × W floats in [0, 1]."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

PIXEL_TOLERANCE = 1e-5  # the rounding error by which a pixel may be outside [0, 1]


def check_images(x: Tensor) -> None:
    """Validate a batch of images.

    Args:
        x: The value to validate, expected to be N × C × H × W floats in [0, 1].

    Raises:
        TypeError: If `x` is not a tensor.
        ValueError: If its shape, dtype or pixel values are invalid.
    """
    if not isinstance(x, Tensor):
        raise TypeError(f"Images must be a torch.Tensor, not {type(x).__name__}.")
    if x.ndim != 4:
        hint = " For one image, pass x[None]." if x.ndim == 3 else ""
        raise ValueError(f"Images must have the shape N × C × H × W, not {tuple(x.shape)}.{hint}")
    if x.shape[3] in (1, 3, 4) and min(x.shape[1:3]) > 4:
        raise ValueError(
            f"Images of shape {tuple(x.shape)} have their channels in the last axis. "
            "Pass x.permute(0, 3, 1, 2)."
        )
    if not x.is_floating_point():
        raise ValueError(f"Images must be floats in [0, 1], not {x.dtype}. Divide 0..255 by 255.")
    if x.numel() == 0:
        return
    minimum, maximum = x.detach().amin().item(), x.detach().amax().item()
    if not (math.isfinite(minimum) and math.isfinite(maximum)):
        raise ValueError("The images contain NaN or infinite pixel values.")
    if minimum < -PIXEL_TOLERANCE:
        raise ValueError(
            f"Pixel values must be in [0, 1], but their range is [{minimum:.3g}, {maximum:.3g}]. "
            "If the images are normalized by mean and standard deviation, "
            "move the normalization into the classifier; if you added noise, clamp them."
        )
    if maximum > 1 + PIXEL_TOLERANCE:
        hint = "Divide 0..255 by 255." if maximum > 2 else "Clamp them."
        raise ValueError(
            f"Pixel values must be in [0, 1], but their maximum is {maximum:.6g}. {hint}"
        )


def check_labels(y: Tensor, n_images: int, n_classes: int) -> None:
    """Validate the labels of a batch of images.

    Args:
        y: The value to validate, expected to be N class indices.
        n_images: The number of images, N.
        n_classes: The number of outputs of the classifier.

    Raises:
        ValueError: If `y` is not an integer tensor of length N with values in [0, `n_classes`).
    """
    if not isinstance(y, Tensor) or y.is_floating_point() or y.shape != (n_images,):
        actual = (
            f"{y.dtype} of shape {tuple(y.shape)}" if isinstance(y, Tensor) else type(y).__name__
        )
        raise ValueError(f"Labels must be a tensor of {n_images} class indices, not {actual}.")
    if n_images and not 0 <= int(y.min()) <= int(y.max()) < n_classes:
        raise ValueError(
            f"Labels range from {int(y.min())} to {int(y.max())}, but the classifier has "
            f"{n_classes} classes, indexed from 0."
        )


def to_float(pixels: Tensor) -> Tensor:
    """Convert 8-bit pixels to floats in [0, 1].

    Args:
        pixels: Integers in 0..255 or floats in [0, 1], of any shape.

    Returns:
        A float32 tensor of the same shape, or `pixels` itself if it is floating-point.
    """
    return pixels if pixels.is_floating_point() else pixels.to(torch.float32) / 255


def add_noise(x: Tensor, sigma: float) -> Tensor:
    """Add Gaussian noise from torch's global random generator.

    Args:
        x: Images, N × C × H × W.
        sigma: The standard deviation of the noise.

    Returns:
        The noisy images clamped to [0, 1], or `x` itself if `sigma` is 0.
    """
    if not sigma:
        return x
    return torch.randn(x.shape, dtype=x.dtype, device=x.device).mul_(sigma).add_(x).clamp_(0, 1)


def is_large(image_shape: Sequence[int]) -> bool:
    """Return whether images need other batch sizes and search spaces than CIFAR's.

    Args:
        image_shape: The shape of one image, (C, H, W).

    Returns:
        True if an image has more than 64 × 64 pixels.
    """
    return math.prod(image_shape[1:]) > 64 * 64


def get_batch_size(x: Tensor) -> int:
    """Return the number of images for one forward pass.

    Args:
        x: Images, N × C × H × W.

    Returns:
        AutoAttack's default of 250, or less for large images: 25 at 3 × 224 × 224.
    """
    return max(1, min(250, 25 * 3 * 224 * 224 // math.prod(x.shape[1:])))
