"""Timing and reporting functions that the benchmarks share."""

import resource
import sys
import time

import torch

from advt_lib import store
from advt_lib.core import paths

STORE_DIRECTORY = paths.get_runs_directory() / "benchmarks"


def time_call(function, *args, **kwargs):
    """Call `function` with `args` and `kwargs`, and return the elapsed seconds and its result."""
    start_time = time.perf_counter()
    result = function(*args, **kwargs)
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter() - start_time, result


def measure_min_seconds(function, *args, repeats=3, time_budget=0.5):
    """Return the shortest duration of up to `repeats` calls of `function` with `args`.

    No call starts after `time_budget` seconds, since slow calls vary little.
    """
    durations = []
    while len(durations) < repeats and sum(durations) < time_budget:
        durations.append(time_call(function, *args)[0])
    return min(durations)


def get_peak_memory():
    """Return the peak resident set size of this process, in bytes."""
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def print_environment():
    """Print the package versions and the hardware."""
    for values in store.get_environment().values():
        print(", ".join(f"{name} {value}" for name, value in values.items()))
