"""What a user sees when stepping through a replay."""

from __future__ import annotations

import datetime
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from nextopen.agents.base import Agent
from nextopen.engine.agent_run import AgentRun
from nextopen.engine.journal import FILL_WIDTH
from nextopen.market.dataset import Floats
from nextopen.market.events import FILL_REASONS, Action
from nextopen.market.market import Market
from nextopen.market.view import MarketView

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class AccountSnapshot:
    """One run at one close. Only `agent`, which is the live one, changes afterwards."""

    status: str
    equity: float
    cash: float
    agent: Agent
    _market: Market = field(repr=False)
    _day: int = field(repr=False)
    _positions: Floats = field(repr=False)
    _fills: Floats = field(repr=False)
    _target: Floats | None = field(repr=False)

    @classmethod
    def of(cls, market: Market, day: int, run: AgentRun) -> AccountSnapshot:
        last, statement = run.journal.blocks["fills"][-1:], run.statement
        fills = last[0][1] if last and last[0][0] == day else np.empty((0, FILL_WIDTH))
        target = None if run.holds or run.status in ("failed", "insolvent") else run.target()
        positions = run.broker.positions()
        return cls(run.status, statement.equity, statement.cash, run.agent, market, day, positions, fills, target)

    @property
    def positions(self) -> pd.DataFrame:
        frame = self._frame(self._positions, ["quantity", "price"])
        return frame.assign(value=frame["quantity"] * frame["price"])

    @property
    def fills(self) -> pd.DataFrame:
        """This morning's."""
        frame = self._frame(self._fills, ["quantity", "price", "fee", "reason", "weight"])
        return frame.assign(reason=[FILL_REASONS[int(code)] for code in frame["reason"]])

    @property
    def target(self) -> pd.Series | None:
        """The weights for the next open; None if it holds."""
        import pandas as pd

        return None if self._target is None else pd.Series(self._target, self._market.universe(self._day).index)

    def _frame(self, rows: Floats, columns: list[str]) -> pd.DataFrame:
        import pandas as pd

        assets = self._market.assets
        symbols: Any = assets.listing_symbols[assets.listing_on(rows[:, 0].astype(np.int64), self._day)]
        return pd.DataFrame(rows[:, 1:], pd.Index(symbols, name="symbol"), columns, copy=True)


@dataclass(frozen=True)
class Close:
    """The end of a trading day."""

    date: datetime.date
    accounts: dict[str, AccountSnapshot]  # By the run's name.
    actions: list[tuple[str, Action]]  # this morning's, each with its symbol
    market: MarketView  # what the agents saw

    @classmethod
    def of(cls, market: Market, day: int, runs: dict[str, AgentRun]) -> Close:
        return cls(
            market.calendar_dates[day],
            {name: AccountSnapshot.of(market, day, run) for name, run in runs.items()},
            [(market.assets.symbol_on(action.asset, day), action) for action in market.actions.on.get(day, [])],
            MarketView(market, day, market.universe(day), {}),
        )
