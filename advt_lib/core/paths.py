"""The directories of datasets, runs and figures."""

import os
from pathlib import Path


def get_root_directory() -> Path:
    """Return the directory against which the other directories are resolved.

    Returns:
        The working directory or, inside AdvT's `notebooks` directory, the parent of that
        directory, so that JupyterLab and the command line use the same store.
    """
    working_directory = Path.cwd()
    for directory in (working_directory, *working_directory.parents):
        if directory.name == "notebooks" and (directory / "01_train_folds.ipynb").exists():
            return directory.parent
    return working_directory


def get_data_directory() -> Path:
    """Return the directory of the datasets: `$ADVT_DATA`, or `data` by default."""
    return get_root_directory() / Path(os.environ.get("ADVT_DATA") or "data").expanduser()


def get_runs_directory() -> Path:
    """Return the directory of the store and the run outputs: `$ADVT_RUNS`, or `runs` by default."""
    return get_root_directory() / Path(os.environ.get("ADVT_RUNS") or "runs").expanduser()


def get_figures_directory() -> Path:
    """Return the directory of the result tables and figures."""
    return get_root_directory() / "figures"


def format_path(path: Path) -> str:
    """Format `path` for a message, relative to the root directory if it is inside it."""
    root = get_root_directory()
    return str(path.relative_to(root) if path.is_relative_to(root) else path)
