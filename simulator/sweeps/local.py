"""Run tasks on this machine: in this process, or in one worker process for each core."""

from __future__ import annotations

import multiprocessing
import pickle
import sys
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from nextopen.agents.base import Agent
from nextopen.agents.baselines.generated import Equal
from nextopen.agents.config.recipes import from_recipe, recipe_of
from nextopen.brokers.base import RATES
from nextopen.market.market import Market
from nextopen.settings import Settings
from nextopen.support.errors import NextopenError
from nextopen.support.processes import become_worker
from nextopen.sweeps.grid import Grid
from nextopen.sweeps.tasks import MarketCache, Pool, Task, TaskResult, run_task

# After a fork, these libraries would wait for threads that the new process does not have.
BROKEN_BY_FORKING = ("jax", "polars", "tensorflow", "torch")

# In a worker process: its markets, and how it builds an agent from what `Pool.describe` gave.
_worker: tuple[MarketCache, Callable[[Any], Agent]]


def can_fork() -> bool:
    return sys.platform == "linux" and not any(name in sys.modules for name in BROKEN_BY_FORKING)


class ThisProcess(Pool):
    """Runs each task in the caller's own process, when it is collected."""

    capacity = 1

    def __init__(self, markets: MarketCache) -> None:
        self._markets = markets

    def describe(self, number: int, agent: Agent) -> Agent:
        return agent

    def submit(self, ticket: int, task: Task) -> None:
        self._waiting = ticket, task

    def collect(self) -> tuple[int, TaskResult]:
        ticket, task = self._waiting
        return ticket, run_task(task, self._markets, lambda agent: agent)

    def close(self) -> None:
        pass


class WorkerProcesses(Pool):
    """A process pool. Forked workers start at once and share the market; other workers load a copy of the data.

    When one worker dies, the pool loses every task under way, and the coordinator runs their points again one by one.
    Results come back in temporary files, since the pool would wait for ever on a worker killed halfway through
    sending a large one.
    """

    def __init__(self, count: int, markets: MarketCache, grid: Grid, forked: bool) -> None:
        self.capacity, self._markets, self._grid, self._forked = count, markets, grid, forked
        self._folder = TemporaryDirectory(prefix="nextopen-")
        self._executor: ProcessPoolExecutor | None = None
        self._tickets: dict[Future[None], int] = {}

    def describe(self, number: int, agent: Agent) -> Any:
        return number if self._forked else recipe_of(agent)

    def submit(self, ticket: int, task: Task) -> None:
        try:
            future = (self._executor or self._start()).submit(_run_in_worker, task, self._file(ticket))
        except BrokenProcessPool:
            self._stop()
            future = self._start().submit(_run_in_worker, task, self._file(ticket))
        self._tickets[future] = ticket

    def collect(self) -> tuple[int, TaskResult | None]:
        future = min(wait(self._tickets, return_when=FIRST_COMPLETED).done, key=self._tickets.__getitem__)
        ticket = self._tickets.pop(future)
        try:
            future.result()
        except BrokenProcessPool:
            return ticket, None
        result = _load(self._file(ticket))
        self._file(ticket).unlink()
        return ticket, result

    def close(self) -> None:
        with self._folder:
            self._stop()

    def _file(self, name: int | str) -> Path:
        return Path(self._folder.name, str(name))

    def _start(self) -> ProcessPoolExecutor:
        inputs: tuple[MarketCache, Grid] | Path
        if self._forked:
            self._load_kernels()
            context, inputs = multiprocessing.get_context("fork"), (self._markets, self._grid)
        else:
            from joblib.externals.loky.backend import get_context

            # Unlike `spawn`, loky starts a process without running the user's script again.
            context, inputs = get_context("loky"), self._file("market")
            _dump((self._markets.base.dataset, self._markets.base.rules), inputs)
        self._executor = ProcessPoolExecutor(self.capacity, context, _start_worker, (inputs,))
        try:
            # Without this trial, workers that cannot start at all would be blamed on each point in turn.
            for trial in [self._executor.submit(int) for _ in range(self.capacity)]:
                trial.result()
        except BrokenProcessPool:
            raise NextopenError("a worker process could not start. With one job, none is needed") from None
        return self._executor

    def _load_kernels(self) -> None:
        """Replay the data's first two days, so that every forked worker finds the compiled kernels loaded."""
        days = range(min(2, len(self._markets.base)))
        left_out = {"holdings", "cash", *RATES}  # These may be valid only from the sweep's own first day.
        settings = Settings(**self._grid.settings.model_dump(exclude=left_out))
        run_task(Task([None], settings, days), self._markets, lambda _: Equal())

    def _stop(self) -> None:
        if self._executor:
            for process in list(self._executor._processes.values()):  # From Python 3.14, this is `kill_workers`.
                process.terminate()
            self._executor.shutdown(cancel_futures=True)
            self._executor = None


def _start_worker(inputs: tuple[MarketCache, Grid] | Path) -> None:
    global _worker
    become_worker()  # A killed sweep must leave nothing running, and nothing that holds its lock.
    np.random.seed()  # Forked workers would otherwise all draw the same numbers from numpy's global generator.
    sys.stdout, sys.stderr = (getattr(stream, "rich_proxied_file", stream) for stream in (sys.stdout, sys.stderr))
    threadpool_limits(1, "openmp")  # Every core has a worker, and OpenMP's threads do not survive a fork.
    if isinstance(inputs, Path):
        _worker = MarketCache(Market(*_load(inputs))), from_recipe
    else:
        markets, grid = inputs
        _worker = markets, lambda number: grid.point(number).agent()


def _run_in_worker(task: Task, file: Path) -> None:
    _dump(run_task(task, *_worker).packed(), file)
    sys.stdout.flush()


def _dump(value: object, file: Path) -> None:
    """Pickle is safe here: the folder is private to this sweep, and is deleted with it."""
    with file.open("wb") as stream:
        pickle.dump(value, stream, pickle.HIGHEST_PROTOCOL)


def _load(file: Path) -> Any:
    with file.open("rb") as stream:
        return pickle.load(stream)
