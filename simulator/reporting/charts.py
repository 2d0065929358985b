"""Time charts as Plotly figures. They are plain dictionaries, which the page and a notebook both take."""

from __future__ import annotations

import html
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from nextopen.market.dataset import Dates, Floats, Ints

Figure = dict[str, Any]  # `data` and `layout`, with numpy arrays for the data.

# The first seven can be told apart with the common kinds of colour blindness.
COLOURS = (
    "#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9",
    "#332288", "#882255", "#999933", "#8c564b", "#17bebb", "#aa44dd",
    "#2b2b2b", "#6dbb3c", "#ee3377", "#7f8fd9", "#b30000", "#005f46",
    "#d9a88a", "#e3d500",
)  # fmt: skip
INK, GREY, RULE = "#1c2430", "#687385", "#e4e8ee"
RUINED = 0.2  # A run is ruined if its lowest wealth is under this share of that of the run that fell least.
MOST_READ_TOGETHER = 21  # With more lines than this, pointing at a chart reads only the nearest.
LONGEST_NAME = 40

# For each unit: the format of the axis, the format of a readout, and what follows both.
_UNITS = {
    "times": (",.4~r", ",.4~r", "×"),
    "percent": (",.4~p", ",.2%", ""),
    "ratio": (",.4~r", ",.2f", ""),
    "money": (",.4~r", ",.2f", ""),
}


@dataclass(frozen=True)
class Line:
    """One run's or benchmark's values over time."""

    name: str
    dates: Dates
    values: Floats
    run: int | None  # The run's place on the page, which gives its colour. None stands for a benchmark.
    money: Floats | None = None  # An amount to read out beside each value.


@dataclass(frozen=True)
class TimeChart:
    """Some lines on one pair of axes."""

    title: str
    note: str
    lines: Sequence[Line]
    unit: Literal["times", "percent", "ratio", "money"]
    log: bool = False
    level: float | None = None  # A value that is ruled across the chart, and always in view.

    def fits_in(self, points: int) -> bool:
        return sum(len(line.dates) for line in self.lines) <= points

    def figure(self, points: int | None = None) -> Figure:
        """With about so many points at most. Lines that must be thinned keep their ends and extremes."""
        whole = points is None or self.fits_in(points)
        traces = []
        for line, ruined in zip(self.lines, self.ruined(), strict=True):
            kept = slice(None) if whole else _extremes(line.values, max((points or 0) // len(self.lines) // 2, 20))
            traces.append(self._trace(line, kept, ruined, whole and len(self.lines) <= MOST_READ_TOGETHER))
        layout = time_layout()
        layout["hovermode"] = "x unified" if whole and len(self.lines) <= MOST_READ_TOGETHER else "closest"
        axis_format, _, suffix = _UNITS[self.unit]
        layout["yaxis"] |= {"type": "log" if self.log else "linear", "tickformat": axis_format, "ticksuffix": suffix}
        if self.level is not None:
            across = {"type": "line", "xref": "paper", "x0": 0, "x1": 1, "y0": self.level, "y1": self.level}
            layout["shapes"] = [across | {"layer": "below", "line": {"color": "#aab2bf", "width": 1}}]
        if limits := self.limits():
            layout["yaxis"]["range"] = np.log10(limits).tolist()
        return {"data": traces, "layout": layout}

    def ruined(self) -> list[bool]:
        """Which lines of a chart of wealth fall so far that showing them whole would press the others flat."""
        if not (self.log and self.level):
            return [False] * len(self.lines)
        lows = [float(np.nanmin(line.values)) for line in self.lines]
        best = max(low for low, line in zip(lows, self.lines, strict=True) if line.run is not None)
        return [best > 0 and low < best * RUINED for low in lows]

    def limits(self) -> tuple[float, float] | None:
        """The range that leaves ruined runs out; None if there are none."""
        sound = [line.values for line, ruined in zip(self.lines, self.ruined(), strict=True) if not ruined]
        if len(sound) == len(self.lines):
            return None
        return min(map(np.nanmin, sound)) / 1.5, max(map(np.nanmax, sound)) * 1.05

    def _trace(self, line: Line, kept: Ints | slice, ruined: bool, read_together: bool) -> dict[str, Any]:
        _, readout, suffix = _UNITS[self.unit]
        values = line.values[kept]
        trace: dict[str, Any] = {
            "type": "scatter",
            "mode": "lines" if len(values) > 2 else "lines+markers",
            "name": as_text(line.name),
            "x": line.dates[kept],
            "y": np.where(np.isfinite(values) & ((values > 0) | (not self.log)), values, np.nan),
            "line": {"color": GREY, "dash": "dot"} if line.run is None else {"color": colour(line.run)},
            "hovertemplate": f"%{{y:{readout}}}{suffix}",
            "meta": {"key": "benchmark" if line.run is None else f"run-{line.run}", "ruined": ruined},
        }
        trace["line"]["width"] = 1.5
        if line.money is not None:
            trace["customdata"] = line.money[kept]
            trace["hovertemplate"] = f"%{{customdata:,.2f}} ({trace['hovertemplate']})"
        if not read_together:
            trace["hovertemplate"] = f"%{{x}}: {trace['hovertemplate']}"
        return trace


def time_layout() -> dict[str, Any]:
    """Axes with dates along the bottom. Dragging zooms into a span of dates."""
    return {
        "template": {},
        "font": {"family": "system-ui, sans-serif", "size": 12, "color": GREY},
        "margin": {"l": 10, "r": 16, "t": 8, "b": 28},
        "paper_bgcolor": "#fff",
        "plot_bgcolor": "#fff",
        "showlegend": False,
        "hoverlabel": {"namelength": -1, "bgcolor": "#fff", "font": {"color": INK}},
        "xaxis": {"type": "date", "hoverformat": "%Y-%m-%d", "showgrid": False, "linecolor": RULE, "automargin": True},
        "yaxis": {"gridcolor": RULE, "zeroline": False, "automargin": True, "ticklabelstandoff": 4},
    }


def colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def as_text(name: str) -> str:
    """Plotly reads tags in a name, and in a notebook MathJax reads what stands between dollar signs."""
    short = name if len(name) <= LONGEST_NAME else f"{name[: LONGEST_NAME // 2]}…{name[-LONGEST_NAME // 2 :]}"
    return html.escape(short, quote=False).replace("$", "&#36;")


def _extremes(values: Floats, buckets: int) -> Ints:
    """The ends, and each bucket's lowest and highest point, which make a shorter line that looks the same."""
    size = len(values) // buckets + 1
    if size <= 2:
        return np.arange(len(values))
    table = np.pad(values, (0, -len(values) % size), mode="edge").reshape(-1, size)
    starts = np.arange(len(table)) * size
    kept = np.concatenate([[0, len(values) - 1], starts + table.argmin(axis=1), starts + table.argmax(axis=1)])
    return np.unique(kept)
