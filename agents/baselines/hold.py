"""Buy and hold."""

from __future__ import annotations

import datetime
from typing import TYPE_CHECKING

from nextopen.agents.base import Agent
from nextopen.agents.baselines.generated import equal_weights
from nextopen.market.dataset import Floats

if TYPE_CHECKING:
    from nextopen.agents.context import Day


class Hold(Agent, name="hold"):
    """Equal weights once, then untouched. Dividends, and the proceeds of assets that leave, stay in cash."""

    _bought = False
    _first_count, _first_week_end = 0, datetime.date.min  # How many assets it bought, and a week later.

    def on_close(self, day: Day) -> Floats | None:
        count = len(day.symbols)
        if day.date <= self._first_week_end and count >= 1.5 * self._first_count:
            # The first row of a file is often a holiday for most of its columns.
            day.label(f"Bought only the {self._first_count} of {count} assets that had a price; set a later start.")
            self._first_week_end = datetime.date.min
        if self._bought or not count:
            return None
        self._bought, self._first_count, self._first_week_end = True, count, day.date + datetime.timedelta(weeks=1)
        return equal_weights(count)
