"""One paper account between its saved state and its next days. Each day is one transaction."""

from __future__ import annotations

import datetime
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from sqlalchemy import Connection

from nextopen import __version__
from nextopen.agents.base import Agent
from nextopen.agents.config.recipes import files_of, from_recipe
from nextopen.brokers.base import Broker
from nextopen.brokers.simulated import SimulatedBroker
from nextopen.engine.agent_run import AgentRun
from nextopen.engine.conditions import DailyConditions
from nextopen.engine.journal import FullJournal
from nextopen.engine.loop import trade_day
from nextopen.inputs import standing
from nextopen.market.dataset import Ints
from nextopen.market.market import Market
from nextopen.paper.clock import is_late, stamp
from nextopen.paper.places import DataSource, Places
from nextopen.paper.rebooking import is_checkpoint
from nextopen.paper.state import OWN, AccountState, Quotes, RecordedOrders, encode_books, members_of
from nextopen.provenance import checksum, provenance_of
from nextopen.settings import Settings
from nextopen.storage.accounts import AccountRecord, read_accounts, read_deposits, read_state
from nextopen.storage.batches import Batch
from nextopen.storage.database import Database
from nextopen.storage.markets import StoredMarket
from nextopen.storage.paper import Checkpoint, Decision, StoredAccount
from nextopen.storage.provenance import Provenance
from nextopen.storage.runs import Standing
from nextopen.support.blame import blamed_on
from nextopen.support.errors import AgentError
from nextopen.support.references import resolve


class Stopped(Exception):
    """Another process has stopped or deleted the account since it was read."""


def settings_of(record: AccountRecord) -> Settings:
    return Settings(**json.loads(record.run.settings))


def broker_class_of(record: AccountRecord, places: Places) -> type[Broker]:
    return resolve(json.loads(record.broker_reference), places.locate) if record.broker_reference else SimulatedBroker


def checksums_of(agent: Agent) -> dict[str, str]:
    return {str(file): checksum(file) for file in files_of(agent)}


class PaperAccount:
    """An account as the database has it, on the market that the database has for it."""

    def __init__(self, database: Database, record: AccountRecord, market: Market) -> None:
        assert database.path is not None
        self.database, self.record, self.market = database, record, market
        self.settings, self.places = settings_of(record), Places.of(record, database.path)
        self.broker_class = broker_class_of(record, self.places)
        self.stored = StoredAccount(database.driver, record.run.id)
        self.stored_market = StoredMarket(database.driver, record.run.dataset_id)
        self._state: AccountState | None = None

    @property
    def state(self) -> AccountState:
        if self._state is None:
            self._state = AccountState.decode(read_state(self.database.driver, self.record.run.id))
        return self._state

    def conditions(self) -> DailyConditions | None:
        first = int(np.searchsorted(self.market.dates, np.datetime64(self.record.run.first_day)))
        recorded = read_deposits(self.database.driver, self.record.run.id)
        return DailyConditions.of(self.settings, self.market, min(first, len(self.market) - 1), recorded)

    def reload(self) -> None:
        [self.record] = read_accounts(self.database.driver, self.record.run.run)

    @contextmanager
    def transaction(self) -> Iterator[Connection]:
        with self.database.transaction() as connection:
            if not self.stored.is_at(self.record.last_day):
                raise Stopped
            yield connection

    def resume(self) -> LiveAgent:
        """Build the agent again, and give it its saved state."""
        record, saved = self.record, self.state.run
        with blamed_on(record.run.run):
            agent = from_recipe(record.recipe, self.places.locate)
            live = LiveAgent(agent, self.settings, self.broker_class, self.market, record.run.first_day)
            source = DataSource.of(record, self.database.path or "").to_json()
            live.provenance = provenance_of(agent, self.broker_class, source)
            if saved.agent:
                live.run.load_state(saved, self.market)
                live.newcomers = []
            else:  # `paper edit` has given the account another agent, which takes over its holdings.
                saved.books.restore(live.run, self.market)
                live.run.labels, live.run.has_ordered = saved.labels, saved.has_ordered
                live.newcomers.remove(OWN)
        live.run.follow(self.conditions())
        live.trading_from = record.run.trading_from if saved.has_ordered else None
        earlier = set(json.loads(record.code).values())
        for file, sha256 in live.checksums.items():
            if sha256 not in earlier:
                live.notices.append(("agent changed", f"{file} now has the SHA-256 {sha256[:16]}..."))
        if record.version != __version__:
            live.notices.append(("version changed", f"from {record.version} to {__version__}"))
        return live


class LiveAgent:
    """An account's agent in memory. After a failure it is ahead of the database, and must be thrown away."""

    def __init__(
        self, agent: Agent, settings: Settings, broker_class: type[Broker], market: Market, first_day: str
    ) -> None:
        self.run = AgentRun(agent, settings, FullJournal(keep_targets=True), broker_class)
        self.market, self.checksums = market, checksums_of(agent)
        self.first = int(np.searchsorted(market.dates, np.datetime64(first_day)))
        self.newcomers = list(members_of(self.run))  # The members whose first day is the next.
        self.notices: list[tuple[str, str]] = []  # The kind and detail of each that belongs to the next day.
        self.trading_from: str | None = None  # The account's own date, which outlasts a change of agent.
        self.provenance: Provenance | None = None  # To be recorded with the next day, if it has changed.

    def trade(self, day: int) -> Ints:
        """Trade a day in memory. Returns the assets that were held at any time in it, or are wanted now."""
        run, market = self.run, self.market
        before = run.broker.positions()[:, 0]
        for member in run.family:
            member.order = None  # An insolvent member is not asked.
        trade_day(market, day, [run])
        for kind, detail in self.notices:
            run.journal.notice(-1, kind, detail, "run")
        self.notices = []
        wanted = [] if run.order is None else market.universe(day).assets[np.nan_to_num(run.order) != 0]
        return np.unique(np.concatenate([before, run.broker.positions()[:, 0], wanted])).astype(np.int64)

    def prepare(self, day: int, caveats: str, now: datetime.datetime) -> BookedDay:
        """Everything that is to be stored about the day just traded."""
        run, market = self.run, self.market
        if run.status == "failed":
            raise AgentError(run.message) from run.error
        try:
            state = AccountState(run=run.save_state(market, day), quotes=Quotes.of(market, day, run.settings))
            encoded = state.encode()
        except AgentError as error:
            raise AgentError(f"{run.spec} failed on {market.dates[day]}: {error}") from error

        calendar = json.dumps({"calendar": market.about.calendar, "closures": market.about.closures})
        columns = {"state": encoded, "code": json.dumps(self.checksums), "version": __version__, "calendar": calendar}
        decision, checkpoints = self._decision(day, now), self._checkpoints(day, state)
        batch = run.journal.drain(market, run.broker, self._standing(caveats))
        booked = BookedDay(batch, decision, checkpoints, columns, self.provenance)
        self.newcomers, self.provenance = [], None
        return booked

    def _decision(self, day: int, now: datetime.datetime) -> Decision:
        run, market, universe = self.run, self.market, self.market.universe(day)
        members = members_of(run)
        weights = {name: member.order for name, member in members.items() if member.order is not None}
        reasons = {name: dict(members[name].reasons) for name in weights if members[name].reasons}
        ids = [market.assets.keys[asset] for asset in universe.assets.tolist()]
        orders = RecordedOrders(ids, list(universe.symbols), weights, reasons)
        kind: Literal["hold", "partial", "target"]
        kind = "hold" if run.order is None else "partial" if np.isnan(run.order).any() else "target"
        late = is_late(market.about, market.calendar_dates[day], now)
        return Decision(market.epoch_days[day], stamp(now), late, kind, orders.encode())

    def _checkpoints(self, day: int, state: AccountState) -> list[Checkpoint]:
        """An empty one from before each newcomer's first day and, once a month, every solvent member's books."""
        epoch_day, members = self.market.epoch_days[day], members_of(self.run)
        found = [Checkpoint(name, epoch_day - 1, None) for name in self.newcomers]
        if is_checkpoint(self.market, day):
            for name, saved in members_of(state.run).items():
                if members[name].solvent:
                    found.append(Checkpoint(name, epoch_day, encode_books(saved.books)))
        return found

    def _standing(self, caveats: str) -> Standing:
        run, now = self.run, standing(self.run, self.market, self.first)
        now = replace(now, caveats=caveats, trading_from=self.trading_from or now.trading_from)
        if run.status == "insolvent":
            return now
        return replace(now, status="active", message=None if run.trading_from else run.idle_because or None)


@dataclass(frozen=True)
class BookedDay:
    """The rows of one day of one account."""

    batch: Batch
    decision: Decision
    checkpoints: list[Checkpoint]
    columns: Mapping[str, object]  # Those of `accounts` that change with each day.
    provenance: Provenance | None

    def store(self, database: Database, connection: Connection, account: StoredAccount) -> None:
        database.write(connection, account.id, self.batch)
        account.add_decision(self.decision)
        account.add_checkpoints(self.checkpoints)
        account.update(**self.columns)
        if self.provenance:
            database.write_provenance(account.id, str(self.batch.standing.last_day), self.provenance)
