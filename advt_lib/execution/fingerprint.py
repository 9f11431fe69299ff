"""Digests of everything that a result depends on: parameters, tensors, models and users' code."""

import dataclasses
import dis
import functools
import hashlib
import inspect
import pickle
import sys
import types
import uuid
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import nn

from advt_lib.core.key_names import KEY_NAMES

# Code from these packages is identified by name. Users' code is hashed, so an edit changes the key.
_LIBRARIES = ("advt_lib", "numpy", "PIL", "scipy", "timm", "torch", "torchvision")
_PACKAGES_IDENTIFIED_BY_NAME = {*sys.stdlib_module_names, *_LIBRARIES}
_SCALAR_TYPES = (
    *(str, bytes, bool, int, float, complex, type(None), range, slice),
    *(torch.dtype, torch.device),
)
_MODULE_INTERNALS = set(vars(nn.Module())) - {"_modules", "_parameters", "_buffers"}


class Fingerprinter:
    """Computes digests, and memoizes them by identity. Objects must not change during its life."""

    def __init__(self) -> None:
        self._memo: dict[int, tuple[object, str]] = {}

    def get_digest(self, value: object) -> str:
        """Return the SHA-256 digest of `value` in hexadecimal, or the repr of a scalar."""
        if isinstance(value, _SCALAR_TYPES):
            return repr(value)
        if id(value) not in self._memo:
            self._memo[id(value)] = value, "cycle"
            digest = hashlib.sha256()
            for item in _iterate_components(value):
                is_buffer = isinstance(item, memoryview)
                digest.update(item if is_buffer else self.get_digest(item).encode())
                digest.update(b"\0")
            self._memo[id(value)] = value, digest.hexdigest()
        return self._memo[id(value)][1]


def compute_digest(value: object) -> str:
    """Return the digest of one `value`. See `Fingerprinter.get_digest`."""
    return Fingerprinter().get_digest(value)


def _iterate_components(value: Any) -> Iterator[Any]:
    if isinstance(value, torch.Tensor):
        yield from (value.dtype, tuple(value.shape))
        yield value.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().data
    elif isinstance(value, np.ndarray | np.generic) and value.dtype != object:
        yield from (str(value.dtype), value.shape, memoryview(value.tobytes()))
    elif isinstance(value, list | tuple):
        yield from value
    elif isinstance(value, set | frozenset):
        yield from sorted(value, key=repr)
    elif isinstance(value, dict):
        yield from value.items()
    elif isinstance(value, nn.Module):
        yield from (type(value), _get_module_attributes(value))
        for hooks in (value._forward_pre_hooks, value._forward_hooks, value._backward_hooks):
            yield list(hooks.values())
    elif isinstance(value, type | types.FunctionType | types.ModuleType):
        yield from _iterate_code_components(value)
    elif isinstance(value, types.CodeType):
        yield from (value.co_code, value.co_consts, value.co_names)
    elif isinstance(value, types.MethodType):
        yield from (value.__func__, value.__self__)
    elif isinstance(value, functools.partial):
        yield from (value.func, value.args, value.keywords)
    elif dataclasses.is_dataclass(value):
        yield from (type(value), _get_dataclass_fields(value))
    elif _get_package(type(value)) not in _PACKAGES_IDENTIFIED_BY_NAME and hasattr(
        value, "__dict__"
    ):
        yield from (type(value), vars(value))
    else:
        try:
            yield memoryview(pickle.dumps(value, protocol=5))
        except Exception:
            yield uuid.uuid4().hex  # an object that cannot be hashed never gives a cache hit


def _get_module_attributes(module: nn.Module) -> dict[str, Any]:
    attributes = {k: v for k, v in vars(module).items() if k not in _MODULE_INTERNALS}
    for names in (KEY_NAMES[cls] for cls in type(module).__mro__ if cls in KEY_NAMES):
        attributes = {**names.constants, **attributes}
        attributes = {k: v for k, v in attributes.items() if k not in names.excluded}
    return dict(sorted(attributes.items()))


def _get_dataclass_fields(value: Any) -> dict[str, Any]:
    fields = [field for field in dataclasses.fields(value) if field.compare]
    if (names := KEY_NAMES.get(type(value))) is None:
        return {field.name: getattr(value, field.name) for field in fields}
    entries = {name: getattr(value, field.name) for name, field in zip(names.fields, fields)}
    entries |= names.constants
    for field in fields[len(names.fields) :]:
        if compute_digest(getattr(value, field.name)) != compute_digest(field.default):
            entries[field.name] = getattr(value, field.name)
    return entries


def _get_package(value: Any) -> str:
    name = value.__name__ if isinstance(value, types.ModuleType) else value.__module__
    return str(name).partition(".")[0]


def _iterate_code_components(value: Any) -> Iterator[object]:
    names = KEY_NAMES.get(value)
    yield _get_package(value)
    yield names.name if names else getattr(value, "__qualname__", value.__name__)
    if isinstance(value, types.FunctionType):
        yield [cell.cell_contents for cell in value.__closure__ or ()]
    if _get_package(value) in _PACKAGES_IDENTIFIED_BY_NAME:
        return
    if isinstance(value, types.ModuleType):
        file = getattr(value, "__file__", None) or ""
        yield inspect.getsource(value) if file.endswith(".py") else file
    elif isinstance(value, type):
        yield value.__bases__
        for name, member in vars(value).items():
            if name in ("__init__", "__call__") or not name.startswith(("__", "_abc")):
                yield name, getattr(member, "__func__", getattr(member, "fget", member))
    else:
        yield from (value.__code__, value.__defaults__, value.__kwdefaults__)
        global_names = _iterate_global_names(value.__code__)
        yield {name: value.__globals__[name] for name in global_names if name in value.__globals__}


def _iterate_global_names(code: types.CodeType) -> Iterator[str]:
    """Yield the global names that a function or its nested functions read."""
    yield from (i.argval for i in dis.get_instructions(code) if i.opname == "LOAD_GLOBAL")
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _iterate_global_names(constant)
