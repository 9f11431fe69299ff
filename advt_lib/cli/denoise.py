"""`advt denoise`: denoise a directory of images."""

import io
import itertools
import math
from collections import Counter
from pathlib import Path

import torch
from PIL import Image
from torch import Tensor, nn

from advt_lib.core.files import write_atomically
from advt_lib.core.images import to_float
from advt_lib.core.progress import create_progress_bar
from advt_lib.data import decode
from advt_lib.data.image_directory import iterate_image_files
from advt_lib.denoisers import TensorDenoiser

_VALUES_PER_BATCH = 1 << 20


def denoise_directory(
    input_directory: Path, output_directory: Path, denoiser: nn.Module, size: int | None
) -> int:
    """Denoise every image of a directory. All headers are checked before any file is written.

    Args:
        input_directory: It is searched at any depth.
        output_directory: Gets a PNG file at each image's relative path. No file is overwritten.
        denoiser: A module from images to images.
        size: If given, the images are first resized and cropped to squares of this side.

    Returns:
        The number of images.
    """
    if not input_directory.is_dir():
        raise FileNotFoundError(f"The directory {input_directory} does not exist.")
    if output_directory.resolve().is_relative_to(input_directory.resolve()):
        raise ValueError(
            f"The output directory {output_directory} must be outside "
            f"the input directory {input_directory}."
        )
    if not (files := list(iterate_image_files(input_directory))):
        raise ValueError(f"{input_directory} contains no images.")
    names = _get_output_names([file.relative_to(input_directory) for file in files])
    pairs_by_shape: dict[decode.ImageShape, list[tuple[Path, Path]]] = {}
    for file, name in zip(files, names):
        if (output_path := output_directory / name).exists():
            raise FileExistsError(f"{output_path} already exists. Choose an empty directory.")
        shape = decode.read_shape(file, file)
        shape = decode.get_common_shape([shape], size) if size else shape
        if shape not in pairs_by_shape:
            _check_shape(denoiser, shape, file)
        pairs_by_shape.setdefault(shape, []).append((file, output_path))
    with create_progress_bar("denoise", len(files)) as bar:
        for shape, pairs in pairs_by_shape.items():
            batch_size = max(1, _VALUES_PER_BATCH // math.prod(shape))
            for batch in itertools.batched(pairs, batch_size, strict=False):
                pixels = [torch.tensor(decode.decode_image(file, file, shape)) for file, _ in batch]
                for image, (_, output_path) in zip(denoiser(to_float(torch.stack(pixels))), batch):
                    write_atomically(output_path, _encode_png(image))
                bar.update(len(batch))
    return len(files)


def _encode_png(image: Tensor) -> bytes:
    pixels, buffer = (image * 255).round().byte().permute(1, 2, 0).squeeze(2), io.BytesIO()
    Image.fromarray(pixels.numpy()).save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()


def _check_shape(denoiser: nn.Module, shape: decode.ImageShape, file: Path) -> None:
    for module in denoiser.modules():
        try:
            if check_shape := getattr(module, "check_shape", None):
                check_shape(shape)
        except ValueError as error:
            hint = " --size resizes the images." if isinstance(module, TensorDenoiser) else ""
            raise ValueError(f"{file}: {error}{hint}") from None


def _get_output_names(files: list[Path]) -> list[Path]:
    """Map a.jpg to a.png, or to a.jpg.png if that would collide on any file system."""
    stem_counts = Counter(str(file.with_suffix("")).casefold() for file in files)
    full_names = {str(file).casefold() for file in files}
    return [
        file.with_suffix(".png")
        if stem_counts[stem := str(file.with_suffix("")).casefold()] == 1 and stem not in full_names
        else file.with_name(f"{file.name}.png")
        for file in files
    ]
