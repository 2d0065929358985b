"""The headline: equal weights from a Python agent called every day, beside vectorbt."""

from __future__ import annotations

import json
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

import nextopen
from benchmarks.measure import NEXTOPEN, Figure, Process, best_of, timed_process
from benchmarks.workload import SCRIPTS, peer_python, workload
from nextopen.market.dataset import Dataset

REPEATS = 5
REAL_DATA = Path(os.environ.get("NEXTOPEN_TEST_DATA", SCRIPTS.parent.parent / "shared" / "data")) / "sp500"


class Case:
    """One market on disk, as Nextopen reads it and as the peers do."""

    def __init__(self, folder: Path, name: str, dataset: Dataset) -> None:
        self.name, self.dataset, self.folder = name, dataset, folder / name.replace(" ", "")
        self.data, self.arrays = nextopen.write_dataset(dataset, self.folder / "data"), self.folder / "prices.npz"
        market = nextopen.load_market(dataset)
        daily, everyone = market.daily, np.arange(len(market.assets))
        # The peers know no corporate actions, so they get adjusted prices.
        opens, closes = (
            np.ascontiguousarray(daily.window(prices * daily.payout_factor, everyone, len(market) - 1, len(market)))
            for prices in (daily.open, daily.close)
        )
        np.savez(self.arrays, dates=market.dates, opens=opens, closes=closes)

    def fresh_db(self) -> Path:
        shutil.rmtree(self.folder / "out", ignore_errors=True)
        (self.folder / "out").mkdir()
        return self.folder / "out" / "runs.db"

    def ours(self, **env: str) -> Process:
        command = ["replay", self.data, "--agent", "equal", "--cash", "1e9", "--db", self.fresh_db()]
        return timed_process([*NEXTOPEN, *command], cwd=self.folder, **env)

    def peer(self, name: str, *options: str | Path) -> Process:
        return timed_process([peer_python(name), SCRIPTS / "peers" / "drive.py", name, self.arrays, *options])


class Invested(nextopen.Agent):
    share: float = 1.0

    def on_close(self, day: nextopen.Day) -> pd.Series:
        return pd.Series(self.share / len(day.symbols), day.symbols)


def disagreement(case: Case, peer: str, **settings: object) -> Figure:
    """The rules are the same without costs (the peers size before them) and with some cash to spare."""
    theirs = json.loads(case.peer(peer, "--cost", "0", "--invested", "0.9").stdout)["equity"]
    ours = nextopen.replay(case.dataset, Invested(share=0.9), cash=1e9, cost_bps=0, **settings).wealth.iloc[-1, 0]
    gap = abs(ours / theirs - 1)
    if gap > (1e-4 if settings else 1e-9):
        raise AssertionError(f"{peer} ends at {theirs} and Nextopen at {ours}")
    return Figure(f"{case.name}: final equity against {peer}'s, same rules", gap, unit="relative")


def beside_vectorbt(case: Case, in_memory: float | None, whole: float | None, memory: float | None) -> Iterator[Figure]:
    warm = json.loads(case.peer("vectorbt", "--repeats", str(REPEATS)).stdout)["seconds"]
    market = nextopen.load_market(case.dataset)
    for label, data, target in (("in memory", market, in_memory), ("in memory, checks included", case.dataset, None)):
        seconds = best_of(REPEATS, lambda data=data: nextopen.replay(data, "equal", cash=1e9).wealth)
        yield Figure(f"{case.name}: {label}", seconds, warm, "vectorbt, warm", target)

    # In turns, so that a slow minute falls on both sides.
    rounds = [
        (case.ours(), case.peer("vectorbt"), case.peer("vectorbt", "--db", case.fresh_db())) for _ in range(REPEATS)
    ]
    ours, bare, stored = (min(side, key=lambda process: process.seconds) for side in zip(*rounds, strict=True))
    yield Figure(f"{case.name}: whole command", ours.seconds, stored.seconds, "vectorbt + to_sql", whole)
    yield Figure(f"{case.name}: whole command", ours.seconds, bare.seconds, "vectorbt, storing nothing", memory and 1)
    yield Figure(f"{case.name}: peak memory", ours.peak_mb, bare.peak_mb, "vectorbt, storing nothing", memory, "MB")


def run(folder: Path) -> Iterator[Figure]:
    base = Case(folder, "500 x 5,800", workload(500, 5800))
    yield from beside_vectorbt(base, in_memory=1 / 5, whole=1 / 2.5, memory=1 / 2)
    yield Figure(f"{base.name}: first run after installing", base.ours(NUMBA_CACHE_DIR=str(folder / "cold")).seconds)
    yield disagreement(base, "vectorbt")
    yield from beside_vectorbt(Case(folder, "48 x 11,500", workload(48, 11_500)), None, whole=1 / 2, memory=None)
    if REAL_DATA.exists():
        yield from beside_vectorbt(Case(folder, "S&P 500", nextopen.read_dataset(REAL_DATA)), None, None, None)
