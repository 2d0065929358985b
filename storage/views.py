"""The public views over the tables. docs/sql.md describes them."""

from __future__ import annotations

import sqlite3

from nextopen.market.events import FILL_REASONS
from nextopen.storage.batches import COLUMNS
from nextopen.storage.mirror_views import MIRROR_VIEWS

_RUN = "JOIN runs r ON r.id = t.run_id"
_DAY = "JOIN days d ON d.day = t.day"
# The last condition spares a search for one symbol the listings of other datasets. A paper account can have used two.
_LISTING = "JOIN listings l ON l.id = t.listing AND (l.dataset_id = r.dataset_id OR r.mode = 'paper')"
_REASON = f"CASE t.reason {' '.join(f'WHEN {code} THEN {name!r}' for code, name in enumerate(FILL_REASONS))} END"

VIEWS = {
    "equity": f"""SELECT r.run, d.date, {", ".join(f"t.{name}" for name in COLUMNS["equity"])},
    coalesce(f.equity, t.equity) AS as_booked
FROM equity_rows t {_RUN} {_DAY} LEFT JOIN first_equity_rows f ON f.run_id = t.run_id AND f.day = t.day""",
    "fills": f"""SELECT r.run, d.date, l.symbol, t.quantity, t.price, t.fee, {_REASON} AS reason, l.asset
FROM fills_rows t {_RUN} {_DAY} {_LISTING}""",
    "positions": f"""SELECT r.run, d.date, l.symbol, t.quantity, t.price, t.quantity * t.price AS value, l.asset
FROM positions_rows t {_RUN} {_DAY} {_LISTING}""",
    "targets": f"""SELECT r.run, d.date, l.symbol, t.weight, l.asset, c.decided_at, c.late, t.left_alone
FROM targets_rows t {_RUN} {_DAY} {_LISTING} LEFT JOIN decision_rows c ON c.run_id = t.run_id AND c.day = t.day""",
    "cash_flows": f"""SELECT r.run, d.date, l.symbol, t.kind, t.amount, l.asset
FROM cash_flows_rows t {_RUN} {_DAY} LEFT {_LISTING}""",
    "share_flows": f"""SELECT r.run, d.date, l.symbol, t.kind, t.quantity, l.asset
FROM share_flows_rows t {_RUN} {_DAY} LEFT {_LISTING}""",
    "notices": f"""SELECT r.run, d.date, l.symbol, t.kind, t.detail, l.asset, t.source
FROM notices_rows t {_RUN} {_DAY} LEFT {_LISTING}""",
    "signals": f"""SELECT r.run, d.date, l.symbol, t.name, t.value, l.asset
FROM signals_rows t {_RUN} {_DAY} LEFT {_LISTING}""",
    "fits": f"SELECT r.run, d.date, t.kind, t.fit FROM fits_rows t {_RUN} {_DAY}",
    "symbols": """SELECT l.asset, l.symbol, l.start, l."end", s.name AS dataset, l.dataset_id
FROM listings l LEFT JOIN dataset_rows s ON s.id = l.dataset_id
WHERE NOT l.superseded AND l.dataset_id IN (SELECT dataset_id FROM runs)""",
    "pnl": f"SELECT r.run, t.symbol, t.settled + t.running AS pnl, nullif(t.asset, '') AS asset FROM pnl_rows t {_RUN}",
    "sweep_points": f"""SELECT s.sweep, t.point, r.run, r.status, t.parameters
FROM point_rows t {_RUN} JOIN sweeps s ON s.id = t.sweep_id""",
    "decisions": f"SELECT r.run, d.date, t.decided_at, t.late, t.kind FROM decision_rows t {_RUN} {_DAY}",
    "corrections": f"""SELECT r.run, t.learnt_at, t.date, t.symbol, t.cause, t.equity_before, t.equity_after, t.asset
FROM correction_rows t {_RUN}""",
    "jobs": f"""SELECT r.run, t.started_at, t.finished_at, t.outcome, t.days_booked, t.detail, t.id AS job
FROM job_rows t {_RUN}""",
    **MIRROR_VIEWS,
}


def create_views(connection: sqlite3.Connection, schema: str = "main") -> None:
    for name, select in VIEWS.items():
        connection.execute(f"CREATE VIEW {schema}.{name} AS {select}")


def drop_views(connection: sqlite3.Connection) -> None:
    """Drop ours, and leave any that the user has made."""
    for name in VIEWS:
        connection.execute(f"DROP VIEW IF EXISTS {name}")
