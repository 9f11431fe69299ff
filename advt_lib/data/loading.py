"""`load_dataset`, which dispatches a name, a path or a Python object to its loader."""

import os
from pathlib import Path
from typing import Any

import torch

from advt_lib.core.validation import parse_choice
from advt_lib.data.arrays import from_arrays, load_npz
from advt_lib.data.image_directory import load_image_directory
from advt_lib.data.options import LoadOptions
from advt_lib.data.parquet import find_parquet_files, load_parquet
from advt_lib.data.registry import DATASETS
from advt_lib.data.splits import Dataset
from advt_lib.data.torch_datasets import from_torch_datasets


def load_dataset(
    name: Any = "mnist-5k", *, size: int | None = None, test_share: float | None = None
) -> Dataset:
    """Load a dataset with a training and a test split.

    Args:
        name: One of:
            a key of `DATASETS`;
            the path of a directory with a subdirectory for each class, of Hugging Face Parquet
            files or of an `.npz` file;
            a torch Dataset or `(images, labels)`;
            a pair of either, for training and for testing.
        size: If given, the images are resized and center-cropped to `size` × `size`. By default,
            image files of one size up to 256 × 256 keep that size.
        test_share: The fraction of each class to hold out for testing if the source has no test
            split. The default is 0.2.

    Returns:
        The dataset. Image files are decoded only when their pixels are requested.

    Raises:
        FileNotFoundError: If the path does not exist, or a named dataset cannot be downloaded.
        TypeError: If `name` has none of the types above.
        ValueError: If the name is unknown, or the images or labels are invalid.
    """
    options = LoadOptions(size, test_share)
    if isinstance(name, str | os.PathLike):
        location = locate_dataset(name)
        if isinstance(location, str):
            return DATASETS[location].load(options)
        return _load_path(location, options)
    if isinstance(name, torch.utils.data.Dataset):
        return from_torch_datasets("dataset", [name], options)
    if isinstance(name, tuple | list) and len(name) == 2:
        if all(isinstance(item, torch.utils.data.Dataset) for item in name):
            return from_torch_datasets("dataset", name, options)
        has_test_split = all(isinstance(item, tuple) and len(item) == 2 for item in name)
        return from_arrays("arrays", name if has_test_split else [name], options)
    raise TypeError(
        "A dataset must be a name, a path, a torch Dataset or (images, labels), "
        f"not {type(name).__name__}."
    )


def locate_dataset(source: str | os.PathLike[str]) -> str | Path:
    """Resolve the name or path of a dataset, without loading it.

    Args:
        source: A key of `DATASETS`, or a path. For a string without a directory or a suffix, the
            key takes precedence.

    Returns:
        A key of `DATASETS`, or an absolute path that exists.

    Raises:
        ValueError: If such a string is neither a key nor an existing path.
        FileNotFoundError: If any other path does not exist.
    """
    path = Path(source).expanduser().absolute()
    if isinstance(source, str) and source == Path(source).name and not Path(source).suffix:
        try:
            return parse_choice("dataset", source, DATASETS)
        except ValueError as error:
            if not (source and path.exists()):
                raise ValueError(f"{error} There is also no directory {path}.") from None
    if not path.exists():
        raise FileNotFoundError(f"There is no dataset at {path}.")
    return Path(os.path.normpath(path))


def _load_path(path: Path, options: LoadOptions) -> Dataset:
    name = path.name if path.is_dir() else path.stem
    if name in DATASETS:
        name = f"own-{name}"  # its results must not be mistaken for the registered dataset's
    if find_parquet_files(path):
        return load_parquet(path, name, options)
    if path.is_dir():
        return load_image_directory(path, name, options)
    if path.suffix.lower() == ".npz":
        return load_npz(path, name, options)
    raise ValueError(f"{path} is not a directory, a .parquet file or an .npz file.")
