"""Sending jobs to Ray's workers, and executing them there."""

import dataclasses
import functools
import math
import time
from collections.abc import Callable
from typing import Any

import ray
import torch
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from advt_lib.core.progress import listen_to_progress
from advt_lib.execution.jobs import Job
from advt_lib.execution.ray_backend.mailbox import Mailbox
from advt_lib.store import Record


def get_mailbox() -> Any:
    """Return the handle of the `Mailbox` actor. On the driver's node, it outlives any worker."""
    return _create_mailbox(ray.get_runtime_context().get_node_id())


@functools.cache
def _create_mailbox(node_id: str) -> Any:
    strategy = NodeAffinitySchedulingStrategy(node_id, soft=False)
    return ray.remote(Mailbox).options(num_cpus=0, scheduling_strategy=strategy).remote()


def get_job_resources(job_count: int, device: str | None, threads: int | None) -> dict[str, int]:
    """Divide the cluster among concurrent jobs, without oversubscribing a core.

    Args:
        job_count: The number of jobs in the round.
        device: "cuda" gives each job one GPU.
        threads: The cores of each job, or None to divide them evenly.

    Returns:
        The "cpu" and "gpu" count of each job.
    """
    gpu_count = int(device == "cuda")
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    nodes = [node for node in nodes if node.get("CPU") and node.get("GPU", 0) >= gpu_count]
    if not nodes:
        raise RuntimeError(f"The Ray cluster has no node with a {'GPU' if gpu_count else 'CPU'}.")
    max_cores = int(max(node["CPU"] for node in nodes))
    if threads and threads > max_cores:
        raise ValueError(f"threads={threads}, but no node has more than {max_cores} cores.")
    jobs_per_node = math.ceil(job_count / len(nodes))
    cores = min(node["CPU"] // (node["GPU"] if gpu_count else jobs_per_node) for node in nodes)
    return {"cpu": threads or max(1, int(cores)), "gpu": gpu_count}


class ObjectRefCache:
    """Puts each argument into Ray's object store once, however many jobs share it."""

    def __init__(self) -> None:
        self._refs: dict[int, tuple[object, Any]] = {}

    def pack_job(self, job: Job) -> Job:
        """Return a copy of `job` for a worker, with object references as its arguments."""
        arguments = {name: self._get_ref(value) for name, value in job.arguments.items()}
        return dataclasses.replace(job, arguments=arguments, key={})

    def _get_ref(self, value: object) -> object:
        if value is None or isinstance(value, str | int | float):
            return value
        if id(value) not in self._refs:
            self._refs[id(value)] = value, ray.put(value)
        return self._refs[id(value)][1]


_get_object: Callable[[Any], Any] = functools.lru_cache(maxsize=16)(ray.get)


def execute_job(job: Job, device: str | None, threads: int, mailbox: Any, job_id: str) -> Record:
    """Execute a packed job in a worker.

    Args:
        job: The result of `ObjectRefCache.pack_job`.
        device: See `Job.execute`.
        threads: The number of torch threads.
        mailbox: The actor that receives the job's progress, at most once a second.
        job_id: The key of those messages.

    Returns:
        The job's record.
    """
    if torch.get_num_threads() != threads:
        torch.set_num_threads(threads)
    arguments = {
        name: _get_object(value) if isinstance(value, ray.ObjectRef) else value
        for name, value in job.arguments.items()
    }
    last_report_time = time.monotonic()

    def send_progress(fraction: float) -> None:
        nonlocal last_report_time
        if time.monotonic() - last_report_time > 1:
            last_report_time = time.monotonic()
            mailbox.put.remote(job_id, fraction)

    with listen_to_progress(send_progress):
        return dataclasses.replace(job, arguments=arguments).execute(device)
