"""An annotated heat map of percentages."""

import textwrap

import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes

from advt_lib.plots.style import escape_mathtext


def draw_heat_map(
    axes: Axes, table: pd.DataFrame, *, x: str, y: str, value: str, decimals: int
) -> None:
    """Draw a heat map whose cells show their values in percent.

    Rows and columns are in the order of their first occurrence in `table`.

    Args:
        axes: The axes to draw on.
        table: A table with one row for each cell of the heat map.
        x: The column of `table` that holds each cell's label on the x axis.
        y: The column of `table` that holds each cell's label on the y axis.
        value: The column of `table` that holds each cell's value, in [0, 1].
        decimals: The number of decimal places in the annotations.
    """
    x_labels, y_labels = table[x].unique(), table[y].unique()
    matrix = table.pivot(index=y, columns=x, values=value).loc[y_labels, x_labels]
    sns.heatmap(
        100 * matrix,
        vmin=0,
        vmax=100,
        cmap="Blues",
        annot=True,
        fmt=f".{decimals}f",
        cbar=False,
        linewidths=0.5,
        xticklabels=[escape_mathtext(textwrap.fill(str(label), 14)) for label in x_labels],
        yticklabels=[escape_mathtext(label) for label in y_labels],
        ax=axes,
    )
    axes.tick_params(rotation=0)
    axes.grid(False)
    axes.set(xlabel="", ylabel="")
