"""Passing papermill's parameters from a notebook to its experiment."""

import ast
from collections.abc import Mapping
from typing import Any

_DECLARED_PARAMETERS = {"profile", "dataset", "norm", "eps", "settings", "redraw"}


def overrides(settings: Mapping[str, Any], namespace: Mapping[str, Any]) -> dict[str, Any]:
    """Merge `settings` with the undeclared parameters that papermill injected into a notebook.

    papermill only warns about a parameter that the notebook does not declare. If such parameters
    are passed to the experiment, `-p epochs 3` works as a setting and `-p epocs 3` raises an error.

    Args:
        settings: The notebook's parameter `settings`, such as `{"epochs": 3}`.
        namespace: The notebook's `globals()`.

    Returns:
        Keyword arguments for `Experiment`. An injected parameter takes precedence over `settings`.

    Raises:
        TypeError: If `settings` is not a mapping.
    """
    if not isinstance(settings, Mapping):
        raise TypeError(f"settings must be a dictionary such as {{'epochs': 3}}, not {settings!r}.")
    names = [name for name in _find_injected_names(namespace) if name not in _DECLARED_PARAMETERS]
    return {**settings, **{name: namespace[name] for name in names}}


def _find_injected_names(namespace: Mapping[str, Any]) -> list[str]:
    """Return the variables assigned by papermill's last cell in IPython's input history, `In`."""
    cells = [cell for cell in namespace.get("In", []) if cell.startswith("# Parameters\n")]
    if not cells:
        return []
    return [
        node.id
        for node in ast.walk(ast.parse(cells[-1]))
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
    ]
