"""Plots of accuracies and their confidence intervals, from the tables of an evaluation."""

import pandas as pd
from matplotlib.axes import Axes

from advt_lib.plots.error_bars import compute_error_bars
from advt_lib.plots.labels import (
    ACCURACY_AXIS_LABEL,
    format_attacker_label,
    format_range,
    join_title,
)
from advt_lib.plots.style import COLORS, MARKERS, Plot, apply_style, escape_mathtext
from advt_lib.threat import Threat

_BAR_GROUP_WIDTH = 0.84  # As a fraction of the distance between two groups of bars.


@apply_style
def by_denoiser(table: pd.DataFrame, threat: Threat, title: str = "") -> Plot:
    """Plot the accuracy of each denoiser against each attacker.

    Args:
        table: `Report.table`, with the columns `denoiser`, `attacker`, `attack`, `mode`, `n`,
            `accuracy`, `ci_low` and `ci_high`.
        threat: The threat model, which the title states.
        title: A prefix for the title, such as the name of the dataset.

    Returns:
        A bar chart with a group of bars for each denoiser.
    """
    width = max(8.5, 0.25 * table.denoiser.nunique() * table.attacker.nunique())
    plot = Plot(width, 4, join_title(title, f"{threat}, n = {table.n.max()}"))
    _draw_grouped_bars(plot.subplots(), table[table.attack == "all"], "denoiser", show_values=True)
    return plot


@apply_style
def by_class(table: pd.DataFrame, threat: Threat, title: str = "", most: int = 30) -> Plot:
    """Plot the accuracy on each class.

    Args:
        table: The rows of `Report.by_class` for one or more attackers, with the columns `class`,
            `attacker`, `mode`, `n`, `accuracy`, `ci_low` and `ci_high`.
        threat: The threat model, which the title states.
        title: A prefix for the title, such as the name of the dataset.
        most: The maximum number of classes. Only the first `most` are shown.

    Returns:
        A bar chart with a group of bars for each class.
    """
    class_names = table["class"].unique()
    table = table[table["class"].isin(class_names[:most])]
    description = f"{threat}, n = {format_range(table.n)} per class"
    if len(class_names) > most:
        description += f", the first {most} of {len(class_names):,} classes"
    class_count = table["class"].nunique()
    height = 3.4 if class_count <= 12 else 4.4
    plot = Plot(max(8.5, 0.16 * class_count), height, join_title(title, description))
    _draw_grouped_bars(plot.subplots(), table, "class", show_values=False)
    return plot


@apply_style
def against_eps(table: pd.DataFrame, title: str = "") -> Plot:
    """Plot the accuracy against each attacker as a function of eps.

    Args:
        table: The result of `advt.against_eps`: the columns of `Report.table`, `norm` and `eps`.
        title: A prefix for the title, such as the name of the dataset.

    Returns:
        A figure with a panel for each denoiser, and in it a line for each attacker.
    """
    table = table[(table.attack == "all") & (table.attacker != "clean")]
    denoisers = table.groupby("denoiser", sort=False)
    norm = table.norm.iloc[0]
    description = f"accuracy against eps, n = {table.n.max()}"
    plot = Plot(max(6, 4 * len(denoisers)), 3.4, join_title(title, description))
    panels = plot.subplots(1, len(denoisers), sharey=True, squeeze=False)[0]
    for axes, (denoiser, denoiser_rows) in zip(panels, denoisers):
        for attacker, rows in denoiser_rows.groupby("attacker", sort=False):
            color = COLORS[attacker]
            axes.plot(
                rows.eps,
                100 * rows.accuracy,
                marker=MARKERS[attacker],
                markersize=4,
                color=color,
                label=format_attacker_label(rows),
            )
            interval = (100 * rows.ci_low, 100 * rows.ci_high)
            axes.fill_between(rows.eps, *interval, color=color, alpha=0.15, linewidth=0)
        eps_values = denoiser_rows.eps.unique()
        axes.set_xticks(eps_values, [Threat(norm, eps).eps_label for eps in eps_values], fontsize=8)
        axes.set(
            title=escape_mathtext(f"denoiser: {denoiser}"),
            xlabel=f"eps in {norm.replace('inf', '∞')}",
            ylim=(-2, 102),
        )
    panels[0].set_ylabel(ACCURACY_AXIS_LABEL)
    panels[-1].legend(fontsize=8)
    return plot


def _draw_grouped_bars(
    axes: Axes, table: pd.DataFrame, group_column: str, show_values: bool
) -> None:
    """Draw a group of bars for each value of `group_column`, with a bar for each attacker."""
    groups = list(table[group_column].unique())
    attacker_count = table.attacker.nunique()
    for index, (attacker, rows) in enumerate(table.groupby("attacker", sort=False)):
        offset = _BAR_GROUP_WIDTH * ((index + 0.5) / attacker_count - 0.5)
        bars = axes.bar(
            rows[group_column].map(groups.index) + offset,
            100 * rows.accuracy,
            width=_BAR_GROUP_WIDTH / attacker_count,
            yerr=compute_error_bars(rows),
            color=COLORS[attacker],
            label=format_attacker_label(rows, table.n.max()),
            error_kw={"lw": 0.8},
        )
        if show_values:
            axes.bar_label(bars, fmt="%.0f", fontsize=8, padding=1)
    axes.set_xticks(
        range(len(groups)),
        [escape_mathtext(group) for group in groups],
        rotation=90 if len(groups) > 12 else 0,
    )
    axes.set(xlabel=group_column, ylabel=ACCURACY_AXIS_LABEL, ylim=(0, 107))
    axes.grid(False, axis="x")
    axes.figure.legend(loc="outside lower center", ncols=3)
