"""Agents that move towards what has grown most, and so track the best constant-rebalanced portfolio."""

from __future__ import annotations

import hashlib
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
from pydantic import Field

from nextopen.agents.online.base import OnlineAgent
from nextopen.agents.online.simplex import minimise_quadratic
from nextopen.market.dataset import Floats, Ints
from nextopen.support.errors import AgentError

if TYPE_CHECKING:
    from nextopen.agents.context import Day

MAX_ONS_ASSETS = 5000  # Its matrix then takes 200 MB.
MAX_UNIVERSAL_WEIGHTS = 50_000_000  # Its portfolios then take 400 MB.


class EG(OnlineAgent, name="eg"):
    """Exponentiated gradient (Helmbold et al., 1998): tilts a little towards each day's winners."""

    eta: Annotated[float, Field(ge=0, le=100, description="the learning rate; 0 keeps equal weights")] = 0.05

    def next_target(self, x: Floats, day: Day) -> Floats:
        exponents = x * (self.eta / (self.b @ x))
        b = self.b * np.exp(np.maximum(exponents - exponents.max(), -500))  # So that it cannot overflow or be all zero.
        return b / b.sum()


class ONS(OnlineAgent, name="ons"):
    """The online Newton step (Agarwal et al., 2006): the best weights so far, by a quadratic model of log growth."""

    delta: Annotated[float, Field(gt=0, le=100, description="scales the Newton step")] = 0.125
    beta: Annotated[float, Field(ge=1e-3, description="the gradients' sum is multiplied by 1 + 1 / beta")] = 1.0

    def on_start(self, day: Day) -> None:
        super().on_start(day)
        # A is the identity plus the sum of g g' over each day's gradient g of log growth. Each g is near
        # 1, so an asset that was absent is given g = 1, as if it had grown as the portfolio did.
        self.A, self.gradients, self.days = np.empty((0, 0)), np.empty(0), 0

    def next_target(self, x: Floats, day: Day) -> Floats:
        gradient = x / (self.b @ x)
        self.A += gradient[:, None] * gradient
        self.gradients += gradient
        self.days += 1
        return minimise_quadratic(self.A, self.delta * (1 + 1 / self.beta) * self.gradients, start=self.b)

    def realign(self, stayed: Ints, came_from: Ints, day: Day) -> None:
        if (count := len(day.symbols)) > MAX_ONS_ASSETS:
            raise AgentError(f"ons takes at most {MAX_ONS_ASSETS:,} assets, and the universe has {count:,}")
        gradients = np.full(count, float(self.days))
        gradients[stayed] = self.gradients[came_from]
        # A product with a newcomer's g of 1 is the other asset's g.
        A = gradients[:, None] + gradients - self.days + np.eye(count)
        A[np.ix_(stayed, stayed)] = self.A[np.ix_(came_from, came_from)]
        self.A, self.gradients = A, gradients


class Universal(OnlineAgent, name="universal"):
    """Cover's universal portfolio (1991): the mean of random constant-rebalanced portfolios, weighted by wealth."""

    samples: Annotated[int, Field(ge=1, le=1_000_000, description="how many portfolios to draw")] = 2000

    _portfolios: Floats | None = None  # [asset, sample]

    def on_start(self, day: Day) -> None:
        super().on_start(day)
        self.wealth_shares = np.full(self.samples, 1 / self.samples)
        self._draws: dict[str, Floats] = {}

    def next_target(self, x: Floats, day: Day) -> Floats:
        if self._portfolios is None:
            self._portfolios = self._draw_portfolios(day)
        wealth = self.wealth_shares * (x @ self._portfolios)
        self.wealth_shares = wealth / wealth.sum()
        return self._portfolios @ self.wealth_shares

    def realign(self, stayed: Ints, came_from: Ints, day: Day) -> None:
        self._portfolios = None

    def save_state(self) -> dict[str, Any]:
        """The portfolios are large, and follow from the seed, so they are drawn again instead."""
        return super().save_state() | {"_portfolios": None, "_draws": {}}

    def _draw_portfolios(self, day: Day) -> Floats:
        """Exponential draws over their sum are uniform on the simplex of any universe. An asset keeps its draws."""
        if len(self._ids) * self.samples > MAX_UNIVERSAL_WEIGHTS:
            raise AgentError(f"universal holds at most {MAX_UNIVERSAL_WEIGHTS:,} weights in all: lower samples")
        known = self._draws
        self._draws = {asset: known[asset] if asset in known else self._draw(asset, day.seed) for asset in self._ids}
        draws = np.array(list(self._draws.values()))
        return draws / draws.sum(axis=0)

    def _draw(self, asset: str, seed: int) -> Floats:
        rng = np.random.default_rng([seed, *hashlib.sha256(asset.encode()).digest()[:16]])
        return rng.standard_exponential(self.samples)
