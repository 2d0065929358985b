"""Faults that other simulators have shipped. Every expected figure is worked out by hand, with whole shares."""

from functools import partial

import numpy as np
import pytest
from markets import Script, date, market, rows
from markets import play as play_fractional

import nextopen

play = partial(play_fractional, whole_shares=True)


def last(results, column="equity"):
    return round(results.equity[column].iloc[-1], 6)


def held(results):
    positions = results.positions
    return dict(rows(positions[positions["date"] == results.equity["date"].max()], "symbol", "quantity"))


def flows(results):
    return rows(results.cash_flows[results.cash_flows["kind"] != "deposit"], "day", "kind", "amount")


def test_a_seven_for_one_split_loses_no_share():
    data = market({"A": [700, 700, 100]}, [(2, "A", "split", {"ratio": "7"})])
    results = play(data, {0: {"A": 1}}, cash=70_070)
    assert held(results) == {"A": 700}
    assert flows(results) == []


def test_a_ratio_that_no_decimal_can_hold_stays_exact():
    data = market({"A": [10, 10, 30]}, [(2, "A", "split", {"ratio": "1/3"})])
    results = play(data, {0: {"A": 1}}, cash=3003)
    assert (held(results), flows(results)) == ({"A": 100}, [])


@pytest.mark.parametrize(("weight", "shares", "cash"), [(0.1, 2, 5), (-0.1, -2, -5)])
def test_a_reverse_split_pays_the_fraction_at_the_last_price(weight, shares, cash):
    data = market({"A": [4, (4, 1), 10]}, [(2, "A", "split", {"ratio": "1/10"})])
    results = play(data, {0: {"A": weight}}, cash=1001)
    assert rows(results.fills, "quantity") == [(np.sign(weight) * 25,)]
    assert (held(results), flows(results)) == ({"A": shares}, [(2, "fraction", cash)])
    assert results.equity["equity"].iloc[2] == pytest.approx(results.equity["equity"].iloc[1])


def test_an_order_that_a_reverse_split_shrinks_to_nothing_is_cancelled_with_a_reason():
    data = market({"A": [1, 100]}, [(1, "A", "split", {"ratio": "1/100"})])
    results = play(data, {0: {"A": 0.0095}}, cash=1000, size_at="close")
    assert results.fills.empty
    assert rows(results.notices, "symbol", "kind") == [("A", "order cancelled")]


@pytest.mark.parametrize("start", [0, 2])
@pytest.mark.parametrize("size_at", ["open", "close"])
def test_a_split_on_the_day_of_the_fill_scales_neither_the_fill_nor_the_past(start, size_at):
    data = market({"A": [900, 900, 900, 300]}, [(3, "A", "split", {"ratio": "3"})])
    results = play(data, {2: {"A": 1}}, cash=9009, start=date(start), size_at=size_at)
    assert rows(results.fills, "quantity", "price", "fee") == [(30, 300, 9)]
    assert last(results, "cash") == 0
    closes = list(nextopen.Replay(data, "equal"))
    assert closes[2].market.prices(1).loc[date(2), "A"] == 900
    assert closes[3].market.prices(2).loc[date(2), "A"] == 300


def test_profit_is_right_across_a_split():
    data = market({"A": [80, 80, 40, 40]}, [(2, "A", "split", {"ratio": "2"})])
    results = play(data, {0: {"A": -0.8}, 2: {}}, cash=10_008)
    assert rows(results.fills, "quantity") == [(-100,), (200,)]
    assert rows(results.pnl, "symbol", "pnl") == [("A", -16)]


def test_a_dividend_goes_to_whoever_held_at_the_previous_close():
    data = market({"A": [50, 50, 49]}, [(2, "A", "dividend", {"amount": 1})])
    assert flows(play(data, {1: {"A": 1}}, cash=4905)) == []
    assert flows(play(data, {0: {"A": 1}, 1: {}}, cash=5005)) == [(2, "dividend", 100)]


def test_shorts_pay_dividends():
    data = market({"A": [50, 50, 49]}, [(2, "A", "dividend", {"amount": 1})])
    results = play(data, {0: {"A": -0.5}}, cash=10_005)
    assert rows(results.equity, "equity", "cash")[1:] == [(10_000, 15_000), (10_000, 14_900)]


@pytest.mark.parametrize("order", [1, -1])
def test_a_dividend_on_the_day_of_a_split_is_per_new_share(order):
    actions = [(2, "A", "split", {"ratio": "2"}), (2, "A", "dividend", {"amount": 0.5})][::order]
    results = play(market({"A": [100, 100, 49.5]}, actions), {0: {"A": 1}}, cash=10_010)
    assert (held(results), last(results), last(results, "cash")) == ({"A": 200}, 10_000, 100)


def test_a_dividend_counts_at_once_and_is_spendable_on_its_pay_date():
    data = market({"A": [50, 50, 49, 49, 49, 49]}, [(2, "A", "dividend", {"amount": 1, "pay_date": date(5)})])
    results = play(data, {0: {"A": 1}, 2: {}}, cash=5000, cost_bps=0)
    assert rows(results.equity, "equity", "cash", "receivable")[2:] == [
        (5000, 0, 100), (5000, 4900, 100), (5000, 4900, 100), (5000, 5000, 0),
    ]  # fmt: skip
    assert flows(results) == [(5, "dividend", 100)]


def test_a_spun_off_share_is_received_and_sold_although_it_is_outside_the_index():
    data = market(
        {"P": [100, 100, 90], "C": [None, None, 40]},
        [(2, "P", "spinoff", {"ratio": "1/4", "other": "C"})],
        members=[("P", 0, None)],
    )
    results = play(data, {0: {"P": 1}}, cash=10_010)
    assert rows(results.share_flows, "symbol", "kind", "quantity") == [("C", "spinoff", 25)]
    assert rows(results.fills, "symbol", "quantity", "reason")[1:] == [("C", -25, "index exit")]
    assert (held(results), last(results)) == ({"P": 100}, 10_000 - 1)
    assert dict(rows(results.pnl, "symbol", "pnl")) == {"P": -10, "C": -1}


@pytest.mark.parametrize(
    ("kind", "terms", "paid"), [("merger", {"amount": 27}, 2700), ("delist", {"amount": 0}, 0), ("delist", {}, 2681)]
)
def test_an_asset_that_ends_is_paid_out(kind, terms, paid):
    data = market({"A": [26.81, 26.81], "B": [1, 1, 1]}, [(2, "A", kind, terms)])
    results = play(data, {0: {"A": 0.5}}, cash=5362, cost_bps=0)
    assert (held(results), last(results)) == ({}, 2681 + paid)
    assert list(results.notices["kind"]) == ([] if terms else ["assumed delisting"])


def test_an_asset_whose_prices_just_stop_gives_no_warning_and_is_delisted_on_the_sixtieth_day():
    data = market({"A": [26.81, 26.81], "B": [1] * 70})
    universes = [close.market.symbols for close in nextopen.Replay(data, "equal")]
    assert universes == [("A", "B")] * 61 + [("B",)] * 9
    results = play(data, {0: {"A": 0.5}}, cash=5362, cost_bps=0)
    assert flows(results) == [(61, "delist", 2681)]
    assert rows(results.notices, "day", "kind")[-2:] == [(61, "stale price"), (61, "assumed delisting")]


def test_a_halted_stock_is_not_sold_at_a_stale_price_and_its_orders_do_not_pile_up():
    data = market({"H": [50, 50, None, None, None, 30, 30], "B": [10] * 7})
    results = play(data, {0: {"H": 0.5}} | {day: {"B": 1} for day in range(1, 7)}, cash=10_005)
    fills = results.fills
    assert rows(fills, "day", "symbol", "quantity", "fee")[:2] == [(1, "H", 100, 5), (2, "B", 499, 4.99)]
    assert rows(results.equity, "cash", "equity")[2] == (5.01, 5000 + 4990 + 5.01)
    assert rows(fills[fills["symbol"] == "H"], "day", "quantity", "price", "fee")[1:] == [(5, -100, 30, 3)]
    assert {(2, "H", "no open"), (2, "H", "stale price")} <= set(
        rows(results.notices.dropna(), "day", "symbol", "kind")
    )


def test_a_renamed_asset_keeps_its_history_and_a_reused_symbol_starts_afresh():
    data = market(
        {"ABC": [50, 50, None, 5, 5], "XYZ": [None, None, 50, 50, 50]}, [(2, "ABC", "rename", {"other": "XYZ"})]
    )
    results = play(data, {0: {"ABC": 1}}, cash=500.5)
    assert (len(results.fills), held(results), last(results)) == (1, {"XYZ": 10}, 500)
    assert results.fills["asset"][0] == results.positions["asset"][0]
    prices = list(nextopen.Replay(data, "equal"))[-1].market.prices(5)
    assert prices["XYZ"].tolist() == [50] * 5
    assert prices["ABC"].isna().tolist() == [True, True, True, False, False]
    assert rows(results.symbols.fillna(""), "symbol", "start", "end") == [
        ("ABC", date(0), date(2)), ("XYZ", date(2), ""), ("ABC", date(3), ""),
    ]  # fmt: skip


def test_a_stock_that_leaves_the_index_is_sold_at_the_open_even_if_the_agent_holds():
    prices = {"A": [100, 100, 100, 90, 90], "B": [100] * 5, "C": [100] * 5, "D": [100] * 5}
    data = market(prices, members=[("A", 0, 3), ("B", 0, None), ("C", 0, None), ("D", 4, None)])
    results = play(data, {0: dict.fromkeys("ABC", 1 / 3)}, cash=3003)
    assert rows(results.fills, "day", "symbol", "quantity", "reason")[3:] == [(3, "A", -10, "index exit")]
    assert rows(results.equity, "equity", "cash")[1:4] == [(3000, 0), (3000, 0), (2899.1, 899.1)]


def test_overlapping_spells_are_refused_naming_both_rows():
    data = market({"A": [1] * 5, "B": [1] * 5}, members=[("A", 0, 200), ("A", 40, 100), ("B", 0, 200)])
    with pytest.raises(nextopen.DataError, match=r"members, row 3: .*A.* overlaps row 2"):
        nextopen.replay(data, "equal")


def test_full_investment_leaves_room_for_the_fees():
    results = play(market({"A": [100, 100], "B": [50, 50]}), {0: {"A": 0.6, "B": 0.4}}, cash=100_000)
    assert (held(results), last(results, "fees"), last(results, "cash")) == ({"A": 599, "B": 799}, 99.85, 50.15)


@pytest.mark.parametrize("size_at", ["open", "close"])
def test_an_overnight_gap_shrinks_the_order_rather_than_dropping_it(size_at):
    results = play(market({"A": [100, 110]}), {0: {"A": 1}}, cash=10_000, size_at=size_at)
    assert (rows(results.fills, "quantity", "fee"), last(results, "cash")) == ([(90, 9.9)], 90.1)


@pytest.mark.parametrize("sold", ["ZZZ", "A"])
def test_sells_fund_buys_whatever_their_order(sold):
    data = market({sold: [100] * 3, "AAA": [10] * 3, "BBB": [10] * 3})
    results = play(data, {0: {sold: 1}, 1: {"BBB": 0.5, "AAA": 0.5}}, cash=10_010)
    assert (held(results), last(results, "fees"), last(results, "cash")) == ({"AAA": 499, "BBB": 499}, 19.98, 0.02)


def test_fees_are_charged_on_each_side():
    assert last(play(market({"A": [100] * 3}), {0: {"A": 1}, 1: {}}, cash=10_010)) == 9990
    flip = play(market({"A": [50] * 3}), {0: {"A": 0.501}, 1: {"A": -0.501}}, cash=10_005)
    assert rows(flip.fills, "quantity", "fee") == [(100, 5), (-200, 10)]


@pytest.mark.parametrize("close", [100, 200])
def test_the_close_does_not_reach_back_into_the_open(close):
    results = play(market({"A": [100, (100, close)]}, volume=close), {0: {"A": 1}}, cash=10_010)
    assert (rows(results.fills, "quantity", "price", "fee"), last(results, "cash")) == ([(100, 100, 10)], 0)


@pytest.mark.parametrize("ruinous_day", [(100, 250), (250, 250)])
def test_a_bankrupt_account_stops_and_never_recovers(ruinous_day):
    data = market({"A": [100, 100, ruinous_day, 90]})
    results = nextopen.replay(data, [Script(plan={0: {"A": -1.002}}), "equal"], cash=1000, whole_shares=True)
    assert results.wealth.iloc[:, 0].dropna().tolist() == [1000, 999, -501]
    assert results.summary["status"].tolist() == ["insolvent", "finished"]
