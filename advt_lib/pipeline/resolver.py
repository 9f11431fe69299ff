"""Computing steps in the order of their inputs."""

import sys
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import pandas as pd

from advt_lib.core import paths
from advt_lib.core.validation import parse_choice
from advt_lib.execution import PlanRun, finish_run, gather
from advt_lib.pipeline.declarations import Input, Step
from advt_lib.pipeline.registry import STEPS, select_steps
from advt_lib.pipeline.setup import Setup


class StepResolver:
    """Computes the values of steps, and keeps them in memory.

    Args:
        setup: The dataset, threat and settings.

    Attributes:
        store: The directory in which jobs are cached.
    """

    def __init__(self, setup: Setup) -> None:
        self.setup, self.store = setup, paths.get_runs_directory() / "store"
        self._values: dict[tuple[str, int], Any] = {}

    def is_resolved(self, name: str, fold: int) -> bool:
        """Return whether the value of the step `name` on `fold` is in memory."""
        return (name, fold) in self._values

    def resolve_step(self, name: str, folds: Iterable[int] | None = None) -> dict[int, Any]:
        """Return the value of the step `name` on each of `folds`. See `Experiment.get`."""
        setup = self.setup
        folds = list(setup.folds if folds is None else folds)
        if invalid := [fold for fold in folds if fold not in setup.folds]:
            raise ValueError(
                f"There is no fold {invalid[0]}: the folds are 0 to {setup.folds[-1]}."
            )
        step = STEPS[parse_choice("step", name, STEPS)]
        folds = [fold for fold in folds if fold == 0 or not step.first_fold_only]
        if missing := [fold for fold in folds if not self.is_resolved(step.name, fold)]:
            self._compute_step(step, missing)
        return {fold: self._values[step.name, fold] for fold in folds}

    def resolve_inputs(self, inputs: Mapping[str, Input], folds: list[int]) -> list[dict[str, Any]]:
        """Return the values of `inputs` by parameter name, for each of `folds`."""
        required_folds: dict[str, set[int]] = {}
        for name, fold in self._list_dependencies(inputs, folds):
            required_folds.setdefault(name, set()).add(fold)
        for name, step_folds in required_folds.items():  # a step's folds run concurrently
            self.resolve_step(name, sorted(step_folds))
        return [
            {
                parameter: self._values.get((source.step, source.get_fold(self.setup, fold)))  # type: ignore[arg-type]
                for parameter, source in inputs.items()
            }
            for fold in folds
        ]

    def get_status(self, extensions: bool) -> pd.DataFrame:
        """Return the table of `Experiment.status`, which describes `extensions`."""
        rows = []
        for step in select_steps(self.setup.settings.defenses, extensions):
            folds, runs = self.setup.folds[: 1 if step.first_fold_only else None], {}
            for fold in folds:
                if all(key in self._values for key in self._list_dependencies(step.inputs, [fold])):
                    runs[fold] = run = self._start_run(step, [fold])
                    if not run.pending:
                        self._values.setdefault((step.name, fold), run.value[0])
            remaining = [fold for fold in folds if not self.is_resolved(step.name, fold)]
            stored_count = sum(run.finished_count for run in runs.values())
            if not remaining:
                state = "done"
            elif stored_count:
                state = "started"
            else:
                state = "to do" if runs.keys() & remaining else "waiting"
            rows.append((step.name, step.description, state, stored_count, remaining))
        return pd.DataFrame(rows, columns=["step", "what", "state", "jobs_stored", "folds_left"])

    def _list_dependencies(
        self, inputs: Mapping[str, Input], folds: list[int]
    ) -> list[tuple[str, int]]:
        return [
            (source.step, source_fold)
            for source in inputs.values()
            for fold in folds
            if (source_fold := source.get_fold(self.setup, fold)) is not None
        ]

    def _start_run(self, step: Step, folds: list[int]) -> PlanRun[list[Any]]:
        inputs = self.resolve_inputs(step.inputs, folds)
        plans = [step.plan(self.setup, fold, **values) for fold, values in zip(folds, inputs)]
        return PlanRun(gather(plans), self.store)

    def _compute_step(self, step: Step, folds: list[int]) -> None:
        run, settings = self._start_run(step, folds), self.setup.settings
        if run.pending:
            message = f"Not stored yet: {step.description} (notebook {step.notebook}). Computing."
            print(message, file=sys.stderr)
        values = finish_run(
            run,
            settings.ray,
            device=self.setup.device,
            threads=settings.threads,
            use_tune=step.use_tune,
        )
        if run.result_grid is not None:
            values = [replace(search, result_grid=run.result_grid) for search in values]
        self._values |= {(step.name, fold): value for fold, value in zip(folds, values)}
