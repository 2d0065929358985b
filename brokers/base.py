"""The interface that the event loop needs from a broker, and what a broker reports through."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, Field, ValidationInfo, field_validator

from nextopen.market.dataset import Floats
from nextopen.market.events import Bars, Entries, Morning, Opening, Roster

ONE_CENT = 0.01
COSTS_BY_SIZE = ("fee_per_share", "min_fee", "impact")  # These are no fixed share of the value traded.
FREE_OF_COSTS = dict.fromkeys(("cost_bps", "slippage_bps", "borrow_fee", *COSTS_BY_SIZE), 0.0)
RATES = ("cash_rate", "debt_rate")


class Terms(BaseModel):
    """An account's conditions."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    cash: Annotated[float, Field(ge=0, le=1e15, description="the opening deposit")] = 1_000_000.0
    cost_bps: Annotated[float, Field(ge=0, le=1000, description="fee on buys and sells, in basis points")] = 10.0
    fee_per_share: Annotated[float, Field(ge=0, le=1e6, description="a further fee for each share traded")] = 0.0
    min_fee: Annotated[float, Field(ge=0, le=1e9, description="the least fee for a fill")] = 0.0
    slippage_bps: Annotated[float, Field(ge=0, le=1000, description="fills are this much worse than the open")] = 0.0
    impact: Annotated[
        float, Field(ge=0, le=100, description="and worse by this x daily volatility x sqrt(shares / usual volume)")
    ] = 0.0
    whole_shares: Annotated[bool, Field(description="round toward zero; fractions from actions become cash")] = False
    size_at: Annotated[Literal["open", "close"], Field(description="`close` fixes share counts the evening before")] = (
        "open"
    )
    min_trade: Annotated[float, Field(ge=0, description="skip trades worth less, unless they close a holding")] = 0.0
    volume_cap: Annotated[
        float | None, Field(gt=0, le=1, description="trade at most this share of the 20-day average volume a day")
    ] = None
    borrow_fee: Annotated[float, Field(ge=0, lt=1, description="yearly rate on the value of shorts")] = 0.0
    cash_rate: Annotated[float | str, Field(description="yearly rate earned on cash, or a series' name")] = 0.0
    debt_rate: Annotated[float | str, Field(description="yearly rate paid on negative cash, or a series' name")] = 0.0

    @field_validator(*RATES)
    @classmethod
    def _number_or_name(cls, given: float | str, info: ValidationInfo) -> float | str:
        try:
            rate = float(given)
        except ValueError:
            return given
        if not (-1 < rate < 1 if info.field_name == "cash_rate" else 0 <= rate < 1):
            raise ValueError("give a yearly fraction, such as 0.04 for 4%")
        return rate

    @property
    def cost(self) -> float:
        """Of trading, as a fraction of the value traded. It leaves out `costs_by_size`."""
        return (self.cost_bps + self.slippage_bps) / 10_000

    @property
    def costs_by_size(self) -> tuple[str, ...]:
        """The names of those COSTS_BY_SIZE that the account pays."""
        return tuple(name for name in COSTS_BY_SIZE if getattr(self, name))


class Conditions(NamedTuple):
    """What one day holds for one account, beyond the events that all accounts share."""

    deposit: float  # The cash that arrives before the open; negative to withdraw.
    cash_rate: float  # Both rates are yearly, and as they were known at the previous close.
    debt_rate: float
    illiquidity: Floats | None  # With `impact`: for each listed asset, daily volatility / sqrt(usual volume), or NaN.
    holdings: Mapping[int, float]  # On the first day, the shares of each asset that are owned at its close.


class Transfer(NamedTuple):
    """Money that came or went at an open. A deposit comes before the trading, and a withdrawal goes after it."""

    amount: float
    equity_before: float  # At opening prices.


class Statement(NamedTuple):
    """An account at the close, and what the day cost."""

    equity: float
    cash: float
    receivable: float
    fees: float
    slippage: float
    financing: float  # Interest earned, less interest and borrow fees paid.
    traded: float  # The value of buys plus sells, at opening prices.
    turnover: float  # `traded`, over equity just before trading.
    over_volume: float  # The part of `traded` in orders above a tenth of usual volume.
    funded: float  # The factor by which long targets were shrunk; 1 if they were not.
    net_exposure: float
    gross_exposure: float
    largest_weight: float


class Ledger(ABC):
    """Where a broker writes today's entries. An asset of -1 means the account as a whole."""

    @abstractmethod
    def fills(self, rows: Floats) -> None:
        """Rows of (asset, signed quantity, price, fee, index into FILL_REASONS) and, optionally, the weight aimed at.

        The broker may reuse the array.
        """

    @abstractmethod
    def cash_flow(self, asset: int, kind: str, amount: float) -> None:
        """Cash moved, and not by a fill."""

    def accrual(self, asset: int, kind: str, amount: float) -> None:  # noqa: B027 (A ledger may ignore these.)
        """An asset gave the account some value other than cash or a change in its price, or took some if negative.

        A `dividend` accrues when it is earned, and is taken back on the later day that it is paid. In a `spinoff` or
        `merger`, the old asset gives the worth of the new shares, and then the new asset takes it.
        """

    @abstractmethod
    def share_flow(self, asset: int, kind: str, quantity: float) -> None:
        """Shares changed, and not by a fill."""

    @abstractmethod
    def notice(self, asset: int, kind: str, detail: str) -> None:
        """A trade was missed, or something was assumed."""

    @abstractmethod
    def profit(self, asset: int, amount: float) -> None:
        """An asset has ended, and this is what it earned while it was listed."""


class Broker(ABC):
    """One account. The event loop calls the first four methods in turn, every trading day.

    A broker must give the same result for the same events, since a paper account works its past out again when the
    data is corrected.
    """

    equity: float
    solvent: bool
    # Which it implements of fee_per_share, min_fee, impact, deposits, holdings, and a series as cash_rate or debt_rate.
    # A run with any other of those is refused.
    honours: ClassVar[frozenset[str]] = frozenset()

    def __init__(self, terms: Terms, ledger: Ledger) -> None:
        self.terms, self.ledger = terms, ledger

    @abstractmethod
    def before_open(self, morning: Morning) -> None:
        """Apply corporate actions and pay the dividends that are due."""

    @abstractmethod
    def at_open(self, opening: Opening) -> None:
        """Trade to the last target."""

    @abstractmethod
    def at_close(self, bars: Bars) -> Statement:
        """Mark the holdings and accrue interest."""

    @abstractmethod
    def submit(self, weights: Floats | None, universe: Roster) -> None:
        """Take tomorrow's target: None to hold, NaN to leave one holding alone. Whatever is outside gets sold."""

    @abstractmethod
    def weights(self, universe: Roster) -> Floats:
        """The share of equity in each asset at the last close."""

    @abstractmethod
    def positions(self) -> Floats:
        """Rows of (asset, quantity, price) at the last close."""

    @abstractmethod
    def profits(self) -> list[tuple[int, float]]:
        """What each asset still listed has earned so far, and under asset -1 what financing has."""

    def set_conditions(self, conditions: Conditions) -> None:  # noqa: B027 (A broker may honour none of them.)
        """Called before `before_open`, in a run that has deposits, holdings, impact or a series as a rate."""

    def todays_transfer(self) -> Transfer | None:
        """What was paid in or out today, if anything. Returns are measured up to it, and then on from it."""
        return None

    def open_orders(self) -> dict[int, float]:
        """The target weight of each asset that has an order waiting for the next open. `paper orders` shows them."""
        return {}

    def entries(self, roster: Roster) -> Entries | None:
        """An entry for each of these assets at the last close. A broker that answers None cannot apply stops."""
        return None

    def explain(self, asset: int, reason: str) -> None:  # noqa: B027 (A broker may ignore these.)
        """Hear which of FILL_REASONS is behind an order that has just been submitted, if it is not a rebalancing."""

    @abstractmethod
    def save_state(self) -> dict[str, Any]:
        """Plain data and arrays from which `load_state` can go on. Under `known`, list every asset that they name."""

    @abstractmethod
    def load_state(self, state: dict[str, Any], numbers: Mapping[int, int]) -> None:
        """Go on from a saved state. `numbers` gives today's number of each `known` asset that the data still has."""
