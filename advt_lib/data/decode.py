"""Decoding of image files in mixed formats, modes and sizes to 8-bit pixels of one shape."""

import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps

MAX_PIXELS = 80_000_000  # for one file; just below Pillow's decompression bomb warning
DEFAULT_SIZE = 224  # the side length to which large images are resized
SUPPORTED_SUFFIXES = {
    *(".png", ".jpg", ".jpeg", ".jfif", ".jpe", ".webp", ".bmp", ".gif"),
    *(".tif", ".tiff", ".ppm", ".pgm", ".pbm"),
}
# Files with these suffixes are images too, so they raise an error and are not silently skipped.
UNSUPPORTED_SUFFIXES = {".heic", ".heif", ".avif", ".jxl", ".jp2", ".dcm"}

_MAX_UNRESIZED_SIZE = 256  # images that all have one size are not resized up to this side length
_GRAYSCALE_MODES = ("1", "L", "LA", "I", "I;16", "I;16L", "I;16B", "F")
_TRANSPOSING_ORIENTATIONS = (5, 6, 7, 8)  # the EXIF orientations that swap height and width
# Pillow supports more formats, but decodes some of them by running external programs.
_FORMATS = ("PNG", "JPEG", "WEBP", "BMP", "GIF", "TIFF", "PPM")


class ImageShape(NamedTuple):
    """The shape of one image, (C, H, W)."""

    channels: int
    height: int
    width: int


@contextmanager
def _open_image(file: Path | bytes, name: object) -> Iterator[Image.Image]:
    """Open an image, and convert decoding errors in the `with` block to ones that state `name`."""
    source = io.BytesIO(file) if isinstance(file, bytes) else file
    try:
        with Image.open(source, formats=_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            yield image
    except Image.DecompressionBombError:
        raise ValueError(f"{name} exceeds the limit of {MAX_PIXELS:,} pixels.") from None
    except (OSError, SyntaxError, ValueError, EOFError) as error:
        raise ValueError(
            f"{name} is truncated or corrupt, or is not in a supported format "
            f"({', '.join(_FORMATS)}): {error}"
        ) from None


def read_shape(file: Path | bytes, name: object) -> ImageShape:
    """Read the shape of an image from its header.

    Args:
        file: The path or the content of an image file.
        name: The description of the file in error messages.

    Returns:
        1 or 3 channels, and the height and width after applying the EXIF orientation.

    Raises:
        ValueError: If the header is unreadable, or the image exceeds `MAX_PIXELS`.
    """
    with _open_image(file, name) as image:
        width, height = image.size
        # For TIFF, Pillow's size already includes the orientation.
        if image.format != "TIFF":
            orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
            if orientation in _TRANSPOSING_ORIENTATIONS:
                width, height = height, width
        return ImageShape(1 if image.mode in _GRAYSCALE_MODES else 3, height, width)


def get_common_shape(shapes: Sequence[ImageShape], size: int | None) -> ImageShape:
    """Choose the shape to which all images of a dataset are decoded.

    Args:
        shapes: The shapes of the image files.
        size: The requested side length. If None, small images of one size keep that size, and
            others become squares of the median shorter side, at most `DEFAULT_SIZE`.

    Returns:
        The shape, which has 3 channels unless all images are grayscale.
    """
    channels = max(shape.channels for shape in shapes)
    sizes = [(shape.height, shape.width) for shape in shapes]
    if size is None and len(set(sizes)) == 1 and max(sizes[0]) <= _MAX_UNRESIZED_SIZE:
        return ImageShape(channels, *sizes[0])
    side_length = size or min(DEFAULT_SIZE, int(np.median([min(sides) for sides in sizes])))
    return ImageShape(channels, side_length, side_length)


def decode_image(file: Path | bytes, name: object, shape: ImageShape) -> np.ndarray:
    """Decode an image, apply its EXIF orientation, and composite any transparency over white.

    Args:
        file: The path or the content of an image file.
        name: The description of the file in error messages.
        shape: The output shape. An image of another size is center-cropped and resized.

    Returns:
        uint8 pixels, C × H × W.

    Raises:
        ValueError: If the file is truncated, corrupt or unsupported, or exceeds `MAX_PIXELS`.
    """
    with _open_image(file, name) as original:
        image = ImageOps.exif_transpose(original)
        if image.mode == "F":
            raise ValueError("its pixels are floats of unknown range")
        if image.mode.startswith("I"):  # rescale 16-bit values, which Pillow would clip at 255
            image = Image.fromarray((np.asarray(image) / 257).round().clip(0, 255).astype(np.uint8))
        if image.has_transparency_data:
            background = Image.new("RGBA", image.size, "white")
            image = Image.alpha_composite(background, image.convert("RGBA"))
        image = image.convert("L" if shape.channels == 1 else "RGB")
        if image.size != (shape.width, shape.height):
            image = ImageOps.fit(image, (shape.width, shape.height), Image.Resampling.BICUBIC)
        return np.atleast_3d(np.asarray(image)).transpose(2, 0, 1)
