"""Plots in one style, as SVG that is the same on every run."""

import io
from collections.abc import Callable
from typing import TYPE_CHECKING

from rtfed.report.page import Plot

if TYPE_CHECKING:
    from matplotlib.figure import Figure

ARM_COLOURS = {
    "alone": "#7f7f7f",
    "pooled": "#009e73",
    "federated": "#56b4e9",
    "private": "#0072b2",
    "adapted": "#d55e00",
}


def plot(draw: Callable[["Figure"], object], caption: str, *, inches: tuple[float, float] = (7.5, 3.4)) -> Plot:
    import matplotlib
    from matplotlib.figure import Figure

    style = {
        "text.parse_math": False,  # A structure's name may hold dollar signs.
        "svg.hashsalt": "rtfed",
        "svg.fonttype": "none",
        "font.size": 9,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "legend.frameon": False,
    }
    with matplotlib.rc_context(style):  # type: ignore[arg-type, unused-ignore]
        figure = Figure(figsize=inches, layout="constrained")
        draw(figure)
        svg = io.BytesIO()
        figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
    return Plot(svg.getvalue(), caption)
