"""Agents' own pictures, from the signals that they logged and the fits that they stored."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import matplotlib
import numpy as np
from markupsafe import Markup
from matplotlib import ticker
from matplotlib.colors import LinearSegmentedColormap, to_rgba

from nextopen.market.dataset import Dates, Floats
from nextopen.reporting.charts import colour, svg, time_axes
from nextopen.reporting.details import RunDetails

if TYPE_CHECKING:
    from nextopen.agents.learned.fits import Fit

STRETCHES = 100  # that a run's days are counted in
MOST_NAMED = 12
ARM_COLOURS = {"systematic": "#d55e00", "idiosyncratic": "#005a94"}


@dataclass(frozen=True)
class Picture:
    title: str
    note: str
    svg: Markup
    legend: dict[str, str] = field(default_factory=dict)  # label: colour
    ours: bool = True  # drawn with room for larger labels on a narrow screen


def pictures(details: RunDetails) -> Iterator[Picture]:
    for fit, _ in details.fits():
        yield from _of_fit(fit)
    signals = _signals(details.connection, details.run.name, "followed", "systematic_arm", "idiosyncratic_arm")
    if "followed" in signals:
        yield _followed(*signals["followed"])
    arms = {group: _numbers(*signals[name]) for group in ARM_COLOURS if (name := f"{group}_arm") in signals}
    if chosen := {group: ranks for group, ranks in arms.items() if ranks}:
        yield _arms(chosen)


def _of_fit(fit: Fit) -> list[Picture]:
    note = f"From the latest fit of {fit.kind}, trained on {fit.start} to {fit.end}."
    with matplotlib.rc_context({"font.size": 10}):
        return [Picture(title, note, svg(figure), ours=False) for title, figure in fit.figures().items()]


def _signals(connection: sqlite3.Connection, run: str, *names: str) -> dict[str, tuple[Dates, list[object]]]:
    """Those that were logged on two days or more."""
    query = f"""SELECT name, date, value FROM signals
        WHERE run = ? AND symbol IS NULL AND name IN ({", ".join("?" * len(names))}) ORDER BY date"""
    found: dict[str, dict[str, object]] = {}
    for name, date, value in connection.execute(query, (run, *names)):
        found.setdefault(name, {})[date] = value
    return {
        name: (np.array(list(days), "datetime64[D]"), list(days.values()))
        for name, days in found.items()
        if len(days) > 1
    }


def _numbers(dates: Dates, values: list[object]) -> tuple[Dates, Floats] | None:
    """A user's agent may log anything under the same name."""
    if all(isinstance(value, int | float) and 1 <= value < 1e6 for value in values):
        return dates, np.array(values, np.float64)
    return None


def _shares(dates: Dates, choices: np.ndarray, kinds: int) -> tuple[Dates, Floats]:
    """The edges of equal stretches of days, and the share of each stretch that went to each kind of choice."""
    count = min(STRETCHES, max(len(dates) // 5, 1))
    stretch = np.arange(len(dates)) * count // len(dates)
    tally = np.zeros((kinds, count))
    np.add.at(tally, (choices, stretch), 1)
    return np.append(dates[np.searchsorted(stretch, np.arange(count))], dates[-1]), tally / tally.sum(axis=0)


def _followed(dates: Dates, values: list[object]) -> Picture:
    names, choices, counts = np.unique(np.array(values, str), return_inverse=True, return_counts=True)
    order = np.argsort(-counts, kind="stable")
    labels = names[order].tolist()
    if len(labels) > MOST_NAMED:
        labels[MOST_NAMED - 1 :] = ["all others"]
    choices = np.minimum(np.argsort(order)[choices], len(labels) - 1)
    edges, shares = _shares(dates, choices, len(labels))
    axes = time_axes(dates[0], dates[-1])
    colours = [colour(k) for k in range(len(labels))]
    axes.stackplot(edges, np.c_[shares, shares[:, -1]], colors=colours, step="post", linewidth=0, alpha=0.85)
    axes.set_ylim(0, 1)
    axes.yaxis.set_major_formatter(ticker.PercentFormatter(1))
    totals = np.bincount(choices) / len(choices)
    legend = {f"{label} ({total:.0%})": own for label, total, own in zip(labels, totals, colours, strict=True)}
    return Picture("Whom it followed", "The share of days on which it took each child's weights.", svg(axes), legend)


def _arms(chosen: dict[str, tuple[Dates, Floats]]) -> Picture:
    count = int(max(ranks.max() for _, ranks in chosen.values()))
    width = count // 70 + 1  # arms a row
    rows = 0.5 + width * np.arange((count - 1) // width + 2)
    axes = time_axes(min(dates[0] for dates, _ in chosen.values()), max(dates[-1] for dates, _ in chosen.values()))
    for group, (dates, ranks) in chosen.items():
        edges, shares = _shares(dates, (ranks.astype(int) - 1) // width, len(rows) - 1)
        shades = LinearSegmentedColormap.from_list(group, [to_rgba(ARM_COLOURS[group], a) for a in (0.25, 1)])
        axes.pcolormesh(edges, rows, np.ma.masked_equal(shares, 0), cmap=shades, vmin=0, vmax=0.6, rasterized=True)
    axes.set_ylim(max(rows[-1], 8) + 0.5, 0)
    axes.set_yticks(
        [1, *(rank for rank in ticker.MaxNLocator(6, integer=True).tick_values(0, count) if 1 < rank <= count)]
    )
    note = "By rank: 1 has the largest eigenvalue. The darker, the more often."
    return Picture("The arms that it chose", note, svg(axes), {group: ARM_COLOURS[group] for group in chosen})
