"""The command line's arguments."""

import argparse
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from advt_lib.core.validation import parse_choice
from advt_lib.data import DATASETS
from advt_lib.decompositions import METHODS
from advt_lib.pipeline import STEPS
from advt_lib.pipeline.profiles import PROFILES
from advt_lib.pipeline.settings import get_setting_fields

_PIPELINE_COMMANDS = {
    "run": "run the six notebooks, and print the table",
    "status": "list the finished and the remaining steps",
    "fetch": "download and check the data, for machines without a network",
}
DENOISER_OPTIONS = {
    "method": ", ".join(METHODS),
    "ranks": "such as 7,12,3",
    "energy": "instead of ranks: the fraction of the sum of squares to keep",
    "noise": "instead of ranks: the standard deviation of the noise to remove",
    **dict.fromkeys(("patch", "stride", "padding", "dilation"), "in pixels"),
    "layout": "grid or stack",
    "merge": "mean or max",
}


def parse_arguments(argv: Sequence[str] | None) -> argparse.Namespace:
    """Parse `argv`, or `sys.argv` if it is None.

    Raises:
        ValueError: For an unknown option. The message names the nearest one.
    """
    parser = argparse.ArgumentParser(
        "advt", description="Defend image classifiers by tensor factorization."
    )
    subparsers = parser.add_subparsers(dest="command", required=True)

    def add_command(name: str, purpose: str) -> Any:
        return subparsers.add_parser(name, help=purpose, description=purpose, allow_abbrev=False)

    for name, purpose in _PIPELINE_COMMANDS.items():
        _add_pipeline_options(add_command(name, purpose), name)
    _add_denoise_options(
        add_command("denoise", "denoise a directory of images, and write PNG files to another")
    )
    notebooks = add_command("notebooks", "copy the notebooks and tutorials to a directory")
    notebooks.add_argument("directory", metavar="DIR", type=Path)

    arguments, unknown = parser.parse_known_args(argv)
    if unknown:
        command = f"advt {arguments.command}"
        options = re.findall(
            r"--[a-z-]+\b(?!_)", subparsers.choices[arguments.command].format_usage()
        )
        option = parse_choice(f"option of {command}", unknown[0].partition("=")[0], options)
        raise ValueError(f"{command} does not take {unknown[0]}. Did you mean {option}?")
    return arguments


def _add_pipeline_options(parser: argparse.ArgumentParser, command: str) -> None:
    parser.add_argument("--profile", default="demo", help=", ".join(PROFILES))
    parser.add_argument("--dataset", help=f"{', '.join(DATASETS)}, or the path of your own")
    parser.add_argument("--norm", help="Linf or L2; by default both")
    parser.add_argument("--eps", help="a number or a fraction such as 8/255; requires --norm")
    parser.add_argument(
        "--extensions", action="store_true", help="also latent attacks, the GAN and all --defenses"
    )
    if command == "run":
        parser.add_argument(
            "--figures", action="store_true", help="only redraw the figures from their tables"
        )
        parser.add_argument("--step", help=f"one step, without notebooks: {', '.join(STEPS)}")
        parser.add_argument("--fold", help="one fold, counted from 0, without notebooks")
    group = parser.add_argument_group("settings, which override the profile's")
    for name, field in get_setting_fields().items():
        spellings = dict.fromkeys([f"--{name.replace('_', '-')}", f"--{name}"])
        description = field.metadata["description"]
        group.add_argument(*spellings, default=argparse.SUPPRESS, metavar="X", help=description)


def _add_denoise_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("input_directory", metavar="IN", type=Path)
    parser.add_argument("output_directory", metavar="OUT", type=Path)
    parser.add_argument(
        "--defense", help="the file of a saved defense, instead of the options below"
    )
    parser.add_argument("--size", help="first resize and crop the images to squares of this side")
    for name, description in DENOISER_OPTIONS.items():
        parser.add_argument(f"--{name}", default=argparse.SUPPRESS, metavar="X", help=description)
