"""The plot of fine-tuning on denoised images."""

import textwrap

import pandas as pd

from advt_lib.plots.labels import format_dataset_and_threat
from advt_lib.plots.style import COLORS, MARKERS, Plot, apply_style, escape_mathtext


@apply_style
def plot_fine_tuning(table: pd.DataFrame) -> Plot:
    """Plot the validation accuracy of each denoiser configuration after a short fine-tuning.

    Args:
        table: The table "fine_tuning" of `Results.extras`, with the columns `setting` (the
            configuration), `n`, `clean`, the attacker's name, `chosen`, `dataset`, `norm` and
            `eps`.

    Returns:
        A dot plot with a row for each configuration.
    """
    subtitle = f"{format_dataset_and_threat(table)}, n = {table.n.max():,} validation images"
    plot = Plot(8, 1.7 + 0.45 * len(table), f"Accuracy after a short fine-tuning\n{subtitle}")
    axes = plot.subplots()
    y = range(len(table))
    for attacker in (name for name in COLORS if name in table):
        axes.plot(
            100 * table[attacker], y, MARKERS[attacker], color=COLORS[attacker], label=attacker
        )
    labels = table.setting.mask(table.chosen, table.setting + " (selected)")
    axes.set_yticks(y, [escape_mathtext(textwrap.fill(label, 48)) for label in labels])
    axes.set(xlabel="accuracy (%)", xlim=(0, 102), ylim=(len(table) - 0.5, -0.5))
    plot.legend(loc="outside lower center", ncols=2)
    return plot
