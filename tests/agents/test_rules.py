import copy

import numpy as np
import pytest
from agent_tools import Script, days_of, factor_returns, market_of, run, targets

import nextopen
from nextopen.agents import Agent, Equal, with_parameters
from nextopen.agents.limits import cap_weights, drop_shorts, limit_gross, limit_weight
from nextopen.agents.rules import Rules, trade_outside_band
from nextopen.market.dataset import MemberTable, Text
from nextopen.market.synthetic import synthetic
from nextopen.support.errors import AgentError


def flat(days, assets, **tables):
    return market_of(np.zeros((days, assets)), **tables)


@pytest.mark.parametrize(
    ("rules", "answer", "expected"),
    [
        ({"long_only": True}, [1.2, 0.4, -0.8], [0.6, 0.2, 0]),
        ({"max_weight": 0.4}, [0.7, 0.2, 0.1], [0.4, 0.4, 0.2]),
        ({"max_weight": 0.35}, [0.6, 0.3, 0.1], [0.35, 0.35, 0.3]),  # the excess takes the second over the cap
        ({"max_weight": 0.3}, [0.9, 0.1, 0], [0.3, 0.3, 0]),  # no room: the rest is cash
        ({"max_weight": 0.7}, [2, 1, -2], [0.7, 0.7, -0.4]),
        ({"max_gross": 2}, [2, 1, -2], [1, 0.5, -0.5]),
        ({"max_gross": 0.6}, [2, 1, -2], [0.4, 0.2, 0]),
        ({"max_gross": 0.5}, [-1, -1, 1], [-0.25, -0.25, 0]),
        ({"max_gross": 1}, [1, 1, -2], [0.25, 0.25, -0.5]),
        ({"long_only": True, "max_weight": 0.6, "max_gross": 0.5}, [3, 1, -3], [0.3, 0.2, 0]),
    ],
)
def test_worked_limits(rules, answer, expected):
    ordered = targets(run(flat(1, 3), Script(usual=answer, **rules)))
    assert ordered.reindex(columns=["S000", "S001", "S002"], fill_value=0).iloc[0].tolist() == pytest.approx(expected)


def test_long_only_says_when_nothing_is_left():
    results = run(flat(5, 3), Script(usual=[0.1, 0.2, -0.3], long_only=True))
    assert results.fills.empty
    assert results.notices["kind"].tolist() == ["long only"]


@pytest.mark.parametrize("seed", range(40))
def test_limits_hold_keep_signs_and_order_and_change_nothing_twice(seed):
    rng = np.random.default_rng(seed)
    weights = rng.normal(rng.normal(0, 0.2), 0.3, rng.integers(1, 30)) * (rng.random() < 0.95)
    weights.flags.writeable = False
    cap, gross, net = rng.uniform(0.02, 0.5), rng.uniform(0.2, 4), weights.sum()
    room = cap * (np.sign(weights) == np.sign(net)).sum()
    for limit, holds, kept in [
        (drop_shorts, lambda w: w.min() >= 0, max(net, 0)),
        (lambda w: limit_weight(w, cap), lambda w: np.abs(w).max() <= cap, np.clip(net, -room, room)),
        (lambda w: limit_gross(w, gross), lambda w: np.abs(w).sum() <= gross + 1e-12, np.clip(net, -gross, gross)),
    ]:
        limited = limit(weights)
        assert holds(limited)
        assert limited.sum() == pytest.approx(kept, abs=1e-12)
        assert (limited * weights >= 0).all()
        assert (np.diff(limited[np.argsort(weights)]) >= -1e-15).all()
        assert limit(limited) == pytest.approx(limited, abs=1e-12)


def test_the_cap_copes_with_tiny_weights():
    assert cap_weights(np.array([1.0, 3e-310, 1e-310]), 0.6) == pytest.approx([0.6, 0.3, 0.1])


def test_speed_starts_invested_and_then_moves_part_of_the_way():
    agent = Script(answers={0: [0, 0], 1: [1, 0]}, usual=[0, 1], speed=0.25)
    assert targets(run(flat(4, 2), agent))["S000"].tolist() == pytest.approx([1, 0.75, 0.75**2, 0.75**3])


def test_speed_moves_from_the_drifted_weights_and_a_limit_still_holds():
    market = market_of([[0.5, 0.0]])  # to 0.6 and 0.4
    assert targets(run(market, Equal(speed=0.1))).iloc[1].tolist() == pytest.approx([0.59, 0.41])
    assert targets(run(market, Equal(speed=0.1, max_weight=0.55))).iloc[1].tolist() == pytest.approx([0.55, 0.45])


def test_an_answer_given_once_is_reached_and_then_held():
    results = run(flat(30, 2), Script(answers={0: [1, 0], 1: [0, 1]}, speed=0.5))
    assert targets(results)["S000"].tolist() == pytest.approx([*(0.5**step for step in range(8)), 0])
    market = market_of(factor_returns(30, 4))
    assert run(market, "hold:speed=0.1").wealth.to_numpy().tolist() == run(market, "hold").wealth.to_numpy().tolist()


@pytest.mark.parametrize("rules", [{"speed": 0.01}, {"band": 0.9}, {"rebalance": "monthly"}])
def test_leavers_are_sold_in_full(rules):
    spells = np.array([["2024-01-01", "2024-01-01"], ["2024-01-04", "NaT"]], "datetime64[D]")
    results = run(flat(6, 2, members=MemberTable(Text.of(["S000", "S001"]), *spells)), Equal(**rules))
    fills = results.fills[results.fills["symbol"] == "S000"]
    assert days_of(fills["date"]) == ["01-02", "01-04"]
    assert fills["quantity"].sum() == 0


@pytest.mark.parametrize(
    ("rebalance", "days"),
    [
        ("weekly", ["01-03", "01-08", "01-15", "01-22", "01-29", "02-05"]),
        ("monthly", ["01-03", "02-01"]),
        (10, ["01-03", "01-17", "01-31"]),
    ],
)
def test_rebalancing_days(rebalance, days):
    results = run(market_of(factor_returns(27, 2)), Equal(rebalance=rebalance), start="2024-01-03")
    assert days_of(results.targets["date"]) == days


def test_an_answer_waits_for_the_next_rebalancing_and_follows_its_assets():
    spells = np.array([["2024-01-01"] * 3, ["2024-01-05", "NaT", "NaT"]], "datetime64[D]")
    market = flat(20, 3, members=MemberTable(Text.of(["S000", "S001", "S002"]), *spells))
    answers = {0: {"S001": 1}, 1: {"S002": 1}, 2: {"S000": 0.5, "S001": 0.2, "S002": 0.3}, 12: {"S002": 1}}
    ordered = targets(run(market, Script(answers=answers, rebalance="weekly")))
    assert days_of(ordered.index) == ["01-01", "01-08", "01-17"]  # nothing was waiting on the 15th
    assert ordered.iloc[1].to_dict() == pytest.approx({"S001": 0.2, "S002": 0.3})


def test_no_trade_inside_the_band():
    answers = {0: [0.5, 0.3, 0.2], 1: [0.49, 0.31, 0.2], 2: [0.51, 0.2, 0.29], 3: [0.49, 0.3, 0.21]}
    fills = run(flat(4, 3), Script(answers=answers, band=0.02)).fills
    later = [(str(fill.date)[5:10], fill.symbol, round(fill.quantity)) for fill in fills.iloc[3:].itertuples()]
    # The last purchase is cut to the cash there is.
    assert later == [("01-04", "S001", -1000), ("01-04", "S002", 900), ("01-05", "S001", 900), ("01-05", "S002", -800)]


def test_the_band_is_measured_to_the_target_and_not_to_the_step():
    agent = Script(answers={0: [1, 0]}, usual=[0, 1], speed=0.01, band=0.05)
    assert targets(run(flat(1, 2), agent)).iloc[1].tolist() == pytest.approx([0.99, 0.01])


def test_cash_has_a_band_too():
    held, target = np.array([0.22, 0.23, 0.24, 0.25]), np.full(4, 0.25)
    assert trade_outside_band(held, target, target, 0.07) is None
    np.testing.assert_array_equal(trade_outside_band(held, target, target, 0.04), [0.25, 0.25, np.nan, np.nan])
    np.testing.assert_array_equal(trade_outside_band(target, held, held, 0.04), [0.22, 0.23, np.nan, np.nan])


@pytest.mark.parametrize("rules", [{"band": 0.002}, {"band": 0.05}, {"band": 0.005, "rebalance": 3}])
def test_a_band_neither_borrows_nor_lets_cash_pile_up(rules):
    equity = run(synthetic(30, 500, seed=2, turnover=0.5), Equal(**rules), cost_bps=10).equity.iloc[1:]
    cash = equity["cash"] / equity["equity"]
    assert cash.min() > -1e-9
    assert cash.mean() < rules["band"] + 0.01


class Random(Agent):
    def on_close(self, day):
        return day.rng.normal(0.05, 0.1, len(day.symbols)) if day.rng.random() < 0.3 else None


def test_rules_go_on_from_their_state_alone(monkeypatch):
    market = nextopen.load_market(synthetic(15, 150, seed=4, turnover=1.0))
    agent = Random(speed=0.5, band=0.01, rebalance=4, max_gross=1.2)
    expected = run(market, agent).wealth
    apply = Rules.apply

    def restarted(self, *arguments):
        fresh = Rules(agent)
        fresh.state = self.state = copy.deepcopy(self.state)
        return apply(fresh, *arguments)

    monkeypatch.setattr(Rules, "apply", restarted)
    assert run(market, agent).wealth.equals(expected)
    assert expected.iloc[:, 0].nunique() > 100


def test_rules_compose_in_python_and_as_class_defaults():
    class Slow(Equal):
        speed = 0.5

    class Wrong(Equal):
        speed = 5

    assert Rules.of(Equal()) is None
    assert Rules.of(Slow()).speed == Rules.of(with_parameters(Equal(), speed=0.5)).speed == 0.5
    with pytest.raises(AgentError, match="speed=5"):
        Rules.of(Wrong())
