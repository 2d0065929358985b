"""Deposits, withdrawals, opening holdings and rates, and the returns that they must not distort."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from markets import date, market, play, rows
from scipy.optimize import brentq

import nextopen
from nextopen import NextopenError
from nextopen.market.dataset import SeriesTable

FLAT = market({"A": [100] * 5, "B": [50] * 5})
FREE = {"cash": 1000, "cost_bps": 0}


def column(results, name):
    return results.equity[name].round(6).tolist()


def test_a_deposit_is_no_gain_and_misses_the_night_before_it():
    data = market({"A": [100, 100, (110, 121), 121]})
    results = play(data, {0: {"A": 1}, 1: {"A": 1}}, deposits={date(2): 2200}, **FREE)
    assert rows(results.fills, "day", "quantity") == [(1, 10), (2, 20)]
    assert (column(results, "equity"), column(results, "deposit")) == ([1000, 1000, 3630, 3630], [0, 0, 2200, 0])
    assert column(results, "wealth") == results.wealth["run"].round(6).tolist() == [1000, 1000, 1210, 1210]
    assert results.returns["run"].tolist() == pytest.approx([0, 0.21, 0])
    assert results.summary["total_return"]["run"] == pytest.approx(0.21)
    assert results.sql("SELECT deposit, wealth FROM equity").round(6).to_numpy().tolist()[2] == [2200, 1210]


def test_new_cash_waits_for_the_next_target():
    results = play(FLAT, {0: {"A": 1}, 3: {"A": 1}}, deposits={date(2): 500}, **FREE)
    assert rows(results.fills, "day", "quantity") == [(1, 10), (4, 5)]
    assert "500.00 stayed in cash" in play(FLAT, {0: {"A": 1}}, deposits={date(2): 500}, **FREE).remarks[-1]


@pytest.mark.parametrize("size_at", ["open", "close"])
def test_a_withdrawal_takes_the_cash_first_and_then_sells_in_proportion(size_at):
    results = play(FLAT, {0: {"A": 0.6, "B": 0.2}}, deposits={date(2): -150, date(3): -250}, size_at=size_at, **FREE)
    assert rows(results.fills, "day", "symbol", "quantity", "reason")[2:] == [
        (3, "A", -1.5, "withdrawal"),
        (3, "B", -1, "withdrawal"),
    ]
    assert (column(results, "cash"), set(column(results, "wealth"))) == ([1000, 200, 50, 0, 0], {1000})
    assert results.notices.empty


@pytest.mark.parametrize(
    ("weights", "sales"), [({"A": 1.3, "B": -0.3}, [-6.5, 3]), ({"A": 1.5}, [-7.5]), ({"A": 1, "B": -1}, [])]
)
def test_forced_sales_keep_the_leverage(weights, sales):
    results = play(FLAT, {0: weights}, deposits={date(2): -500}, **FREE)
    assert results.fills.query("reason == 'withdrawal'")["quantity"].tolist() == pytest.approx(sales)


def test_a_withdrawal_pays_for_its_sales_and_whole_shares_round_them_up():
    settings = {"cash": 0, "holdings": {"A": 10}, "deposits": {date(1): -295}, "min_fee": 5}
    assert rows(play(FLAT, {}, **settings).fills, "quantity", "fee") == [(-3, 5)]
    results = play(FLAT, {}, **settings | {"min_fee": 6, "whole_shares": True})
    assert (rows(results.fills, "quantity"), column(results, "cash")[-1]) == ([(-4,)], 99)
    assert column(results, "wealth")[-1] == 994


def test_a_target_or_a_sale_that_covers_a_withdrawal_forces_nothing():
    plan = {0: {"A": 0.5, "B": 0.5}, 1: nextopen.Only({"B": 0}), 2: {"A": 0.5}}
    results = play(FLAT, plan, deposits={date(2): -400, date(3): -200}, **FREE)
    assert rows(results.fills, "day", "quantity", "reason")[2:] == [(2, -10, "rebalance"), (3, -3, "rebalance")]


def test_what_cannot_be_raised_waits():
    data = market({"A": [100, 100, None, 100], "B": [50] * 4})
    results = play(data, {0: {"A": 0.8, "B": 0.2}}, deposits={date(2): -500}, **FREE)
    assert (column(results, "deposit"), min(column(results, "cash"))) == ([0, 0, -200, -300], 0)
    assert "300.00 of a withdrawal could not be raised" in results.notices["detail"][0]


def test_a_withdrawal_of_more_than_there_is_ends_the_account_without_a_loss():
    data = market({"A": [100, 100, (120, 60), 60]})
    results = play(data, {}, cash=0, holdings={"A": 10}, deposits={date(2): -5000})
    assert (column(results, "deposit"), column(results, "wealth")) == ([0, 0, -1198.8], [1000, 1000, 1198.8])
    assert results.remarks[0] == f"Insolvent: a withdrawal took all that was left on {date(2)}."
    assert results.attribution("symbol")["contribution"].tolist() == pytest.approx([0.1988])


def test_a_deposit_does_not_hide_ruin():
    results = play(market({"A": [100, 100, 250, 100]}), {0: {"A": -1}}, deposits={date(2): 5000}, **FREE)
    assert (column(results, "equity"), results.summary["yearly_return"]["run"]) == ([1000, 1000, -500], -1)


@pytest.mark.parametrize(
    ("schedule", "dates"),
    [
        ("5/monthly", ["2024-02-01", "2024-03-01", "2024-04-01", "2024-05-01", "2024-06-03"]),
        (" 5.0 / Quarterly", ["2024-04-01"]),
        ("5/yearly", []),
        ("5/weekly", [date(day) for day in range(5, 115, 5)]),
    ],
)
def test_a_schedule_pays_on_the_first_trading_day_of_each_later_period(schedule, dates):
    equity = play(market({"A": [1] * 115}), {}, deposits=schedule).equity
    assert equity["date"][equity["deposit"] == 5].astype(str).tolist() == dates


def test_deposits_before_the_start_are_left_out_and_named():
    results = play(FLAT, {}, start=date(1), deposits={date(0): 7, date(1): 50, date(9): 9}, **FREE)
    assert set(column(results, "equity")) == set(column(results, "benchmark")) == {1050}
    assert rows(results.notices, "detail") == [("1 dated before the start are left out, 7.00 in all",)]
    assert "before the first day are left out" in results.remarks[0]


def test_opening_holdings_enter_at_the_first_close():
    data = market({"A": [(90, 100), 110, 55], "B": [50, 45, 45]}, [(2, "A", "split", {"ratio": "2"})])
    with nextopen.Replay(data, lambda day: None, holdings={"A": 10, "B": -4}, cash=200) as replay:
        [account] = replay.step().accounts.values()
        assert account.positions["entry_price"].to_dict() == {"A": 100, "B": 50}
        results = replay.run()
    assert (column(results, "equity"), column(results, "benchmark")[0]) == ([1000, 1120, 1120], 1000)
    assert rows(results.share_flows, "day", "kind", "quantity")[:2] == [(0, "opening", 10), (0, "opening", -4)]
    assert rows(results.pnl, "symbol", "pnl") == rows(results.trades, "symbol", "pnl") == [("A", 100), ("B", 20)]
    assert results.fills.empty and results.cash_flows.query("kind == 'deposit'")["amount"].sum() == 1000


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"holdings": {"a": 1}}, "the data has no 'a': did you mean A"),
        ({"holdings": {"L": 1}}, f"L has no price on the first day, {date(0)}: it is in the data from {date(1)}"),
        ({"holdings": {"A": -20}, "cash": 1000}, "come to -1,000.00"),
        ({"holdings": {"A": float("nan")}}, "nan is not a number"),
        ({"cash": 0}, "without holdings it must be at least 0.01"),
        ({"deposits": "500/fortnightly"}, "one of weekly, monthly, quarterly, yearly"),
        ({"deposits": "1,500/monthly"}, "a plain number"),
        ({"deposits": 500}, "as in 500/monthly"),
        ({"deposits": "none.csv"}, "deposits: cannot read none.csv"),
        ({"cash_rate": 4}, "such as 0.04"),
        ({"cash_rate": "4%"}, "neither a yearly fraction, such as 0.04, nor a series"),
    ],
)
def test_settings_that_cannot_be_right_are_refused(settings, message):
    with pytest.raises(NextopenError, match=message):
        play(market({"A": [100] * 3, "L": [None, 5, 5]}), {}, **settings)


def with_series(data, first=0, **series):
    days = range(first, first + len(next(iter(series.values()))))
    columns = {name: np.array(values, float) for name, values in series.items()}
    return replace(data, series=SeriesTable(np.array([date(day) for day in days], "M8[D]"), columns))


def test_a_nights_interest_is_at_the_rate_known_before_it():
    data = with_series(market({"A": [10] * 7}), 3, RF=[9, 9, 9], RF_yearly=[0.0365, 0.073, 0.73])
    earned = play(data, {}, start=date(3), cash_rate="RF", **FREE).equity["financing"]
    assert earned.tolist() == pytest.approx([0, 0.1, 1000.1 * 0.0006, 1000.70006 * 0.002])  # The second is a weekend's.
    paid = play(data, {3: {"A": 2}}, start=date(3), end=date(4), debt_rate="RF", **FREE).equity["financing"]
    assert paid.tolist() == pytest.approx([0, -0.1])


@pytest.mark.parametrize(
    ("first", "values", "message"),
    [
        (0, [0.5, 4.2], f"cash_rate=r: r is 4.2 on {date(1)}, so it is no yearly fraction"),
        (0, [0.01, -0.01] * 15, "keeps changing its sign"),
        (2, [0.04], f"r has no value until {date(2)}, and the run starts on {date(0)}"),
    ],
)
def test_a_series_that_cannot_be_the_rate_is_refused_by_name(first, values, message):
    with pytest.raises(NextopenError, match=message):
        play(with_series(market({"A": [10] * 30}), first, r=values), {}, cash_rate="r")


@pytest.mark.parametrize("rate", [0.04, "bill"])
def test_cash_has_no_sharpe_ratio_and_half_of_a_portfolio_has_that_of_the_whole(rate):
    def invested(share):
        return lambda day: np.full(len(day.symbols), share / len(day.symbols))

    data, agents = nextopen.synthetic(5, 500, events=False), {str(share): invested(share) for share in (0, 0.5, 1)}
    results = nextopen.replay(data, agents, cash_rate=rate, cost_bps=0, deposits="90000/monthly")
    for table in (results.summary, results.statistics()):
        assert np.isnan(table["sharpe"]["0"])
        assert table["sharpe"]["0.5"] == pytest.approx(table["sharpe"]["1"], abs=0.02)
    cash = results.returns["0"]
    excess = results.returns["1"] - cash
    assert results.summary["sharpe"]["1"] == pytest.approx(excess.mean() / excess.std() * 252**0.5)
    assert results.statistics(risk_free=0)["sharpe"]["0"] == pytest.approx(cash.mean() / cash.std() * 252**0.5)


def random_deposits(data, seed):
    rng = np.random.default_rng(seed)
    return {str(day): rng.choice([-5e4, 3e4, 5e6]) for day in rng.choice(np.unique(data.bars.date)[2:], 12, False)}


@pytest.mark.parametrize("seed", range(4))
def test_deposits_change_a_rebalanced_runs_returns_only_by_the_cost_of_investing_them(seed):
    data = nextopen.synthetic(12, 300, seed, events=False)
    deposits, agents = random_deposits(data, seed), ["equal", "dwp:p=-1"]
    plain, funded = (nextopen.replay(data, agents, cost_bps=0, deposits=own) for own in (None, deposits))
    np.testing.assert_allclose(funded.returns, plain.returns, atol=1e-11)
    same = plain.statistics().columns.drop(["final_equity", "turnover", "break_even_bps", "capacity", "over_volume"])
    pd.testing.assert_frame_equal(funded.statistics()[same], plain.statistics()[same], atol=1e-9)

    plain, funded = (nextopen.replay(data, "equal", deposits=own) for own in (None, deposits))
    equity = funded.equity.iloc[1:]
    moved = equity["deposit"].abs() * equity["turnover"] / equity["traded"]  # As a share of equity at the open.
    assert ((funded.returns - plain.returns).abs().to_numpy()[:, 0] <= 0.0011 * moved + 1e-11).all()


def test_the_money_weighted_return_is_the_internal_rate_of_return():
    data = nextopen.synthetic(6, 700, events=False)
    results = nextopen.replay(data, "equal", deposits=random_deposits(data, 1))
    equity, found = results.equity, results.summary["money_weighted"]["equal"]
    years = (equity["date"].iloc[-1] - equity["date"]).dt.days / 365.25
    flows = equity["deposit"].where(equity.index > 0, 1e6)
    assert found == pytest.approx(brentq(lambda r: flows @ (1 + r) ** years - equity["equity"].iloc[-1], -0.9, 9), 2e-3)
    assert f"The money-weighted return is {found:.2%} a year." in " ".join(results.remarks)
    dates = np.array(["2020-01-01", "2021-01-01", "2022-01-01"], "M8[D]")
    by_hand = nextopen.statistics.money_weighted_return(dates, np.array([100, 160, 176.0]), np.array([0, 50, 0.0]))
    assert by_hand == pytest.approx(0.1)


@pytest.mark.parametrize("by", ["side", "symbol"])
def test_contributions_sum_to_the_time_weighted_return(by):
    data = nextopen.synthetic(8, 200, events=False)
    plain, funded = (nextopen.replay(data, "equal", cost_bps=0, deposits=own) for own in (None, "200000/monthly"))
    found = funded.attribution(by)
    assert found["contribution"].sum() == pytest.approx(funded.summary["total_return"]["equal"])
    assert found["pnl"].sum() == pytest.approx(funded.pnl["pnl"].sum())
    ours, theirs = (results.attribution(by).set_index(by)["contribution"].sort_index() for results in (funded, plain))
    np.testing.assert_allclose(ours, theirs, atol=1e-3)


def test_what_agents_learn_from_is_time_weighted():
    def watching(day):
        day.log("wealth", day.wealth)

    assert play(FLAT, {}, deposits={date(2): 500}, **FREE).equity["equity"].iloc[-1] == 1500
    assert set(nextopen.replay(FLAT, watching, deposits={date(2): 500}, **FREE).signals["value"]) == {1000}
    data = nextopen.synthetic(6, 200, events=False)
    agents = ["thompson:agents=equal+market+entropy"]
    plain, funded = (nextopen.replay(data, agents, cost_bps=0, deposits=own) for own in (None, "900000/monthly"))
    np.testing.assert_allclose(funded.returns, plain.returns, atol=1e-11)


def test_the_decomposition_is_the_same_with_deposits():
    data = nextopen.synthetic(6, 100, events=False)
    plain, funded = (nextopen.decompose(data, "equal", cost_bps=0, deposits=own) for own in (None, "900000/monthly"))
    pd.testing.assert_frame_equal(funded, plain, atol=1e-10)


def test_at_its_capacity_a_run_loses_half_of_its_return_over_the_benchmark():
    data = nextopen.synthetic(8, 80, 3, events=False)
    history = nextopen.load_market(data).history()

    def foreseeing(day):
        ahead = history.returns.shift(-2).loc[str(day.date)].fillna(0)
        return (1 + 0.05 * np.sign(ahead - ahead.median())) / 8

    def measured(**settings):
        [row] = nextopen.replay(data, foreseeing, start=history.returns.index[25], **settings).statistics().iloc
        return row

    # It starts invested, as the cost of a first purchase would dwarf the rest in so short a run.
    def starting_with(equity):
        return {"holdings": equity / 8 / history.prices.iloc[25], "cash": 0, "cost_bps": 0}

    small = measured(**starting_with(1e6))
    large = measured(**starting_with(small["capacity"]), impact=1)
    assert large["active_return"] == pytest.approx(small["active_return"] / 2, rel=0.05)
    assert large["capacity"] == pytest.approx(small["capacity"], rel=0.05)
    assert measured(**starting_with(1e6), impact=2)["capacity"] == pytest.approx(small["capacity"] / 4, rel=0.05)
    assert np.isnan(measured(**starting_with(1e6), keep="equity")["capacity"])


def test_a_forced_sale_does_not_hide_deposits_that_were_never_invested():
    data = market({"A": [100] * 5, "B": [50] * 5}, members=[("A", 0, None), ("B", 0, 4)])
    results = play(data, {0: {"A": 0.5, "B": 0.5}}, cash=1000, deposits={date(2): 500})
    assert results.fills["reason"].tolist()[-1] == "index exit"
    assert "500.00 stayed in cash" in " ".join(results.remarks)


def test_an_account_too_small_for_whole_shares_is_told_so():
    data, half_each = market({"A": [600] * 5, "B": [50] * 5}), {0: {"A": 0.5, "B": 0.5}}
    assert "Only 50% of equity was invested" in " ".join(play(data, half_each, whole_shares=True, **FREE).remarks)
    assert "Only" not in " ".join(play(data, half_each, whole_shares=True, cash=1e6).remarks)


def test_interest_is_no_alpha_where_the_factors_have_no_rate():
    results = nextopen.replay(nextopen.synthetic(5, 200), lambda day: None, cash_rate=0.05)
    dates = results.returns.index
    factors = pd.DataFrame({"momentum": np.random.default_rng(0).normal(0, 0.01, len(dates))}, dates)
    [regression] = results.regress(factors).values()
    assert regression.alpha == pytest.approx(0, abs=1e-9)
