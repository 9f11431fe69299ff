"""Plots of images and of their perturbations."""

import textwrap
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from torch import Tensor

from advt_lib.plots.style import Plot, apply_style, escape_mathtext


def difference(changed: Tensor, original: Tensor) -> Tensor:
    """Scale the difference between two batches of images to [0, 1] for display.

    Args:
        changed: Images of shape N × C × H × W.
        original: The images to subtract, broadcastable to that shape.

    Returns:
        Images of shape N × C × H × W. No difference is 0.5 (grey), and the difference of largest
        magnitude in each image is 0 (black) or 1 (white).
    """
    delta = changed - original
    return 0.5 + delta / (2 * delta.abs().amax((1, 2, 3), keepdim=True).clamp_min(1e-12))


@apply_style
def image_rows(
    rows: Mapping[str, Tensor], title: str = "", captions: Mapping[str, Sequence[str]] | None = None
) -> Plot:
    """Plot batches of images.

    Args:
        rows: Maps the label of each row to its images, of shape N × C × H × W and in [0, 1].
            Unless C is 3, the mean of the channels is shown in greyscale.
        title: The title of the figure.
        captions: Maps the labels of some rows to a caption for each of their images.

    Returns:
        A figure with a labelled row for each batch.
    """
    wrapped_captions = {
        label: [_wrap_caption(caption) for caption in row_captions]
        for label, row_captions in (captions or {}).items()
    }
    # Without additional height, multi-line captions would shrink the images and overlap.
    extra_line_count = sum(
        max((caption.count("\n") for caption in row_captions), default=0)
        for row_captions in wrapped_captions.values()
    )
    column_count = max(len(images) for images in rows.values())
    height = 0.4 + 1.05 * len(rows) + 0.15 * extra_line_count
    plot = Plot(max(6, 1.3 + 0.9 * column_count), height, title)
    for axes, (label, images) in zip(plot.subplots(len(rows), squeeze=False)[:, 0], rows.items()):
        _draw_image_row(axes, label, images, wrapped_captions.get(label, []))
    return plot


def _wrap_caption(caption: object) -> str:
    return "\n".join(textwrap.fill(line, 12) for line in str(caption).splitlines())


def _draw_image_row(axes: Axes, label: str, images: Tensor, captions: Sequence[str]) -> None:
    pixels = images.detach().cpu().float().clamp(0, 1).permute(0, 2, 3, 1).numpy()  # N × H × W × C
    if pixels.shape[3] != 3:
        pixels = pixels.mean(axis=3, keepdims=True).repeat(3, axis=3)
    width = pixels.shape[2]
    gap = max(1, width // 8)
    padded = np.pad(pixels, ((0, 0), (0, 0), (0, gap), (0, 0)), constant_values=1)
    # One concatenated image renders many times faster than separate axes for each image.
    axes.imshow(np.hstack(list(padded)), interpolation="nearest")
    centers = (np.arange(len(captions)) + 0.5) * (width + gap) - gap / 2
    axes.set_xticks(centers, [escape_mathtext(caption) for caption in captions], fontsize=8)
    axes.set_yticks([])
    axes.set_ylabel(escape_mathtext(label), rotation=0, ha="right", va="center")
    axes.tick_params(pad=0)
    axes.grid(False)
    axes.spines[:].set_visible(False)
