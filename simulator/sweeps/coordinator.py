"""Hand a sweep's remaining points out in passes, and store each as it comes back. Only this process writes."""

from __future__ import annotations

import json
import math
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from itertools import count

from nextopen.agents.base import Agent, text_of
from nextopen.brokers.simulated import SimulatedBroker
from nextopen.engine.agent_run import AgentRun
from nextopen.engine.journal import Journal
from nextopen.inputs import new_run
from nextopen.market.market import Market
from nextopen.settings import Settings
from nextopen.storage.runs import RunRecord
from nextopen.storage.sweeps import PointRun, StoredSweep
from nextopen.support.blame import blamed_on
from nextopen.support.errors import NextopenError
from nextopen.sweeps.code import Watch
from nextopen.sweeps.grid import Grid, Point
from nextopen.sweeps.passes import Markets, Order, Outcome, Pool

# A pass is held in memory until it ends, and is lost if the sweep is stopped.
POINTS_A_PASS = 32
DAYS_A_PASS = 40_000  # over all its points
FILLS_A_PASS = 2_000_000
SECONDS_A_PASS = 10.0

WORKER_DIED = "its worker process died twice while running it: it crashed, was killed or ran out of memory"


@dataclass(frozen=True)
class Entry:
    """A point that is ready to run."""

    point: Point
    agent: Agent
    settings: Settings
    market: Market
    run: RunRecord  # its row of `runs`


class Coordinator:
    def __init__(self, grid: Grid, markets: Markets, stored: StoredSweep, pool: Pool, watch: Watch) -> None:
        self._grid, self._markets, self._stored, self._pool, self._watch = grid, markets, stored, pool, watch
        self._waiting: deque[int] = deque()
        self._suspects: deque[Entry] = deque()  # their worker died, so each runs again alone
        self._on_trial = False  # whether the pass under way is a suspect's
        self._under_way: dict[int, list[Entry]] = {}
        self._tickets = count()
        self._seconds_a_point = SECONDS_A_PASS  # until one has been timed

    def run(self, numbers: Iterable[int], progress: Callable[[int, int], None]) -> None:
        self._waiting.extend(numbers)
        self._done, self._progress = self._grid.size - len(self._waiting), progress
        progress(self._done, self._grid.size)
        self._hand_out()
        while self._under_way:
            ticket, outcome = self._pool.collect()
            entries = self._under_way.pop(ticket)
            ended = self._finished(entries, outcome) if outcome else self._lost(entries)
            self._on_trial = False
            self._hand_out()  # first, so that no worker waits for the disk
            self._store(ended)

    def _hand_out(self) -> None:
        """A suspect runs with nothing beside it, so that no other point can be why its worker dies again."""
        if self._suspects and not self._under_way:
            self._submit([self._suspects.popleft()])
            self._on_trial = True
        while self._waiting and len(self._under_way) < self._pool.capacity and not (self._suspects or self._on_trial):
            if entries := self._next_pass():
                self._submit(entries)

    def _submit(self, entries: list[Entry]) -> None:
        self._under_way[ticket := next(self._tickets)] = entries
        agents = [self._pool.describe(entry.point.number, entry.agent) for entry in entries]
        self._pool.submit(ticket, Order(agents, entries[0].settings, entries[0].point.days))

    def _next_pass(self) -> list[Entry]:
        """Points that cannot even start are stored as failed on the way."""
        entries: list[Entry] = []
        refused: list[PointRun] = []
        scenario, size = self._grid.point(self._waiting[0]).scenario, 1
        while self._waiting and len(entries) < size and len(refused) < POINTS_A_PASS:
            if (point := self._grid.point(self._waiting[0])).scenario != scenario:
                break
            self._waiting.popleft()
            try:
                entries.append(self._entry(point))
                size = self._pass_size(entries[0]) if len(entries) == 1 else size
            except NextopenError as error:
                refused.append(self._refused(point, str(error)))
        self._store(refused)
        return entries

    def _pass_size(self, first: Entry) -> int:
        days, market = len(first.point.days), first.market
        fills = days * market.daily.bounds[-1] / len(market) if first.settings.keep == "all" else 1
        # Passes shrink towards the end, so that the workers finish together.
        share = math.ceil(len(self._waiting) / (2 * self._pool.capacity - 1))
        limits = POINTS_A_PASS, DAYS_A_PASS / days, FILLS_A_PASS / fills, SECONDS_A_PASS / self._seconds_a_point, share
        return int(min(limits))

    def _entry(self, point: Point) -> Entry:
        settings = Settings.of(**point.settings)
        market = self._markets.under(settings)
        market.benchmark_returns(settings.benchmark)
        with blamed_on(point.template._name):
            agent = point.agent()
            run = self._row(point, agent, settings, market)
        return Entry(point, agent, settings, market, run)

    def _row(self, point: Point, agent: Agent, settings: Settings, market: Market) -> RunRecord:
        trader = AgentRun(agent, settings, Journal(), SimulatedBroker)
        return new_run(f"{self._stored.name}/{point.label}", "sweep", trader, market, point.days[0])

    def _refused(self, point: Point, cause: str) -> PointRun:
        """With no agent to describe itself, the row says what was asked for."""
        asked = {name: text_of(value) for name, value in point.changes.items()}
        spec = ",".join(f"{name}={text}" for name, text in asked.items())
        run = self._row(point, Agent(), self._grid.settings, self._markets.base)
        settings = json.dumps(json.loads(run.settings) | point.settings, default=str)
        agent = f"{point.template._name}:{spec}".rstrip(":")
        return _failed(point, replace(run, agent=agent, parameters=json.dumps(asked), settings=settings), cause)

    def _finished(self, entries: list[Entry], outcome: Outcome) -> list[PointRun]:
        self._watch.check()
        self._seconds_a_point = outcome.seconds / len(entries)
        runs = []
        for position, entry in enumerate(entries):
            run, batches = replace(entry.run, status=outcome.status(position)), outcome.batches(position, entry.market)
            runs.append(PointRun(entry.point.number, entry.point.parameters, run, batches))
        return runs

    def _lost(self, entries: list[Entry]) -> list[PointRun]:
        if self._on_trial:
            return [_failed(entries[0].point, entries[0].run, WORKER_DIED)]
        self._suspects.extend(entries)
        return []

    def _store(self, runs: list[PointRun]) -> None:
        if runs:
            self._stored.add(runs)
            self._done += len(runs)
            self._progress(self._done, self._grid.size)


def _failed(point: Point, run: RunRecord, cause: str) -> PointRun:
    return PointRun(point.number, point.parameters, replace(run, status="failed", message=cause), [])
