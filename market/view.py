"""The market as it was known at one close."""

from __future__ import annotations

import datetime
from collections.abc import Callable, Collection, Hashable
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from nextopen.market.dataset import NAT, Floats, Ints
from nextopen.market.events import Roster
from nextopen.market.frames import actions_frame
from nextopen.market.history import History
from nextopen.market.market import Market
from nextopen.support.errors import AgentError

if TYPE_CHECKING:
    import pandas as pd

T = TypeVar("T")
MAX_WINDOW_CELLS = 500_000_000


class MarketView:
    """The market as it was known at one close. Every array and frame is the caller's own copy.

    Array methods have a column for each of `symbols` or, given `assets`, for each of those asset numbers.
    """

    __slots__ = ("_day", "_market", "_shared", "_universe")

    def __init__(self, market: Market, day: int, universe: Roster, shared: dict[Hashable, Any]) -> None:
        self._market, self._day, self._universe, self._shared = market, day, universe, shared

    @property
    def date(self) -> datetime.date:
        return self._market.calendar_dates[self._day]

    @property
    def history(self) -> int:
        """How many trading days came before today, which is how many daily returns there can be."""
        return self._day

    @property
    def symbols(self) -> tuple[str, ...]:
        """Tomorrow's investable universe."""
        return self._universe.symbols

    @property
    def assets(self) -> Ints:
        """A rising number for each of `symbols`, which survives renames. A vendor's backfill can shift it."""
        return self._universe.assets

    @property
    def ids(self) -> list[str]:
        """The permanent id of each of `symbols`, as in SQL's `asset`: the key under which to remember an asset."""
        keys = self._market.assets.keys
        return [keys[asset] for asset in self._universe.assets.tolist()]

    @property
    def universe(self) -> Roster:
        """`symbols` and `assets` with their look-up tables. It is the same object until the universe changes."""
        return self._universe

    @property
    def dataset_symbols(self) -> Collection[str]:
        """Every symbol in the dataset, for catching typos in a user's file. It includes those that list later."""
        return self._market.assets.by_symbol.keys()

    @property
    def characteristic_names(self) -> tuple[str, ...]:
        characteristics = self._market.characteristics
        return (*characteristics.names, *characteristics.labels)

    @property
    def series_names(self) -> tuple[str, ...]:
        return self._market.series.names

    @property
    def actions(self) -> pd.DataFrame:
        """This morning's corporate actions by symbol, with the columns of a dataset's `actions`."""
        return actions_frame(self._market, self._day)

    def past(self) -> History:
        """The whole history up to today, with the assets that have left: what to train a model on."""
        return History(self._market.panel, self._day, note_use=self._note_use)

    def dates(self, n: int) -> np.ndarray:
        """The last `n` trading days, oldest first; NaT before the data begins."""
        known = self._market.dates[max(self._day + 1 - n, 0) : self._day + 1]
        return np.concatenate([np.full(n - len(known), NAT), known])

    def earlier(self, n: int) -> MarketView:
        """The market as it was known `n` trading days ago, with the universe of that evening."""
        if not 0 <= n <= self._day:
            raise AgentError(f"earlier({n}): the history goes back from 0 to {self._day} days")
        return MarketView(self._market, self._day - n, self._market.universe(self._day - n), {})

    def assets_of(self, symbol: str) -> list[int]:
        """The assets that go by a symbol today, in the universe or not."""
        listings = self._market.assets.by_symbol.get(symbol, [])
        return [listing.asset for listing in listings if listing.start <= self._day < listing.stop]

    def shared(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Compute something once today for all agents. It must follow from the market and `key`, and stay unchanged."""
        if key not in self._shared:
            self._shared[key] = compute()
        return self._shared[key]

    def returns_array(self, n: int, assets: Ints | None = None) -> Floats:
        return self._window(self._market.daily.returns, n, assets)

    def overnight_array(self, n: int, assets: Ints | None = None) -> Floats:
        """Total returns from each previous close to the open, as the broker marks them: 0 without an open."""
        return self._window(self._market.daily.overnight, n, assets)

    def intraday_array(self, n: int, assets: Ints | None = None) -> Floats:
        """Returns from each open to its close, as the broker marks them."""
        return self._window(self._market.daily.intraday, n, assets)

    def opens_array(self, n: int, assets: Ints | None = None) -> Floats:
        """Opening prices, adjusted like `prices`; NaN where the broker could not trade."""
        return self._adjusted(self._market.daily.open, self._market.daily.payout_factor, n, assets, np.multiply)

    def prices_array(self, n: int, assets: Ints | None = None) -> Floats:
        return self._adjusted(self._market.daily.close, self._market.daily.payout_factor, n, assets, np.multiply)

    def highs_array(self, n: int, assets: Ints | None = None) -> Floats:
        return self._adjusted(self._market.daily.high, self._market.daily.payout_factor, n, assets, np.multiply)

    def lows_array(self, n: int, assets: Ints | None = None) -> Floats:
        return self._adjusted(self._market.daily.low, self._market.daily.payout_factor, n, assets, np.multiply)

    def series_array(self, name: str, n: int) -> Floats:
        _check_window(n, 1)
        known = self._named_series(name)[max(self._day + 1 - n, 0) : self._day + 1]
        return np.concatenate([np.full(n - len(known), np.nan), known])

    def volumes_array(self, n: int, assets: Ints | None = None) -> Floats:
        return self._adjusted(self._market.daily.volume, self._market.daily.split_factor, n, assets, np.divide)

    def characteristic_array(self, name: str) -> np.ndarray:
        return self._decoded(name, self._characteristic(name)[self._universe.slots + self._day])

    def characteristic_history(self, name: str, n: int, assets: Ints | None = None) -> np.ndarray:
        """A characteristic as it was known on each of the last `n` days."""
        return self._decoded(name, self._window(self._characteristic(name), n, assets))

    def returns(self, n: int) -> pd.DataFrame:
        """The last `n` daily total returns, NaN where unknown. After a halt, the return since the last price."""
        return self._frame(self.returns_array(n))

    def prices(self, n: int) -> pd.DataFrame:
        """The last `n` closes, adjusted for the splits, dividends and spin-offs up to today."""
        return self._frame(self.prices_array(n))

    def highs(self, n: int) -> pd.DataFrame:
        """The last `n` highs, adjusted like `prices`."""
        return self._frame(self.highs_array(n))

    def lows(self, n: int) -> pd.DataFrame:
        """The last `n` lows, adjusted like `prices`."""
        return self._frame(self.lows_array(n))

    def series(self, name: str, n: int = 1) -> pd.Series:
        """A series that belongs to no asset, as it was known on each of the last `n` days."""
        import pandas as pd

        return pd.Series(self.series_array(name, n), self._date_index(n), name=name, copy=False)

    def volumes(self, n: int) -> pd.DataFrame:
        """The last `n` volumes, in today's shares."""
        return self._frame(self.volumes_array(n))

    def characteristic(self, name: str) -> pd.Series:
        """The latest known value of a dataset's column, or of `cap`; NaN where unknown. A label is text."""
        return self._series(self.characteristic_array(name), name)

    def _characteristic(self, name: str) -> Floats:
        self._note_use(name)
        return self._market.characteristics[name]

    def _note_use(self, name: str) -> None:
        """A run's caveats depend on which characteristics it has read."""

    def _decoded(self, name: str, values: Floats) -> np.ndarray:
        return self._market.characteristics.decoded(name, values)

    def _named_series(self, name: str) -> Floats:
        return self._market.series[name]

    def _window(self, values: Floats, n: int, assets: Ints | None) -> Floats:
        if assets is None:
            assets = self._universe.assets
        else:
            assets = np.array(assets, np.int64)
            assets.flags.writeable = False  # as the universe's are, so that the kernel is compiled once
            first = self._market.assets.first
            if len(assets) and not (
                0 <= assets.min() <= assets.max() < len(first) and first[assets].max() <= self._day
            ):
                raise AgentError("`assets` must be numbers from `day.assets`, of today or an earlier day")
        _check_window(n, len(assets))
        return self._market.daily.window(values, assets, self._day, n)

    def _adjusted(self, values: Floats, factor: Floats, n: int, assets: Ints | None, scale: np.ufunc) -> Floats:
        daily, factors = self._market.daily, self._window(factor, n, assets)
        chosen = self._universe.assets if assets is None else assets
        factors /= factor[daily.base[chosen] + np.minimum(daily.stop[chosen] - 1, self._day)]
        return scale(self._window(values, n, assets), factors, out=factors)

    def _frame(self, values: Floats) -> pd.DataFrame:
        import pandas as pd

        return pd.DataFrame(values, self._date_index(len(values)), self._universe.index.view(), copy=False)

    def _date_index(self, n: int) -> pd.DatetimeIndex:
        import pandas as pd

        return pd.DatetimeIndex(self.dates(n).astype("datetime64[s]"), name="date", copy=False)

    def _series(self, values: np.ndarray, name: str) -> pd.Series:
        import pandas as pd

        return pd.Series(values, self._universe.index.view(), name=name, copy=False)


def _check_window(days: int, columns: int) -> None:
    if days < 1 or days * columns > MAX_WINDOW_CELLS:
        raise AgentError(f"a window needs at least 1 day and at most {MAX_WINDOW_CELLS:,} values, not {days} days")
