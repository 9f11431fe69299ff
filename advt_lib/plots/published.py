"""Plots that compare the accuracies in `results.csv` with published ones."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from advt_lib import leaderboard
from advt_lib.plots.error_bars import compute_error_bars
from advt_lib.plots.labels import (
    ACCURACY_AXIS_LABEL,
    format_attacker_label,
    format_experiment_subtitle,
)
from advt_lib.plots.style import (
    COLORS,
    GREY,
    GRID_COLOR,
    MARKERS,
    Plot,
    apply_style,
    escape_mathtext,
)
from advt_lib.results.comparison import comparison
from advt_lib.results.rows import get_threat

_OVERVIEW_DEFENSES = (
    "leader",
    "best ResNet-18",
    "none",
    "jpeg",
    "tensor-authors",
    "tensor",
    "tensor, fine-tuned",
    "adversarial, PGD",
)
# The defenses that are drawn among the leaderboard's entries, and the attackers shown for each.
_SCATTER_ATTACKERS_BY_DEFENSE = {
    "tensor": ["unaware", "unaware-strongest", "white-box"],
    "adversarial, PGD": ["white-box"],
}


@apply_style
def robustbench(rows: pd.DataFrame) -> Plot:
    """Plot measured accuracies beside those of RobustBench's leaders and of the paper.

    Args:
        rows: The rows of one dataset and threat in `results.csv`.

    Returns:
        A dot plot with a row for each defense and a colour for each attacker. If RobustBench has
        entries for the dataset and threat, a second panel shows all of them in a scatter plot.
    """
    table = comparison(rows)
    entries = leaderboard.entries(rows.dataset.iloc[0], get_threat(rows))
    defense_count = table.groupby(["source", "defense"]).ngroups
    width, panel_count = (9, 1) if entries.empty else (12.5, 2)
    plot = Plot(width, 1.9 + 0.48 * defense_count, format_experiment_subtitle(rows))
    panels = plot.subplots(1, panel_count, squeeze=False)[0]
    _draw_dot_plot(panels[0], table, table)
    plot.legend(loc="outside lower center", ncols=2 + panel_count)
    if entries.empty:
        panels[0].set_title(
            "RobustBench and the paper have no result for this dataset and threat", fontsize=9
        )
    else:
        _draw_leaderboard_scatter(panels[1], table[~table.recheck], entries)
    return plot


@apply_style
def overview(results: pd.DataFrame) -> Plot:
    """Plot the accuracies of the main defenses for every dataset and threat.

    Args:
        results: All rows of `results.csv`, as `Results.table` returns them.

    Returns:
        A figure with a dot plot for each dataset and threat.
    """
    table = comparison(results)
    table = table[table.defense.isin(_OVERVIEW_DEFENSES) & ~table.recheck]
    groups = table.groupby(["dataset", "threat"], sort=False)
    defense_count = table.groupby(["source", "defense"]).ngroups
    title = f"Accuracy against each attacker, {results.profile.iloc[0]} profile"
    plot = Plot(max(8, 3.5 + 2.8 * len(groups)), 1.8 + 0.5 * defense_count, title)
    panels = plot.subplots(1, len(groups), squeeze=False)[0]
    handles_by_label: dict[str, Any] = {}
    for axes, ((dataset, threat), rows) in zip(panels, groups):
        _draw_dot_plot(axes, rows, table)
        axes.tick_params(labelleft=axes is panels[0])
        axes.set_title(f"{escape_mathtext(dataset)}, {threat}")
        handles, labels = axes.get_legend_handles_labels()
        handles_by_label.update(zip(labels, handles))
    handles, labels = list(handles_by_label.values()), list(handles_by_label)
    plot.legend(handles, labels, loc="outside lower center", ncols=min(5, 2 + len(groups)))
    return plot


def _draw_dot_plot(axes: Axes, rows: pd.DataFrame, table: pd.DataFrame) -> None:
    """Draw a marker for each of `rows`. The y axis has each defense of the comparison `table`."""
    defenses = list(table.groupby(["source", "defense"], sort=False))
    y_by_defense = {key: index for index, (key, _) in enumerate(defenses)}
    measured_image_count = rows.n[rows.folds.notna()].max()
    for attacker_index, attacker in enumerate(COLORS):
        attacker_rows = rows[rows.attacker == attacker]
        for (is_recheck, mode), group in attacker_rows.groupby(["recheck", "mode"]):
            # Each attacker has its own vertical offset, so that error bars do not overlap.
            if is_recheck:
                marker, offset_index = "X", 3.5
                label = f"{attacker} (full, 1 fold, n = {group.n.iloc[0]:,})"
            else:
                marker, offset_index = MARKERS[attacker], min(attacker_index, 5)
                is_measured = group.folds.notna().all()
                label = format_attacker_label(group, measured_image_count if is_measured else None)
            y = np.array([y_by_defense[key] for key in zip(group.source, group.defense)])
            axes.errorbar(
                100 * group.accuracy,
                y + 0.14 * (offset_index - 2.5),
                xerr=compute_error_bars(group),
                fmt=marker,
                markersize=5,
                linewidth=0.9,
                color=COLORS[attacker],
                markerfacecolor="white" if mode == "quick" else None,
                label=label,
            )
    max_fold_count = int(table.folds.max())
    tick_labels = [
        f"{_format_defense_label(*key)} ({_format_sample_size(group, max_fold_count)})"
        for key, group in defenses
    ]
    axes.set_yticks(range(len(defenses)), [escape_mathtext(label) for label in tick_labels])
    axes.set(xlim=(-4, 102), ylim=(len(defenses) - 0.5, -0.5), xlabel=ACCURACY_AXIS_LABEL)
    axes.grid(False, axis="y")
    # A black line separates the published defenses from the measured ones.
    published_count = sum(group.folds.isna().all() for _, group in defenses)
    for index in range(1, len(defenses)):
        color = "black" if index == published_count else GRID_COLOR
        axes.axhline(index - 0.5, color=color, linewidth=0.8)


def _format_defense_label(source: str, defense: str) -> str:
    return f"{source.split(',')[0]}: {defense}"  # The source "ours, laptop" becomes "ours".


def _format_sample_size(rows: pd.DataFrame, max_fold_count: int) -> str:
    text = "n = " + ", ".join(f"{n:,}" for n in rows.n[rows.attacker == "clean"].unique())
    if set(rows.folds.dropna()) == {1} and max_fold_count > 1:
        text += ", 1 fold"
    return text


def _draw_leaderboard_scatter(axes: Axes, table: pd.DataFrame, entries: pd.DataFrame) -> None:
    """Draw robust against clean accuracy for all `entries`, and for some defenses of `table`."""
    axes.scatter(
        100 * entries.clean,
        100 * entries.robust,
        s=12,
        c=GREY,
        alpha=0.7,
        linewidths=0,
        label=f"RobustBench, white-box, n = {leaderboard.TEST_IMAGE_COUNT:,}",
    )
    table = table[table.defense.isin(list(_SCATTER_ATTACKERS_BY_DEFENSE))]
    for (source, defense), rows in table.groupby(["source", "defense"], sort=False):
        by_attacker = rows.set_index("attacker", drop=False)
        for attacker in by_attacker.index.intersection(_SCATTER_ATTACKERS_BY_DEFENSE[defense]):
            row = by_attacker.loc[attacker]
            attacker_label = format_attacker_label(by_attacker.loc[[attacker]])
            label = f"{_format_defense_label(source, defense)}, {attacker_label}, n = {row.n:,}"
            if pd.isna(row["rank"]):
                label += ", not ranked"
            if source == "paper":
                marker, size = "*", 110
            elif defense == "tensor":
                marker, size = MARKERS[attacker], 45
            else:
                marker, size = "v", 45
            axes.scatter(
                100 * by_attacker.accuracy["clean"],
                100 * row.accuracy,
                s=size,
                marker=marker,
                edgecolors=COLORS[attacker],
                facecolors="white" if row["mode"] == "quick" else COLORS[attacker],
                label=label,
            )
    axes.set(
        xlabel="clean accuracy (%)",
        ylabel="accuracy under attack (%)",
        ylim=(-4, 140),
        yticks=range(0, 101, 20),
        title=f"Among all entries of {leaderboard.SNAPSHOT_DATE}",
    )
    axes.legend(loc="upper left", fontsize=8)
