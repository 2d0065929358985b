"""Rows of `runs`, as typed records."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Literal, NamedTuple

from nextopen.storage.provenance import Provenance

Mode = Literal["replay", "paper", "sweep"]
Status = Literal["running", "finished", "insolvent", "failed", "interrupted", "active", "stopped"]


@dataclass(frozen=True, kw_only=True)
class Standing:
    """The columns of `runs` that change as a run goes on."""

    status: Status
    message: str | None = None
    trading_from: str | None = None
    last_day: str | None = None
    labels: str = ""  # Separated by ", ".
    caveats: str = "[]"  # A JSON list.


@dataclass(frozen=True, kw_only=True)
class RunRecord(Standing):
    """One row of `runs`. docs/sql.md describes the columns."""

    run: str
    agent: str
    mode: Mode
    first_day: str
    parameters: str  # A JSON object, as `settings` is.
    settings: str
    seed: int
    dataset: str
    fingerprint: str
    version: str
    created_at: str
    broker: str | None = None  # None in runs of format 1, which did not record it.
    id: int = 0  # Zero until the run is stored, as `dataset_id` is.
    dataset_id: int = 0
    has_prices: bool = False  # Whether it has rows in `prices`, `holdings`, `daily_pnl` and `trades`.
    # These two are not columns. A new run brings them along, to be stored with it.
    dataset_key: str = field(default="", repr=False)  # Runs with the same one share their stored prices.
    provenance: Provenance | None = field(default=None, repr=False)

    def with_standing(self, standing: Standing) -> RunRecord:
        return replace(self, **vars(standing))


RUN_COLUMNS = tuple(one.name for one in fields(RunRecord) if one.repr)


class Holding(NamedTuple):
    """One position at a close."""

    symbol: str
    quantity: float
    price: float
    value: float


def read_runs(connection: sqlite3.Connection, ids: list[int] | None = None) -> list[RunRecord]:
    """Every run, or those with these ids, oldest first."""
    chosen = "" if ids is None else f"WHERE id IN ({', '.join(map(str, ids))})"
    cursor = connection.execute(f"SELECT {', '.join(RUN_COLUMNS)} FROM runs {chosen} ORDER BY id")
    return [RunRecord(**dict(zip(RUN_COLUMNS, row, strict=True))) for row in cursor]


def final_equities(connection: sqlite3.Connection) -> dict[int, float | None]:
    """Each run's equity on its last day, by id."""
    last = "SELECT equity FROM equity_rows WHERE run_id = runs.id ORDER BY day DESC LIMIT 1"
    return dict(connection.execute(f"SELECT id, ({last}) FROM runs"))


def unique_name(name: str, taken: set[str]) -> str:
    """The name or, if it is taken, the name with a number, as in `equal#2`. The result is added to `taken`."""
    candidate, count = name, 1
    while candidate in taken:
        count += 1
        candidate = f"{name}#{count}"
    taken.add(candidate)
    return candidate


@dataclass(frozen=True)
class RunRows:
    """The base of the classes that read and write the rows of one run. In their queries, `:id` is its id."""

    driver: sqlite3.Connection
    id: int

    def _ask(self, query: str, **values: object) -> sqlite3.Cursor:
        return self.driver.execute(query, {"id": self.id, **values})

    def _insert(self, table: str, names: Sequence[str], rows: Iterable[Sequence[object]], how: str = "INSERT") -> int:
        """Returns the number of rows written."""
        insert = f"{how} INTO {table} (run_id, {', '.join(names)}) VALUES ({self.id:d}{', ?' * len(names)})"
        return self.driver.executemany(insert, rows).rowcount

    def _update(self, table: str, columns: dict[str, object]) -> None:
        changes = ", ".join(f"{name} = :{name}" for name in columns)
        self._ask(f"UPDATE {table} SET {changes} WHERE run_id = :id", **columns)
