"""The profiles: named sets of settings."""

from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

from advt_lib import leaderboard
from advt_lib.data import locate_dataset
from advt_lib.pipeline.declarations import EXTENSIONS, ProfileSettings
from advt_lib.pipeline.settings import Settings
from advt_lib.threat import parse_norm

PROFILES = ("demo", "laptop", "paper")

# By the kind of images, and by norm.
DEFAULT_EPS = {
    "digits": {"Linf": "0.1", "L2": "1.5"},
    "small": {"Linf": "8/255", "L2": "0.5"},
    "large": {"Linf": "4/255", "L2": "3"},
}

_PROFILE_SETTINGS: ProfileSettings = {
    "demo": {
        "folds": 2,
        "width": 24,
        "epochs": 4,
        "learning_rates": (0.05, 0.1),
        "weight_decays": (0.01, 0.03),
        "pilot_epochs": 1,
        "pilot_images": 5000,
        "batch_size": 128,
        "n_val": 250,
        "n_test": 250,
        "authors_space": False,
        "trials": 48,
        "n_full": 0,
        "n_curve": 50,
    },
    # The recipe, search space and sizes of the authors' code.
    "paper": {
        "stratified": False,
        "classifier": "resnet18",
        "epochs": 200,
        "batch_size": 256,
        "optimizer": "sgd",
        "learning_rates": (0.01,),
        "weight_decays": (0.01,),
        "shift": 4,
        "n_val": None,
        "n_test": None,
        "attack_batch": 1000,
        "space": "authors",
        "authors_space": False,
        "sampler": "random",
        "mode": "full",
        "n_full": 0,
        "n_curve": 500,
    },
    # The embedded digits are few and easy to classify.
    "demo/digits": {
        "width": 8,
        "depth": 1,
        "epochs": 3,
        "batch_size": 64,
        "pilot_images": 1000,
        "shift": 1,
        "n_val": 100,
        "n_test": 100,
        "trials": 24,
        "n_curve": 20,
    },
    "laptop/digits": {"width": 16, "n_val": None},
    # A photograph costs fifty times as much as a CIFAR image.
    "*/large": {"batch_size": 64, "shift": 16, "attack_batch": 25, "authors_space": False},
    "demo/large": {
        "n_train": 5000,
        "pilot_images": 500,
        "attack": "autoattack-quick",
        "n_val": 100,
        "n_test": 100,
        "trials": 24,
        "n_white_box": 16,
        "baseline_folds": 0,
        "n_curve": 0,
    },
    "laptop/large": {"n_white_box": 100, "n_full": 0, "n_curve": 16},
    "paper/large": {
        "classifier": "torchvision/resnet18",
        "batch_size": 256,
        "attack_batch": 250,
        "n_val": 5000,
        "n_test": 5000,
        "space": "default",
    },
}


def resolve_settings(
    profile: str, image_kind: str, overrides: Mapping[str, Any]
) -> dict[type, Any]:
    """Combine the defaults, a profile's values and the user's.

    Args:
        profile: One of `PROFILES`.
        image_kind: A key of `DEFAULT_EPS`.
        overrides: The result of `parse_settings`.

    Returns:
        An instance of `Settings` and of each extension's settings type, by type.
    """
    if overrides.get("model") is not None:  # a pretrained classifier is the same in every fold
        overrides = {"folds": 1, **overrides}
    tables = {Settings: _PROFILE_SETTINGS}
    tables |= {e.settings_type: e.profile_settings for e in EXTENSIONS.values()}
    resolved: dict[type, Any] = {}
    for settings_type, table in tables.items():
        values: dict[str, Any] = {}
        for key in (profile, f"*/{image_kind}", f"{profile}/{image_kind}"):
            values |= table.get(key, {})
        values |= {f.name: overrides[f.name] for f in fields(settings_type) if f.name in overrides}
        resolved[settings_type] = settings_type(**values)
    return resolved


def select_datasets_and_norms(
    profile: str, dataset: str | None, norm: str | None, eps: float | str | None
) -> list[tuple[str | Path, str]]:
    """List the datasets and norms that a command runs.

    Args:
        profile: The demo runs both norms. The other profiles run the rows of the paper's table.
        dataset, norm, eps: The command's options, or None where they are not given.

    Returns:
        Pairs of a dataset's name or path and a norm.
    """
    if eps is not None and norm is None:
        raise ValueError(f"eps={eps} requires norm.")
    source = None if dataset is None else locate_dataset(dataset)
    norms = [parse_norm(norm)] if norm else ["Linf", "L2"]
    paper_rows: list[tuple[str | Path, str]] = [
        (name, threat.norm)
        for name, threat in leaderboard.PAPER
        if source in (None, name) and threat.norm in norms
    ]
    if paper_rows and profile != "demo":
        return paper_rows
    return [(source or "mnist-5k", norm) for norm in norms]
