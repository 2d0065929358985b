"""Sweeps and their points, read back as typed records. `storage/sweeps.py` writes them."""

from __future__ import annotations

import json
import sqlite3
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Literal, TypeAlias

import numpy as np

from nextopen.market.dataset import Floats
from nextopen.storage.batches import COLUMNS
from nextopen.storage.runs import Status
from nextopen.support.errors import StorageError

DEFINITION_FORMAT = 1
NAMES_SUGGESTED = 20

AxisValue: TypeAlias = str | int | float | bool | None


@dataclass(frozen=True)
class SweepRecord:
    """A row of `sweeps`, with the parts of its definition that reading it back needs."""

    id: int
    name: str
    size: int  # The number of points in its grid, stored or not.
    axes: dict[str, list[AxisValue]]
    fingerprint: str  # The data's.
    prior_trials: int


@dataclass(frozen=True, slots=True)
class PointRecord:
    """A stored point of a sweep, with what ranking needs to know of its run."""

    number: int
    parameters: dict[str, AxisValue]  # Its place on each axis.
    run_id: int
    run: str
    status: Status
    message: str | None
    first_day: str
    trading_from: str | None
    last_day: str | None
    fingerprint: str
    benchmark: str
    labels: str
    caveats: str
    cash_rate: float | str


def sweep_names(connection: sqlite3.Connection) -> list[str]:
    """Oldest first."""
    return [name for (name,) in connection.execute("SELECT sweep FROM sweeps ORDER BY id")]


def read_sweep(connection: sqlite3.Connection, name: str | None, db: Path | str) -> SweepRecord:
    """The sweep of this name, or the latest. Messages call the database `db`."""
    query = "SELECT id, sweep, definition FROM sweeps WHERE sweep = coalesce(?, sweep) ORDER BY id DESC"
    if not (found := connection.execute(query, (name,)).fetchone()):
        known = ", ".join(sweep_names(connection)[::-1][:NAMES_SUGGESTED])
        raise StorageError(f"there is no sweep {name!r} in {db}; it has {known}" if known else f"{db} has no sweeps")
    sweep_id, name, definition = found[0], found[1], json.loads(found[2])
    if definition["format"] > DEFINITION_FORMAT:
        raise StorageError(f"the sweep {name} is from a newer Nextopen. Upgrade")
    return SweepRecord(
        sweep_id, name, definition["points"], definition["axes"], definition["data"], definition.get("prior_trials", 0)
    )


def read_points(connection: sqlite3.Connection, sweep: SweepRecord) -> list[PointRecord]:
    """The points stored so far, in the grid's order."""
    query = """SELECT p.point, p.parameters, r.id, r.run, r.status, r.message, r.first_day, r.trading_from, r.last_day,
                      r.fingerprint, json_extract(r.settings, '$.benchmark'), r.labels, r.caveats,
                      json_extract(r.settings, '$.cash_rate')
               FROM point_rows p JOIN runs r ON r.id = p.run_id WHERE p.sweep_id = ? ORDER BY p.point"""
    rows = connection.execute(query, (sweep.id,))
    return [PointRecord(number, json.loads(parameters), *rest) for number, parameters, *rest in rows]


def count_other_runs(connection: sqlite3.Connection, sweep: SweepRecord) -> int:
    """How many runs outside the sweep have traded on its data."""
    query = """SELECT count(*) FROM runs WHERE fingerprint = ? AND last_day IS NOT NULL
               AND id NOT IN (SELECT run_id FROM point_rows WHERE sweep_id = ?)"""
    return int(connection.execute(query, (sweep.fingerprint, sweep.id)).fetchone()[0])


def read_curve(
    connection: sqlite3.Connection, point: PointRecord, column: Literal["day", "equity", "benchmark"], first_day: int
) -> Floats:
    """One column of a point's `equity` rows from `first_day` on. Days are counted from 1970."""
    query = f"SELECT {column} FROM equity_rows WHERE run_id = ? AND day >= ? ORDER BY day"
    return np.fromiter(chain.from_iterable(connection.execute(query, (point.run_id, first_day))), float)


def read_funding(connection: sqlite3.Connection, point: PointRecord, first_day: int) -> dict[str, Floats]:
    """A point's `funding` rows from `first_day` on, by column. Most points have none."""
    names = ["day", *COLUMNS["funding"]]
    query = f"SELECT {', '.join(names)} FROM funding_rows WHERE run_id = ? AND day >= ? ORDER BY day"
    values = np.fromiter(chain.from_iterable(connection.execute(query, (point.run_id, first_day))), float)
    return dict(zip(names, values.reshape(-1, len(names)).T, strict=True))
