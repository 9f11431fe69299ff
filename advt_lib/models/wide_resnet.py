"""Pre-activation residual networks (He et al., 2016, "Identity mappings")."""

from collections.abc import Callable, Sequence

from torch import Tensor, nn

from advt_lib.core.key_names import declare_key_names

_ActivationFactory = Callable[..., nn.Module]


@declare_key_names("_Block")
class _Block(nn.Module):
    """A residual block that normalizes and activates before each convolution."""

    def __init__(
        self, in_channels: int, out_channels: int, stride: int, activation: _ActivationFactory
    ) -> None:
        super().__init__()
        self.activate = nn.Sequential(nn.BatchNorm2d(in_channels), activation(inplace=True))
        self.residual = nn.Sequential(
            nn.Conv2d(in_channels, out_channels, 3, stride, padding=1, bias=False),
            nn.BatchNorm2d(out_channels),
            activation(inplace=True),
            nn.Conv2d(out_channels, out_channels, 3, padding=1, bias=False),
        )
        self.shortcut = (
            None
            if in_channels == out_channels
            else nn.Conv2d(in_channels, out_channels, 1, stride, bias=False)
        )

    def forward(self, x: Tensor) -> Tensor:
        activated = self.activate(x)
        return self.residual(activated) + (x if self.shortcut is None else self.shortcut(activated))


def _build_network(
    channels: int,
    n_classes: int,
    widths: Sequence[int],
    blocks_per_stage: int,
    activation: _ActivationFactory,
) -> nn.Module:
    """Build a network whose stem has `widths[0]` channels and whose stages have `widths[1:]`."""
    in_channels, *stage_widths = widths
    layers: list[nn.Module] = [nn.Conv2d(channels, in_channels, 3, padding=1, bias=False)]
    for stage_index, out_channels in enumerate(stage_widths):
        for block_index in range(blocks_per_stage):
            stride = 2 if stage_index > 0 and block_index == 0 else 1
            layers.append(_Block(in_channels, out_channels, stride, activation))
            in_channels = out_channels
    head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(in_channels, n_classes)]
    return nn.Sequential(*layers, nn.BatchNorm2d(in_channels), activation(inplace=True), *head)


def build_wide_resnet(depth: int, widen_factor: int, channels: int, n_classes: int) -> nn.Module:
    """Build a wide residual network (Zagoruyko and Komodakis, 2016).

    Args:
        depth: The number of layers, 6n + 4 for n blocks in each stage.
        widen_factor: The multiplier of the stages' 16, 32 and 64 channels.
        channels: The number of input channels, C.
        n_classes: The number of outputs.

    Returns:
        A module from normalized images, N × C × H × W, to logits, N × `n_classes`.
    """
    widths = (16, 16 * widen_factor, 32 * widen_factor, 64 * widen_factor)
    return _build_network(channels, n_classes, widths, (depth - 4) // 6, nn.ReLU)


def build_preact_resnet18(channels: int, n_classes: int) -> nn.Module:
    """Build the ResNet-18 of adversarial training: SiLU and no max-pooling (Gowal et al., 2020).

    Args:
        channels: The number of input channels, C.
        n_classes: The number of outputs.

    Returns:
        A module from normalized images, N × C × H × W, to logits, N × `n_classes`.
    """
    return _build_network(channels, n_classes, (64, 64, 128, 256, 512), 2, nn.SiLU)
