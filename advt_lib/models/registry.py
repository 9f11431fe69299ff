"""The registry of network architectures."""

import re
from collections.abc import Callable

from torch import nn

from advt_lib.core.validation import parse_choice
from advt_lib.models import compact, zoos
from advt_lib.models.resnet import build_resnet
from advt_lib.models.small import build_small_network
from advt_lib.models.wide_resnet import build_preact_resnet18, build_wide_resnet

# Each factory is called with (channels, n_classes, width, depth). Only those of SCALABLE_NETWORKS
# use width and depth.
SCALABLE_NETWORKS: dict[str, Callable[..., nn.Module]] = {
    "small": build_small_network,
    "vgg": compact.build_vgg_network,
    "residual": compact.build_residual_network,
    "separable": compact.build_separable_network,
    "dense": compact.build_dense_network,
}
NETWORKS: dict[str, Callable[..., nn.Module]] = {
    **SCALABLE_NETWORKS,
    "resnet18": lambda channels, n_classes, *_: build_resnet(18, channels, n_classes),
    "resnet34": lambda channels, n_classes, *_: build_resnet(34, channels, n_classes),
    "resnet50": lambda channels, n_classes, *_: build_resnet(50, channels, n_classes),
    "preact-resnet18": lambda channels, n_classes, *_: build_preact_resnet18(channels, n_classes),
    "wrn-28-10": lambda channels, n_classes, *_: build_wide_resnet(28, 10, channels, n_classes),
}


def parse_network_name(name: object) -> str:
    """Convert the name of an architecture to its canonical spelling.

    Args:
        name: A key of `NETWORKS`, "timm/<model>" or "torchvision/<model>".

    Returns:
        The name as the registry or the model zoo spells it.

    Raises:
        ValueError: If there is no such architecture.
    """
    if re.fullmatch(r"(timm|torchvision)/[\w.]+", str(name)):
        return zoos.parse_model_name(str(name))
    try:
        return parse_choice("classifier", name, NETWORKS)
    except ValueError as error:
        raise ValueError(f"{error} timm/<model> and torchvision/<model> are also valid.") from None
