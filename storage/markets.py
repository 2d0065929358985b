"""The copy of the market that paper accounts have seen, and the revisions to it that they have yet to book.

Bars are stored a month to a row, so that an ordinary day rewrites one small row however long the history is.
"""

from __future__ import annotations

import sqlite3
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import numpy as np

from nextopen.market import tables
from nextopen.market.dataset import About, BarTable, Dataset, Dates, Origin, Text
from nextopen.storage.prices import copy_prices
from nextopen.support import codec

STORED_COPY = Origin("the database's copy of the data")


class StoredRevision(NamedTuple):
    """A change to a day that the stored market had already."""

    id: int
    date: str
    symbol: str  # Empty if it is about the whole day.
    detail: str


@dataclass(frozen=True)
class StoredMarket:
    """One stored market. Call the methods that write inside a transaction."""

    driver: sqlite3.Connection
    id: int

    @classmethod
    def create(cls, driver: sqlite3.Connection, name: str, origin_id: int | None = None) -> StoredMarket:
        """`origin_id` is a dataset that the accounts on this one used before, whose listings their rows still need."""
        cursor = driver.execute("INSERT INTO dataset_rows (name, origin_id) VALUES (?, ?)", (name, origin_id))
        return cls(driver, cursor.lastrowid or 0)

    def fork(self, name: str, revision_seen: int) -> StoredMarket:
        """A copy for an account that is about to follow another feed, with the revisions that it has yet to book."""
        copy = self.create(self.driver, name, self.id)
        parts = "INSERT INTO market_rows SELECT ?, part, data FROM market_rows WHERE dataset_id = ?"
        self.driver.execute(parts, (copy.id, self.id))
        copy_prices(self.driver, self.id, copy.id)
        copy.add_revisions(revision[1:] for revision in self.revisions(revision_seen))
        return copy

    def read(self) -> Dataset:
        query = "SELECT part, data FROM market_rows WHERE dataset_id = ? ORDER BY part"
        builders = {"text": Text, "table": lambda name, columns: tables.KINDS[name](**columns, origin=STORED_COPY)}
        parts = {part: codec.decode(data, builders, copy=False) for part, data in self.driver.execute(query, [self.id])}
        rest = parts.pop("rest")
        bars = tables.concatenate(list(parts.values()), with_origin=False)
        return Dataset(bars, about=About(**rest.pop("about")), **rest)

    def write(self, dataset: Dataset, changed: Dates) -> None:
        """Store the months of bars that have a `changed` date, and everything that is not a bar."""
        rest = {field.name: getattr(dataset, field.name) for field in fields(dataset) if field.name != "bars"}
        self._put("rest", rest | {"about": vars(dataset.about)})
        for month, bars in _months(dataset.bars, changed):
            self._put(f"bars {month}", bars)

    def _put(self, part: str, value: Any) -> None:
        row = self.id, part, codec.encode(value, split=_split)
        self.driver.execute("INSERT OR REPLACE INTO market_rows VALUES (?, ?, ?)", row)

    def add_revisions(self, revisions: Iterable[tuple[str, str, str]]) -> None:
        """Each is a date, a symbol and a detail. Those that every open account has booked are deleted meanwhile."""
        behind = """SELECT min(revision_seen) FROM accounts JOIN runs ON id = run_id
                    WHERE dataset_id = :id AND watched AND status != 'stopped'"""
        self.driver.execute(f"DELETE FROM revision_rows WHERE dataset_id = :id AND id <= ({behind})", {"id": self.id})
        insert = f"INSERT INTO revision_rows (dataset_id, date, symbol, detail) VALUES ({self.id:d}, ?, ?, ?)"
        self.driver.executemany(insert, revisions)

    def last_revision(self) -> int:
        return int(self.driver.execute("SELECT coalesce(max(id), 0) FROM revision_rows").fetchone()[0])

    def revisions(self, after: int) -> list[StoredRevision]:
        query = "SELECT id, date, symbol, detail FROM revision_rows WHERE dataset_id = ? AND id > ? ORDER BY id"
        return [StoredRevision(*row) for row in self.driver.execute(query, (self.id, after))]


def _months(bars: BarTable, changed: Dates) -> Iterable[tuple[np.datetime64, BarTable]]:
    months = np.unique(changed.astype("datetime64[M]"))
    if not len(months):
        return
    rows = np.flatnonzero(bars.date >= months[0].astype("datetime64[D]"))
    rows = rows[np.argsort(bars.date[rows], kind="stable")]
    dates = bars.date[rows]
    for month in months:
        begin, end = np.searchsorted(dates, np.array([month, month + np.timedelta64(1, "M")], "datetime64[D]"))
        yield month, tables.take(bars, rows[begin:end], with_origin=False)


def _split(value: Any) -> list[Any] | None:
    if isinstance(value, Text):
        return ["text", value.codes, list(value.names)]
    names: Sequence[str] = [name for name, kind in tables.KINDS.items() if type(value) is kind]
    return ["table", names[0], tables.columns_of(value)] if names else None
