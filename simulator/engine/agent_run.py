"""An agent with its account: asks it for weights, checks them and passes them on."""

from __future__ import annotations

import hashlib
import json
import math
import weakref
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from nextopen.agents.base import Agent, copy_for_run, spec_of, warmup_of
from nextopen.agents.context import Day
from nextopen.agents.rules import Rules
from nextopen.agents.targets import as_weights
from nextopen.brokers.base import FREE_OF_COSTS, Broker
from nextopen.brokers.execution import exposure
from nextopen.brokers.simulated import SimulatedBroker
from nextopen.engine.journal import Journal, ShadowJournal
from nextopen.engine.run import Run
from nextopen.engine.state import Books, NamedAssets, RunState
from nextopen.market.dataset import Floats
from nextopen.market.events import ConstituentChange, Roster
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
    ) -> None:
        super().__init__(shadow_settings(settings, pays_costs), journal, broker_class)
        self.spec, self.agent, self.pays_costs = spec_of(agent), copy_for_run(agent), pays_costs
        self.seed, self.cost = settings.seed, settings.cost  # A shadow learns for the account that may follow it.
        self.borrow_fee = settings.borrow_fee
        self.rules = Rules.of(self.agent)
        self.error: BaseException | None = None
        self.labels: set[str] = set()
        self.characteristics_used: set[str] = set()
        self.trading_from = ""  # The date of the agent's first decision.
        self.idle_because = ""  # Why it cannot decide yet, if it lacks history.
        self.ready = self.said_warming_up = self.has_ordered = False
        self.announced = Roster(np.empty(0, np.int64), (), np.empty(0, np.int64))  # The universe as the agent knows it.
        self.order: Floats | None = None  # Today's, as it went to the broker.
        self._universe = self.announced
        self._limits = settings.net_limit * (1 + 1e-9), settings.gross_limit * (1 - 1e-9)

        self.children: dict[str, AgentRun] = {}
        with blamed_on(self.spec):
            shadows = self.agent.shadows()
        for name, child in shadows.agents.items() if shadows else ():
            # Shadows are always simulated: a user's broker may place real orders, or keep records of its own.
            pays = pays_costs and bool(shadows and shadows.pay_costs)
            self.children[name] = AgentRun(child, settings, ShadowJournal(journal), SimulatedBroker, pays)
        # Children come first, as a meta-agent decides once they have.
        self.family = [member for child in self.children.values() for member in child.family] + [self]

    @cached_property
    def rng(self) -> np.random.Generator:
        return np.random.default_rng([self.seed, int.from_bytes(hashlib.sha256(self.spec.encode()).digest()[:16])])

    @property
    def equity(self) -> float:
        return self.broker.equity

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
        if self.ready or self._start(day):
            self.order = self._ask(day, universe)
            self.broker.submit(self.order, universe)
        watched = weakref.ref(day)
        del day
        if kept := watched():  # The agent holds on to it, so it must go on showing today's account.
            kept.freeze()

    def _ask(self, day: Day, universe: Roster) -> Floats | None:
        """Tell the agent of tomorrow's constituents and today's bars. It answers with weights, or holds."""
        if universe is not self.announced:
            self._announce(day, universe)
        answer = self.agent.on_close(day)
        weights = None if answer is None else as_weights(answer, day)
        if weights is not None and self.rules is not None:
            self._refuse_undefined(weights)
        if self.rules is not None:
            weights = self.rules.apply(weights, day)
        if weights is not None:
            self.order, self.has_ordered = weights, True
            self.trading_from = self.trading_from or day.date.isoformat()
            self._check(weights if self.rules is None else self.target())
            self.journal.target(weights, self.broker, universe)
        return weights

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
        if state.generator:
            self.rng = state.generator
        self.spec, self.labels, self.characteristics_used = state.spec, state.labels, state.characteristics_used
        self.trading_from, self.ready = state.trading_from, state.ready
        self.said_warming_up, self.has_ordered = state.said_warming_up, state.has_ordered
        for name, child in self.children.items():
            child.load_state(state.children[name], market)

    def _start(self, day: Day) -> bool:
        if day.history < (warmup := warmup_of(self.agent)):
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
        self._refuse_undefined(weights)
        if abs(net) > self._limits[0]:
            cause = f"net exposure is {net:.4g}, beyond the limit of {self.settings.net_limit:g} (setting net_limit)"
        else:
            cause = f"gross exposure is {gross:.4g}, not below {self.settings.gross_limit:g} (setting gross_limit)"
        raise AgentError(
            f"{cause}. Weights are fractions of equity, not percentages; "
            "trading rules such as long_only=true, max_gross, max_weight and speed rein an agent in"
        )

    def _refuse_undefined(self, weights: Floats) -> None:
        if not math.isfinite(exposure(weights)[1]):
            position = int(np.argmin(np.isfinite(weights)))
            shown = "NaN" if np.isnan(weights[position]) else "infinite"
            raise AgentError(f"the weight of {self._universe.symbols[position]} is {shown}")
