"""The commands that run the pipeline, report its state and redraw its figures."""

import math
import time
from collections.abc import Sequence
from typing import Any

import pandas as pd
from tqdm import tqdm

from advt_lib.cli import notebooks
from advt_lib.core import paths
from advt_lib.pipeline import Experiment, Setup
from advt_lib.pipeline.forecast import create_forecast
from advt_lib.results import Results, formats, get_file_stem
from advt_lib.results.comparison import comparison
from advt_lib.threat import Threat


def run_notebooks(setups: Sequence[Setup], settings: dict[str, Any], extensions: bool) -> None:
    """Execute the notebooks of each experiment, then print the comparison.

    Args:
        setups: The setup of each experiment.
        settings: The settings that they were created with.
        extensions: If True, also execute every extension's notebook.
    """
    start_time = time.monotonic()

    def format_elapsed_time() -> str:
        return tqdm.format_interval(time.monotonic() - start_time)

    print(format_forecast(setups, extensions), flush=True)
    for setup in setups:
        setup.output_directory.mkdir(parents=True, exist_ok=True)
        setup.results_directory.mkdir(parents=True, exist_ok=True)
    with notebooks.start_kernel() as execute_notebook:
        for setup in setups:
            parameters: dict[str, Any] = {"profile": setup.profile, "dataset": str(setup.source)}
            parameters |= {"norm": setup.threat.norm, "eps": setup.threat.eps, "settings": settings}
            for name in notebooks.select_notebooks(setup.settings.defenses, extensions):
                print(
                    f"[{format_elapsed_time()}] {setup.dataset}, {setup.threat}: {name}", flush=True
                )
                execute_notebook(name, parameters, setup.output_directory / f"{name}.ipynb")
    rows = [Results(setup.results_directory).rows(setup.dataset, setup.threat) for setup in setups]
    print(f"\n{formats.format_text(comparison(pd.concat(rows)))}")
    for setup in {setup.run_name: setup for setup in setups}.values():
        print(f"Result figures and tables: {paths.format_path(setup.results_directory)}")
        notebook_directory = paths.format_path(setup.output_directory.parent)
        print(f"Executed notebooks and their other figures: {notebook_directory}")
    print(f"Done in {format_elapsed_time()}.")


def run_step(experiments: Sequence[Experiment], step: str, fold: int | None) -> None:
    """Compute `step` and its inputs for each of `experiments`, on `fold` or else on all folds."""
    for experiment in experiments:
        folds = ", ".join(map(str, experiment.get(step, None if fold is None else [fold])))
        print(
            f"{experiment.dataset}, {experiment.threat}: "
            f"{step} is stored for these folds: {folds or 'none'}."
        )


def format_forecast(setups: Sequence[Setup], extensions: bool) -> str:
    """Return the result of `create_forecast(setups, extensions)` as a sentence."""
    if (forecast := create_forecast(setups, extensions)) is None:
        return "Every step is stored."
    min_minutes, max_minutes = forecast.min_seconds / 60, forecast.max_seconds / 60
    if max_minutes < 180:
        duration = f"{math.floor(min_minutes)} to {math.floor(max_minutes) + 1} minutes"
    else:
        duration = f"{min_minutes / 60:.1f} to {max_minutes / 60:.0f} hours"
    return (
        f"Remaining work: about {duration} on this machine, depending on how many images survive "
        f"the attacks, and {forecast.disk_bytes / 1e6:,.0f} MB in "
        f"{paths.format_path(paths.get_runs_directory())}."
    )


def print_status(experiments: Sequence[Experiment], extensions: bool) -> None:
    """Print `status(extensions)` of each of `experiments`, and the forecast."""
    for experiment in experiments:
        table = experiment.status(extensions).to_markdown(index=False, tablefmt="simple")
        print(f"{experiment}\n{table}\n")
    print(format_forecast([experiment.setup for experiment in experiments], extensions))


def redraw_figures() -> None:
    """Redraw the figures and tables of every directory of results from its CSV files."""
    figures_directory = paths.get_figures_directory()
    if not (files := sorted(figures_directory.glob("*/results.csv"))):
        raise FileNotFoundError(
            f"There is no results.csv in a subdirectory of {figures_directory}: "
            "run the pipeline first."
        )
    with notebooks.start_kernel() as execute_notebook:
        for directory in (file.parent for file in files):
            rows = Results(directory).table()[["profile", "dataset", "norm", "eps"]]
            for row in rows.drop_duplicates().to_dict("records"):
                stem = get_file_stem(row["dataset"], Threat(row["norm"], row["eps"]))
                output_directory = paths.get_runs_directory() / "redrawn" / directory.name / stem
                for name in notebooks.FIGURE_NOTEBOOKS:
                    parameters = row | {"redraw": str(directory)}
                    execute_notebook(name, parameters, output_directory / f"{name}.ipynb")
            print(f"Redrawn: {paths.format_path(directory)}")
