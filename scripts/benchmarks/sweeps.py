"""A 100-point `dwp` sweep that keeps equity only: against vectorbt, and two cores against one."""

from __future__ import annotations

import json
from collections.abc import Iterator
from itertools import count
from pathlib import Path

import numpy as np

import nextopen
from benchmarks.measure import NEXTOPEN, Figure, Process, best_of, timed_process
from benchmarks.workload import SCRIPTS, peer_python, prices, write_workload

ASSETS, DAYS = 500, 2520
POWERS = np.arange(-50, 50) / 50
GRID = "p=-1:0.98:0.02"
REPEATS = 3
TITLE = f"Sweep of {len(POWERS)} points, {ASSETS} x {DAYS:,}"


def run(folder: Path) -> Iterator[Figure]:
    data = write_workload(folder / "market", ASSETS, DAYS, shares=True)
    market = nextopen.load_market(data)
    databases = (folder / f"{number}.db" for number in count())  # a used one would resume

    def command(jobs: int, grid: str = GRID) -> Process:
        options = ["--grid", grid, "--set", "keep=equity", "--jobs", str(jobs), "--db", next(databases)]
        return timed_process([*NEXTOPEN, "sweep", data, "--agent", "dwp", *options])

    def call(jobs: int) -> nextopen.Sweep:
        return nextopen.sweep(market, "dwp", {"p": POWERS}, keep="equity", jobs=jobs, db=next(databases))

    finals = call(2).sql("SELECT equity, max(date) FROM equity JOIN sweep_points USING (run) GROUP BY point")["equity"]
    # The two take turns, so that a busy moment cannot fall on one of them alone.
    one, two = np.min([[best_of(1, lambda jobs=jobs: call(jobs)) for jobs in (1, 2)] for _ in range(REPEATS)], axis=0)
    yield Figure(f"{TITLE}: `sweep()` on two cores", two, one, "one core", at_most=1 / 1.7)
    one, two = np.min([[command(jobs).seconds for jobs in (1, 2)] for _ in range(REPEATS)], axis=0)
    yield Figure(f"{TITLE}: whole command on two cores", two, one, "one core, with the same start-up")
    many, few = command(2, "p=-1:0.995:0.005").peak_mb, command(2).peak_mb
    yield Figure("Sweep of 400 points: peak memory of a process", many, few, "100 points", at_most=1.1, unit="MB")

    peer = vectorbt(folder, market.dataset.characteristics.values["shares"][:ASSETS])
    # vectorbt sizes orders before fees, so its last buy of a day falls a little short.
    if not np.allclose(finals, peer["finals"], rtol=0.01):
        raise RuntimeError("vectorbt did not trade the same weights")
    against = "vectorbt, one core, simulation alone"
    yield Figure(f"{TITLE}: whole command on one core", one, peer["seconds"], against, at_most=1 / 3)
    yield Figure(f"{TITLE}: whole command on two cores", two, peer["seconds"], against, at_most=1 / 3)


def vectorbt(folder: Path, shares: np.ndarray) -> dict:
    opens, closes = prices(ASSETS, DAYS)
    np.savez(folder / "inputs.npz", opens=opens, closes=closes, shares=shares, powers=POWERS)
    driver = SCRIPTS / "peers" / "vectorbt_sweep.py"
    return json.loads(timed_process([peer_python("vectorbt"), driver, folder / "inputs.npz"]).stdout)
