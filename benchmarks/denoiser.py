"""Compare each method with TensorLy, on configurations sampled from the search space."""

import argparse
import itertools
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from statistics import geometric_mean

import pandas as pd
import torch
from sklearn.datasets import load_sample_images

import advt_lib as advt
import common
import reference
from advt_lib.decompositions import METHODS, approximate
from advt_lib.search import SPACES

# These methods compute the same image as TensorLy. The others only have a similar error.
EXACT_METHODS = ("tt", "svd")


def load_photo_crops(count, size):
    """Return random crops of scikit-learn's two photographs, `count` × 3 × `size` × `size`."""
    photos = [torch.tensor(photo).permute(2, 0, 1) / 255 for photo in load_sample_images().images]
    corners = torch.randint(200, (count, 2), generator=torch.Generator().manual_seed(0)).tolist()
    crops = [
        photos[index % 2][:, top : top + size, left : left + size]
        for index, (top, left) in enumerate(corners)
    ]
    return torch.stack(crops)


def wait_for_blas_threads():
    """Sleep, since idle BLAS threads busy-wait briefly and would slow the next measurement."""
    time.sleep(0.1)


def measure_tensorly_seconds(x, denoiser, repeats):
    """Time the reference implementation with each of TensorLy's backends.

    Args:
        x: The images, N × C × H × W.
        denoiser: The `TensorDenoiser` whose configuration is timed.
        repeats: The maximum number of measurements for each backend.

    Returns:
        The seconds per image with the faster backend, and the name of that backend.
    """
    backends = ("numpy", "pytorch") if x.device.type == "cpu" else ("pytorch",)
    seconds_by_backend = {}
    for backend in backends:
        seconds_by_backend[backend] = common.measure_min_seconds(
            reference.denoise, x, denoiser.settings, backend, repeats=repeats, time_budget=0.2
        )
        wait_for_blas_threads()
    backend = min(seconds_by_backend, key=seconds_by_backend.get)
    return seconds_by_backend[backend] / len(x), backend


def measure_speed(denoiser, x):
    """Time one configuration and the reference implementation.

    Args:
        denoiser: A `TensorDenoiser` with fixed ranks.
        x: The images, 256 × C × H × W.

    Returns:
        The milliseconds per image, the speedups over TensorLy, and the time of the forward and
        backward pass relative to the forward pass, by column name.
    """
    is_iterative = METHODS[denoiser.method].is_iterative
    reference_batch = x[: 8 if denoiser.method in EXACT_METHODS else 2]
    reference_seconds, backend = measure_tensorly_seconds(reference_batch, denoiser, 3)
    batch = x[: 32 if is_iterative else 256]
    seconds = common.measure_min_seconds(denoiser, batch, time_budget=0.3) / len(batch)

    single_reference_seconds = common.measure_min_seconds(
        reference.denoise, x[:1], denoiser.settings, backend, repeats=5, time_budget=0.2
    )
    wait_for_blas_threads()
    single_seconds = common.measure_min_seconds(denoiser, x[:1], repeats=5, time_budget=0.2)

    gradient_batch = x[: 16 if is_iterative else 64]
    forward_seconds = common.measure_min_seconds(denoiser, gradient_batch, time_budget=0.2)
    forward_backward_seconds = common.measure_min_seconds(
        lambda: denoiser(gradient_batch.clone().requires_grad_()).sum().backward(), time_budget=0.3
    )
    return {
        "tensorly_ms": 1000 * reference_seconds,
        "advt_ms": 1000 * seconds,
        "batch_speedup": reference_seconds / seconds,
        "single_speedup": single_reference_seconds / single_seconds,
        "backward_ratio": forward_backward_seconds / forward_seconds,
    }


def measure_agreement(denoiser, x):
    """Compare the result of one configuration with the reference implementation in float64.

    Args:
        denoiser: A `TensorDenoiser` with fixed ranks.
        x: The images, N × C × H × W, of which up to 8 are used.

    Returns:
        The mean approximation error relative to TensorLy's and, for `EXACT_METHODS`, the largest
        pixel difference in grey levels, by column name.
    """
    is_exact = denoiser.method in EXACT_METHODS
    x = x[: 8 if is_exact else 4]
    reference_images, reference_errors = reference.denoise(x.cpu().double(), denoiser.settings)
    tensor, ranks = denoiser._get_tensor_and_target(x)
    approximation = approximate(METHODS[denoiser.method], tensor, ranks)
    errors = (approximation - tensor).flatten(1).norm(dim=1).cpu()
    # At full rank both errors are only rounding errors, and this offset keeps their ratio near 1.
    offset = 1e-4 * tensor.flatten(1).norm(dim=1).mean().item()
    grey_levels = None
    if is_exact:
        grey_levels = 255 * float((denoiser(x).cpu() - reference_images).abs().max())
    return {
        "error_ratio": float((errors.mean() + offset) / (reference_errors.mean() + offset)),
        "grey_levels": grey_levels,
    }


def benchmark_batches(args):
    """Print the speed and the agreement of each of `args.methods` on `args.dataset`."""
    x = advt.load_dataset(args.dataset).test.tensors(256)[0].to(args.device)
    warmup_denoiser = advt.TensorDenoiser("tt", (8, 8, 8, 3), 4, 4)
    measure_speed(warmup_denoiser, x)  # Excludes imports and first calls from the measurements.
    measure_agreement(warmup_denoiser, x)

    rows = []
    for method in args.methods:
        space = SPACES["authors"] if method == "authors" else advt.Space(methods=method)
        count = max(1, args.configurations // {"tt": 1, "tucker": 2}.get(method, 4))
        for denoiser in itertools.islice(space.sample(x.shape[1:], args.seed), count):
            rows.append(
                {
                    "method": method,
                    **measure_speed(denoiser, x),
                    **measure_agreement(denoiser, x),
                    "configuration": denoiser.extra_repr(),
                }
            )
    table = pd.DataFrame(rows)
    summary = table.groupby("method", sort=False).agg(
        configurations=("configuration", "size"),
        tensorly_ms=("tensorly_ms", geometric_mean),
        advt_ms=("advt_ms", geometric_mean),
        batch_speedup=("batch_speedup", geometric_mean),
        min_batch_speedup=("batch_speedup", "min"),
        single_speedup=("single_speedup", geometric_mean),
        min_single_speedup=("single_speedup", "min"),
        backward_ratio=("backward_ratio", geometric_mean),
        max_backward_ratio=("backward_ratio", "max"),
        min_error_ratio=("error_ratio", "min"),
        max_error_ratio=("error_ratio", "max"),
        max_grey_levels=("grey_levels", "max"),
    )
    if args.verbose:
        print(table.to_markdown(floatfmt=".3g", index=False), end="\n\n")
    print(summary.to_markdown(floatfmt=".4g"), end="\n\n", flush=True)


def benchmark_large_images(args):
    """Print the speedup of each of `args.methods` on images of 224 × 224."""
    x, rows = load_photo_crops(4, 224).to(args.device), []
    for method in args.methods:
        if method == "authors":
            continue
        # With a smaller stride, TensorLy's iterative methods would take minutes per image.
        strides, count = ((4,), 2) if METHODS[method].is_iterative else ((2, 4), 4)
        space = advt.Space(methods=method, patches=(4, 8), strides=strides)
        for denoiser in itertools.islice(space.sample(x.shape[1:], args.seed), count):
            reference_seconds, _ = measure_tensorly_seconds(x[:1], denoiser, 2)
            speedup = reference_seconds * len(x) / common.measure_min_seconds(denoiser, x)
            rows.append({"method": method, "speedup": speedup})
    speedups = pd.DataFrame(rows).groupby("method", sort=False).speedup
    summary = speedups.agg(configurations="size", speedup_224=geometric_mean, min_speedup_224="min")
    print(summary.to_markdown(floatfmt=".3g"), end="\n\n", flush=True)


def measure_memory(image_count, size, configuration):
    """Measure the peak memory and the time of one call of a denoiser.

    It must run in a new process, since a process's peak memory cannot be reset.

    Args:
        image_count: The number of random colour images.
        size: Their height and width.
        configuration: The keyword arguments of `TensorDenoiser`.

    Returns:
        The memory beyond input and output, and the milliseconds per image for the whole batch and
        for a tenth of it, by column name.
    """
    denoiser, x = advt.TensorDenoiser(**configuration), torch.rand(image_count, 3, size, size)
    denoiser(x[:2, :, :32, :32])
    initial_peak_bytes = common.get_peak_memory()
    subset = x[: max(2, image_count // 20 * 2)]
    subset_seconds = common.time_call(denoiser, subset)[0]
    seconds, output = common.time_call(denoiser, x)
    extra_bytes = common.get_peak_memory() - initial_peak_bytes - output.nbytes
    return {
        "images": image_count,
        "size": size,
        "configuration": denoiser.extra_repr(),
        "extra_MB": extra_bytes / 1e6,
        "ms_per_image": 1000 * seconds / image_count,
        "subset_ms_per_image": 1000 * subset_seconds / len(subset),
    }


def benchmark_memory(args):
    """Print the peak memory for many small images, large images, and the largest tensor."""
    tensor_train = {"method": "tt", "ranks": (12, 8, 3), "patch": 8, "stride": 2, "layout": "stack"}
    cases = [
        (10_000, 32, {"method": "tucker", "ranks": (12, 12, 3, 4, 4), "patch": 8}),
        (256, 224, tensor_train),
        # This is the largest tensor in the search space.
        (2, 224, {"method": "tucker", "ranks": (32, 32, 3, 12, 12), "patch": 24}),
    ]
    context = multiprocessing.get_context("forkserver")
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        rows = list(pool.map(measure_memory, *zip(*cases)))
    print(pd.DataFrame(rows).to_markdown(floatfmt=".3g", index=False))


def main():
    """Run the benchmarks that the command line selects."""
    benchmarks = {
        "batches": benchmark_batches,
        "large": benchmark_large_images,
        "memory": benchmark_memory,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dataset", default="cifar10")
    parser.add_argument("--methods", nargs="+", default=[*METHODS, "authors"])
    parser.add_argument(
        "--parts",
        nargs="+",
        choices=benchmarks,
        default=list(benchmarks),
        help="the benchmarks to run",
    )
    parser.add_argument(
        "--configurations",
        type=int,
        default=32,
        help="the number of configurations for tt; tucker gets half, and the others a quarter",
    )
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--verbose", action="store_true", help="also list every configuration")
    args = parser.parse_args()
    common.print_environment()
    for name in args.parts:
        benchmarks[name](args)


if __name__ == "__main__":
    main()
