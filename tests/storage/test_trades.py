"""`prices`, `holdings`, `daily_pnl` and `trades`: cases worked by hand, and what must hold on any market."""

import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from markets import date, market, play, rows
from own_broker import FlatFeeBroker
from paper_tools import open_account, publish

import nextopen
from nextopen import paper

VIEWS = ("prices", "holdings", "daily_pnl", "trades")


def trades(data, plan, **settings):
    """Each as (symbol, side, day opened, day closed, pnl, fees), from an account of 1,000."""
    frame = play(data, plan, **{"cash": 1000, "cost_bps": 0} | settings).trades.sort_values(["opened", "symbol"])
    day_of = {pd.Timestamp(date(day)): day for day in range(40)}
    return [
        (row.symbol, row.side, day_of[row.opened], day_of.get(row.closed), round(row.pnl, 6), round(row.fees, 6))
        for row in frame.itertuples()
    ]


def test_a_trade_runs_from_flat_to_flat():
    """100 shares at 10, half of them sold at 12 and the rest at 11; then 115 at 10, which end at 9."""
    plan = {0: {"A": 1}, 1: {"A": 0.5}, 2: {}, 3: {"A": 1}}
    assert trades(market({"A": [10, 10, 12, 11, 10, 9]}), plan) == [
        ("A", "long", 1, 3, 150, 0),
        ("A", "long", 4, None, -115, 0),
    ]


def test_a_flip_closes_one_trade_and_opens_the_next_with_its_share_of_the_fee():
    """It buys 49 at 10, sells 74 at 20 and buys 25 back at 16, paying 1% each time."""
    plan = {0: {"A": 0.5}, 1: {"A": -0.35}, 2: {}}
    assert trades(market({"A": [10, 10, 20, 16]}), plan, cost_bps=100, whole_shares=True) == [
        ("A", "long", 1, 2, 475.3, 14.7),
        ("A", "short", 2, 3, 100 - 9, 5 + 4),
    ]


@pytest.mark.parametrize(("weight", "side"), [(1, "long"), (-1, "short")])
def test_a_trade_goes_through_a_split_a_rename_and_a_dividend_that_is_paid_after_it(weight, side):
    """100 shares at 10 become 300, earn 0.50 each, and go at 4."""
    data = market(
        {"A": [10, 10, 3.5, None, None, None], "B": [None, None, None, 3, 4, 4]},
        [
            (2, "A", "split", {"ratio": "3"}),
            (3, "A", "rename", {"other": "B"}),
            (3, "B", "dividend", {"amount": 0.5, "pay_date": date(5)}),
        ],
    )
    plan = {0: {"A": weight}, 3: {}}
    assert trades(data, plan) == [("B", side, 1, 4, weight * 350, 0)]
    results = play(data, plan, cash=1000, cost_bps=0)
    assert results.trades["opened_as"].tolist() == ["A"]
    assert rows(results.holdings, "day", "symbol", "quantity", "value") == [
        (1, "A", weight * 100, weight * 1000),
        (2, "A", weight * 300, weight * 1050),
        (3, "B", weight * 300, weight * 900),
    ]
    assert rows(results.daily_pnl, "day", "pnl") == [(1, 0), (2, weight * 50), (3, 0), (4, weight * 300)]


MERGER = market(
    {"A": [10, 10, None, None], "B": [20, 20, 22, 24]},
    [(2, "A", "merger", {"amount": 1, "ratio": "1/2", "other": "B"})],
)


def test_a_trade_goes_on_in_the_company_that_it_merges_into():
    """100 shares at 10 become 100 in cash and 50 shares, which go at 24."""
    assert trades(MERGER, {0: {"A": 1}, 2: {}}) == [("B", "long", 1, 3, 300, 0)]


def test_a_merger_into_a_holding_closes_the_trade_at_the_value_received():
    """50 of A become 50 in cash and 25 of B, worth 20 each. With the 25 held before, they end at 24."""
    assert trades(MERGER, {0: {"A": 0.5, "B": 0.5}}) == [("A", "long", 1, 2, 50, 0), ("B", "long", 1, None, 200, 0)]


def test_a_spinoff_opens_a_trade_and_a_delisting_closes_one():
    """100 shares at 10 give 100 new shares worth 3, which rise to 4, and are then paid out at 5."""
    data = market(
        {"A": [10, 10, 8, None], "S": [None, None, 3, 4]},
        [(2, "A", "spinoff", {"ratio": "1", "other": "S"}), (3, "A", "delist", {"amount": 5})],
    )
    assert trades(data, {0: {"A": 1}}) == [("A", "long", 1, 3, -200, 0), ("S", "long", 2, None, 100, 0)]


def test_prices_are_as_traded_and_a_halted_holding_keeps_its_last():
    results = play(market({"A": [10, (11, 12), None, (13, 14)], "B": [1] * 4}), {0: {"A": 0.55}}, cash=1000, cost_bps=0)
    assert rows(results.prices.query("symbol == 'A'"), "day", "open", "close") == [
        (0, 10, 10),
        (1, 11, 12),
        (3, 13, 14),
    ]
    assert rows(results.holdings, "day", "quantity", "price") == [(1, 50, 12), (2, 50, 12), (3, 50, 14)]


def test_each_fill_has_the_weight_that_it_aimed_at():
    data = market({"A": [10, 10, 10, 10], "B": [5, None, 5, 5]}, members=[("A", 0, 3), ("B", 0, None)])
    assert rows(play(data, {0: {"A": 0.3, "B": -0.2}}).fills, "symbol", "reason", "weight") == [
        ("A", "rebalance", 0.3),
        ("B", "retry", -0.2),
        ("A", "index exit", 0),
    ]


class Fickle(nextopen.Agent):
    """Long and short at random, in and out of assets, and idle on some days."""

    def on_close(self, day):
        if day.rng.random() < 0.4:
            count = len(day.symbols)
            return day.rng.normal(0.02, 0.08, count) * (day.rng.random(count) < 0.8)


def assert_books_add_up(results):
    equity = results.equity.set_index("date")
    holdings, daily, closed, pnl = (getattr(results, view) for view in ("holdings", "daily_pnl", "trades", "pnl"))

    def by_date(frame, column):
        return frame.groupby("date")[column].sum().reindex(equity.index, fill_value=0)

    close = {"rtol": 0, "atol": 1e-6}
    np.testing.assert_allclose(
        by_date(holdings, "value") + equity["cash"] + equity["receivable"], equity["equity"], **close
    )
    np.testing.assert_allclose(by_date(holdings, "weight") * equity["equity"], by_date(holdings, "value"), **close)
    np.testing.assert_allclose(by_date(daily, "pnl"), (equity["equity"].diff() - equity["deposit"]).fillna(0), **close)
    deposits = by_date(results.cash_flows.query("kind == 'deposit'"), "amount")
    np.testing.assert_allclose(deposits, [equity["equity"].iloc[0], *equity["deposit"].iloc[1:]], **close)
    by_asset = pnl.dropna().set_index("asset")["pnl"]
    assert daily.groupby("asset")["pnl"].sum().sub(by_asset, fill_value=0).abs().max() < 1e-6
    merged = results.share_flows.query("kind == 'merger'")["asset"]
    gaps = closed.groupby("asset")["pnl"].sum().sub(by_asset, fill_value=0)
    assert abs(gaps.sum()) < 1e-6 and gaps.drop(merged, errors="ignore").abs().max() < 1e-6
    assert closed["fees"].sum() == pytest.approx(equity["fees"].sum())

    # The broker's own count of shares, at each month's end, and the trades that are open at the last.
    positions = results.positions.set_index(["date", "asset"])["quantity"].sort_index()
    held = holdings[holdings["date"].isin(positions.index.levels[0])].set_index(["date", "asset"])["quantity"]
    pd.testing.assert_series_equal(held.sort_index(), positions, rtol=1e-9)
    sides = closed[closed["closed"].isna()].set_index("asset")["side"].to_dict()
    assert sides == {asset: "long" if shares > 0 else "short" for asset, shares in positions[equity.index[-1]].items()}


def ordered(frame):
    dates = [name for name in ("date", "opened", "closed") if name in frame]
    frame = frame.astype(dict.fromkeys(dates, "datetime64[s]"))
    return frame.sort_values([*dates, "asset", *(["side"] if "side" in frame else [])], ignore_index=True)


SETTINGS = [
    {},
    {"whole_shares": True, "slippage_bps": 5, "borrow_fee": 0.03, "cash_rate": 0.02, "debt_rate": 0.05},
    {"size_at": "close", "volume_cap": 0.001, "stale_days": 2},
    {"deposits": "-15000/weekly", "min_fee": 3, "fee_per_share": 0.01, "impact": 2, "cash_rate": "bill"},
    {"deposits": "90000/monthly", "holdings": {"AAA": 900.5, "AAB": -70, "AAC": 1}, "whole_shares": True},
]


def random_market(seed):
    return nextopen.synthetic(14, 250, seed, turnover=1)


def test_the_random_markets_have_every_kind_of_action():
    kinds = {kind for seed in range(6) for kind in random_market(seed).actions.kind.tolist()}
    assert kinds == {"dividend", "split", "rename", "spinoff", "merger", "delist"}


@pytest.mark.parametrize("seed", range(10))
def test_the_views_add_up_on_random_markets_and_agree_with_their_frames(seed, tmp_path, monkeypatch):
    data, options = random_market(seed), {"seed": seed, **SETTINGS[seed % 5]}
    memory = nextopen.replay(data, Fickle, **options)
    assert_books_add_up(memory)
    monkeypatch.setattr(sys.modules["nextopen.replay"], "ROWS_A_BATCH", 1)
    stored = nextopen.replay(data, Fickle, db=tmp_path / "runs.db", **options)
    for view in VIEWS:
        expected = ordered(getattr(memory, view))
        for found in (getattr(stored, view), stored.sql(f"SELECT * FROM {view}")):
            pd.testing.assert_frame_equal(ordered(found), expected, rtol=1e-9, atol=1e-6, check_dtype=False)


def test_a_users_own_broker_has_the_views_too():
    data = market({"A": [10, 11, 9, 12, 13], "B": [5, 4, 6, 5, 7]})
    results = play(data, {0: {"A": 0.6, "B": -0.2}, 2: {"B": 0.5}}, broker=FlatFeeBroker)
    assert_books_add_up(results)
    assert results.fills["weight"].isna().all()


def test_a_deposit_on_any_day_is_no_profit(tmp_path):
    class Saver(nextopen.SimulatedBroker):
        def at_open(self, opening):
            self.holdings.cash += 100
            self.ledger.cash_flow(-1, "deposit", 100.0)
            super().at_open(opening)

    data = market({"A": [10, 10, 11, 11]})
    results = play(data, {0: {"A": 0.5}}, cash=800, cost_bps=0, cash_rate=0.1, broker=Saver, db=tmp_path / "runs.db")
    expected = results.equity["equity"].diff()[1:] - 100
    for frame in (results.daily_pnl, results.sql("SELECT * FROM daily_pnl")):
        np.testing.assert_allclose(frame.groupby("date")["pnl"].sum(), expected, atol=1e-9)


def test_an_account_of_format_1_gets_the_views_at_its_next_paper_run(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).parents[1] / "fixtures" / "v1", tmp_path / "copy"))
    paper.run(db="runs.db")
    assert_books_add_up(nextopen.load("paper meta", "runs.db"))


def test_a_paper_account_has_a_replays_rows_also_after_a_correction(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    right, wrong = {"A": [10, 11, 12, 13, 14, 15], "B": [20, 21, 22, 23, 24, 25]}, {"A": [10, 11, 12.5, 13]}
    publish(right | wrong, days=1)
    open_account((0, "A", 0.5), (0, "B", -0.3), (1, "A", -0.2), (3, "B", 0.4))
    paper.start("stopped", "data", "equal", stale_days=3)
    publish(right | wrong, days=4)
    paper.run()
    paper.stop("stopped")
    publish(right)
    paper.run()
    assert len(nextopen.sql("SELECT * FROM corrections")) == 1
    account, replayed = (
        nextopen.load("a"),
        nextopen.replay("data", {"a": "weights:file=targets.csv"}, cash=10_000, cost_bps=0),
    )
    for view in VIEWS:
        pd.testing.assert_frame_equal(ordered(getattr(account, view)), ordered(getattr(replayed, view)))
    assert_books_add_up(nextopen.load("stopped"))  # It keeps the books, and the prices, that it had.


def test_prices_are_stored_once_and_go_with_the_last_run_that_needs_them(tmp_path):
    def stored_prices():
        return nextopen.sql("SELECT count(price_0) + count(price_1) + count(price_2) AS n FROM price_rows", db=db)["n"][
            0
        ]

    db, data = tmp_path / "runs.db", market({"A": [1, 2, 3, 4], "B": [5, 6, 7, 8]}, members=[("A", 0, None)])
    nextopen.replay(data, "equal", name="lean", keep="equity", db=db)
    assert stored_prices() == 0
    nextopen.replay(data, "equal", name="late", start=date(2), db=db)
    nextopen.replay(data, "equal", name="all", universe="all", db=db)
    assert stored_prices() == 8
    counts = nextopen.sql("SELECT run, count(*) FROM prices WHERE run IN ('late', 'all') GROUP BY run", db=db)
    assert dict(counts.to_numpy()) == {"late": 4, "all": 8}
    nextopen.delete_runs("all", db)
    assert len(nextopen.load("late", db).prices) == 4
    nextopen.delete_runs("late", db)
    assert stored_prices() == 0


@pytest.mark.parametrize("view", VIEWS)
def test_a_run_without_prices_says_so(view, tmp_path):
    db = shutil.copy(Path(__file__).parents[1] / "fixtures" / "v1" / "runs.db", tmp_path)
    for ask in (lambda: getattr(nextopen.load("meta", db), view), lambda: nextopen.sql(f"SELECT 1 FROM {view}", db=db)):
        with pytest.raises(nextopen.StorageError, match=r"no prices, holdings.* (meta|fitted)"):
            ask()
    data = market({"A": [1, 2]})
    nextopen.replay(data, "equal", name="full", db=db)
    nextopen.replay(data, "equal", name="lean", keep="equity", db=db)
    with pytest.warns(RuntimeWarning, match=r"stored for lean\. Runs with keep=equity"):
        nextopen.sql(f"SELECT count(*) FROM {view} WHERE run = ?", ["lean"], db)


@pytest.mark.skipif(not shutil.which("sqlite3"), reason="needs the sqlite3 shell")
def test_the_stock_shell_reads_them(tmp_path):
    results = nextopen.replay(nextopen.synthetic(5, 30), Fickle, db=tmp_path / "runs.db")
    query = "; ".join(f"SELECT count(*) FROM (SELECT * FROM {view} LIMIT 1e6)" for view in VIEWS)
    printed = subprocess.run(["sqlite3", tmp_path / "runs.db", query], capture_output=True, text=True, check=True)
    assert printed.stdout.split() == [str(len(getattr(results, view))) for view in VIEWS]


@pytest.mark.parametrize("view", ["holdings", "daily_pnl", "prices"])
def test_one_day_takes_no_more_work_in_a_longer_run(view, tmp_path):
    steps = []
    for days in (60, 300):
        nextopen.replay(nextopen.synthetic(10, days, events=False), "equal", db=tmp_path / f"{days}.db")
        with closing(sqlite3.connect(tmp_path / f"{days}.db")) as connection:
            steps.append([])
            connection.set_progress_handler(lambda: steps[-1].append(1), 10)
            assert connection.execute(f"SELECT * FROM {view} WHERE run = 'equal' AND date = '2000-02-15'").fetchall()
    assert len(steps[1]) < 1.2 * len(steps[0])
