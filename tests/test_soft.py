"""The soft denoiser, compared with an implementation that uses NumPy's SVD."""

import numpy as np
import pytest
import torch
from torch.nn import functional as F

import advt_lib as advt


def denoise_with_numpy_svd(x, noise, patch, stride):
    """Apply the Wiener filter with NumPy's SVD and torch's `unfold` and `fold`."""
    columns = F.unfold(x.double(), patch, stride=stride)
    left, singular_values, right = np.linalg.svd(columns.numpy(), full_matrices=False)
    noise_energy = noise**2 * max(columns.shape[1:])
    shrunk_values = np.maximum(singular_values - noise_energy / singular_values, 0)
    filtered = torch.from_numpy((left * shrunk_values[:, None]) @ right)
    total = F.fold(filtered, x.shape[2:], patch, stride=stride)
    overlap_counts = F.fold(torch.ones_like(columns), x.shape[2:], patch, stride=stride)
    return (total / overlap_counts).clamp(0, 1).float()


@pytest.mark.parametrize(
    ("noise", "patch", "stride"), [(0.1, 4, 1), (0.02, 4, 2), (0.05, 8, 4), (0.001, 2, 2)]
)
def test_output_matches_singular_value_shrinkage(noise, patch, stride, photos):
    actual = advt.SoftDenoiser(noise, patch, stride)(photos)
    expected = denoise_with_numpy_svd(photos, noise, patch, stride)
    torch.testing.assert_close(actual, expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize("patch", [2, 4])
def test_gradient_matches_finite_differences(patch, photos):
    x = (0.25 + photos[:1, :, :6, :6].double() / 2).requires_grad_()
    assert torch.autograd.gradcheck(advt.SoftDenoiser(0.005, patch), x, atol=1e-5)


@pytest.mark.parametrize("pixel_value", [0.0, 0.5, 1.0])
def test_constant_image_has_finite_gradient(pixel_value):
    x = torch.full((2, 3, 16, 16), pixel_value, requires_grad=True)
    denoised = advt.SoftDenoiser(0.1)(x)
    assert (denoised - x).abs().max() < 0.01
    assert torch.autograd.grad(denoised.sum(), x)[0].isfinite().all()


def test_gaussian_noise_is_reduced(photos):
    noise = torch.randn(photos.shape, generator=torch.Generator().manual_seed(0))
    noisy = (photos + 0.15 * noise).clamp(0, 1)
    denoised = advt.SoftDenoiser(0.15, 4, 2)(noisy)
    assert F.mse_loss(denoised, photos) < F.mse_loss(noisy, photos) / 3


def test_loaded_denoiser_gives_same_output(photos, tmp_path):
    denoiser = advt.SoftDenoiser(0.15, 4, 2)
    advt.save_defense(tmp_path / "soft", denoiser)
    assert advt.load_defense(tmp_path / "soft")(photos).equal(denoiser(photos))


def test_empty_batch_gives_empty_output(photos):
    assert advt.SoftDenoiser(0.1)(photos[:0]).shape == (0, 3, 32, 32)


def test_invalid_input_raises(photos):
    with pytest.raises(ValueError, match="noise must"):
        advt.SoftDenoiser(0)
    with pytest.raises(ValueError, match="clamp"):
        advt.SoftDenoiser(0.1)(photos - 1)


@pytest.mark.parametrize(
    ("image_shape", "message"),
    [((3, 3, 8), "patch=4 is larger than the image"), ((3, 5000, 5000), "the limit is")],
)
def test_unsupported_shape_raises(image_shape, message):
    denoiser = advt.SoftDenoiser(0.1)
    denoiser.check_shape((3, 4, 8))
    with pytest.raises(ValueError, match=message):
        denoiser.check_shape(image_shape)
    with pytest.raises(ValueError, match=message):
        denoiser(torch.zeros(0, *image_shape))
