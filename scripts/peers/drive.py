"""Run one peer, in its own environment, on weights that are restored at every open. Prints one line of JSON.

The prices arrive as numpy arrays, which load faster than the Parquet that Nextopen reads.
"""

import json
import sqlite3
import tempfile
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from typing import Any

import numpy as np

Simulate = Callable[[], float]  # returns the final equity


def target_weights(job: Namespace, closes: np.ndarray) -> np.ndarray:
    """For each open after the first: equal weights or, with --momentum, the assets that had grown most by then."""
    if job.momentum:
        (lookback, top), weights = job.momentum, np.zeros(closes.shape)
        growth = closes[lookback:-1] / closes[: -lookback - 1]
        np.put_along_axis(weights[lookback + 1 :], np.argpartition(-growth, top)[:, :top], job.invested / top, axis=1)
        return weights
    if not np.isnan(closes).any():
        return np.full(closes.shape, job.invested / closes.shape[1])
    listed = ~np.isnan(closes) & ~np.isnan(np.roll(closes, 1, axis=0))
    return listed * (job.invested / np.maximum(listed.sum(axis=1), 1)[:, None])


def polars_bt(job: Namespace, dates: np.ndarray, opens: np.ndarray, closes: np.ndarray) -> Simulate:
    """It takes a long table of weights and of returns overnight and by day, and keeps no fills."""
    import polars as pl
    from polars_bt import mosaic

    days, assets = closes.shape

    def table() -> pl.DataFrame:
        day_of_row, previous = np.arange(days, dtype=np.uint32).repeat(assets), np.vstack([opens[:1], closes[:-1]])
        can_trade = np.ones(closes.size, bool)
        columns = [target_weights(job, closes), opens / previous - 1, closes / opens - 1, can_trade, can_trade]
        columns += [previous, opens, day_of_row > 0]
        named = {f"column_{place}": column.ravel() for place, column in enumerate(columns)}
        return pl.DataFrame({"date": pl.Series(dates).cast(pl.String).gather(day_of_row), **named})

    laid_out = table() if job.laid_out else None

    def simulate() -> float:
        rows = table() if laid_out is None else laid_out
        record = rows.select(daily=mosaic(*rows.columns, asset_num=assets, st_fee=job.cost, lg_fee=job.cost))
        if len(record) < days:
            raise RuntimeError(f"polars-bt stopped after {len(record)} days")
        return job.cash * record.unnest("daily")["nav"][-1]

    return simulate


def vectorbt(job: Namespace, dates: np.ndarray, opens: np.ndarray, closes: np.ndarray) -> Simulate:
    import pandas as pd
    import vectorbt as vbt

    vbt.settings["engine"] = "rust"
    frame = pd.DataFrame(closes, dates.astype("datetime64[ns]"))

    def simulate() -> float:
        weights = target_weights(job, closes)
        weights[0] = np.nan
        portfolio = vbt.Portfolio.from_orders(
            frame, weights, size_type="targetpercent", price=opens, fees=job.cost, call_seq="auto",
            init_cash=job.cash, cash_sharing=True, group_by=True, freq="1D",
        )  # fmt: skip
        equity = portfolio.value().iloc[-1]
        if job.db:  # its records as they are, with no names, dates or index: the cheapest way into SQL
            with sqlite3.connect(job.db) as connection:
                pd.DataFrame(portfolio.order_records).to_sql("fills", connection, index=False)
        return equity

    return simulate


def cvxportfolio(job: Namespace, dates: np.ndarray, opens: np.ndarray, closes: np.ndarray) -> Simulate:
    import cvxportfolio as cvx
    import pandas as pd

    # It trades at the start of each period, so a period runs from open to open, and the last to the close.
    marks = np.vstack([opens[1:], closes[-1:], closes[-1:]])
    starts = pd.DatetimeIndex(np.append(dates[1:], dates[-1] + np.timedelta64(1, "D"))).as_unit("ns")
    returns = pd.DataFrame(marks[1:] / marks[:-1] - 1, starts).add_prefix("A").assign(cash=0.0)
    target = pd.Series(job.invested / closes.shape[1], returns.columns)
    target["cash"] = 1 - job.invested
    data = cvx.UserProvidedMarketData(returns, cash_key="cash", min_history=pd.Timedelta(0), base_location=job.scratch)

    def simulate() -> float:
        costs = [cvx.TransactionCost(a=job.cost, b=None)]
        simulator = cvx.MarketSimulator(market_data=data, costs=costs, base_location=job.scratch)
        return simulator.backtest(cvx.FixedWeights(target), start_time=starts[0], initial_value=job.cash).v.iloc[-1]

    return simulate


def zipline(job: Namespace, dates: np.ndarray, opens: np.ndarray, closes: np.ndarray) -> Simulate:
    """It sizes whole shares at the close. Its default fill is the next close, so a slippage model gives the open."""
    import pandas as pd
    from zipline import api, run_algorithm
    from zipline.data import bundles
    from zipline.finance import commission, slippage
    from zipline.utils.calendar_utils import get_calendar

    calendar, environ, count = get_calendar("XNYS"), {"ZIPLINE_ROOT": job.scratch}, closes.shape[1]
    sessions = calendar.sessions[-len(dates) - 5 : -5]

    def ingest(environ: Any, assets: Any, minutes: Any, days: Any, adjustments: Any, *unused: Any) -> None:
        bars = {"open": opens, "high": np.fmax(opens, closes), "low": np.fmin(opens, closes), "close": closes}
        frames = (pd.DataFrame({k: v[:, sid] for k, v in bars.items()}, sessions) for sid in range(count))
        days.write(enumerate(frame.assign(volume=1e9) for frame in frames))
        lives = {"start_date": sessions[0], "end_date": sessions[-1], "exchange": "X"}
        assets.write(
            pd.DataFrame({"symbol": [f"A{sid}" for sid in range(count)], **lives}),
            exchanges=pd.DataFrame({"exchange": ["X"], "canonical_name": "X", "country_code": "US"}),
        )
        adjustments.write()

    class AtTheOpen(slippage.SlippageModel):
        def process_order(self, data: Any, order: Any) -> tuple[float, int]:
            return data.current(order.asset, "open"), order.open_amount

    def initialize(context: Any) -> None:
        context.everything = [api.sid(sid) for sid in range(count)]
        api.set_slippage(us_equities=AtTheOpen())
        api.set_commission(us_equities=commission.PerDollar(job.cost))

    def handle_data(context: Any, data: Any) -> None:
        for asset in context.everything:
            api.order_target_percent(asset, job.invested / count)

    bundles.register("workload", ingest, "XNYS", sessions[0], sessions[-1])
    bundles.ingest("workload", environ)

    def simulate() -> float:
        return run_algorithm(
            sessions[0], sessions[-1], initialize, job.cash, handle_data, bundle="workload", environ=environ,
            default_extension=False, benchmark_returns=pd.Series(0.0, sessions.tz_localize("UTC")),
        ).portfolio_value.iloc[-1]  # fmt: skip

    return simulate


def main() -> None:
    peers = {peer.__name__.replace("_", "-"): peer for peer in (polars_bt, vectorbt, cvxportfolio, zipline)}
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=peers)
    parser.add_argument("prices", help="an .npz file of dates, opens and closes")
    parser.add_argument("--cash", type=float, default=1e9)
    parser.add_argument("--cost", type=float, default=0.001)
    parser.add_argument("--invested", type=float, default=1.0)
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument("--momentum", type=int, nargs=2, metavar=("LOOKBACK", "TOP"))
    parser.add_argument("--laid-out", action="store_true", help="build the table before the timing (polars-bt)")
    parser.add_argument("--db", help="store the fills here (vectorbt)")
    job = parser.parse_args()
    with tempfile.TemporaryDirectory() as job.scratch, np.load(job.prices) as arrays:
        simulate = peers[job.peer](job, arrays["dates"], arrays["opens"], arrays["closes"])
        seconds = []
        for _ in range(job.repeats):
            started = time.perf_counter()
            equity = simulate()
            seconds.append(time.perf_counter() - started)
    print(json.dumps({"seconds": min(seconds), "equity": float(equity)}))


if __name__ == "__main__":
    main()
