"""Four architecture families for transfer attacks, small enough to train on a CPU in minutes."""

from torch import nn


def _build_conv_block(
    in_channels: int, out_channels: int, kernel_size: int = 3, stride: int = 1, groups: int = 1
) -> nn.Module:
    convolution = nn.Conv2d(
        in_channels, out_channels, kernel_size, stride, kernel_size // 2, groups=groups, bias=False
    )
    return nn.Sequential(convolution, nn.BatchNorm2d(out_channels), nn.ReLU(inplace=True))


def _add_head(layers: list[nn.Module], in_features: int, n_classes: int) -> nn.Module:
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(in_features, n_classes)
    return nn.Sequential(*layers, *head)


def build_vgg_network(channels: int, n_classes: int, width: int, depth: int) -> nn.Module:
    """Build stages of convolutions separated by max-pooling (Simonyan and Zisserman, 2015).

    Args:
        channels: The number of input channels, C.
        n_classes: The number of outputs.
        width: The number of channels of the stem.
        depth: The number of convolutions in each of the two stages.

    Returns:
        A module from normalized images, N × C × H × W, to logits, N × `n_classes`.
    """
    layers, in_channels = [_build_conv_block(channels, width)], width
    for out_channels in (2 * width, 4 * width):
        layers += [nn.MaxPool2d(2), _build_conv_block(in_channels, out_channels)]
        layers += [_build_conv_block(out_channels, out_channels) for _ in range(depth - 1)]
        in_channels = out_channels
    return _add_head(layers, in_channels, n_classes)


def build_residual_network(channels: int, n_classes: int, width: int, depth: int) -> nn.Module:
    """Build a network of three strided residual blocks (He et al., 2016).

    Args:
        channels: The number of input channels, C.
        n_classes: The number of outputs.
        width: The number of channels of the stem.
        depth: Unused. All factories in `NETWORKS` have the same signature.

    Returns:
        A module from normalized images, N × C × H × W, to logits, N × `n_classes`.
    """
    from torchvision.models.resnet import BasicBlock

    layers, in_channels = [_build_conv_block(channels, width)], width
    for out_channels in (2 * width, 3 * width, 5 * width):
        # Subsample separately: a strided 1 × 1 convolution of fewer than 8 channels crashes
        # oneDNN's backward pass.
        shortcut = nn.Sequential(
            nn.AvgPool2d(1, 2),
            nn.Conv2d(in_channels, out_channels, 1, bias=False),
            nn.BatchNorm2d(out_channels),
        )
        layers.append(BasicBlock(in_channels, out_channels, 2, shortcut))
        in_channels = out_channels
    return _add_head(layers, in_channels, n_classes)


def build_separable_network(channels: int, n_classes: int, width: int, depth: int) -> nn.Module:
    """Build a network of depthwise separable convolutions, as in MobileNet (Howard et al., 2017).

    Args:
        channels: The number of input channels, C.
        n_classes: The number of outputs.
        width: Half the number of channels of the stem.
        depth: The number of separable convolutions in each of the two strided stages.

    Returns:
        A module from normalized images, N × C × H × W, to logits, N × `n_classes`.
    """
    layers, in_channels = [_build_conv_block(channels, 2 * width, stride=2)], 2 * width
    stages = ((3 * width, 1, 1), (6 * width, 2, depth), (10 * width, 2, depth))
    for out_channels, stage_stride, layer_count in stages:
        for layer_index in range(layer_count):
            stride = stage_stride if layer_index == 0 else 1
            depthwise = _build_conv_block(in_channels, in_channels, 3, stride, groups=in_channels)
            pointwise = _build_conv_block(in_channels, out_channels, 1)
            layers += [depthwise, pointwise]
            in_channels = out_channels
    return _add_head(layers, in_channels, n_classes)


def build_dense_network(channels: int, n_classes: int, width: int, depth: int) -> nn.Module:
    """Build a DenseNet of three blocks (Huang et al., 2017).

    Args:
        channels: The number of input channels, C.
        n_classes: The number of outputs.
        width: The number of channels of the stem, and the growth rate.
        depth: The number of layers in the first block. The other two have one more.

    Returns:
        A module from normalized images, N × C × H × W, to logits, N × `n_classes`.
    """
    from torchvision.models import DenseNet

    network = DenseNet(width, (depth, depth + 1, depth + 1), width, 2, num_classes=n_classes)
    network.features.conv0 = nn.Conv2d(channels, width, 3, padding=1, bias=False)
    return network
