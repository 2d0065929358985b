"""Run passes on this machine: in this process, or in one worker process for each core.

Each worker has a pipe of its own. The standard pools cannot tell which task killed a worker, and lose them all.
"""

from __future__ import annotations

import gc
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from typing import Any

from threadpoolctl import threadpool_limits

from nextopen.agents.base import Agent
from nextopen.agents.baselines.generated import Equal
from nextopen.agents.config.recipes import from_recipe, recipe_of
from nextopen.market.market import Market
from nextopen.support.errors import NextopenError
from nextopen.sweeps.grid import Grid
from nextopen.sweeps.passes import Markets, Order, Outcome, Pool, run_pass

BROKEN_BY_FORKING = ("jax", "polars", "tensorflow", "torch")  # a copy would wait for threads that it does not have


def can_fork() -> bool:
    return sys.platform == "linux" and not any(name in sys.modules for name in BROKEN_BY_FORKING)


class ThisProcess(Pool):
    capacity = 1

    def __init__(self, markets: Markets) -> None:
        self._markets = markets

    def describe(self, number: int, agent: Agent) -> Agent:
        return agent

    def submit(self, ticket: int, order: Order) -> None:
        self._waiting = ticket, order

    def collect(self) -> tuple[int, Outcome]:
        ticket, order = self._waiting
        return ticket, run_pass(order, self._markets, lambda agent: agent)

    def close(self) -> None:
        pass


class Workers(Pool):
    """Forked workers start at once, and share the market and the loaded kernels. Fresh ones are sent the data."""

    def __init__(self, count: int, markets: Markets, grid: Grid, forked: bool) -> None:
        self.capacity, self._markets, self._grid, self._forked = count, markets, grid, forked
        self._processes: dict[Connection, Any] = {}
        self._tickets: dict[Connection, int] = {}

    def describe(self, number: int, agent: Agent) -> Any:
        return number if self._forked else recipe_of(agent)

    def submit(self, ticket: int, order: Order) -> None:
        if len(self._processes) < self.capacity:
            self._start_missing()
        pipe = next(pipe for pipe in self._processes if pipe not in self._tickets)
        self._tickets[pipe] = ticket
        with suppress(OSError):  # it has died, as `collect` will find
            pipe.send(order)

    def collect(self) -> tuple[int, Outcome | None]:
        ready = wait(list(self._tickets))
        pipe = next(pipe for pipe in self._tickets if pipe in ready)  # the one that was asked first
        ticket = self._tickets.pop(pipe)
        try:
            answer = pipe.recv()
        except (EOFError, OSError):
            self._end(pipe)
            return ticket, None
        if isinstance(answer, NextopenError):
            raise answer
        return ticket, answer

    def close(self) -> None:
        for pipe in list(self._processes):
            self._end(pipe)

    def _start_missing(self) -> None:
        if self._forked:
            self._load_kernels()
            context: Any = multiprocessing.get_context("fork")
            inherited = self._markets, lambda number: self._grid.point(number).agent()
        else:
            from joblib.externals.loky.backend import get_context

            context, inherited = get_context("loky"), None  # unlike `spawn`, it does not run the user's script again
        started = []
        while len(self._processes) < self.capacity:
            pipe, theirs = multiprocessing.Pipe()
            process = context.Process(target=_serve, args=(theirs, os.getpid(), inherited))
            process.start()
            theirs.close()
            self._processes[pipe] = process
            started.append(pipe)
        try:
            for pipe in started:
                pipe.recv()
                if not self._forked:
                    pipe.send((self._markets.base.dataset, self._markets.base.rules))
        except (EOFError, OSError):
            raise NextopenError("a worker process could not start. With one job, none is needed") from None

    def _load_kernels(self) -> None:
        """Once here, rather than in every worker."""
        days = range(min(2, len(self._markets.base)))
        run_pass(Order([None], self._grid.settings, days), self._markets, lambda _: Equal())

    def _end(self, pipe: Connection) -> None:
        process = self._processes.pop(pipe)
        process.terminate()
        process.join()
        pipe.close()


def _serve(pipe: Connection, parent: int, inherited: tuple[Markets, Callable[[Any], Agent]] | None) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the coordinator, which ends its workers
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=_end_with, args=(parent,), daemon=True).start()
    gc.freeze()  # the collector would copy every inherited page, and might close the coordinator's files
    sys.stdout, sys.stderr = (getattr(stream, "rich_proxied_file", stream) for stream in (sys.stdout, sys.stderr))
    threadpool_limits(1, "openmp")  # the cores are taken, and OpenMP's threads do not survive a fork
    with suppress(EOFError, ConnectionError):
        pipe.send("ready")
        markets, build = inherited or (Markets(Market(*pipe.recv())), from_recipe)
        while True:
            order = pipe.recv()
            try:
                answer: Outcome | NextopenError = run_pass(order, markets, build).packed()
            except NextopenError as error:
                answer = error
            sys.stdout.flush()
            pipe.send(answer)


def _end_with(parent: int) -> None:
    """A killed coordinator must leave nothing running, and nothing that holds the sweep's lock."""
    while os.getppid() == parent:
        time.sleep(0.2)
    os._exit(1)
