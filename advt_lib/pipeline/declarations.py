"""How a step and an extension declare themselves."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import pandas as pd

from advt_lib.execution import Plan

if TYPE_CHECKING:
    from advt_lib.pipeline.cost import Cost, Workload
    from advt_lib.pipeline.setup import Setup

# Settings by name, under "<profile>", "*/<image kind>" or "<profile>/<image kind>".
type ProfileSettings = Mapping[str, Mapping[str, Any]]


@dataclass(frozen=True)
class Input:
    """The value of an earlier step.

    Args:
        step: The name of that step.
        get_fold: Maps the setup and the current fold to the fold whose value is used. If it returns
            None, the input is None. The default is the current fold.
    """

    step: str
    get_fold: Callable[[Setup, int], int | None] = lambda setup, fold: fold


@dataclass(frozen=True)
class Step:
    """One step of the pipeline.

    Args:
        name: The name for `Experiment.get` and `advt run --step`.
        description: What it computes, for `advt status`.
        notebook: The notebook that shows it: a path below `notebooks/`, without the suffix.
        plan: Called as `plan(setup, fold, **inputs)`. It returns the plan of the step's value.
        estimate_cost: Called as `estimate_cost(workload, fold)`, for the forecast.
        inputs: The earlier steps whose values `plan` receives, by parameter name.
        first_fold_only: If True, the step exists for fold 0 alone.
        depends_on_threat: If False, runs with different threats share its results.
        use_tune: If True, its value is a `Search` or None, and Ray Tune runs its jobs.
    """

    name: str
    description: str
    notebook: str
    plan: Callable[..., Plan[Any]]
    estimate_cost: Callable[[Workload, int], Cost]
    inputs: Mapping[str, Input] = field(default_factory=dict)
    first_fold_only: bool = False
    depends_on_threat: bool = True
    use_tune: bool = False


@dataclass(frozen=True)
class ExtensionTables:
    """What an extension publishes.

    Args:
        rows: Its rows of `results.csv`, or None.
        extras: Its own tables, by name.
    """

    rows: pd.DataFrame | None
    extras: Mapping[str, pd.DataFrame]


@dataclass(frozen=True)
class Extension:
    """An optional part of the pipeline, which runs on the first fold.

    Args:
        name: The name for `Experiment.publish_extension`, and for the setting `defenses`.
        steps: Its steps, each after its inputs.
        settings_type: A frozen dataclass of its settings, declared with `declare_setting`.
        profile_settings: The values of those settings in the profiles, where not the defaults.
        create_tables: Called as `create_tables(setup, **table_inputs)`.
        table_inputs: The steps whose values `create_tables` receives, by parameter name.
        plots: For each of its own tables, the "module:function" that plots it.
        is_defense: If True, the setting `defenses` can select it. It then has the steps `name` and
            "<name>-evaluate".
        check_setup: If it is selected, this raises an error for unusable settings before any work.
    """

    name: str
    steps: Sequence[Step]
    settings_type: Any
    profile_settings: ProfileSettings
    create_tables: Callable[..., ExtensionTables]
    table_inputs: Mapping[str, Input]
    plots: Mapping[str, str]
    is_defense: bool = False
    check_setup: Callable[[Setup], object] = lambda setup: None


EXTENSIONS: dict[str, Extension] = {}


def get_defense_names() -> list[str]:
    """List the extensions that the setting `defenses` can select."""
    return [name for name, extension in EXTENSIONS.items() if extension.is_defense]
