"""What a run must remember to go on in another process, as typed models.

Asset numbers hold only within one `Market`, so each saved number comes with the asset's id and symbol.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from nextopen.agents.rules import RulesState
from nextopen.agents.skipping import Skipping
from nextopen.engine.run import Run
from nextopen.market.dataset import Ints
from nextopen.market.market import Market
from nextopen.support.models import StoredModel


class NamedAssets(StoredModel):
    """Some assets as they were known on one day."""

    numbers: np.ndarray
    ids: list[str]
    symbols: list[str]

    @classmethod
    def of(cls, market: Market, numbers: Ints, day: int) -> NamedAssets:
        assets = market.assets
        symbols = assets.listing_symbols[assets.listing_on(numbers, day)].tolist()
        return cls(numbers=numbers, ids=[assets.keys[number] for number in numbers.tolist()], symbols=symbols)

    def renumbered(self, market: Market, day: int) -> dict[int, int]:
        """Each saved number, and the asset's number in this market. Those that it does not have are left out."""
        found = (market.find(key, symbol, day) for key, symbol in zip(self.ids, self.symbols, strict=True))
        return {old: new for old, new in zip(self.numbers.tolist(), found, strict=True) if new is not None}


class Books(StoredModel):
    """A broker's account on one evening, with its order for the next open."""

    date: str
    assets: NamedAssets
    broker: dict[str, Any]  # From `Broker.save_state`.
    benchmark: float
    units: float = 1.0

    @classmethod
    def of(cls, run: Run, market: Market, day: int) -> Books:
        state = run.broker.save_state()
        known = np.asarray(state["known"], np.int64)
        assets = NamedAssets.of(market, known[known >= 0], day)
        return cls(date=str(market.dates[day]), assets=assets, broker=state, benchmark=run.benchmark, units=run.units)

    def restore(self, run: Run, market: Market) -> None:
        run.journal.day = market.last_day_by(self.date)
        run.broker.load_state(self.broker, self.assets.renumbered(market, run.journal.day))
        run.benchmark, run.units, run.is_new = self.benchmark, self.units, False


class RunState(StoredModel):
    """An `AgentRun` between two days."""

    spec: str
    agent: bytes  # The agent's own state. It is encoded apart, so that the rest can be read without it.
    books: Books
    pays_costs: bool
    rules: RulesState | None
    skipping: Skipping = Skipping()
    generator: np.random.Generator | None  # None until the agent has used it.
    announced: NamedAssets  # The universe as the agent last heard of it.
    labels: set[str]
    characteristics_used: set[str]
    trading_from: str
    ready: bool
    said_warming_up: bool
    has_ordered: bool
    children: dict[str, RunState]
