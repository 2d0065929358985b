"""A pass is one replay of several points, which share each day's market events. This is what a worker does."""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any, Self

from nextopen.agents.base import Agent
from nextopen.inputs import market_for
from nextopen.market.market import Market
from nextopen.replay import Replay
from nextopen.settings import Settings
from nextopen.storage.batches import Batch, as_matrix
from nextopen.storage.runs import Status


@dataclass(frozen=True)
class Order:
    agents: list[Any]  # each as `Pool.describe` put it
    settings: Settings
    days: range


@dataclass(frozen=True)
class Outcome:
    runs: list[list[dict[str, Any]]]  # each agent's batches, less the dates and assets that the coordinator has too
    seconds: float

    def packed(self) -> Outcome:
        """For the way to another process: an array travels much faster than the objects in its rows."""
        for batch in chain.from_iterable(self.runs):
            batch["rows"]["equity"] = as_matrix(batch["rows"]["equity"])
        return self

    def status(self, position: int) -> Status:
        return self.runs[position][-1]["standing"].status

    def batches(self, position: int, market: Market) -> Iterator[Batch]:
        return (Batch(dates=market.dates, assets=market.assets, **batch) for batch in self.runs[position])


class Markets:
    """A dataset's market under a sweep's own settings, and under the last others that were asked for."""

    def __init__(self, market: Market) -> None:
        self.base = self._latest = market

    def under(self, settings: Settings) -> Market:
        if settings.market_rules == self.base.rules:
            return self.base
        self._latest = market_for(self._latest, settings)
        return self._latest


def run_pass(order: Order, markets: Markets, build: Callable[[Any], Agent]) -> Outcome:
    market, started = markets.under(order.settings), time.perf_counter()
    agents = {str(position): build(agent) for position, agent in enumerate(order.agents)}
    start, end = market.dates[order.days[0]], market.dates[order.days[-1]]
    replay = Replay(market, agents, start=start, end=end, mode="sweep", **order.settings.model_dump())
    replay.run()
    runs = [
        [{name: part for name, part in vars(batch).items() if name not in ("dates", "assets")} for batch in batches]
        for batches in replay.recorder.batches  # type: ignore[union-attr]
    ]
    return Outcome(runs, time.perf_counter() - started)


class Pool(ABC):
    """Somewhere to run passes."""

    capacity: int  # how many to have under way

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    @abstractmethod
    def describe(self, number: int, agent: Agent) -> Any:
        """What a worker needs to build a point's agent."""

    @abstractmethod
    def submit(self, ticket: int, order: Order) -> None: ...

    @abstractmethod
    def collect(self) -> tuple[int, Outcome | None]:
        """Wait for any pass to end. None means that its worker died."""

    @abstractmethod
    def close(self) -> None: ...
