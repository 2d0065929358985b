"""Top-20 momentum: a frame a day against `on_history`, and the peers doing the same from prices."""

from __future__ import annotations

import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

import nextopen
from benchmarks.measure import Figure, best_of
from benchmarks.peers import Case
from benchmarks.workload import workload

LOOKBACK, TOP, ROUNDS = 126, 20, 3


class FrameADay(nextopen.Agent):
    def on_close(self, day: nextopen.Day) -> dict[str, float]:
        growth = (1 + day.returns(LOOKBACK)).prod(skipna=False).dropna()
        return dict.fromkeys(growth.nlargest(TOP).index, 1 / TOP)


class WithArrays(nextopen.Agent):
    """The README's agent."""

    def on_history(self, history: nextopen.History) -> dict[str, pd.DataFrame]:
        return {"momentum": history.prices.pct_change(LOOKBACK, fill_method=None)}

    def on_close(self, day: nextopen.Day) -> np.ndarray:
        momentum = day.characteristic_array("momentum")
        weights = np.zeros(len(momentum))
        weights[np.argsort(-momentum)[:TOP]] = 1 / TOP
        return weights * ~np.isnan(momentum)


class WithNlargest(WithArrays):
    def on_close(self, day: nextopen.Day) -> dict[str, float]:
        return dict.fromkeys(day.characteristic("momentum").nlargest(TOP).index, 1 / TOP)


class WithSortValues(WithArrays):
    def on_close(self, day: nextopen.Day) -> dict[str, float]:
        return dict.fromkeys(day.characteristic("momentum").sort_values(ascending=False).index[:TOP], 1 / TOP)


def run(folder: Path) -> Iterator[Figure]:
    case = Case(folder, "500 x 5,800", workload(500, 5800))
    market, agents = nextopen.load_market(case.dataset), (FrameADay, WithArrays, WithNlargest, WithSortValues)
    slow, fast = (nextopen.replay(market, agent).wealth.iloc[-1, 0] for agent in agents[:2])
    if abs(fast / slow - 1) > 1e-2:  # Prices in cents make a few ties, which the two may break differently.
        raise AssertionError(f"a frame a day ends at {slow}, and on_history at {fast}")
    # Taking turns exposes all of them to the same disturbances.
    rounds = [
        [best_of(1, lambda a=agent: nextopen.replay(market, a).wealth) for agent in agents] for _ in range(ROUNDS)
    ]
    frames, arrays, nlargest, sort_values = np.min(rounds, axis=0).tolist()
    yield Figure("on_history and arrays, with the check", arrays, frames, "a frame a day", at_most=1 / 7)
    yield Figure("on_history and a Series a day, nlargest", nlargest, frames, "a frame a day", at_most=1 / 2)
    yield Figure("on_history and a Series a day, sort_values", sort_values, frames, "a frame a day", at_most=1 / 2)
    from_prices = best_of(ROUNDS, lambda: nextopen.replay(case.dataset, WithArrays).wealth)
    for peer in ("vectorbt", "polars-bt"):
        seconds = json.loads(case.peer(peer, "--momentum", str(LOOKBACK), str(TOP), "--repeats", "3").stdout)["seconds"]
        yield Figure("on_history and arrays, from prices, with all checks", from_prices, seconds, f"{peer}, warm")
