"""Save and load a defense: one or more denoisers and an optional classifier, in one file."""

import copy
import inspect
import os
from pathlib import Path
from typing import Any

from torch import nn

from advt_lib import store
from advt_lib.core.state import fork_rng
from advt_lib.denoisers.registry import DENOISERS, get_denoiser_name
from advt_lib.denoisers.tensor import TensorDenoiser
from advt_lib.models import Classifier
from advt_lib.models.pretrained import load_weights


def save_defense(
    path: str | os.PathLike[str], denoiser: nn.Module, classifier: nn.Module | None = None
) -> None:
    """Save a defense as a safetensors file, which contains no code.

    Args:
        path: The file to write.
        denoiser: One of AdvT's denoisers or baselines, or an `nn.Sequential` of them.
        classifier: The classifier that follows the denoiser, or None to save the denoiser only.

    Raises:
        TypeError: If the class of a denoiser is not in `DENOISERS`.
    """
    denoisers = list(denoiser) if type(denoiser) is nn.Sequential else [denoiser]
    record: dict[str, Any] = {
        "denoisers": [
            (get_denoiser_name(module), _get_configuration(module)) for module in denoisers
        ]
    }
    for index, module in enumerate(denoisers):
        record |= {f"denoiser{index}.{key}": value for key, value in module.state_dict().items()}
    if classifier is not None:
        record["network"] = classifier._arguments if type(classifier) is Classifier else None
        record |= {f"classifier.{key}": value for key, value in classifier.state_dict().items()}
    store.save(Path(path).expanduser(), record)


def load_denoiser(path: str | os.PathLike[str]) -> nn.Module:
    """Load only the denoiser of a saved defense.

    Args:
        path: A file that `save_defense` wrote.

    Returns:
        The denoiser, or an `nn.Sequential` of several, in eval mode and with frozen parameters.

    Raises:
        ValueError: If the file is not a defense, or contains an unknown denoiser.
    """
    return _build_denoiser(_read_defense_record(path))


def load_defense(path: str | os.PathLike[str], classifier: nn.Module | None = None) -> nn.Module:
    """Load a saved defense.

    Args:
        path: A file that `save_defense` wrote.
        classifier: A module with the architecture of the saved classifier. It is required for a
            user-defined class, since the file contains no code. It is copied, and the saved
            weights, if any, are loaded into the copy.

    Returns:
        `nn.Sequential(denoiser, classifier)`, or the denoiser if there is no classifier. It is in
        eval mode.

    Raises:
        ValueError: If the file is not a defense, or `classifier` is required but is None or does
            not match the saved weights.
    """
    record = _read_defense_record(path)
    classifier = copy.deepcopy(classifier)
    if classifier is None and record.get("network"):
        with fork_rng(0):
            classifier = Classifier(*record["network"])
    if "network" in record:
        if classifier is None:
            raise ValueError(
                f"{path} contains the weights of a classifier of a user-defined class. Pass a "
                "module with the same architecture as classifier=, or use advt.load_denoiser."
            )
        load_weights(classifier, store.get_section(record, "classifier"), path)
    denoiser = _build_denoiser(record)
    return (denoiser if classifier is None else nn.Sequential(denoiser, classifier)).eval()


def _get_configuration(denoiser: nn.Module) -> dict[str, Any]:
    """Return the constructor arguments of a registered denoiser."""
    if type(denoiser) not in DENOISERS.values():
        raise TypeError(
            "denoiser must be one of AdvT's denoisers or baselines to be saved, "
            f"not {type(denoiser).__name__}."
        )
    if isinstance(denoiser, TensorDenoiser):
        return denoiser.settings
    return {name: getattr(denoiser, name) for name in inspect.signature(type(denoiser)).parameters}


def _read_defense_record(path: str | os.PathLike[str]) -> store.Record:
    record = store.read(Path(path).expanduser())
    if "denoisers" not in record or any(name not in DENOISERS for name, _ in record["denoisers"]):
        raise ValueError(f"{path} contains no defense that this version of AdvT supports.")
    return record


def _build_denoiser(record: store.Record) -> nn.Module:
    with fork_rng(0):
        denoisers = nn.Sequential(
            *(DENOISERS[name](**configuration) for name, configuration in record["denoisers"])
        )
    for index, module in enumerate(denoisers):
        module.load_state_dict(store.get_section(record, f"denoiser{index}"))
    return (denoisers[0] if len(denoisers) == 1 else denoisers).eval().requires_grad_(False)
