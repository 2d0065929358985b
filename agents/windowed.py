"""What the bandits and `min-variance` share."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

import numpy as np
from pydantic import Field

from nextopen.agents.base import Agent
from nextopen.market.dataset import Ints

if TYPE_CHECKING:
    from nextopen.agents.context import Day

MAX_WINDOW = 10_000


class WindowAgent(Agent):
    """An agent that decides from the covariance of a rolling window of returns."""

    window: Annotated[int, Field(ge=3, le=MAX_WINDOW, description="how many daily returns to estimate from")] = 120

    _stuck = False
    _left_out: tuple[str, ...] = ()  # the symbols that have had their notice

    @property
    def warmup(self) -> int:
        return self.window

    def wait(self, day: Day) -> None:
        """Say why the agent holds, unless it held for the same reason yesterday."""
        if not self._stuck:
            detail = f"nothing can be estimated from the last {self.window} returns, so it holds"
            day.notice("no estimate", detail)
        self._stuck = True

    def notice_left_out(self, day: Day, positions: Ints) -> None:
        """Name each asset that is not among `positions`, on the first day that it is not."""
        symbols, before = day.symbols, self._left_out
        if len(positions) == len(symbols):
            self._left_out = ()
            return
        self._left_out = tuple(symbols[place] for place in np.delete(np.arange(len(symbols)), positions).tolist())
        for symbol in sorted(set(self._left_out).difference(before)):
            cause = f"over the last {self.window} days it is new, mostly without a price, or constant"
            day.notice("left out", f"it gets no weight for now: {cause}", symbol)
