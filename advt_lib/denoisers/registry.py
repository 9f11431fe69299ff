"""The registry of denoiser classes, and the names of denoisers in tables and defense files."""

from torch import nn

from advt_lib.denoisers.baselines import BASELINES
from advt_lib.denoisers.soft import SoftDenoiser
from advt_lib.denoisers.tensor import TensorDenoiser

# The keys are stored in result tables and defense files. `save_defense` accepts only these classes,
# and reads each constructor argument from the attribute of the same name.
DENOISERS: dict[str, type[nn.Module]] = {
    "tensor": TensorDenoiser,
    "soft": SoftDenoiser,
    **{name: type(candidates[0]) for name, candidates in BASELINES.items()},
}


def get_denoiser_name(denoiser: nn.Module) -> str:
    """Return the name of a denoiser in tables.

    Args:
        denoiser: Any module.

    Returns:
        The key of its class in `DENOISERS`, or the class name if it is not registered.
    """
    names_by_class = {denoiser_class: name for name, denoiser_class in DENOISERS.items()}
    return names_by_class.get(type(denoiser), type(denoiser).__name__)


def describe_denoiser(denoiser: nn.Module | None) -> str:
    """Format the configuration of a denoiser on one line.

    Args:
        denoiser: Any module, or None.

    Returns:
        Its `extra_repr()`, its `repr()` if that is empty, or "none" for None.
    """
    if denoiser is None:
        return "none"
    return " ".join((denoiser.extra_repr() or repr(denoiser)).split())


def flatten_chain(module: nn.Module | None) -> list[nn.Module]:
    """List the stages of `module`: the leaves of nested `Sequential`s without hooks, or itself."""
    if module is None:
        return []
    if type(module) is nn.Sequential and not (module._forward_hooks or module._forward_pre_hooks):
        return [stage for child in module for stage in flatten_chain(child)]
    return [module]


def detect_optimization_loop(classifier: nn.Module, denoiser: nn.Module | None) -> bool | None:
    """Return whether `classifier` or `denoiser` optimizes in its forward pass; None if unknown.

    A module declares it with the attribute `has_optimization_loop`. The default is False for
    the classifier's modules and for registered denoisers.
    """
    flags = [
        getattr(
            stage, "has_optimization_loop", False if type(stage) in DENOISERS.values() else None
        )
        for stage in flatten_chain(denoiser)
    ]
    flags += [getattr(module, "has_optimization_loop", False) for module in classifier.modules()]
    return True if any(flags) else None if None in flags else False
