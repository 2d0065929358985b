"""Every asset's daily values, in flat arrays that are built when first used.

An asset has one slot for each day of its life, `base[asset] + day`, so dead assets cost nothing. Each value depends on
that day and earlier ones alone.
"""

from __future__ import annotations

from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from itertools import pairwise

import numpy as np

from nextopen.market.actions import Actions
from nextopen.market.checks import MAX_BARS
from nextopen.market.dataset import BarTable, Bools, Floats, Ints
from nextopen.market.events import Action, Dividend, Merger, Spinoff, Split
from nextopen.market.identity import Identity
from nextopen.support.errors import AgentError, DataError

VOLUME_DAYS = 20


class DailyArrays:
    """Prices, volumes and returns, with one slot for each asset and day of its life."""

    def __init__(self, bars: BarTable, identity: Identity, actions: Actions, fill_at_next_close: bool) -> None:
        self.first = identity.assets.first
        self.ended = identity.assets.ended
        self.stop = np.minimum(self.ended + 1, len(identity.dates))  # an asset is still listed on the day it ends
        self.bounds = np.concatenate([[0], np.cumsum(self.stop - self.first)])
        self.base = self.bounds[:-1] - self.first
        if self.bounds[-1] > MAX_BARS:
            raise DataError(f"{bars.origin.file}: the limit is {MAX_BARS:,} asset-days, gaps included")
        # Until the data has shown an open, it counts as having closes only.
        self.opens_from = len(identity.dates)
        if bars.open is not None:
            unopened = np.isnan(bars.open)
            opened_days = identity.days[~unopened[identity.rows]] if unopened.any() else identity.days
            self.opens_from = int(opened_days.min(initial=self.opens_from))
        self.closes_only = self.opens_from == len(identity.dates)
        self._actions, self._fill_at_next_close = actions, fill_at_next_close
        self.has_volumes = bars.volume is not None
        self._columns = {"close": bars.close, "volume": bars.volume, "open": bars.open}
        ranges = {name: column for name in ("high", "low") if (column := getattr(bars, name)) is not None}
        self._columns |= ranges
        # Few agents read highs and lows, so the fingerprint has a sum of their bits, which needs no laying out.
        self.ranges_checksum = b"".join(column.view(np.uint64).sum().tobytes() for column in ranges.values())

        self._rows = np.full(self.bounds[-1], -1, np.int32)  # each slot's row in `bars`
        for asset, begin, end in identity.stretches:
            self._rows[identity.days[begin:end] + self.base[asset]] = identity.rows[begin:end]
        self._no_bar = self.no_close = np.flatnonzero(self._rows < 0)
        if (empty := np.isnan(bars.close)).any():
            self.no_close = np.flatnonzero(empty[self._rows] | (self._rows < 0))

    def _lay_out(self, name: str) -> Floats:
        """Once for each column, which is then let go of, so that a large market is not in memory twice."""
        rows = self._rows  # Another thread may lay out the last column meanwhile.
        if (column := self._columns.pop(name)) is None:
            values = np.full(self.bounds[-1], np.nan)
        else:
            values = column[rows]
            values[self._no_bar] = np.nan
        if not self._columns:
            self._rows = np.empty(0, np.int32)
        return values

    def prepare_for_trading(self) -> None:
        """Build what every replay reads, with the volumes on a second core."""
        with ThreadPoolExecutor(1) as pool:
            volumes = pool.submit(getattr, self, "usual_volume")
            _ = self.returns, volumes.result()

    def locate(self, slots: Ints) -> tuple[Ints, Ints]:
        """The asset and the day of each slot."""
        assets = np.searchsorted(self.bounds, slots, "right") - 1
        return assets, slots - self.base[assets]

    @cached_property
    def first_close(self) -> Ints:
        days, without = self.first.copy(), set(self.no_close.tolist())
        for asset in np.flatnonzero(np.isin(self.bounds[:-1], self.no_close)).tolist():
            while days[asset] < self.stop[asset] and self.base[asset] + days[asset] in without:
                days[asset] += 1
        return days

    @cached_property
    def close(self) -> Floats:
        """As traded; NaN without a close."""
        close = self.last.copy()
        close[self.no_close] = np.nan
        return close

    @cached_property
    def volume(self) -> Floats:
        """As traded."""
        return self._lay_out("volume")

    @cached_property
    def high(self) -> Floats:
        return self._range("high")

    @cached_property
    def low(self) -> Floats:
        return self._range("low")

    def _range(self, name: str) -> Floats:
        if name not in self._columns:
            raise AgentError(f"the data has no {name}s: its bars need a column `{name}`")
        return self._lay_out(name)

    @cached_property
    def quoted_open(self) -> Floats:
        return self._lay_out("open")

    @cached_property
    def open(self) -> Floats:
        """The price at which the broker can trade; NaN where it cannot."""
        if self.opens_from == 0:
            return self.quoted_open
        opens = self.close.copy() if self._fill_at_next_close else self._previous_close()
        for asset in np.flatnonzero(self.stop > self.opens_from).tolist():
            quoted = slice(self.base[asset] + max(self.first[asset], self.opens_from), self.bounds[asset + 1])
            opens[quoted] = self.quoted_open[quoted]
        return opens

    def _previous_close(self) -> Floats:
        prices = np.roll(self.last, 1)
        for slot, actions in self._by_slot.items():
            prices[slot] = _price_after(actions, prices[slot])
        after_halt = self.no_close + 1  # a stale price is no price to trade at
        prices[after_halt[after_halt < len(prices)]] = np.nan
        prices[self.bounds[:-1]] = self.last[self.bounds[:-1]]  # a first day has only its close
        prices[self.no_close] = np.nan
        prices[prices <= 0] = np.nan
        return prices

    @cached_property
    def _by_slot(self) -> dict[int, list[Action]]:
        found, base = defaultdict(list), self.base.tolist()
        for day, actions in self._actions.on.items():
            for action in actions:
                found[base[action.asset] + day].append(action)
        return dict(found)

    @cached_property
    def last(self) -> Floats:
        """The close or, without one, the last price adjusted for actions since. On its last day, what it became."""
        last = self._lay_out("close")
        opens = self.quoted_open
        last[self.no_close] = opens[self.no_close]
        assets, days = self.locate(self._no_bar)
        gaps = defaultdict(list)
        for asset, day in zip(assets.tolist(), days.tolist(), strict=True):
            gaps[day].append(asset)
        exchanges = {day for day, on in self._actions.on.items() if any(isinstance(a, Spinoff | Merger) for a in on)}
        for day in sorted({*gaps, *exchanges}):
            prices = self._morning_prices(day, last, last if day < self.opens_from else opens)
            for asset in gaps[day]:
                slot = self.base[asset] + day
                last[slot] = prices.get(asset, last[slot - 1] if day > self.first[asset] else 0.0)
        return last

    def _morning_prices(self, day: int, last: Floats, opens: Floats) -> dict[int, float]:
        """Prices before the open of the assets that a day's actions touch. Sets each action's `other_price`."""
        prices: dict[int, float] = {}

        def price_of(asset: int) -> float:
            slot = self.base[asset] + day
            return prices.get(asset, float(last[slot - 1] if day > self.first[asset] else np.nan_to_num(opens[slot])))

        for action in self._actions.on.get(day, ()):
            if day == self.first[action.asset]:
                continue  # nobody holds it yet
            price = price_of(action.asset)
            if isinstance(action, Spinoff | Merger) and action.other >= 0:
                action.other_price = price_of(action.other)
                if isinstance(action, Merger) and not action.other_price:
                    # The buyer has yet to trade, so the target's own last price is all there is to go by.
                    action.other_price = max(price - action.amount, 0.0) / action.ratio
                prices[action.other] = action.other_price
            prices[action.asset] = action.price_after(price)
        return prices

    def _worth(self, slot: int, actions: list[Action], prices: Floats) -> float:
        """What one share held at the previous close has become, at these prices."""
        shares, extra = 1.0, 0.0
        for action in actions:
            if isinstance(action, Dividend):
                extra += shares * action.amount
            elif isinstance(action, Split):
                shares *= action.ratio
            elif isinstance(action, Spinoff | Merger) and action.other >= 0:
                day = slot - self.base[action.asset]
                that_day = self._actions.on[day]
                since = [later for later in that_day[that_day.index(action) + 1 :] if later.asset == action.other]
                extra += shares * action.ratio * self._worth(self.base[action.other] + day, since, prices)
                if isinstance(action, Merger):
                    return extra + shares * action.amount
        return extra + shares * prices[slot]

    def _return_since_close(self, prices: Floats) -> Floats:
        last, growth = self.last, np.empty(len(prices))
        with np.errstate(divide="ignore", invalid="ignore"):
            np.divide(prices[1:], last[:-1], out=growth[1:])
            slots = np.array(list(self._by_slot), np.int64)
            growth[slots] = np.array([self._worth(*entry, prices) for entry in self._by_slot.items()]) / last[slots - 1]
        growth[self.bounds[:-1]] = np.nan
        after_worthless = self._no_bar[last[self._no_bar] == 0] + 1
        growth[after_worthless[after_worthless < len(growth)]] = np.nan
        growth -= 1
        return growth

    @cached_property
    def returns(self) -> Floats:
        """Total return since the last price; NaN without a bar, except on the day of a merger or delisting."""
        returns = self._return_since_close(self.last)
        assets, days = self.locate(self._no_bar)
        has_terms = (days == self.ended[assets]) & np.isin(self._no_bar, list(self._by_slot))
        returns[self._no_bar[~has_terms]] = np.nan
        return returns

    @cached_property
    def has_open(self) -> Bools:
        return ~np.isnan(self.open)

    @cached_property
    def _marked_at_open(self) -> Floats:
        prices = np.where(self.has_open, self.open, np.roll(self.last, 1))
        for slot, actions in self._by_slot.items():
            if not self.has_open[slot]:
                prices[slot] = _price_after(actions, prices[slot])
        unopened = self.bounds[:-1][~self.has_open[self.bounds[:-1]]]
        prices[unopened] = 0.0
        return prices

    @cached_property
    def overnight(self) -> Floats:
        """Total return from the previous close to the open, as the broker marks it."""
        return self._return_since_close(self._marked_at_open)

    @cached_property
    def intraday(self) -> Floats:
        """Return from the open, as the broker marks it, to the close."""
        marked = self._marked_at_open
        return np.divide(self.last, marked, out=np.ones(len(marked)), where=marked > 0) - 1

    def _running_product(self, slots: Ints, factors: Floats) -> Floats:
        product = np.ones(self.bounds[-1])
        np.multiply.at(product, slots, factors)
        for begin, end in pairwise(self.bounds.tolist()):
            np.multiply.accumulate(product[begin:end], out=product[begin:end])
        return product

    @cached_property
    def _splits(self) -> tuple[Ints, Floats]:
        found = sorted(
            (int(self.base[action.asset]) + day, float(action.ratio))
            for day, actions in self._actions.on.items()
            for action in actions
            if type(action) is Split
        )
        return np.array([slot for slot, _ in found], np.int64), np.array([ratio for _, ratio in found], np.float64)

    @cached_property
    def split_factor(self) -> Floats:
        """How many shares one of the asset's first shares has become."""
        return self._running_product(*self._splits)

    @cached_property
    def payout_factor(self) -> Floats:
        """The same, with dividends and spin-offs reinvested at the close."""
        slots = [slot for slot in self._by_slot if self.last[slot] > 0]
        factors = [self._worth(slot, self._by_slot[slot], self.last) / self.last[slot] for slot in slots]
        return self._running_product(np.array(slots, np.int64), np.array(factors))

    @cached_property
    def usual_volume(self) -> np.ndarray:
        from nextopen.market.kernels import trailing_volume

        result = np.empty(len(self.volume), np.float32)  # That is ample for an average, at half the memory.
        trailing_volume(self.volume, self.bounds, *self._splits, VOLUME_DAYS, result)
        return result

    @cached_property
    def illiquidity(self) -> Floats:
        """Daily volatility over the square root of usual volume, both from the days before; NaN where unknown.

        By the square-root law, trading q shares moves the price by about this times the square root of q.
        """
        return _illiquidity(self.returns, self.usual_volume, self.bounds)

    def window(self, values: Floats, assets: Ints, last_day: int, length: int) -> Floats:
        """A fresh array of `length` days up to `last_day`, with a column for each asset."""
        from nextopen.market.kernels import window

        result = np.empty((len(assets), length))
        window(values, self.base, self.first, self.stop, assets, last_day, result)
        return result.T

    def flattened(self, table: Floats) -> Floats:
        """From a row of all days for each asset to a value for each slot."""
        lives = zip(table, self.first.tolist(), self.stop.tolist(), strict=True)
        return np.concatenate([row[first:stop] for row, first, stop in lives])


def next_illiquidity(returns: Floats, usual_volume: Floats) -> Floats:
    """`DailyArrays.illiquidity` for the day after a window of VOLUME_DAYS returns, with a column for each asset."""
    slots = VOLUME_DAYS + 1
    padded = np.column_stack([returns.T, np.full(len(usual_volume), np.nan)]).ravel()
    volumes, bounds = np.repeat(usual_volume.astype(np.float32), slots), np.arange(len(usual_volume) + 1) * slots
    return _illiquidity(padded, volumes, bounds)[VOLUME_DAYS::slots].copy()


def _illiquidity(returns: Floats, usual_volume: np.ndarray, bounds: Ints) -> np.ndarray:
    from nextopen.market.kernels import illiquidity

    result = np.empty(len(returns), np.float32)
    illiquidity(returns, usual_volume, bounds, VOLUME_DAYS, result)
    return result


def _price_after(actions: list[Action], price: float) -> float:
    for action in actions:
        price = action.price_after(price)
    return price
