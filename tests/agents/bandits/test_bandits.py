import math
import subprocess
import sys
import threading

import numpy as np
import pandas as pd
import pytest
from agent_tools import Script, factor_returns, market_of, run, signal, targets
from conftest import ROOT
from scipy import optimize, stats

import nextopen
from nextopen.agents import Agent, Thompson, spectrum
from nextopen.agents.bandits.arms import GROSS, NET, arms_of
from nextopen.agents.spectrum import decompose
from nextopen.market.synthetic import synthetic
from nextopen.support.errors import AgentError

BANDITS = ["ucb1", "pw-ucb1", "max-psr"]
NO_LIMIT = {"gross_limit": 1e9}


@pytest.mark.parametrize(("days", "assets", "count"), [(120, 10, 10), (30, 29, 29), (30, 30, 29), (30, 80, 29)])
def test_arms_sum_to_one_and_are_uncorrelated(days, assets, count):
    returns = factor_returns(days, assets)
    arms = arms_of(components := decompose(returns))
    weights = components.combined(np.diag(arms.scales))
    paid = returns @ weights.T
    assert weights.sum(axis=1) == pytest.approx(np.ones(count))
    assert np.corrcoef(paid.T) == pytest.approx(np.eye(count), abs=1e-7)
    assert arms.variances == pytest.approx(paid.var(axis=0, ddof=1))
    eigenvalues = np.linalg.svd(np.cov(returns.T), compute_uv=False)[:count]
    assert arms.variances / (weights**2).sum(axis=1) == pytest.approx(eigenvalues)


def test_a_worked_probabilistic_sharpe_ratio():
    # Two uncorrelated assets, which are therefore the arms. The second has mean 0. The first has mean 1% and
    # deviations -2, -2, -2, 6: sd 4%, Sharpe 1/4, skew 48 / 12^1.5 and kurtosis 336 / 144.
    returns = np.array([[-1, -1, -1, 7], [1, -1, 0, 0]]).T / 100
    arms = arms_of(decompose(returns))
    assert arms.sharpe[NET] == pytest.approx([0.25, 0], abs=1e-12)
    assert arms.sharpe[GROSS, 0] == pytest.approx(1.01 / 0.04)
    # z = (1/4 - 1/8) sqrt(3) / sqrt(1 - 1.1547 / 4 + (4/3) / 4 / 16), and for the second -sqrt(3) / 8.
    assert arms.z[NET] == pytest.approx([0.253028, -0.216506], abs=1e-6)
    assert arms.probability[NET] == pytest.approx([0.599877, 0.414297], abs=1e-6)


def published(returns, window, agent, reward=1, split=None, l1=False, swapped=False, probability=0):
    """The algorithm as the paper writes it. `reward` and `probability` are what is added to a return."""

    def z_of(paid):
        ratio = paid.mean(axis=0) / paid.std(axis=0, ddof=1)
        spread = 1 - stats.skew(paid) * ratio + (stats.kurtosis(paid, fisher=False) - 1) / 4 * ratio**2
        return (ratio - ratio.mean()) * math.sqrt(window - 1) / np.sqrt(spread)

    count = min(returns.shape[1], window - 1)
    pulls, split = np.zeros(count), split or count // 2
    for rounds in range(len(returns) - window + 1):
        recent = returns[rounds : rounds + window]
        arms = np.linalg.svd(recent - recent.mean(axis=0))[2][:count].T
        arms = arms / (np.abs(arms).sum(axis=0) * np.sign(arms.sum(axis=0)) if l1 else arms.sum(axis=0))
        paid = recent @ arms
        scores = (reward + paid).mean(axis=0) / paid.std(axis=0, ddof=1)
        scores += np.sqrt(2 * np.log(rounds + window) / (window + pulls))
        if agent == "pw-ucb1":
            scores *= stats.norm.cdf(z_of(probability + paid))
        if agent == "max-psr":
            scores = z_of(reward + paid)
        chosen = [scores[:split].argmax(), split + scores[split:].argmax()]
        pulls[chosen] += 1
        variances = paid[:, chosen].var(axis=0)
        yield arms[:, chosen] @ (variances if swapped else variances[::-1]) / variances.sum()


@pytest.mark.parametrize("assets", [7, 40])
@pytest.mark.parametrize(
    ("agent", "parameters", "reading"),
    [
        *((agent, "", {}) for agent in BANDITS),
        *((agent, ",reward=net", {"reward": 0}) for agent in BANDITS),
        ("ucb1", ",split=2", {"split": 2}),
        ("ucb1", ",scale=l1", {"l1": True}),
        ("ucb1", ",mix=swapped", {"swapped": True}),
        ("pw-ucb1", ",probability=gross", {"probability": 1}),
    ],
)
def test_bandits_order_what_the_paper_says(assets, agent, parameters, reading):
    returns = factor_returns(45, assets, seed=3) / 1000  # so calm that no leverage ends the run
    results = run(market_of(returns), f"{agent}:window=20{parameters}", **NO_LIMIT)
    expected = np.array(list(published(returns, 20, agent, **reading)))
    assert targets(results).to_numpy() == pytest.approx(expected, rel=1e-5, abs=1e-6)


def test_the_mix_has_least_variance():
    returns = factor_returns(120, 8)
    results = run(market_of(returns), "ucb1")
    ranks = [int(signal(results, f"{group}_arm").item()) for group in ("systematic", "idiosyncratic")]
    vectors = np.linalg.eigh(np.cov(returns.T))[1][:, ::-1]
    one, other = (vectors[:, rank - 1] / vectors[:, rank - 1].sum() for rank in ranks)
    best = optimize.minimize_scalar(lambda share: np.var(returns @ (share * one + (1 - share) * other))).x
    assert signal(results, "systematic_share").item() == pytest.approx(best, abs=1e-6)
    assert targets(results).iloc[0].to_numpy() == pytest.approx(best * one + (1 - best) * other, abs=1e-5)


def test_ucb1_explores_as_its_formula_says():
    # Uncorrelated cycles, so that every window has the same four arms with the same Sharpe ratios.
    window, ratios = 16, np.array([0.10, 0.05, 0.0, 0.3])
    cycles = np.cos(2 * np.pi * np.outer(np.arange(200), [1, 2, 3, 4]) / window) * math.sqrt(2 * 15 / 16)
    results = run(market_of((cycles + ratios) * [0.04, 0.03, 0.02, 0.01]), f"ucb1:window={window},reward=net")
    pulls, expected, bounds = [0, 0], [], []
    for rounds in range(200 - window + 1):
        bound = [ratios[arm] + math.sqrt(2 * math.log(rounds + window) / (window + pulls[arm])) for arm in (0, 1)]
        expected.append(arm := bound.index(max(bound)))
        bounds.append(max(bound))
        pulls[arm] += 1
    assert 40 < pulls[1] < pulls[0]  # the worse arm is tried often, but less
    assert signal(results, "systematic_arm").tolist() == [arm + 1 for arm in expected]
    assert signal(results, "systematic_score").tolist() == pytest.approx(bounds)


@pytest.mark.parametrize("agent", [*BANDITS, "min-variance"])
@pytest.mark.parametrize("assets", [3, 25])
def test_constant_duplicated_and_broken_series_give_no_nan(agent, assets):
    returns = factor_returns(30, assets)
    gappy = np.where(np.arange(30) % 3 > 0, np.nan, returns[:, 1] / 2)
    returns = np.column_stack([returns, returns[:, 0], np.zeros(30), np.full(30, 0.001), gappy])
    ordered = targets(run(market_of(returns), f"{agent}:window=20", **NO_LIMIT))
    assert ordered.shape == (11, assets + 1)  # nothing in the last three
    assert ordered.sum(axis=1).to_numpy() == pytest.approx(1)
    assert ordered.iloc[:, 0].to_numpy() == pytest.approx(ordered.iloc[:, -1].to_numpy())


@pytest.mark.parametrize("agent", [*BANDITS, "min-variance"])
def test_with_one_asset_they_hold_it_and_with_none_they_wait(agent):
    assert (targets(run(market_of(factor_returns(12, 1)), f"{agent}:window=5")) == 1).all(axis=None)
    results = run(market_of(np.zeros((12, 3))), f"{agent}:window=5")
    assert results.fills.empty
    assert results.notices["kind"].tolist() == ["warm-up", *["left out"] * 3, "no estimate"]


@pytest.mark.parametrize("agent", [*BANDITS, "min-variance"])
def test_a_holiday_or_a_halt_counts_as_days_without_a_move(agent):
    returns = factor_returns(40, 4)
    shut = np.zeros(returns.shape, bool)
    shut[0, 0] = shut[12:17, 1] = shut[5::7, 2] = shut[6::7, 2] = True  # the first day, a halt, and weekends
    gappy, flat = (
        run(market_of(np.where(shut, filler, returns)), f"{agent}:window=10", **NO_LIMIT) for filler in (np.nan, 0)
    )
    pd.testing.assert_frame_equal(targets(gappy), targets(flat), rtol=1e-6)
    assert "left out" not in gappy.notices["kind"].tolist()


def test_min_variance_keeps_calm_stocks_beside_a_coin_that_trades_at_weekends():
    returns = np.random.default_rng(0).normal(0, [0.04, 0.004, 0.004], (60, 3))
    returns[np.arange(60) % 7 >= 5, 1:] = np.nan
    assert targets(run(market_of(returns), "min-variance:window=10")).iloc[:, 0].abs().max() < 0.2


@pytest.mark.parametrize("agent", ["ucb1", "min-variance"])
def test_a_new_asset_and_a_long_halt_are_left_out_with_one_notice_each(agent):
    returns = factor_returns(50, 4)
    returns[20:28, 1] = np.nan  # Six of the window's ten days lack a price from day 25 to day 31.
    prices = pd.DataFrame(100 * np.nancumprod(1 + returns, axis=0), pd.bdate_range("2024-01-02", periods=50), [*"ABCD"])
    prices[np.isnan(returns)] = np.nan
    prices.iloc[:15, 3] = np.nan
    results = run(prices, f"{agent}:window=10", **NO_LIMIT)
    day, unheld = prices.index, targets(results) == 0
    assert unheld.index[unheld["B"]].tolist() == day[25:32].tolist()
    assert unheld.index[unheld["D"]].tolist() == day[10:25].tolist()
    notices = results.notices.query("kind == 'left out'")
    assert list(zip(notices["symbol"], notices["date"], strict=True)) == [("D", day[15]), ("B", day[25])]


def test_an_arm_that_sums_to_zero_is_skipped_and_keeps_its_rank():
    one, other = np.array([[3, -3, 3, -3], [1, 1, -1, -1]]) / 100
    results = run(market_of(np.column_stack([other + one, other - one])), "ucb1:window=4")  # the first arm is (1, -1)
    assert targets(results).iloc[0].tolist() == pytest.approx([0.5, 0.5])
    assert signal(results, "idiosyncratic_arm").tolist() == [2]
    assert signal(results, "systematic_arm").empty


def test_sharing_the_decomposition_changes_no_bit_on_a_changing_universe():
    market = nextopen.load_market(synthetic(40, 150, seed=1, turnover=1.0))
    agents = [f"{name}:window=25" for name in [*BANDITS, "min-variance"]] + [
        "ucb1:window=60",
        "ucb1:scale=l1,window=25",
    ]
    agents += ["thompson:agents=(ucb1:window=25)+equal"]
    together = run(market, agents, **NO_LIMIT).wealth
    for agent in agents:
        pd.testing.assert_series_equal(run(market, agent, **NO_LIMIT).wealth[agent], together[agent], check_exact=True)


def test_preparing_the_coming_days_on_other_cores_changes_no_bit(monkeypatch):
    data, agents = synthetic(40, 90, seed=1, turnover=1.0), ["ucb1:window=25", "min-variance:window=30"]
    monkeypatch.setattr(spectrum, "FEWEST_VALUES_FOR_THREADS", 0)
    monkeypatch.setattr(spectrum, "MOST_VALUES_PREPARED", 10_000)
    fills, threads, decompose = [], set(), spectrum.decompose
    monkeypatch.setattr(spectrum, "decompose", lambda returns: threads.add(threading.get_ident()) or decompose(returns))
    for cores in (1, 3):
        monkeypatch.setattr(spectrum, "CORES", cores)
        market = nextopen.load_market(data)
        nextopen.replay(market, agents, end=market.dates[40], gross_limit=1e9)  # Some prepared days stay unused.
        fills.append(nextopen.replay(market, agents, cost_bps=0, gross_limit=1e9).fills)
        assert (len(threads) > 1) == (cores > 1)
    pd.testing.assert_frame_equal(*fills, check_exact=True)

    threads.clear()
    nextopen.replay(data, "min-variance:window=30,rebalance=monthly")  # It has no use for the days between.
    assert len(threads) == 1


def test_the_exposure_limit_names_the_rules():
    with pytest.warns(RuntimeWarning, match="ucb1.*gross exposure.*long_only.*max_gross"):
        nextopen.replay(market_of(factor_returns(125, 30)), "ucb1", gross_limit=1.5)


class AllIn(Agent):
    column: int

    def on_close(self, day):
        return {day.symbols[self.column]: 1.0}


def test_thompson_settles_on_a_planted_best_child():
    returns = np.random.default_rng(0).normal([0, 0.006, 0], 0.01, (400, 3))
    results = run(market_of(returns), Thompson(agents=[AllIn(column=column) for column in range(3)]))
    followed = signal(results, "followed")
    assert followed.iloc[:30].nunique() == 3
    assert (followed.iloc[-100:] == "AllIn:column=1").mean() > 0.95
    assert targets(results).idxmax(axis=1).str[-1].tolist() == followed.str[-1].tolist()
    for column, wins in enumerate(np.bincount(returns.argmax(axis=1))):
        assert signal(results, f"successes:AllIn:column={column}").iloc[-1] == wins
        assert signal(results, f"failures:AllIn:column={column}").iloc[-1] == 400 - wins


def test_tied_children_all_succeed():
    returns = factor_returns(20, 1)[:, [0, 0]]
    results = run(market_of(returns), Thompson(agents=["equal", AllIn(column=0)]))
    assert signal(results, "successes:equal").iloc[-1] == signal(results, "successes:AllIn:column=0").iloc[-1] == 20


def test_thompson_forgets():
    returns = np.repeat([[0.01, 0.0], [0.0, 0.01]], [150, 50], axis=0)
    children = [AllIn(column=0), AllIn(column=1)]
    loyal, fickle = (run(market_of(returns), Thompson(agents=children, half_life=days)) for days in (None, 10))
    assert (signal(loyal, "followed").iloc[-10:] == "AllIn:column=0").all()
    assert (signal(fickle, "followed").iloc[-10:] == "AllIn:column=1").all()
    successes = sum(0.5 ** (age / 10) for age in range(50, 200))
    assert signal(fickle, "successes:AllIn:column=0").iloc[-1] == pytest.approx(successes)


class Restless(Agent):
    def on_close(self, day):
        return {day.symbols[1 + day.history % 2]: 1.0}


@pytest.mark.parametrize(("after_costs", "winner"), [(False, "Restless"), (True, "AllIn:column=0")])
def test_thompson_can_judge_after_costs(after_costs, winner):
    returns = np.tile([0.0, 0.0005, 0.0005], (60, 1))  # 5 bps better, for 20 bps of costs
    agent = Thompson(agents=[AllIn(column=0), Restless], after_costs=after_costs)
    assert (signal(run(market_of(returns), agent, cost_bps=10), "followed").iloc[-20:] == winner).all()


def test_thompson_leaves_an_insolvent_child_and_waits_for_the_slowest():
    returns = np.array([[0.01, 0.0]] * 5 + [[-0.2, 0.0]] + [[0.01, 0.0]] * 20)
    results = run(market_of(returns), Thompson(agents=[Script(usual=[10, -9]), "equal"], long_only=True))
    assert set(signal(results, "followed").iloc[6:]) == {"equal"}
    results = run(market_of(factor_returns(12, 3)), "thompson:agents=equal+(min-variance:window=10)")
    assert (signal(results, "successes:equal") + signal(results, "failures:equal")).tolist() == [0, 1, 2]


@pytest.mark.parametrize(("agents", "cause"), [("equal+equal", "2 of its agents are equal"), ("", "from 1 to")])
def test_thompson_refuses_children_that_it_cannot_choose_from(agents, cause):
    with pytest.raises(AgentError, match=cause):
        nextopen.agents.build_agent(f"thompson:agents={agents}")


def test_the_49_industries_match_an_independent_prototype(real_data):
    expected = {
        "equal": (11.79, 17.08),
        "min-variance": (7.97, 11.76),
        "ucb1": (9.76, 19.74),
        "max-psr": (12.31, 22.26),
        "pw-ucb1": (9.51, 22.54),
    }
    file = real_data / "french" / "49_Industry_Portfolios_Daily.csv"
    returns = run(
        file, list(expected), start="1991-06-21", end="2019-12-31", keep="equity", closes_only_fill="previous-close"
    ).returns
    for name, figures in expected.items():
        assert (25200 * returns[name].mean(), 100 * 252**0.5 * returns[name].std()) == pytest.approx(figures, abs=0.02)


def test_the_reproduction_runs_on_any_french_daily_file(tmp_path):
    returns = 100 * factor_returns(1000, 6)
    dates = pd.bdate_range("2001-01-01", periods=1000).strftime("%Y%m%d")
    table = pd.DataFrame(returns, dates, list("ABCDEF")).to_csv(float_format="%.2f")
    (tmp_path / "six.csv").write_text(f"Made up.\n\n  Average Value Weighted Returns -- Daily\n{table}")
    command = [sys.executable, ROOT / "scripts" / "reproduce_bandits.py", "six.csv", "--samples", "1"]
    periods = ["--speeds", "2002-08-01", "2003-08-31"]
    done = subprocess.run([*command, *periods], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    equal = returns.round(2).mean(axis=1)[120:]
    without_costs = done.stdout.partition("## Table 4.1. No costs")[2].partition("##")[0]
    assert f"| CWR | {252 * equal.mean():.2f} | {252**0.5 * equal.std(ddof=1):.2f} |" in without_costs
    assert "## With speed=auto, 2002-08-01" in done.stdout
    assert (tmp_path / "bandits.png").read_bytes().startswith(b"\x89PNG")
