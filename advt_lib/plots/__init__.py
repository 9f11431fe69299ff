"""Functions that plot tables. Each returns a `Plot`, a figure with the method `save`."""

from advt_lib.plots.accuracy import against_eps, by_class, by_denoiser
from advt_lib.plots.convergence_curves import convergence
from advt_lib.plots.images import difference, image_rows
from advt_lib.plots.published import overview, robustbench
from advt_lib.plots.registry import EXTRAS
from advt_lib.plots.registry import get_extra_plot as __getattr__  # noqa: F401
from advt_lib.plots.results import best_setting, top_ten
from advt_lib.plots.search import importance, trade_off
from advt_lib.plots.style import Plot
from advt_lib.plots.training import learning_curves

__all__ = [
    "EXTRAS",
    "Plot",
    "against_eps",
    "best_setting",
    "by_class",
    "by_denoiser",
    "convergence",
    "difference",
    "image_rows",
    "importance",
    "learning_curves",
    "overview",
    "robustbench",
    "top_ten",
    "trade_off",
]
