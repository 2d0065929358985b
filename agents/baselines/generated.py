"""Portfolios that a function G of the market weights μ generates (Fernholz, 1999; Kom Samo and Vervuurt, 2016)."""

from __future__ import annotations

from collections.abc import Callable
from itertools import compress
from typing import TYPE_CHECKING, Annotated

import numpy as np
from pydantic import Field

from nextopen.agents.base import Skippable
from nextopen.market.dataset import Bools, Floats
from nextopen.support.errors import AgentError

if TYPE_CHECKING:
    from nextopen.agents.context import Day

RELATIVE_STEP = 1e-5  # about the cube root of a float's precision, which is best for a central difference


class Generated(Skippable):
    """Define `generating_function`, and equation 7 gives the weights. Assets without a known `cap` get none."""

    _without_cap: tuple[str, ...] = ()

    def generating_function(self, mu: Floats) -> float:
        """G(μ), for positive market weights that sum to one."""
        raise AgentError(f"{self._name} does not define generating_function(self, mu)")

    def weights_at(self, mu: Floats) -> Floats:
        """π_i = μ_i (D_i log G + 1 - Σ_j μ_j D_j log G)."""
        if len(mu) == 1:
            return np.ones(1)
        elasticities = self.elasticities(mu)
        return elasticities + mu * (1 - elasticities.sum())

    def elasticities(self, mu: Floats) -> Floats:
        """μ_i D_i log G, by central differences. Override it with the formula to be exact and much faster."""
        if not 0 < (level := self.generating_function(mu.copy())) < np.inf:
            raise AgentError(f"a generating function must be positive and finite, not {level}")
        changes = np.empty(len(mu))
        for asset, step in enumerate(mu * RELATIVE_STEP):
            above, below = mu.copy(), mu.copy()
            above[asset] += step
            below[asset] -= step
            changes[asset] = self.generating_function(above) - self.generating_function(below)
        return changes / (2 * RELATIVE_STEP * level)

    def on_close(self, day: Day) -> Floats:
        known, mu, without_cap = day.shared(_market_weights, lambda: _market_weights(day))
        if without_cap != self._without_cap:
            noticed = set(self._without_cap)
            for symbol in without_cap:
                if symbol not in noticed:
                    day.notice("no cap", "its market value is unknown, so it gets no weight until it is", symbol)
            self._without_cap = without_cap
        weights = np.zeros(len(known))
        if len(mu):
            weights[known] = self.weights_at(mu)
        return weights


def _market_weights(day: Day) -> tuple[Bools, Floats, tuple[str, ...]]:
    caps = day.characteristic_array("cap")
    known = caps > 0
    mu = caps[known]
    mu /= mu.sum()
    mu.flags.writeable = False  # other agents get the same array
    return known, mu, tuple(compress(day.symbols, (~known).tolist())) if len(mu) < len(caps) else ()


class Equal(Generated, name="equal"):
    """The same weight in every asset, restored every day."""

    def generating_function(self, mu: Floats) -> float:
        return diversity(mu, 0)

    def weights_at(self, mu: Floats) -> Floats:
        return equal_weights(len(mu))

    def on_close(self, day: Day) -> Floats:
        return equal_weights(len(day.symbols))


class MarketWeighted(Generated, name="market"):
    """Each asset by its market value."""

    def generating_function(self, mu: Floats) -> float:
        return 1.0

    def weights_at(self, mu: Floats) -> Floats:
        return mu.copy()


class Dwp(Generated, name="dwp"):
    """The diversity-weighted portfolio: market weights to the power p."""

    p: Annotated[float, Field(description="1 is the market, 0 equal weights; below 0 favours small companies")] = 0.5

    def generating_function(self, mu: Floats) -> float:
        return diversity(mu, self.p)

    def weights_at(self, mu: Floats) -> Floats:
        return power_weights(mu, self.p)


class Entropy(Generated, name="entropy"):
    """The entropy-weighted portfolio, or the one that your own function of the market weights generates."""

    function: Annotated[
        Callable[..., float] | None, Field(description="G(mu) to use instead of entropy, as file.py:function")
    ] = None

    def generating_function(self, mu: Floats) -> float:
        return float(self.function(mu) if self.function else -(mu * np.log(mu)).sum())

    def elasticities(self, mu: Floats) -> Floats:
        if self.function or type(self).generating_function is not Entropy.generating_function:
            return super().elasticities(mu)
        terms = -mu * np.log(mu)
        return (terms - mu) / terms.sum()


def equal_weights(count: int) -> Floats:
    weights = np.empty(count)
    weights.fill(1 / (count or 1))
    return weights


def power_weights(mu: Floats, p: float) -> Floats:
    """μ^p / Σ μ^p, in logs so that no p overflows."""
    logs = p * np.log(mu)
    powers = np.exp(logs - logs.max())
    return powers / powers.sum()


def diversity(mu: Floats, p: float) -> float:
    """(mean μ^p)^(1/p). The mean, where the paper has a sum, generates the same weights and has a limit at p = 0."""
    logs = np.log(mu)
    if p == 0:
        return float(np.exp(logs.mean()))
    largest = (p * logs).max()
    return float(np.exp((largest + np.log1p(np.expm1(p * logs - largest).mean())) / p))
