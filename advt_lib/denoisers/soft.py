"""A denoiser for Gaussian noise, which shrinks singular values instead of truncating them."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from advt_lib.core.images import check_images
from advt_lib.core.key_names import declare_key_names
from advt_lib.core.validation import parse_number
from advt_lib.decompositions.eigen import compute_eigenpairs
from advt_lib.denoisers.chunks import map_chunks
from advt_lib.denoisers.patcher import Patcher, check_patch_tensor


@declare_key_names("SoftDenoiser")
class SoftDenoiser(nn.Module):
    """Applies a Wiener filter to the matrix of each image's patches.

    Each singular value s becomes max(s − f / s, 0). Here f is the energy that the noise adds to
    each component: `noise`² times the longer side of the matrix. Overlapping patches are averaged.

    Args:
        noise: The standard deviation of the noise, from 0.0001 to 1.
        patch: The side length of a patch, in pixels.
        stride: The distance between adjacent patches, in pixels.

    Raises:
        ValueError: If an argument is out of range.
    """

    def __init__(self, noise: float, patch: int = 4, stride: int = 1) -> None:
        super().__init__()
        self.noise = parse_number("noise", noise, 1e-4, 1)
        self.patcher = Patcher(patch, stride, layout="stack")
        self.patch, self.stride = self.patcher.patch, self.patcher.stride

    def extra_repr(self) -> str:
        """Format the configuration."""
        return f"noise={self.noise:g}, patch={self.patch}, stride={self.stride}"

    def check_shape(self, image_shape: Sequence[int]) -> None:
        """Check that this denoiser can process images of a shape.

        Args:
            image_shape: The shape C × H × W.

        Raises:
            ValueError: If the image is smaller than a patch, or its tensor is too large.
        """
        check_patch_tensor(self.patcher, image_shape)

    def forward(self, x: Tensor) -> Tensor:
        """Denoise images.

        Args:
            x: The images, N × C × H × W in [0, 1].

        Returns:
            The denoised images in [0, 1], with the shape, dtype and device of `x`.
        """
        check_images(x)
        if x.is_mps:  # Apple's GPUs have neither float64 nor an eigensolver.
            return self.forward(x.cpu()).to(x.device)
        self.check_shape(x.shape[1:])
        if len(x) == 0:
            return x.clone()
        value_count = math.prod(self.patcher.tensor_shape(*x.shape[1:]))
        return map_chunks(self._denoise_chunk, x, value_count, value_count)

    def _denoise_chunk(self, x: Tensor) -> Tensor:
        """Denoise one chunk of validated images."""
        patches = self.patcher.cut(x if x.dtype == torch.float64 else x.float())
        matrix = patches.flatten(2)
        is_tall = matrix.shape[1] > matrix.shape[2]
        wide_matrix = matrix.mT if is_tall else matrix
        noise_energy = self.noise**2 * wide_matrix.shape[2]
        gain = _WienerGain.apply(wide_matrix @ wide_matrix.mT, noise_energy)
        patches = (matrix @ gain if is_tall else gain @ matrix).view(patches.shape)
        return self.patcher.merge(patches, (x.shape[2], x.shape[3]), "mean").clamp(0, 1).to(x)


class _WienerGain(torch.autograd.Function):
    """Maps each eigenvalue λ of a Gram matrix to 1 − f / max(λ, f), where f is `noise_energy`.

    The gradient uses divided differences (the Daleckii-Krein formula), which remain finite where
    eigenvalues coincide.
    """

    @staticmethod
    def forward(ctx: Any, gram: Tensor, noise_energy: float) -> Tensor:
        eigenvalues, eigenvectors = compute_eigenpairs(gram)
        ctx.save_for_backward(eigenvalues, eigenvectors)
        ctx.noise_energy = noise_energy
        gains = 1 - noise_energy / eigenvalues.clamp_min(noise_energy)
        return (eigenvectors * gains[:, None]) @ eigenvectors.mT

    @staticmethod
    def backward(ctx: Any, grad_gain: Tensor) -> tuple[Tensor, None]:
        eigenvalues, eigenvectors = ctx.saved_tensors
        clamped = eigenvalues.clamp_min(ctx.noise_energy)
        gaps = eigenvalues[:, :, None] - eigenvalues[:, None]
        clamped_gaps = clamped[:, :, None] - clamped[:, None]
        is_above_noise = (eigenvalues > ctx.noise_energy)[:, None]
        slopes = torch.where(gaps != 0, clamped_gaps / gaps, is_above_noise)
        slopes = slopes * ctx.noise_energy / (clamped[:, :, None] * clamped[:, None])
        grad_in_eigenbasis = slopes * (eigenvectors.mT @ grad_gain @ eigenvectors)
        return eigenvectors @ grad_in_eigenbasis @ eigenvectors.mT, None
