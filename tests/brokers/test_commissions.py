"""Per-share and minimum fees, and market impact."""

from dataclasses import replace

import numpy as np
import pytest
from markets import date, market, play, rows
from own_broker import FlatFeeBroker

import nextopen
from nextopen import NextopenError

FLAT = market({"A": [100] * 4, "B": [50] * 4})
SWINGING = [100, 102, 100.98, (100, 100), (100, 100)]  # Its first two returns are 2% and -1%.
VOLATILITY = 0.03 / 2**0.5


@pytest.mark.parametrize(
    ("costs", "shares", "fee"),
    [
        ({"cost_bps": 0, "min_fee": 5}, 99.95, 5),
        ({"cost_bps": 10, "min_fee": 5}, 10_000 / 100.1, 1000 / 100.1),
        ({"cost_bps": 10, "fee_per_share": 0.15, "min_fee": 5}, 10_000 / 100.25, 2500 / 100.25),
        ({"cost_bps": 10, "fee_per_share": 0.15, "min_fee": 30}, 99.7, 30),
        ({"cost_bps": 0, "min_fee": 5, "whole_shares": True}, 99, 5),
    ],
)
@pytest.mark.parametrize("size_at", ["open", "close"])
def test_a_fee_is_the_larger_of_the_minimum_and_the_rest(costs, shares, fee, size_at):
    results = play(FLAT, {0: {"A": 1}}, cash=10_000, size_at=size_at, **costs)
    assert results.fills[["quantity", "fee"]].to_numpy().tolist() == [pytest.approx([shares, fee])]
    assert results.equity["equity"].iloc[-1] == pytest.approx(10_000 - fee)


def test_only_the_orders_that_are_made_count_in_the_sizing():
    plan = {0: {"A": 0.5, "B": 0.001}}
    results = play(FLAT, plan, cash=10_000, cost_bps=0, min_fee=10, min_trade=100)
    assert rows(results.fills, "symbol", "quantity", "fee") == [("A", 49.95, 10)]


def test_nothing_is_traded_just_to_pay_its_own_fee():
    data = market({"A": [100, 100, 99.995, 99.995]}, [(2, "A", "dividend", {"amount": 0.005})])
    results = play(data, {day: {"A": 1} for day in range(4)}, cash=10_001, cost_bps=0, min_fee=1)
    assert rows(results.fills, "day", "quantity") == [(1, 100)]
    assert results.equity["cash"].iloc[-1] == pytest.approx(0.5)


@pytest.mark.parametrize(("cash", "sales"), [(0, []), (5, [(1, -1, 5)])])
def test_a_sale_that_costs_more_than_it_brings_needs_the_cash_for_it(cash, sales):
    data = market({"A": [100] * 2, "B": [2] * 2}, members=[("A", 0, None)])
    results = play(data, {}, cash=cash, holdings={"A": 1, "B": 1}, min_fee=5)
    assert rows(results.fills, "day", "quantity", "fee") == sales
    assert rows(results.notices, "kind") == [("not sold",)] * (not sales)


@pytest.mark.parametrize("side", [1, -1])
def test_impact_follows_the_square_root_law(side):
    data = market({"A": SWINGING}, volume=40_000)
    move = 0.5 * VOLATILITY * (10_000 / 40_000) ** 0.5
    cash = 2_000_000 + 1_000_000 * move  # So that half of the equity after costs is 10,000 shares.
    results = play(data, {2: {"A": side * 0.5}}, cash=cash, cost_bps=0, impact=0.5)
    [(quantity, price)] = results.fills[["quantity", "price"]].to_numpy()
    assert (quantity, price) == pytest.approx((side * 10_000, 100 * (1 + side * move)), rel=1e-8)
    assert results.equity["slippage"].sum() == pytest.approx(1_000_000 * move)


def test_impact_never_takes_more_than_half_of_the_price():
    results = play(market({"A": SWINGING}, volume=1), {2: {"A": 1}}, cash=1.5e6, cost_bps=0, impact=1)
    assert rows(results.fills, "quantity", "price") == [(10_000, 150)]


def test_impact_says_when_it_cannot_be_known():
    results = play(market({"A": SWINGING}, volume=100), {0: {"A": 1}}, impact=1)
    assert (rows(results.fills, "price"), rows(results.notices, "day", "kind")) == ([(102,)], [(1, "no impact")])
    with pytest.raises(NextopenError, match="impact needs volumes"):
        play(FLAT, {}, impact=1)


class Random(nextopen.Agent):
    shorts: bool = False

    def on_close(self, day):
        weights = day.rng.dirichlet(np.ones(len(day.symbols)))
        return weights + self.shorts * np.diff(tilts := day.rng.normal(0, 0.05, len(weights)), append=tilts[0])


@pytest.mark.parametrize("seed", range(4))
def test_every_fill_pays_what_the_formulas_say_and_lands_on_its_target(seed):
    data = nextopen.synthetic(8, 60, seed, events=False)
    costs = {"cost_bps": 2, "slippage_bps": 3, "fee_per_share": 0.004, "min_fee": 7, "impact": 0.8}
    results = nextopen.replay(data, Random(shorts=seed % 2), start=data.bars.date.min() + 5, cash=3e5, **costs)
    history = nextopen.load_market(data).history()
    volatility, volume = history.returns.rolling(20, 2).std().shift(), history.volumes.rolling(20, 1).mean().shift()
    equity, held = results.equity.set_index("date"), results.holdings.set_index(["date", "symbol"])["quantity"]
    for day, fills in results.fills.groupby("date"):
        fills, opens = fills.set_index("symbol"), history.opens.loc[day]
        size, side = fills["quantity"].abs(), np.sign(fills["quantity"])
        move = 3e-4 + 0.8 * volatility.loc[day] * np.sqrt(size / volume.loc[day])
        np.testing.assert_allclose(fills["price"], (opens * (1 + side * move))[fills.index], rtol=1e-8)
        np.testing.assert_allclose(fills["fee"], np.maximum(7, size * (2e-4 * fills["price"] + 0.004)), rtol=1e-12)
        values = held[day] * opens
        if len(fills) == 8:  # No order was too small to make.
            weights = values / (values.sum() + equity["cash"][day])
            np.testing.assert_allclose(weights[fills.index], fills["weight"], atol=1e-9)
    assert len(results.fills) > 400 and (results.fills["fee"] == 7).any()


@pytest.mark.parametrize("seed", range(12))
def test_no_mix_of_costs_and_withdrawals_overdraws(seed):
    rng = np.random.default_rng(seed)
    options = {"whole_shares": True, "size_at": "close", "min_trade": 200, "volume_cap": 1e-4, "impact": 5}
    options |= {"fee_per_share": 0.05, "deposits": "-250/weekly"}
    chosen = {name: value for name, value in options.items() if rng.random() < 0.5}
    agent = Random(rebalance=["daily", "monthly"][seed % 2], band=0.02 * (seed % 3))
    results = nextopen.replay(nextopen.synthetic(12, 150, seed, turnover=1), agent, cash=9000, min_fee=2, **chosen)
    assert results.equity["cash"].min() > -1e-6 and len(results.fills) > 20


def test_shadows_pay_the_costs_by_size_if_they_pay_any():
    class Watcher(nextopen.Agent):
        pays: bool

        def shadows(self):
            return nextopen.agents.Shadows({"child": nextopen.agents.Hold()}, pay_costs=self.pays)

        def on_close(self, day):
            day.log("return", day.children["child"].last_return)

    for pays, expected in ((True, -0.02), (False, 0)):
        results = nextopen.replay(FLAT, Watcher(pays=pays), cash=1000, cost_bps=0, min_fee=10)
        assert results.signals["value"][1] == pytest.approx(expected)


def test_a_fit_says_which_costs_it_leaves_out():
    data = nextopen.synthetic(8, 80, events=False)
    fit = nextopen.fit(data, "dwp-grid:min_history=40", min_fee=1, impact=1)
    assert "Training leaves out min_fee and impact, and pays only cost_bps and slippage_bps." in fit.warnings
    assert "costs-left-out" in nextopen.replay(data, "dwp-grid:min_history=40", fee_per_share=0.01).runs["labels"][0]
    assert "costs-left-out" not in nextopen.fit(data, "dwp-grid:min_history=40").labels


@pytest.mark.parametrize(
    "setting",
    [{"min_fee": 1}, {"impact": 1}, {"deposits": "5/weekly"}, {"holdings": {"A": 1}}, {"cash_rate": "bill"}],
)
def test_a_broker_that_does_not_honour_a_setting_is_refused(setting):
    with pytest.raises(NextopenError, match=f"FlatFeeBroker does not implement .*{next(iter(setting))}"):
        play(FLAT, {}, broker=FlatFeeBroker, **setting)


def test_a_subclass_that_rebuilds_the_events_still_honours_everything():
    class Dearer(nextopen.SimulatedBroker):
        def at_open(self, opening):
            super().at_open(replace(opening, prices=opening.prices * 2))

    results = play(FLAT, {0: {"A": 1}}, broker=Dearer, cash=1000, cost_bps=0, min_fee=10, deposits={date(1): 1010})
    assert rows(results.fills, "quantity", "fee") == [(10, 10)]
