"""How a setting is declared, and the parsers of its values, which may arrive as strings."""

import dataclasses
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from torch import nn

from advt_lib.core.validation import parse_choice, parse_integer, parse_number
from advt_lib.models import parse_network_name
from advt_lib.pipeline.declarations import get_defense_names
from advt_lib.search import SPACES, Space

type Parser = Callable[[str, Any], Any]  # from a setting's name and value to the parsed value


def declare_setting(
    default: Any, parser: Parser, description: str, affects_results: bool = True
) -> Any:
    """Create the dataclass field of a setting.

    Args:
        default: Its value in the `laptop` profile.
        parser: Validates and converts a value.
        description: The help text of its command-line option.
        affects_results: If False, changing it does not change the name of the output directory.

    Returns:
        The field.
    """
    metadata = {"parser": parser, "description": description}
    return dataclasses.field(default=default, compare=affects_results, metadata=metadata)


def create_choice_parser(choices: Iterable[str]) -> Parser:
    """Create the parser that accepts one of `choices`."""
    return lambda name, value: parse_choice(name, value, choices)


def allow_none(parser: Parser, keyword: str = "") -> Parser:
    """Wrap `parser` so that None, "none" and `keyword` become None."""
    return lambda name, value: (
        None if str(value).lower() in (keyword, "none") else parser(name, value)
    )


def parse_non_negative_integer(name: str, value: Any) -> int:
    """Parse the `value` of the setting `name` as an integer of at least 0."""
    return parse_integer(name, value, 0)


def parse_fraction(name: str, value: Any) -> float:
    """Parse the `value` of the setting `name` as a number from 0 to 1."""
    return parse_number(name, value, 0, 1)


def parse_numbers(name: str, value: Any) -> tuple[float, ...]:
    """Parse the `value` of the setting `name` as one or more distinct numbers."""
    if isinstance(value, str):
        value = value.strip("[]()").replace(",", " ").split()
    numbers = [parse_number(name, v) for v in (value if isinstance(value, Iterable) else [value])]
    if not numbers:
        raise ValueError(f"{name} needs at least one number.")
    return tuple(dict.fromkeys(numbers))


def parse_boolean(name: str, value: Any) -> bool:
    """Parse the `value` of the setting `name` as true or false."""
    return parse_choice(f"value of {name}", value, ("true", "false")) == "true"


def parse_defenses(name: str, value: Any) -> tuple[str, ...]:
    """Parse the `value` of the setting `name` as names of defenses, "all" or "none"."""
    words = re.findall(r"[\w-]+", value) if isinstance(value, str) else value or ()
    defenses = get_defense_names()
    selected = {parse_choice("defense", word, (*defenses, "all", "none")) for word in words}
    return tuple(defense for defense in defenses if selected & {defense, "all"})


def parse_space(name: str, value: Any) -> Space | str:
    """Parse the `value` of the setting `name` as a `Space`, its arguments or a key of `SPACES`."""
    if isinstance(value, dict):
        parameters = [field.name for field in dataclasses.fields(Space)]
        return Space(**{parse_choice("key of space", k, parameters): v for k, v in value.items()})
    return value if isinstance(value, Space) else parse_choice(name, value, SPACES)


def parse_factory(name: str, value: Any) -> str:
    """Parse the `value` of the setting `name` as module:factory."""
    if not re.fullmatch(r"\w+(\.\w+)*:\w+", str(value)):
        raise ValueError(f"{name} must be module:factory, such as my_defense:build, not {value!r}.")
    return str(value)


def parse_network(name: str, value: Any) -> str:
    """Parse the `value` of the setting `name` as the name of a network."""
    return parse_network_name(value)


def parse_model(name: str, value: Any) -> str | nn.Module:
    """Parse the `value` of the setting `name` as a module, module:factory or a network's name."""
    if isinstance(value, nn.Module):
        return value
    return parse_factory(name, value) if ":" in str(value) else parse_network_name(value)


def parse_file(name: str, value: Any) -> str:
    """Parse the `value` of the setting `name` as an existing file, and return its absolute path."""
    if not (path := Path(value).expanduser().absolute()).is_file():
        raise FileNotFoundError(f"The {name} file {path} does not exist.")
    return str(path)


def parse_ray_address(name: str, value: Any) -> str:
    """Parse the `value` of the setting `name` as host:port, "local", "off", "auto" or a boolean."""
    address = {"true": "local", "false": "off"}.get(str(value).lower(), str(value))
    if re.fullmatch(r"\S+:\d+", address):
        return address
    return parse_choice(name, address, ("local", "off", "auto"))
