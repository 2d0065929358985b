"""The span of dates that a user asks about."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from nextopen.storage.runs import RunRecord
from nextopen.storage.stores import Columns
from nextopen.support.errors import NextopenError

if TYPE_CHECKING:
    from nextopen.arguments import DateLike


@dataclass(frozen=True)
class Window:
    """From the close of `start` to the close of `end`, as in a replay. An empty text leaves that end open."""

    start: str = ""
    end: str = ""

    @classmethod
    def of(cls, start: DateLike, end: DateLike) -> Window:
        if start is None and end is None:
            return cls()
        from nextopen.inputs import parse_date  # It loads the engine, which most reports can do without.

        ends = {"start": start, "end": end}
        return cls(*("" if date is None else str(parse_date(date, what)) for what, date in ends.items()))

    def __str__(self) -> str:
        return f"from {self.start or 'the start'} to {self.end or 'the end'}"

    def covers(self, run: RunRecord) -> bool:
        return self.narrow(run) == run

    def overlaps(self, run: RunRecord) -> bool:
        part = self.narrow(run)
        return part.first_day <= (part.last_day or "")

    def require_days_of(self, runs: Sequence[RunRecord]) -> None:
        if self != ALL_DAYS and runs and not any(map(self.overlaps, runs)):
            first, last = min(run.first_day for run in runs), max(run.last_day or run.first_day for run in runs)
            raise NextopenError(f"there is no day {self}: these runs go from {first} to {last}")

    def narrow(self, run: RunRecord) -> RunRecord:
        """The run's record, as if it had no days outside the window."""
        last_day = run.last_day and min(run.last_day, self.end or run.last_day)
        return replace(run, first_day=max(run.first_day, self.start), last_day=last_day)

    def cut(self, rows: Columns) -> Columns:
        """The rows inside the window. They must be in order of date."""
        dates = rows["day"].astype("datetime64[D]")
        first = int(np.searchsorted(dates, np.datetime64(self.start))) if self.start else 0
        stop = int(np.searchsorted(dates, np.datetime64(self.end), "right")) if self.end else len(dates)
        return {name: column[first:stop] for name, column in rows.items()}


ALL_DAYS = Window()
