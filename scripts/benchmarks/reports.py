"""A report on ten 20-year runs, beside the replay that made them."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from benchmarks.measure import NEXTOPEN, Figure, timed_process
from nextopen import synthetic, write_dataset

AGENTS = [f"--agent=dwp:p={p / 5:g}" for p in range(-5, 5)]
DAYS = 20 * 261  # weekdays


def run(folder: Path) -> Iterator[Figure]:
    for assets in (500, 50):
        data = write_dataset(synthetic(assets, DAYS), folder / f"report-{assets}")
        db, page = folder / f"report-{assets}.db", folder / f"report-{assets}.html"
        timed_process([*NEXTOPEN, "replay", data, *AGENTS, "--end=2000-03-01", "--db", folder / "warm-up.db"])
        replay = timed_process([*NEXTOPEN, "replay", data, *AGENTS, "--db", db])
        seconds = min(timed_process([*NEXTOPEN, "report", "--db", db, "--out", page]).seconds for _ in range(3))
        name = f"Report on ten 20-year runs of {assets} assets"
        yield Figure(name, seconds, replay.seconds, "replaying them", at_most=1)
        yield Figure(f"{name}, size", page.stat().st_size / 1e6, 10, "the limit", at_most=1, unit="MB")
        db.unlink()
