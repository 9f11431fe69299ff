"""Loading of pretrained classifiers. Reading a weights file executes no code."""

import copy
import os
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from advt_lib.core.state import fork_rng
from advt_lib.models import zoos
from advt_lib.models.classifier import Classifier, Normalized
from advt_lib.models.registry import NETWORKS, parse_network_name

# The keys under which training checkpoints commonly nest their state dict.
_CHECKPOINT_KEYS = ("state_dict", "model_state_dict", "model", "net")


def load_classifier(
    model: str | nn.Module, weights: str | os.PathLike[str] | None = None
) -> nn.Module:
    """Load a pretrained classifier.

    Args:
        model: "timm/<model>" or "torchvision/<model>", which gets the normalization of its
            pretrained weights; or a module, which is copied.
        weights: A safetensors file, or a state dict saved by `torch.save`. If None, the weights of
            a named model are downloaded, and a module keeps its own.

    Returns:
        A module in eval mode, from images in [0, 1], N × C × H × W, to logits.

    Raises:
        FileNotFoundError: If `weights` does not exist.
        ValueError: If `model` has no pretrained weights, or `weights` is unreadable or does not
            match the model.
    """
    state = None if weights is None else read_weights(Path(weights).expanduser())
    if isinstance(model, nn.Module):
        classifier = copy.deepcopy(model)
    elif (name := parse_network_name(model)) in NETWORKS:
        raise ValueError(
            f"model={name!r} has no pretrained weights. Train it, or load it with "
            "advt.load_defense."
        )
    else:
        with fork_rng(0):
            pretrained_state, mean, std = zoos.load_pretrained_weights(name, download=state is None)
            state = state or pretrained_state
            classifier = Classifier(name, 3, _infer_class_count(name, state))
        for buffer, values in ((classifier.mean, mean), (classifier.std, std)):
            buffer.copy_(torch.tensor(values).view(-1, 1, 1))
    if state is not None:
        # A state dict without the normalization's buffers belongs to the wrapped network.
        if isinstance(classifier, Classifier | Normalized) and "mean" not in state:
            load_weights(classifier.network, state, weights or model)
        else:
            load_weights(classifier, state, weights or model)
    return classifier.eval()


def _infer_class_count(name: str, state: dict[str, Tensor]) -> int:
    """Return the length in `state` of the last tensor whose shape depends on the class count."""
    with torch.device("meta"):
        two_classes, three_classes = (
            zoos.build_untrained_model(name, n_classes).state_dict() for n_classes in (2, 3)
        )
    head_key = [key for key in two_classes if two_classes[key].shape != three_classes[key].shape][
        -1
    ]
    return len(state.get(head_key, state.get(f"network.{head_key}", two_classes[head_key])))


def read_weights(path: Path) -> dict[str, Tensor]:
    """Read a state dict without executing code.

    Args:
        path: A safetensors file, or a state dict or training checkpoint saved by `torch.save`.

    Returns:
        The tensors on the CPU, without the key prefixes of `DataParallel` and `torch.compile`.

    Raises:
        FileNotFoundError: If the file does not exist.
        ValueError: If it is truncated or corrupt, or contains no state dict.
    """
    if not path.is_file():
        raise FileNotFoundError(f"The weights file {path} does not exist.")
    state: Any
    try:
        if path.suffix.lower() == ".safetensors":
            state = safetensors.torch.load_file(path)
        else:
            state = torch.load(path, "cpu", weights_only=True)
    except Exception:  # torch.load raises many exception types for a file in another format
        state = None
    for key in _CHECKPOINT_KEYS:
        if isinstance(state, dict) and isinstance(state.get(key), dict):
            state = state[key]
    if not (state and isinstance(state, dict) and all(map(torch.is_tensor, state.values()))):
        raise ValueError(
            f"{path} is truncated or corrupt, or is not a state dict. Loading a pickled model "
            "would execute code: save model.state_dict() instead."
        )
    return {
        key.removeprefix("module.").removeprefix("_orig_mod."): tensor
        for key, tensor in state.items()
    }


def load_weights(model: nn.Module, state: dict[str, Tensor], source: object) -> None:
    """Load a complete state dict into a model, in place.

    Args:
        model: The module that receives the weights.
        state: The state dict.
        source: The path or name of the weights, for the error message.

    Raises:
        ValueError: If keys or shapes do not match. The message names them.
    """
    try:
        model.load_state_dict(state)
    except RuntimeError as error:
        details = " ".join(str(error).split())[:400]
        raise ValueError(f"The weights in {source} do not match the model. {details}") from None
