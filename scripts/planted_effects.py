"""The long-short map and the online map, with their default samplers, on markets where the truth is known.

    python scripts/planted_effects.py [long-short] [reversal] [fresh] [--seeds N]

Each market has 100 assets. The planted effect gives the smallest 20% a year more than average, and the largest 20%
less. Agents train on the first five years and trade the next five. All three take about half an hour.
"""

from __future__ import annotations

import argparse
import time
from collections.abc import Callable
from itertools import count

import numpy as np
import pandas as pd
from scipy import stats

import nextopen
from nextopen.market.market import Market

ASSETS, HALF, YEAR = 100, 1260, 252


def planted_market(seed: int, before: float, after: float) -> Market:
    """`before` and `after` multiply the effect in each half."""
    days = count(1)

    def effect(size: np.ndarray, roa: np.ndarray) -> np.ndarray:
        return 0.4 * (0.5 - size) * (before if next(days) <= HALF else after)

    return nextopen.load_market(nextopen.synthetic(ASSETS, 2 * HALF + 1, seed, events=False, effect=effect))


def fits_of(results: nextopen.Results, run: str) -> list[nextopen.Fit]:
    return [nextopen.Fit.from_json(text) for text in results.fits.loc[results.fits["run"] == run, "fit"]]


def long_short(seed: int) -> dict[str, float]:
    """The planted market has 10 bps and a borrow fee of 1%. The other has no costs, which could hide a false edge."""
    row = {}
    for name, size, bps, fee in (("planted", 1, 10, 0.01), ("nothing planted", 0, 0, 0.0)):
        market, agents = planted_market(seed, size, size), {"map": "gp:long_short=true", "market": "market"}
        results = nextopen.replay(market, agents, start=market.dates[HALF], cost_bps=bps, borrow_fee=fee, keep="equity")
        row[f"{name}: Sharpe ratio in sample"] = fits_of(results, "map")[0].reached or np.nan
        row[f"{name}: Sharpe ratio out of sample"] = results.summary["sharpe"].iloc[0]
        row[f"{name}: market beta"] = stats.linregress(results.returns["market"], results.returns["map"]).slope
    return row


def reversal(seed: int, online: str = "gp:update=monthly") -> dict[str, float]:
    """The effect reverses on the day that trading starts."""
    market = planted_market(seed, 1, -1)
    agents = {"online": online, "single fit": "gp", "equal": "equal"}
    results = nextopen.replay(market, agents, start=market.dates[HALF], keep="equity")
    growth, (first, *updates) = np.log1p(results.returns).mean() * YEAR * 100, fits_of(results, "online")
    favours_large = [
        fit.map is not None and np.dot(fit.map.log_map, range(len(fit.map.log_map))) > 0 for fit in updates
    ]
    return {
        "online less equal, % a year in logs": growth["online"] - growth["equal"],
        "online less single fit": growth["online"] - growth["single fit"],
        "months until the map first favours large assets": 1 + favours_large.index(True),
        "share of updates that converged": np.mean([fit.converged for fit in updates]).item(),
        "share that started again from the prior": np.mean([not fit.updates for fit in updates]).item(),
        "evaluations of a mean update over the first fit's": np.mean([fit.evaluations for fit in updates]).item()
        / first.evaluations,
    }


def fresh(seed: int) -> dict[str, float]:
    """After three years of updates without forgetting, against two fresh fits on the same data."""
    market = planted_market(seed, 1, 1)

    def trade(agent: str, start: object, end: object, seed: int) -> tuple[nextopen.Results, float]:
        began = time.process_time()
        results = nextopen.replay(market, {"map": agent}, start=str(start), end=str(end), seed=seed, targets=True)
        return results, time.process_time() - began

    start, end = market.dates[HALF], market.dates[HALF + 3 * YEAR]
    online, all_seconds = trade("gp:update=monthly,half_life=none", start, end, 0)
    _, *updates = fits_of(online, "map")
    (one, _), (other, _) = (trade("gp", updates[-1].end, end, seed) for seed in (1, 2))
    fit_seconds = trade("gp", start, start, 0)[1]

    def gap(a: nextopen.Results, b: nextopen.Results) -> float:
        ours, theirs = (run.targets.set_index(["date", "asset"])["weight"] for run in (a, b))
        return (ours - theirs).dropna().abs().groupby("date").sum().mean()

    return {
        "gap in weights from a fresh fit": (gap(online, one) + gap(online, other)) / 2,
        "gap between two fresh fits": gap(one, other),
        "a fresh fit's own seed_gap": fits_of(one, "map")[0].seed_gap or np.nan,
        "processor time of a mean update over the fit's": (all_seconds / fit_seconds - 1) / len(updates),
    }


EXPERIMENTS: dict[str, tuple[Callable[[int], dict[str, float]], int]] = {
    "long-short": (long_short, 20),
    "reversal": (reversal, 8),
    "fresh": (fresh, 6),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("experiment", nargs="*", help=", ".join(EXPERIMENTS))
    parser.add_argument("--seeds", type=int, help="how many markets; by default 20, 8 and 6")
    options = parser.parse_args()
    if unknown := set(options.experiment) - set(EXPERIMENTS):
        parser.error(f"no such experiment: {', '.join(sorted(unknown))}")
    for name in options.experiment or EXPERIMENTS:
        experiment, seeds = EXPERIMENTS[name]
        table = pd.DataFrame([experiment(seed) for seed in range(options.seeds or seeds)])
        print(f"\n{name}, {len(table)} markets", flush=True)
        print(table.agg(["mean", "sem", "min", "max"]).T.to_string(float_format="{:.3f}".format), flush=True)


if __name__ == "__main__":
    main()
