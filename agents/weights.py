"""Target weights that were worked out elsewhere."""

from __future__ import annotations

import datetime
from bisect import bisect_right
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
from pydantic import Field

from nextopen.agents.base import Agent
from nextopen.agents.loading import did_you_mean
from nextopen.market.dataset import Floats, Ints
from nextopen.market.errors import DataError

if TYPE_CHECKING:
    from nextopen.market.view import Day, MarketView


class Schedule:
    """A checked table of weights, by date."""

    def __init__(self, file: Path) -> None:
        from nextopen.market.files import read_weights

        self.table = table = read_weights(file)
        if not len(table.date):
            raise DataError(f"{file} has no rows")
        empty = np.isnat(table.date) | np.array([not name for name in table.symbol.names])[table.symbol.codes]
        for row in np.flatnonzero(empty | ~np.isfinite(table.weight))[:1]:
            raise table.origin.error(row, "every row needs a date, a symbol and a finite weight")

        keys = table.date.astype(np.int64) * len(table.symbol.names) + table.symbol.codes
        order = np.argsort(keys, kind="stable")
        repeats = np.diff(keys[order]) == 0
        for row in order[1:][repeats & (np.diff(table.weight[order]) != 0)][:1]:
            raise table.origin.error(row, f"{table.symbol[row]} already has another weight on {table.date[row]}")
        order = order[np.append(True, ~repeats)]
        dates, starts = np.unique(table.date[order], return_index=True)
        self.dates: list[datetime.date] = dates.tolist()
        self.rows: list[Ints] = np.split(order, starts[1:])
        self.symbols = np.array(table.symbol.names, object)


def read_schedule(file: Path) -> Schedule:
    try:
        status = file.stat()
    except OSError as error:
        raise DataError(f"{file}: {error.strerror}") from None
    return _read_once(file, status.st_ino, status.st_size, status.st_ctime_ns)


@lru_cache(maxsize=2)
def _read_once(file: Path, *version: int) -> Schedule:
    return Schedule(file)


class Weights(Agent, name="weights"):
    """Replays a table of date, symbol and weight. On a listed day other symbols get 0; on other days it holds."""

    file: Annotated[Path, Field(description="a CSV or Parquet file with the columns date, symbol and weight")]

    _schedule: Schedule | None = None
    _done = ""  # the date of the last rows used

    def __init__(self, **parameters: Any) -> None:
        super().__init__(**parameters)
        read_schedule(self.file)  # refuse a bad file before any run starts

    def save_state(self) -> dict[str, Any]:
        return {"_done": self._done}

    def on_close(self, day: Day) -> Floats | None:
        schedule = self._schedule = self._schedule or read_schedule(self.file)
        latest = bisect_right(schedule.dates, day.date) - 1
        if latest < 0 or (date := schedule.dates[latest]).isoformat() <= self._done:
            return None
        self._done = date.isoformat()
        if date != day.date:
            day.notice("late weights", f"the weights dated {date} are used today, the run's first close since")

        rows = schedule.rows[latest]
        rows = rows[schedule.table.weight[rows] != 0]
        symbols, given = schedule.symbols[schedule.table.symbol.codes[rows]].tolist(), schedule.table.weight[rows]
        then = _as_of(day, date)
        positions = np.array(_positions(symbols, then, day), np.int64)
        for row in rows[positions < 0]:
            _leave_in_cash(schedule, row, day)
        return np.bincount(positions + 1, given, len(day.symbols) + 1)[1:].astype(np.float64, copy=False)


def _as_of(day: Day, date: datetime.date) -> MarketView:
    """The market at the last close on or before a date or, for a date before the data, at the first."""
    if date == day.date:
        return day
    later_days = int((day.dates(day.history + 1) > np.datetime64(date)).sum())
    return day.earlier(min(later_days, day.history))


def _positions(symbols: list[str], then: MarketView, day: Day) -> list[int]:
    """Where the symbols' owners of that time stand in today's universe, or -1."""
    if then is day:
        position_of = day._universe.position_of_symbol
        return [position_of.get(symbol, -1) for symbol in symbols]
    members = dict(zip(then.symbols, then.assets.tolist(), strict=True))
    owners = [[members[s]] if s in members else then.assets_of(s) or day.assets_of(s) or [-1] for s in symbols]
    return [day._universe.position.get(assets[-1], -1) for assets in owners]


def _leave_in_cash(schedule: Schedule, row: int, day: Day) -> None:
    symbol, known = schedule.table.symbol[row], day._market.assets.by_symbol
    if symbol not in known:
        raise schedule.table.origin.error(row, f"the data has no symbol {symbol!r}{did_you_mean(symbol, known)}")
    if shared := [name for name in day.symbols if name.startswith(f"{symbol}~")]:
        raise schedule.table.origin.error(row, f"several assets go by {symbol}: write {' or '.join(shared)}")
    detail = f"{symbol} is outside the universe, so its weight of {schedule.table.weight[row]:g} stays in cash"
    day.notice("outside universe", detail, symbol if day.assets_of(symbol) else None)
