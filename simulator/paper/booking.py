"""Open accounts, and book the days that they are owed."""

from __future__ import annotations

import datetime
import json
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Unpack

import numpy as np
from filelock import Timeout

from nextopen.agents.config.recipes import recipe_of
from nextopen.agents.config.specs import build_agent
from nextopen.arguments import AgentLike, DataLike, DateLike, ReadOptions, SettingsKeywords
from nextopen.engine.loop import one_blas_thread
from nextopen.inputs import parse_date, span
from nextopen.market.calendar import sessions
from nextopen.market.market import Market
from nextopen.paper.account import Account
from nextopen.paper.clock import Clock, stamp, utc_now
from nextopen.paper.feed import Closed, Feed, Wait, expect_more, skipped_sessions, source_of
from nextopen.settings import Settings
from nextopen.storage import codec, paper, schema
from nextopen.storage.database import Database
from nextopen.storage.format import DEFAULT_PATH, explained
from nextopen.storage.reader import OPEN, paper_accounts, saved_state
from nextopen.support.errors import AgentError, NextopenError, StorageError

WAIT_FOR_ANOTHER_RUN = 3600  # seconds


@dataclass
class Job:
    """One attempt on one account, as in the `jobs` view."""

    run: str
    last_day: str
    outcome: str = "up to date"  # or booked, waiting, failed, insolvent
    days_booked: int = 0
    detail: str = ""

    def __str__(self) -> str:
        booked = f"booked {self.days_booked} day{'s' * (self.days_booked != 1)} to" if self.days_booked else "at"
        state = "" if self.outcome == "booked" else f"; {self.outcome}"
        return f"{self.run}: {booked} {self.last_day}{state}{': ' * bool(self.detail)}{self.detail}"


def start(
    name: str,
    data: DataLike,
    agent: AgentLike,
    *,
    start: DateLike = None,
    db: Path | str = DEFAULT_PATH,
    read: ReadOptions | None = None,
    clock: Clock = utc_now,
    **settings: Unpack[SettingsKeywords],
) -> datetime.date:
    """Open an account and take its first decision: on `start`, or the latest finished day. Returns that day."""
    terms = Settings.of(**settings | {"targets": True})
    if terms.keep != "all":
        raise NextopenError("a paper account keeps all its rows, so `keep` cannot be set")
    recipe, source = recipe_of(build_agent(agent)), source_of(data, read)
    feed = Feed(source)
    market = feed.market(terms.market_rules)
    market.benchmark_returns(terms.benchmark)
    first = _first_day(feed, market, start, clock())
    row = {"run": name, "recipe": json.dumps(recipe), "settings": terms.model_dump_json()}
    with Database(db) as database, one_blas_thread():
        Account(database, row | {"first_day": str(market.dates[first])}, market, ()).open(source, clock)
        with database.transaction() as connection:
            paper.save_calendars(connection, min(int(row["last_day"][:4]) for row in paper_accounts(database.driver)))
    return market.calendar_dates[first]


def _first_day(feed: Feed, market: Market, start: DateLike, now: datetime.datetime) -> int:
    reason = ""
    for day in reversed(range(len(market))) if start is None else span(market, start, None)[:1]:
        try:
            feed.vet(market, day, now)
            return day
        except (Wait, Closed) as wait:
            reason = reason or str(wait)
    raise NextopenError(f"the account cannot start yet: {reason}")


def run(
    names: str | Sequence[str] | None = None,
    *,
    until: DateLike = None,
    accept: Collection[DateLike] = (),
    db: Path | str = DEFAULT_PATH,
    clock: Clock = utc_now,
    progress: Callable[[int, int], None] | None = None,
) -> list[Job]:
    """Refresh the data, then book every finished day that is owed. Safe to repeat, to overlap and to kill.

    `accept` lists days to book although the feed looks wrong. One account's failure is in its `Job`, not raised.
    """
    last_wanted = None if until is None else parse_date(until, "until")
    accepted = {str(parse_date(date, "accept")) for date in accept if date is not None}
    with Database(db, create=False) as database, explained(db):
        try:
            with database.lock("paper").acquire(WAIT_FOR_ANOTHER_RUN), one_blas_thread():
                runner = _Runner(database, last_wanted, accepted, clock, progress)
                return runner.run(names)
        except Timeout:
            raise StorageError(f"another `paper run` has been busy with {db} for an hour") from None


@dataclass
class _Runner:
    database: Database
    until: np.datetime64 | None
    accepted: set[str]
    clock: Clock
    progress: Callable[[int, int], None] | None

    def run(self, names: str | Sequence[str] | None) -> list[Job]:
        table = schema.jobs
        with self.database.transaction() as connection:
            # We hold the lock, so whoever left these is dead.
            connection.execute(table.update().where(table.c.outcome == "running").values(outcome="interrupted"))
            paper.load_calendars(connection)
            rows = [row for row in paper_accounts(self.database.driver, names) if row["status"] in OPEN]
            by_source = defaultdict(list)
            for row in rows:
                attempt = {"started_at": stamp(self.clock()), "outcome": "running", "days_booked": 0}
                row["job"] = connection.execute(table.insert(), attempt | {"run_id": row["id"]}).lastrowid
                by_source[row["source"]].append(row)

        jobs = {row["id"]: Job(row["run"], row["last_day"]) for row in rows}
        for source, accounts in by_source.items():
            feed, trouble, left_out = Feed(source), "", ""
            try:
                left_out = feed.refresh(self.clock())
            except Exception as error:  # what was fetched before can still be booked
                trouble = f"the data could not be refreshed: {error}"
            for row in accounts:
                self._attempt(row, feed, job := jobs[row["id"]])
                if trouble and job.outcome != "failed":
                    job.outcome, job.detail = "failed", trouble
                job.detail = "; ".join(filter(None, (job.detail, left_out)))
                row["finished_at"] = stamp(self.clock())

        with self.database.transaction() as connection:
            for row in rows:
                job = jobs[row["id"]]
                ending = {"finished_at": row["finished_at"], "outcome": job.outcome, "detail": job.detail or None}
                connection.execute(table.update().where(table.c.id == row["job"]), ending)
            if rows:
                paper.save_calendars(connection, min(int(job.last_day[:4]) for job in jobs.values()))
        return list(jobs.values())

    def _attempt(self, row: dict[str, Any], feed: Feed, job: Job) -> None:
        try:
            closures: tuple[str, ...] = ()
            while True:
                try:
                    return self._catch_up(row, feed, job, closures)
                except Closed as closed:  # start again from the books, on a market without that date
                    closures += (closed.date,)
                    row |= paper_accounts(self.database.driver, row["run"])[0]
        except Wait as wait:
            job.outcome, job.detail = "waiting", str(wait)
        except StorageError:
            raise  # no other account would fare better
        except Exception as error:
            job.outcome = "failed"
            job.detail = str(error) if isinstance(error, NextopenError) else f"{type(error).__name__}: {error}"
            if isinstance(error, AgentError):
                runs = schema.runs
                with self.database.transaction() as connection:
                    still_open = runs.update().where(runs.c.id == row["id"], runs.c.status.in_(OPEN))
                    connection.execute(still_open, {"status": "failed", "message": job.detail})

    def _catch_up(self, row: dict[str, Any], feed: Feed, job: Job, new_closures: tuple[str, ...]) -> None:
        state = codec.decode(saved_state(self.database.driver, row["id"]))
        closures = tuple(dict.fromkeys((*state["closures"], *new_closures)))
        market = feed.market(Settings(**json.loads(row["settings"])).market_rules, closures)
        first = int(np.searchsorted(market.dates, np.datetime64(row["last_day"]), "right"))
        stop = len(market) if self.until is None else int(np.searchsorted(market.dates, self.until, "right"))
        if first < stop:  # the calendar for all of them at once, which is much quicker than a year at a time
            sessions(market.about, datetime.date.fromisoformat(row["last_day"]), market.calendar_dates[stop - 1])
        account = None
        for day in range(first, stop):
            feed.vet(market, day, self.clock(), self.accepted)
            if account is None:
                account = Account(self.database, row, market, closures)
                account.resume(state, day - 1, self.accepted)
            if not account.book(day, skipped_sessions(market, day, self.clock()), self.clock, row["job"]):
                return
            job.outcome, job.days_booked, job.last_day = "booked", job.days_booked + 1, str(market.dates[day])
            if account.trader.status == "insolvent":
                job.outcome, job.detail = "insolvent", account.trader.message
                return
            if self.progress:
                self.progress(day + 1 - first, stop - first)
        wants_more = self.until is None or self.until > max(market.dates[-1], np.datetime64(job.last_day))
        if wants_more and not job.days_booked:
            expect_more(market, datetime.date.fromisoformat(job.last_day), self.clock())
