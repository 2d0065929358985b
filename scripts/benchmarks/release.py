"""Whole commands beside those of Nextopen 0.1, which is installed from this repository's history."""

from __future__ import annotations

import json
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measure import NEXTOPEN, Figure, timed_process
from benchmarks.peers import REAL_DATA, fastest_in_turns
from benchmarks.workload import peer_python

OLD = "Nextopen 0.1"


def run(folder: Path) -> Iterator[Figure]:
    programs = {"new": NEXTOPEN[0], "old": str(peer_python("nextopen-0.1").with_name("nextopen"))}

    def both(name: str, command: str, target: float | None, repeats: int = 3) -> Figure:
        """`{side}` in the command gives each side a file of its own."""
        commands = [[program, *command.format(side=side).split()] for side, program in programs.items()]
        ours, theirs = fastest_in_turns(
            *(lambda own=own: timed_process(own, folder) for own in commands), repeats=repeats
        )
        return Figure(name, ours.seconds, theirs.seconds, OLD, target)

    for name, assets, days in (("tiny", 5, 50), ("ten-years", 500, 2521), ("large", 500, 5800)):  # In the older format.
        timed_process(
            [programs["old"], *f"data synth {name} --assets {assets} --days {days} --no-events".split()], folder
        )
    yield both("a tiny replay", "replay tiny --agent equal --db {side}.db", 1, repeats=7)
    if REAL_DATA.exists():
        (folder / "sp500").symlink_to(REAL_DATA.resolve())
        agents = "--agent equal --agent market --agent dwp:p=-0.5"
        yield both("three agents on the S&P 500", f"replay sp500 {agents} --start 2005-01-03 --db {{side}}.db", 1)
    free = "--cost-bps 0 --set gross_limit=1e9 --set keep=equity"  # Costs would ruin it, and end the work early.
    yield both("ucb1, 500 x 5,800", f"replay large --agent ucb1 {free} --db {{side}}.db", 1 / 1.7)
    fit = "fit ten-years --agent gp:features=cap+roa --no-plot --out {side}.json"
    yield both("a default CAP+ROA fit, 500 x 2,520", fit, 1 / 2, repeats=2)
    ours, theirs = (json.loads((folder / f"{side}.json").read_text())["seed_gap"] for side in programs)
    yield Figure("its seed gap", ours, theirs, OLD, unit="of 2")
