"""The characteristics that a map can read. Training and trading both get them here."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nextopen.market.dataset import Bools, Floats, Ints
from nextopen.market.view import MarketView
from nextopen.support.errors import AgentError

BUILT_IN = ("momentum", "volatility")


@dataclass(frozen=True)
class Features:
    """The names of a map's features, and the windows of the built-in ones.

    `cap` is the log market weight. A dataset's own column `momentum` or `volatility` replaces the built-in one.
    """

    names: Sequence[str]
    momentum_days: int = 252
    volatility_days: int = 63

    def as_data(self) -> dict[str, Any]:
        """The same, as fields of a fit."""
        return {
            "features": list(self.names),
            "momentum_days": self.momentum_days,
            "volatility_days": self.volatility_days,
        }

    def today(self, view: MarketView) -> Floats:
        """A row for each of `view.symbols`, NaN where unknown."""
        return self.recent(view, view.assets, np.ones((1, len(view.assets)), bool))[0]

    def recent(self, view: MarketView, assets: Ints, members: Bools) -> Floats:
        """Days by assets by features, for the days of `members`, which end today. NaN outside the universe."""
        values = np.stack([self._one(name, view, assets, members) for name in self.names], axis=-1)
        values[~(np.isfinite(values) & members[..., None])] = np.nan
        return values

    def _one(self, name: str, view: MarketView, assets: Ints, members: Bools) -> Floats:
        days = len(members)
        if name in BUILT_IN and name not in view.characteristic_names:
            if name == "momentum":
                return _momentum(view.returns_array(days + self.momentum_days, assets), self.momentum_days)
            return _volatility(view.returns_array(days + self.volatility_days, assets), self.volatility_days)
        if days == 1 and assets is view.assets:
            values = view.characteristic_array(name)[None]  # This spares a day's trading from loading a kernel.
        else:
            values = view.characteristic_history(name, days, assets)
        if values.dtype == object:
            raise AgentError(f"{name} is a label, and a feature must be a number")
        return _log_market_weight(values, members) if name == "cap" else values


def is_complete(values: Floats) -> Bools:
    """Whether each asset has every feature."""
    return np.asarray(~np.isnan(values).any(axis=-1))


def _log_market_weight(caps: Floats, members: Bools) -> Floats:
    caps = np.where(members & (caps > 0), caps, np.nan)
    return np.log(caps / np.nansum(caps, axis=1, keepdims=True))


def _trailing_sum(values: np.ndarray, length: int) -> Floats:
    total = np.nancumsum(values, axis=0)
    return total[length:] - total[:-length]


def _known_days(returns: Floats, length: int) -> Floats:
    """How many returns each window holds; NaN if over a tenth are missing."""
    count = _trailing_sum(~np.isnan(returns), length)
    return np.where(count >= 0.9 * length, count, np.nan)


def _momentum(returns: Floats, length: int) -> Floats:
    """The log of total growth over the window."""
    growth = _trailing_sum(np.log(np.maximum(1 + returns, 1e-12)), length)
    return np.where(np.isnan(_known_days(returns, length)), np.nan, growth)


def _volatility(returns: Floats, length: int) -> Floats:
    """The standard deviation of the window's returns."""
    count = _known_days(returns, length)
    squares = _trailing_sum(returns**2, length) - _trailing_sum(returns, length) ** 2 / count
    return np.sqrt(np.maximum(squares, 0) / (count - 1))
