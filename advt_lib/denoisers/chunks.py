"""Apply a function to a batch of images in chunks, forward and backward, on a thread pool.

LAPACK processes a batch of small matrices on one core, and torch's intra-op parallelism gains
little on the other small operations. Each worker thread therefore processes whole chunks, which
also bounds the memory.
"""

import functools
import math
import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

# These limits count the values that the function processes: for a denoiser, those of the patches.
_CPU_CHUNK_VALUES = 1 << 20  # Fits in the CPU cache.
_GPU_CHUNK_VALUES = 1 << 26
_MIN_VALUES_PER_WORKER = 1 << 14
_MAX_CONCURRENT_VALUES = 1 << 25  # Summed over all workers.
_MAX_SAVED_VALUES = 1 << 25  # Chunks beyond this limit are recomputed in the backward pass.

type _ImageFunction = Callable[[Tensor], Tensor]


def map_chunks(
    function: _ImageFunction, x: Tensor, values_per_image: int, saved_values_per_image: int
) -> Tensor:
    """Compute `function(x)` in chunks, on up to `torch.get_num_threads()` threads.

    Args:
        function: Maps images to images of the same shape and dtype, each independently.
        x: The images, N × C × H × W, with N ≥ 1.
        values_per_image: The number of values that `function` processes for one image.
        saved_values_per_image: The number of values that it saves for the backward pass.

    Returns:
        The output, in the shape of `x`. It is differentiable once.
    """
    requires_grad = torch.is_grad_enabled() and x.requires_grad
    schedule = _create_schedule(x, values_per_image, saved_values_per_image, requires_grad)
    with torch.inference_mode(False), torch.set_grad_enabled(requires_grad):
        return _MapChunks.apply(x, function, schedule)


@dataclass(frozen=True)
class _ChunkSchedule:
    """The division of a batch into chunks, and the threads that process them."""

    chunks: list[slice]
    saved_chunk_count: int  # The first chunks keep their autograd graph for the backward pass.
    worker_count: int
    pool_size: int
    device_type: str

    def run_chunks(self, process_chunk: Callable[[int], None]) -> None:
        """Call `process_chunk` with the index of each chunk, and wait for all calls."""
        pending_indices = iter(range(len(self.chunks)))

        def run_worker() -> None:
            with torch.autocast(self.device_type, enabled=False):
                for index in pending_indices:
                    process_chunk(index)

        if self.worker_count == 1:
            run_worker()
            return
        try:
            pool = _get_thread_pool(self.pool_size, os.getpid())
            futures = [pool.submit(run_worker) for _ in range(self.worker_count)]
            for future in futures:
                future.result()
        finally:
            # Exhaust the iterator, so that no worker starts a chunk after an error or an interrupt.
            list(pending_indices)


def _create_schedule(
    x: Tensor, values_per_image: int, saved_values_per_image: int, requires_grad: bool
) -> _ChunkSchedule:
    image_count, is_cpu = len(x), x.device.type == "cpu"
    max_chunk_size = (_CPU_CHUNK_VALUES if is_cpu else _GPU_CHUNK_VALUES) // values_per_image
    if requires_grad:
        max_graph_values = _MAX_SAVED_VALUES // 2 if is_cpu else 8 * _GPU_CHUNK_VALUES
        max_chunk_size = min(max_chunk_size, max_graph_values // saved_values_per_image)
    max_chunk_size = max(1, max_chunk_size)

    pool_size = torch.get_num_threads() if is_cpu else 1
    worker_count = min(
        pool_size,
        image_count,
        image_count * values_per_image // _MIN_VALUES_PER_WORKER,
        _MAX_CONCURRENT_VALUES // values_per_image,
    )
    worker_count = max(1, worker_count)

    # Reduce the chunk size to balance the load of the workers.
    chunks_per_worker = math.ceil(image_count / max_chunk_size / worker_count)
    chunk_size = math.ceil(image_count / (worker_count * chunks_per_worker))
    chunks = [slice(start, start + chunk_size) for start in range(0, image_count, chunk_size)]
    saved_values_per_chunk = saved_values_per_image * chunk_size
    saved_chunk_count = _MAX_SAVED_VALUES // saved_values_per_chunk if requires_grad else 0
    return _ChunkSchedule(chunks, saved_chunk_count, worker_count, pool_size, x.device.type)


@functools.cache
def _get_thread_pool(thread_count: int, process_id: int) -> ThreadPoolExecutor:
    """Return a pool in whose threads torch is single-threaded.

    `process_id` is only a cache key, which gives a forked process its own pool.
    """
    barrier = threading.Barrier(thread_count)

    def initialize_thread() -> None:
        # torch initializes a thread on first use, which would override an earlier set_num_threads.
        torch.get_num_threads()
        torch.set_num_threads(1)
        barrier.wait()

    pool = ThreadPoolExecutor(thread_count, "advt-denoiser")
    for future in [pool.submit(initialize_thread) for _ in range(thread_count)]:
        future.result()
    # set_num_threads applies to the calling thread, but also sets the default of new threads.
    torch.set_num_threads(thread_count)
    return pool


def _record_graph(function: _ImageFunction, x: Tensor) -> tuple[Tensor, Tensor]:
    """Return the output of `function` and the leaf tensor of its autograd graph."""
    with torch.enable_grad():
        leaf = x.detach().requires_grad_()
        return function(leaf), leaf


class _MapChunks(torch.autograd.Function):
    """Runs `function` on each chunk, with a separate autograd graph for each."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, function: _ImageFunction, schedule: _ChunkSchedule) -> Tensor:
        images, output = x.detach(), torch.empty_like(x)
        graphs: dict[int, tuple[Tensor, Tensor]] = {}

        def process_chunk(index: int) -> None:
            chunk = schedule.chunks[index]
            if index < schedule.saved_chunk_count:
                graphs[index] = _record_graph(function, images[chunk])
                output[chunk] = graphs[index][0].detach()
            else:
                with torch.inference_mode():  # Reduces the dispatch overhead of small operations.
                    chunk_output = function(images[chunk])
                output[chunk] = chunk_output

        schedule.run_chunks(process_chunk)
        if ctx.needs_input_grad[0] and not x.is_inference():
            ctx.save_for_backward(x)
        ctx.function, ctx.schedule, ctx.graphs = function, schedule, graphs
        return output

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor, None, None]:
        (x,) = ctx.saved_tensors
        images, grad_output, grad_input = x.detach(), grad_output.detach(), torch.empty_like(x)

        def process_chunk(index: int) -> None:
            chunk = ctx.schedule.chunks[index]
            output, leaf = ctx.graphs.pop(index, None) or _record_graph(ctx.function, images[chunk])
            grad_input[chunk] = torch.autograd.grad(output, leaf, grad_output[chunk])[0]

        ctx.schedule.run_chunks(process_chunk)
        return grad_input, None, None
