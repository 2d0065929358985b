"""Matplotlib figures as SVG to put straight into a page.

Names and legends are left to the page, which escapes them, wraps them on a phone and lets the reader hide a run.
"""

from __future__ import annotations

import io
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, cast

import matplotlib.style
import numpy as np
from markupsafe import Markup
from matplotlib import dates as date_ticks
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from nextopen.market.dataset import Dates, Floats, Ints

# The first seven can be told apart with the common kinds of colour blindness.
COLOURS = (
    "#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9",
    "#332288", "#882255", "#999933", "#8c564b", "#17bebb", "#aa44dd",
    "#2b2b2b", "#6dbb3c", "#ee3377", "#7f8fd9",
)  # fmt: skip
INK, GREY, RULE = "#1c2430", "#687385", "#e4e8ee"
STYLE = {
    "svg.fonttype": "none",  # real text, which the page can enlarge on a narrow screen
    "svg.hashsalt": "nextopen",  # the same data gives the same bytes
    "font.size": 12,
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
}
HALF, FULL, HEIGHT = 540, 1110, 290  # in points, which are about pixels on a wide screen
RUINED = 0.2  # a run's lowest wealth, as a share of the lowest of the run that fell least


@dataclass(frozen=True)
class Line:
    dates: Dates
    values: Floats
    run: int | None  # its place on the page, which gives its colour; None for a benchmark


@contextmanager
def house_style() -> Iterator[None]:
    """Draw the same whatever the user's own matplotlib settings."""
    with matplotlib.style.context(["default", STYLE]):
        yield


def colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def svg(drawing: Figure | Axes) -> Markup:
    """The figure as an element. Matplotlib escapes the text in it."""
    file, unsigned = io.StringIO(), dict.fromkeys(["Date", "Creator", "Format", "Type"])
    cast(Figure, drawing.figure).savefig(file, format="svg", dpi=144, transparent=True, metadata=unsigned)
    text = file.getvalue()
    text = text[text.index("<svg") :]
    text = re.sub(r"<style.*?</style>", "", text, count=1, flags=re.DOTALL)  # it would apply to the whole page
    text = re.sub(r'<g id="(run-\d+|benchmark)-\d+">', r'<g class="line \1">', text)
    return Markup(re.sub(r'<g id="[^"]*">', "<g>", text))


def time_axes(first: np.datetime64, last: np.datetime64, width: int = HALF, height: int = HEIGHT) -> Axes:
    """Axes over a span of dates. The margins leave room for the larger labels of a narrow screen."""
    figure = Figure(figsize=(width / 72, height / 72))
    axes = figure.add_axes((66 / width, 30 / height, 1 - 96 / width, 1 - 42 / height))
    days = max(int((last - first).astype(int)), 1)
    start = float(date_ticks.date2num(first))
    axes.set_xlim(start, start + days)
    most = 7 if width == HALF else 12
    if days < 15:
        axes.xaxis.set_major_locator(date_ticks.DayLocator(interval=days // 5 + 1))
    else:
        axes.xaxis.set_major_locator(date_ticks.AutoDateLocator(minticks=3, maxticks=most))
    axes.xaxis.set_major_formatter(ticker.FuncFormatter(lambda day, _: _date_label(day, days)))
    axes.spines["left"].set_visible(False)
    axes.tick_params(axis="y", length=0, pad=6)
    return axes


def over_time(
    lines: Sequence[Line],
    label: Callable[[float], str],
    *,
    log: bool = False,
    level: float | None = None,
    floor: float | None = None,
    wide: bool = False,
) -> Markup:
    """A line chart. `level` is ruled across it and always in view; values under `floor` leave it at the bottom."""
    first, last = min(line.dates[0] for line in lines), max(line.dates[-1] for line in lines)
    axes = time_axes(first, last, *((FULL, 420) if wide else (HALF, HEIGHT)))
    axes.grid(axis="y")
    if log:
        axes.set_yscale("log")
    if level is not None:
        axes.axhline(level, color="#aab2bf", linewidth=1)
    for number, line in enumerate(lines):
        kept = _extremes(line.values, FULL // 2 if wide else HALF // 2)
        values = np.maximum(line.values[kept], 1e-12) if log else line.values[kept]
        look: dict[str, Any] = {"color": GREY, "dashes": (3, 1.5), "zorder": 1.9, "gid": f"benchmark-{number}"}
        if line.run is not None:
            look = {"color": colour(line.run), "gid": f"run-{line.run}-{number}"}
        axes.plot(line.dates[kept], values, linewidth=1.6 if wide else 1.3, marker="o" * (len(kept) < 3), **look)
    if floor is not None:
        top = max(float(np.nanmax(line.values)) for line in lines)
        axes.set_ylim(floor, top * (top / floor) ** 0.04)
    axes.yaxis.set_major_locator(_log_ticks(*axes.get_ylim()) if log else _linear_ticks())
    axes.yaxis.set_minor_locator(ticker.NullLocator())
    axes.yaxis.set_major_formatter(ticker.FuncFormatter(lambda value, _: label(value).replace("-", "−")))
    return svg(axes)


def wealth_chart(lines: Sequence[Line], wide: bool = False) -> Markup:
    """Wealth from 1, on a log scale. A ruined run leaves the chart, as it would press all the others flat."""
    lows = np.array([np.nanmin(line.values) for line in lines])
    best = max(low for low, line in zip(lows, lines, strict=True) if line.run is not None)
    floor = None
    if best <= 0:  # a log scale has no zero
        floor = min(float(line.values[line.values > 0].min()) for line in lines) / 10
    elif lows.min() < best * RUINED:
        floor = lows[lows >= best * RUINED].min() / 1.5
    return over_time(lines, multiple, log=True, level=1, floor=floor, wide=wide)


def multiple(value: float) -> str:
    return f"{value:,.0f}×" if 100 <= value < 1e5 else f"{value:.4g}×"


def percent(value: float) -> str:
    return f"{100 * value:.4g}%"


def _linear_ticks() -> ticker.Locator:
    return ticker.MaxNLocator(8, steps=[1, 2, 5, 10])


def _log_ticks(low: float, high: float) -> ticker.Locator:
    if high / low < 3.5:
        return _linear_ticks()
    steps = (1, 1.5, 2, 3, 5, 7) if high / low < 12 else (1, 2, 5) if high / low < 1000 else (1,)
    return ticker.LogLocator(subs=steps, numticks=8)


def _date_label(day: float, span: int) -> str:
    date = date_ticks.num2date(day)
    if span < 60 or date.day != 1:
        return f"{date.day} {date:%b}"
    return str(date.year) if date.month == 1 else f"{date:%b}"


def _extremes(values: Floats, buckets: int) -> Ints:
    """The ends, and each bucket's lowest and highest point: a shorter line that looks the same."""
    size = len(values) // buckets + 1
    if size <= 2:
        return np.arange(len(values))
    table = np.pad(values, (0, -len(values) % size), mode="edge").reshape(-1, size)
    starts = np.arange(len(table)) * size
    kept = np.concatenate([[0, len(values) - 1], starts + table.argmin(axis=1), starts + table.argmax(axis=1)])
    return np.unique(kept)
