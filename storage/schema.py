"""The tables in today's format. A change here needs a migration, and a test checks that the two agree."""

from __future__ import annotations

from typing import Any

from sqlalchemy import Column, Connection, Float, Index, Integer, LargeBinary, MetaData, Table, Text, text
from sqlalchemy.types import UserDefinedType

from nextopen.storage.batches import BULK, COLUMNS, NO_ASSET, PRICE_COLUMNS, STRETCH_COLUMNS, TRADE_COLUMNS

metadata = MetaData()


class NumberOrText(UserDefinedType[Any]):
    """A column that keeps numbers as numbers and text as text."""

    cache_ok = True

    def get_col_spec(self, **kwargs: Any) -> str:
        return "BLOB"  # Under this declared type, SQLite converts nothing.


def _texts(*names: str) -> list[Column[str]]:
    return [Column(name, Text) for name in names]


def _key(*names: str) -> list[Column[int]]:
    return [Column(name, Integer, primary_key=True, autoincrement=False) for name in names]


def _integer(name: str, default: int, index: bool = False) -> Column[int]:
    return Column(name, Integer, server_default=text(str(default)), index=index)


runs = Table(
    "runs",
    metadata,
    Column("run", Text, nullable=False, unique=True),
    *_texts("agent", "mode", "status", "message", "first_day", "trading_from", "last_day", "labels", "caveats"),
    *_texts("parameters", "settings"),
    Column("seed", Integer),
    *_texts("dataset", "fingerprint", "version", "created_at"),
    Column("id", Integer, primary_key=True),
    Column("writer", Text),  # Names the lock that the writing process holds while it lives.
    Column("broker", Text),
    _integer("dataset_id", 0),  # 0 stands for all the data of format 1, which did not tell datasets apart.
    _integer("has_prices", 0),
    sqlite_autoincrement=True,  # A deleted run's id is never used again.
)

datasets = Table(
    "dataset_rows",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("fingerprint", Text, unique=True),  # Null for the market of paper accounts, which keeps changing.
    Column("name", Text),
    Column("origin_id", Integer),  # A dataset that its paper accounts used before, and whose listings they need.
    sqlite_autoincrement=True,
)

# A `day` in any table is a number of days since 1970.
days = Table("days", metadata, *_key("day"), Column("date", Text, nullable=False, unique=True))

listings = Table(
    "listings",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("asset", Text, nullable=False, index=True),
    Column("symbol", Text, nullable=False, index=True),
    *_texts("start", "end"),
    _integer("dataset_id", 0, index=True),
    _integer("superseded", 0),  # A correction has shown that there was no such listing.
)


def _dated_table(view: str) -> Table:
    types = {float: Float, int: Integer, str: Text, object: NumberOrText}
    values: list[Column[Any]] = [Column(name, types[kind]()) for name, kind in COLUMNS[view].items()]
    if view == "targets":
        values[-1] = _integer("left_alone", 0)  # Format 1 did not tell.
    if view in (*BULK, "equity", "funding"):
        # Rows arrive in the order of this key, so it costs little. A second index would double the time to write.
        key = _key("run_id", "day", "listing") if view in BULK else _key("run_id", "day")
        return Table(f"{view}_rows", metadata, *key, *values, sqlite_with_rowid=False)
    names = ("run_id", "day") if view in NO_ASSET else ("run_id", "day", "listing")
    place = [Column(name, Integer) for name in names]
    return Table(f"{view}_rows", metadata, *place, *values, Index(f"{view}_by_day", "run_id", "day"))


dated = {view: _dated_table(view) for view in COLUMNS}

prices = Table(
    "price_rows",
    metadata,
    *_key("dataset_id", "day", "block"),
    # A price is the close or, on a day without one, the price at which a holding is valued. It is null if not listed.
    *(Column(name, Float) for name in PRICE_COLUMNS),
    Column("unclosed", Integer),  # A bit for each place whose price is not a close.
    sqlite_with_rowid=False,
)

labels = Table(
    "label_rows",  # A row for each day on which an asset got a label, or another one.
    metadata,
    *_key("dataset_id"),
    *(Column(name, Text, primary_key=True) for name in ("name", "asset")),
    *_key("day"),
    Column("label", Text),
    sqlite_with_rowid=False,
)

series = Table(
    "series_rows",
    metadata,
    *_key("dataset_id"),
    Column("name", Text, primary_key=True),
    *_key("day"),
    Column("value", Float),
    sqlite_with_rowid=False,
)


def _traced_table(name: str, columns: dict[str, type]) -> Table:
    own: list[Column[Any]] = [
        Column(column, Float if kind is float else Integer, primary_key=column == "ending")
        for column, kind in columns.items()
    ]
    return Table(name, metadata, *_key("run_id", "day", "listing"), *own, sqlite_with_rowid=False)


stretches, trades = _traced_table("stretch_rows", STRETCH_COLUMNS), _traced_table("trade_rows", TRADE_COLUMNS)

traced = Table(
    "traced_rows",  # What `tracing` knew of each asset at a day's close, from which it can go on.
    metadata,
    *_key("run_id", "day"),
    Column("assets", Text),  # JSON: their ids, and their symbols.
    Column("positions", LargeBinary),
)

impact = Table(
    "impact_rows",  # storage/impact.py describes these.
    metadata,
    *_key("run_id", "day"),
    Column("cost", Float),
    Column("measured", Float),
    sqlite_with_rowid=False,
)

provenance = Table(
    "provenance_rows",  # `Provenance` describes these columns.
    metadata,
    *_key("run_id"),
    Column("since", Text, primary_key=True),
    Column("recipe", LargeBinary),
    *_texts("obstacle", "broker", "data", "libraries", "files", "home"),
)

sources = Table("source_rows", metadata, Column("sha256", Text, primary_key=True), Column("text", Text))

pnl = Table(
    "pnl_rows",
    metadata,
    *_key("run_id"),
    Column("asset", Text, primary_key=True),  # It is '' for financing.
    Column("symbol", Text),
    Column("settled", Float),  # The profit of an asset that has ended.
    Column("running", Float),  # The profit so far of one that has not. Each batch replaces it.
    Column("settled_on", Integer),
    sqlite_with_rowid=False,
)

accounts = Table(
    "accounts",  # `AccountRecord` describes these columns.
    metadata,
    *_key("run_id"),
    *_texts("source", "recipe", "code", "version", "calendar"),
    Column("state", LargeBinary),
    *_texts("home", "broker_reference"),
    _integer("revision_seen", 0),
    Column("checked_at", Text),
    _integer("watched", 1),
)

markets = Table(
    "market_rows",  # The data that paper accounts have seen.
    metadata,
    *_key("dataset_id"),
    Column("part", Text, primary_key=True),
    Column("data", LargeBinary),
)

revisions = Table(
    "revision_rows",  # Changes to that data which some account has yet to book.
    metadata,
    Column("id", Integer, primary_key=True),
    Column("dataset_id", Integer),
    *_texts("date", "symbol", "detail"),
    sqlite_autoincrement=True,
)

# Exactly what a paper account and its shadows ordered on each evening. The `targets` view shows the account's part.
orders = Table("order_rows", metadata, *_key("run_id", "day"), Column("orders", LargeBinary))

deposits = Table(
    "deposit_rows",  # Each `paper deposit`. It arrives at the first open on or after its date.
    metadata,
    Column("id", Integer, primary_key=True),
    Column("run_id", Integer),
    *_texts("date", "recorded_at"),
    Column("amount", Float),
)

checkpoints = Table(
    "checkpoint_rows",
    metadata,
    *_key("run_id"),
    Column("member", Text, primary_key=True),
    *_key("day"),
    Column("books", LargeBinary),
)

corrections = Table(
    "correction_rows",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("run_id", Integer, index=True),
    *_texts("learnt_at", "date", "symbol", "asset", "cause"),
    *(Column(name, Float) for name in ("equity_before", "equity_after")),
)

# Equity as it was first booked, on the days that have been worked out again since.
first_equity = Table(
    "first_equity_rows", metadata, *_key("run_id", "day"), Column("equity", Float), sqlite_with_rowid=False
)

calendars = Table(
    "calendar_rows",  # A cache of exchange_calendars.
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
    Column("kind", Text),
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

# storage/mirrors.py describes these. Their dates are text, as a real fill may come before its day is booked.
mirrors = Table(
    "mirror_rows",
    metadata,
    *_key("run_id"),
    *_texts("broker", "since", "until", "reference", "account", "token"),
    Column("take_over", Integer),
    *_texts("displaced", "sent_through", "problem"),
)


def _mirror_table(name: str, key: tuple[str, ...], texts: tuple[str, ...] = (), numbers: tuple[str, ...] = ()) -> Table:
    keys: list[Column[Any]] = [*_key("run_id"), *(Column(part, Text, primary_key=True) for part in key)]
    return Table(f"mirror_{name}_rows", metadata, *keys, *_texts(*texts), *(Column(part, Float) for part in numbers))


mirror_plans = _mirror_table("plan", ("decided",), ("date",))
mirror_orders = _mirror_table(
    "order",
    ("id",),
    ("decided", "date", "symbol", "status", "detail"),
    ("weight", "held", "wanted", "quantity", "close"),
)
mirror_fills = _mirror_table("fill", ("id",), ("date", "symbol"), ("quantity", "price", "fee"))
mirror_days = _mirror_table("day", ("date",), numbers=("equity",))
mirror_holdings = _mirror_table("holding", ("date", "symbol"), numbers=("quantity", "simulated", "close"))
Index("mirror_fills_by_date", mirror_fills.c.run_id, mirror_fills.c.date, mirror_fills.c.symbol)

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

# What ANALYZE would find in a well-used database. With it, SQLite finds one symbol's fills by one look-up a day
# rather than by reading the whole run.
_TYPICAL_SIZES = [
    *((f"{view}_rows", f"{view}_rows", "30000000 3000000 500 1") for view in BULK),
    ("price_rows", "price_rows", "4000000 400000 64 1"),
    ("stretch_rows", "stretch_rows", "1500000 150000 25 1"),
    ("trade_rows", "trade_rows", "3000000 300000 50 1 1"),
    ("equity_rows", "equity_rows", "60000 6000 1"),
    ("days", "sqlite_autoindex_days_1", "6000 1"),
    ("listings", "ix_listings_asset", "1000 1"),
    ("listings", "ix_listings_symbol", "1000 1"),
    ("runs", "sqlite_autoindex_runs_1", "10 1"),
]


def create(connection: Connection) -> None:
    metadata.create_all(connection, checkfirst=False)
    connection.exec_driver_sql("ANALYZE")
    connection.exec_driver_sql("DELETE FROM sqlite_stat1")
    # Without `noskipscan`, newer versions of SQLite would look for a symbol in the days of every run.
    connection.exec_driver_sql("INSERT INTO sqlite_stat1 VALUES (?, ?, ? || ' noskipscan')", _TYPICAL_SIZES)
