"""Agents that bet on prices turning back."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from nextopen.agents.online.base import OnlineAgent, price_relatives
from nextopen.agents.online.simplex import project
from nextopen.market.dataset import Floats

if TYPE_CHECKING:
    from nextopen.agents.context import Day

ALL_ALIKE = 1e-24  # Relatives whose squared deviations sum to less than this differ only by rounding.


class PAMR(OnlineAgent, name="pamr"):
    """Passive-aggressive mean reversion (Li et al., 2012): sells today's winners to buy its losers."""

    epsilon: Annotated[
        float, Field(ge=0, le=1e6, description="it moves until today's growth would have been no more than this")
    ] = 0.5

    def next_target(self, x: Floats, day: Day) -> Floats:
        return _step(self.b, x, change=min(0.0, self.epsilon - float(self.b @ x)))


class OLMAR(OnlineAgent, name="olmar"):
    """Online moving-average reversion (Li and Hoi, 2012): buys the assets that are furthest below their mean price."""

    epsilon: Annotated[
        float, Field(ge=0, le=1e6, description="it moves until the predicted growth is at least this")
    ] = 10.0
    window: Annotated[int, Field(ge=2, le=10_000, description="how many closes the mean covers, with today's")] = 5

    def next_target(self, x: Floats, day: Day) -> Floats:
        earlier_over_today = 1 / price_relatives(day, self.window - 1)[::-1].cumprod(axis=0)
        predicted = (1 + earlier_over_today.sum(axis=0)) / self.window
        return _step(self.b, predicted, change=max(0.0, self.epsilon - float(self.b @ predicted)))


def _step(b: Floats, x: Floats, change: float) -> Floats:
    """Take the shortest step that changes the growth b·x by this much and keeps the sum of b, then project it."""
    d = x - x.sum() / len(x)
    spread = d @ d
    return project(b + change / spread * d) if spread > ALL_ALIKE else b
