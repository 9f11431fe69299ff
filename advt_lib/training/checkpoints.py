"""The state of an unfinished training run, in a file."""

import time
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import nn

from advt_lib import store
from advt_lib.training.result import TrainingState

# On a GPU, an epoch can take less time than writing its checkpoint.
_MIN_INTERVAL_SECONDS = 10


class Checkpointer:
    """Saves and restores a model, its optimizers and a `TrainingState`.

    Args:
        path: The checkpoint file, or None to save nothing.
        model: The model that is trained.
        optimizers: Its optimizers.
    """

    def __init__(
        self, path: Path | None, model: nn.Module, optimizers: Sequence[torch.optim.Optimizer]
    ) -> None:
        self._path, self._model, self._optimizers = path, model, optimizers
        self._last_save_time = time.monotonic()

    def restore(self) -> TrainingState:
        """Load the model and the optimizers, and return the saved state, or else an empty one."""
        if not (self._path and (record := store.load(self._path))):
            return TrainingState()
        self._model.load_state_dict(store.get_section(record, "last"))
        for index, optimizer in enumerate(self._optimizers):
            state_dict = optimizer.state_dict()
            for key, value in store.get_section(record, f"optimizer{index}").items():
                parameter_index, name = key.split(".")
                state_dict["state"].setdefault(int(parameter_index), {})[name] = value
            optimizer.load_state_dict(state_dict)
        return TrainingState(store.get_section(record, "best"), record["history"])

    def save(self, state: TrainingState) -> None:
        """Save the model, the optimizers and `state`, at most every ten seconds."""
        if not self._path or time.monotonic() - self._last_save_time < _MIN_INTERVAL_SECONDS:
            return
        sections = {"best": state.weights, "last": self._model.state_dict()}
        for index, optimizer in enumerate(self._optimizers):
            for parameter_index, values in optimizer.state_dict()["state"].items():
                sections[f"optimizer{index}.{parameter_index}"] = values
        tensors = {f"{p}.{k}": v for p, section in sections.items() for k, v in section.items()}
        store.save(self._path, {"history": state.history} | tensors)
        self._last_save_time = time.monotonic()
