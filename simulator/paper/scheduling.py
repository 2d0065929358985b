"""Run paper accounts after each close.

APScheduler only provides a frequent tick, which no sleep or clock change can make it drop. At each tick the database
and the exchange's calendar say whether anything is owed.
"""

from __future__ import annotations

import datetime
import json
import logging
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from pathlib import Path

from apscheduler.schedulers.background import BackgroundScheduler

from nextopen.feeds.downloads import FINAL_AFTER
from nextopen.market.calendar import Session, next_session, sessions
from nextopen.market.dataset import About
from nextopen.paper.clock import Clock, close_of, utc_now
from nextopen.paper.limits import TIME_LIMIT
from nextopen.storage.accounts import AccountRecord, last_job, read_accounts, read_jobs
from nextopen.storage.format import DEFAULT_PATH
from nextopen.storage.mirrors import StoredMirror
from nextopen.storage.reader import reading
from nextopen.support.errors import NextopenError
from nextopen.support.text import printable

log = logging.getLogger("nextopen.schedule")

FIRST_RETRY, LONGEST_RETRY = datetime.timedelta(minutes=5), datetime.timedelta(hours=1)
OVERDUE = datetime.timedelta(hours=3)  # Waiting for data any longer counts as a failure.
HOOK_SECONDS = 600
ONE_DAY = datetime.timedelta(days=1)


class Scheduler:
    """Calls `work` whenever a day is owed. By default that is `paper run` in a new process, so edited agents count."""

    def __init__(
        self,
        db: Path | str = DEFAULT_PATH,
        *,
        delay: datetime.timedelta = FINAL_AFTER,
        time_limit: float = TIME_LIMIT,
        on_success: str | None = None,
        on_failure: str | None = None,
        clock: Clock = utc_now,
        work: Callable[[], object] | None = None,
        tick_seconds: float = 30.0,
    ) -> None:
        if delay < FINAL_AFTER:
            raise NextopenError(f"a bar is not final until {FINAL_AFTER.seconds // 60} minutes after the close")
        self.db, self.delay, self.clock, self.work = Path(db).absolute(), delay, clock, work or self._run_process
        self.time_limit = time_limit
        self.hooks = {"success": on_success, "failure": on_failure}
        self.stopping = threading.Event()
        logging.getLogger("apscheduler").setLevel(logging.ERROR)  # It would report each tick that a long run overlaps.
        self._scheduler = BackgroundScheduler(timezone=datetime.UTC)
        self._scheduler.add_job(
            self.tick, "interval", seconds=tick_seconds, next_run_time=utc_now(), misfire_grace_time=None, coalesce=True
        )
        self._child: subprocess.Popen[str] | None = None
        self._owed: dict[str, datetime.datetime] = {}  # When the latest day of each account that is behind fell due.
        self._retries, self._retry_at, self._alerted = 0, clock(), False
        self._said = ""  # The last message, which is not logged twice in a row.

    def serve(self) -> None:
        """Until `stopping` is set. A day that is being booked is then either whole or absent."""
        self._survey(self.clock())  # A missing database is refused at once.
        self._scheduler.start()
        try:
            while not self.stopping.wait(0.5):
                pass
        finally:
            self.stopping.set()
            if self._child:
                self._child.terminate()
            self._scheduler.shutdown()
            log.info("stopped")

    def tick(self) -> None:
        now = self.clock()
        try:
            owed, upcoming = self._survey(now)
            if any(self._owed.get(name) != due for name, due in owed.items()):  # A new session has ended.
                self._retries, self._retry_at, self._alerted = 0, now, False
            self._owed = owed
            if not owed:
                self._say(f"next run at {upcoming:%Y-%m-%d %H:%M} UTC" if upcoming else "no account is open")
            elif now >= self._retry_at:
                self._attempt(now, max(owed.values()))
        except NextopenError as error:
            self._say(str(error), logging.ERROR)

    def _survey(self, now: datetime.datetime) -> tuple[dict[str, datetime.datetime], datetime.datetime | None]:
        """The accounts that are owed a day, and the next time at which another will be."""
        owed, upcoming = {}, []
        with reading(self.db) as connection:
            accounts = [account for account in read_accounts(connection) if account.follows_feed]
            mirrors = {account.run.id: StoredMirror(connection, account.run.id).read() for account in accounts}
        for account in accounts:
            about, last = About(**json.loads(account.calendar)), datetime.date.fromisoformat(account.last_day)
            due, mirror = self._first_session_owed(account, about), mirrors[account.run.id]
            is_unsent = mirror and mirror.is_active and account.is_open and mirror.sent_through != account.last_day
            if is_unsent and now < due.open:  # The mirror is tried again for as long as its orders would be in time.
                owed[account.run.run] = close_of(about, last) + self.delay
            elif now < due.close + self.delay:
                upcoming.append(due.close + self.delay)
            else:
                since = sessions(about, due.date, now.date() + ONE_DAY)
                owed[account.run.run] = max(day.close + self.delay for day in since if day.close + self.delay <= now)
        return owed, min(upcoming, default=None)

    def _first_session_owed(self, account: AccountRecord, about: About) -> Session:
        last = datetime.date.fromisoformat(account.last_day)
        if account.is_open or not account.checked_at:
            return next_session(about, last)
        # An insolvent account books no day, but its feed is looked at once a session in case it was wrong.
        checked = datetime.datetime.fromisoformat(account.checked_at)
        session = next_session(about, max(last, checked.date() - 2 * ONE_DAY))
        while session.close + self.delay <= checked:
            session = next_session(about, session.date)
        return session

    def _attempt(self, now: datetime.datetime, due: datetime.datetime) -> None:
        self._retry_at = now + min(FIRST_RETRY * 2 ** min(self._retries, 10), LONGEST_RETRY)
        self._retries += 1
        with reading(self.db) as connection:
            newest, crash = last_job(connection), ""
        try:
            self.work()
        except Exception as error:
            crash = str(error)
        if self.stopping.is_set():
            return
        with reading(self.db) as connection:
            jobs = read_jobs(connection, after=newest.job if newest else 0)
        lines = [
            f"{job.run}: {job.outcome}; days booked: {job.days_booked}. {job.detail or ''}".strip() for job in jobs
        ]
        outcomes = {job.outcome for job in jobs}
        failed = bool(crash) or bool(outcomes & {"failed", "insolvent", "running"})
        if crash and "failed" not in outcomes:
            lines.append(crash)
        for line in lines:
            log.log(logging.ERROR if failed else logging.INFO, printable(line))
        behind, _ = self._survey(self.clock())
        if behind:
            log.info(f"trying again at {self._retry_at.astimezone(datetime.UTC):%Y-%m-%d %H:%M} UTC")
        if failed or (behind and now >= due + OVERDUE):
            if not self._alerted:  # The alert comes once a session, not at every retry.
                self._alerted = True
                self._call("failure", lines)
        elif not behind:
            self._call("success", lines)

    def _run_process(self) -> None:
        command = [sys.executable, "-P", "-m", "nextopen", "paper", "run", "--db", str(self.db)]
        command += ["--time-limit", str(self.time_limit)]
        self._child = child = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
        errors = child.communicate()[1].strip()
        self._child = None
        if child.returncode:
            raise NextopenError(errors.rpartition("\n")[2] or f"`paper run` ended with code {child.returncode}")

    def _call(self, outcome: str, lines: list[str]) -> None:
        if not (command := self.hooks[outcome]):
            return
        # Names and messages reach the command as variables, never as part of its text.
        told = {"NEXTOPEN_OUTCOME": outcome, "NEXTOPEN_SUMMARY": "\n".join(lines)[:50_000], "NEXTOPEN_DB": str(self.db)}
        try:
            subprocess.run(command, shell=True, env=os.environ | told, timeout=HOOK_SECONDS, check=True)
        except (OSError, ValueError, subprocess.SubprocessError) as error:
            log.error(f"the command for {outcome} failed: {error}")

    def _say(self, message: str, level: int = logging.INFO) -> None:
        if message != self._said:
            self._said = message
            log.log(level, message)


def schedule(
    db: Path | str = DEFAULT_PATH,
    *,
    delay: datetime.timedelta = FINAL_AFTER,
    time_limit: float = TIME_LIMIT,
    on_success: str | None = None,
    on_failure: str | None = None,
) -> None:
    """Book every account `delay` after each of its exchange's closes, until SIGINT or SIGTERM."""
    scheduled = Scheduler(db, delay=delay, time_limit=time_limit, on_success=on_success, on_failure=on_failure)
    signals = (signal.SIGINT, signal.SIGTERM)
    earlier = [signal.signal(number, lambda *_: scheduled.stopping.set()) for number in signals]
    try:
        scheduled.serve()
    finally:
        for number, handler in zip(signals, earlier, strict=True):
            signal.signal(number, handler)
