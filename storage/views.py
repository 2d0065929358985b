"""The public views over the tables. docs/sql.md describes them."""

from __future__ import annotations

import sqlite3

from nextopen.market.events import FILL_REASONS
from nextopen.storage.batches import BLOCK, BY_ACTION, BY_FILL, COLUMNS, STILL_OPEN
from nextopen.storage.mirror_views import MIRROR_VIEWS

_RUN = "JOIN runs r ON r.id = t.run_id"
_DAY = "JOIN days d ON d.day = t.day"
# The last condition is always true. It lets newer versions of SQLite go through the days and look a symbol up in each.
_EACH_DAY = f"{_DAY} AND d.date > ''"
# This spares a search for one symbol the listings of other datasets. A paper account can have used two.
_OWN_LISTING = "(l.dataset_id = r.dataset_id OR r.mode = 'paper')"
_LISTING = f"JOIN listings l ON l.id = t.listing AND {_OWN_LISTING}"
_REASON = f"CASE t.reason {' '.join(f'WHEN {code} THEN {name!r}' for code, name in enumerate(FILL_REASONS))} END"


def _in_block(name: str, listing: str) -> str:
    """A listing's `open` or `price`, out of the row `p` of its block."""
    return f"CASE {listing} % {BLOCK} {' '.join(f'WHEN {k} THEN p.{name}_{k}' for k in range(BLOCK))} END"


_OPEN = _in_block("open", "l.id")
_CLOSE = f"iif(p.unclosed >> (l.id % {BLOCK}) & 1, NULL, {_in_block('price', 'l.id')})"

# Each day of each stretch (see tracing.py), with that day's fill and price. No stretch is longer than a month, which
# lets SQLite find those of one day by their first days.
_STRETCH_DAYS = f"""stretch_rows t {_RUN}
JOIN equity_rows e ON e.run_id = t.run_id AND e.day >= t.day AND e.day <= t.last_day AND t.day >= e.day - 30
JOIN days d ON d.day = e.day
LEFT JOIN fills_rows f ON f.run_id = t.run_id AND f.day = e.day AND f.listing = t.listing
LEFT JOIN price_rows p ON p.dataset_id = r.dataset_id AND p.day = e.day AND p.block = t.listing / {BLOCK}"""
_SHARES_AT_OPEN = """(t.quantity + (SELECT total(x.quantity) FROM days y CROSS JOIN fills_rows x
    ON x.run_id = t.run_id AND x.day = y.day AND x.listing = t.listing
    WHERE y.day >= t.day AND y.day <= min(e.day - 1, t.last_fill)))"""
_SHARES = f"({_SHARES_AT_OPEN} + coalesce(f.quantity, 0))"
_PRICE = f"iif(e.day = t.last_day, t.price, {_in_block('price', 't.listing')})"
_PRICE_BEFORE = f"""(SELECT {_in_block("price", "t.listing")} FROM price_rows p
    WHERE dataset_id = r.dataset_id AND block = t.listing / {BLOCK}
    AND day = (SELECT max(day) FROM equity_rows WHERE run_id = t.run_id AND day < e.day))"""
_SAME_DAY = "WHERE run_id = t.run_id AND day = e.day AND listing = t.listing"
# The change in the holding's value, less what was paid for it, plus what it gave. Closed holdings have no price.
_DAYS_PNL = f"""{_SHARES_AT_OPEN} * (coalesce({_PRICE}, 0) - iif(e.day = t.day, 0, {_PRICE_BEFORE}))
    - iif(e.day = t.day, t.value_before, 0)
    + coalesce(f.quantity * (coalesce({_PRICE}, 0) - f.price) - f.fee, 0)
    + (SELECT total(amount) FROM cash_flows_rows {_SAME_DAY} AND kind != 'deposit')
    + (SELECT total(amount) FROM accruals_rows {_SAME_DAY})"""

VIEWS = {
    "equity": f"""SELECT r.run, d.date, {", ".join(f"t.{name}" for name in COLUMNS["equity"])},
    coalesce(f.equity, t.equity) AS as_booked,
    coalesce(m.deposit, 0.0) AS deposit, coalesce(m.wealth, t.equity) AS wealth
FROM equity_rows t {_RUN} {_DAY} LEFT JOIN first_equity_rows f ON f.run_id = t.run_id AND f.day = t.day
LEFT JOIN funding_rows m ON m.run_id = t.run_id AND m.day = t.day""",
    "fills": f"""SELECT r.run, d.date, l.symbol, t.quantity, t.price, t.fee, {_REASON} AS reason, l.asset, t.weight
FROM fills_rows t {_RUN} {_EACH_DAY} {_LISTING}""",
    "positions": f"""SELECT r.run, d.date, l.symbol, t.quantity, t.price, t.quantity * t.price AS value, l.asset
FROM positions_rows t {_RUN} {_EACH_DAY} {_LISTING}""",
    "targets": f"""SELECT r.run, d.date, l.symbol, t.weight, l.asset, c.decided_at, c.late, t.left_alone
FROM targets_rows t {_RUN} {_EACH_DAY} {_LISTING}
LEFT JOIN decision_rows c ON c.run_id = t.run_id AND c.day = t.day""",
    "cash_flows": f"""SELECT r.run, d.date, l.symbol, t.kind, t.amount, l.asset
FROM cash_flows_rows t {_RUN} {_DAY} LEFT {_LISTING}""",
    "accruals": f"""SELECT r.run, d.date, l.symbol, t.kind, t.amount, l.asset
FROM accruals_rows t {_RUN} {_DAY} {_LISTING}""",
    "prices": f"""SELECT r.run, d.date, l.symbol, {_OPEN} AS open, {_CLOSE} AS close, l.asset
FROM runs r JOIN equity_rows e ON e.run_id = r.id JOIN days d ON d.day = e.day
JOIN price_rows p ON p.dataset_id = r.dataset_id AND p.day = e.day
JOIN listings l ON l.id BETWEEN p.block * {BLOCK} AND p.block * {BLOCK} + {BLOCK - 1} AND p.block = l.id / {BLOCK}
    AND {_OWN_LISTING}
WHERE r.has_prices AND coalesce({_CLOSE}, {_OPEN}) IS NOT NULL""",
    "holdings": f"""SELECT r.run, d.date, l.symbol, {_SHARES} AS quantity, {_PRICE} AS price,
    {_SHARES} * {_PRICE} AS value, {_SHARES} * {_PRICE} / iif(e.equity > 0, e.equity, NULL) AS weight, l.asset
FROM {_STRETCH_DAYS} {_LISTING}
WHERE e.day < t.last_day OR t.price IS NOT NULL""",
    "daily_pnl": f"SELECT r.run, d.date, l.symbol, {_DAYS_PNL} AS pnl, l.asset\nFROM {_STRETCH_DAYS} LEFT {_LISTING}",
    "trades": f"""SELECT r.run, l.symbol, iif(t.side > 0, 'long', 'short') AS side,
    (SELECT date FROM days WHERE day = t.opened) AS opened, iif(t.ending = {STILL_OPEN}, NULL, d.date) AS closed,
    t.pnl, t.fees, l.asset, (SELECT symbol FROM listings WHERE id = t.first_listing) AS opened_as,
    CASE t.ending WHEN {BY_FILL} THEN 'fill' WHEN {BY_ACTION} THEN 'action' END AS closed_by
FROM trade_rows t {_RUN} {_DAY} {_LISTING}""",
    "labels": """SELECT r.run, t.asset, t.name, t.label, date(t.day * 86400, 'unixepoch') AS start,
    (SELECT date(min(day) * 86400, 'unixepoch') FROM label_rows
     WHERE dataset_id = t.dataset_id AND name = t.name AND asset = t.asset AND day > t.day) AS "end"
FROM label_rows t JOIN runs r ON r.dataset_id = t.dataset_id""",
    "series": """SELECT r.run, date(t.day * 86400, 'unixepoch') AS date, t.name, t.value
FROM series_rows t JOIN runs r ON r.dataset_id = t.dataset_id
WHERE date BETWEEN r.first_day AND r.last_day""",
    "provenance": f"""SELECT r.run, t.since, json_extract(t.data, '$.paths') AS paths,
    json_extract(t.data, '$.read') AS read, t.libraries, t.obstacle
FROM provenance_rows t {_RUN}""",
    "sources": f"""SELECT r.run, t.since, file.key AS path, file.value AS sha256, s.text
FROM provenance_rows t {_RUN} JOIN json_each(t.files) file LEFT JOIN source_rows s ON s.sha256 = file.value""",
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
    "deposits": f"SELECT r.run, t.date, t.amount, t.recorded_at FROM deposit_rows t {_RUN}",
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
