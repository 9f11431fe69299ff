"""Datasets from arrays, tensors and `.npz` files."""

import zipfile
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from advt_lib.core.images import check_images
from advt_lib.data.options import LoadOptions
from advt_lib.data.partitions import create_dataset, merge_partitions, parse_partition
from advt_lib.data.splits import Dataset, create_array_split

_MAX_CLASS_COUNT = 1_000_000
_NPZ_CONTENT_BY_WORD = {
    **dict.fromkeys(("x", "images", "image", "data"), "images"),
    **dict.fromkeys(("y", "labels", "label", "targets"), "labels"),
}


def from_arrays(
    name: str, splits: Sequence[Any], options: LoadOptions, class_names: Any = None
) -> Dataset:
    """Create a dataset from images and labels in memory.

    Args:
        name: The name of the dataset.
        splits: One `(images, labels)` pair, or one for training and one for testing. See
            `convert_pixels` and `encode_labels` for the accepted formats.
        options: The image size and the test fraction.
        class_names: The class names of integer labels. By default, the integers as strings.

    Returns:
        The dataset.

    Raises:
        ValueError: If the images or labels are invalid, or differ in number.
    """
    classes, labels_by_split = encode_labels([labels for _, labels in splits], class_names)
    pixels_by_split = [convert_pixels(images, options.size) for images, _ in splits]
    for pixels, labels in zip(pixels_by_split, labels_by_split):
        if len(pixels) != len(labels):
            raise ValueError(f"{name} has {len(pixels)} images, but {len(labels)} labels.")
    check_equal_shapes(name, [pixels.shape[1:] for pixels in pixels_by_split])
    array_splits = list(map(create_array_split, pixels_by_split, labels_by_split))
    return create_dataset(name, classes, array_splits, options.test_share)


def load_npz(path: Path, name: str, options: LoadOptions) -> Dataset:
    """Load a dataset from an `.npz` file, without unpickling.

    Args:
        path: A file with the arrays `x` and `y`, or `images` and `labels`, or pairs such as
            `x_train` and `y_train`. An optional array `classes` contains the class names.
        name: The name of the dataset.
        options: The image size and the test fraction.

    Returns:
        The dataset.

    Raises:
        ValueError: If the file is truncated or corrupt, or lacks these arrays.
    """
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            arrays = {key.lower(): archive[key] for key in archive.files}
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        raise ValueError(
            f"{path} is truncated or corrupt, or is not an .npz file without object arrays: {error}"
        ) from None
    pair_by_partition: dict[str, dict[str, np.ndarray]] = defaultdict(dict)
    for key, array in arrays.items():
        partition, words = parse_partition(key)
        if len(words) == 1 and words[0] in _NPZ_CONTENT_BY_WORD:
            pair_by_partition[partition or "train"][_NPZ_CONTENT_BY_WORD[words[0]]] = array
    if not pair_by_partition or any(len(pair) != 2 for pair in pair_by_partition.values()):
        raise ValueError(
            f"{path} contains {', '.join(arrays)}. Expected x and y (or images and labels), or "
            "pairs such as x_train, y_train, x_test and y_test."
        )
    pairs_by_split = merge_partitions(
        {partition: [pair] for partition, pair in pair_by_partition.items()}
    )
    splits = [
        (
            np.concatenate([pair["images"] for pair in pairs]),
            np.concatenate([pair["labels"] for pair in pairs]),
        )
        for pairs in pairs_by_split
    ]
    return from_arrays(name, splits, options, arrays.get("classes"))


def convert_pixels(images: Any, size: int | None) -> np.ndarray:
    """Convert images to the layout and the dtypes that a split stores.

    Args:
        images: An array or tensor of shape N × H × W, N × H × W × C or N × C × H × W with 1 or 3
            channels. Its values are integers in 0..255, uint16, or floats in [0, 1].
        size: If not None, the images are resized and center-cropped to `size` × `size`.

    Returns:
        N × C × H × W pixels: float32 in [0, 1] for float and uint16 input, otherwise uint8.

    Raises:
        ValueError: If the shape, the dtype or the value range is invalid.
    """
    x = np.asarray(images.detach().cpu() if isinstance(images, torch.Tensor) else images)
    if x.ndim == 3:
        x = x[:, None]
    elif x.ndim == 4 and x.shape[3] in (1, 3) and x.shape[1] not in (1, 3):
        x = x.transpose(0, 3, 1, 2)
    if x.ndim != 4 or x.shape[1] not in (1, 3) or x.dtype.kind not in "uif":
        raise ValueError(
            "Images must be a numeric array of shape N × H × W, N × H × W × C or N × C × H × W "
            f"with 1 or 3 channels, not {x.dtype} of shape {x.shape}."
        )
    if x.dtype.kind == "f" or x.dtype == np.uint16:
        x = x.astype(np.float32) / (65535 if x.dtype == np.uint16 else 1)
        check_images(torch.from_numpy(x))
    elif x.size and not 0 <= x.min() <= x.max() <= 255:
        raise ValueError(
            f"Integer pixel values must be in 0..255, but their range is {x.min()}..{x.max()}."
        )
    else:
        x = x.astype(np.uint8, copy=False)
    if size and x.shape[2:] != (size, size):
        from torchvision.transforms.v2 import functional as F

        x = F.center_crop(F.resize(torch.tensor(x), [size]), [size, size]).numpy()
    return x


def encode_labels(
    labels_by_split: Sequence[Any], class_names: Any
) -> tuple[list[str], list[np.ndarray]]:
    """Convert labels to class indices that are consistent across splits.

    Args:
        labels_by_split: For each split, N or N × 1 labels, either strings or integers. Strings are
            indexed in sorted order.
        class_names: The class names of integer labels, or None for the integers as strings.

    Returns:
        The class names, and the N class indices of each split.

    Raises:
        ValueError: If the labels have another shape, or are not valid class indices.
    """
    arrays = [np.asarray(y.cpu() if isinstance(y, torch.Tensor) else y) for y in labels_by_split]
    arrays = [y[:, 0] if y.shape[1:] == (1,) else y for y in arrays]
    for y in arrays:
        if y.ndim != 1:
            raise ValueError(
                f"Labels must be one class for each image, not an array of shape {y.shape}."
            )
    all_labels = np.concatenate(arrays)
    if all_labels.dtype.kind in "US":
        classes = np.unique(all_labels.astype(str))
        return classes.tolist(), [np.searchsorted(classes, y.astype(str)) for y in arrays]
    limit = _MAX_CLASS_COUNT if class_names is None else len(class_names)
    is_valid = (all_labels % 1 == 0) & (all_labels >= 0) & (all_labels < limit)
    if not len(all_labels) or not is_valid.all():
        raise ValueError(f"Labels must be strings, or integers from 0 to {limit - 1:,}.")
    if class_names is None:
        class_names = range(int(all_labels.max()) + 1)
    return np.asarray(class_names).astype(str).tolist(), arrays


def check_equal_shapes(name: str, shapes: Iterable[tuple[int, ...]]) -> None:
    """Validate that all images of a dataset have the same shape.

    Args:
        name: The name of the dataset, for the error message.
        shapes: The shapes (C, H, W) that occur in it.

    Raises:
        ValueError: If they differ.
    """
    distinct_shapes = sorted(set(shapes))
    if len(distinct_shapes) > 1:
        raise ValueError(
            f"{name} has images of shapes {distinct_shapes[0]} and {distinct_shapes[-1]}. "
            "Pass size= to resize them; their channel counts must be equal."
        )
