"""No default may flatter a result, or hide what was left out."""

import numpy as np
import pytest
from markets import date, market, play, rows

import nextopen

SPIN_OFF = [(2, "P", "spinoff", {"ratio": "1", "other": "C"})]


def test_data_without_opens_cannot_trade_at_the_close_that_it_decided_on():
    # The price bounces between a bid and an ask. Buying each fall would double the money every other day.
    bounce = market({"A": [10, 20] * 4}, opens=False)
    plan = {day: {"A": 1 - day % 2} for day in range(8)}
    default, same_close = (
        play(bounce, plan, cash=1000, cost_bps=0, **fill) for fill in ({}, {"closes_only_fill": "previous-close"})
    )
    assert rows(default.fills, "day", "price")[:2] == [(1, 20), (2, 10)]
    assert (default.equity["equity"].iloc[-1], same_close.equity["equity"].iloc[-1]) == (125, 16_000)


@pytest.mark.parametrize("child", [[None, None, 2, 3, 4], [None, None, None, None, 4]])
@pytest.mark.parametrize("members", [None, [("P", 0, None), ("C", 2, None)]])
def test_a_spun_off_member_is_kept(child, members):
    data = market({"P": [10, 10, 8, 8, 8], "C": child}, SPIN_OFF, members)
    results = play(data, {0: {"P": 1}}, cash=1000, cost_bps=0)
    assert rows(results.fills, "day", "symbol") == [(1, "P")]
    assert results.equity["equity"].iloc[-1] == 1200
    assert "no open" not in set(results.notices["kind"])


def test_a_spun_off_share_is_sold_if_it_is_no_member_or_its_parent_is_sold():
    prices = {"P": [10, 10, 8, 8], "C": [None, None, 2, 3]}
    outsider = play(market(prices, SPIN_OFF, [("P", 0, None)]), {0: {"P": 1}}, cash=1000, cost_bps=0)
    assert rows(outsider.fills, "day", "symbol", "quantity", "reason")[1:] == [(2, "C", -100, "index exit")]
    unwanted = play(market(prices, SPIN_OFF), {0: {"P": 1}, 1: {}}, cash=1000, cost_bps=0)
    assert rows(unwanted.fills, "symbol", "quantity", "reason")[1:] == [
        ("P", -100, "rebalance"),
        ("C", -100, "rebalance"),
    ]


@pytest.mark.parametrize("missing", [slice(0, 25), slice(40, 60), slice(30, 31)])
def test_a_run_is_compared_with_its_benchmark_on_the_days_that_they_share(missing, tmp_path):
    prices = (100 * np.cumprod(1 + np.random.default_rng(0).normal(0.002, 0.01, 60))).tolist()
    index = np.array(prices, object)
    index[missing] = None
    data = market({"A": prices, "IDX": index.tolist()}, members=[("A", 0, None)], opens=False)
    settings = {"benchmark": "IDX", "cost_bps": 0, "closes_only_fill": "previous-close"}
    for db in (None, tmp_path / "runs.db"):
        results = nextopen.replay(data, "hold", db=db, **settings)
        figures = results.statistics().iloc[0]
        assert (figures["beta"], figures["alpha"]) == pytest.approx((1, 0), abs=1e-9)
        assert np.flatnonzero(results.equity["benchmark"].isna()).tolist() == list(range(60))[missing]
    assert ("The benchmark has a price on only" in str(results)) == (missing != slice(30, 31))
    assert nextopen.report(results, out=tmp_path / "page.html").exists()
    ranked = nextopen.sweep(data, "equal", {"max_weight": [0.5, 0.6]}, jobs=1, **settings | {"cost_bps": 10})
    assert np.isfinite([point["deflated_alpha"] for point in ranked.points]).all()


def test_hold_says_when_it_bought_only_the_assets_that_traded_on_a_holiday():
    data = market({"A": [None, 10, 15], "B": [None, 20, 30], "FX": [1, 1, 1]})
    assert "Bought only the 1 of 3 assets" in str(nextopen.replay(data, "hold"))
    assert "Bought only" not in str(nextopen.replay(data, "hold", start=date(1)))


def test_weights_that_no_close_could_use_are_named(tmp_path):
    (tmp_path / "w.csv").write_text(f"date,symbol,weight\n{date(0)},A,1\n2024-01-06,B,1\n{date(5)},A,1\n")
    results = nextopen.replay(market({"A": [10] * 7, "B": [10] * 7}), f"weights:file={tmp_path / 'w.csv'}")
    assert rows(results.notices, "day", "kind") == [(5, "skipped weights")]
    assert "2024-01-06" in results.notices["detail"][0] and "replaced before" in str(results)


def test_the_summary_fits_a_terminal_and_names_every_run_in_full(monkeypatch):
    names = ["equal", "equal:max_weight=0.5,rebalance=monthly", "equal:max_weight=0.5,rebalance=weekly"]
    results = nextopen.replay(market({"A": [10, 11, 12]}), names)
    for width, tables in ((100, 2), (200, 1)):
        monkeypatch.setenv("COLUMNS", str(width))
        rules = [line for line in str(results).splitlines() if line.startswith("---")]
        assert len(rules) == tables and max(map(len, rules)) <= width
    monkeypatch.setenv("COLUMNS", "80")
    assert max(len(line) for line in str(results).splitlines() if line.startswith("---")) <= 80
    assert all(name in str(results) for name in names)


def test_a_run_keeps_every_return_beside_one_on_another_calendar(tmp_path):
    for name, closes in {"daily": {5: 1, 6: 1, 7: 1, 8: 1}, "weekdays": {4: 10, 5: 10, 8: 11}}.items():
        bars = "".join(f"2024-01-0{day},A,{close},{close}\n" for day, close in closes.items())
        (file := tmp_path / f"{name}.csv").write_text("date,symbol,open,close\n" + bars)
        nextopen.replay(file, "hold", name=name, db=tmp_path / "runs.db", cost_bps=0)
    returns = nextopen.load(db=tmp_path / "runs.db").returns
    assert returns["weekdays"].dropna().tolist() == pytest.approx([0, 0.1])
