"""Modules that combine a network with the normalization of its input."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from advt_lib.core.key_names import declare_key_names
from advt_lib.core.state import get_device_and_dtype
from advt_lib.models import zoos
from advt_lib.models.registry import NETWORKS, parse_network_name
from advt_lib.models.small import Whiten


@declare_key_names("Classifier", excluded=("_arguments",))
class Classifier(nn.Module):
    """A named architecture with random initial weights, preceded by input normalization.

    Args:
        name: A key of `NETWORKS`, "timm/<model>" or "torchvision/<model>".
        channels: The number of input channels, C.
        n_classes: The number of outputs.
        width: The base number of feature channels. Only `SCALABLE_NETWORKS` use it.
        depth: The number of layers in a stage. Only `SCALABLE_NETWORKS` use it.

    Attributes:
        mean: The mean of each channel, C × 1 × 1.
        std: The standard deviation of each channel, C × 1 × 1.
        network: The module from normalized images to logits.
    """

    mean: Tensor
    std: Tensor

    def __init__(
        self, name: str, channels: int, n_classes: int, width: int = 32, depth: int = 2
    ) -> None:
        super().__init__()
        name = parse_network_name(name)
        # A defense file stores these arguments to rebuild the classifier.
        self._arguments: list[Any] = [name, channels, n_classes, width, depth]
        if name in NETWORKS:
            network = NETWORKS[name](channels, n_classes, width, depth)
        else:
            network = zoos.build_untrained_model(name, n_classes)
            channels = 3  # these models expect RGB; the normalization broadcasts grayscale input
        self.register_buffer("mean", torch.full((channels, 1, 1), 0.5))
        self.register_buffer("std", torch.full((channels, 1, 1), 0.25))
        self.network = network
        self.network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def calibrate(self, x: Tensor) -> None:
        """Fit the normalization and any whitening layer, in place.

        Args:
            x: A sample of the training images, N × C × H × W in [0, 1].
        """
        self.mean.copy_(x.mean((0, 2, 3)).view(-1, 1, 1))
        self.std.copy_(x.std((0, 2, 3)).clamp_min(1e-3).view(-1, 1, 1))
        for module in self.modules():
            if isinstance(module, Whiten):
                module.calibrate((x - self.mean) / self.std)

    def forward(self, x: Tensor) -> Tensor:
        """Map images `x`, N × C × H × W in [0, 1], to logits, N × `n_classes`."""
        normalized = (x - self.mean) / self.std
        return self.network(normalized.contiguous(memory_format=torch.channels_last))


@declare_key_names("Normalized")
class Normalized(nn.Module):
    """Wraps a network that expects (x − mean) / std as a classifier of images in [0, 1].

    Args:
        network: A module from normalized images, N × C × H × W, to logits.
        mean: The mean on the pixel scale [0, 1]: one number, or one for each channel.
        std: The standard deviation, in the same form.

    Raises:
        ValueError: If `mean` or `std` is outside [0, 1], or `std` contains 0.
    """

    mean: Tensor
    std: Tensor

    def __init__(
        self, network: nn.Module, mean: float | Sequence[float], std: float | Sequence[float]
    ) -> None:
        super().__init__()
        device, dtype = get_device_and_dtype(network)
        for name, argument in {"mean": mean, "std": std}.items():
            values = torch.as_tensor(argument).to(device, dtype).view(-1, 1, 1).clone()
            if not ((values >= 0) & (values <= 1)).all() or (name == "std" and not values.all()):
                interval = "(0, 1]" if name == "std" else "[0, 1]"
                raise ValueError(
                    f"{name} must be in {interval}, not {argument}. Divide values of 0..255 by 255."
                )
            self.register_buffer(name, values)
        self.network = network

    def forward(self, x: Tensor) -> Tensor:
        """Map images `x`, N × C × H × W in [0, 1], to the network's logits."""
        return self.network((x - self.mean) / self.std)
