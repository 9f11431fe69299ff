"""Jobs: calls of plain functions whose results are cached in the store."""

import copy
import dataclasses
import inspect
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn

from advt_lib import store
from advt_lib.core.state import get_device_and_dtype
from advt_lib.store import Record


@dataclass(frozen=True)
class JobType[**P, R]:
    """A function, with the names under which its arguments and its result are stored.

    These names are a stored format. They correspond by position to the function's parameters and
    to the result's fields, so the Python identifiers may change. Calling a job type with the
    function's arguments creates a `Job`.

    Args:
        kind: The subdirectory of the store.
        function: The computation. Its keyword-only parameters must not affect the result, and do
            not enter the key. Arguments that `**options` collects enter under their own names.
        input_keys: The key names of the first positional parameters, separated by spaces.
        result_keys: The stored names of the result's fields, separated by spaces.
        result_type: The dataclass that `function` returns, or None if it returns a single value.
            A field holds a tensor, a dictionary of tensors, or a value that JSON can represent.
        optional_keys: The key names of the remaining positional parameters. These enter the key
            only where they differ from their default, so adding one keeps all stored results.
        is_resumable: If True, `function` receives `checkpoint`: a path for its state, or None.
        runs_in_driver: If True, execute in the driver and cache the result.
    """

    kind: str
    function: Callable[P, R]
    input_keys: str
    result_keys: str
    result_type: Any = None
    optional_keys: str = ""
    is_resumable: bool = False
    runs_in_driver: bool = False

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> Job[R]:
        """Create the job that calls `function` with these arguments."""
        signature = inspect.signature(self.function)
        positional = [p for p in signature.parameters.values() if p.kind is p.POSITIONAL_OR_KEYWORD]
        signature.bind(*args, **kwargs)  # raises TypeError now, not in a worker
        arguments = {parameter.name: value for parameter, value in zip(positional, args)} | kwargs
        key = {name: value for name, value in arguments.items() if name not in signature.parameters}
        optional = self.optional_keys.split()
        for parameter, name in zip(positional, self.input_keys.split() + optional, strict=True):
            if parameter.name not in arguments:
                continue
            value = arguments[parameter.name]
            if name not in optional or isinstance(value, Tensor) or value != parameter.default:
                key[name] = value
        return Job(self, arguments, key)

    def encode_result(self, result: R) -> Record:
        """Convert a result of `function` to a record of the store. None is omitted."""
        values = [result] if self.result_type is None else list(vars(result).values())
        record: Record = {}
        for name, value in zip(self.result_keys.split(), values, strict=True):
            if isinstance(value, dict):
                record |= {f"{name}.{item}": tensor for item, tensor in value.items()}
            elif value is not None:
                record[name] = value
        return record

    def decode_result(self, record: Record) -> R:
        """Convert a record of the store to a result. Omitted fields get their defaults."""
        values: list[Any] = [
            record[name] if name in record else store.get_section(record, name) or None
            for name in self.result_keys.split()
        ]
        if self.result_type is None:
            return values[0]
        fields = zip(dataclasses.fields(self.result_type), values, strict=True)
        return self.result_type(**{f.name: value for f, value in fields if value is not None})


@dataclass(frozen=True)
class TuneTrial[R]:
    """How a job appears as a trial of Ray Tune.

    Args:
        config: The trial's hyperparameters.
        get_metrics: Computes the trial's metrics from the job's result. They include "final_score".
    """

    config: Mapping[str, Any]
    get_metrics: Callable[[R], Mapping[str, float]]


@dataclass(eq=False)
class Job[R]:
    """One call of a job type's function.

    Args:
        type: The function and its stored names.
        arguments: The function's arguments, by parameter name.
        key: Everything that the result depends on, by key name.
        trial: The job's description for Ray Tune, if it is a trial of a search.
        remaining_job_count: The number of jobs in later rounds of its plan, for the progress bar.
    """

    type: JobType[..., R]
    arguments: dict[str, Any]
    key: dict[str, Any]
    trial: TuneTrial[R] | None = None
    remaining_job_count: int = 0

    def execute(self, device: str | None = None) -> Record:
        """Call the function.

        Args:
            device: A device type such as "cuda". Models on another type are copied to it.

        Returns:
            The encoded result, with the versions, hardware and duration under "origin".
        """
        arguments = {name: _move_model(value, device) for name, value in self.arguments.items()}
        start_time = time.perf_counter()
        result = self.type.function(**arguments)
        origin = store.get_environment() | {"seconds": time.perf_counter() - start_time}
        return self.type.encode_result(result) | {"origin": origin}


def _move_model(value: object, device: str | None) -> object:
    if device and isinstance(value, nn.Module) and get_device_and_dtype(value)[0].type != device:
        return copy.deepcopy(value).to(device)
    return value
