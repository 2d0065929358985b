"""Characteristics as they were known on each day."""

from __future__ import annotations

import math

import numpy as np

from nextopen.market.actions import Actions
from nextopen.market.assets import Assets, current_or_next
from nextopen.market.daily import DailyArrays
from nextopen.market.dataset import CharacteristicTable, Dates, Floats, Ints
from nextopen.support.errors import AgentError


class Characteristics:
    def __init__(
        self,
        table: CharacteristicTable | None,
        dates: Dates,
        assets: Assets,
        actions: Actions,
        daily: DailyArrays,
        max_age: int,
    ) -> None:
        self._table, self._dates, self._actions, self._daily, self._max_age = table, dates, actions, daily, max_age
        self._built: dict[str, Floats] = {}
        self._rows: dict[str, Ints] = {}
        self.names: tuple[str, ...] = ()
        if table is None:
            return
        self.names = tuple(sorted({*table.values, *(["cap"] if "shares" in table.values else [])}))
        rows = np.flatnonzero(table.date <= dates[-1])
        days = np.searchsorted(dates, table.date[rows]).tolist()
        owners = map(current_or_next, assets.candidates(table.symbol, table.id, rows), days)
        # A value published under a symbol that an asset took only later was about somebody else.
        self._owners = np.full(len(table.date), -1)
        self._owners[rows] = [
            owner.asset if owner and owner.start in (assets.first[owner.asset], min(owner.start, day)) else -1
            for owner, day in zip(owners, days, strict=True)
        ]
        self._rows = {name: self._ordered_rows(table, name) for name in table.values}

    def _ordered_rows(self, table: CharacteristicTable, name: str) -> np.ndarray:
        values = table.values[name]
        rows = np.flatnonzero((self._owners >= 0) & ~np.isnan(values))
        rows = rows[np.lexsort((table.date[rows], self._owners[rows]))]
        earlier, later = rows[:-1], rows[1:]
        clash = (self._owners[earlier] == self._owners[later]) & (table.date[earlier] == table.date[later])
        clash &= values[earlier] != values[later]
        if clash.any():
            row, other = later[clash][0], table.origin.other_row(earlier[clash][0])
            cause = f"a duplicate {name} for {table.symbol[row]} on {table.date[row]} conflicts with {other}"
            raise table.origin.error(row, cause)
        return rows

    def published(self, name: str) -> tuple[Ints, Dates, Floats]:
        """The asset, the date and the value of every row in use, by asset and then date."""
        assert self._table is not None
        rows = self._rows[name]
        return self._owners[rows], self._table.date[rows], self._table.values[name][rows]

    def digest(self) -> bytes:
        """Every value in use, for the dataset's fingerprint."""
        columns = [(name, column) for name in sorted(self._rows) for column in self.published(name)]
        return b"".join(name.encode() + column.tobytes() for name, column in columns)

    def __getitem__(self, name: str) -> Floats:
        """The characteristic in every slot of the market's flat arrays; NaN where unknown or too old."""
        if name not in self._built:
            if name not in self.names:
                column = "shares" if name == "cap" else name
                raise AgentError(
                    f"the data has no {name!r} (it has: {', '.join(self.names) or 'no characteristics'}). Add a table "
                    f"`characteristics` with the columns date, symbol and {column}; `nextopen data fetch` gets "
                    "shares and roa from SEC filings"
                )
            is_derived = name == "cap" and "shares" in self.names
            self._built[name] = self._spread("shares") * self._daily.last if is_derived else self._spread(name)
        return self._built[name]

    def _spread(self, name: str) -> Floats:
        daily, (owners, known, values) = self._daily, self.published(name)
        if name == "shares":
            splits = self._actions.splits
            values = values / [
                math.prod(ratio for date, ratio in splits.get(owner, ()) if date <= day)
                for owner, day in zip(owners.tolist(), known.view(np.int64).tolist(), strict=True)
            ]
        begins = np.searchsorted(self._dates, known)
        ends = np.searchsorted(self._dates, known + np.timedelta64(self._max_age, "D"), "right")
        ends[:-1] = np.where(owners[1:] == owners[:-1], np.minimum(ends[:-1], begins[1:]), ends[:-1])
        begins, ends = (days.clip(daily.first[owners], daily.stop[owners]) for days in (begins, ends))
        spread = np.full(daily.bounds[-1], np.nan)
        base = daily.base[owners]
        for begin, end, value in zip((base + begins).tolist(), (base + ends).tolist(), values.tolist(), strict=True):
            spread[begin:end] = value
        return spread * daily.split_factor if name == "shares" else spread
