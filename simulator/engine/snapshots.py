"""What a user sees when stepping through a replay."""

from __future__ import annotations

import datetime
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from nextopen.agents.account import FrozenAccount, fills_frame, positions_frame
from nextopen.agents.base import Agent
from nextopen.engine.agent_run import AgentRun
from nextopen.market.dataset import Floats
from nextopen.market.events import Action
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
    _account: FrozenAccount = field(repr=False)
    _target: Floats | None = field(repr=False)

    @classmethod
    def of(cls, market: Market, day: int, run: AgentRun) -> AccountSnapshot:
        target = None if run.holds or run.status in ("failed", "insolvent") else run.target()
        with np.errstate(divide="ignore", invalid="ignore"):  # An insolvent account may have no equity to divide by.
            account = FrozenAccount.of(run.account, market, day)
        return cls(run.status, account.equity, account.cash, run.agent, market, day, account, target)

    @property
    def positions(self) -> pd.DataFrame:
        """As `day.positions`."""
        return positions_frame(self._account, self._market, self._day)

    @property
    def fills(self) -> pd.DataFrame:
        """As `day.fills`."""
        return fills_frame(self._account, self._market, self._day)

    @property
    def target(self) -> pd.Series | None:
        """The weights for the next open; None if it holds."""
        import pandas as pd

        return None if self._target is None else pd.Series(self._target, self._market.universe(self._day).index)


@dataclass(frozen=True)
class Close:
    """The end of a trading day."""

    date: datetime.date
    accounts: dict[str, AccountSnapshot]  # By the run's name.
    actions: list[tuple[str, Action]]  # This morning's, each with its symbol.
    market: MarketView  # What the agents saw.

    @classmethod
    def of(cls, market: Market, day: int, runs: dict[str, AgentRun]) -> Close:
        return cls(
            market.calendar_dates[day],
            {name: AccountSnapshot.of(market, day, run) for name, run in runs.items()},
            [(market.assets.symbol_on(action.asset, day), action) for action in market.actions.on.get(day, [])],
            MarketView(market, day, market.universe(day), {}),
        )
