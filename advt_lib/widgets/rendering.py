"""Rendering the explorer's view as HTML. matplotlib would dominate the latency of an update."""

import base64
import html
import io
from collections.abc import Sequence

from PIL import Image
from torch import Tensor

from advt_lib.plots.images import difference
from advt_lib.plots.style import COLORS

_PANEL_SIZE = 140  # In CSS pixels.
_MAX_SINGULAR_VALUE_COUNT = 64
_DECADE_COUNT = 3  # The range of the spectrum's logarithmic axis, in powers of ten.
_IMAGE_TITLES = ("clean", "attacked", "clean, denoised", "attacked, denoised")
_SPECTRUM_COLORS = {"clean": COLORS["clean"], "attacked": COLORS["unaware"]}


def render_text(text: str) -> str:
    """Return HTML that shows `text` verbatim."""
    # These CSS classes stop MathJax from interpreting dollar signs in user-defined names.
    return f'<div class="tex2jax_ignore mathjax_ignore">{html.escape(text)}</div>'


def render_pending_view(previous_view: str) -> str:
    """Return the HTML `previous_view` dimmed, with a message that an attack is running."""
    return f'<div style="opacity:0.3">{previous_view}</div>{render_text("Attacking…")}'


def render_view(
    title: str,
    images: Tensor,
    probabilities: Tensor,
    label: int,
    class_names: Sequence[str],
    spectra: Sequence[Tensor],
    rank: int,
) -> str:
    """Render the images with their predictions, the perturbation, the residual and the spectrum.

    Args:
        title: A description of the attack and the denoiser.
        images: The clean image, the attacked image, and both after denoising, of shape
            4 × C × H × W and in [0, 1].
        probabilities: The classifier's class probabilities for `images`, of shape 4 × classes.
        label: The index of the true class.
        class_names: The name of each class.
        spectra: The singular values of the first unfolding, in descending order, for the clean
            image and for the attacked image.
        rank: The denoiser's first rank, which is shaded in the spectrum.

    Returns:
        The HTML of the view, with the images embedded.
    """
    panels = [
        _render_panel(name, _render_image(image), _format_predictions(row, label, class_names))
        for name, image, row in zip(_IMAGE_TITLES, images, probabilities)
    ]
    clean, attacked, _, attacked_denoised = images
    panels += [
        _render_difference("perturbation", "attacked − clean", attacked, clean),
        _render_difference("residual", "attacked − denoised", attacked, attacked_denoised),
        _render_spectra(spectra, rank),
    ]
    panel_row = f'<div style="display:flex;flex-wrap:wrap;gap:14px">{"".join(panels)}</div>'
    return render_text(f"True class: {class_names[label]}. {title}") + panel_row


def _format_predictions(probabilities: Tensor, label: int, class_names: Sequence[str]) -> list[str]:
    """Return a line for each of the three most probable classes."""
    top = probabilities.topk(min(3, len(probabilities)))
    class_indices = top.indices.tolist()
    lines = []
    for class_index, probability in zip(class_indices, top.values.tolist()):
        if class_index == label:
            symbol = "✓"
        elif class_index == class_indices[0]:
            symbol = "✗"
        else:
            symbol = "·"
        lines.append(f"{symbol} {class_names[class_index][:18]} {probability:.0%}")
    return lines


def _render_panel(title: str, content: str, caption_lines: Sequence[str]) -> str:
    caption = "".join(map(render_text, caption_lines))
    return f'<div style="line-height:1.4"><b>{title}</b><br>{content}{caption}</div>'


def _render_image(image: Tensor) -> str:
    pixels = (image * 255).round().byte().permute(1, 2, 0)
    if pixels.shape[2] != 3:
        pixels = pixels[..., 0]
    buffer = io.BytesIO()
    Image.fromarray(pixels.contiguous().numpy()).save(buffer, "PNG", compress_level=1)
    data_url = f"data:image/png;base64,{base64.b64encode(buffer.getvalue()).decode()}"
    return f'<img src="{data_url}" style="width:{_PANEL_SIZE}px;image-rendering:pixelated">'


def _render_difference(title: str, formula: str, image: Tensor, reference: Tensor) -> str:
    max_difference = float((image - reference).abs().max())
    content = _render_image(difference(image[None], reference[None])[0])
    return _render_panel(title, content, [formula, f"maximum: {255 * max_difference:.1f}/255"])


def _render_spectra(spectra: Sequence[Tensor], rank: int) -> str:
    """Plot the singular values in SVG, relative to the largest one of the clean image."""
    value_count = min(_MAX_SINGULAR_VALUE_COUNT, len(spectra[0]))
    width = 1.6 * _PANEL_SIZE
    max_value = spectra[0][0].clamp_min(1e-12)
    min_ratio = 10**-_DECADE_COUNT
    shaded_width = width * min(1, rank / value_count)
    elements = [f'<rect width="{shaded_width:.0f}" height="100%" fill="#8883"/>']
    for singular_values, color in zip(spectra, _SPECTRUM_COLORS.values()):
        decades = -(singular_values[:value_count] / max_value).clamp(min_ratio, 1).log10()
        points = []
        for index, decade in enumerate(decades.tolist()):
            x = width * (index + 0.5) / value_count
            y = 2 + (_PANEL_SIZE - 4) * decade / _DECADE_COUNT
            points.append(f"{x:.1f},{y:.1f}")
        elements.append(
            f'<polyline points="{" ".join(points)}" fill="none" stroke="{color}" stroke-width="2"/>'
        )
    for line_number, (name, color) in enumerate(_SPECTRUM_COLORS.items(), start=1):
        position = f'x="{width - 4:.0f}" y="{15 * line_number}" text-anchor="end"'
        elements.append(f'<text {position} fill="{color}">{name}</text>')
    attributes = f'width="{width:.0f}" height="{_PANEL_SIZE}" style="outline:1px solid #8886"'
    caption_lines = [
        f"The first {value_count} singular values of the first",
        f"unfolding, from 1 down to {min_ratio:g} (log).",
        "The first rank is shaded.",
    ]
    return _render_panel("spectrum", f"<svg {attributes}>{''.join(elements)}</svg>", caption_lines)
