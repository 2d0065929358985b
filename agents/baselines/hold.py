"""Buy and hold."""

from __future__ import annotations

from typing import TYPE_CHECKING

from nextopen.agents.base import Agent
from nextopen.agents.baselines.generated import equal_weights
from nextopen.market.dataset import Floats

if TYPE_CHECKING:
    from nextopen.agents.context import Day


class Hold(Agent, name="hold"):
    """Equal weights once, then untouched. Dividends, and the proceeds of assets that leave, stay in cash."""

    _bought = False

    def on_close(self, day: Day) -> Floats | None:
        if self._bought or not day.symbols:
            return None
        self._bought = True
        return equal_weights(len(day.symbols))
