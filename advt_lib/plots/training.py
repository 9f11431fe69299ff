"""Plots of a classifier's training."""

from collections.abc import Mapping

import pandas as pd
from matplotlib.ticker import MaxNLocator

from advt_lib.plots.style import COLORS, GREY, Plot, apply_style

# For each panel: the suffix of its columns, their scale factor, and the label of the y axis.
_METRICS = (("loss", 1, "cross-entropy"), ("accuracy", 100, "clean accuracy (%)"))
# For each split: the prefix of its columns, its label in the legend, and its colour.
_SPLITS = (("train", "training", GREY), ("val", "validation", COLORS["clean"]))


@apply_style
def learning_curves(histories: Mapping[int, pd.DataFrame], title: str) -> Plot:
    """Plot training and validation loss and accuracy by epoch.

    Args:
        histories: Maps each fold to its training history, with the columns `epoch`, `train_loss`,
            `train_accuracy`, `val_loss` and `val_accuracy`.
        title: The title of the figure.

    Returns:
        A figure with a panel for loss and one for accuracy, and a line for each fold and split.
    """
    plot = Plot(8, 3.1, title)
    panels = plot.subplots(1, len(_METRICS))
    for axes, (metric, scale, axis_label) in zip(panels, _METRICS):
        for index, history in enumerate(histories.values()):
            for split, split_label, color in _SPLITS:
                axes.plot(
                    history.epoch,
                    scale * history[f"{split}_{metric}"],
                    ".-",
                    color=color,
                    alpha=0.8,
                    label=split_label if index == 0 else None,
                )
        axes.set(xlabel="epoch", ylabel=axis_label)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    panels[-1].legend()
    return plot
