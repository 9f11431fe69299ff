"""The file format of stored results: safetensors, with a format version and a checksum."""

import functools
import hashlib
import json
import platform
import warnings
from importlib import metadata
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from advt_lib.core.files import write_atomically

FORMAT_VERSION = 1
Record = dict[str, Any]  # the values are tensors or JSON-serializable


def save(path: Path, result: Record) -> None:
    """Write a result atomically.

    Args:
        path: The file to create or replace.
        result: Tensors and JSON-serializable values, by name.
    """
    tensors = {
        name: value.detach().to("cpu", copy=True).contiguous()
        for name, value in result.items()
        if isinstance(value, torch.Tensor)
    }
    values_json = json.dumps({name: value for name, value in result.items() if name not in tensors})
    header = {
        "format": str(FORMAT_VERSION),
        "values": values_json,
        "sha256": _compute_checksum(tensors, values_json),
    }
    write_atomically(path, safetensors.torch.save(tensors, header))


def read(path: Path) -> Record:
    """Read a result that must exist, and verify its checksum. No code is executed.

    Args:
        path: A file that `save` wrote.

    Returns:
        The result, with its tensors on the CPU.

    Raises:
        FileNotFoundError: If the file does not exist.
        ValueError: If it is truncated or corrupt.
        RuntimeError: If its format version is newer than `FORMAT_VERSION`.
    """
    try:
        with safetensors.safe_open(path, "pt") as file:
            header = file.metadata() or {}
            if int(header["format"]) > FORMAT_VERSION:
                raise RuntimeError(
                    f"{path} has format version {header['format']}: upgrade AdvT to read it."
                )
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        if header["sha256"] == _compute_checksum(tensors, header["values"]):
            return json.loads(header["values"]) | tensors
    except safetensors.SafetensorError, KeyError, ValueError:
        pass
    raise ValueError(f"{path} is truncated or corrupt, or was not written by AdvT.")


def load(path: Path) -> Record | None:
    """Read a cached result, and treat a missing or corrupt file as a cache miss.

    Args:
        path: A file that `save` may have written.

    Returns:
        The result, or None if the file is missing or, with a warning, truncated or corrupt.

    Raises:
        RuntimeError: If the file's format version is newer than `FORMAT_VERSION`.
    """
    try:
        return read(path)
    except FileNotFoundError:
        return None
    except ValueError:
        warnings.warn(f"{path} is truncated or corrupt, and will be recomputed.", stacklevel=2)
        return None


def get_section(result: Record, prefix: str) -> dict[str, torch.Tensor]:
    """Extract the tensors that have a common key prefix, such as a model's state dict.

    Args:
        result: A stored result.
        prefix: The part of the keys before their first dot.

    Returns:
        The tensors with keys "<prefix>.<name>", by name.
    """
    return {
        key.partition(".")[2]: tensor
        for key, tensor in result.items()
        if key.startswith(f"{prefix}.")
    }


def get_environment() -> dict[str, Any]:
    """Describe this process, to record the origin of a result.

    Returns:
        A dictionary with the package "versions" and the "hardware".
    """
    hardware = {
        "system": f"{platform.system()} {platform.machine()}",
        "cpu": torch.backends.cpu.get_cpu_capability(),
        "threads": torch.get_num_threads(),
        "gpu": torch.cuda.get_device_name() if torch.cuda.is_initialized() else None,
    }
    return {"versions": _get_versions(), "hardware": hardware}


@functools.cache
def _get_versions() -> dict[str, str]:
    packages = ("advt", "torch", "numpy", "pyautoattack", "foolbox", "pillow")
    package_versions = {package: metadata.version(package) for package in packages}
    return {"python": platform.python_version()} | package_versions


def _compute_checksum(tensors: dict[str, torch.Tensor], values_json: str) -> str:
    digest = hashlib.sha256(values_json.encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tuple(tensor.shape)}".encode())
        digest.update(tensor.view(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()
