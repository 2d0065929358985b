"""`paper run`: book the days that accounts are owed."""

from __future__ import annotations

import shlex
from collections import defaultdict, deque
from collections.abc import Collection, Sequence
from pathlib import Path

from nextopen.arguments import DateLike, Progress
from nextopen.inputs import parse_date
from nextopen.paper.account import settings_of
from nextopen.paper.clock import Clock, stamp, utc_now
from nextopen.paper.doubts import FeedNews
from nextopen.paper.jobs import AccountTask, FeedTask, Job, PaperWork
from nextopen.paper.limits import TIME_LIMIT
from nextopen.paper.places import DataSource
from nextopen.paper.workers import Lost, run_tasks
from nextopen.storage.accounts import AccountRecord, find_account, last_job, read_accounts
from nextopen.storage.database import Database
from nextopen.storage.format import DEFAULT_PATH
from nextopen.storage.locks import paper_lock
from nextopen.storage.mirrors import StoredMirror
from nextopen.storage.paper import StoredAccount, mark_jobs_interrupted
from nextopen.support.errors import NextopenError


def run(
    names: str | Sequence[str] | None = None,
    *,
    until: DateLike = None,
    accept: Collection[DateLike] = (),
    revise: bool = False,
    time_limit: float = TIME_LIMIT,
    db: Path | str = DEFAULT_PATH,
    clock: Clock = utc_now,
    progress: Progress | None = None,
) -> list[Job]:
    """Refresh the data, correct the books, and book every finished day that is owed. Safe to repeat and to kill.

    `accept` lists days to book although their data looks wrong. With `revise`, even a history that looks like another
    company's is taken as a correction. An account fails if one day takes more than `time_limit` minutes. A failure is
    in the account's `Job`, and is not raised. Mirrors are followed last, and their failures are in `Job.mirror`.
    """
    if not time_limit > 0:
        raise NextopenError(f"the time limit must be a number of minutes above zero, not {time_limit}")
    last_wanted = None if until is None else parse_date(until, "until")
    accepted = {str(parse_date(date, "accept")) for date in ([accept] if isinstance(accept, str) else accept) if date}
    work = PaperWork(Path(db).absolute(), clock, last_wanted, accepted, revise)
    with Database(db, create=False) as database, paper_lock(database):
        with database.transaction():
            driver = database.driver
            mark_jobs_interrupted(driver)
            chosen = read_accounts(driver, names)
            records = [record for record in chosen if record.follows_feed]
            job_ids = {
                record.run.run: StoredAccount(driver, record.run.id).start_job(stamp(clock()))
                for record in records
                if record.is_open
            }
            mirrored = [one.run.run for one in chosen if StoredMirror(driver, one.run.id).is_worth_a_visit(one.is_open)]
        database.close()  # A connection must not be open in the process from which workers are forked.
        jobs = _book_all(work, records, job_ids, time_limit, progress)
    if mirrored:
        from nextopen.paper.mirroring.after_booking import MirrorWork, follow_all

        for report in follow_all(MirrorWork(work.db, clock, accepted), mirrored, time_limit):
            if job := jobs.get(report.run):
                job.mirror = report
    return [job for record in records if (job := jobs[record.run.run])]


def _book_all(
    work: PaperWork, records: list[AccountRecord], job_ids: dict[str, int], time_limit: float, progress: Progress | None
) -> dict[str, Job | None]:
    """Read each feed, and book its accounts before going on to the next."""
    tasks: deque[FeedTask | AccountTask] = deque(_feed_tasks(records, work.db))
    jobs = {}
    for task, result in run_tasks(work, tasks, 60 * time_limit, progress):
        how_lost = _how_lost(result, time_limit) if isinstance(result, Lost) else ""
        if isinstance(task, FeedTask):
            news = FeedNews(failure=f"reading the data {how_lost}") if how_lost else result
            tasks.extendleft(AccountTask(name, job_ids.get(name), news) for name in reversed(task.names))
        else:
            jobs[task.name] = _record_loss(task, how_lost, work.db, work.clock) if how_lost else result
    return jobs


def _feed_tasks(records: list[AccountRecord], db: Path | str) -> list[FeedTask]:
    """One for each stored market. Accounts of format 1 have none yet, and will share one if they share a feed."""
    groups = defaultdict(list)
    for record in records:
        market = record.run.dataset_id or (DataSource.of(record, db), settings_of(record).stale_days)
        groups[market].append(record.run.run)
    return [FeedTask(tuple(names)) for names in groups.values()]


def _how_lost(lost: Lost, time_limit: float) -> str:
    if lost.timed_out:
        return f"took more than {time_limit:g} minutes, and was stopped. If it needs longer, raise --time-limit"
    return f"crashed its process, with the exit code {lost.exit_code}"


def _record_loss(task: AccountTask, how: str, db: Path | str, clock: Clock) -> Job | None:
    with Database(db, create=False) as database, database.transaction():
        record, job = find_account(database.driver, task.name), last_job(database.driver, task.name)
        if not (record and job and job.job == task.job):
            return None
        advice = f"Mend the agent, or name another with `nextopen paper edit {shlex.quote(task.name)} --agent SPEC`"
        detail = f"the day after {record.last_day} {how}. {advice}"
        stored = StoredAccount(database.driver, record.run.id)
        stored.finish_job(job.job, stamp(clock()), "failed", detail)
        stored.mark_failed(detail)
    return Job(task.name, record.last_day, "failed", job.days_booked, detail)
