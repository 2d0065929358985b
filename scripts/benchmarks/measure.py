"""How the benchmark times things, and what it reports."""

from __future__ import annotations

import gc
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

NEXTOPEN = [str(Path(sys.executable).with_name("nextopen"))]


@dataclass(frozen=True)
class Figure:
    """Our measurement, beside a reference taken in the same run."""

    name: str
    ours: float
    reference: float | None = None
    against: str = ""  # what the reference is
    at_most: float | None = None  # the target for ours / reference; 3x faster is 1 / 3
    unit: str = "s"


@dataclass(frozen=True)
class Process:
    seconds: float
    peak_mb: float
    stdout: str


def best_of(repeats: int, work: Callable[[], object]) -> float:
    """The shortest wall time, which is the one least disturbed by other programs."""
    times = []
    for _ in range(repeats):
        gc.collect()
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return min(times)


def timed_process(command: Sequence[str | Path], cwd: Path | None = None, **env: str) -> Process:
    """Run a whole process. A small launcher measures it, as a child inherits its parent's peak memory."""
    launcher = (
        "import os, subprocess, sys, time; started = time.perf_counter(); child = subprocess.Popen(sys.argv[2:]);"
        "_, status, usage = os.wait4(child.pid, 0);"
        "open(sys.argv[1], 'w').write(f'{time.perf_counter() - started} {usage.ru_maxrss}'); sys.exit(status != 0)"
    )
    # Every process may keep its bytecode, as it does on a user's machine.
    env = {key: value for key, value in os.environ.items() if key != "PYTHONDONTWRITEBYTECODE"} | env
    with tempfile.NamedTemporaryFile("r") as usage:
        arguments = [sys.executable, "-c", launcher, usage.name, *map(str, command)]
        done = subprocess.run(arguments, cwd=cwd, env=env, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(f"{command} failed:\n{done.stderr[-2000:]}")
        seconds, peak = map(float, usage.read().split())
    return Process(seconds, peak / (2**20 if sys.platform == "darwin" else 2**10), done.stdout)
