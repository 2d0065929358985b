"""One `paper run` that books one day for ten accounts on 500 assets, when they are young and when they are old."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import nextopen
from benchmarks.measure import NEXTOPEN, Figure, timed_process
from nextopen import paper

AGENTS = (
    "equal", "hold", "market", "dwp:p=-0.5", "dwp:p=0.5,rebalance=weekly", "entropy", "equal:band=0.0005",
    "min-variance:long_only=true,speed=0.05", "ucb1:long_only=true,speed=0.02", "pw-ucb1:long_only=true,speed=0.02",
)  # fmt: skip
REPEATS = 7


def accounts(folder: Path, name: str, days: int, age: int) -> Iterator[float]:
    """Accounts that are `age` days old near the end of the data. Yields the time of each further day."""
    dataset = nextopen.synthetic(500, days)
    dates = np.unique(dataset.bars.date)[-REPEATS - 1 - age :]
    data, db = nextopen.write_dataset(dataset, folder / name), folder / f"{name}.db"
    for agent in AGENTS:
        paper.start(agent, data, agent, start=dates[0], db=db)
    paper.run(until=dates[age], db=db)
    for date in dates[age + 1 :]:
        process = timed_process([*NEXTOPEN, "paper", "run", "--until", str(date), "--db", db])
        assert process.stdout.count("booked 1 day") == len(AGENTS), process.stdout
        yield process.seconds


def run(folder: Path) -> Iterator[Figure]:
    floors = (timed_process([sys.executable, "-c", "import pandas, sqlalchemy"]).seconds for _ in range(REPEATS))
    cases = [accounts(folder, *case) for case in (("old", 2650, 2400), ("young", 2650, 20), ("short", 260, 20))]
    timers, times = [floors, *cases], np.empty((REPEATS, 4))
    for repeat in range(REPEATS):
        for which in np.random.default_rng(repeat).permutation(4):  # a process runs slower after a much smaller one
            times[repeat, which] = next(timers[which])
    floor, old, young, short = times.min(axis=0)
    yield Figure("tenth year", old, floor, "import pandas, sqlalchemy", 3)
    yield Figure("tenth year", old, young, "first year, on the same data", 1.05)  # the noise of a process
    yield Figure("tenth year", old, short, "first year, on one year of data")
