"""The trading rules that any agent takes. They stand between its answer and the broker."""

from __future__ import annotations

import datetime
import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from nextopen.agents.account import Account
from nextopen.agents.base import Agent, parameters_of, rules_of
from nextopen.agents.limits import drop_shorts, limit_gross, limit_weight
from nextopen.agents.stops import Stop, Stops
from nextopen.market.dataset import DAY, Floats

if TYPE_CHECKING:
    from nextopen.agents.context import Day
    from nextopen.market.events import Roster

NEARLY_THERE = 0.01  # With this share of the way left to a target that was given once, the rest is one move.
AUTO_SPEEDS = (0.003, 0.01, 0.03, 0.1, 0.3, 1.0)
VOLATILITY_DAYS, FEWEST_VOLATILITY_DAYS = 63, 20


@dataclass
class RulesState:
    """What the trading rules remember from one day to the next. Its fields are part of a paper account's format."""

    target: np.ndarray | None = None  # The agent's latest answer, until it is reached. NaN leaves a holding alone.
    ids: list[str] = field(default_factory=list)  # The assets that `target` is aligned with.
    way_left: float = 1.0  # The share of the way to `target` that `speed` has yet to cover.
    invested: bool = False
    last_period: int | None = None  # The week or month of the last rebalancing.
    days_waited: int = 0
    gross: float = 1.0  # The gross exposure of the agent's latest full answer.
    stopped: dict[str, Stop] = field(default_factory=dict)  # By the asset's id.
    chosen_speed: float = AUTO_SPEEDS[0]
    chosen_in: int = 0  # The month in which `speed=auto` last chose.
    said_long_only: bool = False
    said_no_leverage: bool = False


class Order(NamedTuple):
    """What goes to the broker on one evening."""

    weights: Floats | None  # NaN leaves a holding alone, and None leaves them all.
    is_partial: bool = False  # Whether orders that still wait, for the holdings left alone, are to stand.
    reasons: Mapping[int, str] = {}  # Why, by place in the universe, where it is not a rebalancing.


class Rules:
    """An answer waits until `rebalance` allows a trade. The limits shape it, and `speed` and `band` slow the move.

    Stops have the last word, on any day.
    """

    def __init__(self, agent: Agent) -> None:
        # Defaults that a subclass gives the rules are checked here, by the base class's annotations.
        checked = Agent(**rules_of(agent))
        self.long_only, self.max_weight, self.max_gross = checked.long_only, checked.max_weight, checked.max_gross
        self.speed, self.band, self.rebalance = checked.speed, checked.band, checked.rebalance
        risk = parameters_of(checked)
        self.target_volatility: float | None = risk["target_volatility"]
        stops = Stops(risk["stop_loss"], risk["trailing_stop"], risk["stop_days"] or 1)
        self.stops = stops if stops.loss or stops.trailing else None
        self.warmup = FEWEST_VOLATILITY_DAYS if self.target_volatility else 0
        self.state = RulesState()
        self._universe: Roster | None = None
        self._ids: list[str] = []
        self._place_of: dict[str, int] = {}

    @classmethod
    def of(cls, agent: Agent) -> Rules | None:
        return cls(agent) if rules_of(agent) else None

    def is_due(self, date: datetime.date) -> bool:
        """Whether an answer at this close would be traded. Ask before `apply`."""
        if not self.state.invested or self.rebalance == "daily":
            return True
        if isinstance(self.rebalance, int):
            return self.state.days_waited + 1 >= self.rebalance
        return self._period(date) != self.state.last_period

    def remember(self, answer: Floats | None, day: Day) -> None:
        """Make an answer the target. Where it leaves holdings alone, a target that is still waiting stands."""
        if answer is None:
            return
        state = self.state
        if not math.isnan(gross := np.abs(answer).sum()):
            state.gross = float(gross)
        elif np.isnan(answer).all():
            return
        elif state.target is not None:
            answer = np.where(np.isnan(answer), self._waiting_target(day), answer)
        state.target, state.ids, state.way_left = answer, self._ids_of(day), 1.0

    def choose_speed(self, wealths: list[float], day: Day) -> None:
        """Once a month, take the one of AUTO_SPEEDS whose shadow account has grown most. The slowest wins a tie."""
        if (month := day.date.year * 12 + day.date.month) != self.state.chosen_in:
            self.state.chosen_in, self.state.chosen_speed = month, AUTO_SPEEDS[wealths.index(max(wealths))]
            day.log("speed", self.state.chosen_speed)

    def apply(self, answer: Floats | None, day: Day, account: Account) -> Order:
        self.remember(answer, day)
        state, is_due = self.state, self.is_due(day.date)
        state.days_waited += 1
        has_work = state.target is not None or (self.target_volatility and state.invested)
        order = self._rebalance(day) if is_due and has_work else Order(None)
        return self._stop(order, self.stops, day, account) if self.stops else order

    def _rebalance(self, day: Day) -> Order:
        """The order on a day when trading is due. With no new answer, it only keeps to the target volatility."""
        state = self.state
        wanted = day.weights_array if state.target is None else self._waiting_target(day)
        scaled = self._scaled(wanted, self.target_volatility, day) if self.target_volatility else wanted
        target = self._limit(scaled, day)
        is_partial = math.isnan(target.sum())
        if self.long_only and not state.said_long_only and not target.any() and wanted.any():
            state.said_long_only = True
            day.notice("long only", "long_only keeps the net exposure, which is not positive here: the target is cash")
        state.last_period, state.days_waited = self._period(day.date), 0
        if not state.invested:  # The first target is bought in full.
            state.target, state.invested = None, bool(np.nan_to_num(target).any())
            return Order(target, is_partial)

        speed = state.chosen_speed if self.speed == "auto" else self.speed
        if state.target is not None:
            speed = speed if state.way_left > NEARLY_THERE else 1.0
            state.way_left *= 1 - speed
        if speed == 1:
            state.target = None
            if not self.band:
                return Order(target, is_partial)
        held = day.weights_array
        moved = self._limit(held + speed * (target - held), day) if speed < 1 else target
        if not self.band:
            return Order(moved, is_partial)
        if is_partial:
            moved, target = (np.where(np.isnan(weights), held, weights) for weights in (moved, target))
        return Order(trade_outside_band(held, moved, target, self.band), is_partial)

    def _limit(self, weights: Floats, day: Day) -> Floats:
        if not (self.long_only or self.max_weight or self.max_gross):
            return weights
        if (left_alone := np.isnan(weights)).any():
            return self._limit_named(weights, float(np.abs(day.weights_array[left_alone]).sum()))
        if self.long_only:
            weights = drop_shorts(weights)
        if self.max_weight is not None:
            weights = limit_weight(weights, self.max_weight)
        if self.max_gross is not None:
            weights = limit_gross(weights, self.max_gross)
        return weights

    def _limit_named(self, weights: Floats, gross_left_alone: float) -> Floats:
        """The other holdings must not be traded, so nothing that is cut from the named ones can go to them."""
        cap, named = self.max_weight or np.inf, ~np.isnan(weights)
        limited = weights.clip(0.0 if self.long_only else -cap, cap)
        if self.max_gross is not None:
            limited[named] = limit_gross(limited[named], max(self.max_gross - gross_left_alone, 0.0))
        return limited

    def _scaled(self, wanted: Floats, target_volatility: float, day: Day) -> Floats:
        """The whole portfolio, scaled by the volatility that it would have had lately."""
        weights = np.where(np.isnan(wanted), day.weights_array, wanted)
        weights = drop_shorts(weights) if self.long_only else weights
        if not len(places := np.flatnonzero(weights)):
            return weights
        days = min(day.history, VOLATILITY_DAYS)
        returns = day.returns_array(days, day.assets[places])
        returns[np.isnan(returns)] = 0.0
        first, last = day.dates(days + 1)[[0, -1]]
        a_year = days * 365.25 / ((last - first) / DAY)
        a_year = 252 if 225 < a_year < 280 else a_year  # A few holidays more or less must not move the weights.
        volatility = (returns @ weights[places]).std(ddof=1) * math.sqrt(a_year)
        largest = (self.max_gross or max(self.state.gross, 1.0)) / np.abs(weights).sum()
        if volatility * largest >= target_volatility:
            return weights * (target_volatility / volatility)
        if not self.max_gross and not self.state.said_no_leverage:
            self.state.said_no_leverage = True
            day.notice("volatility", "reaching target_volatility would take more leverage: max_gross allows it")
        return weights * largest

    def _stop(self, order: Order, stops: Stops, day: Day, account: Account) -> Order:
        stopped, ids = self.state.stopped, self._ids_of(day)
        self._place_of = self._place_of or {key: place for place, key in enumerate(ids)}
        stops.update(stopped, account.entries(day.universe), ids, self._place_of)
        if not (places := {self._place_of[key]: stop for key, stop in stopped.items() if key in self._place_of}):
            return order
        held = day.weights_array
        reasons = {place: stop.reason for place, stop in places.items() if held[place]}
        if order.weights is None and not reasons:
            return order
        weights = np.full(len(ids), np.nan) if order.weights is None else order.weights.copy()
        weights[list(places)] = 0.0
        return Order(weights, order.is_partial or order.weights is None, reasons)

    def _period(self, date: datetime.date) -> int:
        """The number of a month, or of a week from Monday. That one has ended is only known for sure afterwards."""
        return date.year * 12 + date.month if self.rebalance == "monthly" else (date.toordinal() - 1) // 7

    def _ids_of(self, day: Day) -> list[str]:
        if day.universe is not self._universe:
            self._universe, self._ids, self._place_of = day.universe, day.ids, {}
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
        newcomer = np.nan if np.isnan(target).any() else 0.0
        return np.array([weight_of.get(key, newcomer) for key in now], np.float64)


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
