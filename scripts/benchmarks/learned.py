"""Training the learned agents on 500 assets x 2,520 days, in units of one objective evaluation in plain numpy."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from joblib import cpu_count

import nextopen
from benchmarks.measure import NEXTOPEN, Figure, best_of, timed_process
from nextopen.agents import GP
from nextopen.agents.learned.fit_format import Exposure
from nextopen.agents.learned.grid import cell_of, equal_count_edges
from nextopen.agents.learned.scoring.backtest import Backtest, Trading
from nextopen.agents.learned.scoring.objective import terminal_wealth
from nextopen.market.view import MarketView

ASSETS, DAYS, SIDE, COST = 500, 2520, 16, 0.001
MAPS_A_CALL = 64  # as a group of chains asks for them
NUMPY = "one evaluation in numpy"


def plain_numpy(view: MarketView, cells: np.ndarray) -> Callable[[np.ndarray], float]:
    """Terminal wealth of a map, with all that does not depend on the map worked out beforehand."""
    overnight, intraday = (np.ascontiguousarray(1 + r) for r in (view.overnight_array(DAYS), view.intraday_array(DAYS)))
    growth = intraday * np.vstack([overnight[1:], np.ones(ASSETS)])  # from each open to the next, or to the last close

    def wealth(log_map: np.ndarray) -> float:
        weights = np.exp(log_map)[cells]
        weights /= weights.sum(axis=1, keepdims=True)
        held = weights * growth
        gross = held.sum(axis=1)
        turnover = np.abs(weights[1:] - held[:-1] / gross[:-1, None]).sum(axis=1)
        return (1 - COST) * gross.prod() * (1 - COST * turnover).prod()

    return wealth


def run(folder: Path) -> Iterator[Figure]:
    dataset = nextopen.synthetic(ASSETS, DAYS + 1, events=False)
    market = nextopen.load_market(dataset)
    view = MarketView(market, DAYS, market.universe(DAYS), {})
    training = GP(features="cap+roa").prepare(view, COST)
    history = training.data
    cells = cell_of(history.values, [equal_count_edges(values, SIDE) for values in history.values.T])
    backtest, reference = Backtest(history, cells, Trading(cost=COST)), plain_numpy(view, cells.reshape(DAYS, ASSETS))
    maps = np.random.default_rng(0).standard_normal((MAPS_A_CALL, SIDE**2))
    if abs(terminal_wealth(backtest.returns(maps[0])) / reference(maps[0]) - 1) > 1e-4:
        raise RuntimeError("the kernel and numpy disagree")
    unit = best_of(20, lambda: reference(maps[0]))

    calls = [maps] * 8 * cpu_count()
    with ThreadPoolExecutor(cpu_count()) as pool:
        seconds = best_of(5, lambda: list(pool.map(lambda maps: training.score(backtest, maps), calls)))
    yield Figure(
        "One objective evaluation, as the sampler makes them", seconds / len(calls) / len(maps), unit, NUMPY, 1 / 20
    )
    yield Figure("One on its own, on one core", best_of(10, lambda: training.score(backtest, maps[:1])), unit, NUMPY)

    for rules in ({"rebalance": "monthly"}, {"speed": 0.1}, {"exposure": Exposure(gross=1, net=0)}):
        times = (
            best_of(5, partial(training.score, one, maps))
            for one in (Backtest(history, cells, Trading(cost=COST, **rules)), backtest)
        )
        yield Figure(f"A batch of evaluations with {rules}", *times, "the same, long-only and traded daily")

    for spec, budget in (("dwp-grid", 100), ("dwp-bayes", 300)):
        yield Figure(f"Fit {spec}", best_of(3, lambda spec=spec: nextopen.fit(market, spec)), unit, NUMPY, budget)
    data = nextopen.write_dataset(dataset, folder / "learned")
    spec = "gp:features=cap+roa,tolerance=1e-12"  # never met, so this is the longest that a default fit can take
    process = timed_process([*NEXTOPEN, "fit", data, "--agent", spec, "--no-plot"], cwd=folder)
    yield Figure(
        "Fit gp:features=cap+roa to the end of its budget, whole process", process.seconds, unit, NUMPY, 12_000
    )
    yield Figure("Its peak memory", process.peak_mb, 1000, "the limit", 1, "MB")
