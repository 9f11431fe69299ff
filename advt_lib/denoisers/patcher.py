"""The patcher, which converts images to tensors of patches, and the merger, its inverse."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from advt_lib.core.key_names import declare_key_names
from advt_lib.core.validation import parse_choice, parse_integer

LAYOUTS = ("grid", "stack")
MERGERS = ("mean", "max")
MAX_TENSOR_VALUES = 1 << 28  # For one image in a denoiser: 1 GiB in float32.

# Windows are a strided view of the images, N × C × rows × columns × K (vertical) × K (horizontal).
# Each layout is a permutation of these axes.
_WINDOWS_TO_LAYOUT = {"grid": (0, 2, 3, 1, 4, 5), "stack": (0, 2, 3, 4, 5, 1)}
_LAYOUT_TO_WINDOWS = {"grid": (0, 3, 1, 2, 4, 5), "stack": (0, 5, 1, 2, 3, 4)}


@declare_key_names("Patcher", "patch stride padding dilation layout")
@dataclass(frozen=True)
class Patcher:
    """Cuts images into square patches, and merges patches into images.

    The image is first padded by reflection: by `padding` on all sides, and at the bottom and right
    until the last patch ends at the border.

    Args:
        patch: The side length K of a patch, in pixels.
        stride: The distance between adjacent patches, in pixels. It is at most `patch`.
        padding: The number of reflected pixels on each side.
        dilation: The distance between adjacent pixels of a patch.
        layout: The shape of one image's tensor: rows × columns × C × K × K for "grid", and
            patches × K × K × C for "stack".

    Raises:
        ValueError: If an argument is out of range. The methods also raise it for an image that is
            smaller than a patch, or that has a pixel which no patch covers.
    """

    patch: int = 8
    stride: int = 1
    padding: int = 0
    dilation: int = 1
    layout: str = "grid"

    def __post_init__(self) -> None:
        for name, minimum in (("patch", 1), ("stride", 1), ("padding", 0), ("dilation", 1)):
            object.__setattr__(self, name, parse_integer(name, getattr(self, name), minimum))
        object.__setattr__(self, "layout", parse_choice("layout", self.layout, LAYOUTS))
        if self.stride > self.patch:
            raise ValueError(
                f"stride={self.stride} exceeds patch={self.patch}, which leaves the pixels "
                "between patches uncovered."
            )

    @property
    def span(self) -> int:
        """The side length of a dilated patch in the image, in pixels."""
        return self.dilation * (self.patch - 1) + 1

    def tensor_shape(self, channels: int, height: int, width: int) -> tuple[int, ...]:
        """Compute the shape of one image's tensor.

        Args:
            channels: The number of channels C.
            height: The image height H.
            width: The image width W.

        Returns:
            The shape that `layout` specifies, without a batch axis.
        """
        row_count = _compute_axis_geometry(self, height).patch_count
        column_count = _compute_axis_geometry(self, width).patch_count
        if self.layout == "grid":
            return row_count, column_count, channels, self.patch, self.patch
        return row_count * column_count, self.patch, self.patch, channels

    def cut(self, x: Tensor) -> Tensor:
        """Cut images into patches.

        Args:
            x: The images, N × C × H × W.

        Returns:
            The tensors, N × `tensor_shape(C, H, W)`. They may be a view of `x`.
        """
        for dim in (2, 3):
            source_indices = _compute_axis_geometry(self, x.shape[dim]).source_indices
            if len(source_indices) != x.shape[dim]:
                x = x.index_select(dim, torch.as_tensor(source_indices, device=x.device))
        if self.layout == "stack":
            # Each row of a patch is then contiguous in memory, and is copied three times as fast.
            x = x.contiguous(memory_format=torch.channels_last)
        tensor = _ExtractWindows.apply(x, self).permute(_WINDOWS_TO_LAYOUT[self.layout])
        return tensor.flatten(1, 2) if self.layout == "stack" else tensor

    def merge(self, tensor: Tensor, size: tuple[int, int], how: str = "mean") -> Tensor:
        """Merge patches into images.

        Args:
            tensor: The tensors, N × `tensor_shape(C, H, W)`.
            size: The image size (H, W).
            how: The reduction over overlapping patches, "mean" or "max".

        Returns:
            The images, N × C × H × W.
        """
        vertical = _compute_axis_geometry(self, size[0])
        horizontal = _compute_axis_geometry(self, size[1])
        if self.layout == "stack":
            tensor = tensor.unflatten(1, (vertical.patch_count, horizontal.patch_count))
        windows = tensor.permute(_LAYOUT_TO_WINDOWS[self.layout])
        use_maximum = how != "mean" and parse_choice("value for how", how, MERGERS) == "max"
        rows, columns = (slice(self.padding, self.padding + length) for length in size)
        merged = _MergeWindows.apply(windows, self, use_maximum)[..., rows, columns]
        if use_maximum:
            return merged
        overlap_counts = vertical.overlap_counts[:, None] * horizontal.overlap_counts
        return merged / torch.as_tensor(overlap_counts, dtype=merged.dtype, device=merged.device)


def check_patch_tensor(patcher: Patcher, image_shape: Sequence[int]) -> None:
    """Check that a denoiser can process the patches of an image.

    Args:
        patcher: The denoiser's patcher.
        image_shape: The shape C × H × W.

    Raises:
        ValueError: If the image is smaller than a patch, a pixel is in no patch, or the tensor
            would have more than `MAX_TENSOR_VALUES` values.
    """
    value_count = math.prod(patcher.tensor_shape(*image_shape))
    if value_count > MAX_TENSOR_VALUES:
        raise ValueError(
            f"With patch={patcher.patch} and stride={patcher.stride}, the tensor of one image of "
            f"shape {tuple(image_shape)} would have {value_count:,} values; the limit is "
            f"{MAX_TENSOR_VALUES:,}. Use a larger stride or a smaller patch."
        )


@dataclass(frozen=True)
class _AxisGeometry:
    """The positions of the patches along one image axis."""

    patch_count: int
    source_indices: np.ndarray  # For each pixel of the padded axis, its index in the image.
    overlap_counts: np.ndarray  # For each pixel of the image, the number of patches that cover it.


@lru_cache(maxsize=1024)
def _compute_axis_geometry(patcher: Patcher, size: int) -> _AxisGeometry:
    patch, stride, span = patcher.patch, patcher.stride, patcher.span
    padding, dilation = patcher.padding, patcher.dilation
    padded_size = size + 2 * padding
    if span > padded_size:
        patch_text = f"patch={patch}"
        if dilation > 1:
            patch_text += f" with dilation={dilation} spans {span} pixels and"
        size_text = f"{size} pixels"
        if padding:
            size_text += f" ({padded_size} with padding={padding})"
        raise ValueError(f"{patch_text} is larger than the image, which has a side of {size_text}.")

    patch_count = math.ceil((padded_size - span) / stride) + 1
    end_padding = (patch_count - 1) * stride + span - size - padding
    source_indices = np.pad(np.arange(size), (padding, end_padding), mode="reflect")
    covered_indices = np.add.outer(stride * np.arange(patch_count), dilation * np.arange(patch))
    overlap_counts = np.bincount(covered_indices.ravel())[padding : padding + size]
    if not overlap_counts.all():
        raise ValueError(
            f"patch={patch}, stride={stride}, padding={padding} and dilation={dilation} leave "
            f"pixel {overlap_counts.argmin()} of {size} uncovered. Choose a stride and a dilation "
            "without a common factor, and add padding for the border."
        )
    return _AxisGeometry(patch_count, source_indices, overlap_counts)


def _view_windows(x: Tensor, patcher: Patcher) -> Tensor:
    """Return the windows of padded images, without a copy."""
    windows = x.unfold(2, patcher.span, patcher.stride).unfold(3, patcher.span, patcher.stride)
    return windows[..., :: patcher.dilation, :: patcher.dilation]


def _reduce_windows(windows: Tensor, patcher: Patcher, use_maximum: bool) -> Tensor:
    """Return the padded images that are the sum or the maximum of overlapping windows.

    Reducing vertically and then horizontally takes 2K operations instead of K².
    """
    span, stride, dilation = patcher.span, patcher.stride, patcher.dilation
    initial_value = -torch.inf if use_maximum else 0.0
    for dim in (2, 3):
        # Each pass removes axis 4, the offset within a patch. The output keeps the memory layout
        # of the input, so that each operation accesses long contiguous ranges.
        output_dims = [axis for axis in range(windows.ndim) if axis != 4]
        memory_order = sorted(output_dims, key=windows.stride, reverse=True)
        shape = list(windows.shape)
        shape[dim] = (shape[dim] - 1) * stride + span
        output = windows.new_full([shape[axis] for axis in memory_order], initial_value)
        output = output.permute([memory_order.index(axis) for axis in output_dims])

        output_windows = output.unfold(dim, span, stride)[..., ::dilation].movedim(-1, 4)
        loop_dim = 4 if patcher.patch <= windows.shape[dim] else dim
        for destination, source in zip(output_windows.unbind(loop_dim), windows.unbind(loop_dim)):
            if use_maximum:
                torch.maximum(destination, source, out=destination)
            else:
                destination.add_(source)
        windows = output
    return windows


class _ExtractWindows(torch.autograd.Function):
    """`_view_windows`, with a backward pass that is several times faster than that of `unfold`."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, patcher: Patcher) -> Tensor:
        ctx.patcher = patcher
        return _view_windows(x, patcher)

    @staticmethod
    def backward(ctx: Any, grad_windows: Tensor) -> tuple[Tensor, None]:
        return _reduce_windows(grad_windows, ctx.patcher, use_maximum=False), None


class _MergeWindows(torch.autograd.Function):
    """`_reduce_windows`, with a backward pass."""

    @staticmethod
    def forward(ctx: Any, windows: Tensor, patcher: Patcher, use_maximum: bool) -> Tensor:
        merged = _reduce_windows(windows, patcher, use_maximum)
        ctx.patcher, ctx.use_maximum = patcher, use_maximum
        ctx.is_channels_last = windows.stride(1) == 1
        if use_maximum:
            ctx.save_for_backward(windows, merged)
        return merged

    @staticmethod
    def backward(ctx: Any, grad_merged: Tensor) -> tuple[Tensor, None, None]:
        patcher = ctx.patcher
        if not ctx.use_maximum:
            if ctx.is_channels_last:
                grad_merged = grad_merged.contiguous(memory_format=torch.channels_last)
            return _view_windows(grad_merged, patcher), None, None
        # The gradient is divided equally among the patches that attain the maximum.
        windows, merged = ctx.saved_tensors
        is_maximum = torch.empty_like(windows)
        torch.eq(windows, _view_windows(merged, patcher), out=is_maximum)
        tie_counts = _reduce_windows(is_maximum, patcher, use_maximum=False).clamp_min(1)
        grad_per_patch = torch.empty_like(merged).copy_(grad_merged / tie_counts)
        return is_maximum.mul_(_view_windows(grad_per_patch, patcher)), None, None
