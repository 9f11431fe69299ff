"""Users' denoisers and classifiers, named as module:factory."""

import importlib
import sys
from pathlib import Path

from torch import nn

from advt_lib.core import paths
from advt_lib.core.state import fork_rng
from advt_lib.execution.ray_backend.cluster import PICKLE_BY_VALUE_MODULES
from advt_lib.models.pretrained import load_classifier


def call_factory(name: str) -> list[nn.Module]:
    """Import and call a factory.

    Args:
        name: module:factory. The module is in the root directory, or is installed.

    Returns:
        The modules that the factory returns, as a list.
    """
    module_name, factory_name = name.split(":")
    root = str(paths.get_root_directory())
    sys.path.insert(0, root)
    try:
        try:
            module = importlib.import_module(module_name)
        except ModuleNotFoundError as error:
            raise ValueError(
                f"{name}: {error}, in {root} or among the installed packages."
            ) from None
        if not callable(factory := getattr(module, factory_name, None)):
            raise ValueError(f"{name}: {module_name} has no function or class {factory_name}.")
        with fork_rng(0):  # randomly initialized weights would otherwise never give a cache hit
            result = factory()
    finally:
        sys.path.remove(root)
    modules = list(result) if isinstance(result, list | tuple) else [result]
    if not modules or not all(isinstance(item, nn.Module) for item in modules):
        raise ValueError(f"{name} must return a torch.nn.Module or a list of them, not {result!r}.")
    is_installed = "site-packages" in Path(module.__file__ or "").parts
    if not is_installed and not module_name.startswith("advt_lib"):
        PICKLE_BY_VALUE_MODULES.add(module)
    return modules


def load_pretrained_model(model: str | nn.Module, weights: str | None) -> nn.Module:
    """Return the classifier that the settings `model` and `weights` name, on the CPU."""
    if isinstance(model, str) and ":" in model:
        modules = call_factory(model)
        if len(modules) > 1:
            raise ValueError(f"{model} must return one classifier, not {len(modules)}.")
        model = modules[0]
    return load_classifier(model, weights).cpu()
