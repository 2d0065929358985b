"""What each day's fills would have paid in market impact, at `impact=1`. A run's capacity follows from that.

It is worked out from the fills as they are stored, so a run need not have charged any, and spends no time on it.
"""

from __future__ import annotations

import numpy as np

from nextopen.market.dataset import Floats, Ints
from nextopen.storage.batches import Batch, BulkRows, Columns
from nextopen.support.compiled import kernel


def impact_columns(batch: Batch, fills: BulkRows) -> Columns:
    """For each day with fills: the `cost`, and the value traded in assets whose illiquidity could be `measured`."""
    daily, (days, listings, values) = batch.market.daily, fills
    sums = np.zeros((2, batch.last_day + 1 - batch.first_day))
    if daily.has_volumes and len(days):
        bases = daily.base[[listing.asset for listing in batch.assets.listings]]
        _add_up(days, listings, values, bases, daily.open, daily.illiquidity, batch.first_day, sums)
    places = np.flatnonzero(sums[1])
    return {
        "day": batch.dates.view(np.int64)[batch.first_day + places],
        "cost": sums[0, places],
        "measured": sums[1, places],
    }


@kernel(nogil=True)
def _add_up(
    days: Ints,
    listings: Ints,
    values: Floats,
    bases: Ints,
    opens: Floats,
    illiquidity: Floats,
    first: int,
    sums: Floats,
) -> None:
    for fill, day in enumerate(days):
        slot, shares = bases[listings[fill]] + day, abs(values[fill, 0])
        cost = shares * opens[slot] * illiquidity[slot] * np.sqrt(shares)
        if not np.isnan(cost):
            sums[0, day - first] += cost
            sums[1, day - first] += shares * opens[slot]
