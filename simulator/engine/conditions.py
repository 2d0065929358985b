"""What a run's settings add to each day: deposits, opening holdings, rates that follow a series, and market impact."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from nextopen.brokers.base import ONE_CENT, RATES, Broker, Conditions
from nextopen.deposits import dated_deposits
from nextopen.market.market import Market
from nextopen.settings import Settings
from nextopen.support.errors import DataError, NextopenError, did_you_mean


def check_broker(broker: type[Broker], needed: Iterable[str]) -> None:
    if lacking := [name for name in needed if name not in broker.honours]:
        names = " or ".join(f"a series as {name}" if name in RATES else name for name in lacking)
        raise NextopenError(
            f"the broker {broker.__qualname__} does not implement {names}, and would pass it over. Subclass "
            f"SimulatedBroker, or implement it and add {lacking[0]!r} to the class's `honours`"
        )


def beyond_fixed_terms(settings: Settings) -> list[str]:
    """The names of the settings that a run's broker must say it honours."""
    series = [name for name in RATES if isinstance(getattr(settings, name), str)]
    return [*settings.costs_by_size, *series, *(name for name in ("deposits", "holdings") if getattr(settings, name))]


class DailyConditions:
    """The `Conditions` of each day of a run that begins on the day `first`. Its shadow accounts have the same.

    `recorded` has the date and amount of each `paper deposit`. Settings that do not fit the data are refused here.
    """

    def __init__(self, settings: Settings, market: Market, first: int, recorded: Sequence[tuple[str, float]]) -> None:
        self.first, self._market = first, market
        if settings.impact and not market.daily.has_volumes:
            raise DataError(f"impact needs volumes, which {market.about.name} lacks")
        self._illiquidity = market.daily.illiquidity if settings.impact else None
        self.cash_rates, self._debt_rates = (self._rates(name, getattr(settings, name)) for name in RATES)
        self.has_cash_series = isinstance(settings.cash_rate, str)

        self._holdings: dict[int, float] = defaultdict(float)
        for symbol, quantity in (settings.holdings or {}).items():
            self._holdings[self._asset_of(symbol)] += quantity
        self._holdings_value = math.fsum(shares * self._first_close(asset) for asset, shares in self._holdings.items())
        if (equity := settings.cash + self._holdings_value) < ONE_CENT:
            raise DataError(f"cash and holdings come to {equity:,.2f} on {market.dates[first]}, which is no equity")

        dated = dated_deposits(settings.deposits, str(market.dates[first]), str(market.dates[-1]), recorded)
        dates = np.array(list(dated), "datetime64[D]")
        days = np.where(dates < market.dates[0], -1, market.dates.searchsorted(dates))
        self.early = [(date, dated[date]) for date, day in zip(dated, days.tolist(), strict=True) if day < first]
        self._deposits: dict[int, float] = defaultdict(float)
        for day, amount in zip(days.tolist(), dated.values(), strict=True):
            self._deposits[day] += amount

    @classmethod
    def of(
        cls, settings: Settings, market: Market, first: int, recorded: Sequence[tuple[str, float]] = ()
    ) -> DailyConditions | None:
        """None if there is nothing to add, so that an ordinary run spends no time on it."""
        is_needed = recorded or set(beyond_fixed_terms(settings)) - {"fee_per_share", "min_fee"}
        return cls(settings, market, first, recorded) if is_needed else None

    def on(self, day: int, is_new: bool) -> Conditions:
        """A shadow account that is new after the first day gets what the holdings were worth, in cash."""
        deposit, holdings = self._deposits.get(day, 0.0), {}
        if is_new and day == self.first:
            holdings = self._holdings
        elif is_new:
            deposit += self._holdings_value
        illiquidity = None if self._illiquidity is None else self._illiquidity[self._market.listed(day).slots + day]
        return Conditions(deposit, self.cash_rates[day], self._debt_rates[day], illiquidity, holdings)

    def _rates(self, setting: str, rate: float | str) -> list[float]:
        """For each day, the rate that was known at the close before."""
        if not isinstance(rate, str):
            return [rate] * len(self._market)
        known = self._market.series.yearly_rate(rate, self.first, f"{setting}={rate}")
        return [0.0, *np.nan_to_num(known[:-1]).tolist()]

    def _first_close(self, asset: int) -> float:
        return float(self._market.daily.last[self._market.daily.base[asset] + self.first])

    def _asset_of(self, name: str) -> int:
        """What has this id or symbol on the first day or, as a rename may be learnt late, had it before."""
        market, day = self._market, self.first
        listings = market.assets.by_symbol.get(name) or market.assets.by_key.get(name)
        if not listings:
            raise DataError(f"holdings: the data has no {name!r}{did_you_mean(name, market.assets.by_symbol)}")
        alive = [one for one in listings if one.start <= day < market.assets.ended[one.asset]]
        found = {one.asset for one in [one for one in alive if day < one.stop] or alive[-1:]}
        if len(found) > 1:
            ids = " or ".join(sorted(market.assets.keys[asset] for asset in found))
            raise DataError(f"holdings: {name} is the symbol of several assets, so give its id: {ids}")
        if not found or not self._first_close(asset := found.pop()) > 0:
            later = next((one for one in listings if one.start > day), None)
            hint = f": it is in the data from {market.dates[later.start]}" if later else ""
            raise DataError(f"holdings: {name} has no price on the first day, {market.dates[day]}{hint}")
        return asset
