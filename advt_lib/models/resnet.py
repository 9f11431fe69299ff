"""torchvision's ResNets, with a stem for small images."""

from torch import nn


def build_resnet(depth: int, channels: int, n_classes: int) -> nn.Module:
    """Build a ResNet (He et al., 2016) whose first convolution is 3 × 3 with stride 1.

    The stem keeps its max-pooling, as in the code of the paper that AdvT reproduces.

    Args:
        depth: The number of layers, such as 18, 34 or 50.
        channels: The number of input channels, C.
        n_classes: The number of outputs.

    Returns:
        A module from normalized images, N × C × H × W, to logits, N × `n_classes`.
    """
    import torchvision

    network = torchvision.models.get_model(f"resnet{depth}", num_classes=n_classes)
    network.conv1 = nn.Conv2d(channels, 64, 3, padding=1, bias=False)
    return network
