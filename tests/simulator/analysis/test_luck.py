"""The corrections for a search, against published figures and against the same sums done the slow way."""

import math
from itertools import combinations

import numpy as np
import pytest
from scipy import stats

from nextopen import Agent, load_market, load_sweep, sweep, synthetic
from nextopen.analysis import luck


@pytest.mark.parametrize(
    ("trials", "skew", "kurtosis", "published"), [(100, -3, 10, 0.9004), (46, -3, 10, 0.9505), (88, 0, 3, 0.9505)]
)
def test_the_worked_example_of_bailey_and_lopez_de_prado(trials, skew, kurtosis, published):
    """A yearly Sharpe ratio of 2.5 over five years of 250 days, where the trials' yearly ratios have variance 1/2."""
    hurdle = luck.expected_maximum(trials, 0.5 / 250)
    best = luck.ReturnMoments(2.5 / math.sqrt(250), skew, kurtosis, 1250)
    assert best.deflated(hurdle * math.sqrt(1250)) == pytest.approx(published, abs=5e-5)
    assert trials != 100 or hurdle == pytest.approx(0.1132, abs=5e-5)


def test_the_expected_maximum_is_that_of_simulated_trials():
    simulated = np.random.default_rng(0).normal(0, 3, (4000, 200)).max(axis=1).mean()
    assert luck.expected_maximum(200, 9) == pytest.approx(simulated, rel=0.015)
    assert luck.expected_maximum(1, 9) == 0


def trials_of(returns):
    return luck.Trials(np.array([luck.block_sums(row) for row in returns]), returns.shape[1])


def slow_overfitting(returns, blocks):
    """The paper's steps: the logit of the winner's relative rank out of sample."""
    parts = np.split(np.arange(returns.shape[1]), np.arange(1, blocks) * returns.shape[1] // blocks)
    logits = []
    for chosen in combinations(range(blocks), blocks // 2):
        inside = np.concatenate([parts[block] for block in chosen])
        train, test = returns[:, inside], np.delete(returns, inside, axis=1)
        winner = np.argmax(train.mean(axis=1) / train.std(axis=1))
        relative = stats.rankdata(test.mean(axis=1) / test.std(axis=1))[winner] / (len(returns) + 1)
        logits.append(math.log(relative / (1 - relative)))
    return np.mean(np.less(logits, 0)) + np.mean(np.equal(logits, 0)) / 2


@pytest.mark.parametrize(("count", "blocks"), [(2, 8), (7, 8), (37, 10), (4, 16)])
def test_overfitting_follows_the_papers_steps(count, blocks, monkeypatch):
    monkeypatch.setattr(luck, "BLOCKS", blocks)
    returns = np.random.default_rng(count).normal(0.0005, 0.01, (count, 103))
    assert trials_of(returns).overfitting() == pytest.approx(slow_overfitting(returns, blocks), abs=1e-12)


def test_overfitting_at_its_extremes():
    noise = np.random.default_rng(1).normal(0, 0.01, (20, 320))
    assert trials_of(noise + 0.02 * (np.arange(20) == 17)[:, None]).overfitting() == 0
    assert (
        trials_of(noise - noise.mean(axis=1, keepdims=True)).overfitting() == 1
    )  # one half's gain is the other's loss
    assert trials_of(np.tile(noise[0], (20, 1))).overfitting() == 0.5


class Guess(Agent):
    """Long and short at random. With `insight`, it also leans toward small companies."""

    draw: int = 0
    insight: float = 0.0

    def on_close(self, day):
        caps = day.characteristic_array("cap")
        weights = day.rng.normal(size=len(caps)) - self.insight * np.sign(caps - np.sort(caps)[len(caps) // 2])
        return (weights - weights.mean()) / np.abs(weights).sum()


def test_the_best_of_200_random_agents_is_luck_and_a_planted_edge_is_not():
    fair = synthetic(20, 400, events=False)
    verdict = sweep(fair, Guess, {"draw": range(200)}, cost_bps=0, keep="equity").verdict
    assert verdict.trials == 200 and verdict.sharpe > 1.5  # which would pass any test of a single strategy
    assert verdict.deflated_sharpe < 0.95 and not verdict.significant
    assert 0.2 < verdict.overfitting < 0.8

    planted = synthetic(20, 400, events=False, effect=lambda size, roa: 2 * (0.5 - size))
    agents = [Guess(insight=3), *(Guess(draw=draw) for draw in range(1, 200))]
    verdict = sweep(planted, agents, cost_bps=0, keep="equity").verdict
    assert verdict.trials == 200 and verdict.best.endswith("insight=3")
    assert verdict.deflated_sharpe > 0.95 and verdict.significant
    assert verdict.overfitting < 0.05 and verdict.walk_forward.sharpe > verdict.walk_forward.average_sharpe + 2


class LongGuess(Agent):
    def on_close(self, day):
        return day.rng.dirichlet(np.ones(len(day.symbols)))


def test_a_rising_market_is_not_taken_for_skill():
    result = sweep(synthetic(20, 400, drift=0.8, events=False), LongGuess, seeds=12, cost_bps=0, jobs=1)
    assert result.verdict.deflated_sharpe > 0.95 > result.verdict.deflated_alpha
    assert not result.verdict.significant and "exposure to the benchmark" in result.verdict.conclusion
    assert any(remark.startswith("A seed is luck: over 12") for remark in result.remarks)


@pytest.fixture(scope="module")
def market():
    return load_market(synthetic(12, 321, events=False))


def deflated(returns, trials, variance):
    sharpe, gamma = returns.mean() / returns.std(), np.euler_gamma
    hurdle = variance**0.5 * ((1 - gamma) * stats.norm.isf(1 / trials) + gamma * stats.norm.isf(1 / trials / math.e))
    spread = 1 - stats.skew(returns) * sharpe + (stats.kurtosis(returns) + 2) / 4 * sharpe**2
    return stats.norm.cdf((sharpe - hurdle) * (len(returns) - 1) ** 0.5 / spread**0.5)


def test_a_sweeps_figures_follow_from_its_runs(market, tmp_path):
    result = sweep(market, Guess, {"draw": range(9)}, cost_bps=0, db=tmp_path / "s.db", jobs=1)
    returns, verdict = result.results().returns, result.verdict
    sharpe = returns.mean() / returns.std()
    assert list(result.ranking["run"]) == list(sharpe.sort_values(ascending=False).index)
    assert verdict.sharpe == pytest.approx(sharpe.max() * 252**0.5)
    assert verdict.deflated_sharpe == pytest.approx(deflated(returns[verdict.best], 9, sharpe.var()))
    later = load_sweep(db=tmp_path / "s.db", prior_trials=91).verdict
    assert later.deflated_sharpe == pytest.approx(deflated(returns[verdict.best], 100, sharpe.var()))

    benchmark = result.sql("SELECT benchmark FROM equity WHERE run = ? ORDER BY date", [verdict.best])["benchmark"]
    index = benchmark.pct_change().to_numpy()[1:]
    hedged = returns.apply(lambda own: own - np.polyfit(index, own, 1)[0] * index)
    variance = min((hedged.mean() / hedged.std()).var(), 1 / 320)
    assert verdict.deflated_alpha == pytest.approx(deflated(hedged[verdict.best], 9, variance))

    chosen = {day: (returns[:day].mean() / returns[:day].std()).idxmax() for day in range(80, 320, 20)}
    record = np.concatenate([returns[run].to_numpy()[day : day + 20] for day, run in chosen.items()])
    walk = verdict.walk_forward
    assert walk.choices == [(str(returns.index[day - 1].date()), run) for day, run in chosen.items()]
    assert walk.wealth[1:] == pytest.approx(np.cumprod(1 + record))
    assert walk.average_sharpe == pytest.approx((returns[80:].mean() / returns[80:].std()).mean() * 252**0.5)


def test_windows_are_ranked_apart_and_face_one_hurdle(market):
    windows = [(None, "2000-04-30"), "2000-05-01:"]
    result = sweep(market, Guess, {"draw": range(3)}, windows=windows, cost_bps=0, jobs=1)
    assert list(result.ranking["rank"]) == [1, 2, 3, 1, 2, 3]
    assert result.axes["dates"] == ["2000-01-03:2000-04-28", "2000-05-01:2001-03-26"]
    returns = result.results().returns
    variance = (returns.mean() / returns.std() * returns.count() ** 0.5).var()
    for verdict in result.verdicts:
        best = returns[verdict.best].dropna()
        assert verdict.deflated_sharpe == pytest.approx(deflated(best, 6, variance / len(best)))


class Slow(Guess):
    warmup: int = 0


def test_points_are_compared_once_all_are_trading(market):
    result = sweep(market, Slow, {"warmup": [0, 100, 1000]}, jobs=1)
    returns = result.results(top=2).returns[100:]
    assert result.verdict.start == str(market.dates[100])
    assert list(result.ranking["sharpe"][:2]) == pytest.approx(list(returns.mean() / returns.std() * 252**0.5))
    assert result.points[-1]["rank"] is None and result.points[-1]["parameters"] == {"warmup": 1000}


class Doomed(Agent):
    """Holds the one asset that soars, and `recklessly` shorts it on day 190."""

    recklessly: bool = False

    def on_close(self, day):
        caps = day.characteristic_array("cap")
        weights = np.zeros(len(caps))
        weights[caps.argmax()] = 1 if self.recklessly else -0.1
        if self.recklessly and day.history >= 190:
            weights[caps.argmax()], weights[caps.argmin()] = -49, 49
        return weights


def test_walk_forward_does_not_know_who_will_be_ruined():
    market = synthetic(12, 321, events=False, effect=lambda size, roa: 5 * (size > 0.95))
    result = sweep(market, Doomed, {"recklessly": [False, True]}, jobs=1)
    assert [point["status"] for point in result.points] == ["finished", "insolvent"]
    assert result.verdict.trials == 2 and result.verdict.best.endswith("false")
    assert result.verdict.walk_forward.choices[0][1].endswith("true")
    assert result.verdict.walk_forward.wealth[-1] == 0


class Quitter(Guess):
    quits: int = 0

    def on_close(self, day):
        if day.history == self.quits:
            raise ValueError("no more")
        return super().on_close(day)


def test_the_average_point_is_one_that_walk_forward_could_have_chosen():
    """Its first choice is on day 80. A point that fails after that counts, and one that failed before does not."""
    data = synthetic(10, 321, events=False)
    result = sweep(data, Quitter, {"quits": [10, 200, 1000]}, jobs=1)
    equity = result.sql("SELECT run, date, equity FROM equity").pivot(index="date", columns="run", values="equity")
    returns = equity[["Quitter/quits=200", "Quitter/quits=1000"]].ffill().pct_change()[81:]
    expected = (returns.mean() / returns.std()).mean() * 252**0.5
    assert result.verdict.walk_forward.average_sharpe == pytest.approx(expected)
