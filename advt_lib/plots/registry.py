"""The plots that extensions have registered for their tables."""

import pkgutil
from collections.abc import Callable, Iterator, Mapping

import pandas as pd

from advt_lib.plots.style import Plot
from advt_lib.results.extras import EXTRA_TABLES

type TablePlotter = Callable[[pd.DataFrame], Plot]


class _PlotRegistry(Mapping[str, TablePlotter]):
    """Maps each table of `Results.extras` to its plot function, which is imported on first use."""

    def __getitem__(self, name: str) -> TablePlotter:
        return pkgutil.resolve_name(EXTRA_TABLES[name])

    def __iter__(self) -> Iterator[str]:
        return iter(EXTRA_TABLES)

    def __len__(self) -> int:
        return len(EXTRA_TABLES)


EXTRAS = _PlotRegistry()


def get_extra_plot(name: str) -> TablePlotter:
    """Return the plot function of a table. It resolves attributes such as `plots.certified`.

    Args:
        name: The name of the table in `Results.extras`.

    Raises:
        AttributeError: If no extension has registered a table of that name.
    """
    if name not in EXTRAS:
        raise AttributeError(f"module 'advt_lib.plots' has no attribute {name!r}")
    return EXTRAS[name]
