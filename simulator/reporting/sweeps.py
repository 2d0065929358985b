"""A sweep's part of the page: its heat map, and the record of choosing the best so far."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from markupsafe import Markup

from nextopen.analysis.ranking import HeatMap
from nextopen.analysis.verdict import WalkForward
from nextopen.reporting.charts import Line, wealth_chart
from nextopen.reporting.tables import Shades, typed

MOST_CELLS = 120  # along an axis; beyond it, neighbours share a cell
MOST_LABELS = 14  # across the page; beyond it, cells show their figures only when pointed at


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
        """From the lowest to the highest, since a sweep's ratios often differ by little."""
        span = self.high - self.low or 1.0
        return Shades(1.0)(0.08 + 0.92 * (value - self.low) / span)


def _merged(values: list[Any]) -> tuple[list[str], list[int]]:
    """The first value that falls in each cell, and its position."""
    starts = list(range(0, len(values), math.ceil(len(values) / MOST_CELLS)))
    return [typed(values[start]) for start in starts], starts


def walk_forward_chart(record: WalkForward) -> Markup:
    return wealth_chart([Line(record.dates, record.wealth, 0), Line(record.dates, record.benchmark, None)])
