"""`paper run` on 500 assets: an ordinary day for ten accounts, a correction, and many restated dividends."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

import nextopen
from benchmarks.measure import NEXTOPEN, Figure, timed_process
from nextopen import paper
from nextopen.market.dataset import Dataset
from nextopen.market.tables import take

AGENTS = (
    "equal", "hold", "market", "dwp:p=-0.5", "dwp:p=0.5,rebalance=weekly", "entropy", "equal:band=0.0005",
    "min-variance:long_only=true,speed=0.05", "ucb1:long_only=true,speed=0.02", "pw-ucb1:long_only=true,speed=0.02",
)  # fmt: skip
REPEATS = 7


def publish(dataset: Dataset, last: np.datetime64, folder: Path) -> None:
    """Write the dataset as it stood on one evening."""
    dated = {name: getattr(dataset, name) for name in ("bars", "actions", "characteristics", "series")}
    tables = {name: take(table, table.date <= last, with_origin=False) for name, table in dated.items()}
    nextopen.write_dataset(replace(dataset, **tables), folder)


def days(folder: Path, name: str, length: int, age: int, agents: tuple[str, ...], change: str = "") -> Iterator[float]:
    """The time of each further day of accounts that are `age` days old, as their feed grows.

    With a `change`, each day also restates the opens of a year before, or every dividend.
    """
    dataset = nextopen.synthetic(500, length)
    dates = np.unique(dataset.bars.date)[-REPEATS - 1 - age :]
    data, db = folder / name, folder / f"{name}.db"
    publish(dataset, dates[age], data)
    for agent in agents:
        paper.start(agent, data, agent, start=dates[0], db=db)
    paper.run(accept=dates, db=db)
    for day in range(age + 1, len(dates)):
        if change == "open":
            # Every other one, since raising all the opens alike would change no holding.
            dataset.bars.open[np.flatnonzero(dataset.bars.date == dates[day - 252])[::2]] *= 1.001
        elif change == "dividends":
            dataset.actions.amount[:] *= 1.001
        publish(dataset, dates[day], data)
        process = timed_process([*NEXTOPEN, "paper", "run", "--accept", str(dates[day]), "--db", db])
        assert process.stdout.count("booked 1 day") == len(agents), process.stdout
        assert ("corrected" in process.stdout) == bool(change), process.stdout
        yield process.seconds


def run(folder: Path) -> Iterator[Figure]:
    one = AGENTS[:1]
    timers = {
        "floor": (timed_process([sys.executable, "-c", "import pandas, sqlalchemy"]).seconds for _ in range(REPEATS)),
        "old": days(folder, "old", 2650, 2400, AGENTS),
        "young": days(folder, "young", 2650, 20, AGENTS),
        "short": days(folder, "short", 260, 20, AGENTS),
        "one": days(folder, "one", 2650, 2400, one),
        "corrected": days(folder, "corrected", 2650, 2400, one, "open"),
        "dividends": days(folder, "dividends", 2650, 2600, one, "dividends"),
        "fewer dividends": days(folder, "fewer", 660, 610, one, "dividends"),
    }
    times: dict[str, list[float]] = {name: [] for name in timers}
    for repeat in range(REPEATS):
        for name in np.random.default_rng(repeat).permutation(list(timers)):  # A process is slower after a small one.
            times[name].append(next(timers[name]))
    best = {name: min(seconds) for name, seconds in times.items()}
    yield Figure("ten accounts in their tenth year", best["old"], best["floor"], "import pandas, sqlalchemy", 3)
    yield Figure("the same", best["old"], best["young"], "their first year, on the same data", 1.05)
    yield Figure("the same", best["old"], best["short"], "their first year, on one year of data")
    yield Figure("one account, corrected a year back", best["corrected"], best["one"], "its ordinary day", 2)
    yield Figure("ten years of dividends restated", best["dividends"], best["fewer dividends"], "a quarter as many", 4)
