"""The learned agents: training against real replays, what they find, and how fits are kept."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from learned_tools import QUICK, last_view, small_is_good, trained_and_replayed, wealth
from markets import cut, market
from scipy import integrate, stats

import nextopen
from nextopen import AgentError, Fit, fit
from nextopen.agents import GP, DwpBayes, DwpGrid, build_agent
from nextopen.agents.learned.exponent import find_modes
from nextopen.agents.learned.features import Features
from nextopen.agents.learned.grid import cell_of, equal_count_edges
from nextopen.agents.learned.scoring import data as data_module
from nextopen.agents.learned.scoring.backtest import Backtest, PowerBacktest, Trading
from nextopen.agents.learned.scoring.data import read_training_data


@pytest.fixture(scope="module")
def eventful():
    return nextopen.load_market(nextopen.synthetic(40, 600, seed=1, effect=small_is_good))


@pytest.fixture(scope="module")
def plain():
    return nextopen.load_market(nextopen.synthetic(30, 520, seed=2, events=False, effect=small_is_good))


def error_of(data, agent, **options):
    with pytest.warns(RuntimeWarning):
        return nextopen.replay(data, agent, **options).runs["message"][0]


@pytest.mark.parametrize("max_weight", [None, 0.1, 0.02])
@pytest.mark.parametrize("spread", [1, 40])
def test_training_follows_the_broker_day_by_day(plain, spread, max_weight):
    trained, replayed, _ = trained_and_replayed(plain, ["cap", "momentum"], 4, spread, 519, max_weight=max_weight)
    assert trained == pytest.approx(replayed, rel=3e-4)


def test_training_follows_the_broker_through_every_kind_of_event(eventful):
    trained, replayed, years = trained_and_replayed(eventful, ["roa", "volatility"], 3, 1, 599, cost_bps=25)
    assert abs(np.log(trained / replayed)).max() < 0.001 * years


def test_training_follows_the_broker_on_real_data(real_data):
    data = nextopen.load_market(real_data / "sp500")
    for spread, max_weight in ((1, None), (8, None), (8, 0.02)):
        trained, replayed, years = trained_and_replayed(data, ["cap", "roa"], 16, spread, 3020, max_weight=max_weight)
        assert abs(np.log(trained[-1] / replayed[-1])) < 0.001 * years
    found = fit(data, "dwp-grid")
    replayed = wealth(data, f"dwp:p={found.p}", start=found.start)[-1] ** (365.25 / (found.end - found.start).days)
    assert 1 + found.yearly_return == pytest.approx(replayed, rel=0.001)


@pytest.mark.parametrize(("p", "max_weight"), [(-8, None), (-0.35, None), (0, None), (1, None), (8, None), (-3, 0.1)])
def test_powers_follow_the_dwp_agent(plain, p, max_weight):
    history = read_training_data(last_view(plain), Features(["cap"]), 519)
    returns = PowerBacktest(history, history.values[:, 0], Trading(cost=0.001, max_weight=max_weight)).returns(p)
    assert np.cumprod(1 + returns) == pytest.approx(wealth(plain, f"dwp:p={p},max_weight={max_weight}")[1:], rel=2e-4)


@pytest.mark.parametrize("max_weight", [None, 0.05])
def test_a_map_scores_the_same_alone_as_among_others(eventful, max_weight):
    history = read_training_data(last_view(eventful), Features(["roa"]), 300)
    backtest = Backtest(
        history,
        cell_of(history.values, [equal_count_edges(history.values, 6)]),
        Trading(cost=0.001, max_weight=max_weight),
    )
    maps = np.random.default_rng(0).normal(0, 5, (70, 6))
    together = np.hstack(list(backtest.batches(maps)))
    for place in (0, 31, 32, 69):
        assert backtest.returns(maps[place]).tolist() == together[:, place].tolist()


def test_history_is_the_same_in_blocks_of_any_size(eventful, monkeypatch):
    whole = read_training_data(last_view(eventful), Features(["cap", "roa"]), 200, with_caps=True)
    monkeypatch.setattr(data_module, "BLOCK_DAYS", 7)
    for name, values in vars(
        read_training_data(last_view(eventful), Features(["cap", "roa"]), 200, with_caps=True)
    ).items():
        expected = getattr(whole, name)
        assert values.tolist() == (pytest.approx(expected, rel=1e-12) if values.dtype == float else expected.tolist())


def test_built_in_features_by_their_definitions(plain):
    view = last_view(plain)
    caps, values = view.characteristic("cap"), Features(["cap", "momentum", "volatility"]).today(view)
    expected = [np.log(caps / caps.sum()), np.log1p(view.returns(252)).sum(), view.returns(63).std()]
    assert values == pytest.approx(np.column_stack(expected))
    assert np.isnan(Features(["momentum"]).today(view.earlier(300))).all()


def test_cells_hold_equal_counts_and_later_values_clamp():
    values = np.random.default_rng(0).lognormal(size=(1000, 1))
    edges = [equal_count_edges(values, 4)]
    assert np.bincount(cell_of(values, edges)).tolist() == [250] * 4
    assert cell_of(np.array([[-1e9], [1e9]]), edges).tolist() == [0, 3]
    assert equal_count_edges(np.repeat([0.0, 1.0], 50), 8).tolist() == [0.5]
    assert equal_count_edges(np.ones(9), 8).tolist() == []


@pytest.mark.parametrize("objective", ["excess", "sharpe", lambda returns, benchmark: (returns - benchmark).min()])
@pytest.mark.parametrize("benchmark", ["equal", "market"])
def test_the_grid_finds_the_best_replay(plain, objective, benchmark):
    found = fit(plain, DwpGrid(p_min=-2, p_max=1, p_step=1, objective=objective, benchmark=benchmark))
    against, expected = wealth(plain, benchmark), []
    for p in (-2, -1, 0, 1):
        curve = wealth(plain, f"dwp:p={p}")
        returns, years = curve[1:] / curve[:-1] - 1, (found.end - found.start).days / 365.25
        if callable(objective):
            expected.append(objective(returns, against[1:] / against[:-1] - 1))
        else:
            sharpe = returns.mean() / returns.std(ddof=1) * np.sqrt(len(returns) / years)
            expected.append(sharpe if objective == "sharpe" else curve[-1] - against[-1])
    assert found.curve.objective == pytest.approx(expected, abs=3e-4)
    assert found.p == (-2, -1, 0, 1)[np.argmax(expected)]


def test_rounding_does_not_put_the_benchmark_ahead_of_itself(eventful):
    assert fit(eventful, DwpGrid(p_min=0, p_max=1, p_step=1)).curve.objective[0] == 0
    assert fit(eventful, DwpGrid(p_min=0, p_max=1, p_step=1, benchmark="market")).curve.objective[1] == 0


def test_a_symbol_as_the_benchmark(plain):
    view = last_view(plain)
    found = fit(plain, DwpGrid(benchmark=view.symbols[3]))
    years = (found.end - found.start).days / 365.25
    assert (1 + found.benchmark_return) ** years == pytest.approx((1 + view.returns(519).iloc[:, 3]).prod())
    with pytest.raises(AgentError, match="benchmark must be equal, market or a symbol"):
        fit(plain, DwpGrid(benchmark="NOPE"))


def test_metropolis_matches_quadrature_of_real_replays(plain):
    found = fit(plain, DwpBayes(p_min=-3, p_max=1, burn_in=500))
    equal, years = wealth(plain, "equal")[-1], (found.end - found.start).days / 365.25
    assert found.target_mean == pytest.approx(equal * (1.135**years - 1), rel=1e-4)
    assert found.target_sd == pytest.approx(found.target_mean / 14)
    p = found.p + found.p_sd * np.linspace(-6, 6, 25)
    results = nextopen.replay(plain, [f"dwp:p={value}" for value in p], keep="equity")
    density = stats.gamma.pdf(results.wealth.iloc[-1] / 1e6 - equal, 196, scale=found.target_mean / 196)
    density /= integrate.simpson(density, x=p)
    mean = integrate.simpson(p * density, x=p)
    sd = np.sqrt(integrate.simpson((p - mean) ** 2 * density, x=p))
    assert (found.p, found.p_sd) == pytest.approx((mean, sd), abs=0.05 * sd)
    assert found.converged and found.stopped == "diagnostics" and found.curve.interpolation_error < 0.05


def test_two_modes_get_their_shares_and_a_warning(plain):
    """Tracking error grows on both sides of p = 0, so a target for it is met twice."""
    agent = DwpBayes(objective=lambda ours, theirs: 1e3 * (ours - theirs).std(), target_mean=2, burn_in=500)
    found = fit(plain, agent)
    (low, low_share), (high, _) = found.curve.modes
    centres, drawn = np.array(found.curve.bin_centres), np.array(found.curve.histogram)
    assert low < 0 < high and any("may lie in none" in warning for warning in found.warnings)
    assert drawn[centres < 0].sum() / drawn.sum() == pytest.approx(low_share, abs=0.04)


def test_modes_of_a_known_mixture():
    p = np.linspace(-8, 8, 1601)
    mass = 0.3 * stats.norm.pdf(p, -4, 0.2) + 0.7 * stats.norm.pdf(p, 2, 0.5)
    assert np.ravel(find_modes(p, mass / mass.sum())) == pytest.approx([-4, 0.3, 2, 0.7], abs=0.01)


def active_return(data, found, tmp_path):
    """Yearly log return over equal weights, after the fit's end."""
    agent = GP(file=found.save(tmp_path / "fit.json"))
    curves = nextopen.replay(data, [agent, "equal"], start=found.end, keep="equity").wealth
    return np.log(curves.iloc[-1, 0] / curves.iloc[-1, 1]) * 252 / len(curves)


def test_gp_finds_a_planted_hump_and_profits_from_it(tmp_path):
    def hump(size, roa):
        return 0.35 * np.exp(-(((size - 0.55) / 0.15) ** 2))

    data = nextopen.load_market(nextopen.synthetic(100, 2520, events=False, effect=hump))
    found = fit(data, GP(cells=10, chains=16, draws=50), end=data.dates[1260])
    planted = hump((np.arange(10) + 0.5) / 10, None)
    assert np.argmax(found.map.log_map) in (4, 5, 6)
    assert np.corrcoef(found.map.log_map, planted)[0, 1] > 0.8
    assert active_return(data, found, tmp_path) > 0.08


def test_gp_has_no_edge_where_none_is_planted(tmp_path):
    inside, outside = [], []
    for seed in range(20):
        data = nextopen.load_market(nextopen.synthetic(30, 800, seed, events=False))
        found = fit(data, GP(**QUICK | {"cells": 6}), end=data.dates[400], cost_bps=0)
        inside.append(found.yearly_return - found.benchmark_return)
        agent = GP(file=found.save(tmp_path / "fit.json"))
        returns = nextopen.replay(data, [agent, "equal"], start=found.end, cost_bps=0, keep="equity").returns
        outside.append(252 * (returns.iloc[:, 0] - returns.iloc[:, 1]).mean())
    assert np.mean(inside) > 3 * stats.sem(inside)  # it does fit the noise
    assert abs(np.mean(outside)) < 2.5 * stats.sem(outside)


def test_four_features(eventful):
    agent = GP(**QUICK | {"cells": "4+3+2+2"}, features="cap+roa+momentum+volatility", momentum_days=40)
    found = fit(eventful, agent)
    assert found.map.shape == (4, 3, 2, 2) and len(found.figures()) == 6
    by_size = np.reshape(found.map.log_map, (4, -1)).mean(axis=1)
    assert by_size[0] > by_size[-1]


@pytest.mark.parametrize(
    "agent", [GP(**QUICK, target_mean=1e6, lower_target=False), DwpBayes(target_mean=1e6, burn_in=200, draws=500)]
)
def test_an_unreachable_target_ends_and_says_so(plain, agent):
    found = fit(plain, agent)
    assert found.posterior_objective < 10 and "The target of 1e+06 is out of reach" in found.warnings[0]


def test_a_spent_budget_is_reported(plain):
    found = fit(plain, GP(**QUICK))
    assert (found.converged, found.stopped, found.draws) == (False, "budget", 10)
    assert "NOT converged" in str(found) and "budget of 10 draws ended" in str(found)


@pytest.mark.parametrize("learner", [DwpBayes, GP])
def test_without_a_positive_objective_there_is_no_fit_and_a_run_holds_equal_weights(plain, learner):
    agent = learner(objective=lambda ours, theirs: -1 - ours.std(), target_mean=1, chains=4, years=0.1)
    with pytest.raises(AgentError, match="no map was found with a positive objective"):
        fit(plain, agent)
    results = nextopen.replay(plain, [agent, "equal"], start=plain.dates[-9])
    assert results.wealth.iloc[:, 0].tolist() == pytest.approx(results.wealth.iloc[:, 1].tolist())
    assert results.notices["kind"].tolist() == ["no fit"]


def test_walk_forward_sees_nothing_of_the_future(eventful):
    agents = [DwpGrid(min_history=50, years=0.5, refit="quarterly"), GP(**QUICK, features="cap+roa", refit=200)]
    whole, last = nextopen.replay(eventful, agents), str(eventful.dates[320])
    short = nextopen.replay(cut(eventful.dataset, last), agents)
    for view in ("fits", "fills"):
        known = getattr(whole, view).query("date <= @last").reset_index(drop=True)
        pd.testing.assert_frame_equal(known, getattr(short, view), check_exact=True)
    dates = whole.sql(
        "SELECT kind, date, json_extract(fit, '$.end') AS end, json_extract(fit, '$.days') AS n FROM fits"
    )
    assert (dates["date"] == dates["end"]).all()
    assert dates.query("kind == 'gp'")["n"].tolist() == [50, 250, 450]
    quarters = dates.query("kind == 'dwp-grid'")
    assert quarters["date"].tolist()[:4] == ["2000-03-13", "2000-04-03", "2000-07-03", "2000-10-02"]
    assert quarters["n"].max() <= 131


def test_a_run_makes_the_same_fit_as_fit_and_its_file_trades_the_same(eventful, tmp_path):
    agent, day = GP(**QUICK, features="cap+roa", max_weight=0.08), eventful.dates[500]
    found = fit(eventful, agent, end=day, seed=4, cost_bps=30)
    loaded = GP(file=found.save(tmp_path / "map.json"))
    results = nextopen.replay(eventful, [agent, loaded], start=day, seed=4, cost_bps=30, targets=True)
    assert [Fit.from_json(text) for text in results.fits["fit"]] == [found, found]
    assert results.wealth.iloc[:, 0].tolist() == pytest.approx(results.wealth.iloc[:, 1].tolist(), rel=1e-12)
    assert results.targets["weight"].max() == pytest.approx(0.08) == found.largest_weight
    assert "in-sample" not in "".join(results.runs["labels"])
    assert fit(eventful, agent, end=day, seed=5, cost_bps=30).map.log_map != found.map.log_map


def test_a_fit_inside_its_training_span_is_refused_or_labelled(plain, tmp_path):
    found = fit(plain, "dwp-grid:min_history=50", start=plain.dates[100], end=plain.dates[400])
    spec = f"dwp-grid:file={found.save(tmp_path / 'p.json')}"
    for day in (0, 399):
        assert "which is the future" in error_of(plain, spec, start=plain.dates[day])
    assert "in-sample" in nextopen.replay(plain, f"{spec},in_sample=true").runs["labels"][0]
    assert "is a fit of dwp-grid" in error_of(plain, spec.replace("dwp-grid", "gp"))
    assert "years=3 is for training" in error_of(plain, f"{spec},years=3")
    results = nextopen.replay(plain, f"{spec},min_history=50", start=found.end, cost_bps=3)
    assert "trained at 10 bps, and this run pays 3" in " ".join(results.notices["detail"])


def test_missing_characteristics():
    prices = {symbol: list(100 + step * np.arange(30.0)) for step, symbol in enumerate("ABC")}
    assert "Add a table `characteristics` with the columns date, symbol and shares" in error_of(
        market(prices), DwpGrid(min_history=5)
    )
    late = market(
        prices, characteristics=[(10, "A", {"shares": 1}), (10, "B", {"shares": 2}), (20, "C", {"shares": 3})]
    )
    results = nextopen.replay(late, DwpGrid(min_history=5, p_min=-1, p_max=1), targets=True)
    assert str(results.fits["date"][0].date()) == "2024-01-22"  # day 15
    assert results.notices.query("kind == 'no cap'")["symbol"].tolist() == ["C"]
    assert str(results.targets.query("symbol == 'C' and weight > 0")["date"].min().date()) == "2024-01-29"


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("gp:features=cap+roa+momentum,cells=20", "8,000 cells, and the limit is 4,096"),
        ("gp:features=cap+cap", "named twice"),
        ("gp:features=cap+roa,cells=2+3+4", "one for each of the 2"),
        ("gp:objective=numpy:dot", "needs target_mean"),
        ("gp:in_sample=true", "needs file="),
        ("dwp-grid:p_min=1,p_max=0", "from 2 to 10,000 points"),
        ("dwp-grid:p_step=1e-5", "from 2 to 10,000 points"),
        ("dwp-bayes:target_mean=-1", "greater than or equal to 0"),
    ],
)
def test_bad_parameters(spec, message):
    with pytest.raises(AgentError, match=message):
        build_agent(spec)


def test_damaged_fits_are_refused(plain, tmp_path):
    good, path = json.loads(fit(plain, GP(**QUICK)).model_dump_json()), tmp_path / "fit.json"
    for text, message in [
        ("{", "is not a fit"),
        ("[]", "is not a fit"),
        (json.dumps(good | {"version": 3}), "in format 3, from a newer Nextopen"),
        (json.dumps(good | {"features": ["cap", "roa"]}), "edges for each feature"),
        (json.dumps(good | {"map": good["map"] | {"log_map": [0.0]}}), "a value for each cell"),
        (json.dumps(good | {"map": good["map"] | {"log_map": [np.nan] * 4}}), "map.log_map.0"),
        (json.dumps(good | {"map": good["map"] | {"edges": [[3, 2, 1]]}}), "edges must rise"),
    ]:
        path.write_text(text)
        with pytest.raises(AgentError, match=f"fit.json.*{message}"):
            Fit.load(path)
    with pytest.raises(AgentError, match="is not a fit, so it is not replaced"):
        Fit(**good).save(path)
    assert path.read_text() == text


def test_the_command_saves_and_plots_and_its_fit_trades_with_few_imports(tmp_path):
    def run(*arguments):
        return subprocess.run([sys.executable, *arguments], cwd=tmp_path, capture_output=True, text=True, check=True)

    nextopen.write_dataset(nextopen.synthetic(20, 200), tmp_path / "data")
    (tmp_path / "gp.json").write_text("mine")
    spec = "gp:features=cap+roa,cells=3,chains=4,burn_in=0,draws=10,min_history=50"
    printed = run("-m", "nextopen", "fit", "data", "--agent", spec, "--end", "2000-06-30").stdout
    assert "R-hat" in printed and "gp:file=gp-2.json --start 2000-06-30" in printed
    assert (tmp_path / "gp.json").read_text() == "mine" and (tmp_path / "gp-2.png").read_bytes()[1:4] == b"PNG"
    replay = ["-m", "nextopen", "replay", "data", "--agent", "gp:file=gp-2.json", "--start", "2000-06-30"]
    imported = {line.rpartition("|")[2].strip() for line in run("-X", "importtime", *replay).stderr.splitlines()}
    assert "nextopen.agents.learned.fits" in imported
    assert not imported & {
        "pandas",
        "matplotlib",
        "scipy.stats",
        "arviz_stats",
        "nextopen.agents.learned.scoring.backtest",
    }
