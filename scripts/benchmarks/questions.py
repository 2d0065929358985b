"""A trader's questions, asked of a database with 29 million fills."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import numpy as np

import nextopen
from benchmarks.measure import Figure, best_of
from benchmarks.workload import workload
from nextopen.storage.reader import reading

ASSETS, DAYS, DAY, SYMBOL = 500, 5800, "1990-05-31", "A00321"  # A month's last day takes the most work.


class Flipping(nextopen.Agent):
    """The hardest case for `trades`: every other fill ends one."""

    def on_close(self, day: nextopen.Day) -> np.ndarray:
        return day.rng.normal(0, 0.5 / ASSETS, len(day.symbols))


def run(folder: Path) -> Iterator[Figure]:
    db, market = folder / "runs.db", nextopen.load_market(workload(ASSETS, DAYS))

    def store(name: str, agent: str | type[nextopen.Agent]) -> float:
        return best_of(1, lambda: nextopen.replay(market, agent, name=name, cash=1e9, cost_bps=1, db=db))

    def timed(query: str, repeats: int = 3) -> float:
        def ask() -> None:
            with reading(db) as connection:
                assert connection.execute(query).fetchall()

        return best_of(repeats, ask)

    first, later = store("equal", "equal"), min(store("equal", "equal") for _ in range(8))
    yield Figure("Storing a replay with its dataset's prices", first, later, "the prices being there already")
    yield Figure("Storing a replay in which every other fill ends a trade", store("flipping", Flipping), later, "equal")

    scan = timed("SELECT sum(fee) FROM fills_rows", 2)
    for name in ("equal", "flipping"):
        own = f"WHERE run = '{name}'"
        for label, query in (
            ("one day's holdings", f"SELECT * FROM holdings {own} AND date = '{DAY}'"),
            ("one day's daily_pnl", f"SELECT * FROM daily_pnl {own} AND date = '{DAY}'"),
            ("one symbol's trades", f"SELECT * FROM trades {own} AND symbol = '{SYMBOL}'"),
        ):
            yield Figure(f"{name}: {label}", timed(query), scan, "a bare scan of all fills", at_most=1 / 10)
        win_rate = timed(f"SELECT avg(pnl > 0) FROM trades {own}")
        yield Figure(f"{name}: win rate", win_rate, timed(f"SELECT sum(fee) FROM fills {own}"), "summing its fills", 1)

    results = nextopen.load("equal", db)
    yield Figure(
        "One symbol's daily_pnl", timed(f"SELECT * FROM daily_pnl WHERE run = 'equal' AND symbol = '{SYMBOL}'")
    )
    yield Figure(
        "A whole run's daily_pnl, summed in SQL", timed("SELECT sum(pnl) FROM daily_pnl WHERE run = 'equal'", 1)
    )
    yield Figure("A whole run's daily_pnl, as a frame", best_of(1, lambda: results.daily_pnl))
