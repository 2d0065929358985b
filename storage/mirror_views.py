"""The public views of a mirror. They look the simulated side up when asked, so they follow each correction."""

from __future__ import annotations

NEARLY_ALL = 0.9  # A trade by hand is sized the evening before, so it counts as made in full from this share on.

_RUN = "JOIN runs r ON r.id = t.run_id"


def _listing(date: str) -> str:
    """Join whatever had the row's symbol on a date, or had it last before then."""
    return f"""LEFT JOIN listings l ON l.id = (SELECT id FROM listings WHERE symbol = t.symbol
        AND +dataset_id = r.dataset_id AND NOT superseded AND start <= {date} ORDER BY start DESC LIMIT 1)"""


def _simulated_fill(quantity: str) -> str:
    """Slippage makes a simulated price depend on the side, and then only a fill on the same side compares."""
    return f"""LEFT JOIN days d ON d.date = t.date LEFT JOIN equity_rows e ON e.run_id = t.run_id AND e.day = d.day
    LEFT JOIN fills_rows s ON s.run_id = t.run_id AND s.day = d.day AND s.listing = l.id
        AND (s.quantity * {quantity} > 0 OR e.slippage = 0)"""


def _bps(fill: str) -> str:
    return f"CASE WHEN {fill}.quantity > 0 THEN 1e4 ELSE -1e4 END * ({fill}.price / s.price - 1) AS bps"


MIRROR_VIEWS = {
    "mirror_orders": f"""SELECT r.run, t.decided, t.date, t.symbol, t.weight, t.held, t.wanted, t.quantity, t.close,
    t.status, t.detail, coalesce(f.quantity, 0.0) AS filled, f.price, s.price AS simulated_price, {_bps("f")},
    t.id AS order_id, l.asset
FROM mirror_order_rows t {_RUN} LEFT JOIN mirror_fill_rows f ON f.run_id = t.run_id AND f.id = t.id
    {_listing("t.decided")} {_simulated_fill("t.wanted")}""",
    "mirror_fills": f"""SELECT r.run, t.date, t.symbol, t.quantity, t.price, t.fee, s.quantity AS simulated_quantity,
    s.price AS simulated_price, s.fee AS simulated_fee, {_bps("t")}, o.id AS order_id, l.asset
FROM mirror_fill_rows t {_RUN} LEFT JOIN mirror_order_rows o ON o.run_id = t.run_id AND o.id = t.id
    {_listing("t.date")} {_simulated_fill("t.quantity")}""",
    # The second part has the simulated fills of sessions for which nothing was ordered, unless real fills match them.
    "mirror_misses": f"""SELECT r.run, t.date, t.symbol, t.wanted, coalesce(f.quantity, 0.0) AS filled,
    coalesce(t.detail, t.status) AS reason, l.asset
FROM mirror_order_rows t {_RUN} LEFT JOIN mirror_fill_rows f ON f.run_id = t.run_id AND f.id = t.id
    {_listing("t.decided")}
WHERE t.status NOT IN ('stored', 'open') AND (t.status != 'filled' OR t.quantity != t.wanted)
UNION ALL SELECT * FROM (
    SELECT r.run, d.date, l.symbol, s.quantity AS wanted,
        (SELECT total(quantity) FROM mirror_fill_rows f WHERE f.run_id = t.run_id AND f.date = d.date
            AND f.symbol = l.symbol AND f.quantity * s.quantity > 0) AS filled,
        CASE WHEN t.token IS NULL THEN 'the imported fills fall short' ELSE 'the decision was not sent' END, l.asset
    FROM mirror_rows t {_RUN} CROSS JOIN days d ON d.date BETWEEN t.since AND coalesce(t.until, r.last_day)
        CROSS JOIN fills_rows s ON s.run_id = t.run_id AND s.day = d.day JOIN listings l ON l.id = s.listing
    WHERE d.date NOT IN (SELECT date FROM mirror_plan_rows WHERE run_id = t.run_id)
) WHERE filled / wanted < {NEARLY_ALL}""",
    "mirror_holdings": f"""SELECT r.run, t.date, t.symbol, t.quantity, t.simulated AS simulated_quantity,
    t.quantity * t.close / m.equity AS weight, t.simulated * t.close / e.equity AS simulated_weight,
    t.quantity * t.close / m.equity - t.simulated * t.close / e.equity AS gap, l.asset
FROM mirror_holding_rows t {_RUN} JOIN mirror_day_rows m ON m.run_id = t.run_id AND m.date = t.date
    LEFT JOIN days d ON d.date = t.date LEFT JOIN equity_rows e ON e.run_id = t.run_id AND e.day = d.day
    {_listing("t.date")}""",
}
