"""Random crops and flips of a whole batch at once."""

import torch
from torch import Tensor
from torch.nn import functional as F


def sample_offsets(batch_sizes: list[int], shift: int, generator: torch.Generator) -> Tensor:
    """Sample the crop offsets of an epoch.

    Args:
        batch_sizes: The size of each batch.
        shift: The maximum translation in pixels.
        generator: The source of randomness.

    Returns:
        sum(batch_sizes) × 2: the top and left offset of each crop, from 0 to 2 × shift.
    """
    draws = [torch.randint(2 * shift + 1, (2, size), generator=generator) for size in batch_sizes]
    return torch.cat([offsets.T for offsets in draws])


def crop_and_flip(pixels: Tensor, shift: int, offsets: Tensor, is_flipped: Tensor) -> Tensor:
    """Translate images with zero padding, and flip some horizontally.

    Args:
        pixels: N × C × H × W.
        shift: The padding in pixels.
        offsets: N × 2, from `sample_offsets`.
        is_flipped: N flags.

    Returns:
        The augmented images, N × C × H × W.
    """
    count, _, height, width = pixels.shape
    windows = F.pad(pixels, [shift] * 4).unfold(2, height, 1).unfold(3, width, 1)
    crops = windows[torch.arange(count, device=pixels.device), :, offsets[:, 0], offsets[:, 1]]
    return torch.where(is_flipped.view(count, 1, 1, 1), crops.flip(3), crops)
