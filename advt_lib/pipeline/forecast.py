"""A rough forecast of the time and disk space that the remaining steps take."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from advt_lib.pipeline.cost import Workload
from advt_lib.pipeline.registry import STEPS
from advt_lib.pipeline.resolver import StepResolver
from advt_lib.pipeline.setup import Setup

_NOTEBOOK_SECONDS, _NOTEBOOK_BYTES = 20, 4e6  # the notebooks' own cells and outputs


@dataclass(frozen=True)
class Forecast:
    """The range from `min_seconds` to `max_seconds` of the remaining time, and its `disk_bytes`."""

    min_seconds: float
    max_seconds: float
    disk_bytes: float


def create_forecast(setups: Sequence[Setup], extensions: bool = False) -> Forecast | None:
    """Sum the costs that the unfinished steps declare.

    Args:
        setups: The setups of one command's experiments. Steps that they share count once.
        extensions: See `Experiment.status`.

    Returns:
        The forecast, or None if every step is stored.
    """
    seconds, disk_bytes, counted_datasets = np.zeros(2), 0.0, set()
    for setup in setups:
        status = StepResolver(setup).get_status(extensions)
        remaining = [
            (STEPS[name], fold)
            for name, folds in zip(status.step, status.folds_left)
            for fold in folds
            if STEPS[name].depends_on_threat or setup.dataset not in counted_datasets
        ]
        counted_datasets.add(setup.dataset)
        if remaining:
            workload = Workload(setup)
            costs = [step.estimate_cost(workload, fold) for step, fold in remaining]
            seconds += _NOTEBOOK_SECONDS + sum(cost.seconds for cost in costs)
            disk_bytes += _NOTEBOOK_BYTES + sum(cost.disk_bytes for cost in costs)
    return Forecast(float(seconds[0]), float(seconds[1]), disk_bytes) if disk_bytes else None
