"""An agent with its account: asks it for weights, checks them and passes them on."""

from __future__ import annotations

import hashlib
import json
import weakref
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from nextopen.agents.account import Account
from nextopen.agents.base import Agent, Only, copy_for_run, fresh_copy, rules_of, spec_of, warmup_of
from nextopen.agents.context import Day
from nextopen.agents.rules import AUTO_SPEEDS, Rules
from nextopen.agents.signals import SignalCache, has_signals
from nextopen.agents.skipping import Skipping, can_skip
from nextopen.agents.targets import as_weights, dust_of
from nextopen.brokers.base import FREE_OF_COSTS, Broker
from nextopen.brokers.execution import exposure
from nextopen.brokers.simulated import SimulatedBroker
from nextopen.engine.journal import Journal, ShadowJournal
from nextopen.engine.run import LiveAccount, Run, with_open_orders
from nextopen.engine.state import Books, NamedAssets, RunState
from nextopen.market.dataset import Floats
from nextopen.market.events import ConstituentChange, Roster
from nextopen.market.history import Signals
from nextopen.market.market import Market
from nextopen.settings import Settings
from nextopen.support import codec
from nextopen.support.blame import blamed_on, describe
from nextopen.support.errors import AgentError


def shadow_settings(settings: Settings, pays_costs: bool) -> Settings:
    return settings if pays_costs else settings.model_copy(update=FREE_OF_COSTS)


class AgentRun(Run):
    """A run that an agent decides for. It is that agent's `RunContext`, and a `Shadow` to any meta-agent above it."""

    family: Sequence[AgentRun]

    def __init__(
        self,
        agent: Agent,
        settings: Settings,
        journal: Journal,
        broker_class: type[Broker] = SimulatedBroker,
        pays_costs: bool = True,
        signal_cache: SignalCache | None = None,
    ) -> None:
        super().__init__(shadow_settings(settings, pays_costs), journal, broker_class)
        self.spec, self.agent, self.pays_costs = spec_of(agent), copy_for_run(agent), pays_costs
        self.seed, self.cost = settings.seed, settings.cost  # A shadow learns for the account that may follow it.
        self.borrow_fee, self.costs_by_size = settings.borrow_fee, settings.costs_by_size
        self.rules, self._dust = Rules.of(self.agent), dust_of(self.agent)
        self.error: BaseException | None = None
        self.labels: set[str] = set()
        self.characteristics_used: set[str] = set()
        self.trading_from = ""  # The date of the agent's first decision.
        self.idle_because = ""  # Why it cannot decide yet, if it lacks history.
        self.ready = self.said_warming_up = self.has_ordered = False
        self.announced = Roster(np.empty(0, np.int64), (), np.empty(0, np.int64))  # The universe as the agent knows it.
        self.order: Floats | None = None  # Today's, as it went to the broker.
        self.reasons: Mapping[int, str] = {}  # Why, by place in the universe, where it is not a rebalancing.
        self.answer: Floats | None = None  # Today's, before the rules.
        self.rebalancing = True
        self.skipping = Skipping(is_on=can_skip(self.agent) and self.rules is not None and self.rules.speed != "auto")
        self.signals = Signals()
        self._signals_from: Market | None = None
        self._signal_cache = signal_cache or SignalCache()
        self._as_given = fresh_copy(agent) if has_signals(agent) else None
        self._universe = self.announced
        self._limits = settings.net_limit * (1 + 1e-9), settings.gross_limit * (1 - 1e-9)

        self.shadows: dict[str, AgentRun] = {}
        with blamed_on(self.spec):
            shadows = self.agent.shadows()
        for name, child in shadows.agents.items() if shadows else ():
            # Shadows are always simulated: a user's broker may place real orders, or keep records of its own.
            pays = pays_costs and bool(shadows and shadows.pay_costs)
            self.shadows[name] = AgentRun(child, settings, ShadowJournal(journal), SimulatedBroker, pays, signal_cache)
        speeds = AUTO_SPEEDS if self.rules and self.rules.speed == "auto" else ()
        self.followers = {f"speed={speed:g}": Follower(self, speed, settings) for speed in speeds}
        self.children: dict[str, AgentRun] = {**self.shadows, **self.followers}
        # A meta-agent decides once its children have, and a follower once its leader has.
        self.family = [
            *(one for child in self.shadows.values() for one in child.family),
            self,
            *self.followers.values(),
        ]

    @cached_property
    def rng(self) -> np.random.Generator:
        return np.random.default_rng([self.seed, int.from_bytes(hashlib.sha256(self.spec.encode()).digest()[:16])])

    @property
    def account(self) -> Account:
        return LiveAccount(self)

    @property
    def solvent(self) -> bool:
        return self.broker.solvent

    @property
    def holds(self) -> bool:
        return self.order is None

    def weights(self) -> Floats:
        return self.broker.weights(self._universe)

    def target(self) -> Floats:
        if self.order is None:
            return self.weights()
        untouched = np.isnan(self.order)
        return np.where(untouched, self.weights(), self.order) if untouched.any() else self.order.copy()

    def log(self, values: Mapping[str, float | str], asset: int) -> None:
        self.journal.signals(asset, values)

    def notice(self, kind: str, detail: str, asset: int) -> None:
        self.journal.notice(asset, kind, detail, "agent")
        if kind == "warm-up" and not self.has_ordered:  # It needs more history than it could declare.
            self.trading_from, self.idle_because = "", detail

    def keep_fit(self, kind: str, fit: dict[str, Any]) -> None:
        self.journal.fit(kind, json.dumps(fit, allow_nan=False))

    def label(self, label: str) -> None:
        self.labels.add(str(label))

    def decide(self, market: Market, today: int, universe: Roster, shared: dict[Hashable, Any]) -> None:
        day = Day(market, today, universe, shared, self)
        self._universe, self.order = universe, None
        if self._as_given is not None and market is not self._signals_from:
            self.signals, self._signals_from = self._signal_cache.signals_of(self._as_given, market), market
            self.characteristics_used |= self.signals.characteristics_used
        if self.ready or self._start(day):
            self._order(day, universe)
        watched = weakref.ref(day)
        del day
        if kept := watched():  # The agent holds on to it, so it must go on showing today's account.
            kept.freeze()

    def _order(self, day: Day, universe: Roster) -> None:
        """Put the agent's answer through the rules and the checks, and hand it to the broker."""
        if self.rules is None:
            weights, is_partial = self._ask(day, universe)
        else:
            self.rebalancing = self.rules.is_due(day.date)
            self.answer, _ = self._ask(day, universe)
            if self.followers:
                self.rules.choose_speed([follower.wealth for follower in self.followers.values()], day)
            weights, is_partial, self.reasons = self.rules.apply(self.answer, day, self.account)
        if weights is not None:
            if is_partial:
                weights = with_open_orders(weights, self.broker, universe)
            self.order, self.has_ordered = weights, True
            self.trading_from = self.trading_from or day.date.isoformat()
            self._check(weights if self.rules is None and not is_partial else self.target())
            self.journal.target(weights, self.broker, universe)
        self.submit(weights, universe, self.reasons)

    def _ask(self, day: Day, universe: Roster) -> tuple[Floats | None, bool]:
        """Tell the agent of tomorrow's constituents and today's bars. Returns its weights, and if they are partial."""
        if universe is not self.announced:
            self._announce(day, universe)
        if self.skipping.is_on and self.rules:
            answer = self.skipping.ask(self.agent, day, self, self.rules)
        else:
            answer = self.agent.on_close(day)
        return None if answer is None else as_weights(answer, day, self._dust), isinstance(answer, Only)

    def fail(self, error: BaseException, culprit: Run, date: str) -> None:
        who = (
            f"{self.spec}, child {culprit.spec},"
            if culprit is not self and isinstance(culprit, AgentRun)
            else self.spec
        )
        self.status, self.message, self.error = "failed", f"{who} failed on {date}: {describe(error)}", error
        self.journal.notice(-1, "failed", self.message, "run")

    def save_state(self, market: Market, day: int) -> RunState:
        """All that this run and its shadows need to go on in another process."""
        with blamed_on("save_state"):
            agent_state, books = self.agent.save_state(), Books.of(self, market, day)
        known = self.announced.assets >= 0
        announced = NamedAssets.of(market, self.announced.assets[known], day)
        announced.symbols = [symbol for symbol, found in zip(self.announced.symbols, known, strict=True) if found]
        return RunState(
            spec=self.spec,
            agent=codec.encode_checked(agent_state, "self"),
            books=books,
            pays_costs=self.pays_costs,
            rules=replace(self.rules.state) if self.rules else None,
            skipping=self.skipping,
            generator=vars(self).get("rng"),
            announced=announced,
            labels=self.labels,
            characteristics_used=self.characteristics_used,
            trading_from=self.trading_from,
            ready=self.ready,
            said_warming_up=self.said_warming_up,
            has_ordered=self.has_ordered,
            children={name: child.save_state(market, day) for name, child in self.children.items()},
        )

    def load_state(self, state: RunState, market: Market) -> None:
        if list(state.children) != list(self.children):
            raise AgentError(f"its children were {', '.join(state.children) or 'none'} when the account was opened")
        self.agent.load_state(codec.decode(state.agent))
        state.books.restore(self, market)
        numbers = state.announced.renumbered(market, self.journal.day)
        assets = np.array([numbers.get(asset, -1) for asset in state.announced.numbers.tolist()], np.int64)
        self.announced = Roster(assets, tuple(state.announced.symbols), assets)
        if self.rules and state.rules:
            # A correction can show that two assets are one, and then one of the two ids goes.
            pairs = zip(state.announced.ids, assets.tolist(), strict=True)
            current = {key: market.assets.keys[asset] for key, asset in pairs if asset >= 0}
            self.rules.state = replace(state.rules, ids=[current.get(key, key) for key in state.rules.ids])
            self.rules.state.stopped = {current.get(key, key): stop for key, stop in state.rules.stopped.items()}
            self.skipping = replace(state.skipping, is_on=state.skipping.is_on and self.skipping.is_on)
        if state.generator:
            self.rng = state.generator
        self.spec, self.labels, self.characteristics_used = state.spec, state.labels, state.characteristics_used
        self.trading_from, self.ready = state.trading_from, state.ready
        self.said_warming_up, self.has_ordered = state.said_warming_up, state.has_ordered
        for name, child in self.children.items():
            child.load_state(state.children[name], market)

    def _start(self, day: Day) -> bool:
        if day.history < (warmup := max(warmup_of(self.agent), self.rules.warmup if self.rules else 0)):
            self.idle_because = f"holds cash until there are {warmup} daily returns; there are {day.history}"
            if not self.said_warming_up:
                self.journal.notice(-1, "warm-up", self.idle_because, "run")
            self.said_warming_up = True
            return False
        self.ready, self.trading_from = True, day.date.isoformat()
        self.agent.on_start(day)
        return True

    def _announce(self, day: Day, universe: Roster) -> None:
        before, self.announced = self.announced, universe
        if type(self.agent).on_constituents is Agent.on_constituents:
            return
        added = tuple(universe.symbols[k] for k in np.flatnonzero(~np.isin(universe.assets, before.assets)))
        removed = tuple(before.symbols[k] for k in np.flatnonzero(~np.isin(before.assets, universe.assets)))
        if added or removed:
            self.agent.on_constituents(ConstituentChange(day.date, added, removed))

    def _check(self, weights: Floats) -> None:
        net, gross = exposure(weights)
        if abs(net) <= self._limits[0] and gross < self._limits[1]:
            return
        if abs(net) > self._limits[0]:
            cause = f"net exposure is {net:.4g}, beyond the limit of {self.settings.net_limit:g} (setting net_limit)"
        else:
            cause = f"gross exposure is {gross:.4g}, not below {self.settings.gross_limit:g} (setting gross_limit)"
        raise AgentError(
            f"{cause}. Weights are fractions of equity, not percentages; "
            "trading rules such as long_only=true, max_gross, max_weight and speed rein an agent in"
        )


class Follower(AgentRun):
    """A shadow account that trades its leader's answers at one speed, after costs, for `speed=auto` to choose from."""

    def __init__(self, leader: AgentRun, speed: float, settings: Settings) -> None:
        super().__init__(Agent(**rules_of(leader.agent) | {"speed": speed}), settings, ShadowJournal(leader.journal))
        self._leader = leader

    def _start(self, day: Day) -> bool:
        self.ready = self._leader.ready
        return self.ready

    def _ask(self, day: Day, universe: Roster) -> tuple[Floats | None, bool]:
        self.announced = universe
        return self._leader.answer, False

    def _check(self, weights: Floats) -> None:
        """Too much exposure at a speed that the leader does not use must not stop the leader."""
