"""The bandit paper's strategies, beside the one eigendecomposition a day that they cannot do without."""

from __future__ import annotations

import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

import nextopen
from benchmarks.measure import NEXTOPEN, Figure, best_of, timed_process
from nextopen.feeds import write_dataset
from nextopen.market.dataset import Dataset
from nextopen.market.synthetic import synthetic

WINDOW = 120
BANDITS = ["ucb1", "pw-ucb1", "max-psr"]
SEVEN = ["min-variance", "equal", "hold", "thompson", *BANDITS]
# Costs would ruin the bandits, and an account that has stopped takes no time.
SETTINGS = {"cost_bps": 0.0, "gross_limit": 1e6}


def run(folder: Path) -> Iterator[Figure]:
    industries = synthetic(48, 11_500, events=False)
    yield beside_eigh("seven strategies, 48 assets x 11,500 days, in memory", industries, SEVEN)
    yield beside_eigh("three bandits, 500 assets x 2,520 days, in memory", synthetic(500, 2520, events=False), BANDITS)

    data = write_dataset(industries, folder / "industries")
    options = [f"--agent={spec}" for spec in SEVEN] + [f"--set={name}={value}" for name, value in SETTINGS.items()]
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        command = [*NEXTOPEN, "replay", data, *options, "--db"]
        seconds = min(timed_process([*command, Path(scratch, f"{attempt}.db")]).seconds for attempt in range(2))
    yield Figure("seven strategies, whole command with fills and signals stored", seconds)


def beside_eigh(name: str, dataset: Dataset, agents: list[str]) -> Figure:
    market = nextopen.load_market(dataset)
    closes = dataset.bars.close[np.lexsort((dataset.bars.symbol.codes, dataset.bars.date))].reshape(len(market), -1)
    returns = closes[1:] / closes[:-1] - 1

    def replay() -> None:
        statuses = {run.status for run in nextopen.replay(market, agents, **SETTINGS).store.runs}
        if statuses != {"finished"}:
            raise RuntimeError(f"{name}: some runs stopped early, so their time says nothing: {statuses}")

    # Taking turns exposes both sides to the same disturbances.
    ours, reference = np.min([(best_of(1, replay), decomposition_seconds(returns)) for _ in range(4)], axis=0)
    size = min(returns.shape[1], WINDOW)
    return Figure(name, ours, reference, f"one {size} x {size} numpy.linalg.eigh a day", at_most=2.5)


def decomposition_seconds(returns: np.ndarray) -> float:
    """The time in `eigh` alone, on one thread as in a run, for each day's covariance or its smaller Gram matrix."""
    seconds = 0.0
    with threadpool_limits(1):
        for end in range(WINDOW, len(returns) + 1):
            centred = returns[end - WINDOW : end] - returns[end - WINDOW : end].mean(axis=0)
            matrix = centred.T @ centred if returns.shape[1] < WINDOW else centred @ centred.T
            started = time.perf_counter()
            np.linalg.eigh(matrix)
            seconds += time.perf_counter() - started
    return seconds
