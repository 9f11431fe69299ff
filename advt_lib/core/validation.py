"""Parsing and validation of user arguments. Each error message states the valid values."""

import difflib
import math
import numbers
from collections.abc import Iterable
from fractions import Fraction

from torch import nn


def _normalize_spelling(text: str) -> str:
    return "".join(character for character in text.casefold() if character.isalnum())


def parse_choice(
    name: str, value: object, choices: Iterable[str], *, list_choices: bool = True
) -> str:
    """Match a value to one of several strings, ignoring case and punctuation.

    Args:
        name: The name of the parameter, for the error message.
        value: The user's value.
        choices: The valid values.
        list_choices: Whether the error message lists `choices`.

    Returns:
        The matching member of `choices`.

    Raises:
        ValueError: If there is no match. The message suggests the closest choice.
    """
    choice_by_spelling = {_normalize_spelling(choice): choice for choice in choices}
    spelling = _normalize_spelling(str(value))
    if spelling in choice_by_spelling:
        return choice_by_spelling[spelling]
    message = f"Unknown {name} {value!r}."
    if close_matches := difflib.get_close_matches(spelling, choice_by_spelling, n=1):
        message += f" Did you mean {choice_by_spelling[close_matches[0]]!r}?"
    if list_choices:
        message += f" Choices: {', '.join(choice_by_spelling.values())}."
    raise ValueError(message)


def parse_integer(name: str, value: object, minimum: int = 1) -> int:
    """Convert a value to an integer with a lower bound.

    Args:
        name: The name of the parameter, for the error message.
        value: An integer, or a string of digits such as "12".
        minimum: The inclusive lower bound.

    Returns:
        The value as an `int`.

    Raises:
        ValueError: If `value` is not an integer, or is below the bound.
    """
    if isinstance(value, str) and value.strip().isdecimal():
        value = int(value)
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < minimum:
        raise ValueError(f"{name} must be an integer of at least {minimum}, not {value!r}.")
    return int(value)


def parse_number(
    name: str, value: object, minimum: float = 0.0, maximum: float = math.inf
) -> float:
    """Convert a value to a finite float within bounds.

    Args:
        name: The name of the parameter, for the error message.
        value: A number, or a string such as "8/255" or "1e-3".
        minimum: The inclusive lower bound.
        maximum: The inclusive upper bound.

    Returns:
        The value as a `float`.

    Raises:
        ValueError: If `value` is not a finite number, or is out of bounds.
    """
    try:
        number = float(Fraction(str(value).replace(" ", "")))
    except ValueError, ZeroDivisionError, OverflowError:
        raise ValueError(f"{name} must be a number or a fraction, not {value!r}.") from None
    if not minimum <= number <= maximum:
        bounds = (
            f"at least {minimum:g}"
            if maximum == math.inf
            else f"between {minimum:g} and {maximum:g}"
        )
        raise ValueError(f"{name} must be {bounds}, not {value!r}.")
    return number


def check_module(name: str, value: object) -> None:
    """Validate that an argument is a torch module.

    Args:
        name: The name of the parameter, for the error message.
        value: The user's value.

    Raises:
        TypeError: If `value` is not a `torch.nn.Module`.
    """
    if not isinstance(value, nn.Module):
        raise TypeError(f"{name} must be a torch.nn.Module, not {type(value).__name__}.")
