"""The tables, and the public views over them. docs/sql.md describes the views."""

from __future__ import annotations

from typing import Any

from sqlalchemy import Column, Connection, Float, Index, Integer, LargeBinary, MetaData, Table, Text
from sqlalchemy.types import UserDefinedType

from nextopen.market.events import FILL_REASONS
from nextopen.storage.batches import BULK, COLUMNS, NO_ASSET
from nextopen.storage.format import APPLICATION_ID, VERSION

metadata = MetaData()


class NumberOrText(UserDefinedType[Any]):
    cache_ok = True

    def get_col_spec(self, **kwargs: Any) -> str:
        return "BLOB"  # the one declared type under which SQLite converts nothing


def _texts(*names: str) -> list[Column[str]]:
    return [Column(name, Text) for name in names]


def _key(*names: str) -> list[Column[int]]:
    return [Column(name, Integer, primary_key=True, autoincrement=False) for name in names]


runs = Table(
    "runs",
    metadata,
    Column("run", Text, nullable=False, unique=True),
    *_texts("agent", "mode", "status", "message", "first_day", "trading_from", "last_day", "labels", "caveats"),
    *_texts("parameters", "settings"),
    Column("seed", Integer),
    *_texts("dataset", "fingerprint", "version", "created_at"),
    Column("id", Integer, primary_key=True),
    Column("writer", Text),  # names the lock that the writing process holds while it lives
    sqlite_autoincrement=True,  # a deleted run's id is never used again
)

days = Table("days", metadata, *_key("day"), Column("date", Text, nullable=False, unique=True))

listings = Table(
    "listings",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("asset", Text, nullable=False, index=True),
    Column("symbol", Text, nullable=False, index=True),
    *_texts("start", "end"),
)


def _dated_table(view: str) -> Table:
    types = {float: Float, int: Integer, str: Text, object: NumberOrText}
    values: list[Column[Any]] = [Column(name, types[kind]()) for name, kind in COLUMNS[view].items()]
    if view in BULK or view == "equity":
        # Rows arrive in the order of this key, so it costs little. A second index would double the time to write.
        key = _key("run_id", "day") if view == "equity" else _key("run_id", "day", "listing")
        return Table(f"{view}_rows", metadata, *key, *values, sqlite_with_rowid=False)
    names = ("run_id", "day") if view in NO_ASSET else ("run_id", "day", "listing")
    place = [Column(name, Integer) for name in names]
    return Table(f"{view}_rows", metadata, *place, *values, Index(f"{view}_by_day", "run_id", "day"))


dated = {view: _dated_table(view) for view in COLUMNS}

pnl = Table(
    "pnl_rows",
    metadata,
    *_key("run_id"),
    Column("asset", Text, primary_key=True),  # '' for financing
    Column("symbol", Text),
    Column("settled", Float),  # added to each time the asset ends: a live feed can bring one back
    Column("running", Float),  # since then; replaced by each batch
    sqlite_with_rowid=False,
)

accounts = Table(
    "accounts",  # paper accounts: all that is needed to go on from `runs.last_day`
    metadata,
    *_key("run_id"),
    *_texts("source", "recipe", "code", "version", "calendar"),
    Column("state", LargeBinary),
)

booked_actions = Table(
    "action_rows",  # every action that a paper account has seen, so that a late one is booked once
    metadata,
    Column("run_id", Integer, index=True),
    *_texts("asset", "kind", "terms"),
    Column("day", Integer),
)

late_shares = Table(
    "late_share_rows",  # shares that a late action gave: in `share_flows` on one day, but owned since an earlier one
    metadata,
    Column("run_id", Integer, index=True),
    Column("asset", Text),
    *(Column(name, Integer) for name in ("owned_from", "booked_on")),
    Column("shares", Float),
)

calendars = Table(
    "calendar_rows",  # a cache of exchange_calendars
    metadata,
    Column("name", Text, primary_key=True),
    *_key("year"),
    *_texts("version", "sessions"),
)

decisions = Table(
    "decision_rows",
    metadata,
    *_key("run_id", "day"),
    Column("decided_at", Text),
    Column("late", Integer),
    sqlite_with_rowid=False,
)

jobs = Table(
    "job_rows",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("run_id", Integer, index=True),
    *_texts("started_at", "finished_at", "outcome"),
    Column("days_booked", Integer),
    Column("detail", Text),
)

sweeps = Table(
    "sweeps",
    metadata,
    Column("sweep", Text, nullable=False, unique=True),
    *_texts("definition", "fingerprint", "created_at"),
    Column("id", Integer, primary_key=True),
)

points = Table(
    "point_rows",
    metadata,
    *_key("sweep_id", "point"),
    Column("run_id", Integer),
    Column("parameters", Text),
    sqlite_with_rowid=False,
)

_RUN = "JOIN runs r ON r.id = t.run_id"
_DAY = "JOIN days d ON d.day = t.day"


def _dated_view(view: str) -> str:
    columns = ["r.run", "d.date", *([] if view in NO_ASSET else ["l.symbol"]), *(f"t.{name}" for name in COLUMNS[view])]
    joins = [_RUN, _DAY]
    if view == "fills":
        reasons = " ".join(f"WHEN {code} THEN '{reason}'" for code, reason in enumerate(FILL_REASONS))
        columns[-1] = f"CASE t.reason {reasons} END AS reason"
    if view == "positions":
        columns.append("t.quantity * t.price AS value")
    if view not in NO_ASSET:
        columns.append("l.asset")
        joins.append(f"{'' if view in BULK else 'LEFT '}JOIN listings l ON l.id = t.listing")
    if view == "targets":
        columns += ["c.decided_at", "c.late"]
        joins.append("LEFT JOIN decision_rows c ON c.run_id = t.run_id AND c.day = t.day")
    return f"SELECT {', '.join(columns)}\nFROM {view}_rows t {' '.join(joins)}"


views = {view: _dated_view(view) for view in COLUMNS} | {
    "symbols": 'SELECT asset, symbol, start, "end" FROM listings',
    "pnl": f"SELECT r.run, t.symbol, t.settled + t.running AS pnl, nullif(t.asset, '') AS asset FROM pnl_rows t {_RUN}",
    "sweep_points": f"""SELECT s.sweep, t.point, r.run, r.status, t.parameters
FROM point_rows t {_RUN} JOIN sweeps s ON s.id = t.sweep_id""",
    "decisions": f"SELECT r.run, d.date, t.decided_at, t.late FROM decision_rows t {_RUN} {_DAY}",
    "jobs": f"""SELECT r.run, t.started_at, t.finished_at, t.outcome, t.days_booked, t.detail, t.id AS job
FROM job_rows t {_RUN}""",
}

# What ANALYZE would find in a well-used database. With it, SQLite finds one symbol's fills by one look-up a day
# rather than by reading the whole run.
_TYPICAL_SIZES = [
    *((f"{view}_rows", f"{view}_rows", "30000000 3000000 500 1") for view in BULK),
    ("equity_rows", "equity_rows", "60000 6000 1"),
    ("days", "sqlite_autoindex_days_1", "6000 1"),
    ("listings", "ix_listings_asset", "1000 1"),
    ("listings", "ix_listings_symbol", "1000 1"),
    ("runs", "sqlite_autoindex_runs_1", "10 1"),
]


def create(connection: Connection) -> None:
    metadata.create_all(connection, checkfirst=False)
    for name, select in views.items():
        connection.exec_driver_sql(f"CREATE VIEW {name} AS {select}")
    connection.exec_driver_sql("ANALYZE")
    connection.exec_driver_sql("DELETE FROM sqlite_stat1")
    connection.exec_driver_sql("INSERT INTO sqlite_stat1 VALUES (?, ?, ?)", _TYPICAL_SIZES)
    connection.exec_driver_sql(f"PRAGMA application_id = {APPLICATION_ID}")
    connection.exec_driver_sql(f"PRAGMA user_version = {VERSION}")
