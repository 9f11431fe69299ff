"""The plot of certified accuracy."""

import pandas as pd

from advt_lib.plots.labels import ACCURACY_AXIS_LABEL
from advt_lib.plots.style import LINE_COLORS, Plot, apply_style, escape_mathtext


@apply_style
def plot_certified_accuracy(table: pd.DataFrame) -> Plot:
    """Plot certified accuracy as a function of the L2 radius.

    Args:
        table: The result of `Certificates.curve`, with the columns `sigma`, `radius`, `n`,
            `accuracy`, `ci_low` and `ci_high`. An optional column `defense` distinguishes several
            concatenated curves, and an optional column `dataset` is stated in the title.

    Returns:
        A step plot with a line and a confidence band for each defense.
    """
    subtitle = f"n = {table.n.max():,}"
    if "dataset" in table:
        subtitle = f"{table.dataset.iloc[0]}, {subtitle}"
    plot = Plot(7.5, 4.2, f"Certified accuracy, a lower bound for every attacker\n{subtitle}")
    axes = plot.subplots()
    table = table.assign(defense=table.get("defense", "smoothing"))
    for index, (defense, rows) in enumerate(table.groupby("defense", sort=False)):
        color = LINE_COLORS[index % len(LINE_COLORS)]
        label = escape_mathtext(f"{defense}, σ = {rows.sigma.iloc[0]:g}")
        # Between two radii, only the accuracy at the larger radius is certified.
        axes.step(rows.radius, 100 * rows.accuracy, color=color, label=label, where="pre")
        interval = (100 * rows.ci_low, 100 * rows.ci_high)
        axes.fill_between(rows.radius, *interval, step="pre", color=color, alpha=0.15, linewidth=0)
    axes.set(xlabel="L2 radius", ylabel=f"certified {ACCURACY_AXIS_LABEL}", xlim=0)
    axes.set_ylim(-2, 102)
    plot.legend(loc="outside lower center", ncols=2)
    return plot
