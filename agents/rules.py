"""The trading rules that any agent takes. They stand between its answer and the broker."""

from __future__ import annotations

import datetime
from collections import defaultdict
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from nextopen.agents.base import RULES, Agent, parameter_model
from nextopen.agents.limits import drop_shorts, limit_gross, limit_weight
from nextopen.market.dataset import Floats

if TYPE_CHECKING:
    from nextopen.agents.context import Day
    from nextopen.market.events import Roster

NEARLY_THERE = 0.01  # of the way to a target that the agent has not repeated; the rest is covered in one move


@dataclass
class RulesState:
    """What the trading rules remember from one day to the next. Its fields are part of a paper account's format."""

    target: np.ndarray | None = None  # The agent's latest answer, until it is reached.
    ids: list[str] = field(default_factory=list)  # The assets that `target` is aligned with.
    way_left: float = 1.0  # The share of the way to `target` that `speed` has yet to cover.
    invested: bool = False
    last_period: int | None = None  # The week or month of the last rebalancing.
    days_waited: int = 0
    said_long_only: bool = False


class Rules:
    """An answer waits until `rebalance` allows a trade. The limits shape it, and `speed` and `band` slow the move."""

    def __init__(self, agent: Agent) -> None:
        # Defaults that a subclass gives the rules are checked here, by the base class's annotations.
        checked = Agent(**{rule: getattr(agent, rule) for rule in RULES})
        self.long_only, self.max_weight, self.max_gross = checked.long_only, checked.max_weight, checked.max_gross
        self.speed, self.band, self.rebalance = checked.speed, checked.band, checked.rebalance
        self.state = RulesState()
        self._universe: Roster | None = None
        self._ids: list[str] = []

    @classmethod
    def of(cls, agent: Agent) -> Rules | None:
        defaults = parameter_model(Agent).model_fields
        return cls(agent) if any(getattr(agent, rule) != defaults[rule].default for rule in RULES) else None

    def apply(self, weights: Floats | None, day: Day) -> Floats | None:
        """The weights to order, with NaN for a holding to leave exactly as it is, or None to leave them all."""
        state = self.state
        state.days_waited += 1
        if weights is not None:
            state.target, state.ids, state.way_left = weights, self._ids_of(day), 1.0
        if state.target is None or not self._may_trade(day.date):
            return None

        target = self._limit(wanted := self._waiting_target(day))
        if self.long_only and not state.said_long_only and not target.any() and wanted.any():
            state.said_long_only = True
            day.notice("long only", "long_only keeps the net exposure, which is not positive here: the target is cash")
        state.last_period, state.days_waited = self._period(day.date), 0
        if not state.invested:
            state.target, state.invested = None, bool(target.any())
            return target

        speed = self.speed if state.way_left > NEARLY_THERE else 1.0
        state.way_left *= 1 - speed
        if speed == 1:
            state.target = None
            if not self.band:
                return target
        held = day.weights_array
        moved = self._limit(held + speed * (target - held)) if speed < 1 else target
        return trade_outside_band(held, moved, target, self.band) if self.band else moved

    def _limit(self, weights: Floats) -> Floats:
        if self.long_only:
            weights = drop_shorts(weights)
        if self.max_weight is not None:
            weights = limit_weight(weights, self.max_weight)
        if self.max_gross is not None:
            weights = limit_gross(weights, self.max_gross)
        return weights

    def _may_trade(self, date: datetime.date) -> bool:
        if not self.state.invested or self.rebalance == "daily":
            return True
        if isinstance(self.rebalance, int):
            return self.state.days_waited >= self.rebalance
        return self._period(date) != self.state.last_period

    def _period(self, date: datetime.date) -> int:
        """The number of a month, or of a week from Monday. That one has ended is only known for sure afterwards."""
        return date.year * 12 + date.month if self.rebalance == "monthly" else (date.toordinal() - 1) // 7

    def _ids_of(self, day: Day) -> list[str]:
        if day.universe is not self._universe:
            self._universe, self._ids = day.universe, day.ids
        return self._ids

    def _waiting_target(self, day: Day) -> Floats:
        """The latest answer in today's universe. The weight of an asset that has left since stays in cash."""
        target, then, now = self.state.target, self.state.ids, self._ids_of(day)
        assert target is not None
        if then is now:
            return target
        weight_of: dict[str, float] = defaultdict(float)
        for key, weight in zip(then, target.tolist(), strict=True):
            weight_of[key] += weight
        return np.array([weight_of[key] for key in now], np.float64)


def trade_outside_band(held: Floats, moved: Floats, target: Floats, band: float) -> Floats | None:
    """`moved` for the holdings that are further than `band` from their target, and NaN for the rest."""
    gaps = target - held
    trades = np.abs(gaps) > band

    # Cash has the same band. Otherwise small gaps, which dividends and leavers all push one way, would add up.
    gaps[trades] = 0.0
    if abs(idle := gaps.sum()) > band:
        gaps *= np.sign(idle)
        widest = np.argsort(-gaps, kind="stable")[: np.count_nonzero(gaps > 0)]
        trades[widest[: np.searchsorted(np.cumsum(gaps[widest]), abs(idle) - band / 2) + 1]] = True

    # The holdings that are left alone may tie up money, which the purchases must do without.
    steps = np.where(trades, moved - held, 0.0)
    purchases = np.maximum(steps, 0.0)
    borrowed = held.sum() + steps.sum() - max(moved.sum(), 1.0)
    if borrowed > 1e-12 and purchases.any():
        share = min(borrowed / purchases.sum(), 1.0)
        moved = moved - share * purchases
        trades &= (steps < 0) | (share < 1 - 1e-9)
    return np.where(trades, moved, np.nan) if trades.any() else None
