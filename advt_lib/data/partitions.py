"""Mapping of a source's "train", "val" and "test" partitions to a training and a test split."""

import re
from collections.abc import Mapping, Sequence

from advt_lib.data.splits import Dataset, Split

_DEFAULT_TEST_FRACTION = 0.2
_PARTITION_BY_WORD = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}


def parse_partition(name: str) -> tuple[str | None, list[str]]:
    """Find the partition that the name of a file, a directory or an array refers to.

    Args:
        name: A name such as "seg_train" or "x_test".

    Returns:
        "train", "val", "test" or None, and the other words of `name` in lowercase.
    """
    words = re.split(r"[\W_]+", name.lower())
    partitions = [_PARTITION_BY_WORD[word] for word in words if word in _PARTITION_BY_WORD]
    other_words = [word for word in words if word not in _PARTITION_BY_WORD]
    return (partitions[0] if partitions else None), other_words


def merge_partitions[T](items_by_partition: Mapping[str, Sequence[T]]) -> list[list[T]]:
    """Use the last non-empty one of "train", "val" and "test" for testing, and merge the others.

    Args:
        items_by_partition: The items of each partition, such as files. At least one has items.

    Returns:
        `[training items, test items]`, or `[items]` if only one partition has items.
    """
    *training_partitions, last_partition = (
        list(items_by_partition[partition])
        for partition in ("train", "val", "test")
        if items_by_partition.get(partition)
    )
    if not training_partitions:
        return [last_partition]
    return [[item for items in training_partitions for item in items], last_partition]


def create_dataset(
    name: str, classes: Sequence[str], splits: Sequence[Split], test_fraction: float | None
) -> Dataset:
    """Create a dataset, and hold out a test split if the source has none.

    Args:
        name: The name of the dataset.
        classes: The class names, in label order.
        splits: A training and a test split, or a single split.
        test_fraction: The fraction of a single split to hold out, or None for 0.2.

    Returns:
        The dataset.

    Raises:
        ValueError: If there are fewer than two classes, a split would be empty, or `test_fraction`
            is given with two splits.
    """
    if len(classes) < 2:
        raise ValueError(f"{name} has {len(classes)} class, but a classifier requires at least 2.")
    if len(splits) == 1:
        fraction = _DEFAULT_TEST_FRACTION if test_fraction is None else test_fraction
        splits = splits[0].hold_out(fraction)
    elif test_fraction is not None:
        raise ValueError(f"test_share={test_fraction:g} does not apply: {name} has a test split.")
    train, test = splits
    if not len(train) or not len(test):
        raise ValueError(f"{name} would have {len(train)} training and {len(test)} test images.")
    return Dataset(name, tuple(classes), train, test)
