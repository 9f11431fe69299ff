"""Batches of a split's pixels on a device."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from advt_lib.data import Split

_MAX_RESIDENT_VALUES = 1 << 28  # CIFAR has 154 million


class BatchLoader:
    """Keeps a small split on the device, and reads a large one a batch at a time.

    Args:
        split: The images.
        device: The device of the batches.
    """

    def __init__(self, split: Split, device: str) -> None:
        self._split, self.device = split, torch.device(device)
        self.labels = torch.from_numpy(split.labels).to(device)
        is_small = len(split) * math.prod(split.image_shape) <= _MAX_RESIDENT_VALUES
        self._pixels = split.load_pixels()[0].to(device) if is_small else None

    def __len__(self) -> int:
        return len(self._split)

    def iterate_batches(
        self, indices: Tensor, batch_sizes: int | list[int]
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield the pixels and labels at `indices`, a CPU tensor, split by `batch_sizes`."""
        device_indices = indices.to(self.device).split(batch_sizes)
        for on_cpu, on_device in zip(indices.split(batch_sizes), device_indices):
            if self._pixels is None:
                pixels = self._split.take(on_cpu.numpy()).load_pixels()[0].to(self.device)
            else:
                pixels = self._pixels[on_device]
            yield pixels, self.labels[on_device]
