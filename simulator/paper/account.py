"""One paper account between its saved state and its next days. A day is one transaction."""

from __future__ import annotations

import datetime
import hashlib
import json
from collections.abc import Collection
from dataclasses import replace
from fractions import Fraction
from typing import Any

import numpy as np
from sqlalchemy import Connection, select

from nextopen import __version__
from nextopen.agents.config.recipes import files_of, from_recipe
from nextopen.brokers.live import LateAction, LiveBroker
from nextopen.engine.agent_run import AgentRun
from nextopen.engine.journal import FullJournal
from nextopen.engine.loop import trade_day
from nextopen.inputs import caveats_of, new_run, standing
from nextopen.market.events import Merger
from nextopen.market.market import Market
from nextopen.paper import matching
from nextopen.paper.clock import Clock, is_late, stamp
from nextopen.paper.feed import Wait
from nextopen.paper.history import history_of
from nextopen.paper.revisions import Revisions
from nextopen.settings import Settings
from nextopen.storage import codec, schema
from nextopen.storage.batches import Batch
from nextopen.storage.database import Database
from nextopen.storage.reader import OPEN
from nextopen.support.blame import blamed_on
from nextopen.support.errors import AgentError, DataError, StorageError


class Account:
    """After a failure its objects are ahead of the database, so it is thrown away and loaded again next time."""

    def __init__(self, database: Database, row: dict[str, Any], market: Market, closures: tuple[str, ...]) -> None:
        self.database, self.row, self.market, self.closures = database, row, market, closures
        agent = from_recipe(json.loads(row["recipe"]))
        self.code = {str(file): hashlib.sha256(file.read_bytes()).hexdigest() for file in files_of(agent)}
        self.journal = FullJournal(keep_targets=True)
        self.trader = AgentRun(agent, Settings(**json.loads(row["settings"])), self.journal, LiveBroker)
        self.brokers = [member.broker for member in self.trader.family if isinstance(member.broker, LiveBroker)]
        self.first = int(np.searchsorted(market.dates, np.datetime64(row["first_day"])))
        self.matching = matching.Matching(market.assets, {}, {}, {}, {})
        self.revisions = Revisions(history_of(market, market.assets), self.first, self.journal)

    def resume(self, state: dict[str, Any], last: int, accepted: Collection[str]) -> None:
        """Take up the saved state on the eve of day `last + 1`, and look at what has changed since."""
        market, journal = self.market, self.journal
        if str(market.dates[last]) != self.row["last_day"]:
            raise DataError(f"{self.row['last_day']}, the last day booked, is no longer in the data. Restore it")
        found = self.matching = matching.match(state["assets"], market, last)
        with blamed_on(self.row["run"]):
            self.trader.load_state(state["trader"], found.numbers)
        held = [symbol for asset, symbol in found.vanished.items() if self.brokers[-1].shares(asset)]
        if held and str(market.dates[last + 1]) not in accepted:
            raise Wait(
                f"the data has lost all of {', '.join(held[:5])}, which the account holds. Restore it, or "
                f"`paper run --accept {market.dates[last + 1]}` pays out the last price"
            )
        journal.day = last + 1  # what follows is learnt on that day
        revisions = self.revisions = Revisions(history_of(market, found.assets), self.first, journal)
        for twin, asset in found.joined.items():
            joining = LateAction(Merger(twin, 0.0, Fraction(1), asset))
            revisions.late.append(joining)
            revisions.late_for_shadows.append(joining)
        revisions.compare_prices(state["revisions"], found.numbers, last)
        if revisions.actions_changed(state["revisions"], last):
            with self.database.transaction() as connection:
                revisions.compare_actions(connection, self.row["id"], self.brokers[-1], last)
        earlier = json.loads(self.row["code"])
        for file in sorted(file for file in self.code if self.code[file] != earlier.get(file)):
            journal.notice(-1, "agent changed", f"{file} now has the SHA-256 {self.code[file][:16]}...")
        if self.row["last_version"] != __version__:
            journal.notice(-1, "version changed", f"from {self.row['last_version']} to {__version__}")
        journal.day = last

    def open(self, source: str, clock: Clock) -> None:
        """Book the first day and create the account together, or do neither."""
        run = replace(new_run(self.row["run"], "paper", self.trader, self.market, self.first), status="active")
        batch, state = self._trade(self.first, [])
        with self.database.transaction() as connection:
            [(run_id, name)] = self.database.add_runs(connection, [run])
            if name != run.run:
                raise StorageError(f"there is already a run called {run.run!r}")
            connection.execute(schema.accounts.insert().values(run_id=run_id, source=source, recipe=self.row["recipe"]))
            self.row["id"] = run_id
            self._write(connection, batch, state, clock())

    def book(self, day: int, closures: list[datetime.date], clock: Clock, job: int) -> bool:
        """Returns False, having booked nothing, if the account has been stopped meanwhile."""
        batch, state = self._trade(day, closures)
        runs, jobs = schema.runs.c, schema.jobs
        with self.database.transaction() as connection:
            now = connection.execute(select(runs.status, runs.last_day).where(runs.id == self.row["id"])).first()
            if now is None or now.status not in OPEN or now.last_day != str(self.market.dates[day - 1]):
                return False
            self._write(connection, batch, state, clock())
            connection.execute(jobs.update().where(jobs.c.id == job).values(days_booked=jobs.c.days_booked + 1))
        return True

    def _trade(self, day: int, closures: list[datetime.date]) -> tuple[Batch, bytes]:
        market, trader, journal = self.market, self.trader, self.journal
        yesterday, journal.day = journal.day, day
        self.revisions.open_day(day, self.brokers)
        for date in closures:
            journal.notice(-1, "closure", f"the data has no prices for {date}, so the exchange counts as closed")
        if day > self.first:
            self.revisions.notice_jumps(day)
        journal.day = yesterday

        trade_day(market, day, [trader])
        if trader.status == "failed":
            raise AgentError(trader.message) from trader.error

        now = replace(standing(trader, market, self.first), caveats=caveats_of(trader, market, 0))
        now = replace(now, status="insolvent" if trader.status == "insolvent" else "active")
        batch = replace(journal.drain(market, trader.broker, now), assets=self.matching.assets)
        try:
            with blamed_on("save_state"):
                saved = trader.save_state()
            known = np.unique(np.concatenate([broker.save_state()["known"] for broker in self.brokers]))
            return batch, codec.encode(
                {
                    "trader": saved,
                    "assets": matching.describe(self.matching.assets, known, day, self.matching.aliases),
                    "revisions": self.revisions.remember(day),
                    "closures": self.closures,
                }
            )
        except AgentError as error:
            cause = str(error).replace("['trader']['agent']", "self")
            raise AgentError(f"{trader.spec} failed on {market.dates[day]}: {cause}") from error

    def _write(self, connection: Connection, batch: Batch, state: bytes, now: datetime.datetime) -> None:
        run_id, about, day = self.row["id"], self.market.about, batch.last_day
        self.database.write(connection, run_id, batch)
        late = is_late(about, self.market.calendar_dates[day], now)
        decision = {"run_id": run_id, "day": self.market.epoch_days[day], "decided_at": stamp(now), "late": late}
        connection.execute(schema.decisions.insert(), decision)
        self.revisions.write(connection, run_id)
        calendar = json.dumps({"calendar": about.calendar, "closures": about.closures})
        saved = {"state": state, "code": json.dumps(self.code), "version": __version__, "calendar": calendar}
        connection.execute(schema.accounts.update().where(schema.accounts.c.run_id == run_id), saved)
