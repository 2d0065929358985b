"""The whole command beside cvxportfolio and zipline-reloaded, neither of which stores anything."""

from __future__ import annotations

import json
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measure import Figure
from benchmarks.peers import Case, disagreement
from benchmarks.workload import workload

DAYS, ZIPLINE_DAYS = 5800, 500


def run(folder: Path) -> Iterator[Figure]:
    base, short = (
        Case(folder, "500 x 5,800", workload(500, DAYS)),
        Case(folder, "500 x 500", workload(500, ZIPLINE_DAYS)),
    )
    name, ours = f"{base.name}: whole command", min(base.ours().seconds for _ in range(3))
    yield Figure(name, ours, base.peer("cvxportfolio").seconds, "cvxportfolio", 1 / 12)
    scaled = json.loads(short.peer("zipline").stdout)["seconds"] * DAYS / ZIPLINE_DAYS
    yield Figure(name, ours, scaled, f"zipline's simulation alone, scaled from {ZIPLINE_DAYS} days", 1 / 150)
    small = Case(folder, "50 x 500", workload(50, 500))
    yield disagreement(small, "cvxportfolio")
    yield disagreement(small, "zipline", whole_shares=True, size_at="close")
