"""The paper's plots of accuracy over folds, from the rows of `results.csv`."""

import textwrap

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes

from advt_lib.plots.error_bars import compute_error_bars
from advt_lib.plots.labels import format_attacker_label, format_experiment_subtitle
from advt_lib.plots.style import COLORS, Plot, apply_style
from advt_lib.results.rows import fill_defense_column, is_recheck


@apply_style
def top_ten(rows: pd.DataFrame) -> Plot:
    """Plot the test accuracy of the tensor denoiser's ten best configurations.

    Args:
        rows: The rows of one dataset and threat in `results.csv`.

    Returns:
        Box plots over the folds, by the configuration's rank in the search: a panel for clean
        accuracy, one for the paper's protocol, and one for the unaware attacker's strongest attack.
    """
    rows = _select_attacker_results(rows).query("defense == 'tensor'")
    title = "Test accuracy of the best configurations, ranked on validation images"
    attackers = [a for a in ("clean", "unaware", "unaware-strongest") if a in set(rows.attacker)]
    plot = Plot(8, 1 + 2 * len(attackers), f"{title}\n{format_experiment_subtitle(rows)}")
    panels = plot.subplots(len(attackers), sharex=True)
    for axes, attacker in zip(panels, attackers):
        attacker_rows = rows[rows.attacker == attacker]
        _draw_box_plots(axes, attacker_rows)
        axes.set(
            ylabel=f"{format_attacker_label(attacker_rows)}\naccuracy (%)",
            xlabel="rank of the configuration in its fold's search",
        )
    white_box_rows = rows[rows.attacker == "white-box"]
    panels[-1].set_title(
        f"At rank 1, the mean {format_attacker_label(white_box_rows, rows.n.max())} accuracy is "
        f"{100 * white_box_rows.accuracy.mean():.1f}%",
        color=COLORS["white-box"],
        fontsize=9,
        loc="left",
    )
    return plot


@apply_style
def best_setting(rows: pd.DataFrame) -> Plot:
    """Plot the accuracy against each attacker, without a denoiser and with the best configuration.

    Args:
        rows: The rows of one dataset and threat in `results.csv`.

    Returns:
        Two bar charts of the mean over the folds, with each fold's accuracy and error bar.
    """
    rows = _select_attacker_results(rows).query("setting_rank == 1")
    title = (
        "The best configuration of each fold: mean ± standard deviation, "
        "and 95% confidence intervals"
    )
    plot = Plot(11, 4.2, f"{title}\n{format_experiment_subtitle(rows)}")
    panel_titles = {"none": "no denoiser", "tensor": "tensor denoiser"}
    for axes, (defense, panel_title) in zip(plot.subplots(1, 2, sharey=True), panel_titles.items()):
        _draw_bars_with_folds(axes, rows[rows.defense == defense], rows.n.max())
        axes.set(title=panel_title, ylabel="accuracy (%)", ylim=(0, 108))
    plot.align_xlabels()
    return plot


def _select_attacker_results(rows: pd.DataFrame) -> pd.DataFrame:
    """Keep each attacker's overall accuracy, in the mode that all folds were evaluated in."""
    rows = fill_defense_column(rows)
    return rows[(rows.attack == "all") & ~is_recheck(rows)]


def _draw_box_plots(axes: Axes, rows: pd.DataFrame) -> None:
    """Draw a box for each `setting_rank`, and a point for each fold."""
    options = {
        "data": rows.assign(percent=100 * rows.accuracy),
        "x": "setting_rank",
        "y": "percent",
        "hue": "attacker",
        "palette": COLORS,
        "legend": False,
        "ax": axes,
    }
    sns.boxplot(**options, fill=False, linewidth=1, whis=(0, 100), width=0.6, dodge=False)
    sns.stripplot(**options, size=4, jitter=False)


def _draw_bars_with_folds(axes: Axes, rows: pd.DataFrame, default_image_count: int) -> None:
    """Draw a bar for each attacker's mean accuracy, and a point with an error bar for each fold."""
    sns.barplot(
        rows.assign(percent=100 * rows.accuracy),
        x="attacker",
        y="percent",
        hue="attacker",
        palette=COLORS,
        errorbar=None,
        saturation=1,
        alpha=0.55,
        ax=axes,
    )
    tick_labels = []
    for index, (attacker, fold_rows) in enumerate(rows.groupby("attacker", sort=False)):
        fold_count = len(fold_rows)
        offsets = 0.6 * ((np.arange(fold_count) + 0.5) / fold_count - 0.5)
        axes.errorbar(
            index + offsets,
            100 * fold_rows.accuracy,
            yerr=compute_error_bars(fold_rows),
            fmt="o",
            markersize=3.5,
            linewidth=0.9,
            color=COLORS[attacker],
        )
        annotation = f"{100 * fold_rows.accuracy.mean():.1f}"
        if fold_count > 1:
            annotation += f" ± {100 * fold_rows.accuracy.std():.1f}"
        axes.text(index, 100 * fold_rows.ci_high.max() + 1.5, annotation, ha="center")
        label = format_attacker_label(fold_rows, default_image_count)
        tick_labels.append(textwrap.fill(label, 11))
    axes.set_xticks(range(len(tick_labels)), tick_labels)
