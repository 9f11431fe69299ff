"""The `advt` command."""

from advt_lib.cli.dispatch import main

__all__ = ["main"]
