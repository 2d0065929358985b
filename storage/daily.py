"""The views `holdings` and `daily_pnl` as arrays, which is many times faster than reading a whole run through SQL.

They expand the same stretches as the views do, and a test keeps the two equal.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from nextopen.market.dataset import Bools, Floats, Ints
from nextopen.storage.batches import Columns
from nextopen.storage.stores import EVERY_DAY, Store

LONGEST_STRETCH = 31  # In days, as none crosses the end of a month.
_LISTINGS = 2**32  # A day and a listing make one key: the day times this, plus the listing.


@dataclass(frozen=True)
class DailyBooks:
    """A row for each listing and each day on which the run held it or closed it, by day and then listing.

    A row with no listing holds a day's interest and borrow fees.
    """

    day: Ints
    listing: Ints
    side_before: Floats  # 1 if it was long at the previous close, -1 if short, and 0 if flat.
    quantity: Floats  # Shares at the close.
    price: Floats  # At the close; NaN on the day that a holding was closed.
    pnl: Floats
    pnl_since_fill: Floats  # What the shares held at the close made, if the day's fill bought or sold all of them.
    equity: Floats

    @classmethod
    def of(cls, store: Store, position: int, days: range = EVERY_DAY) -> DailyBooks:
        """`days` count from 1970. Only the weeks around them are read."""
        curve = store.columns("equity", position)
        stretches = store.columns("stretch", position, range(days.start - LONGEST_STRETCH, days.stop))
        around = range(days.start - LONGEST_STRETCH, days.stop + LONGEST_STRETCH) if days != EVERY_DAY else days
        # Each stretch becomes a row for each of its days. `starts` has its first row, and `owner` each row's stretch.
        firsts = np.searchsorted(curve["day"], stretches["day"])
        lengths = np.searchsorted(curve["day"], stretches["last_day"]) - firsts + 1
        starts, owner = np.cumsum(lengths) - lengths, np.repeat(np.arange(len(lengths)), lengths)
        places = np.arange(len(owner)) + (firsts - starts)[owner]  # Of each row's day in the curve.
        day, listing = curve["day"][places], stretches["listing"][owner]
        keys = day * _LISTINGS + listing
        order = np.argsort(keys)
        sorted_keys = keys[order]

        def lined_up(rows: Columns, *columns: Floats) -> list[np.ndarray]:
            """Each column summed into our rows. Rows that are about something else are dropped."""
            if not len(keys):
                return [np.empty(0) for _ in columns]
            theirs = rows["day"] * _LISTINGS + rows["listing"]
            nearest = np.searchsorted(sorted_keys, theirs).clip(max=len(keys) - 1)
            ours = sorted_keys[nearest] == theirs
            return [np.bincount(order[nearest[ours]], column[ours], len(keys)) for column in columns]

        fills = store.columns("fills", position, around)
        traded, paid = lined_up(fills, fills["quantity"], fills["quantity"] * fills["price"] + fills["fee"])
        flows = [store.columns(view, position, around) for view in ("cash_flows", "accruals")]
        received = sum(lined_up(rows, rows["amount"] * (rows["kind"] != "deposit"))[0] for rows in flows)
        price = np.empty(len(keys))
        if (lengths > 1).any():
            prices = store.columns("price", position, around)
            [price] = lined_up(prices, prices["price"])
        price[starts + lengths - 1] = stretches["price"]

        before = np.empty(len(keys))  # The shares held at each open.
        before[starts] = stretches["quantity"]
        for offset in range(1, lengths.max(initial=0)):
            rows = starts[lengths > offset] + offset
            before[rows] = before[rows - 1] + traded[rows - 1]
        quantity = np.where(np.isnan(price), 0, before + traded)
        value = np.nan_to_num(quantity * price)
        value_before = np.roll(value, 1)
        value_before[starts] = stretches["value_before"]
        pnl = value - value_before - paid + received
        with np.errstate(divide="ignore", invalid="ignore"):
            since_fill = np.where(traded != 0, value - paid * quantity / traded, pnl)
        side_before = np.sign(np.where(value_before != 0, value_before, before))
        books = cls(day, listing, side_before, quantity, price, pnl, since_fill, curve["equity"][places])
        return books._take(order[(days.start <= day[order]) & (day[order] < days.stop)])

    def _take(self, rows: Ints | Bools) -> DailyBooks:
        return DailyBooks(**{name: column[rows] for name, column in vars(self).items()})

    def short_pnl(self) -> Floats:
        """The part of `pnl` that short holdings made. A fill that changes the side divides its day between the two."""
        side = np.sign(self.quantity)
        has_new_side = (side != 0) & (side != self.side_before)
        on_new_side = np.where(self.side_before == 0, self.pnl, self.pnl_since_fill) * has_new_side
        return on_new_side * (side < 0) + (self.pnl - on_new_side) * (self.side_before < 0)

    def holdings(self) -> Columns:
        held = self._take(~np.isnan(self.price))
        value = held.quantity * held.price
        columns = {"day": held.day, "listing": held.listing, "quantity": held.quantity, "price": held.price}
        return columns | {"value": value, "weight": value / np.where(held.equity > 0, held.equity, np.nan)}

    def daily_pnl(self) -> Columns:
        return {"day": self.day, "listing": self.listing, "pnl": self.pnl}
