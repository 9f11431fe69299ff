"""Progress bars, and progress reporting from any depth of a job's call stack."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from tqdm import tqdm

_listener: ContextVar[Callable[[float], object] | None] = ContextVar("listener", default=None)


def report_progress(fraction: float) -> None:
    """Report the progress of the current job to the active listener, if there is one.

    Args:
        fraction: The completed fraction of the job, in [0, 1].
    """
    if listener := _listener.get():
        listener(fraction)


@contextmanager
def listen_to_progress(listener: Callable[[float], object]) -> Iterator[None]:
    """Set the progress listener for the duration of a `with` block.

    Args:
        listener: Called with the `fraction` of each `report_progress` call in the block.
    """
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def create_progress_bar(label: str, total: int) -> tqdm:
    """Create a progress bar that appears after two seconds.

    It is a text bar, not a widget, so that papermill can forward it to the terminal.

    Args:
        label: The text in front of the bar.
        total: The count that corresponds to 100%.

    Returns:
        The bar, which is cleared when it is closed.
    """
    return tqdm(
        desc=label,
        total=total,
        bar_format="{desc}: {percentage:3.0f}%|{bar:20}| {elapsed} elapsed, {remaining} remaining",
        delay=2,
        mininterval=1,
        miniters=0,
        smoothing=0,
        leave=False,
    )
