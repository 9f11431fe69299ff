"""The style of all figures. It is applied locally, and matplotlib's `rcParams` stay unchanged."""

import functools
import io
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import matplotlib as mpl
import seaborn as sns
from matplotlib.figure import Figure

from advt_lib.core.files import write_atomically

# The colour of each attacker, from the colour-blind-safe palettes of Okabe and Ito and of Tol.
COLORS = {
    "clean": "#0072B2",
    "unaware": "#E69F00",
    "unaware-strongest": "#D55E00",
    "transfer": "#009E73",
    "informed-transfer": "#CC79A7",
    "white-box": "#882255",
    "certified": "#000000",
}
MARKERS = {
    "clean": "o",
    "unaware": "s",
    "unaware-strongest": "p",
    "transfer": "^",
    "informed-transfer": ">",
    "white-box": "D",
    "certified": "P",
}
# Colours for series that are not attackers. None of them is in `COLORS`.
LINE_COLORS = ("#332288", "#88CCEE", "#999933", "#CC6677", "#117733")
GREY = "#8C8C8C"
GRID_COLOR = "#E8E8E8"
_RC_PARAMS: Any = sns.axes_style("whitegrid") | {
    "font.family": "DejaVu Sans",
    "font.size": 9,
    "axes.titlesize": 10,
    "figure.titlesize": 11,
    "grid.color": GRID_COLOR,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "pdf.fonttype": 42,
    "text.usetex": False,
}


class Plot(Figure):
    """A matplotlib figure that a notebook displays without pyplot.

    Args:
        width: The width in inches.
        height: The height in inches.
        title: The title, as plain text.
    """

    def __init__(self, width: float, height: float, title: str) -> None:
        super().__init__((width, height), layout="constrained")
        self.suptitle(escape_mathtext(title))

    def save(self, path: str | os.PathLike[str]) -> Plot:
        """Write the figure to `<path>.png` and `<path>.pdf`.

        Args:
            path: The path of the files, without a suffix.

        Returns:
            This figure, so that a notebook cell that ends in the call displays it.
        """
        write_atomically(Path(f"{path}.png"), self._render(format="png", dpi=160))
        write_atomically(
            Path(f"{path}.pdf"), self._render(format="pdf", metadata={"CreationDate": None})
        )
        return self

    def _repr_png_(self) -> bytes:
        return self._render(format="png", dpi=96)

    def _render(self, **options: Any) -> bytes:
        buffer = io.BytesIO()
        with mpl.rc_context(_RC_PARAMS):
            self.savefig(buffer, **options)
        # Reuse the layout in later calls: computing it takes half of the rendering time.
        self.set_layout_engine("none")
        return buffer.getvalue()


def apply_style[**P](plot_function: Callable[P, Plot]) -> Callable[P, Plot]:
    """Decorate `plot_function` so that it runs with the library's `rcParams`."""

    @functools.wraps(plot_function)
    def call_with_style(*args: P.args, **kwargs: P.kwargs) -> Plot:
        with mpl.rc_context(_RC_PARAMS):
            return plot_function(*args, **kwargs)

    return call_with_style


def escape_mathtext(text: object) -> str:
    """Return `str(text)` with its dollar signs escaped, so that matplotlib shows it verbatim."""
    return str(text).replace("$", r"\$")
