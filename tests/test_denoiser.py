"""The tensor denoiser: agreement with TensorLy, gradients, rank selection, chunks and errors."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import tensorly as tl
import tensorly.random
import torch

import advt_lib as advt
import reference
from advt_lib import TensorDenoiser
from advt_lib.decompositions import METHODS, approximate
from advt_lib.denoisers import chunks

HALF_GREY_LEVEL = 0.5 / 255
LOW_RANKS = {
    "tucker": (6, 6, 2, 3, 3),
    "tt": (6, 10, 6, 3),
    "cp": 6,
    "nn-tucker": (6, 6, 2, 3, 3),
    "nn-cp": 6,
    "svd": 6,
    "nmf": 6,
}
parametrize_methods = pytest.mark.parametrize("method", METHODS)


def create_denoiser(method, **overrides):
    """Return a denoiser with `LOW_RANKS`, and by default patch 4 and stride 2."""
    return TensorDenoiser(method, LOW_RANKS[method], **{"patch": 4, "stride": 2} | overrides)


def sample_denoisers(method, count, **space_options):
    """Return `count` denoisers from the search space for images of 3 × 32 × 32."""
    space = advt.Space(methods=method, **space_options)
    return list(itertools.islice(space.sample((3, 32, 32), 7), count))


def compute_gradient(denoiser, x):
    """Return the gradient of a fixed weighted sum of the output with respect to `x`."""
    x = x.clone().requires_grad_()
    weights = torch.linspace(-1, 1, x[0].numel(), dtype=x.dtype, device=x.device).view(x[0].shape)
    return torch.autograd.grad((denoiser(x) * weights).sum(), x)[0]


def compute_max_difference(actual, expected):
    """Return the largest absolute difference of two tensors."""
    return (actual - expected).abs().max()


def add_chunk_hook(denoiser, hook):
    """Make `denoiser` call `hook(chunk)` before each chunk, on the thread that processes it."""
    denoise_chunk = denoiser._denoise_chunk

    def denoise_with_hook(chunk):
        hook(chunk)
        return denoise_chunk(chunk)

    denoiser._denoise_chunk = denoise_with_hook


@pytest.fixture
def set_thread_count():
    """Provide `torch.set_num_threads`, and restore the thread count after the test."""
    original_count = torch.get_num_threads()
    chunks._get_thread_pool.cache_clear()  # The test must also cover the creation of the pool.
    yield torch.set_num_threads
    torch.set_num_threads(original_count)


@pytest.mark.parametrize("method", ["tt", "svd"])
def test_output_matches_tensorly(method, photos):
    x = photos[::2]
    denoisers = [
        *sample_denoisers(method, 16),
        create_denoiser(method, stride=3, padding=2),
        create_denoiser(method, stride=1, dilation=2, merge="max"),
    ]
    for denoiser in denoisers:
        expected, _ = reference.denoise(x.double(), denoiser.settings)
        assert compute_max_difference(denoiser(x), expected) < HALF_GREY_LEVEL, denoiser
        assert compute_max_difference(denoiser(x.double()), expected) < 1e-6, denoiser


@pytest.mark.parametrize("rank", [1, 6, 24])
def test_subspace_iteration_matches_tensorly_on_any_spectrum(rank, photos):
    noise = torch.rand(2, 3, 32, 32, generator=torch.Generator().manual_seed(0))
    x = torch.cat([photos[::4], noise, noise / 10, torch.zeros(1, 3, 32, 32)])
    denoiser = TensorDenoiser("svd", rank, patch=8, stride=2, merge="max")
    expected, _ = reference.denoise(x.double(), denoiser.settings)
    assert compute_max_difference(denoiser(x), expected) < HALF_GREY_LEVEL


@pytest.mark.parametrize("method", ["tucker", "cp", "nn-tucker", "nn-cp", "nmf"])
def test_approximation_error_is_close_to_tensorly(method, photos):
    x = photos[::2]
    denoiser_count, max_ratio = (10, 1.02) if method == "tucker" else (2, 1.05)
    for denoiser in sample_denoisers(method, denoiser_count, patches=(4, 8), strides=(4,)):
        _, reference_errors = reference.denoise(x, denoiser.settings)
        errors = [
            denoiser.inspect(image).relative_error * denoiser.patcher.cut(image[None]).norm()
            for image in x
        ]
        assert sum(errors) <= max_ratio * reference_errors.sum() + 1e-3, denoiser


@pytest.mark.parametrize(
    ("method", "ranks", "generate_tensor", "tensorly_rank", "tolerance"),
    [
        ("tucker", (3, 4, 2, 3, 2), tl.random.random_tucker, [3, 4, 2, 3, 2], 1e-9),
        ("tt", (3, 4, 3, 2), tl.random.random_tt, [1, 3, 4, 3, 2, 1], 1e-9),
        ("cp", (2,), tl.random.random_cp, 2, 1e-3),
        ("nn-cp", (2,), tl.random.random_cp, 2, 2e-2),
    ],
)
def test_low_rank_tensor_is_recovered(method, ranks, generate_tensor, tensorly_rank, tolerance):
    array = generate_tensor((9, 8, 3, 6, 5), tensorly_rank, full=True, random_state=0)
    tensor = torch.tensor(array)[None]
    assert (approximate(METHODS[method], tensor, ranks) - tensor).norm() < tolerance * tensor.norm()


@pytest.mark.parametrize(("method", "rank_count"), [("tucker", 5), ("tt", 4), ("svd", 1)])
def test_ranks_above_maximum_return_input(method, rank_count, photos):
    denoiser = TensorDenoiser(method, [9999] * rank_count, patch=8, stride=5)
    torch.testing.assert_close(denoiser(photos), photos)


@pytest.mark.parametrize("merge", ["mean", "max"])
@pytest.mark.parametrize(
    "configuration",
    [
        {"method": "tucker", "ranks": (3, 3, 1, 2, 2)},
        {"method": "tucker", "ranks": (4, 2, 3, 2), "layout": "stack", "padding": 1},
        {"method": "tt", "ranks": (3, 4, 3, 2)},
        {"method": "tt", "ranks": (5, 3, 1), "layout": "stack", "stride": 2},
        {"method": "tt", "ranks": (5, 3, 1), "layout": "stack"},
        {"method": "svd", "ranks": 3, "dilation": 2},
        {"method": "tt", "energy": 0.97},
        {"method": "tucker", "noise": 0.08},
        {"method": "cp", "ranks": 2},
        {"method": "nn-tucker", "ranks": (3, 3, 1, 2, 2)},
        {"method": "nn-cp", "ranks": 2},
        {"method": "nmf", "ranks": 2},
    ],
    ids=str,
)
def test_gradient_matches_finite_differences(configuration, merge):
    torch.manual_seed(0)
    x = (0.25 + 0.5 * torch.rand(2, 2, 8, 9, dtype=torch.float64)).requires_grad_()
    denoiser = TensorDenoiser(**configuration, patch=3, merge=merge)
    assert torch.autograd.gradcheck(denoiser, x, eps=1e-7, atol=1e-6, rtol=1e-4, fast_mode=True)


@pytest.mark.parametrize("method", ["tt", "tucker", "svd"])
def test_float32_gradient_matches_float64(method, photos):
    denoiser = create_denoiser(method, patch=8)
    expected = compute_gradient(denoiser, photos.double())
    assert (compute_gradient(denoiser, photos) - expected).norm() < 0.01 * expected.norm()


@parametrize_methods
@pytest.mark.parametrize("channel_count", [1, 3])
def test_rank_deficient_images_have_finite_output_and_gradient(method, channel_count, digits):
    constant_images = torch.tensor([0, 1e-20, 0.5, 1]).view(4, 1, 1, 1).expand(4, 1, 28, 28)
    x = torch.cat([constant_images, digits.test.tensors(2)[0]]).repeat(1, channel_count, 1, 1)
    for denoiser in (
        create_denoiser(method),
        create_denoiser(method, patch=8, merge="max"),
        TensorDenoiser(method, energy=0.9, patch=4, stride=4),
    ):
        output = denoiser(x)
        assert 0 <= output.min() <= output.max() <= 1
        assert compute_max_difference(output[:4], x[:4]) < 0.02
        assert compute_gradient(denoiser, x).isfinite().all()


@parametrize_methods
def test_shape_and_dtype_are_preserved(method):
    inputs = [
        torch.rand(2, 1, 12, 12),
        torch.rand(2, 3, 9, 17),
        torch.rand(1, 7, 10, 10),
        torch.rand(1, 3, 224, 224),
        torch.rand(2, 3, 8, 8).double(),
        torch.rand(2, 3, 8, 8).bfloat16(),
        torch.rand(0, 3, 8, 8),
    ]
    for x in inputs:
        output = create_denoiser(method, stride=4)(x)
        assert (output.shape, output.dtype) == (x.shape, x.dtype)
        assert output.isfinite().all()


@parametrize_methods
def test_output_is_independent_of_batch_memory_format_and_autocast(method, photos):
    denoiser = create_denoiser(method)
    expected = torch.cat([denoiser(image[None]) for image in photos])
    with torch.inference_mode(), torch.autocast("cpu"):
        autocast_output = denoiser(photos.clone())
    channels_last_output = denoiser(photos.contiguous(memory_format=torch.channels_last))
    for output in (denoiser(photos), channels_last_output, autocast_output):
        assert compute_max_difference(output, expected) < HALF_GREY_LEVEL


def test_large_batch_is_processed_in_bounded_chunks():
    x = torch.rand(10_000, 1, 16, 16, generator=torch.Generator().manual_seed(0))
    denoiser = TensorDenoiser("tt", (4, 3, 1), patch=4, stride=2, layout="stack")
    chunk_sizes = []
    add_chunk_hook(denoiser, lambda chunk: chunk_sizes.append(len(chunk)))
    output = denoiser(x)
    assert sum(chunk_sizes) == len(x)
    assert max(chunk_sizes) < 2000
    for index in range(0, len(x), 333):
        expected = denoiser(x[index][None])[0]
        assert compute_max_difference(output[index], expected) < HALF_GREY_LEVEL


def test_recomputed_chunks_give_same_gradient(photos, monkeypatch):
    denoiser, chunk_sizes = create_denoiser("tt"), []
    expected = compute_gradient(denoiser, photos)
    # Each tensor has 10,800 values, so a chunk is one image, and 3 of the 8 graphs are saved.
    monkeypatch.setattr(chunks, "_CPU_CHUNK_VALUES", 20_000)
    monkeypatch.setattr(chunks, "_MAX_SAVED_VALUES", 40_000)
    add_chunk_hook(denoiser, lambda chunk: chunk_sizes.append(len(chunk)))
    torch.testing.assert_close(compute_gradient(denoiser, photos), expected, atol=1e-3, rtol=1e-3)
    assert chunk_sizes == [1] * (8 + 5)


def test_chunks_run_concurrently_and_preserve_thread_count(photos, set_thread_count):
    denoiser = create_denoiser("tt")
    set_thread_count(1)
    expected_output, expected_gradient = denoiser(photos), compute_gradient(denoiser, photos)

    # The barrier times out unless 4 threads each process a chunk at the same time.
    barrier, thread_counts_by_worker = threading.Barrier(4, timeout=60), {}

    def record_worker(chunk):
        thread_counts_by_worker[threading.get_ident()] = torch.get_num_threads()
        barrier.wait()

    add_chunk_hook(denoiser, record_worker)
    set_thread_count(4)
    output, gradient = denoiser(photos), compute_gradient(denoiser, photos)

    assert list(thread_counts_by_worker.values()) == [1, 1, 1, 1]
    assert compute_max_difference(output, expected_output) < HALF_GREY_LEVEL
    torch.testing.assert_close(gradient, expected_gradient, atol=1e-3, rtol=1e-3)
    assert torch.get_num_threads() == 4
    with ThreadPoolExecutor(1) as new_thread:
        assert new_thread.submit(torch.get_num_threads).result() == 4


def test_global_rng_state_is_preserved(photos):
    rng_state = torch.get_rng_state()
    create_denoiser("cp")(photos)
    assert torch.get_rng_state().equal(rng_state)


@parametrize_methods
def test_energy_selects_ranks_for_each_image(method, photos):
    denoiser = TensorDenoiser(method, energy=0.99, patch=4, stride=4)
    x = torch.cat([photos[:2], torch.full_like(photos[:1], 0.5)])
    inspections = [denoiser.inspect(image) for image in x]
    assert all(inspection.relative_error**2 <= 0.01 + 1e-6 for inspection in inspections)
    assert max(inspections[2].ranks) == 1 < max(inspections[0].ranks)
    for image, output, inspection in zip(x, denoiser(x), inspections):
        expected = TensorDenoiser(method, inspection.ranks, patch=4, stride=4)(image[None])
        assert compute_max_difference(output, expected) < HALF_GREY_LEVEL


def test_energy_selects_minimum_svd_rank(photos):
    matrix = advt.Patcher(4, layout="stack").cut(photos[:1]).flatten(2)[0].double()
    energies = torch.linalg.svdvals(matrix) ** 2
    expected_rank = int((energies.cumsum(0) < 0.995 * energies.sum()).sum()) + 1
    assert TensorDenoiser("svd", energy=0.995, patch=4).inspect(photos[0]).ranks == (expected_rank,)


@pytest.mark.parametrize("method", ["tt", "tucker", "svd"])
def test_noise_parameter_reduces_gaussian_noise(method, photos):
    noise = torch.randn(photos.shape, generator=torch.Generator().manual_seed(0))
    noisy = (photos + 0.1 * noise).clamp(0, 1)
    denoised = TensorDenoiser(method, noise=0.1, patch=4)(noisy)
    assert (denoised - photos).norm() < 0.75 * (noisy - photos).norm()


@parametrize_methods
@pytest.mark.parametrize("backend", ["numpy", "pytorch"])
def test_inspect_returns_tensorly_factors(method, backend, photos):
    denoiser = create_denoiser(method)
    patcher = denoiser.patcher
    with tl.backend_context(backend):
        inspection = denoiser.inspect(photos[0])
        tensor = torch.as_tensor(inspection.factors.to_tensor())
        assert tl.get_backend() == backend
    merged = patcher.merge(tensor.reshape(1, *patcher.tensor_shape(3, 32, 32)), (32, 32))
    assert compute_max_difference(merged.clamp(0, 1), denoiser(photos[:1])) < HALF_GREY_LEVEL
    energy = patcher.cut(photos[:1]).square().sum()
    for spectrum in inspection.spectra:
        assert torch.isclose(spectrum.square().sum(), energy, rtol=1e-4)
    if method in ("nn-tucker", "nn-cp", "nmf"):
        assert all((factor >= 0).all() for factor in inspection.factors.factors)


def test_compression_ratio_counts_core_and_factors(photos):
    inspection = TensorDenoiser("tucker", (5, 5, 3, 2, 2), patch=4, stride=4).inspect(photos[0])
    assert inspection.compression_ratio == 3072 / (300 + 40 + 40 + 9 + 8 + 8)


def test_svd_weights_are_singular_values(photos):
    inspection = create_denoiser("svd").inspect(photos[0])
    assert inspection.factors.weights == pytest.approx(inspection.spectra[0][:6].numpy(), rel=1e-3)


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (torch.full((1, 3, 8, 8), torch.nan), "NaN"),
        (torch.full((1, 3, 8, 8), 255.0), "by 255"),
        (torch.ones(1, 3, 8, 8, dtype=torch.uint8), "by 255"),
        (torch.rand(1, 32, 32, 3), "last axis"),
        (torch.rand(3, 8, 8), r"x\[None\]"),
    ],
)
def test_invalid_images_raise(x, message):
    with pytest.raises(ValueError, match=message):
        create_denoiser("tt")(x)


@pytest.mark.parametrize(
    ("overrides", "image_shape", "message"),
    [
        ({}, (3, 3, 8), "patch=4 is larger than the image, which has a side of 3 pixels"),
        ({"dilation": 3, "padding": 1}, (3, 7, 7), r"spans 10 pixels.*\(9 with padding=1\)"),
        ({"dilation": 2}, (3, 16, 16), "leave pixel 1 of 16 uncovered"),
        ({}, (3, 5000, 5000), "the limit is 268,435,456"),
    ],
)
def test_unsupported_shape_raises(overrides, image_shape, message):
    denoiser = create_denoiser("tt", **overrides)
    with pytest.raises(ValueError, match=message):
        denoiser.check_shape(image_shape)
    with pytest.raises(ValueError, match=message):
        denoiser(torch.zeros(0, *image_shape))


@pytest.mark.parametrize(
    ("configuration", "message"),
    [
        ({"ranks": (4, 4, 3)}, "method='tt' takes 4 ranks with layout='grid'"),
        ({"method": "tuker", "ranks": 3}, "Did you mean 'tucker'"),
        ({"ranks": (4, 4, 0, 3)}, r"ranks\[2\] must be .*at least 1, not 0"),
        ({"ranks": (4, 4, 2.5, 3)}, r"ranks\[2\] must be .*not 2\.5"),
        ({}, "exactly one of ranks, energy and noise"),
        ({"energy": 0.9, "noise": 0.1}, r"energy=0\.9 and noise=0\.1"),
        ({"energy": 99}, "between 0 and 1"),
        ({"energy": 0.9, "patch": 4, "stride": 5}, "stride=5 exceeds patch=4"),
    ],
)
def test_invalid_configuration_raises(configuration, message):
    with pytest.raises(ValueError, match=message):
        TensorDenoiser(**configuration)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="requires a GPU")
@parametrize_methods
def test_gpu_output_matches_cpu(method, photos):
    denoiser = create_denoiser(method)
    assert compute_max_difference(denoiser(photos.cuda()).cpu(), denoiser(photos)) < HALF_GREY_LEVEL
    assert compute_gradient(denoiser, photos.cuda()).isfinite().all()
