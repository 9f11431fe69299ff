"""Locating, copying and executing the notebooks."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import papermill
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from jupyter_core.utils import run_sync

from advt_lib.core import paths
from advt_lib.core.files import write_atomically
from advt_lib.pipeline.registry import select_steps

# These run last, since they also plot the extensions' results.
FIGURE_NOTEBOOKS = ("05_accuracy_distributions", "06_robustbench_compare")
_STOP_RAY = "import advt_lib; advt_lib.execution.ray_backend.cluster.stop_local_instance()"


def select_notebooks(defenses: tuple[str, ...], all_extensions: bool) -> list[str]:
    """List the notebooks of a run in order. `select_steps` describes the arguments."""
    names = dict.fromkeys(step.notebook for step in select_steps(defenses, all_extensions))
    return [*(name for name in names if name not in FIGURE_NOTEBOOKS), *FIGURE_NOTEBOOKS]


def get_notebook_directory() -> Path:
    """Return the notebooks' directory: in the installed package, or else in the checkout."""
    package = Path(__file__).parents[1]
    return (
        package / "notebooks" if (package / "notebooks").is_dir() else package.parent / "notebooks"
    )


def get_notebook_path(name: str) -> Path:
    """Return the file of the notebook `name`, such as "extensions/certificates"."""
    return get_notebook_directory() / f"{name}.ipynb"


def copy_notebooks(directory: Path) -> int:
    """Copy the notebooks that `directory` lacks, and return their number. None is overwritten."""
    source_directory, count = get_notebook_directory(), 0
    for source in list(source_directory.rglob("*.ipynb")):
        target = directory / source.relative_to(source_directory)
        if source.parent.name != ".ipynb_checkpoints" and not target.exists():
            write_atomically(target, source.read_bytes())
            count += 1
    return count


@contextmanager
def start_kernel() -> Iterator[Callable[[str, dict[str, Any], Path], None]]:
    """Start one kernel for several notebooks, so that torch and Ray start only once.

    Yields:
        A function of a notebook's name, its parameters and an output path. It executes the
        notebook with papermill, saves it there, and resets the kernel's namespace.
    """
    # With no directories to search, the kernel is this interpreter, whatever the user registered.
    manager = AsyncKernelManager(kernel_spec_manager=KernelSpecManager(kernel_dirs=[]))
    run_sync(manager.start_kernel)(
        cwd=str(paths.get_root_directory()),
        extra_arguments=["--HistoryManager.enabled=False", "--log-level=ERROR"],
    )
    logging.getLogger("papermill").setLevel(logging.ERROR)

    def execute_notebook(name: str, parameters: dict[str, Any], output_path: Path) -> None:
        output_path.parent.mkdir(parents=True, exist_ok=True)
        try:
            papermill.execute_notebook(
                _escape_braces(get_notebook_path(name)),
                _escape_braces(output_path),
                parameters,
                km=manager,
                progress_bar=False,
                stderr_file=sys.stderr,
                request_save_on_cell_execute=False,
            )
        except papermill.PapermillExecutionError as error:
            raise RuntimeError(
                f"{name} failed with {error.ename}: {error.evalue}\nThe traceback is in "
                f"{paths.format_path(output_path)}. Finished jobs are stored."
            ) from None
        run_sync(_execute_code)(manager, "get_ipython().reset()")

    try:
        yield execute_notebook
    finally:
        # A kernel that shuts down kills its children first, and would then block on the dead Ray.
        is_ray_stopped = False
        if run_sync(manager.is_alive)():
            run_sync(manager.interrupt_kernel)()
            is_ray_stopped = run_sync(_execute_code)(manager, _STOP_RAY)
        run_sync(manager.shutdown_kernel)(now=not is_ray_stopped)


def _escape_braces(path: Path) -> str:
    """papermill treats a path as a format string."""
    return str(path).replace("{", "{{").replace("}", "}}")


async def _execute_code(manager: AsyncKernelManager, code: str) -> bool:
    """Execute `code` in the kernel, and return whether it finished before the timeout."""
    client = manager.client()
    client.start_channels()
    try:
        await client.execute(code, silent=True, reply=True, timeout=30)
        return True
    except TimeoutError:
        return False
    finally:
        client.stop_channels()
