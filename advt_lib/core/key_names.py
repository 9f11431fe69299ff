"""The names under which classes enter cache keys.

A cache key is a stored format. A class that can be an input of a job therefore declares its key
names as strings, and its Python identifiers may change without orphaning stored results.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class KeyNames:
    """The arguments of `declare_key_names` for one class."""

    name: str
    fields: tuple[str, ...]
    constants: Mapping[str, Any]
    excluded: tuple[str, ...]


KEY_NAMES: dict[type, KeyNames] = {}


def declare_key_names[T: type](
    name: str,
    fields: str = "",
    *,
    constants: Mapping[str, Any] | None = None,
    excluded: tuple[str, ...] = (),
) -> Callable[[T], T]:
    """Create a class decorator that fixes how the class's instances enter cache keys.

    Args:
        name: The key name of the class.
        fields: For a dataclass, the key names of its first compared fields, in order and separated
            by spaces. A later field enters the key only where it differs from its default, so
            adding one keeps all stored results. A module enters with all of its attributes, under
            their own names: like its state dict, these are a stored format.
        constants: Entries that every key of the class contains, although they are no attributes.
        excluded: Attributes of a module that do not affect its output.

    Returns:
        The decorator, which returns the class unchanged.
    """

    def register(cls: T) -> T:
        KEY_NAMES[cls] = KeyNames(name, tuple(fields.split()), constants or {}, excluded)
        return cls

    return register
