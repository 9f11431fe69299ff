"""The registry of steps, and the registration of extensions."""

from dataclasses import replace

from advt_lib.pipeline.declarations import EXTENSIONS, Extension, Step
from advt_lib.pipeline.steps import CORE_STEPS
from advt_lib.results.extras import EXTRA_TABLES

STEPS: dict[str, Step] = {step.name: step for step in CORE_STEPS}


def register_extension(extension: Extension) -> None:
    """Make the steps, settings, tables and plots of `extension` available."""
    EXTENSIONS[extension.name] = extension
    STEPS.update({step.name: replace(step, first_fold_only=True) for step in extension.steps})
    EXTRA_TABLES.update(extension.plots)


def select_steps(defenses: tuple[str, ...], all_extensions: bool = False) -> list[Step]:
    """List the steps of a run: those of no extension, and those of the selected extensions.

    Args:
        defenses: The names of the selected extensions.
        all_extensions: If True, select every extension.

    Returns:
        The steps, each after its inputs.
    """
    unselected = (
        [] if all_extensions else [e for e in EXTENSIONS.values() if e.name not in defenses]
    )
    excluded_names = {step.name for extension in unselected for step in extension.steps}
    return [step for step in STEPS.values() if step.name not in excluded_names]
