"""The long-short map."""

import numpy as np
import pytest
from learned_tools import QUICK, small_is_good, wealth
from scipy import stats

import nextopen
from nextopen import AgentError, fit
from nextopen.agents import GP, build_agent
from nextopen.agents.learned.fit_format import Exposure
from nextopen.agents.learned.grid import map_weights


@pytest.fixture(scope="module")
def planted():
    return nextopen.load_market(nextopen.synthetic(100, 1000, events=False, effect=small_is_good))


def test_weights_by_hand():
    log_map, cells = np.array([0.0, 1.0, 5.0]), np.array([0, 1, 1, 2, 2, 0])  # The mean over the assets is 2.
    neutral = np.array([-2, -1, -1, 3, 3, -2]) / 6
    assert map_weights(log_map, cells, Exposure(gross=2, net=0)) == pytest.approx(neutral)
    assert map_weights(7 * log_map - 1, cells, Exposure(gross=2, net=0)) == pytest.approx(neutral)
    assert map_weights(log_map, cells, Exposure(gross=1.6, net=1)) == pytest.approx(
        neutral * [0.3, 0.3, 0.3, 1.3, 1.3, 0.3]
    )
    assert not map_weights(np.array([0.1]), np.zeros(3, int), Exposure(gross=2, net=0)).any()


def test_it_finds_a_planted_effect_with_no_market_beta_and_its_file_trades_the_same(planted, tmp_path):
    agent, end = GP(long_short=True, gross=2, cells=6, chains=8, draws=30, min_ess=100), planted.dates[520]
    found = fit(planted, agent, end=end, borrow_fee=0.02)
    assert (found.objective, found.converged, found.borrow_fee) == ("sharpe", True, 0.02)
    assert np.corrcoef(found.map.log_map, -np.arange(6))[0, 1] > 0.9
    assert list(found.figures()) == ["Learned map of cap"] and "gross exposure 2, net 0" in str(found)

    agents = {"trained": agent, "loaded": GP(file=found.save(tmp_path / "map.json")), "market": "market"}
    results = nextopen.replay(planted, agents, start=end, borrow_fee=0.02, targets=True)
    assert results.wealth["trained"].tolist() == results.wealth["loaded"].tolist()
    weights = results.targets.query("run == 'trained'").groupby("date")["weight"]
    assert weights.sum().to_numpy() == pytest.approx(0, abs=1e-12)
    assert weights.apply(lambda day: day.abs().sum()).to_numpy() == pytest.approx(2)
    in_sample = wealth(planted, GP(file=tmp_path / "map.json", in_sample=True), end=end, borrow_fee=0.02)[-1]
    assert (1 + found.yearly_return) ** ((found.end - found.start).days / 365.25) == pytest.approx(in_sample, rel=1e-3)
    line = stats.linregress(results.returns["market"], results.returns["trained"])
    assert abs(line.slope) < 0.1 and line.intercept > 4 * line.intercept_stderr


def test_it_has_no_edge_where_none_is_planted():
    inside, outside = [], []
    for seed in range(12):
        data = nextopen.load_market(nextopen.synthetic(20, 400, seed, events=False))
        agent = GP(**QUICK | {"cells": 6}, long_short=True)
        results = nextopen.replay(data, agent, start=data.dates[200], cost_bps=0, keep="equity")
        inside.append(nextopen.Fit.from_json(results.fits["fit"][0]).reached)
        outside.append(results.summary["sharpe"].item())
    assert np.mean(inside) > 3 * stats.sem(inside)  # It does fit the noise.
    assert abs(np.mean(outside)) < 2.5 * stats.sem(outside)


def test_without_a_fit_it_holds_cash(planted):
    agent = GP(**QUICK, long_short=True, objective=lambda ours, theirs: -1.0, target_mean=1, years=0.2)
    results = nextopen.replay(planted, agent, start=planted.dates[-5])
    assert results.fills.empty and "no-fit" in results.runs["labels"][0]


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ("gross=2", "need long_short=true"),
        ("long_short=true,net=1", "between -gross and gross"),
        ("long_short=true,long_only=true", "contradict"),
        ("long_short=true,k0_prior=1+1", "no effect"),
        ("half_life=100", "needs update=monthly"),
        ("update=monthly,objective=numpy:dot,target_mean=1", "needs half_life=none"),
    ],
)
def test_parameters_that_do_not_go_together(parameters, message):
    with pytest.raises(AgentError, match=message):
        build_agent(f"gp:{parameters}")
