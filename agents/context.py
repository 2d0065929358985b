"""The `day` that an agent is given: the market up to today's close, and its own account."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from nextopen.agents.account import Account, FrozenAccount, fills_frame, positions_frame
from nextopen.market.dataset import Floats
from nextopen.market.events import Roster
from nextopen.market.history import Signals
from nextopen.market.market import Market
from nextopen.market.view import MarketView
from nextopen.support.errors import AgentError

if TYPE_CHECKING:
    import pandas as pd

    from nextopen.agents.spectrum import Spectrum


class Shadow(Protocol):
    """A meta-agent's child, which has just decided, and the account that it trades on paper."""

    last_return: float  # Today's return of its shadow account, in which a deposit has no part.
    ready: bool  # Whether it has the history that it declared.

    @property
    def solvent(self) -> bool: ...

    def target(self) -> Floats:
        """What it wants to hold tomorrow, aligned with `day.symbols`: its current weights if it holds."""


class RunContext(Protocol):
    """What a `Day` needs from the run that it belongs to."""

    cost: float
    costs_by_size: tuple[str, ...]
    borrow_fee: float
    seed: int
    rebalancing: bool
    characteristics_used: set[str]
    signals: Signals

    @property
    def account(self) -> Account: ...
    @property
    def rng(self) -> np.random.Generator: ...
    @property
    def shadows(self) -> Mapping[str, Shadow]: ...
    def log(self, values: Mapping[str, float | str], asset: int) -> None: ...
    def notice(self, kind: str, detail: str, asset: int) -> None: ...
    def keep_fit(self, kind: str, fit: dict[str, Any]) -> None: ...
    def label(self, label: str) -> None: ...


class Day(MarketView):
    """The argument of `Agent.on_close`."""

    __slots__ = ("__weakref__", "_frozen", "_run")

    def __init__(
        self, market: Market, day: int, universe: Roster, shared: dict[Hashable, Any], run: RunContext
    ) -> None:
        self._market, self._day, self._universe, self._shared, self._run = market, day, universe, shared, run
        self._frozen: tuple[Account, bool] | None = None

    def freeze(self) -> None:
        """Copy the account as it is now. The simulator calls this on a day that an agent keeps for later."""
        self._frozen = FrozenAccount.of(self._run.account, self._market, self._day), self._run.rebalancing

    def with_run(self, run: RunContext, days_ago: int = 0) -> Day:
        """For the simulator: this day or an earlier one, as another run would see it."""
        view = self.earlier(days_ago) if days_ago else self
        return Day(view._market, view._day, view._universe, view._shared, run)

    @property
    def _account(self) -> Account:
        return self._frozen[0] if self._frozen else self._run.account

    @property
    def rebalancing(self) -> bool:
        """Whether today's answer will be traded at the next open, under the `rebalance` rule."""
        return self._frozen[1] if self._frozen else self._run.rebalancing

    @property
    def equity(self) -> float:
        return self._account.equity

    @property
    def wealth(self) -> float:
        """What the opening equity has grown to. Unlike `equity`, no deposit or withdrawal moves it."""
        return self._account.wealth

    @property
    def cash(self) -> float:
        """At today's close, without the dividends that are still to be paid."""
        return self._account.cash

    @property
    def weights_array(self) -> Floats:
        return self._account.weights(self._universe)

    @property
    def weights(self) -> pd.Series:
        """The share of equity in each of `symbols` at today's close."""
        return self._series(self.weights_array, "weight")

    @property
    def positions(self) -> pd.DataFrame:
        """Today's holdings by symbol: `quantity`, `price`, `value`, `entry_price`, `opened` and `gain`."""
        return positions_frame(self._account, self._market, self._day)

    @property
    def fills(self) -> pd.DataFrame:
        """This morning's fills by symbol: `quantity`, `price`, `fee` and `reason`."""
        return fills_frame(self._account, self._market, self._day)

    @property
    def characteristic_names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([*super().characteristic_names, *self._run.signals.by_asset]))

    @property
    def series_names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([*super().series_names, *self._run.signals.by_day]))

    @property
    def rng(self) -> np.random.Generator:
        """The agent's own generator, from the run's seed and the agent's spec."""
        return self._run.rng

    @property
    def seed(self) -> int:
        return self._run.seed

    @property
    def cost(self) -> float:
        """What the run pays to trade, as a fraction of traded value: fee plus slippage."""
        return self._run.cost

    @property
    def costs_by_size(self) -> tuple[str, ...]:
        """Which of `fee_per_share`, `min_fee` and `impact` the run pays beside `cost`."""
        return self._run.costs_by_size

    @property
    def borrow_fee(self) -> float:
        """What the run pays a year on the value of its shorts."""
        return self._run.borrow_fee

    @property
    def children(self) -> Mapping[str, Shadow]:
        """A meta-agent's children, by the names in `Agent.shadows`."""
        return self._run.shadows

    def spectrum(self, window: int) -> Spectrum:
        """The principal components of the last `window` returns. All agents share it, so leave it unchanged."""
        from nextopen.agents.spectrum import spectrum_on

        return self.shared((spectrum_on, window), lambda: spectrum_on(self._market, self._day, window))

    def log(
        self, name: str, value: float | str | pd.Series | Mapping[str, float | str], symbol: str | None = None
    ) -> None:
        """Record a number or a text in the `signals` view, or one for each symbol of a Series, where it is known."""
        if not hasattr(value, "items"):
            self._run.log({name: value}, self._asset_of(symbol))
            return
        for own_symbol, own in value.items():
            if own is not None and own == own:  # NaN is not equal to itself.
                self._run.log({name: own}, self._asset_of(own_symbol))  # type: ignore[arg-type]

    def log_all(self, values: Mapping[str, float | str]) -> None:
        """`log` several values that belong to no symbol."""
        self._run.log(values, -1)

    def notice(self, kind: str, detail: str, symbol: str | None = None) -> None:
        """Record an assumption or a problem in the `notices` view."""
        self._run.notice(str(kind), str(detail), self._asset_of(symbol))

    def keep_fit(self, kind: str, fit: dict[str, Any]) -> None:
        """Store a fitted model, as data that JSON can hold, in the `fits` view."""
        self._run.keep_fit(kind, fit)

    def label(self, label: str) -> None:
        """Mark the run with a caveat that shows wherever it does, such as `in-sample`."""
        self._run.label(label)

    def _characteristic(self, name: str) -> Floats:
        signal = self._run.signals.by_asset.get(name)
        return super()._characteristic(name) if signal is None else signal

    def _decoded(self, name: str, values: Floats) -> np.ndarray:
        return values if name in self._run.signals.by_asset else super()._decoded(name, values)

    def _named_series(self, name: str) -> Floats:
        signal = self._run.signals.by_day.get(name)
        return super()._named_series(name) if signal is None else signal

    def _note_use(self, name: str) -> None:
        self._run.characteristics_used.add(name)

    def _asset_of(self, symbol: str | None) -> int:
        if symbol is None:
            return -1
        if (position := self._universe.position_of_symbol.get(symbol)) is not None:
            return int(self._universe.assets[position])
        if assets := self.assets_of(symbol):
            return assets[-1]
        raise AgentError(f"no asset is called {symbol!r} today")
