"""The plot of adversarial training."""

import pandas as pd
from matplotlib.ticker import MaxNLocator

from advt_lib.extensions.adversarial_training.regime import VALIDATION_STEPS
from advt_lib.plots.labels import format_dataset_and_threat
from advt_lib.plots.style import COLORS, MARKERS, Plot, apply_style, escape_mathtext


@apply_style
def plot_adversarial_training(table: pd.DataFrame) -> Plot:
    """Plot clean and robust validation accuracy by epoch.

    Args:
        table: The table "adversarial" of `Results.extras`, with the columns `defense`, `epoch`,
            `val_accuracy`, `val_robust`, `n_robust`, `dataset`, `norm` and `eps`.

    Returns:
        A figure with a panel for each training method in the column `defense`.
    """
    title = f"Adversarial training, on validation images\n{format_dataset_and_threat(table)}"
    plot = Plot(8, 3.5, title)
    defenses = table.groupby("defense", sort=False)
    panels = plot.subplots(1, len(defenses), sharey=True, squeeze=False)[0]
    robust_label = f"white-box (PGD, {VALIDATION_STEPS} steps, n = {table.n_robust.max():,})"
    curves = (("val_accuracy", "clean", "clean"), ("val_robust", "white-box", robust_label))
    for axes, (defense, rows) in zip(panels, defenses):
        for column, attacker, label in curves:
            axes.plot(
                rows.epoch,
                100 * rows[column],
                color=COLORS[attacker],
                marker=MARKERS[attacker],
                markersize=4,
                label=label,
            )
        axes.set(title=escape_mathtext(defense), xlabel="epoch", ylim=(0, 102))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    panels[0].set_ylabel("accuracy (%)")
    plot.legend(*panels[-1].get_legend_handles_labels(), loc="outside lower center", ncols=2)
    return plot
