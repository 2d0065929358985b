"""The rules `stop_loss` and `trailing_stop`, which are judged at every close."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nextopen.market.events import Entries
from nextopen.support.errors import AgentError

ROUNDING = 1e-12  # A fall from 100 to 90 is a loss of 10%, though in floating point it is a little less.


@dataclass
class Stop:
    """An asset that has been stopped out."""

    reason: str  # One of FILL_REASONS.
    days_left: int  # Until it may be bought again.


class Stops(NamedTuple):
    """The levels at which a holding is closed, and the days for which it then stays out."""

    loss: float | None
    trailing: float | None
    days: int

    def update(
        self, stopped: dict[str, Stop], entries: Entries | None, ids: list[str], place_of: Mapping[str, int]
    ) -> None:
        """Release the assets that are sold and have waited their time, and add those that hit a stop at this close."""
        if entries is None:
            raise AgentError("stops need entry prices, which this broker's `entries` does not give")
        for key, stop in list(stopped.items()):
            stop.days_left -= 1
            if stop.days_left <= 0 and (key not in place_of or np.isnan(entries.opened[place_of[key]])):
                del stopped[key]
        tests = ("stop loss", self.loss, -entries.gain), ("trailing stop", self.trailing, entries.retreat)
        for reason, level, fall in tests:
            for place in np.flatnonzero(fall >= level - ROUNDING).tolist() if level else ():
                stopped.setdefault(ids[place], Stop(reason, self.days))
