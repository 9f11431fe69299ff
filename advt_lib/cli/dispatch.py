"""The entry point, which maps parsed arguments to commands and errors to exit codes."""

import argparse
import io
import sys
from collections.abc import Sequence

import yaml

from advt_lib.cli import commands, notebooks
from advt_lib.cli.arguments import DENOISER_OPTIONS, parse_arguments
from advt_lib.cli.denoise import denoise_directory
from advt_lib.core.validation import parse_choice, parse_integer
from advt_lib.denoisers import TensorDenoiser, load_denoiser
from advt_lib.pipeline import Experiment
from advt_lib.pipeline.profiles import PROFILES, select_datasets_and_norms
from advt_lib.pipeline.settings import get_setting_fields, parse_settings


def main(argv: Sequence[str] | None = None) -> int:
    """Run `advt` with the arguments `argv`, or `sys.argv`, and return its exit code."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # a pipe on Windows could not encode "L∞"
    try:
        arguments = parse_arguments(argv)
        if arguments.command == "denoise":
            _run_denoise_command(arguments)
        elif arguments.command == "notebooks":
            count = notebooks.copy_notebooks(arguments.directory)
            print(f"Copied {count} notebooks that {arguments.directory} lacked.")
        elif arguments.command == "run" and arguments.figures:
            commands.redraw_figures()
        else:
            _run_pipeline_command(arguments)
    except (ValueError, OSError, RuntimeError, yaml.YAMLError) as error:
        print(f"advt: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        message = "advt: interrupted. Finished jobs are stored; the same command resumes."
        print(message, file=sys.stderr)
        return 130
    return 0


def _run_denoise_command(arguments: argparse.Namespace) -> None:
    options = {name: value for name, value in vars(arguments).items() if name in DENOISER_OPTIONS}
    if bool(arguments.defense) == bool(options):
        raise ValueError("Give either --defense FILE, or options such as --energy 0.99.")
    if "ranks" in options:
        options["ranks"] = options["ranks"].replace(",", " ").split()
    denoiser = load_denoiser(arguments.defense) if arguments.defense else TensorDenoiser(**options)
    size = None if arguments.size is None else parse_integer("size", arguments.size)
    count = denoise_directory(arguments.input_directory, arguments.output_directory, denoiser, size)
    print(f"Wrote {count:,} images to {arguments.output_directory}, with {denoiser}.")


def _run_pipeline_command(arguments: argparse.Namespace) -> None:
    setting_names = get_setting_fields()
    settings = {name: value for name, value in vars(arguments).items() if name in setting_names}
    if settings.get("space", "").startswith("{"):
        settings["space"] = yaml.safe_load(settings["space"])
    if "weights" in settings:  # make it absolute: the notebooks may run in another directory
        settings["weights"] = parse_settings(settings)["weights"]
    profile, eps = parse_choice("profile", arguments.profile, PROFILES), arguments.eps
    pairs = select_datasets_and_norms(profile, arguments.dataset, arguments.norm, eps)
    experiments = [Experiment(profile, dataset, norm, eps, **settings) for dataset, norm in pairs]
    # Loading validates the settings of every experiment before any work starts.
    datasets = {experiment.dataset: experiment.data for experiment in experiments}
    if arguments.command == "fetch":
        for name, data in datasets.items():
            print(
                f"{name}: {len(data.train):,} training and "
                f"{len(data.test):,} test images are ready."
            )
    elif arguments.command == "status":
        commands.print_status(experiments, arguments.extensions)
    elif arguments.step or arguments.fold:
        fold = None if arguments.fold is None else parse_integer("fold", arguments.fold, 0)
        commands.run_step(experiments, arguments.step or "top-ten", fold)
    else:
        setups = [experiment.setup for experiment in experiments]
        commands.run_notebooks(setups, settings, arguments.extensions)
