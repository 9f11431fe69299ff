"""Datasets from map-style `torch.utils.data.Dataset` objects."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from advt_lib.data.arrays import check_equal_shapes, convert_pixels, encode_labels
from advt_lib.data.options import LoadOptions
from advt_lib.data.partitions import create_dataset
from advt_lib.data.splits import Dataset, create_split

_MODES_CONVERTED_TO_RGB = ("P", "CMYK", "RGBA", "LA", "1")  # Pillow's image modes


@dataclass(frozen=True)
class _TorchDatasetReader:
    """A `PixelReader` that indexes a torch Dataset on demand."""

    source: Any
    size: int | None

    def read_item(self, row: int) -> tuple[np.ndarray, Any]:
        """Return the pixels, C × H × W, and the label of one row."""
        image, label = self.source[int(row)][:2]
        if getattr(image, "mode", None) in _MODES_CONVERTED_TO_RGB:
            image = image.convert("RGB")
        batch = image[None] if isinstance(image, torch.Tensor) else np.asarray(image)[None]
        return convert_pixels(batch, self.size)[0], label

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        if len(rows) == 0:
            pixels, _ = self.read_item(0)  # an empty batch still has an image shape and a dtype
            return np.empty((0, *pixels.shape), pixels.dtype)
        return np.stack([self.read_item(row)[0] for row in rows])


def from_torch_datasets(name: str, sources: Sequence[Any], options: LoadOptions) -> Dataset:
    """Wrap torch Datasets, reading each once to collect its labels and compute its digest.

    Args:
        name: The name of the dataset.
        sources: One Dataset of `(image, label)` items, or one for training and one for testing.
        options: The image size and the test fraction.

    Returns:
        The dataset, which does not keep the images in memory.

    Raises:
        ValueError: If a source is not deterministic, or its images differ in shape.
    """
    readers = [_TorchDatasetReader(source, options.size) for source in sources]
    labels_by_split, digests, shapes = [], [], set()
    for reader in readers:
        row_count = len(reader.source)
        if row_count and not np.array_equal(reader.read_item(0)[0], reader.read_item(0)[0]):
            raise ValueError(
                f"{name} returns different pixels for the same index. Remove its random transforms."
            )
        digest, labels = hashlib.sha256(), []
        for row in range(row_count):
            pixels, label = reader.read_item(row)
            label = np.asarray(label).item()
            labels.append(label)
            digest.update(repr((pixels.shape, label)).encode() + pixels.tobytes())
            shapes.add(pixels.shape)
        labels_by_split.append(labels)
        digests.append(digest.hexdigest())
    check_equal_shapes(name, shapes)
    classes, indices_by_split = encode_labels(labels_by_split, getattr(sources[0], "classes", None))
    splits = list(map(create_split, readers, indices_by_split, digests))
    return create_dataset(name, classes, splits, options.test_share)
