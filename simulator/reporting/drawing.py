"""The still pictures, which matplotlib draws: the figures of fits, and the small chart in a notebook."""

from __future__ import annotations

import base64
import io
import re
from typing import TYPE_CHECKING

import matplotlib.style
from markupsafe import Markup
from matplotlib import ticker
from matplotlib.figure import Figure

from nextopen.reporting.charts import GREY, INK, RULE, TimeChart, colour

if TYPE_CHECKING:
    from nextopen.agents.learned.fits import Fit

# It starts from the defaults, so that the user's own matplotlib settings change nothing.
STYLE: list[str | dict[str, object]] = [
    "default",
    {
        "svg.fonttype": "none",  # Text stays text, in the page's own font.
        "svg.hashsalt": "nextopen",  # The same data gives the same bytes.
        "font.size": 10,
        "text.color": INK,
        "axes.labelcolor": GREY,
        "axes.edgecolor": RULE,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "grid.color": RULE,
        "xtick.color": RULE,
        "ytick.color": RULE,
        "xtick.labelcolor": GREY,
        "ytick.labelcolor": GREY,
    },
]


def fit_pictures(fit: Fit) -> dict[str, Markup]:
    """SVG elements, by title."""
    with matplotlib.style.context(STYLE):
        return {title: _svg(figure) for title, figure in fit.figures().items()}


def movement_pictures(fits: list[Fit]) -> dict[str, Markup]:
    """The same, of how a map has moved through these fits."""
    from nextopen.agents.learned.figures import movement_figures

    with matplotlib.style.context(STYLE):
        return {title: _svg(figure) for title, figure in movement_figures(fits).items()}


def still_wealth(chart: TimeChart) -> str:
    """A chart of wealth as the address of an image, since notebooks strip scripts and SVG that they do not trust."""
    with matplotlib.style.context(STYLE):
        figure = Figure(figsize=(12, 4), layout="constrained")
        axes = figure.add_subplot(yscale="log", xmargin=0)
        for line in chart.lines:
            own, dashes = (GREY, "--") if line.run is None else (colour(line.run), "-")
            axes.plot(line.dates, line.values, color=own, linestyle=dashes, linewidth=1.3)
        if limits := chart.limits():
            axes.set_ylim(*limits)
        low, high = axes.get_ylim()
        axes.yaxis.set_major_locator(ticker.AutoLocator() if high < 5 * low else ticker.LogLocator(subs=(1, 2, 5)))
        axes.yaxis.set_minor_locator(ticker.NullLocator())
        axes.yaxis.set_major_formatter("{x:.4g}×")
        axes.grid(axis="y")
        return f"data:image/svg+xml;base64,{base64.b64encode(_svg(figure).encode()).decode()}"


def _svg(figure: Figure) -> Markup:
    """The figure as an element. Matplotlib escapes the text in it."""
    file, unsigned = io.StringIO(), dict.fromkeys(["Date", "Creator", "Format", "Type"])
    figure.savefig(file, format="svg", dpi=144, transparent=True, metadata=unsigned)
    text = file.getvalue()
    text = text[text.index("<svg") :]
    text = re.sub(r"<style.*?</style>", "", text, count=1, flags=re.DOTALL)  # It would apply to the whole page.
    return Markup(re.sub(r'<g id="[^"]*">', "<g>", text))
