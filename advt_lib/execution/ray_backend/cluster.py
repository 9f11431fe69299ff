"""Starting a private Ray instance on loopback, or connecting to the user's cluster."""

import atexit
import logging
import os
import secrets
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from types import ModuleType

import torch

from advt_lib.execution.ray_backend import mailbox

# A worker may be unable to import users' modules, so they are serialized with each job.
PICKLE_BY_VALUE_MODULES: set[ModuleType] = {mailbox}

_address: str | None = None
_shutdown_callbacks = ExitStack()


def get_core_count() -> int:
    """Return the number of cores that torch's threads, Slurm and the CPU affinity all allow."""
    limits = [torch.get_num_threads()]
    if slurm_limit := os.environ.get("SLURM_CPUS_PER_TASK"):
        limits.append(int(slurm_limit))
    if hasattr(os, "sched_getaffinity"):
        limits.append(len(os.sched_getaffinity(0)))
    return min(limits)


def connect(address: str) -> None:
    """Connect to Ray, unless the caller has already done so.

    Args:
        address: A cluster's host:port, or "local" to start a private instance.

    Raises:
        RuntimeError: If an earlier call connected to another address.
    """
    global _address
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    # Jupyter ends a kernel with a signal, for which Ray's handler would print a crash report.
    os.environ.setdefault("RAY_DISABLE_FAILURE_SIGNAL_HANDLER", "1")
    if address == "local":
        os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # read at import
    import ray

    for module in PICKLE_BY_VALUE_MODULES:
        ray.cloudpickle.register_pickle_by_value(module)
    if ray.is_initialized():
        if _address in (None, address):
            return
        raise RuntimeError(
            f"This process is connected to Ray at {_address!r}; restart it to use {address!r}."
        )
    if address == "local":
        _start_local_instance()
    else:
        ray.init(address=address, log_to_driver=False, logging_level=logging.ERROR)
    _address = address


def stop_local_instance() -> None:
    """Stop the instance that `connect` started, if any, and delete its files."""
    _shutdown_callbacks.close()


def _start_local_instance() -> None:
    import ray

    from advt_lib.execution.ray_backend import private_api

    # Ray runs the code of any client, and other users of this machine can reach loopback.
    os.environ.setdefault("RAY_AUTH_MODE", "token")
    os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    private_api.reload_environment_settings()
    # Without huge pages, workers spend a tenth of their time on page faults in new activations.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    # Ray's sockets are in this directory, and socket paths must be short.
    directory = tempfile.mkdtemp(prefix="advt-", dir="/tmp" if Path("/tmp").is_dir() else None)
    script = Path(__file__).with_name("cleanup.py")
    cleanup_process = subprocess.Popen(
        [sys.executable, "-P", str(script), directory, str(os.getpid())],
        stdin=subprocess.PIPE,
        start_new_session=True,
    )
    _shutdown_callbacks.callback(cleanup_process.communicate, b"done\n")
    _shutdown_callbacks.callback(ray.shutdown)
    atexit.register(stop_local_instance)
    with private_api.disable_api_server():
        ray.init(
            address="local",
            num_cpus=get_core_count(),
            num_gpus=torch.cuda.device_count(),
            include_dashboard=False,
            log_to_driver=False,
            logging_level=logging.ERROR,
            _node_ip_address="127.0.0.1",
            _temp_dir=directory,
        )
