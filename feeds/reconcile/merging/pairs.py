"""Which row of a new table is about the same asset and date as which row of the stored one."""

from __future__ import annotations

from typing import Protocol

import numpy as np

from nextopen.market.assets import NEVER
from nextopen.market.dataset import Dates, Ints, Text

EARLIEST, NO_END = np.datetime64("0001-01-01"), np.datetime64("9999-12-31")


class DatedTable(Protocol):
    """Any table with a date and an asset in each row."""

    @property
    def date(self) -> Dates: ...
    @property
    def symbol(self) -> Text: ...
    @property
    def id(self) -> Text | None: ...


def owners_of(table: DatedTable) -> Text:
    """What names each row's asset: its id if the table has ids, and otherwise its symbol."""
    return table.symbol if table.id is None else table.id


class Side:
    """One of the two tables. An owner is an index into `Pairs.owners`, and a day one into `Pairs.dates`."""

    def __init__(self, owners: Ints, days: Ints, owner_count: int) -> None:
        self.owners, self.days = owners, days
        self.first, self.last = np.full(owner_count, NEVER, days.dtype), np.full(owner_count, -1, days.dtype)
        np.minimum.at(self.first, owners, days)
        np.maximum.at(self.last, owners, days)
        self.last_day = int(self.last.max(initial=-1))
        # Each owner gets a slot for every day from its first to its last, which is far quicker than sorting.
        lengths = np.maximum(self.last.astype(np.int64) + 1 - self.first, 0)
        self._base = np.cumsum(lengths) - lengths - self.first
        self._rows = np.full(lengths.sum() + 1, -1, np.int32)  # The last slot stays empty.
        self._rows[self._base[owners] + days] = np.arange(len(days), dtype=np.int32)

    @property
    def has_duplicates(self) -> bool:
        return int(np.count_nonzero(self._rows >= 0)) < len(self.days)

    def rows(self, owners: Ints | int, days: Ints) -> Ints:
        """The row of each owner on each day, or -1."""
        slots = self._base[owners] + days
        slots[(days < self.first[owners]) | (days > self.last[owners])] = -1
        return self._rows[slots]

    def rows_of(self, owner: int) -> Ints:
        """All the rows of one owner, by date."""
        rows = self.rows(owner, np.arange(self.first[owner], self.last[owner] + 1))
        return rows[rows >= 0]


class Pairs:
    """A stored table and a new one, with their owners and dates numbered alike."""

    def __init__(self, stored: DatedTable, new: DatedTable) -> None:
        owners, count = Text.joined([owners_of(stored), owners_of(new)]), len(stored.date)
        self.owners = list(owners.names)
        self.owner_number = {name: number for number, name in enumerate(self.owners)}
        epoch_days = [table.date.view(np.int64) for table in (stored, new)]
        earliest = min(int(days.min(initial=NEVER)) for days in epoch_days)
        offsets = [days - earliest for days in epoch_days]
        is_used = np.zeros(max(int(days.max(initial=0)) for days in offsets) + 1, bool)
        is_used[offsets[0]] = is_used[offsets[1]] = True
        self.dates: Dates = (np.flatnonzero(is_used) + earliest).astype("datetime64[D]")
        day_of = np.cumsum(is_used, dtype=np.int32) - 1
        self.stored = Side(owners.codes[:count], day_of[offsets[0]], len(self.owners))
        self.new = Side(owners.codes[count:], day_of[offsets[1]], len(self.owners))
        self.new_row = self.new.rows(self.stored.owners, self.stored.days)  # For each stored row, or -1.

    def unmatched(self) -> Ints:
        """The new rows that have no stored one. Of new rows that repeat each other, one is chosen."""
        is_matched = np.zeros(len(self.new.days) + 1, bool)
        is_matched[self.new_row] = True
        rows = np.flatnonzero(~is_matched[:-1])
        return rows[self.new.rows(self.new.owners[rows], self.new.days[rows]) == rows]

    def withdrawn(self) -> Ints:
        """The stored rows that the new table lacks, between their owner's first row there and its own last date."""
        rows = np.flatnonzero(self.new_row < 0)
        days = self.stored.days[rows]
        return rows[(self.new.first[self.stored.owners[rows]] <= days) & (days <= self.new.last_day)]
