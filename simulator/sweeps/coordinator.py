"""Hand a sweep's remaining points out in tasks, and store each as it comes back. Only this process writes."""

from __future__ import annotations

import json
import math
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from itertools import count

from nextopen.agents.base import Agent, text_of
from nextopen.agents.config.recipes import quick_recipe_of
from nextopen.brokers.simulated import SimulatedBroker
from nextopen.engine.agent_run import AgentRun
from nextopen.engine.conditions import DailyConditions
from nextopen.engine.journal import Journal
from nextopen.inputs import most_fills, new_run, source_of
from nextopen.market.market import Market
from nextopen.provenance import provenance_of
from nextopen.settings import Settings
from nextopen.storage.provenance import Provenance
from nextopen.storage.runs import RunRecord
from nextopen.storage.sweeps import FinishedPoint, SweepWriter
from nextopen.support.blame import blamed_on
from nextopen.support.errors import NextopenError
from nextopen.sweeps.code import FileWatch
from nextopen.sweeps.grid import Grid, Point
from nextopen.sweeps.tasks import MarketCache, Pool, Task, TaskResult

# A task's rows are held in memory until it ends, and are lost if the sweep is stopped.
POINTS_A_TASK = 32
DAYS_A_TASK = 40_000  # Summed over its points.
FILLS_A_TASK = 2_000_000
SECONDS_A_TASK = 10.0

WORKER_DIED = "its worker process died twice while running it: it crashed, was killed or ran out of memory"


@dataclass(frozen=True)
class ReadyPoint:
    """A point that is ready to run."""

    point: Point
    agent: Agent
    settings: Settings
    market: Market
    run: RunRecord  # Its row of `runs`.


class Coordinator:
    """Keeps a pool busy until every point is stored."""

    def __init__(self, grid: Grid, markets: MarketCache, stored: SweepWriter, pool: Pool, watch: FileWatch) -> None:
        self._grid, self._markets, self._stored, self._pool, self._watch = grid, markets, stored, pool, watch
        self._waiting: deque[int] = deque()
        self._suspects: deque[ReadyPoint] = deque()  # They were lost when a worker died, so each runs again alone.
        self._running_suspect = False
        self._under_way: dict[int, list[ReadyPoint]] = {}
        self._tickets = count()
        self._provenances: dict[tuple[object, ...], Provenance] = {}
        self._seconds_a_point = SECONDS_A_TASK  # A guess, until one has been timed.

    def run(self, numbers: Iterable[int], progress: Callable[[int, int], None]) -> None:
        self._waiting.extend(numbers)
        self._done, self._progress = self._grid.size - len(self._waiting), progress
        progress(self._done, self._grid.size)
        self._hand_out()
        while self._under_way:
            ticket, result = self._pool.collect()
            points = self._under_way.pop(ticket)
            ended = self._finished(points, result) if result else self._lost(points)
            self._running_suspect = False
            self._hand_out()  # This comes first, so that no worker waits for the disk.
            self._store(ended)

    def _hand_out(self) -> None:
        """A suspect runs with nothing beside it, so if a worker dies again, that point is the cause."""
        if self._suspects and not self._under_way:
            self._submit([self._suspects.popleft()])
            self._running_suspect = True
        if self._suspects or self._running_suspect:
            return
        while self._waiting and len(self._under_way) < self._pool.capacity:
            if points := self._next_task():
                self._submit(points)

    def _submit(self, points: list[ReadyPoint]) -> None:
        self._under_way[ticket := next(self._tickets)] = points
        agents = [self._pool.describe(ready.point.number, ready.agent) for ready in points]
        self._pool.submit(ticket, Task(agents, points[0].settings, points[0].point.days))

    def _next_task(self) -> list[ReadyPoint]:
        """The next few points of one scenario. Those that cannot even start are stored as failed on the way."""
        points: list[ReadyPoint] = []
        refused: list[FinishedPoint] = []
        scenario, size = self._grid.point(self._waiting[0]).scenario, 1
        while self._waiting and len(points) < size and len(refused) < POINTS_A_TASK:
            if (point := self._grid.point(self._waiting[0])).scenario != scenario:
                break
            self._waiting.popleft()
            try:
                points.append(self._ready(point))
                if len(points) == 1:
                    size = self._task_size(points[0])
            except NextopenError as error:
                refused.append(self._refused(point, str(error)))
        self._store(refused)
        return points

    def _task_size(self, first: ReadyPoint) -> int:
        """How many points like the first to put in one task."""
        days = len(first.point.days)
        fills = most_fills(first.market, first.point.days) if first.settings.keep == "all" else 1
        # Tasks shrink towards the end, so that the workers finish together.
        share = math.ceil(len(self._waiting) / (2 * self._pool.capacity - 1))
        limits = POINTS_A_TASK, DAYS_A_TASK / days, FILLS_A_TASK / fills, SECONDS_A_TASK / self._seconds_a_point, share
        return int(min(limits))

    def _ready(self, point: Point) -> ReadyPoint:
        settings = Settings.of(**point.settings)
        market = self._markets.under(settings)
        market.benchmark(settings.benchmark)
        DailyConditions.of(settings, market, point.days[0])  # It refuses settings that do not fit the data.
        with blamed_on(point.template._name):
            agent = point.agent()
            run = replace(self._row(point, agent, settings, market), provenance=self._provenance(point, agent))
        return ReadyPoint(point, agent, settings, market, run)

    def _provenance(self, point: Point, agent: Agent) -> Provenance:
        """Files are read once for all the points that differ only in numbers, which cannot name a file."""
        key = id(point.template), *(text_of(one) for one in point.changes.values() if not isinstance(one, int | float))
        if (known := self._provenances.get(key)) and known.recipe:
            return replace(known, recipe=quick_recipe_of(agent)[0])
        return self._provenances.setdefault(key, provenance_of(agent, SimulatedBroker, source_of(self._markets.base)))

    def _row(self, point: Point, agent: Agent, settings: Settings, market: Market) -> RunRecord:
        run = AgentRun(agent, settings, Journal())
        return new_run(f"{self._stored.name}/{point.label}", "sweep", run, market, point.days[0], None)

    def _refused(self, point: Point, cause: str) -> FinishedPoint:
        """A failed point whose agent could not be built. Its row of `runs` records what was asked for."""
        asked = {name: text_of(value) for name, value in point.changes.items()}
        spec = ",".join(f"{name}={text}" for name, text in asked.items())
        run = self._row(point, Agent(), self._grid.settings, self._markets.base)
        settings = json.dumps(json.loads(run.settings) | point.settings, default=str)
        agent = f"{point.template._name}:{spec}".rstrip(":")
        return _failed(point, replace(run, agent=agent, parameters=json.dumps(asked), settings=settings), cause)

    def _finished(self, points: list[ReadyPoint], result: TaskResult) -> list[FinishedPoint]:
        self._watch.check()
        self._seconds_a_point = result.seconds / len(points)
        runs = []
        for position, ready in enumerate(points):
            run, batches = replace(ready.run, status=result.status(position)), result.batches(position, ready.market)
            runs.append(FinishedPoint(ready.point.number, ready.point.parameters, run, batches))
        return runs

    def _lost(self, points: list[ReadyPoint]) -> list[FinishedPoint]:
        if self._running_suspect:
            return [_failed(points[0].point, points[0].run, WORKER_DIED)]
        self._suspects.extend(points)
        return []

    def _store(self, runs: list[FinishedPoint]) -> None:
        if runs:
            self._stored.add(runs)
            self._done += len(runs)
            self._progress(self._done, self._grid.size)


def _failed(point: Point, run: RunRecord, cause: str) -> FinishedPoint:
    return FinishedPoint(point.number, point.parameters, replace(run, status="failed", message=cause), [])
