"""A sweep's part of the page: its heat map, its points, and the record of choosing the best so far."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from nextopen.analysis.ranking import HeatMap, RankedSweep
from nextopen.analysis.summary import for_display
from nextopen.analysis.verdict import WalkForward, is_significant
from nextopen.reporting.charts import Line, TimeChart
from nextopen.reporting.tables import Shades, typed
from nextopen.storage.points import AxisValue

MOST_CELLS = 120  # Along an axis. Beyond this, neighbouring values share a cell.
MOST_LABELS = 14  # Across the page. Beyond this, cells show their figures only when pointed at.


@dataclass(frozen=True)
class HeatMapCells:
    """A heat map at a size that a page can show."""

    columns: list[str]
    rows: list[str]
    sharpe: list[list[float]]
    low: float
    high: float

    @classmethod
    def of(cls, heat: HeatMap) -> HeatMapCells:
        (columns, x_starts), (rows, y_starts) = _merged(heat.x_values), _merged(heat.y_values)
        sums, counts = (
            np.add.reduceat(np.add.reduceat(table, y_starts, axis=0), x_starts, axis=1)
            for table in (np.nan_to_num(heat.sharpe), np.isfinite(heat.sharpe).astype(float))
        )
        means = sums / np.where(counts > 0, counts, np.nan)
        return cls(columns, rows, means.tolist(), float(np.nanmin(means)), float(np.nanmax(means)))

    @property
    def label_every(self) -> int:
        return math.ceil(len(self.columns) / MOST_LABELS)

    def shade(self, value: float) -> str:
        """Gains are blue and losses red. Each colour spans its own range, since ratios often differ by little."""
        weakest, strongest = (max(self.low, 0), self.high) if value > 0 else (min(self.high, 0), self.low)
        strength = 0.15 + 0.85 * (value - weakest) / (strongest - weakest) if strongest != weakest else 1.0
        return Shades(1.0)(float(np.sign(value)) * strength)


def _merged(values: list[AxisValue]) -> tuple[list[str], list[int]]:
    """The first value that falls in each cell, and its position."""
    starts = list(range(0, len(values), math.ceil(len(values) / MOST_CELLS)))
    return [typed(values[start]) for start in starts], starts


def points_shown(sweep: RankedSweep, window: str) -> list[dict[str, Any]]:
    """A date window's ranked points, best first."""
    return [
        for_display(point) | {"significant": is_significant(point["deflated_sharpe"], point["deflated_alpha"])}
        for point in sweep.points
        if point["rank"] and point["window"] == window
    ]


def walk_forward_chart(record: WalkForward) -> TimeChart:
    lines = [
        Line("best so far", record.dates, record.wealth, 0),
        Line("benchmark", record.dates, record.benchmark, None),
    ]
    note = "What 1 grew to by following the best point so far. The dotted line is the benchmark."
    return TimeChart("Walk-forward", note, lines, "times", log=True, level=1)
