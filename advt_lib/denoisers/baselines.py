"""Standard image filters: the baselines that a denoiser must outperform to justify its cost."""

import io
import math

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional as F

from advt_lib.core.images import check_images
from advt_lib.core.key_names import declare_key_names
from advt_lib.core.validation import parse_integer, parse_number


@declare_key_names("Jpeg")
class Jpeg(nn.Module):
    """Encodes each image as a JPEG and decodes it. It is not differentiable.

    Args:
        quality: The JPEG quality, from 1 to 100.

    Reference:
        Dziugaite et al., "A study of the effect of JPG compression on adversarial images", 2016.
    """

    def __init__(self, quality: int = 50) -> None:
        super().__init__()
        self.quality = parse_integer("quality", quality)
        parse_number("quality", quality, 1, 100)

    def extra_repr(self) -> str:
        """Format the configuration."""
        return f"quality={self.quality}"

    def forward(self, x: Tensor) -> Tensor:
        """Compress images, N × C × H × W in [0, 1], and return them in the same shape."""
        check_images(x)
        # JPEG supports RGB and greyscale. With any other channel count, encode each channel alone.
        is_rgb = x.shape[1] == 3
        images = x.permute(0, 2, 3, 1) if is_rgb else x.flatten(0, 1)
        pixels = (images.detach().float() * 255).round().byte().cpu().contiguous().numpy()
        for image in pixels:
            buffer = io.BytesIO()
            Image.fromarray(image).save(buffer, "JPEG", quality=self.quality)
            image[:] = np.asarray(Image.open(buffer, formats=["JPEG"]))
        decoded = torch.from_numpy(pixels).to(x) / 255
        return decoded.permute(0, 3, 1, 2).contiguous() if is_rgb else decoded.view(x.shape)


@declare_key_names("GaussianBlur")
class GaussianBlur(nn.Module):
    """Convolves with a Gaussian kernel that is truncated at 3 × `sigma`, with replicate padding.

    Args:
        sigma: The standard deviation in pixels, from 0.01 to 100.
    """

    def __init__(self, sigma: float = 1.0) -> None:
        super().__init__()
        self.sigma = parse_number("sigma", sigma, 0.01, 100)

    def extra_repr(self) -> str:
        """Format the configuration."""
        return f"sigma={self.sigma:g}"

    def forward(self, x: Tensor) -> Tensor:
        """Blur images, N × C × H × W in [0, 1], and return them in the same shape."""
        check_images(x)
        radius = math.ceil(3 * self.sigma)
        offsets = torch.arange(-radius, radius + 1, dtype=x.dtype, device=x.device)
        kernel = (-0.5 * (offsets / self.sigma) ** 2).softmax(0).expand(x.shape[1], 1, 1, -1)
        x = F.pad(x, [radius] * 4, mode="replicate")
        for weight in (kernel, kernel.mT):
            x = F.conv2d(x, weight, groups=x.shape[1])
        return x.clamp(0, 1)


@declare_key_names("MedianFilter")
class MedianFilter(nn.Module):
    """Replaces each pixel by the median of a square window around it, with replicate padding.

    Args:
        size: The side length of the window in pixels. It must be odd.

    Reference:
        Xu, Evans and Qi, "Feature Squeezing", NDSS 2018.
    """

    def __init__(self, size: int = 3) -> None:
        super().__init__()
        self.size = parse_integer("size", size)
        if self.size % 2 == 0:
            raise ValueError(f"size must be odd, not {size}.")

    def extra_repr(self) -> str:
        """Format the configuration."""
        return f"size={self.size}"

    def forward(self, x: Tensor) -> Tensor:
        """Filter images, N × C × H × W in [0, 1], and return them in the same shape."""
        check_images(x)
        padded = F.pad(x, [self.size // 2] * 4, mode="replicate")
        return padded.unfold(2, self.size, 1).unfold(3, self.size, 1).flatten(4).median(4).values


@declare_key_names("BitDepth")
class BitDepth(nn.Module):
    """Quantizes each pixel to a lower bit depth. Its gradient is zero.

    Args:
        bits: The number of bits for each channel, from 1 to 16.

    Reference:
        Xu, Evans and Qi, "Feature Squeezing", NDSS 2018.
    """

    def __init__(self, bits: int = 4) -> None:
        super().__init__()
        self.bits = parse_integer("bits", bits)
        parse_number("bits", bits, 1, 16)

    def extra_repr(self) -> str:
        """Format the configuration."""
        return f"bits={self.bits}"

    def forward(self, x: Tensor) -> Tensor:
        """Quantize images, N × C × H × W in [0, 1], and return them in the same shape."""
        check_images(x)
        max_level = 2**self.bits - 1
        return (x * max_level).round() / max_level


# The candidate configurations of each baseline, which are compared on validation images.
BASELINES: dict[str, tuple[nn.Module, ...]] = {
    "jpeg": tuple(map(Jpeg, (3, 5, 10, 15, 20, 25, 30, 35, 40, 50, 60, 70, 80, 90))),
    "blur": tuple(map(GaussianBlur, (0.4, 0.5, 0.6, 0.7, 0.8, 1.0, 1.25, 1.5, 2.0))),
    "median": tuple(map(MedianFilter, (3, 5, 7))),
    "bit-depth": tuple(map(BitDepth, range(1, 7))),
}
