"""Plans, and their execution in the calling process and on Ray."""

import ipaddress
import os
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
import torch

from advt_lib.execution import JobType, PlanRun, TuneTrial, finish_run, gather, plan_job, run_plan
from advt_lib.execution.ray_backend import cluster

DRIVER_SOURCE = """
from advt_lib.execution.ray_backend import cluster
cluster.connect("local")
import ray
print(ray._private.worker._global_node.get_temp_dir_path(), flush=True)
input()
"""


def create_job(function):
    """Create a job, and a Tune trial, that calls `function` without arguments."""
    job = JobType("test", function, "", "value")()
    job.trial = TuneTrial({}, lambda value: {"final_score": value})
    return job


def test_gather_runs_plans_in_shared_rounds():
    increment = JobType("increment", lambda value: value + 1, "value", "value")

    def plan_count(round_count):
        total = 0
        for _ in range(round_count):
            total = yield from plan_job(increment(total))
        return total

    run = PlanRun(gather([plan_count(2), plan_count(0), plan_count(3)]))
    assert len(run.pending) == 2
    assert finish_run(run) == [2, 0, 3]


def test_ray_uses_only_loopback():
    assert run_plan(plan_job(create_job(lambda: os.getpid())), ray=True) != os.getpid()
    children = psutil.Process().children(recursive=True)
    # Ray's API server would connect to cloud metadata addresses.
    assert not any("dashboard.py" in " ".join(child.cmdline()) for child in children)
    addresses = [
        ipaddress.ip_address(endpoint.ip)
        for process in (psutil.Process(), *children)
        for connection in process.net_connections()
        for endpoint in (connection.laddr, connection.raddr)
        if endpoint
    ]
    assert addresses
    addresses = [getattr(address, "ipv4_mapped", None) or address for address in addresses]
    assert [address for address in addresses if not address.is_loopback] == []


@pytest.mark.skipif(cluster.get_core_count() < 2, reason="needs two cores")
def test_ray_divides_cores_among_jobs():
    def get_thread_counts(job_count):
        jobs = [create_job(lambda: torch.get_num_threads()) for _ in range(job_count)]
        return set(run_plan(gather(jobs), ray=True))

    core_count = cluster.get_core_count()
    assert get_thread_counts(1) == {core_count}
    assert get_thread_counts(2 * core_count) == {1}


@pytest.mark.parametrize("use_tune", [False, True])
def test_job_of_crashed_worker_is_retried(use_tune, tmp_path):
    marker_path = tmp_path / "crashed"

    def crash_on_first_call():
        if not marker_path.exists():
            marker_path.touch()
            time.sleep(0.2)
            os._exit(1)
        return 1

    run = PlanRun(plan_job(create_job(crash_on_first_call)))
    assert finish_run(run, ray=True, use_tune=use_tune) == 1


@pytest.mark.parametrize("use_tune", [False, True])
def test_exception_of_job_is_raised_in_driver(use_tune):
    def raise_error():
        raise ValueError("raised by the job")

    with pytest.raises(ValueError, match="raised by the job"):
        finish_run(PlanRun(plan_job(create_job(raise_error))), ray=True, use_tune=use_tune)


def test_core_count_is_minimum_of_threads_affinity_and_slurm_allocation(monkeypatch):
    monkeypatch.delenv("SLURM_CPUS_PER_TASK", raising=False)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 8)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(16)), raising=False)
    assert cluster.get_core_count() == 8
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(6)))
    assert cluster.get_core_count() == 6
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "3")
    assert cluster.get_core_count() == 3


def test_killed_driver_leaves_no_process_and_no_directory(workspace):
    command = [sys.executable, "-c", DRIVER_SOURCE]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as driver:
        ray_directory = Path(driver.stdout.readline().strip())
        children = psutil.Process(driver.pid).children(recursive=True)
        assert len(children) > 3
        assert ray_directory.name.startswith("advt-")
        assert ray_directory.is_dir()
        driver.kill()
    _, running = psutil.wait_procs(children, timeout=20)
    assert [process for process in running if process.status() != psutil.STATUS_ZOMBIE] == []
    assert not ray_directory.exists()
