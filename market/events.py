"""What a market replay sends. A day's bars are one event holding arrays; assets are numbers within one `Market`."""

from __future__ import annotations

import datetime
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar, NamedTuple

import numpy as np

from nextopen.market.dataset import Floats, Ints

if TYPE_CHECKING:
    import pandas as pd

FILL_REASONS = ("rebalance", "retry", "index exit", "stop loss", "trailing stop", "withdrawal")


@dataclass(frozen=True, eq=False)
class Roster:
    """Some assets, in the order of their first bars. The same object serves until something changes."""

    assets: Ints
    symbols: tuple[str, ...]
    slots: Ints  # Add a day to these to get the place of each asset's value in the market's `DailyArrays`.

    def __post_init__(self) -> None:
        self.assets.flags.writeable = False

    def __len__(self) -> int:
        return len(self.symbols)

    @cached_property
    def position(self) -> dict[int, int]:
        return {asset: position for position, asset in enumerate(self.assets.tolist())}

    @cached_property
    def position_of_symbol(self) -> dict[str, int]:
        return {symbol: position for position, symbol in enumerate(self.symbols)}

    @cached_property
    def index(self) -> pd.Index:
        import pandas as pd

        return pd.Index(self.symbols, dtype=object, name="symbol")


@dataclass(slots=True)
class Action:
    """A corporate action, in force before the open."""

    asset: int

    def price_after(self, price: float) -> float:
        """The price at which the action leaves a holder exactly as rich as before."""
        return price


@dataclass(slots=True)
class Rename(Action):
    """The asset takes a new symbol."""

    old: str
    new: str


@dataclass(slots=True)
class Split(Action):
    """Each share becomes `ratio` shares."""

    ratio: Fraction
    kind: ClassVar[str] = "split"  # What `share_flows` calls it.

    def price_after(self, price: float) -> float:
        return price * self.ratio.denominator / self.ratio.numerator


@dataclass(slots=True)
class Reinvestment(Split):
    """A dividend that a feed of total-return prices has put back into the asset, as more shares."""

    kind: ClassVar[str] = "dividend"


@dataclass(slots=True)
class Dividend(Action):
    """Each share earns `amount` in cash."""

    amount: float
    pay_day: int | None  # In days since 1970.

    def price_after(self, price: float) -> float:
        return max(price - self.amount, 0.0)


@dataclass(slots=True)
class Spinoff(Action):
    """Each share also gets `ratio` shares of the asset `other`."""

    ratio: Fraction
    other: int
    other_price: float = 0.0  # The last price of `other`, or its first open if it is new.

    def price_after(self, price: float) -> float:
        return max(price - self.ratio * self.other_price, 0.0)


@dataclass(slots=True)
class Merger(Action):
    """Each share becomes `amount` in cash and `ratio` shares of the asset `other`."""

    amount: float
    ratio: Fraction  # 0 for a cash merger
    other: int
    other_price: float = 0.0

    def price_after(self, price: float) -> float:
        return self.amount + self.ratio * self.other_price


@dataclass(slots=True)
class Delisting(Action):
    """Each share becomes `amount` in cash."""

    amount: float | None  # None if the terms are unknown.

    def price_after(self, price: float) -> float:
        return price if self.amount is None else self.amount


@dataclass(slots=True)
class Morning:
    """Before the open: who is listed today, and the actions that take effect."""

    day: int  # The date, in days since 1970.
    roster: Roster
    actions: list[Action]
    newcomers: Sequence[int] = ()  # Today's members that last night's universe lacked only for want of a close.


@dataclass(slots=True)
class Opening:
    """Everything that may be known at the open, aligned with the morning's roster."""

    prices: Floats  # NaN where there is no open
    usual_volume: np.ndarray  # the trailing average in today's shares; NaN where unknown


@dataclass(slots=True)
class Bars:
    """The close, aligned with the morning's roster."""

    prices: Floats  # the close or, without one, the last price adjusted for actions
    stale: list[int]  # assets without a close today
    abandoned: list[int]  # assets that have now been without a price for too long


class Entries(NamedTuple):
    """How holdings have fared since each was last flat. The arrays are NaN where nothing is held, or it is unknown."""

    price: Floats  # The average price paid, in today's shares and without fees.
    opened: Floats  # In days since 1970.
    gain: Floats  # Since entry, with dividends, as a fraction of `price`. A short gains when the price falls.
    retreat: Floats  # From the best close since entry, with dividends, as a fraction of that close.


@dataclass(frozen=True)
class ConstituentChange:
    """Symbols that join and leave the universe on the next trading day."""

    date: datetime.date  # today, when the change is announced
    added: tuple[str, ...]
    removed: tuple[str, ...]
