"""The whole history up to a day, as frames with a column for every asset that had listed by then."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from nextopen.market.assets import Assets
from nextopen.market.characteristics import Characteristics
from nextopen.market.daily import DailyArrays
from nextopen.market.dataset import Dates, Floats, Ints
from nextopen.market.series import MarketSeries

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Panel:
    """The parts of a market that its history is read from."""

    dates: Dates
    assets: Assets
    daily: DailyArrays
    characteristics: Characteristics
    series: MarketSeries
    evenings: Ints  # Rows of (asset, first evening in the universe, first evening no longer).


@dataclass(frozen=True)
class Signals:
    """What an agent has worked out from the whole history, laid out to be read a day at a time."""

    by_asset: dict[str, Floats] = field(default_factory=dict)  # Flat arrays, like those of `DailyArrays`.
    by_day: dict[str, Floats] = field(default_factory=dict)
    characteristics_used: frozenset[str] = frozenset()


class History:
    """Frames with a row for each trading day, and a column for each asset that ever listed. They are the caller's own.

    No value depends on a later day. So prices are adjusted forwards: they start at the first bar's, and grow by the
    total return. A value is NaN where it is unknown, and outside its asset's life.
    """

    def __init__(
        self,
        panel: Panel,
        last_day: int,
        named_on: int | None = None,
        note_use: Callable[[str], object] = lambda name: None,
    ) -> None:
        """Columns take their symbols from the day `named_on`. `note_use` hears of each characteristic that is read."""
        self._panel, self._last_day, self._note_use = panel, last_day, note_use
        self._named_on = last_day if named_on is None else named_on
        self.assets: Ints = np.flatnonzero(panel.daily.first <= last_day)  # Each column's number, as in `day.assets`.
        self.assets.flags.writeable = False

    def __repr__(self) -> str:
        return f"<History of {len(self.assets):,} assets from {self.dates[0].date()} to {self.dates[-1].date()}>"

    @cached_property
    def dates(self) -> pd.DatetimeIndex:
        import pandas as pd

        return pd.DatetimeIndex(self._panel.dates[: self._last_day + 1].astype("datetime64[s]"), name="date")

    @cached_property
    def symbols(self) -> pd.Index:
        """Each asset's latest symbol. Where several share one, all but a sole survivor are `SYMBOL~id`."""
        import pandas as pd

        everyone, daily = self._panel.assets, self._panel.daily
        named = np.flatnonzero(daily.first <= self._named_on)
        symbols = everyone.listing_symbols[everyone.listing_on(named, self._named_on)].tolist()
        is_alive = (daily.ended[named] > self._named_on).tolist()
        owners, living = Counter(symbols), Counter(np.array(symbols, object)[is_alive].tolist())
        names = [
            symbol if owners[symbol] == 1 or (alive and living[symbol] == 1) else f"{symbol}~{everyone.keys[asset]}"
            for asset, symbol, alive in zip(named.tolist(), symbols, is_alive, strict=True)
        ]
        return pd.Index(np.array(names, object)[named.searchsorted(self.assets)], dtype=object, name="symbol")

    @cached_property
    def prices(self) -> pd.DataFrame:
        """Closes."""
        return self._adjusted(self._panel.daily.close)

    @cached_property
    def opens(self) -> pd.DataFrame:
        """The prices at which the broker could trade."""
        return self._adjusted(self._panel.daily.open)

    @cached_property
    def highs(self) -> pd.DataFrame:
        return self._adjusted(self._panel.daily.high)

    @cached_property
    def lows(self) -> pd.DataFrame:
        return self._adjusted(self._panel.daily.low)

    @cached_property
    def returns(self) -> pd.DataFrame:
        """Daily total returns, with those of a merger or a delisting on its day."""
        return self._frame(self._table(self._panel.daily.returns))

    @cached_property
    def volumes(self) -> pd.DataFrame:
        """In the shares of each asset's first bar."""
        daily = self._panel.daily
        return self._frame(self._table(daily.volume) / self._table(daily.split_factor))

    @cached_property
    def members(self) -> pd.DataFrame:
        """Whether each asset was among `day.symbols` at each close."""
        is_member = np.zeros((len(self.assets), self._last_day + 1), bool)
        for asset, start, stop in self._panel.evenings[self._panel.evenings[:, 1] <= self._last_day].tolist():
            is_member[self.assets.searchsorted(asset), start:stop] = True
        return self._frame(is_member.T)

    @cached_property
    def series(self) -> pd.DataFrame:
        """A column for each of the dataset's series."""
        import pandas as pd

        series = self._panel.series
        return pd.DataFrame({name: series[name][: self._last_day + 1] for name in series.names}, self.dates)

    def characteristic(self, name: str) -> pd.DataFrame:
        """A characteristic or a label as it was known on each day."""
        self._note_use(name)
        characteristics = self._panel.characteristics
        return self._frame(characteristics.decoded(name, self._table(characteristics[name])))

    def _table(self, values: Floats) -> Floats:
        return self._panel.daily.window(values, self.assets, self._last_day, self._last_day + 1)

    def _adjusted(self, prices: Floats) -> pd.DataFrame:
        daily = self._panel.daily
        slots = slice(daily.bounds[self.assets[-1] + 1])  # Assets are numbered in the order in which they list.
        return self._frame(self._table(prices[slots] * daily.payout_factor[slots]))

    def _frame(self, values: np.ndarray) -> pd.DataFrame:
        import pandas as pd

        return pd.DataFrame(values, self.dates.view(), self.symbols.view(), values.dtype, copy=False)
