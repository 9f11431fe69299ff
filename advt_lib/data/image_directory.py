"""Datasets from a directory with a subdirectory of image files for each class."""

import functools
import hashlib
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import repeat
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from advt_lib.data import decode
from advt_lib.data.options import LoadOptions
from advt_lib.data.partitions import create_dataset, merge_partitions, parse_partition
from advt_lib.data.splits import Dataset, Split, create_split

_IMAGE_SUFFIXES = decode.SUPPORTED_SUFFIXES | decode.UNSUPPORTED_SUFFIXES


class _ImageFile(NamedTuple):
    class_name: str  # the name of its class directory
    path: Path


@dataclass(frozen=True)
class _ImageFileReader:
    """A `PixelReader` that decodes image files on demand, in several threads."""

    paths: list[str]
    shape: decode.ImageShape

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        pixels = np.empty((len(rows), *self.shape), np.uint8)
        paths = [Path(self.paths[row]) for row in rows]
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            images = pool.map(decode.decode_image, paths, paths, repeat(self.shape))
            for index, image in enumerate(images):
                pixels[index] = image
        return pixels


def load_image_directory(directory: Path, name: str, options: LoadOptions) -> Dataset:
    """Load a dataset from image files, reading only their headers.

    Args:
        directory: Contains class directories (`cats/1.jpg`), or partition directories that
            contain them (`train/cats/1.jpg`).
        name: The name of the dataset.
        options: The image size and the test fraction.

    Returns:
        The dataset, which decodes the files on demand.

    Raises:
        ValueError: If there are no images, a header is unreadable, or the training and the test
            split have no class in common.
    """
    files_by_split = _list_image_files(directory)
    classes, label_by_name = _assign_labels(files_by_split)
    if len(files_by_split) == 2:
        train_labels, test_labels = (
            {label_by_name[file.class_name] for file in files} for files in files_by_split
        )
        if train_labels.isdisjoint(test_labels):
            raise ValueError(
                f"No class of {directory} has both training and test images. Its test split has "
                f"classes such as {files_by_split[1][0].class_name!r}, but requires a subdirectory "
                "for each class, like the training split."
            )

    is_imagenet = len(classes) == 1000 and all(map(_is_wordnet_id, label_by_name))
    if is_imagenet:  # it has too many headers to read, and a conventional size
        side_length = options.size or decode.DEFAULT_SIZE
        shape = decode.ImageShape(3, side_length, side_length)
    else:
        paths = [file.path for files in files_by_split for file in files]
        shapes = [_read_cached_shape(path, _get_size_and_mtime(path)) for path in paths]
        shape = decode.get_common_shape(shapes, options.size)

    test_fraction = options.test_share
    if is_imagenet and len(files_by_split) == 1 and test_fraction is None:
        # A single partition implies a pretrained classifier, which needs no training images.
        test_fraction = 0.5
    splits = [
        _create_file_split(directory, files, label_by_name, shape) for files in files_by_split
    ]
    return create_dataset(name, classes, splits, test_fraction)


def iterate_image_files(directory: Path) -> Iterator[Path]:
    """Iterate recursively over image files, skipping hidden entries and links to ancestors.

    Args:
        directory: The directory to search.

    Yields:
        The paths of the files with an image suffix, in the same order on every platform.
    """
    for name in sorted(os.listdir(directory), key=_normalize_unicode):  # noqa: PTH208
        if _is_hidden(name):
            continue
        path = directory / name
        if path.is_dir():
            is_cycle = path.is_symlink() and directory.resolve().is_relative_to(path.resolve())
            if not is_cycle:
                yield from iterate_image_files(path)
        elif path.suffix.lower() in _IMAGE_SUFFIXES:
            yield path


def _list_image_files(directory: Path) -> list[list[_ImageFile]]:
    """Return the files of the training and the test split, or of a single split."""
    files_by_partition: dict[str, list[_ImageFile]] = defaultdict(list)
    for partition, partition_directory in _find_partition_directories(directory):
        for class_directory in _list_subdirectories(partition_directory):
            class_name = _normalize_unicode(class_directory.name)
            files_by_partition[partition] += [
                _ImageFile(class_name, path) for path in iterate_image_files(class_directory)
            ]
    if not any(files_by_partition.values()):
        raise ValueError(
            f"{directory} contains neither Parquet files nor images in a subdirectory for each "
            "class, such as cats/1.jpg or train/cats/1.jpg."
        )
    return merge_partitions(files_by_partition)


def _find_partition_directories(directory: Path) -> list[tuple[str, Path]]:
    """Return the partition and the path of each directory that contains class directories."""
    partition_directories, other_directories = [], []
    for subdirectory in _list_subdirectories(directory):
        partition, _ = parse_partition(subdirectory.name)
        if partition is None:
            other_directories.append(subdirectory)
        elif children := _list_subdirectories(subdirectory):
            # An extracted archive often repeats its name, as in train/train/cats.
            is_repeated = children == [subdirectory / subdirectory.name]
            partition_directories.append((partition, children[0] if is_repeated else subdirectory))
    if len(partition_directories) < 2 and any(map(_contains_images, other_directories)):
        return [("train", directory)]  # next to car/, train/ is a class and not a partition
    return partition_directories


def _assign_labels(
    files_by_split: Sequence[Sequence[_ImageFile]],
) -> tuple[list[str], dict[str, int]]:
    """Return the class names, and the label for the name of each class directory."""
    names_by_split = [{file.class_name for file in files} for files in files_by_split]
    all_names = sorted(set().union(*names_by_split))
    if all(map(_is_wordnet_id, all_names)):
        from timm.data import ImageNetInfo

        imagenet = ImageNetInfo()
        label_by_id = {wordnet_id: label for label, wordnet_id in enumerate(imagenet.label_names())}
        if set(all_names) <= set(label_by_id):
            descriptions = imagenet.label_descriptions()
            return [description.partition(",")[0] for description in descriptions], label_by_id
    # train/Cat and test/cat are one class, unless a split has both spellings.
    is_case_sensitive = any(
        len({name.casefold() for name in names}) < len(names) for names in names_by_split
    )
    get_key = str if is_case_sensitive else str.casefold
    # The order is reversed so that the training split's spelling takes precedence.
    name_by_key = {get_key(name): name for names in reversed(names_by_split) for name in names}
    classes = sorted(name_by_key.values())  # the label order of torchvision's ImageFolder
    label_by_key = {get_key(name): label for label, name in enumerate(classes)}
    return classes, {name: label_by_key[get_key(name)] for name in all_names}


def _create_file_split(
    directory: Path,
    files: Sequence[_ImageFile],
    label_by_name: Mapping[str, int],
    shape: decode.ImageShape,
) -> Split:
    """Create a split whose digest covers the files' metadata, not their content."""
    labels = np.array([label_by_name[file.class_name] for file in files])
    digest = hashlib.sha256(repr(tuple(shape)).encode())
    for file in files:
        relative_path = file.path.relative_to(directory).as_posix()
        digest.update(ascii((relative_path, _get_size_and_mtime(file.path))).encode())
    digest.update(labels.tobytes())
    reader = _ImageFileReader([str(file.path) for file in files], shape)
    return create_split(reader, labels, digest.hexdigest())


@functools.lru_cache(maxsize=1 << 17)  # each notebook of a run loads the dataset again
def _read_cached_shape(path: Path, size_and_mtime: tuple[int, int]) -> decode.ImageShape:
    """Read an image's shape. `size_and_mtime` only invalidates the cache when the file changes."""
    return decode.read_shape(path, path)


def _get_size_and_mtime(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns


def _list_subdirectories(directory: Path) -> list[Path]:
    paths = (path for path in directory.iterdir() if path.is_dir() and not _is_hidden(path.name))
    return sorted(paths, key=lambda path: _normalize_unicode(path.name))


def _contains_images(directory: Path) -> bool:
    return any(iterate_image_files(directory))


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "__pycache__", "@eaDir")


def _is_wordnet_id(name: str) -> bool:
    return bool(re.fullmatch(r"n\d{8}", name))


def _normalize_unicode(name: str) -> str:
    return unicodedata.normalize("NFC", name)  # macOS stores accented characters decomposed (NFD)
