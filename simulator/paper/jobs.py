"""The two steps of `paper run`, as a worker does them: bring a market up to date, and then each of its accounts."""

from __future__ import annotations

import datetime
import shlex
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from nextopen.arguments import Progress
from nextopen.engine.loop import one_blas_thread
from nextopen.inputs import caveats_of
from nextopen.market.calendar import sessions
from nextopen.market.dataset import Dataset, date_of
from nextopen.market.market import Market, MarketRules
from nextopen.paper import adoption
from nextopen.paper.account import LiveAgent, PaperAccount, Stopped, settings_of
from nextopen.paper.clock import Clock, stamp
from nextopen.paper.corrections import correct
from nextopen.paper.doubts import Doubts, FeedNews, Wait
from nextopen.paper.feed import MarketUpdate, download, read_copy
from nextopen.paper.mirroring.reports import MirrorReport
from nextopen.paper.places import DataSource
from nextopen.storage.accounts import AccountRecord, Correction, Outcome, find_account, read_accounts
from nextopen.storage.database import Database
from nextopen.storage.format import explained
from nextopen.storage.markets import StoredMarket
from nextopen.storage.paper import StoredAccount, load_calendars, save_calendars
from nextopen.support.blame import describe
from nextopen.support.errors import AgentError, StorageError


@dataclass
class Job:
    """One attempt on one account, as in the `jobs` view, with any correction and what its mirror did."""

    run: str
    last_day: str
    outcome: Outcome = "up to date"
    days_booked: int = 0
    detail: str = ""
    correction: Correction | None = None
    mirror: MirrorReport | None = None

    def __str__(self) -> str:
        booked = {0: "at", 1: "booked 1 day to"}.get(self.days_booked, f"booked {self.days_booked} days to")
        state = "" if self.outcome == "booked" else f"; {self.outcome}"
        detail = f": {self.detail}" if self.detail else ""
        return f"{self.run}: {booked} {self.last_day}{state}{detail}"


@dataclass(frozen=True)
class FeedTask:
    """Merge a feed into the market of these accounts."""

    names: tuple[str, ...]


@dataclass(frozen=True)
class AccountTask:
    """Correct an account, and book the days that it is owed. An insolvent one has no `job` unless that changes it."""

    name: str
    job: int | None
    news: FeedNews


@dataclass
class PaperWork:
    """One `paper run` as a worker sees it. The database is opened in the worker, and the last market is kept."""

    db: Path
    clock: Clock
    until: np.datetime64 | None
    accepted: Collection[str]
    revise: bool
    _dataset: tuple[int, Dataset] | None = None  # The stored market that was used last, with its id.
    _markets: dict[MarketRules, Market] = field(default_factory=dict)

    @cached_property
    def database(self) -> Database:
        database = Database(self.db, create=False)
        load_calendars(database.driver)
        return database

    def close(self) -> None:
        if "database" in vars(self):
            self.database.close()

    def do(self, task: FeedTask | AccountTask, progress: Progress) -> FeedNews | Job | None:
        with explained(self.db), one_blas_thread():
            return self._update(task, progress) if isinstance(task, FeedTask) else self._attempt(task, progress)

    def _update(self, task: FeedTask, progress: Progress) -> FeedNews:
        records = [record for record in read_accounts(self.database.driver) if record.run.run in task.names]
        if not records:
            return FeedNews()
        source, news = DataSource.of(records[0], self.db), FeedNews()
        try:
            news.note = download(source, self.clock(), progress)
        except Exception as error:  # What was fetched before can still be booked.
            news.failure = f"the data could not be refreshed: {describe(error)}"
        try:
            return replace(self._merge(records, source), note=news.note, failure=news.failure)
        except StorageError:
            raise  # No other account would fare better.
        except Exception as error:
            advice = (
                "Mend it, or point the account at other data with `nextopen paper edit NAME --data PATH`. If the data "
                "is right and only contradicts its own past, `nextopen paper run --revise` takes it as it stands"
            )
            return replace(news, failure=f"{describe(error).rstrip('.')}. {advice}")

    def _merge(self, records: list[AccountRecord], source: DataSource) -> FeedNews:
        database, place = self.database, StoredMarket(self.database.driver, records[0].run.dataset_id)
        with ThreadPoolExecutor(1) as pool:
            reading = pool.submit(read_copy, source, self.clock(), self.accepted)
            stored, copy = place.read() if place.id else None, reading.result()
        rules = settings_of(records[0]).market_rules
        if place.id:
            records = [record for record in read_accounts(database.driver) if record.run.dataset_id == place.id]
        else:  # These accounts are of format 1, which stored no market.
            copy.dataset = adoption.first_copy(database, records, copy.dataset)
        decided = [record.last_day for record in records if record.is_open]
        update = MarketUpdate(stored, copy, rules, decided, self.accepted, self.revise)
        with database.transaction():
            if place.id:
                update.store(place)
            else:
                update.store(place := StoredMarket.create(database.driver, str(source), origin_id=0))
                for record in records:
                    adoption.adopt(database, record, place, update.market)
        self._dataset, self._markets = (place.id, update.dataset), {rules: update.market}
        return update.news

    def _market(self, record: AccountRecord) -> Market:
        dataset_id, rules = record.run.dataset_id, settings_of(record).market_rules
        if self._dataset is None or self._dataset[0] != dataset_id:
            self._dataset, self._markets = (dataset_id, StoredMarket(self.database.driver, dataset_id).read()), {}
        if rules not in self._markets:
            self._markets[rules] = Market(self._dataset[1], rules, growing=True)
        return self._markets[rules]

    def _attempt(self, task: AccountTask, progress: Progress) -> Job | None:
        """Returns None if there is nothing to tell: the account is deleted, or is insolvent and stays so."""
        if (record := find_account(self.database.driver, task.name)) is None:
            return None
        started_at = stamp(self.clock())
        job, stored = Job(task.name, record.last_day), StoredAccount(self.database.driver, record.run.id)
        job_id, agent_failed = task.job, False
        try:
            if record.run.dataset_id:  # Otherwise it is of format 1, and its feed could not be read.
                account = PaperAccount(self.database, record, self._market(record))
                job.correction = correct(account, self.clock())
                job.last_day = account.record.last_day
                if job_id is None and job.correction:
                    with self.database.transaction():
                        job_id = stored.start_job(started_at)
                if job_id is not None:
                    self._catch_up(account, job, job_id, task.news, progress)
        except Wait as wait:
            job.outcome, job.detail = "waiting", str(wait)
        except Stopped:
            pass
        except StorageError:
            raise
        except Exception as error:
            job.outcome, job.detail, agent_failed = "failed", describe(error), isinstance(error, AgentError)
            if agent_failed:
                job.detail += ". Mend it, or name another agent with `nextopen paper edit NAME --agent SPEC`"
        if task.news.failure and job.outcome != "failed":
            job.outcome, job.detail = "failed", task.news.failure
        # Advice about a feed is shared by its accounts, so only now does it get this one's name.
        details = "; ".join(filter(None, (job.detail, str(job.correction or ""), task.news.note)))
        job.detail = details.replace("edit NAME", f"edit {shlex.quote(task.name)}")
        with self.database.transaction():
            stored.finish_job(job_id, stamp(self.clock()), job.outcome, job.detail)
            if agent_failed:
                stored.mark_failed(job.detail)
            save_calendars(self.database.driver)
        return None if job_id is None else job

    def _catch_up(self, account: PaperAccount, job: Job, job_id: int, news: FeedNews, progress: Progress) -> None:
        """Book each day that is owed, and keep `job` up to date. Raises `Wait` at the first that cannot be booked."""
        market, record = account.market, account.record
        if not record.is_open:
            job.outcome, job.detail = "insolvent", record.run.message or ""
            return
        doubts = Doubts(market, str(DataSource.of(record, self.db)), news, self.accepted)
        first = market.last_day_by(date_of(account.stored.last_decision_day())) + 1
        stop = len(market) if self.until is None else market.last_day_by(self.until) + 1
        if first < stop:  # This builds the calendar for all the days at once, which is much quicker than by the year.
            sessions(market.about, datetime.date.fromisoformat(record.last_day), market.calendar_dates[stop - 1])
            market.daily.prepare_for_trading()
        live = None
        for day in range(first, stop):
            doubts.check_day(day, self.clock())
            skipped = doubts.skipped_sessions(day, self.clock())
            live = live or account.resume()
            live.notices += [
                ("closure", f"the data has no prices for {date}, so it counts as a closure") for date in skipped
            ]
            self._book(account, live, day, doubts, job_id, renew_caveats=day >= stop - 1 or day == first)
            job.outcome, job.days_booked, job.last_day = "booked", job.days_booked + 1, str(market.dates[day])
            job.detail = account.record.run.message or ""
            if not account.record.is_open:
                job.outcome = "insolvent"
                return
            progress(day + 1 - first, stop - first)
        if not job.days_booked:
            if record.run.status == "active":  # It may be holding cash for lack of history.
                job.detail = record.run.message or ""
            if self.until is None or self.until > max(market.dates[-1], np.datetime64(job.last_day)):
                doubts.expect_more(datetime.date.fromisoformat(job.last_day), self.clock())

    def _book(
        self, account: PaperAccount, live: LiveAgent, day: int, doubts: Doubts, job: int, renew_caveats: bool
    ) -> None:
        # The day is traded first, since only then is it known which assets the agent wants. A wait discards it.
        for bar in doubts.check_bars(day, live.trade(day)):
            live.run.journal.notice(bar.asset, "suspect bar", f"booked as it is: {bar.detail}", "run")
        caveats = caveats_of(live.run, account.market, 0) if renew_caveats else account.record.run.caveats
        booked = live.prepare(day, caveats, self.clock())
        with account.transaction() as connection:
            booked.store(self.database, connection, account.stored)
            account.stored.count_day(job)
        account.record = replace(account.record, run=account.record.run.with_standing(booked.batch.standing))
