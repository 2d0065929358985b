"""An agent with its account: asks it for weights, checks them and passes them on."""

from __future__ import annotations

import hashlib
import json
import math
from collections.abc import Hashable, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from nextopen.agents.base import Agent, copy_for_run, spec_of, warmup_of
from nextopen.agents.context import Day
from nextopen.agents.rules import Rules
from nextopen.agents.targets import as_weights
from nextopen.brokers.base import FREE_OF_COSTS, Broker, Statement
from nextopen.brokers.execution import exposure
from nextopen.engine.journal import Journal
from nextopen.market.dataset import Floats
from nextopen.market.events import ConstituentChange, Roster
from nextopen.market.market import Market
from nextopen.settings import Settings
from nextopen.storage.runs import Status
from nextopen.support.blame import blamed_on, describe
from nextopen.support.errors import AgentError

_REMEMBERED = (
    "spec",
    "labels",
    "characteristics_used",
    "trading_from",
    "benchmark",
    "ready",
    "said_warming_up",
    "has_ordered",
)


class _Silent(Journal):
    """A shadow account's: only the child's fits and labels reach the run."""

    def __init__(self, parent: Journal) -> None:
        super().__init__()
        self._parent = parent

    def equity(self, statement: Statement, benchmark: float) -> None:
        pass

    def notice(self, asset: int, kind: str, detail: str) -> None:
        pass

    def fit(self, kind: str, text: str) -> None:
        self._parent.fit(kind, text)


class AgentRun:
    """Implements `Desk` for its own agent, and `Shadow` for the meta-agent above it, if there is one."""

    statement: Statement  # at the last close

    def __init__(self, agent: Agent, settings: Settings, journal: Journal, broker_class: type[Broker]) -> None:
        self.spec, self.agent, self.journal = spec_of(agent), copy_for_run(agent), journal
        self.settings, self.broker = settings, broker_class(settings, journal)
        self.seed, self.cost = settings.seed, settings.cost
        self.rules = Rules.of(self.agent)
        self.status: Status = "running"
        self.message = ""
        self.error: BaseException | None = None
        self.labels: set[str] = set()
        self.characteristics_used: set[str] = set()
        self.trading_from = ""  # the date of the agent's first decision
        self.benchmark, self.last_return = settings.cash, 0.0
        self.ready = self.said_warming_up = self.has_ordered = False
        self.announced = Roster(np.empty(0, np.int64), (), np.empty(0, np.int64))  # the universe as the agent knows it
        self._universe = self.announced
        self._target: Floats | None = None
        self._limits = settings.net_limit * (1 + 1e-9), settings.gross_limit * (1 - 1e-9)

        self.children: dict[str, AgentRun] = {}
        with blamed_on(self.spec):
            shadows = self.agent.shadows()
        if shadows:
            terms = settings if shadows.pay_costs else settings.model_copy(update=FREE_OF_COSTS)
            for name, child in shadows.agents.items():
                self.children[name] = AgentRun(child, terms, _Silent(journal), broker_class)
                self.children[name].cost = self.cost  # it still learns for the account that may follow it
        # Children first: a meta-agent decides once they have.
        self.family: list[AgentRun] = [member for child in self.children.values() for member in child.family] + [self]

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
        return self._target is None

    def weights(self) -> Floats:
        return self.broker.weights(self._universe)

    def target(self) -> Floats:
        if self._target is None:
            return self.weights()
        untouched = np.isnan(self._target)
        return np.where(untouched, self.weights(), self._target) if untouched.any() else self._target.copy()

    def log(self, values: Mapping[str, float | str], asset: int) -> None:
        self.journal.signals(asset, values)

    def notice(self, kind: str, detail: str, asset: int) -> None:
        self.journal.notice(asset, kind, detail)
        if kind == "warm-up" and not self.has_ordered:  # it needs more history than it could declare
            self.trading_from = ""

    def keep_fit(self, kind: str, fit: dict[str, Any]) -> None:
        self.journal.fit(kind, json.dumps(fit, allow_nan=False))

    def label(self, label: str) -> None:
        self.labels.add(str(label))

    def decide(self, market: Market, today: int, universe: Roster, shared: dict[Hashable, Any]) -> None:
        """After the close: tomorrow's constituents, then today's bars, answered by weights or a hold."""
        agent, day = self.agent, Day(market, today, universe, shared, self)
        self._universe, self._target = universe, None
        if not self.ready and not self._start(day):
            return
        if universe is not self.announced:
            self._announce(day, universe)
        answer = agent.on_close(day)
        weights = None if answer is None else as_weights(answer, day)
        if weights is not None and self.rules is not None:
            self._refuse_undefined(weights)
        if self.rules is not None:
            weights = self.rules.apply(weights, day)
        if weights is not None:
            self._target, self.has_ordered = weights, True
            self.trading_from = self.trading_from or day.date.isoformat()
            self._check(weights if self.rules is None else self.target())
            self.journal.target(weights, self.broker, universe)
        self.broker.submit(weights, universe)

    def fail(self, error: BaseException, culprit: AgentRun, date: str) -> None:
        who = self.spec if culprit is self else f"{self.spec}, child {culprit.spec},"
        self.status, self.message, self.error = "failed", f"{who} failed on {date}: {describe(error)}", error
        self.journal.notice(-1, "failed", self.message)

    def save_state(self) -> dict[str, Any]:
        """All that this trader and its shadows need to go on in another process."""
        return {
            "agent": self.agent.save_state(),
            "broker": self.broker.save_state(),
            "rules": self.rules and self.rules.state,
            "rng": vars(self).get("rng"),  # only once it has been used
            "announced": (self.announced.assets, self.announced.symbols),
            "own": {name: getattr(self, name) for name in _REMEMBERED},
            "children": {name: child.save_state() for name, child in self.children.items()},
        }

    def load_state(self, state: dict[str, Any], numbers: dict[int, int]) -> None:
        if list(state["children"]) != list(self.children):
            raise AgentError(f"its children were {', '.join(state['children']) or 'none'} when the account was opened")
        self.agent.load_state(state["agent"])
        self.broker.load_state(state["broker"], numbers)
        if self.rules and state["rules"]:
            self.rules.state = state["rules"]
        vars(self).update(state["own"], **({"rng": state["rng"]} if state["rng"] else {}))
        assets, symbols = state["announced"]
        renumbered = np.array([numbers.get(asset, -1) for asset in assets.tolist()], np.int64)
        self.announced = Roster(renumbered, symbols, renumbered)
        for name, child in self.children.items():
            child.load_state(state["children"][name], numbers)

    def _start(self, day: Day) -> bool:
        if day.history < (warmup := warmup_of(self.agent)):
            if not self.said_warming_up:
                detail = f"holds cash until there are {warmup} daily returns; there are {day.history}"
                self.journal.notice(-1, "warm-up", detail)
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
