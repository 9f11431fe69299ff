"""Datasets, their splits, and cross-validation folds."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from advt_lib.core.images import to_float
from advt_lib.core.key_names import declare_key_names
from advt_lib.core.validation import parse_integer
from advt_lib.execution.fingerprint import compute_digest

MAX_VALUES = 1 << 32  # the most pixel values that one call loads: 16 GiB as float32
PixelReader = Callable[[np.ndarray], np.ndarray]  # N row indices → N × C × H × W pixels


@declare_key_names("Split", "digest rows")
@dataclass(frozen=True)
class Split:
    """Labelled images in a fixed order, in which every prefix is class-balanced.

    A split is a view of a source, such as an array or a list of files, and loads pixels on demand.

    Attributes:
        digest: A hash of the source's images and labels, which identifies it in cache keys.
        rows: The index in the source of each image of the split.
        source_labels: The labels of all images of the source.
        read_pixels: A function from N row indices to their pixels, N × C × H × W.
    """

    digest: str
    rows: np.ndarray = field(repr=False)
    source_labels: np.ndarray = field(repr=False, compare=False)
    read_pixels: PixelReader = field(repr=False, compare=False)

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def labels(self) -> np.ndarray:
        """The class index of each image."""
        return self.source_labels[self.rows]

    @property
    def n_classes(self) -> int:
        """The largest label of the source, plus 1."""
        return int(self.source_labels.max()) + 1

    @property
    def image_shape(self) -> tuple[int, ...]:
        """The shape of one image, (C, H, W)."""
        return tuple(self.read_pixels(self.rows[:1]).shape[1:])

    def first(self, n: int | None) -> Split:
        """Select exactly the first `n` images.

        Args:
            n: The number of images, or None for all.

        Returns:
            The shorter split.

        Raises:
            ValueError: If the split has fewer than `n` images.
        """
        if n is not None:
            n = parse_integer("The number of images", n, 0)
            if n > len(self):
                raise ValueError(f"n={n} images were requested, but this split has {len(self)}.")
        return self.at_most(n)

    def at_most(self, n: int | None) -> Split:
        """Select the first `n` images, or all if there are fewer.

        Args:
            n: The maximum number of images, or None for all.

        Returns:
            The shorter split.
        """
        return replace(self, rows=self.rows[:n])

    def take(self, indices: np.ndarray) -> Split:
        """Select images by index.

        Args:
            indices: Indices into this split, not into its source.

        Returns:
            A split of those images in that order, which need not be class-balanced.
        """
        return replace(self, rows=self.rows[indices])

    def load_pixels(self) -> tuple[Tensor, Tensor]:
        """Load all images without converting their dtype.

        Returns:
            The images, N × C × H × W, as uint8 or as floats in [0, 1], and their N labels.

        Raises:
            ValueError: If the images have more than `MAX_VALUES` values.
        """
        if len(self) > 1000 and len(self) * math.prod(self.image_shape) > MAX_VALUES:
            raise ValueError(
                f"{len(self):,} images of shape {self.image_shape} exceed the limit of "
                f"{MAX_VALUES:,} values in memory. Request fewer images, or iterate with batches()."
            )
        return torch.from_numpy(self.read_pixels(self.rows)), torch.from_numpy(self.labels)

    def tensors(self, n: int | None = None) -> tuple[Tensor, Tensor]:
        """Load the first `n` images as floats.

        Args:
            n: The number of images, or None for all.

        Returns:
            The images, N × C × H × W floats in [0, 1], and their N labels.

        Raises:
            ValueError: If the split has fewer than `n` images, or they exceed `MAX_VALUES`.
        """
        pixels, labels = self.first(n).load_pixels()
        return to_float(pixels), labels

    def batches(self, size: int = 256) -> Iterator[tuple[Tensor, Tensor]]:
        """Iterate over the split, loading one batch at a time.

        Args:
            size: The batch size. The last batch may be smaller.

        Yields:
            Images and labels, as `tensors` returns them.
        """
        for start in range(0, len(self), parse_integer("size", size)):
            yield replace(self, rows=self.rows[start : start + size]).tensors()

    def fold(self, fold: int, of: int, stratified: bool = True) -> tuple[Split, Split]:
        """Select one fold of a k-fold cross-validation.

        Args:
            fold: The index of the fold, from 0.
            of: The number of folds, k.
            stratified: Whether each fold preserves the class proportions.

        Returns:
            The training split and the validation split.

        Raises:
            ValueError: Unless 0 ≤ `fold` < `of` ≤ the number of images, and `of` ≥ 2.
        """
        fold, of = parse_integer("fold", fold, 0), parse_integer("The number of folds", of, 2)
        if not fold < of <= len(self):
            raise ValueError(
                f"There is no fold {fold} of {of} in {len(self)} images. Folds are indexed from 0."
            )
        if stratified:
            order = np.argsort(self.labels, kind="stable")
        else:
            order = _create_permutation(len(self), seed=1)
        return self._split_off(order[fold::of])

    def hold_out(self, fraction: float) -> tuple[Split, Split]:
        """Hold out a stratified sample.

        Args:
            fraction: The fraction of each class to hold out, in [0, 1].

        Returns:
            The remaining images and the held-out images.
        """
        order = np.argsort(self.labels, kind="stable")
        # Systematic sampling: select an image whenever the rounded cumulative count increases.
        cumulative_counts = np.floor(np.arange(len(self) + 1) * fraction + 0.5)
        return self._split_off(order[np.diff(cumulative_counts) > 0])

    def _split_off(self, indices: np.ndarray) -> tuple[Split, Split]:
        """Return the images not at `indices` and those at `indices`, each class-balanced."""
        is_held_out = np.isin(np.arange(len(self)), indices)
        remaining, held_out = (
            replace(self, rows=_interleave_classes(self.rows[mask], self.source_labels))
            for mask in (~is_held_out, is_held_out)
        )
        return remaining, held_out


@dataclass(frozen=True)
class Dataset:
    """A training and a test split with the same classes.

    Attributes:
        name: The name of the dataset in tables and file names.
        classes: The class names, in label order.
        train: The training images, from which the folds also take their validation images.
        test: The test images.
    """

    name: str
    classes: tuple[str, ...]
    train: Split
    test: Split

    @property
    def image_shape(self) -> tuple[int, ...]:
        """The shape of one image, (C, H, W)."""
        return self.test.image_shape

    def fold(self, fold: int, of: int = 8, stratified: bool = True) -> tuple[Split, Split]:
        """Select one fold of a k-fold cross-validation of `train`.

        Args:
            fold: The index of the fold, from 0.
            of: The number of folds, k.
            stratified: Whether each fold preserves the class proportions.

        Returns:
            The training split and the validation split.
        """
        return self.train.fold(fold, of, stratified)


def create_split(read_pixels: PixelReader, labels: np.ndarray, digest: str) -> Split:
    """Create a split of all images of a source, in a shuffled and class-balanced order.

    Args:
        read_pixels: A function from row indices to their pixels.
        labels: The class index of each row.
        digest: A hash that changes whenever the source's images or labels change.

    Returns:
        The split.
    """
    labels = np.asarray(labels, dtype=np.int64)
    rows = _interleave_classes(_create_permutation(len(labels), seed=0), labels)
    return Split(digest, rows, labels, read_pixels)


def create_array_split(pixels: np.ndarray, labels: np.ndarray) -> Split:
    """Create a split of images that are in memory.

    Args:
        pixels: N × C × H × W, as uint8 or as floats in [0, 1].
        labels: N class indices.

    Returns:
        The split, in a shuffled and class-balanced order.
    """
    pixels = np.ascontiguousarray(pixels)
    return create_split(pixels.__getitem__, labels, compute_digest([pixels, np.asarray(labels)]))


def _create_permutation(n: int, seed: int) -> np.ndarray:
    # Unlike Generator, RandomState gives the same sequence in every NumPy version.
    return np.random.RandomState(seed).permutation(n)


def _interleave_classes(rows: np.ndarray, source_labels: np.ndarray) -> np.ndarray:
    """Reorder `rows` round-robin over the classes, preserving the order within each class."""
    labels = source_labels[rows]
    index_in_class = pd.Series(labels).groupby(labels).cumcount().to_numpy()
    return rows[np.lexsort((labels, index_in_class))]
