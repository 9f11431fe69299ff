"""The registry of named datasets."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from advt_lib.data.downloads import load_imagenet, load_public_dataset
from advt_lib.data.embedded import load_mnist_5k
from advt_lib.data.options import LoadOptions
from advt_lib.data.splits import Dataset


@dataclass(frozen=True)
class Source:
    """An entry of `DATASETS`.

    Attributes:
        load: The function that loads the dataset.
        kind: "digits", "small" or "large". It selects the profiles' sizes and the default eps.
        flip: Whether a horizontal flip preserves an image's class.
    """

    load: Callable[[LoadOptions], Dataset]
    kind: str
    flip: bool


DATASETS = {
    "mnist-5k": Source(load_mnist_5k, "digits", flip=False),
    "mnist": Source(partial(load_public_dataset, "mnist", "MNIST"), "digits", flip=False),
    "fashion-mnist": Source(
        partial(load_public_dataset, "fashion-mnist", "FashionMNIST"), "small", flip=True
    ),
    "cifar10": Source(partial(load_public_dataset, "cifar10", "CIFAR10"), "small", flip=True),
    "cifar100": Source(partial(load_public_dataset, "cifar100", "CIFAR100"), "small", flip=True),
    "imagenet": Source(load_imagenet, "large", flip=True),
}
