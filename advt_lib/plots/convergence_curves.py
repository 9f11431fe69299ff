"""The plot that shows whether an attack has converged."""

import pandas as pd
from matplotlib.ticker import NullLocator

from advt_lib.plots.labels import ACCURACY_AXIS_LABEL, join_title
from advt_lib.plots.style import LINE_COLORS, Plot, apply_style, escape_mathtext
from advt_lib.threat import Threat

_MARKERS = ("o", "s", "^")


@apply_style
def convergence(table: pd.DataFrame, threat: Threat, title: str = "") -> Plot:
    """Plot the white-box accuracy under one run of PGD against the run's number of steps.

    Args:
        table: `Report.convergence`.
        threat: The threat model, which the title states.
        title: A prefix for the title, such as the name of the dataset.

    Returns:
        A line for each denoiser. It is flat at the right end if the attack has converged.
    """
    sample = f"{threat}, n = {table.n.max()}" if len(table) else str(threat)
    plot = Plot(8, 3.6, join_title(title, f"white-box PGD, {sample}"))
    axes = plot.subplots()
    for index, (name, rows) in enumerate(table.groupby("denoiser", sort=False)):
        cycle, color_index = divmod(index, len(LINE_COLORS))
        color, label = LINE_COLORS[color_index], f"{name} ({rows.backward_pass.iloc[0]})"
        marker = _MARKERS[cycle % len(_MARKERS)]
        axes.plot(
            rows.steps,
            100 * rows.accuracy,
            marker=marker,
            color=color,
            label=escape_mathtext(label),
        )
        interval = (100 * rows.ci_low, 100 * rows.ci_high)
        axes.fill_between(rows.steps, *interval, color=color, alpha=0.08, linewidth=0)
    axes.set(xscale="log", xlabel="gradient steps", ylabel=ACCURACY_AXIS_LABEL, ylim=(-2, 102))
    axes.set_xticks(steps := table.steps.unique().tolist(), map(str, steps))
    axes.xaxis.set_minor_locator(NullLocator())
    if len(table):
        plot.legend(loc="outside right center", title="denoiser (backward pass)")
    return plot
