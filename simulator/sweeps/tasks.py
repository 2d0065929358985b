"""What a worker does. A task is one replay of several points, which share the work of reading each day's market."""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any, Self

from nextopen.agents.base import Agent
from nextopen.agents.signals import SignalCache
from nextopen.inputs import market_for
from nextopen.market.market import Market
from nextopen.replay import Replay
from nextopen.settings import Settings
from nextopen.storage.batches import Batch, as_matrix
from nextopen.storage.runs import Status


@dataclass(frozen=True)
class Task:
    """Some points with the same settings and days, for one worker to replay together."""

    agents: list[Any]  # Each as `Pool.describe` gave it.
    settings: Settings
    days: range


@dataclass(frozen=True)
class TaskResult:
    """The rows that a task's points produced, and how long that took."""

    runs: list[list[dict[str, Any]]]  # Each point's batches, less the market, which the coordinator has.
    seconds: float

    def packed(self) -> TaskResult:
        """Get ready to be sent to another process. An array travels much faster than a list of rows."""
        for batch in chain.from_iterable(self.runs):
            batch["rows"]["equity"] = as_matrix(batch["rows"]["equity"])
        return self

    def status(self, position: int) -> Status:
        return self.runs[position][-1]["standing"].status

    def batches(self, position: int, market: Market) -> Iterator[Batch]:
        return (Batch(market, **batch) for batch in self.runs[position])


class MarketCache:
    """What the points that one process runs can share: markets, and the signals that agents compute from them.

    It keeps the sweep's own market, and the last that was built from the same data under other settings.
    """

    def __init__(self, market: Market) -> None:
        self.base = self._latest = market
        self.signals = SignalCache()

    def under(self, settings: Settings) -> Market:
        if settings.market_rules == self.base.rules:
            return self.base
        self._latest = market_for(self._latest, settings)
        return self._latest


def run_task(task: Task, markets: MarketCache, build: Callable[[Any], Agent]) -> TaskResult:
    market, started = markets.under(task.settings), time.perf_counter()
    agents = {str(position): build(agent) for position, agent in enumerate(task.agents)}
    start, end = market.dates[task.days[0]], market.dates[task.days[-1]]
    replay = Replay(
        market, agents, start=start, end=end, mode="sweep", signal_cache=markets.signals, **task.settings.model_dump()
    )
    replay.run()
    runs = [
        [{name: part for name, part in vars(batch).items() if name != "market"} for batch in batches]
        for batches in replay.recorder.batches  # type: ignore[union-attr]
    ]
    return TaskResult(runs, time.perf_counter() - started)


class Pool(ABC):
    """Somewhere to run tasks: this process, worker processes or a cluster."""

    capacity: int  # How many tasks to have under way at once.

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    @abstractmethod
    def describe(self, number: int, agent: Agent) -> Any:
        """What a worker needs to build a point's agent."""

    @abstractmethod
    def submit(self, ticket: int, task: Task) -> None:
        """Start a task. `collect` will name it by its ticket."""

    @abstractmethod
    def collect(self) -> tuple[int, TaskResult | None]:
        """Wait for any task to end. None means that it was lost, because a worker died."""

    @abstractmethod
    def close(self) -> None:
        """Stop whatever is still running."""
