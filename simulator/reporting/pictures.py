"""Agents' own pictures, from the signals that they logged and the fits that they stored."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
from markupsafe import Markup

from nextopen.market.dataset import Dates, Floats
from nextopen.reporting.charts import Figure, as_text, colour, time_layout
from nextopen.reporting.details import RunDetails

MOST_BINS = 100  # A run's days are counted in at most this many equal bins.
MOST_NAMED = 12
MOST_ARM_ROWS = 70
ARM_COLOURS = {"systematic": "213,94,0", "idiosyncratic": "0,90,148"}  # Red, green and blue.


@dataclass(frozen=True)
class Picture:
    """A chart or a still drawing, with its caption."""

    title: str
    note: str
    figure: Figure | None = None
    svg: Markup | None = None
    legend: dict[str, str] = field(default_factory=dict)  # The colour of each label.


def pictures(details: RunDetails) -> Iterator[Picture]:
    for fit, count in details.fits:
        from nextopen.reporting import drawing  # matplotlib is slow to load, and most runs have no fit.

        note = f"From the latest fit of {fit.kind}, trained on {fit.start} to {fit.end}."
        yield from (Picture(title, note, svg=svg) for title, svg in drawing.fit_pictures(fit).items())
        if count > 1 and fit.map is not None:
            fits = [fit.from_json(text) for text in details.queries.fits_of(fit.kind, fit.agent)]
            note = f"The map of each of {count} fits, from the day on which it was made. Red cells get more weight."
            yield from (Picture(title, note, svg=svg) for title, svg in drawing.movement_pictures(fits).items())
    signals = details.signals("followed", "systematic_arm", "idiosyncratic_arm")
    if "followed" in signals:
        yield _followed(*signals["followed"])
    arms = {group: _ranks(*signals[name]) for group in ARM_COLOURS if (name := f"{group}_arm") in signals}
    if chosen := {group: ranks for group, ranks in arms.items() if ranks}:
        yield _arms(chosen)


def _ranks(dates: Dates, values: list[float | str]) -> tuple[Dates, Floats] | None:
    """None unless the values are ranks, as a user's agent may log anything under the same name."""
    if all(isinstance(value, int | float) and 1 <= value < 1e6 for value in values):
        return dates, np.array(values, np.float64)
    return None


def _shares(dates: Dates, choices: np.ndarray, kinds: int) -> tuple[Dates, Floats]:
    """The edges of equal bins of days, and the share of each bin that went to each kind of choice."""
    count = min(MOST_BINS, max(len(dates) // 5, 1))
    bins = np.arange(len(dates)) * count // len(dates)
    tally = np.zeros((kinds, count))
    np.add.at(tally, (choices, bins), 1)
    return np.append(dates[np.searchsorted(bins, np.arange(count))], dates[-1]), tally / tally.sum(axis=0)


def _followed(dates: Dates, values: list[float | str]) -> Picture:
    names, choices, counts = np.unique(np.array(values, str), return_inverse=True, return_counts=True)
    order = np.argsort(-counts, kind="stable")
    labels = names[order].tolist()
    if len(labels) > MOST_NAMED:
        labels[MOST_NAMED - 1 :] = ["all others"]
    choices = np.minimum(np.argsort(order)[choices], len(labels) - 1)
    edges, shares = _shares(dates, choices, len(labels))
    traces = [
        {
            "type": "scatter",
            "stackgroup": "all",
            "name": as_text(label),
            "x": edges,
            "y": np.append(own, own[-1]),
            "fillcolor": colour(k),
            "line": {"shape": "hv", "width": 0, "color": colour(k)},
            "hovertemplate": "%{y:.0%}",
        }
        for k, (label, own) in enumerate(zip(labels, shares, strict=True))
    ]
    layout = time_layout()
    layout["hovermode"] = "x unified"
    layout["yaxis"] |= {"range": [0, 1], "tickformat": ".0%"}
    totals = np.bincount(choices) / len(choices)
    legend = {f"{label} ({total:.0%})": colour(k) for k, (label, total) in enumerate(zip(labels, totals, strict=True))}
    note = "The share of days on which it took each child's weights."
    return Picture("Whom it followed", note, {"data": traces, "layout": layout}, legend=legend)


def _arms(chosen: dict[str, tuple[Dates, Floats]]) -> Picture:
    count = int(max(ranks.max() for _, ranks in chosen.values()))
    arms_a_row = count // MOST_ARM_ROWS + 1
    rows = 0.5 + arms_a_row * np.arange((count - 1) // arms_a_row + 2)
    traces = []
    for group, (dates, ranks) in chosen.items():
        edges, shares = _shares(dates, (ranks.astype(int) - 1) // arms_a_row, len(rows) - 1)
        shades = [[0, f"rgba({ARM_COLOURS[group]},0.25)"], [1, f"rgba({ARM_COLOURS[group]},1)"]]
        traces.append(
            {
                "type": "heatmap",
                "name": group,
                "x": edges,
                "y": rows.tolist(),
                "z": [[round(share, 2) or None for share in row] for row in shares.tolist()],
                "colorscale": shades,
                "zmin": 0,
                "zmax": 0.6,
                "showscale": False,
                "hoverongaps": False,
                "hovertemplate": "%{x}: arm %{y} on %{z:.0%} of days",
            }
        )
    layout = time_layout()
    layout["yaxis"] |= {"range": [max(rows[-1], 8) + 0.5, 0.4], "showgrid": False}
    note = "By rank: 1 has the largest eigenvalue. The darker, the more often."
    legend = {group: f"rgb({ARM_COLOURS[group]})" for group in chosen}
    return Picture("The arms that it chose", note, {"data": traces, "layout": layout}, legend=legend)
