"""The actor through which the driver and Ray's workers exchange jobs, progress and results."""

from typing import Any


class Mailbox:
    """A dictionary of messages. It is pickled by value, so its process does not import torch."""

    def __init__(self) -> None:
        self._messages: dict[str, Any] = {}

    def put(self, key: str, message: Any) -> None:
        """Set the `message` under `key`."""
        self._messages[key] = message

    def get_many(self, keys: list[str]) -> list[Any]:
        """Return the message under each of `keys`, or None where there is none."""
        return [self._messages.get(key) for key in keys]

    def clear(self) -> None:
        """Delete all messages."""
        self._messages.clear()
