"""Kill a run at random times, or fill its disk, and check that resuming gives the same results.

Unknown options are passed to `advt run`.
"""

import argparse
import itertools
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd
import psutil

import common


def start_run(directory, options, runs_directory="runs"):
    """Start `advt run` with `options` in `directory`, and write its output to the file `log`."""
    directory.mkdir(exist_ok=True)
    command = [sys.executable, "-m", "advt_lib", "run", *options]
    environment = os.environ | {"ADVT_RUNS": str(runs_directory)}
    with (directory / "log").open("w") as log:
        return subprocess.Popen(command, cwd=directory, env=environment, stdout=log, stderr=log)


def check_no_orphan_processes(directory, timeout=10):
    """Fail if a process still has the working directory `directory` after `timeout` seconds."""
    deadline, working_directory = time.monotonic() + timeout, str(directory.resolve())
    while names := [
        process.info["name"]
        for process in psutil.process_iter(["cwd", "name"])
        if process.info["cwd"] == working_directory
    ]:
        assert time.monotonic() < deadline, f"Orphan processes in {directory}: {names}"
        time.sleep(0.5)


def run_to_completion(directory, options):
    """Run with `options` in `directory`, and return `results.csv` without the timings."""
    if start_run(directory, options).wait():
        sys.exit((directory / "log").read_text())
    check_no_orphan_processes(directory)
    (results_path,) = directory.glob("figures/*/results.csv")
    return pd.read_csv(results_path).drop(columns="ms_per_image")


def run_and_kill(directory, options, delay):
    """Start a run and kill it after `delay` seconds. Return False if it finished earlier."""
    process = start_run(directory, options)
    try:
        exit_code = process.wait(delay)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()
        check_no_orphan_processes(directory)
        return True
    assert exit_code == 0, (directory / "log").read_text()
    return False


def check_full_disk(directory, options, small_disk, expected):
    """Run with the store on `small_disk` until it is full, then resume from a copy of the store."""
    assert start_run(directory, options, small_disk).wait(), f"{small_disk} did not fill up."
    check_no_orphan_processes(directory)
    print((directory / "log").read_text().splitlines()[-2:])
    shutil.copytree(small_disk, directory / "runs")
    pd.testing.assert_frame_equal(run_to_completion(directory, options), expected)
    print("full disk: same results", flush=True)


def check_kills(root, options, kill_count, kills_per_run, run_seconds, expected):
    """Kill runs `kill_count` times in total, and compare each resumed run with `expected`."""
    rng, run_indices = random.Random(0), itertools.count(1)
    while kill_count > 0:
        directory, delays = root / f"run {next(run_indices)}", []
        while len(delays) < min(kills_per_run, kill_count):
            delay = rng.uniform(1, run_seconds / kills_per_run**0.5)
            if not run_and_kill(directory, options, delay):
                break
            delays.append(round(delay, 1))
        kill_count -= len(delays)
        pd.testing.assert_frame_equal(run_to_completion(directory, options), expected)
        print(f"killed after {delays} s: same results, no orphan process", flush=True)


def main():
    """Compare the interrupted runs with an uninterrupted one."""
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--kills", type=int, default=20, help="total number of kills")
    parser.add_argument("--kills-per-run", type=int, default=1, help="kills before a run finishes")
    parser.add_argument(
        "--small-disk", type=Path, help="an empty directory on a file system of about 2 MB"
    )
    args, options = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        root = Path(temporary_directory)
        seconds, expected = common.time_call(run_to_completion, root / "uninterrupted", options)
        print(f"uninterrupted: {seconds:.0f} s, {len(expected)} rows", flush=True)
        if args.small_disk:
            check_full_disk(root / "full disk", options, args.small_disk, expected)
        check_kills(root, options, args.kills, args.kills_per_run, seconds, expected)


if __name__ == "__main__":
    main()
