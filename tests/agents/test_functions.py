"""Plain functions as agents, skipping days, and the rules that size a portfolio or choose a speed."""

import dataclasses

import numpy as np
import pandas as pd
import pytest
from agent_tools import factor_returns, market_of, run, signal, targets

import nextopen
from nextopen import Agent, AgentError, Only
from nextopen.agents import Dwp, MinVariance, build_agent, with_parameters

MARKET = nextopen.load_market(nextopen.synthetic(12, 130, seed=3))
ASKED = []


def best(day, top: int = 2):
    ASKED.append(day.history)
    return dict.fromkeys(day.returns(1).iloc[0].nlargest(top).index, 1 / top)


def sometimes(day):
    return best(day) if day.history < 30 or day.history % 4 == 0 else None


def partly(day):
    return best(day) if day.history < 30 else Only({day.symbols[day.history % 7]: day.history % 3 / 10})


def random(day):
    return day.rng.dirichlet(np.ones(len(day.symbols)))


def chatty(day):
    day.log("day", day.history)
    return best(day)


def wary(day):
    return best(day) if day.history < 30 or day.weights.max() > 0.5 else None


def self_skipping(day):
    return sometimes(day) if day.rebalancing else None


def assert_same(one, other):
    for view in ("equity", "fills", "signals"):
        pd.testing.assert_frame_equal(getattr(one, view), getattr(other, view), check_exact=True)


@pytest.mark.parametrize("rules", [{"rebalance": "monthly"}, {"rebalance": 7, "speed": 0.5, "stop_loss": 0.03}])
@pytest.mark.parametrize("function", [best, sometimes, partly, random, chatty, wary, self_skipping])
def test_a_function_gives_what_a_class_that_is_asked_daily_does(function, rules):
    daily = type(function.__name__, (Agent,), {"on_close": lambda self, day: function(day)})
    skipping = with_parameters(build_agent(function), **rules)
    assert_same(nextopen.replay(MARKET, skipping, debug=True), nextopen.replay(MARKET, daily(**rules)))


def test_a_function_is_asked_only_on_the_days_that_are_traded():
    ASKED.clear()
    nextopen.replay(MARKET, with_parameters(build_agent(best), rebalance=50))
    assert ASKED == [0, 50, 100]


@pytest.mark.parametrize(("base", "parameters"), [(Dwp, {}), (MinVariance, {"window": 20})])
def test_a_built_in_agent_skips_days_and_its_subclass_does_not(base, parameters, monkeypatch):
    asked, on_close = [], base.on_close
    monkeypatch.setattr(base, "on_close", lambda self, day: asked.append(type(self)) or on_close(self, day))
    mine = type("Mine", (base,), {})
    assert_same(*(nextopen.replay(MARKET, {"run": cls(rebalance="monthly", **parameters)}) for cls in (base, mine)))
    assert asked.count(base) <= 7 and asked.count(mine) >= 110


@pytest.mark.parametrize("rebalance", ["daily", "weekly", "monthly", 9])
def test_rebalancing_says_whether_the_answer_is_traded(rebalance):
    class Asking(Agent):
        def on_close(self, day):
            day.log("due", day.rebalancing)
            return random(day)

    results = run(MARKET, Asking(rebalance=rebalance))
    due = signal(results, "due")
    assert due.index[due == 1].tolist() == targets(results).index.tolist()


def test_a_function_in_a_file_takes_parameters_and_goes_to_other_processes(tmp_path):
    (tmp_path / "mine.py").write_text(
        "def helper(values): return values\ndef first(day, count: int, weight=0.1):\n"
        "    return helper(dict.fromkeys(day.symbols[:count], weight))\n"
    )
    agent = build_agent(f"{tmp_path}/mine.py:count=2,weight=0.25,stop_loss=0.5")
    assert repr(agent) == "first:count=2,weight=0.25,stop_loss=0.5"
    with pytest.raises(AgentError, match="count='two'"):
        build_agent(f"{tmp_path}/mine.py:first:count=two")
    swept = nextopen.sweep(MARKET, agent, {"count": [1, 2]}, jobs=2).results().wealth
    assert swept.iloc[-1].tolist().count(nextopen.replay(MARKET, agent).wealth.iloc[-1, 0]) == 1
    with pytest.raises(AgentError, match="must take the day"):
        build_agent(lambda: None)


def test_target_volatility_by_hand_and_without_borrowing_unless_allowed():
    returns = np.tile([[0.01, 0.03], [-0.01, -0.03]], (15, 1))
    volatility = 0.02 * (20 / 19) ** 0.5 * 252**0.5
    first = targets(run(market_of(returns), "equal:target_volatility=0.1")).iloc[0]
    assert (str(first.name.date()), first.tolist()) == ("2024-01-29", pytest.approx([0.05 / volatility] * 2))
    capped = run(market_of(returns), "equal:target_volatility=0.5")
    assert targets(capped).iloc[0].tolist() == pytest.approx([0.5, 0.5])
    assert capped.notices["kind"].tolist().count("volatility") == 1
    levered = targets(run(market_of(returns), "equal:target_volatility=0.5,max_gross=2")).iloc[0]
    assert levered.sum() == pytest.approx(0.5 / volatility)


@pytest.mark.parametrize("agent", ["equal", "hold"])
def test_target_volatility_follows_a_change_of_regime(agent):
    returns = factor_returns(900, 5) * np.repeat([1, 3], 450)[:, None]
    earned = run(market_of(returns), f"{agent}:target_volatility=0.08").returns.iloc[:, 0]
    assert [earned[part].std() * 252**0.5 for part in (slice(80, 450), slice(520, None))] == pytest.approx(
        [0.08] * 2, rel=0.1
    )


def reversal(day):
    return np.eye(2)[np.nan_to_num(day.returns_array(1)[0]).argmin()]


@pytest.mark.parametrize(("cost_bps", "speed"), [(0, 1), (300, 0.003)])
def test_auto_starts_slowest_and_follows_the_speed_that_has_paid(cost_bps, speed):
    bounce = market_of(np.tile([[0.01, -0.01], [-0.01, 0.01]], (45, 1)))
    agent = with_parameters(build_agent(reversal), speed="auto")
    results = run(bounce, agent, cost_bps=cost_bps)
    assert signal(results, "speed").tolist() == [0.003, speed, speed, speed, speed]
    fixed = run(bounce, with_parameters(agent, speed=0.003), cost_bps=cost_bps)
    assert results.wealth.iloc[:24, 0].tolist() == fixed.wealth.iloc[:24, 0].tolist()


def test_a_callable_dataclass_is_an_agent_too():
    @dataclasses.dataclass
    class Always:
        symbol: str

        def __call__(self, day):
            return {self.symbol: 1}

    results = nextopen.replay(nextopen.synthetic(3, 5), Always("AAB"))
    assert set(results.fills["symbol"]) == {"AAB"}
