"""What a learned agent trains on, how it models the run's rules, and what it warns of."""

import datetime

import numpy as np
import pytest
from learned_tools import QUICK, last_view, small_is_good, trained_and_replayed, wealth
from markets import market

import nextopen
from nextopen import AgentError, fit
from nextopen.agents import GP, DwpGrid
from nextopen.agents.learned.features import Features
from nextopen.agents.learned.fit_format import Exposure
from nextopen.agents.learned.grid import cell_of, equal_count_edges
from nextopen.agents.learned.sampling.moves import Posterior
from nextopen.agents.learned.sampling.prior import Prior
from nextopen.agents.learned.sampling.reach import Reach
from nextopen.agents.learned.scoring.backtest import Backtest, Trading
from nextopen.agents.learned.scoring.data import read_training_data
from nextopen.agents.learned.scoring.objective import ObjectiveTarget

RULES = [
    {"rebalance": "monthly"},
    {"rebalance": "weekly", "speed": 0.3},
    {"rebalance": 7, "max_weight": 0.05},
    {"speed": 0.05},
    {"speed": 0.05, "max_weight": 0.05},
    {"speed": 0.5, "max_weight": 0.02},  # The cap leaves no room for all the money.
    {"exposure": Exposure(gross=2, net=0)},
    {"exposure": Exposure(gross=2, net=0), "max_weight": 0.07},
    {"exposure": Exposure(gross=1.6, net=1), "max_weight": 0.08, "speed": 0.2, "rebalance": 3},
]


@pytest.fixture(scope="module")
def plain():
    return nextopen.load_market(nextopen.synthetic(30, 300, seed=2, events=False, effect=small_is_good))


@pytest.fixture(scope="module")
def eventful():
    return nextopen.load_market(nextopen.synthetic(40, 600, seed=1))


@pytest.mark.parametrize("rules", RULES, ids=str)
def test_training_follows_the_broker_under_the_rules(plain, eventful, rules):
    trained, replayed, _ = trained_and_replayed(plain, ["cap", "momentum"], 4, 2, 299, borrow_fee=0.05, **rules)
    assert trained == pytest.approx(replayed, rel=2e-4)
    trained, replayed, years = trained_and_replayed(eventful, ["roa"], 6, 1, 599, borrow_fee=0.05, **rules)
    assert abs(np.log(trained / replayed)).max() < 0.003 * years


def test_training_follows_the_broker_under_the_rules_on_real_data(real_data):
    data = nextopen.load_market(real_data / "sp500")
    for rules in (RULES[0], RULES[3], RULES[-1]):
        trained, replayed, years = trained_and_replayed(data, ["cap", "roa"], 16, 2, 1500, borrow_fee=0.03, **rules)
        assert abs(np.log(trained / replayed)).max() < 0.0005 * years


@pytest.mark.parametrize("rules", [RULES[4], RULES[-1]], ids=str)
def test_a_map_scores_the_same_alone_as_among_others_under_the_rules(eventful, rules):
    data = read_training_data(last_view(eventful), Features(["roa"]), 300)
    backtest = Backtest(data, cell_of(data.values, [equal_count_edges(data.values, 6)]), Trading(cost=0.001, **rules))
    maps = np.random.default_rng(0).normal(0, 1, (40, 6)) * np.geomspace(0.01, 10, 40)[:, None]
    together = np.hstack(list(backtest.batches(maps)))
    for place in (0, 31, 39):
        assert backtest.returns(maps[place]) == pytest.approx(together[:, place], abs=1e-6)


def test_the_grid_scores_replays_under_the_agents_rules_against_equal_weights_under_them(plain):
    rules = "rebalance=monthly,speed=0.5"
    found = fit(plain, f"dwp-grid:p_min=-2,p_max=0,p_step=1,min_history=50,{rules}", cost_bps=100)
    expected = [wealth(plain, f"dwp:p={p},{rules}", cost_bps=100)[-1] for p in (-2, -1, 0)]
    assert found.curve.objective == pytest.approx(np.array(expected) - expected[-1], abs=2e-4)
    assert (found.rebalance, found.speed, found.rules()) == ("monthly", 0.5, rules)


def test_rules_that_training_leaves_out_or_did_not_know_are_named(plain, tmp_path):
    found = fit(plain, "dwp-grid:min_history=50,band=0.01,rebalance=weekly", end=plain.dates[-5])
    assert found.left_out == ["band"] and "rules-left-out" in found.labels
    spec = f"dwp-grid:file={found.save(tmp_path / 'p.json')}"
    results = nextopen.replay(plain, [spec, f"{spec},rebalance=weekly"], start=found.end)
    assert ["other-terms" in labels for labels in results.runs["labels"]] == [True, False]
    assert "trained for rebalance=weekly, and is traded with rebalance=daily" in " ".join(results.notices["detail"])


def test_thin_days_are_left_out_and_the_fit_says_which_were_used():
    """One stock of three doubles while it alone has a cap. All have one on days 10 to 14, and from day 30."""
    prices = {"A": np.geomspace(10, 20, 11).tolist() + [20] * 30, "B": [50] * 41, "C": [50] * 41}
    shares = [(day, "A", {"shares": 100}) for day in (0, 5, 20, 25)]
    shares += [(day, symbol, {"shares": 100}) for day in (10, 30) for symbol in prices]
    data, settings = market(prices, characteristics=shares), {"characteristic_days": 5, "cost_bps": 0}
    with pytest.raises(AgentError, match=r"needs 11 days .* at least 50% of the universe .* has cap, and there are 10"):
        fit(data, DwpGrid(min_history=11), **settings)
    found = fit(data, DwpGrid(min_history=10), **settings)
    day = datetime.date
    assert found.spans == [(day(2024, 1, 15), day(2024, 1, 22)), (day(2024, 2, 12), day(2024, 2, 19))]
    assert "2024-01-15 to 2024-01-22, 2024-02-12 to 2024-02-19: 10 days, 3 assets" in str(found)
    assert found.benchmark_return == pytest.approx(0, abs=1e-5)
    assert fit(data, DwpGrid(min_history=10, benchmark="A"), **settings).benchmark_return == 0
    assert fit(data, DwpGrid(min_history=10, min_coverage=0), **settings).benchmark_return > 1


def test_on_the_sp500_training_starts_when_half_have_a_cap_and_the_table_warns_of_the_edge(real_data):
    data = nextopen.load_market(real_data / "sp500")
    found = fit(data, "dwp-grid:min_history=200", end="2005-01-03")
    assert str(found.start).startswith("2004-02") and found.benchmark_return < 0.2
    remarks = "\n".join(nextopen.replay(data, ["equal", "dwp-grid"], start="2016-06-01", keep="equity").remarks)
    assert "dwp-grid: A fit's p is at the edge" in remarks and "in one asset" in remarks


def test_warnings_label_the_run_and_reach_its_remarks_and_report_even_from_a_child(plain, tmp_path):
    agents = {"edge": DwpGrid(min_history=50, p_min=-0.2), "hasty": GP(**QUICK), "equal": "equal"}
    agents["parent"] = nextopen.agents.Thompson(agents=[agents["hasty"], "equal"])
    results = nextopen.replay(plain, agents, start=plain.dates[-30])
    labels = {run: set(text.split(", ")) for run, text in zip(results.runs["run"], results.runs["labels"], strict=True)}
    assert labels["edge"] == {"synthetic", "p-at-edge"} and labels["equal"] == {"synthetic"}
    assert "not-converged" in labels["hasty"] & labels["parent"]
    page = results.report(tmp_path / "report.html").read_text("utf-8")
    for text in ("\n".join(results.remarks), page):
        assert "p is at the edge of its range. Below zero" in text and "chains have not converged" in text


def test_reach_on_a_standard_normal_objective():
    prior = Prior((4,), k0=(0, 0), length=(-3, 0), alpha=(3, 0))  # independent standard normals
    posterior = Posterior(prior, lambda maps: maps[:, 0], np.zeros_like)
    assert Reach(posterior).includes(4.5) and not Reach(posterior).includes(6.5)  # 3 in a million; 4 in 100 billion
    lowered = Reach(posterior).lowered(ObjectiveTarget(14, 1))
    assert lowered.mean == pytest.approx(3.1, abs=0.4) and lowered.sd == pytest.approx(lowered.mean / 14)
    assert Reach(posterior).lowered(ObjectiveTarget(2, 1)) == ObjectiveTarget(2, 1)


def test_a_target_out_of_reach_is_lowered_alike_for_every_seed_and_the_chains_converge(plain):
    agent = GP(cells=6, chains=16, min_history=50, draws=100, min_ess=100, target_mean=7)
    one, other = (fit(plain, agent, seed=seed) for seed in (0, 1))
    assert one.target_asked == 7 and one.target_mean == other.target_mean < 1
    assert one.converged and "target-lowered" in one.labels and "target-missed" not in one.labels
    assert fit(plain, GP(**QUICK, target_mean=one.target_mean * 1.01)).target_asked is None
