"""Characteristics as they were known on each day."""

from __future__ import annotations

import math

import numpy as np

from nextopen.market.actions import Actions
from nextopen.market.assets import Assets, Listing, current_or_next
from nextopen.market.daily import DailyArrays
from nextopen.market.dataset import CharacteristicTable, Dates, Floats, Ints
from nextopen.support.errors import AgentError


class Characteristics:
    """A dataset's numbers and labels about assets, spread over the market's flat arrays when first used."""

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
        self._rows: dict[str, Ints] = {}  # The dated rows in use for each name, by asset and then date.
        self._undated: dict[str, list[tuple[int, int, float]]] = {}
        self.names: tuple[str, ...] = ()  # The characteristics that are numbers.
        self.labels: dict[str, np.ndarray] = {}  # Each label's texts, by their codes, and then None for "unknown".
        if table is None:
            return
        self.names = tuple(sorted({*table.values, *(["cap"] if "shares" in table.values else [])}))
        rows = np.flatnonzero(table.date <= dates[-1])
        days = np.searchsorted(dates, table.date[rows]).tolist()
        owners = map(current_or_next, assets.candidates(table.symbol, table.id, rows), days)
        # A value published under a symbol that an asset took only later was about somebody else.
        self._owners = np.full(len(table.date), -1)
        self._owners[rows] = [
            owner.asset if owner and (owner.start <= day or owner.start == assets.first[owner.asset]) else -1
            for owner, day in zip(owners, days, strict=True)
        ]
        self._values = dict(table.values)
        for name, text in sorted(table.labels.items()):
            texts = sorted(text.used_names() - {""})
            code_of = {label: code for code, label in enumerate(texts)}
            self._values[name] = np.array([code_of.get(label, np.nan) for label in text.names], float)[text.codes]
            self.labels[name] = np.array([*texts, None], object)
            self._undated[name] = _undated_labels(table, name, self._values[name], assets)
        self._rows = {name: self._ordered_rows(table, name) for name in self._values}

    def _ordered_rows(self, table: CharacteristicTable, name: str) -> np.ndarray:
        values = self._values[name]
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
        return self._owners[rows], self._table.date[rows], self._values[name][rows]

    def digest(self) -> bytes:
        """Every value in use, for the dataset's fingerprint."""
        columns = [(name, column) for name in sorted(self._rows) for column in self.published(name)]
        labels = [repr((texts.tolist(), self._undated[name])).encode() for name, texts in self.labels.items()]
        return b"".join([*(name.encode() + column.tobytes() for name, column in columns), *labels])

    def decoded(self, name: str, values: Floats) -> np.ndarray:
        """Numbers as they are, and the codes of a label as its texts, with None where unknown."""
        return self.labels[name][np.nan_to_num(values, nan=-1).astype(np.intp)] if name in self.labels else values

    def __getitem__(self, name: str) -> Floats:
        """The characteristic in every slot of the market's flat arrays; NaN where unknown or too old.

        For a label these are codes, which `decoded` turns into text.
        """
        if name in self.labels and name not in self._built:
            self._built[name] = self._spread_label(name)
        if name not in self._built:
            if name not in self.names:
                column = "shares" if name == "cap" else name
                known = ", ".join([*self.names, *self.labels]) or "no characteristics"
                raise AgentError(
                    f"the data has no {name!r} (it has: {known}). Add a table "
                    f"`characteristics` with the columns date, symbol and {column}; `nextopen data fetch` gets "
                    "shares and roa from SEC filings"
                )
            is_derived = name == "cap" and "shares" in self.names
            self._built[name] = self._spread("shares") * self._daily.last if is_derived else self._spread(name)
        return self._built[name]

    def _spread_label(self, name: str) -> Floats:
        """A label holds until another replaces it."""
        daily, (owners, known, codes) = self._daily, self.published(name)
        dated = np.column_stack([owners, np.searchsorted(self._dates, known), codes])
        rows = np.concatenate([np.reshape(self._undated[name], (-1, 3)), dated])
        assets, days = rows[:, :2].astype(np.int64).T
        in_time = days < daily.stop[assets]
        slots = (daily.base[assets] + np.maximum(days, daily.first[assets]))[in_time]
        changes, latest = np.full(daily.bounds[-1], np.nan), np.zeros(daily.bounds[-1], np.int64)
        changes[slots] = rows[in_time, 2]
        latest[daily.bounds[:-1]], latest[slots] = daily.bounds[:-1], slots
        return changes[np.maximum.accumulate(latest)]

    def _spread(self, name: str) -> Floats:
        """A number holds until it is replaced or too old. Share counts follow the splits after their date."""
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


def _undated_labels(
    table: CharacteristicTable, name: str, codes: Floats, assets: Assets
) -> list[tuple[int, int, float]]:
    """The asset, the first day and the code of each label that has no date."""
    rows = np.flatnonzero(np.isnat(table.date) & ~np.isnan(codes))
    found: dict[Listing, int] = {}
    for row, listings in zip(rows.tolist(), assets.candidates(table.symbol, table.id, rows), strict=True):
        for listing in listings:
            if codes[other := found.setdefault(listing, row)] != codes[row]:
                cause = f"a duplicate {name} for {listing.symbol} conflicts with {table.origin.other_row(other)}"
                raise table.origin.error(row, cause)
    return sorted((listing.asset, listing.start, float(codes[row])) for listing, row in found.items())
