"""Ten times the size: time for each fill, memory, and queries on 30 million fills."""

from __future__ import annotations

import shutil
from collections.abc import Iterator
from pathlib import Path

import nextopen
from benchmarks.measure import NEXTOPEN, Figure, Process, best_of, timed_process
from benchmarks.workload import write_workload
from nextopen.storage.reader import reading


def ask(db: Path, query: str) -> list[tuple]:
    with reading(db) as connection:
        return connection.execute(query).fetchall()


def replayed(data: Path, db: Path, *options: str) -> tuple[Process, int]:
    shutil.rmtree(db.parent, ignore_errors=True)
    db.parent.mkdir()
    process = timed_process([*NEXTOPEN, "replay", data, "--cash", "1e9", "--db", db, *options])
    return process, ask(db, "SELECT count(*) FROM fills_rows")[0][0]


def queries(db: Path, name: str) -> Iterator[Figure]:
    [(run, date, symbol)] = ask(db, "SELECT run, date, symbol FROM positions LIMIT 1")
    scan = best_of(2, lambda: ask(db, "SELECT sum(fee) FROM fills_rows"))
    for label, query in (
        ("one run's day", f"SELECT * FROM fills WHERE run = '{run}' AND date = '{date}'"),
        ("one run's symbol", f"SELECT * FROM fills WHERE run = '{run}' AND symbol = '{symbol}'"),
        ("the run list", "SELECT * FROM runs"),
    ):
        yield Figure(f"{name}: {label}", best_of(3, lambda query=query: ask(db, query)), scan, "a bare scan", 1 / 10)


def run(folder: Path) -> Iterator[Figure]:
    db, data, equal = folder / "out" / "runs.db", folder / "data", ("--agent", "equal")
    base, base_fills = min((replayed(write_workload(data, 500, 5800), db, *equal) for _ in range(3)), key=seconds)

    def figures(name: str, process: Process, fills: int) -> Iterator[Figure]:
        each, usual = 1e6 * process.seconds / fills, 1e6 * base.seconds / base_fills
        yield Figure(f"{name}: {fills / 1e6:.1f} million fills, each", each, usual, "500 x 5,800", 1.5, "us")
        yield Figure(f"{name}: peak memory", process.peak_mb, base.peak_mb, "500 x 5,800", unit="MB")

    fifty = [*equal] * 50
    yield from figures("50 agents, a fifth of the days", *replayed(data, db, *fifty, "--end", "1979-06-13"))
    yield from queries(db, "50 runs")
    yield from figures("50 agents", *replayed(data, db, *fifty))
    yield from figures("5,000 x 5,800", *replayed(write_workload(data, 5000, 5800), db, *equal))
    yield from queries(db, "one run")
    yield from figures("500 x 58,000", *replayed(write_workload(data, 500, 58_000), db, *equal))
    nextopen.write_dataset(nextopen.synthetic(3000, 5800, turnover=0.25), data)
    yield from figures("20,000 assets, 3,000 alive", *replayed(data, db, *equal))


def seconds(outcome: tuple[Process, int]) -> float:
    return outcome[0].seconds
