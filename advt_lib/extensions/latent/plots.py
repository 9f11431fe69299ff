"""Plots of the latent attack features."""

import pandas as pd
import torch

from advt_lib.extensions.latent.features import Latent
from advt_lib.plots.heat_map import draw_heat_map
from advt_lib.plots.images import difference, image_rows
from advt_lib.plots.labels import format_dataset_and_threat, format_interval_subtitle
from advt_lib.plots.style import Plot, apply_style


def plot_components(latent: Latent, title: str = "", max_count: int = 8) -> Plot:
    """Plot the components of largest weight and the universal perturbation.

    Args:
        latent: The result of `latent_features`.
        title: The title of the figure.
        max_count: The maximum number of components to show.

    Returns:
        A row of images, and below it a row with their Fourier amplitude spectra.
    """
    images = torch.cat([latent.components[:max_count], latent.pattern[None]])
    spectra = torch.fft.fftshift(torch.fft.fft2(images), (2, 3)).abs().mean(1, keepdim=True)
    rows = {
        "component": difference(images, torch.zeros_like(images)),
        "spectrum": (spectra / spectra.amax((1, 2, 3), keepdim=True).clamp_min(1e-12)).sqrt(),
    }
    shares = latent.shares[:max_count]
    captions = [f"{number}: {share:.2%}" for number, share in enumerate(shares, start=1)]
    return image_rows(rows, title, {"component": [*captions, "universal"]})


@apply_style
def plot_loadings(table: pd.DataFrame) -> Plot:
    """Plot the loading of each attack and of each model on each component.

    Args:
        table: The table "loadings" of `Results.extras`, with the columns `component`, `mode`,
            `name`, `loading`, `dataset`, `norm` and `eps`.

    Returns:
        A heat map for each tensor mode: one for the attacks, and one for the models.
    """
    title = "Loadings of the attacks and the models on each component (%)"
    width = max(7, 1.5 + 0.45 * table.component.max())
    plot = Plot(width, 3.4, f"{title}\n{format_dataset_and_threat(table)}")
    modes = table.groupby("mode", sort=False)
    panels = plot.subplots(len(modes), height_ratios=list(modes.name.nunique()), sharex=True)
    for axes, (mode, rows) in zip(panels, modes):
        draw_heat_map(axes, rows, x="component", y="name", value="loading", decimals=0)
        axes.set_ylabel(str(mode))
    panels[-1].set_xlabel("component, by descending weight")
    return plot


@apply_style
def plot_transfer(table: pd.DataFrame) -> Plot:
    """Plot the accuracy of each classifier under each attack.

    Args:
        table: The table "transfer" of `Results.extras`, with the columns `attack`, `target`,
            `held_out`, `n`, `accuracy`, `ci_low`, `ci_high`, `dataset`, `norm` and `eps`.

    Returns:
        A heat map for the source classifiers, and one for the held-out classifiers.
    """
    height = 1.4 + 0.25 * table.attack.nunique()
    plot = Plot(8.5, height, f"Accuracy (%)\n{format_interval_subtitle(table)}")
    groups = table.groupby("held_out")
    panels = plot.subplots(1, 2, width_ratios=list(groups.target.nunique()), sharey=True)
    titles = ("source models: white-box where attacked", "held-out models: transfer")
    for axes, (_, rows), title in zip(panels, groups, titles):
        draw_heat_map(axes, rows, x="target", y="attack", value="accuracy", decimals=1)
        axes.set_title(title)
    return plot
