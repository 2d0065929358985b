"""The headline: equal weights from a Python agent called every day, beside vectorbt and polars-bt."""

from __future__ import annotations

import json
import os
import shutil
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

import nextopen
from benchmarks.measure import NEXTOPEN, Figure, Process, best_of, timed_process
from benchmarks.workload import SCRIPTS, peer_python, workload
from nextopen.market.dataset import Dataset
from nextopen.market.market import Market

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

    def ours(self, *options: str, again: bool = False, **env: str) -> Process:
        """Into a new database or, `again`, into the last one, which then holds the prices already."""
        db = self.folder / "out" / "runs.db" if again else self.fresh_db()
        command = ["replay", self.data, "--agent", "equal", "--cash", "1e9", "--db", db, *options]
        return timed_process([*NEXTOPEN, *command], cwd=self.folder, **env)

    def peer(self, name: str, *options: str | Path) -> Process:
        return timed_process([peer_python(name), SCRIPTS / "peers" / "drive.py", name, self.arrays, *options])

    def peer_in_memory(self, name: str, *options: str) -> float:
        return float(json.loads(self.peer(name, "--repeats", str(REPEATS), *options).stdout)["seconds"])

    def in_memory(self, data: Dataset | Market) -> float:
        return best_of(REPEATS, lambda: nextopen.replay(data, "equal", cash=1e9).wealth)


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


def fastest_in_turns(*sides: Callable[[], Process], repeats: int = REPEATS) -> list[Process]:
    """Each side's best. They take turns, so that a slow minute falls on all of them."""
    rounds = [[side() for side in sides] for _ in range(repeats)]
    return [min(side, key=lambda process: process.seconds) for side in zip(*rounds, strict=True)]


def beside_vectorbt(case: Case, has_targets: bool = False) -> Iterator[Figure]:
    def figure(label: str, ours: float, theirs: float, against: str, target: float | None, unit: str = "s") -> Figure:
        return Figure(
            f"{case.name}: {label}", ours, theirs, f"vectorbt{against}", target if has_targets else None, unit
        )

    warm = case.peer_in_memory("vectorbt")
    yield figure("in memory", case.in_memory(nextopen.load_market(case.dataset)), warm, ", warm", 1 / 5)
    yield figure("in memory, checks included", case.in_memory(case.dataset), warm, ", warm", None)
    new, again, bare, stored = fastest_in_turns(
        case.ours,
        lambda: case.ours(again=True),
        lambda: case.peer("vectorbt"),
        lambda: case.peer("vectorbt", "--db", case.fresh_db()),
    )
    yield figure("whole command, the prices stored already", again.seconds, stored.seconds, " + to_sql", 1 / 5)
    yield figure("whole command, into a new database", new.seconds, stored.seconds, " + to_sql", 1 / 3)
    yield figure("whole command, the prices stored already", again.seconds, bare.seconds, ", storing nothing", 1)
    yield figure("peak memory", again.peak_mb, stored.peak_mb, " + to_sql", 1 / 2, "MB")


def beside_polars_bt(case: Case) -> Iterator[Figure]:
    ours, theirs = case.in_memory(nextopen.load_market(case.dataset)), case.peer_in_memory("polars-bt", "--laid-out")
    yield Figure(f"{case.name}: in memory", ours, theirs, "polars-bt, its table laid out", 1 / 2)
    ours, theirs = case.in_memory(case.dataset), case.peer_in_memory("polars-bt")
    yield Figure(f"{case.name}: in memory, checks included", ours, theirs, "polars-bt, from prices", 1)
    command, process = fastest_in_turns(lambda: case.ours("--set", "keep=equity"), lambda: case.peer("polars-bt"))
    yield Figure(f"{case.name}: whole command, keep=equity", command.seconds, process.seconds, "polars-bt's process", 1)


def run(folder: Path) -> Iterator[Figure]:
    base, narrow = Case(folder, "500 x 5,800", workload(500, 5800)), Case(folder, "48 x 11,500", workload(48, 11_500))
    yield from beside_polars_bt(base)
    yield from beside_vectorbt(base, has_targets=True)
    yield Figure(f"{base.name}: first run after installing", base.ours(NUMBA_CACHE_DIR=str(folder / "cold")).seconds)
    yield disagreement(base, "vectorbt")
    yield disagreement(base, "polars-bt")
    yield from (replace(figure, at_most=None) for figure in beside_polars_bt(narrow))
    yield from beside_vectorbt(narrow)
    if REAL_DATA.exists():
        yield from beside_vectorbt(Case(folder, "S&P 500", nextopen.read_dataset(REAL_DATA)))
