"""Commands that should answer at once, and the demo."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measure import NEXTOPEN, Figure, timed_process


def run(folder: Path) -> Iterator[Figure]:
    for label in ("first run after installing", "later runs"):
        demo = timed_process([*NEXTOPEN, "demo"], folder, NUMBA_CACHE_DIR=str(folder / "kernels"))
        yield Figure(f"nextopen demo, {label}", demo.seconds)

    def best(*command: str) -> float:
        return min(timed_process(command, folder).seconds for _ in range(9))

    pandas = best(sys.executable, "-c", "import pandas")
    for arguments in (["--help"], ["sql", "select run from runs"], ["runs"]):
        yield Figure(f"nextopen {arguments[0]}", best(*NEXTOPEN, *arguments), pandas, "import pandas", 1 / 2)
