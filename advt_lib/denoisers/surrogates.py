"""Differentiable approximations of denoisers, for the backward pass of an attack."""

import io
import math
from collections.abc import Callable
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional as F

from advt_lib.core.images import get_batch_size
from advt_lib.denoisers.baselines import Jpeg

_RGB_TO_YCBCR = torch.tensor(
    [[0.299, 0.587, 0.114], [-0.168736, -0.331264, 0.5], [0.5, -0.418688, -0.081312]]
)
_FIT_KERNEL_SIZE, _FIT_PIXEL_COUNT = 7, 40_000
_PROBE_COUNT, _WINDOW_SIZE = 24, 5


class DifferentiableJpeg(nn.Module):
    """JPEG with Pillow's quantization tables, 4:2:0 chroma subsampling and cubic rounding.

    Args:
        quality: The JPEG quality, from 1 to 100.

    Reference:
        Shin and Song, "JPEG-resistant Adversarial Images", 2017.
    """

    def __init__(self, quality: int) -> None:
        super().__init__()
        buffer = io.BytesIO()
        Image.new("RGB", (8, 8)).save(buffer, "JPEG", quality=quality)
        image: Any = Image.open(buffer, formats=["JPEG"])
        self.luma_table, self.chroma_table = (
            torch.tensor(image.quantization[index]).view(8, 8) / 255 for index in (0, 1)
        )
        frequencies = torch.arange(8.0)
        self.dct = torch.cos(math.pi / 8 * frequencies[:, None] * (frequencies + 0.5)) / 2
        self.dct[0] /= math.sqrt(2)

    def forward(self, x: Tensor) -> Tensor:
        """Approximate `Jpeg` on images, N × C × H × W in [0, 1]. The result is not clamped."""
        height, width = x.shape[2:]
        x = F.pad(x, [0, -width % 16, 0, -height % 16], mode="replicate") - 128 / 255
        if x.shape[1] != 3:
            x = self._quantize(x, self.luma_table)
        else:
            ycbcr = torch.einsum("oc,nchw->nohw", _RGB_TO_YCBCR.to(x), x)
            luma = self._quantize(ycbcr[:, :1], self.luma_table)
            chroma = self._quantize(F.avg_pool2d(ycbcr[:, 1:], 2), self.chroma_table)
            ycbcr = torch.cat([luma, F.interpolate(chroma, scale_factor=2, mode="bilinear")], 1)
            x = torch.einsum("oc,nchw->nohw", _RGB_TO_YCBCR.inverse().to(x), ycbcr)
        return x[..., :height, :width] + 128 / 255

    def _quantize(self, planes: Tensor, table: Tensor) -> Tensor:
        dct, table = self.dct.to(planes), table.to(planes)
        blocks = planes.unflatten(3, (-1, 8)).unflatten(2, (-1, 8)).transpose(3, 4)
        levels = dct @ blocks @ dct.T / table
        rounded = levels.detach().round()
        blocks = dct.T @ ((rounded + (levels - rounded) ** 3) * table) @ dct
        return blocks.transpose(3, 4).reshape(planes.shape)


# Maps a class of denoisers to the function that builds an instance's differentiable surrogate.
SURROGATES: dict[type, Callable[[Any], nn.Module]] = {
    Jpeg: lambda jpeg: DifferentiableJpeg(jpeg.quality),
}


class LinearSurrogate(nn.Module):
    """Resizes images to a denoiser's output shape, and optionally convolves them.

    Args:
        output_shape: C × H × W.
        weight: A convolution's weight, C × C × K × K, or None for the identity.
    """

    def __init__(self, output_shape: tuple[int, ...], weight: Tensor | None = None) -> None:
        super().__init__()
        self.output_shape, self.weight = tuple(output_shape), weight

    def forward(self, x: Tensor) -> Tensor:
        """Map images, N × C × H × W, to N × `output_shape`."""
        if x.shape[1:] != self.output_shape:
            x = F.interpolate(x.unsqueeze(1), self.output_shape, mode="trilinear").squeeze(1)
        return x if self.weight is None else F.conv2d(x, self.weight.to(x), padding="same")


@torch.no_grad()
def fit_linear_surrogate(
    denoise: Callable[[Tensor], Tensor], x: Tensor, noise_std: float
) -> nn.Module:
    """Fit a 7 × 7 convolution to how a denoiser's output responds to noise, by least squares.

    Args:
        denoise: A function from images to images.
        x: Images, N × C × H × W. A few are repeated, and of many only the first are used.
        noise_std: The standard deviation of the Gaussian noise that is added to them.

    Returns:
        The convolution, as a `LinearSurrogate`.
    """
    image_count = max(2, math.ceil(_FIT_PIXEL_COUNT / x[0, 0].numel()))
    x = x[torch.arange(min(image_count, 256), device=x.device) % len(x)]
    noisy = (x + noise_std * torch.randn_like(x)).clamp(0, 1)
    response = (denoise(noisy) - denoise(x)).nan_to_num(0.0, 0.0, 0.0)
    identity, size = LinearSurrogate(response.shape[1:]), _FIT_KERNEL_SIZE
    patches = F.unfold(identity(noisy - x), size, padding=size // 2).mT.flatten(0, 1)
    gram = (patches.T @ patches).cpu().double()
    gram += (1e-4 * gram.diagonal().mean() + 1e-30) * torch.eye(len(gram))
    correlations = patches.T @ response.flatten(2).mT.flatten(0, 1).to(patches)
    weight = torch.linalg.solve(gram, correlations.cpu().double()).T
    return LinearSurrogate(response.shape[1:], weight.reshape(len(weight), -1, size, size).to(x))


class FiniteDifferenceSurrogate(nn.Module):
    """Corrects a fitted surrogate's gradient at each image by finite differences of the denoiser.

    An edge-preserving filter responds differently at each pixel, which one convolution cannot
    express. Each backward pass therefore probes the denoiser with random signs (Spall, 1992), and
    credits each input pixel with the unexplained change of the output in its neighbourhood.

    Args:
        denoise: A function from images to images of the same shape.
        fitted: The result of `fit_linear_surrogate`. As a control variate, it lowers the variance.
        probe_size: The magnitude of a probe in each pixel.
    """

    def __init__(
        self, denoise: Callable[[Tensor], Tensor], fitted: nn.Module, probe_size: float
    ) -> None:
        super().__init__()
        self.denoise, self.fitted, self.probe_size = denoise, fitted, probe_size

    def forward(self, x: Tensor) -> Tensor:
        """Apply the fitted surrogate to images, N × C × H × W, and attach the correction."""
        return self.fitted(x) + _CorrectGradient.apply(x, self)

    @torch.no_grad()
    def estimate_correction(self, x: Tensor, output_gradient: Tensor) -> Tensor:
        """Estimate the error of the fitted surrogate's gradient at `x`, for `output_gradient`."""
        signs = torch.randn(_PROBE_COUNT, *x.shape, dtype=x.dtype, device=x.device).sign()
        probes = (x + self.probe_size * signs).clamp(0, 1).flatten(0, 1)
        outputs = torch.cat([self.denoise(batch) for batch in probes.split(get_batch_size(x))])
        residuals = (outputs - self.fitted(probes)).view_as(signs)
        changes = ((residuals - residuals.mean(0)) * output_gradient).sum(2)
        local_changes = F.avg_pool2d(
            changes, _WINDOW_SIZE, 1, _WINDOW_SIZE // 2, divisor_override=1
        )
        return (signs * local_changes[:, :, None]).mean(0) / self.probe_size


class _CorrectGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, surrogate: FiniteDifferenceSurrogate) -> Tensor:
        ctx.x, ctx.surrogate = x.detach().clone(), surrogate
        return torch.zeros_like(x)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return ctx.surrogate.estimate_correction(ctx.x, grad), None
