"""Plots of the GAN denoiser."""

import textwrap

import pandas as pd

from advt_lib.plots.heat_map import draw_heat_map
from advt_lib.plots.labels import format_interval_subtitle
from advt_lib.plots.style import LINE_COLORS, Plot, apply_style

# Maps each loss column of the stored table to the title of its panel.
_LOSS_TITLES = {
    "pixels": "L1 reconstruction loss (grey levels)",
    "answers": "prediction consistency loss (KL divergence)",
    "relapse": "recovery loss on attacked images",
    "generator": "generator's adversarial loss",
    "discriminator": "discriminator's loss (0.25 at equilibrium)",
}


@apply_style
def plot_gan_curves(table: pd.DataFrame) -> Plot:
    """Plot the training losses of the GAN and of its ablation without a discriminator.

    Args:
        table: The table "gan_curves" of `Results.extras`, with the columns `dataset`, `denoiser`
            and `step`, and the losses `pixels`, `answers`, `relapse`, `generator` and
            `discriminator`.

    Returns:
        A figure with a panel for each loss. A loss that is zero at every step has no line.
    """
    plot = Plot(11.5, 3.2, f"Training the GAN denoiser on {table.dataset.iloc[0]}")
    for axes, (loss, title) in zip(plot.subplots(1, len(_LOSS_TITLES)), _LOSS_TITLES.items()):
        for color, (denoiser, rows) in zip(LINE_COLORS, table.groupby("denoiser", sort=False)):
            if rows[loss].any():
                label = denoiser if loss == "pixels" else None  # One legend entry per denoiser.
                axes.plot(rows.step, rows[loss], ".-", markersize=3, color=color, label=label)
        axes.set(xlabel="step", title=textwrap.fill(title, 22), ylim=0)
    plot.legend(loc="outside lower center", ncols=2)
    return plot


@apply_style
def plot_gan_attacks(table: pd.DataFrame) -> Plot:
    """Plot the accuracy of each denoiser under attacks that the GAN was not trained on.

    Args:
        table: The table "gan_attacks" of `Results.extras`, with the columns `attack`, `target`
            (the denoiser), `n`, `accuracy`, `ci_low`, `ci_high`, `dataset`, `norm` and `eps`.

    Returns:
        A heat map. The label of an attack states its sample size if that is below the largest.
    """
    labels_with_size = table.attack + table.n.map(", n = {:,}".format)
    table = table.assign(attack=table.attack.mask(table.n < table.n.max(), labels_with_size))
    title = "Accuracy (%) under attacks that the GAN was not trained on"
    plot = Plot(9, 3.2, f"{title}\n{format_interval_subtitle(table)}")
    axes = plot.subplots()
    draw_heat_map(axes, table, x="target", y="attack", value="accuracy", decimals=1)
    axes.set_xlabel("denoiser")
    return plot
