"""Plots of a hyperparameter search."""

import pandas as pd

from advt_lib.plots.labels import format_range, join_title
from advt_lib.plots.style import COLORS, GREY, Plot, apply_style
from advt_lib.threat import Threat

_METHOD_MARKERS = ("o", "s", "D", "^", "v", "P", "X")


@apply_style
def trade_off(table: pd.DataFrame, threat: Threat, title: str = "") -> Plot:
    """Plot adversarial against clean validation accuracy for every trial of a search.

    Args:
        table: `Search.table`, best trial first, with the columns `attacker`, `n`, `clean` and
            `adversarial`, and optionally `method`. A trial below the largest `n` was stopped early.
        threat: The threat model, which the title states.
        title: A prefix for the title, such as the name of the dataset.

    Returns:
        A scatter plot with the Pareto front of the completed trials, and the best trial circled.
    """
    attacker, image_count = table.attacker.iloc[0], table.n.max()
    points = table.assign(x=100 * table.clean, y=100 * table.adversarial)
    completed, stopped = points[points.n == image_count], points[points.n < image_count]
    plot = Plot(7.5, 4, join_title(title, f"{threat}: all trials, on validation images"))
    axes = plot.subplots()
    if len(stopped):
        label = f"stopped early (n = {format_range(stopped.n)})"
        axes.scatter(stopped.x, stopped.y, s=14, c=GREY, alpha=0.6, label=label)
    methods = completed.groupby(completed.get("method", completed.attacker))
    for (method, trials), marker in zip(methods, _METHOD_MARKERS):
        axes.scatter(
            trials.x,
            trials.y,
            s=30,
            c=COLORS[attacker],
            marker=marker,
            edgecolors="white",
            label=f"{method} (n = {image_count})",
        )
    front = _find_pareto_front(completed)
    axes.plot(front.x, front.y, color="black", linewidth=1, zorder=1, label="Pareto front")
    best = completed.iloc[0]
    axes.scatter(best.x, best.y, s=170, c="none", edgecolors="black", label="selected")
    mode_suffix = " (quick)" if attacker == "white-box" else ""
    axes.set(
        xlabel="clean accuracy (%)",
        ylabel=f"accuracy against the {attacker} attacker{mode_suffix} (%)",
    )
    plot.legend(loc="outside right center")
    return plot


@apply_style
def importance(shares: pd.Series, title: str) -> Plot:
    """Plot how much each hyperparameter affects the score of a search.

    Args:
        shares: The result of `Search.importance`: each hyperparameter's fraction of the total
            permutation importance, indexed by its name.
        title: The title of the figure.

    Returns:
        A horizontal bar chart with the most important hyperparameter at the top.
    """
    plot = Plot(7, 2.8, title)
    axes = plot.subplots()
    percentages = 100 * shares.sort_values()
    axes.barh(percentages.index, percentages, color=GREY)
    axes.set(xlabel="relative permutation importance (%)", ylabel="hyperparameter")
    axes.grid(False, axis="y")
    return plot


def _find_pareto_front(points: pd.DataFrame) -> pd.DataFrame:
    """Return the points that no other point dominates in `x` and `y`, by descending `x`."""
    ordered = points.sort_values(["x", "y"], ascending=False)
    return ordered[ordered.y > ordered.y.cummax().shift(fill_value=-1)]
