"""Target weights that were worked out elsewhere."""

from __future__ import annotations

import datetime
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
from pydantic import Field

from nextopen.agents.base import Agent
from nextopen.market.dataset import Floats, Ints, Text
from nextopen.support.errors import DataError, did_you_mean

if TYPE_CHECKING:
    from nextopen.agents.context import Day
    from nextopen.feeds import WeightTable
    from nextopen.market.view import MarketView


READING_OPTIONS = ("dates", "decimal", "separator", "encoding", "header", "columns", "timezone", "table")


class DatedWeights:
    """A checked table of weights, by date, with its symbols in the letter case of the `known` ones."""

    def __init__(self, table: WeightTable, known: Collection[str] = ()) -> None:
        self.table = table = replace(table, symbol=_respelled(table.symbol, known))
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


def _respelled(symbols: Text, known: Collection[str]) -> Text:
    alike = defaultdict(list)
    for name in known:
        alike[name.casefold()].append(name)
    spelled = Text.of(found[0] if len(found := alike[name.casefold()]) == 1 else name for name in symbols.names)
    return Text(spelled.codes[symbols.codes], spelled.names)


@lru_cache(maxsize=2)
def _read_once(file: Path, version: tuple[int, ...], **options: str) -> WeightTable:
    from nextopen.feeds import read_weights

    return read_weights(file, **options)


class Weights(Agent, name="weights"):
    """Replays a table of date, symbol and weight. On a listed day other symbols get 0; on other days it holds."""

    file: Annotated[Path, Field(description="columns date, symbol and weight, or date and one for each symbol")]
    dates: Annotated[str | None, Field(description="day-first, month-first or a format such as %y%m%d")] = None
    decimal: Annotated[str | None, Field(description="point or comma")] = None
    separator: Annotated[str | None, Field(description="one character, or tab, space, comma or semicolon")] = None
    encoding: Annotated[str | None, Field(description="such as cp1252")] = None
    header: Annotated[str | None, Field(description="the names of the columns, for a file without them")] = None
    columns: Annotated[str | None, Field(description="what unusual headers mean, as in Day:date,Size:weight")] = None
    timezone: Annotated[str | None, Field(description="the exchange's, for dates with a time")] = None
    table: Annotated[str | None, Field(description="which table or sheet of the file")] = None

    _schedule: DatedWeights | None = None
    _done = ""  # rows up to this date are used, or from before the run

    def __init__(self, **parameters: Any) -> None:
        super().__init__(**parameters)
        DatedWeights(self._read())  # refuse a bad file before any run starts

    def save_state(self) -> dict[str, Any]:
        return {"_done": self._done}

    def _read(self) -> WeightTable:
        try:
            status = self.file.stat()
        except OSError as error:
            raise DataError(f"{self.file}: {error.strerror}") from None
        options = {name: value for name in READING_OPTIONS if (value := getattr(self, name)) is not None}
        return _read_once(self.file, (status.st_ino, status.st_size, status.st_ctime_ns), **options)

    def on_close(self, day: Day) -> Floats | None:
        schedule = self._schedule = self._schedule or DatedWeights(self._read(), day.dataset_symbols)
        if not self._done:  # the first day
            before = day.earlier(1).date if day.history else day.date - datetime.timedelta(days=1)
            self._done = before.isoformat()
            if schedule.dates[0] <= before and day.date not in schedule.dates:
                day.notice("early weights", f"the weights dated up to {before} are from before the run, and not used")
        latest = bisect_right(schedule.dates, day.date) - 1
        if latest < 0 or (date := schedule.dates[latest]).isoformat() <= self._done:
            return None
        for skipped in schedule.dates[bisect_right(schedule.dates, datetime.date.fromisoformat(self._done)) : latest]:
            detail = f"the weights dated {skipped} are not used: by the next close, those of {date} had replaced them"
            day.notice("skipped weights", detail)
            day.label("Some weights were replaced before the market next closed; the notices say which.")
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
        position_of = day.universe.position_of_symbol
        return [position_of.get(symbol, -1) for symbol in symbols]
    members = dict(zip(then.symbols, then.assets.tolist(), strict=True))
    owners = [[members[s]] if s in members else then.assets_of(s) or day.assets_of(s) or [-1] for s in symbols]
    return [day.universe.position.get(assets[-1], -1) for assets in owners]


def _leave_in_cash(schedule: DatedWeights, row: int, day: Day) -> None:
    symbol, known = schedule.table.symbol[row], day.dataset_symbols
    if symbol not in known:
        raise schedule.table.origin.error(row, f"the data has no symbol {symbol!r}{did_you_mean(symbol, known)}")
    if shared := [name for name in day.symbols if name.startswith(f"{symbol}~")]:
        raise schedule.table.origin.error(row, f"several assets go by {symbol}: write {' or '.join(shared)}")
    detail = f"{symbol} is outside the universe, so its weight of {schedule.table.weight[row]:g} stays in cash"
    day.notice("outside universe", detail, symbol if day.assets_of(symbol) else None)
