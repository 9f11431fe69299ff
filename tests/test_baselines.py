"""The baseline filters, compared with SciPy and Pillow."""

import io

import numpy as np
import pytest
import torch
from PIL import Image
from scipy import ndimage

import advt_lib as advt


def test_gaussian_blur_matches_scipy(photos):
    expected = ndimage.gaussian_filter(photos.numpy(), (0, 0, 1, 1), mode="nearest", truncate=3)
    assert np.allclose(advt.GaussianBlur(1)(photos), expected, atol=1e-5)


def test_median_filter_matches_scipy(photos):
    expected = ndimage.median_filter(photos.numpy(), (1, 1, 5, 5), mode="nearest")
    assert np.array_equal(advt.MedianFilter(5)(photos), expected)


def test_even_median_filter_size_raises():
    with pytest.raises(ValueError, match="size must be odd, not 4"):
        advt.MedianFilter(4)


@pytest.mark.parametrize("channel_count", [1, 3])
def test_jpeg_matches_pillow(channel_count, photos):
    x, buffer = photos[:, :channel_count, :, :20], io.BytesIO()
    pixels = (x[3] * 255).round().byte().permute(1, 2, 0).squeeze(2).numpy()
    Image.fromarray(pixels).save(buffer, "JPEG", quality=30)
    expected = torch.tensor(np.atleast_3d(Image.open(buffer))).permute(2, 0, 1) / 255
    assert advt.Jpeg(30)(x)[3].equal(expected)


def test_bit_depth_rounds_to_nearest_level():
    x = torch.tensor([0.1, 0.2, 0.6, 0.9]).view(1, 1, 2, 2)
    assert (3 * advt.BitDepth(2)(x)).flatten().tolist() == [0, 1, 2, 3]
