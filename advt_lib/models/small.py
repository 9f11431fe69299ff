"""A small convolutional network that trains quickly on a CPU."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from advt_lib.core.key_names import declare_key_names

_WHITENING_EPSILON = 1e-2  # added to each variance, to bound the gain of low-variance directions


@declare_key_names("Whiten")
class Whiten(nn.Module):
    """A fixed convolution that applies ZCA whitening to each 2 × 2 patch.

    With it, training reaches the same accuracy in far fewer steps (Jordan, 2024).

    Args:
        channels: The number of input channels, C.

    Attributes:
        weight: The kernel, 4C × C × 2 × 2. It is the identity until `calibrate` is called.
    """

    weight: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.register_buffer("weight", torch.eye(4 * channels).view(-1, channels, 2, 2))

    def calibrate(self, normalized: Tensor) -> None:
        """Fit the kernel to the second moments of the patches, in place.

        Args:
            normalized: A sample of normalized images, N × C × H × W.
        """
        patches = F.unfold(normalized.cpu(), 2).transpose(0, 1).flatten(1).double()
        variances, eigenvectors = torch.linalg.eigh(patches @ patches.T / patches.shape[1])
        # In the symmetric (ZCA) form, the arbitrary signs of the eigenvectors cancel.
        matrix = (eigenvectors / (variances + _WHITENING_EPSILON).sqrt()) @ eigenvectors.T
        self.weight.copy_(matrix.view(self.weight.shape))

    def forward(self, x: Tensor) -> Tensor:
        """Map `x`, N × C × H × W, to whitened patches, N × 4C × (H − 1) × (W − 1)."""
        return F.conv2d(x, self.weight)


def _build_conv_layers(in_channels: int, out_channels: int, pool: bool) -> list[nn.Module]:
    convolution = nn.Conv2d(in_channels, out_channels, 3, padding=1, bias=False)
    nn.init.dirac_(convolution.weight.data[:in_channels])  # identity initialization
    # Pooling before the normalization and the activation reduces their input to a quarter.
    pooling = [nn.MaxPool2d(2)] if pool else []
    return [convolution, *pooling, nn.BatchNorm2d(out_channels), nn.ReLU(inplace=True)]


def build_small_network(channels: int, n_classes: int, width: int, depth: int) -> nn.Module:
    """Build a whitening layer followed by three convolutional stages.

    Reference: Jordan (2024), "94% on CIFAR-10 in 3.29 seconds on a single GPU" (airbench).

    Args:
        channels: The number of input channels, C.
        n_classes: The number of outputs.
        width: The number of channels of the first stage. The others have 2 and 4 times as many.
        depth: The number of convolutions in each stage.

    Returns:
        A module from normalized images, N × C × H × W, to logits, N × `n_classes`.
    """
    layers: list[nn.Module] = [Whiten(channels)]
    in_channels = 4 * channels
    for out_channels in (width, 2 * width, 4 * width):
        for layer_index in range(depth):
            layers += _build_conv_layers(in_channels, out_channels, pool=layer_index == 0)
            in_channels = out_channels
    return nn.Sequential(
        *layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(in_channels, n_classes)
    )
