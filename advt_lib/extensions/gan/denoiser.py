"""The generator of the GAN denoiser. `advt.train_gan` trains it."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from advt_lib.core.images import check_images, get_batch_size
from advt_lib.core.key_names import declare_key_names
from advt_lib.core.validation import parse_integer
from advt_lib.models.small import Whiten

_INPUT_GAIN = 10  # scales a perturbation of a few grey levels above the whitening's variance floor
_OUTPUT_SCALE = 0.05  # the typical magnitude of the residual that the network predicts


@declare_key_names("Details")
class DetailExtractor(Whiten):
    """Whitens 2 × 2 patches, which amplifies faint noise to the level of edges. Keeps the size."""

    def calibrate(self, x: Tensor) -> None:
        """Fit the whitening to the images `x`, N × C × H × W."""
        super().calibrate(_INPUT_GAIN * (x - 0.5))

    def forward(self, x: Tensor) -> Tensor:
        """Map images `x` of N × C × H × W to features of N × 4C × H × W."""
        x = F.pad(_INPUT_GAIN * (x - 0.5), [0, 1, 0, 1], mode="replicate")
        return super().forward(x.contiguous(memory_format=torch.channels_last))


@declare_key_names("GanDenoiser")
class GanDenoiser(nn.Module):
    """Blurs an image, and adds the residual that a network predicts. It takes any image size.

    Args:
        channels: The channels of the images.
        width: The channels of the network's hidden layers.
        depth: Its number of convolutions.
    """

    def __init__(self, channels: int = 3, width: int = 64, depth: int = 5) -> None:
        super().__init__()
        self.channels = parse_integer("channels", channels)
        self.width, self.depth = parse_integer("width", width), parse_integer("depth", depth, 2)
        self.details = DetailExtractor(self.channels)
        # At half the resolution, as in FFDNet (Zhang et al., 2018), it needs a quarter of the work.
        layers = [nn.Conv2d(4 * self.channels, self.width, 3, 2, 1), nn.ReLU(inplace=True)]
        for _ in range(self.depth - 2):
            layers += [nn.Conv2d(self.width, self.width, 3, padding=1), nn.ReLU(inplace=True)]
        output_layer = nn.Conv2d(self.width, 4 * self.channels, 3, padding=1, bias=False)
        nn.init.zeros_(output_layer.weight)
        self.network = nn.Sequential(*layers, output_layer, nn.PixelShuffle(2))
        self.network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def extra_repr(self) -> str:
        """Return the constructor's arguments."""
        return f"channels={self.channels}, width={self.width}, depth={self.depth}"

    def __repr__(self) -> str:
        return f"GanDenoiser({self.extra_repr()})"

    def check_shape(self, image_shape: Sequence[int]) -> None:
        """Raise ValueError unless `image_shape`, C × H × W, has the channels of the training."""
        if image_shape[0] != self.channels:
            raise ValueError(
                f"This denoiser was trained on {self.channels} channels, not on {image_shape[0]}."
            )

    def restore(self, x: Tensor) -> Tensor:
        """Denoise the images `x`, N × C × H × W, without clamping the result."""
        padded = F.pad(x, [1] * 4, mode="replicate")
        blurred = F.avg_pool2d(F.avg_pool2d(padded, 2, 1), 2, 1)
        residual = self.network(self.details(x))[..., : x.shape[2], : x.shape[3]]
        return blurred + _OUTPUT_SCALE * residual

    def forward(self, x: Tensor) -> Tensor:
        """Denoise the images `x`, N × C × H × W in [0, 1]. The result has their shape and dtype."""
        check_images(x)
        self.check_shape(x.shape[1:])
        batches = x.to(self.details.weight).split(get_batch_size(x))
        return torch.cat([self.restore(batch) for batch in batches]).to(x).clamp(0, 1)
