"""Datasets from Parquet files in the layout of Hugging Face image datasets."""

import functools
import hashlib
import json
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from advt_lib.data import decode
from advt_lib.data.options import LoadOptions
from advt_lib.data.partitions import create_dataset, merge_partitions, parse_partition
from advt_lib.data.splits import Dataset, Split, create_split

# A partition of at most this file size stays in memory, and so is sent to a cluster's nodes.
_MAX_IN_MEMORY_BYTES = 1 << 28
_SHAPE_SAMPLE_SIZE = 256  # the number of images of each shard from which the shape is inferred


@dataclass(frozen=True)
class _Shard:
    """One Parquet file."""

    path: Path
    image_column: str
    classes: tuple[str, ...]
    labels: np.ndarray
    row_group_starts: np.ndarray  # the index of the first row of each row group
    sample_shapes: list[decode.ImageShape]
    in_memory_images: pa.Array | None = None  # the encoded images, or None to read on demand

    def read_encoded_images(self, rows: np.ndarray) -> Iterator[tuple[int, bytes]]:
        """Yield (index into `rows`, encoded image), reading only the row groups of `rows`."""
        if self.in_memory_images is not None:
            yield from enumerate(self.in_memory_images.take(rows).to_pylist())
            return
        groups = np.searchsorted(self.row_group_starts, rows, "right") - 1
        with _open_parquet_file(self.path) as file:
            for group in np.unique(groups):
                (indices,) = (groups == group).nonzero()
                table = file.read_row_group(group, [self.image_column])
                images = _get_encoded_images(table, self.image_column)
                rows_in_group = rows[indices] - self.row_group_starts[group]
                yield from zip(indices, images.take(rows_in_group).to_pylist())


@dataclass(frozen=True)
class _ParquetReader:
    """A `PixelReader` that decodes the images of consecutive shards on demand."""

    shards: list[_Shard]
    shape: decode.ImageShape

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        pixels = np.empty((len(rows), *self.shape), np.uint8)
        start = 0
        for shard in self.shards:
            stop = start + len(shard.labels)
            (output_indices,) = ((start <= rows) & (rows < stop)).nonzero()
            shard_rows = rows[output_indices] - start
            for index, encoded in shard.read_encoded_images(shard_rows):
                name = _RowDescription(shard_rows[index], shard.path)
                pixels[output_indices[index]] = decode.decode_image(
                    encoded or b"", name, self.shape
                )
            start = stop
        return pixels


@dataclass
class _RowDescription:
    """The name of an image in error messages, formatted only if there is an error."""

    row: int
    path: Path

    def __str__(self) -> str:
        return f"The image in row {self.row} of {self.path}"


def find_parquet_files(path: Path) -> list[Path]:
    """Find the Parquet files of a dataset.

    Args:
        path: A file, or a directory that is searched to two levels of subdirectories, as in the
            layout of the Hugging Face Hub.

    Returns:
        The sorted paths, without hidden ones. The list is empty if there are none.
    """
    if path.is_file():
        return [path] if path.suffix.lower() == ".parquet" else []
    return sorted(
        file
        for pattern in ("*.parquet", "*/*.parquet", "*/*/*.parquet")
        for file in path.glob(pattern)
        if not any(part.startswith(".") for part in file.relative_to(path).parts)
    )


def load_parquet(path: Path, name: str, options: LoadOptions) -> Dataset:
    """Load a dataset from Parquet files with an Image column and a ClassLabel column.

    Args:
        path: A file, or a directory of files such as `train-00000-of-00002.parquet`.
        name: The name of the dataset.
        options: The image size and the test fraction.

    Returns:
        The dataset, which decodes the images on demand.

    Raises:
        FileNotFoundError: If the file names show that a shard is missing.
        ValueError: If a file is truncated or corrupt, or the labels are missing or inconsistent.
    """
    files_by_partition = defaultdict(list)
    for file in find_parquet_files(path):
        partition, _ = parse_partition(f"{file.name} {file.parent.name}")
        files_by_partition[partition or "train"].append(file)
    shards_by_partition = {}
    for partition, files in files_by_partition.items():
        if path.is_dir():
            _check_shard_count(path, partition, files)
        shards_by_partition[partition] = _read_labelled_shards(files)

    all_shards = [shard for shards in shards_by_partition.values() for shard in shards]
    if not all_shards:
        raise ValueError(f"{path} contains no labelled images.")
    classes = all_shards[0].classes
    for shard in all_shards:
        if shard.classes != classes:
            raise ValueError(f"{shard.path} and {all_shards[0].path} have different classes.")
        if not 0 <= shard.labels.min() <= shard.labels.max() < len(classes):
            raise ValueError(
                f"{shard.path} has labels that are missing or not in 0..{len(classes) - 1}."
            )

    sample_shapes = [shape for shard in all_shards for shape in shard.sample_shapes]
    shape = decode.get_common_shape(sample_shapes, options.size)
    splits = [
        _create_shard_split(shards, shape) for shards in merge_partitions(shards_by_partition)
    ]
    return create_dataset(name, classes, splits, options.test_share)


def _check_shard_count(directory: Path, partition: str, files: list[Path]) -> None:
    match = re.search(r"-of-(\d+)", files[0].name)
    if match and int(match[1]) != len(files):
        raise FileNotFoundError(
            f"{directory} contains {len(files)} {partition} shards, not {int(match[1])}."
        )


def _read_labelled_shards(files: list[Path]) -> list[_Shard]:
    keep_in_memory = sum(file.stat().st_size for file in files) <= _MAX_IN_MEMORY_BYTES
    shards = [
        _read_shard(file, file.stat().st_size, file.stat().st_mtime_ns, keep_in_memory)
        for file in files
    ]
    # On the Hugging Face Hub, test images whose labels are withheld have the label -1.
    return [shard for shard in shards if (shard.labels >= 0).any()]


def _create_shard_split(shards: list[_Shard], shape: decode.ImageShape) -> Split:
    digest = _hash_files(tuple((shard.path, shard.path.stat().st_mtime_ns) for shard in shards))
    if {sample for shard in shards for sample in shard.sample_shapes} != {shape}:
        # Converted images also depend on the output shape. This text is part of stored cache keys.
        digest += f"Shape(channels={shape.channels}, height={shape.height}, width={shape.width})"
    labels = np.concatenate([shard.labels for shard in shards])
    return create_split(_ParquetReader(shards, shape), labels, digest)


@contextmanager
def _open_parquet_file(path: Path) -> Iterator[pq.ParquetFile]:
    """Open a file, and convert read errors in the `with` block to ones that state `path`."""
    try:
        with pq.ParquetFile(path) as file:
            yield file
    except (pa.ArrowException, OSError, KeyError, StopIteration) as error:
        raise ValueError(
            f"{path} is truncated or corrupt, or is not Hugging Face Parquet with an Image column "
            f"and a ClassLabel column: {error!r}"
        ) from None


def _get_encoded_images(table: pa.Table, image_column: str) -> pa.Array:
    return table.flatten()[f"{image_column}.bytes"].cast(pa.large_binary()).combine_chunks()


def _find_label_column(file: pq.ParquetFile) -> tuple[str, tuple[str, ...]]:
    """Return the column "label", or else the one with the most classes, and its class names."""
    features = json.loads((file.schema_arrow.metadata or {})[b"huggingface"])["info"]["features"]
    classes_by_column = {
        column: feature["names"] for column, feature in features.items() if "names" in feature
    }
    label_column = "label"
    if classes_by_column and label_column not in classes_by_column:
        label_column = max(classes_by_column, key=lambda column: len(classes_by_column[column]))
    return label_column, tuple(classes_by_column[label_column])


@functools.lru_cache(maxsize=32)  # the notebooks of a run share one copy
def _read_shard(path: Path, file_size: int, mtime_ns: int, keep_in_memory: bool) -> _Shard:
    """Read a shard. `file_size` and `mtime_ns` only invalidate the cache when the file changes."""
    with _open_parquet_file(path) as file:
        label_column, classes = _find_label_column(file)
        bytes_column = next(column.path for column in file.schema if column.name == "bytes")
        image_column = bytes_column.removesuffix(".bytes")
        labels = file.read([label_column])[label_column].fill_null(-1).to_numpy()
        row_counts = [file.metadata.row_group(i).num_rows for i in range(file.num_row_groups)]
        columns = [image_column]
        images = _get_encoded_images(
            file.read(columns) if keep_in_memory else file.read_row_group(0, columns), image_column
        )
    sample_shapes = [
        decode.read_shape(encoded or b"", _RowDescription(row, path))
        for row, encoded in enumerate(images[:_SHAPE_SAMPLE_SIZE].to_pylist())
    ]
    pa.default_memory_pool().release_unused()
    return _Shard(
        path,
        image_column,
        classes,
        labels,
        row_group_starts=np.cumsum([0, *row_counts[:-1]]),
        sample_shapes=sample_shapes,
        in_memory_images=images if keep_in_memory else None,
    )


@functools.lru_cache(maxsize=32)
def _hash_files(paths_and_mtimes: tuple[tuple[Path, int], ...]) -> str:
    """Hash the files' content. The modification times only invalidate the cache."""
    digest = hashlib.sha256()
    for path, _ in paths_and_mtimes:
        with path.open("rb") as file:
            hashlib.file_digest(file, lambda: digest)
    return digest.hexdigest()
