"""The rules of a trading day, and each setting, against figures worked out by hand."""

import numpy as np
import pytest
from markets import date, market, play, rows


def test_weights_are_fractions_of_equity_after_costs():
    results = play(market({"A": [10, 10]}), {0: {"A": 1}})
    assert results.positions["value"][0] == pytest.approx(999_000.999001)
    assert results.equity["cash"][1] == pytest.approx(0, abs=1e-9)


def test_the_rest_is_cash_and_leverage_borrows_what_it_asks_for():
    data = market({"A": [10, 10], "B": [5, 5]})
    for weights, cash in (({"A": 0.25}, 0.75), ({"A": 1.5}, -0.5), ({"A": 2, "B": -1.5}, 0.5)):
        equity = 1e6 / (1 + 0.001 * sum(map(abs, weights.values())))
        assert rows(play(data, {0: weights}).equity, "equity", "cash")[1] == pytest.approx((equity, cash * equity))


def test_a_target_that_is_already_held_makes_no_trade():
    data = market({"A": [10, (10.3, 11), (12.7, 9), 9.1]})
    assert len(play(data, {day: {"A": 1} for day in range(4)}).fills) == 1


def test_unpaid_dividends_shrink_long_targets_by_one_factor():
    actions = [(2, "A", "dividend", {"amount": 20, "pay_date": date(9)})]
    data = market({"A": [100, 100, 80], "B": [10] * 3, "C": [10] * 3}, actions)
    results = play(data, {0: {"A": 1}, 1: {"A": 0.5, "B": 0.75, "C": -0.25}}, cash=1000, cost_bps=0)
    assert rows(results.positions, "symbol", "value") == [("A", 420), ("B", 630), ("C", -250)]  # 1050 / 1250 = 0.84
    assert rows(results.equity, "cash", "funded")[2] == (0, 0.84)
    assert "shrunk" in set(results.notices["kind"])


def test_only_the_missed_asset_is_retried_to_its_weight_of_later_equity():
    data = market({"A": [10, 10, 20, 20], "H": [10, (np.nan, 10), None, 5]})
    results = play(data, {0: {"A": 0.5, "H": 0.2}}, cash=1000, cost_bps=0)
    assert rows(results.fills, "day", "symbol", "quantity", "reason") == [
        (1, "A", 50, "rebalance"),
        (3, "H", 60, "retry"),
    ]
    assert rows(results.notices, "day", "kind") == [(1, "no open"), (2, "no open")]


def test_a_newer_target_replaces_a_missed_order():
    assert play(market({"A": [10] * 3, "H": [10, None, 10]}), {0: {"H": 0.2}, 1: {}}).fills.empty


def test_a_halted_holding_is_marked_through_its_actions():
    actions = [(2, "H", "split", {"ratio": "2"}), (3, "H", "dividend", {"amount": 1})]
    results = play(market({"A": [1] * 4, "H": [10, 10]}, actions), {0: {"H": 1}}, cash=1000, cost_bps=0)
    assert results.equity["equity"].tolist() == [1000] * 4
    assert rows(results.positions, "quantity", "price") == [(200, 4)]


def test_weight_on_an_asset_that_ends_overnight_stays_in_cash():
    data = market({"A": [10], "B": [10, 10, 10]}, [(1, "A", "delist", {"amount": 0})])
    results = play(data, {0: {"A": 0.5, "B": 0.5}}, cash=1000, cost_bps=0)
    assert (rows(results.fills, "symbol", "quantity"), rows(results.notices, "kind")) == ([("B", 50)], [("ended",)])


@pytest.mark.parametrize(("members", "kept"), [(None, [("B", 45)]), ([("A", 0, None)], [])])
def test_merger_shares_are_kept_inside_the_universe_and_sold_outside_it(members, kept):
    actions = [(2, "A", "merger", {"ratio": "0.9", "other": "B", "amount": 1}), (2, "B", "split", {"ratio": "2"})]
    data = market({"A": [20, 20], "B": [50, 50, 25]}, actions, members)
    results = play(data, {0: {"A": 1}}, cash=1000, cost_bps=0)
    assert rows(results.positions, "symbol", "quantity") == kept
    assert dict(rows(results.pnl, "symbol", "pnl")).get("A") == 50 * (1 + 0.9 * 25) - 1000


def test_mergers_of_one_day_follow_their_chain():
    actions = [(2, "A", "merger", {"amount": 12}), (2, "Z", "merger", {"ratio": "1", "other": "A"})]
    results = play(market({"A": [10, 10], "Z": [10, 10], "M": [1] * 3}, actions), {0: {"Z": 1}}, cash=1000, cost_bps=0)
    assert rows(results.equity, "equity", "cash")[2] == (1200, 1200)


def test_slippage_moves_the_price_against_the_trade_and_is_sized_for():
    results = play(market({"A": [100] * 3}), {0: {"A": 1}, 1: {}}, cash=1010 * 1.001, slippage_bps=100)
    assert rows(results.fills, "quantity", "price", "fee") == [(10, 101, 1.01), (-10, 99, 0.99)]
    assert rows(results.equity, "cash", "slippage")[1] == (0, 10)


def test_shares_fixed_at_the_close_ignore_the_open():
    results = play(market({"A": [100, 50]}), {0: {"A": 0.5}}, cash=1000, cost_bps=0, size_at="close")
    assert rows(results.fills, "quantity", "price") == [(5, 50)]


def test_small_trades_are_skipped_unless_they_close_a_holding():
    data = market({"A": [10, 10, 1, 1], "B": [10] * 4})
    results = play(data, {0: {"A": 0.2, "B": 0.05}, 2: {}}, cash=1000, cost_bps=0, min_trade=100)
    assert rows(results.fills, "symbol", "quantity") == [("A", 20), ("A", -20)]


def test_the_volume_cap_spreads_an_order_over_days_in_todays_shares():
    data = market({"A": [10, 10, 5, 5]}, [(2, "A", "split", {"ratio": "2"})], volume=300)
    results = play(data, {0: {"A": 1}}, cash=800, cost_bps=0, volume_cap=0.1)
    assert rows(results.fills, "quantity", "reason") == [(30, "rebalance"), (60, "retry"), (40, "retry")]
    assert rows(results.notices, "day", "kind") == [(1, "volume cap"), (2, "volume cap")]


def test_the_summary_says_how_much_went_past_a_tenth_of_volume():
    data = market({"A": [10, 10], "B": [10, 10]}, volume=500)
    results = play(data, {0: {"A": 0.75, "B": 0.25}}, cash=1000, cost_bps=0)
    assert results.summary["over_volume"]["run"] == 0.75
    assert any("75.0% of trading" in remark for remark in results.remarks)


def test_interest_and_borrow_fees_accrue_by_calendar_day():
    data = market({"A": [10] * 6})
    short = play(data, {4: {"A": -0.5}}, start=date(4), cash=1000, cost_bps=0, cash_rate=0.0365, borrow_fee=0.073)
    assert rows(short.cash_flows, "kind", "amount")[1:] == [("interest", 0.45), ("borrow fee", -0.3)]  # over a weekend
    assert short.pnl["pnl"].sum() == pytest.approx(0.15)
    levered = play(data, {0: {"A": 2}}, end=date(1), cash=1000, cost_bps=0, cash_rate=0.9, debt_rate=0.365)
    assert rows(levered.cash_flows, "kind", "amount")[1:] == [("interest", -1)]


@pytest.mark.parametrize(("fill", "price", "labels"), [("previous-close", 4, "closes-only"), ("next-close", 6, "")])
def test_data_without_opens(fill, price, labels):
    actions = [(1, "A", "split", {"ratio": "2"}), (1, "A", "dividend", {"amount": 1})]
    results = play(market({"A": [10, 6]}, actions, opens=False), {0: {"A": 1}}, closes_only_fill=fill)
    assert (rows(results.fills, "price"), results.runs["labels"][0]) == ([(price,)], labels)


def test_a_spin_off_in_data_without_opens_makes_no_money():
    actions = [(2, "P", "spinoff", {"ratio": "1/4", "other": "C"})]
    data = market({"P": [100, 100, 90], "C": [None, None, 40]}, actions, opens=False)
    assert rows(play(data, {0: {"P": 1}, 1: {}}, cash=1000, cost_bps=0).equity, "cash")[2] == (1000,)
