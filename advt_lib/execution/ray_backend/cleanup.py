"""A script that kills a private Ray instance and deletes its directory when the driver exits.

If the driver is killed, Ray's agents and starting workers wait minutes for the dead server. They
change their process titles and are reparented, but each has a log file open in the directory.
"""

import contextlib
import os
import shutil
import sys
from pathlib import Path

import psutil


def _is_ray_process(process: psutil.Process, directory: Path) -> bool:
    is_python = process.exe() == psutil.Process().exe()
    if not (is_python or process.name().startswith(("raylet", "gcs_"))):
        return False
    return any(Path(file.path).is_relative_to(directory) for file in process.open_files())


def remove_instance(directory: Path, driver_pid: int) -> None:
    """Kill Ray's processes that use `directory`, except `driver_pid`, and delete the directory."""
    for _ in range(2):  # the second pass finds processes that started during the first
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                is_exempt = process.pid in (driver_pid, os.getpid())
                if not is_exempt and _is_ray_process(process, directory):
                    process.kill()
    shutil.rmtree(directory, ignore_errors=True)


if __name__ == "__main__":
    sys.stdin.readline()  # returns when the driver writes a line or exits
    remove_instance(Path(sys.argv[1]).resolve(), int(sys.argv[2]))
