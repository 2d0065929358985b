"""The last step of `paper run`. It begins once every account is booked and the lock on booking is free."""

from __future__ import annotations

from collections import deque
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from nextopen.arguments import Progress
from nextopen.paper.clock import Clock
from nextopen.paper.mirroring.by_hand import compare_holdings
from nextopen.paper.mirroring.following import follow
from nextopen.paper.mirroring.reports import MirrorReport
from nextopen.paper.workers import Lost, run_tasks
from nextopen.storage.accounts import read_accounts
from nextopen.storage.database import Database
from nextopen.storage.mirrors import BY_HAND, StoredMirror
from nextopen.storage.paper import load_calendars
from nextopen.support.blame import describe


@dataclass(frozen=True)
class MirrorWork:
    """Follows the mirror of the account that each task names, in a worker process."""

    db: Path
    clock: Clock
    accepted: Collection[str]

    def do(self, name: str, progress: Progress) -> MirrorReport | None:
        try:
            with Database(self.db, create=False) as database:
                load_calendars(database.driver)
                [record] = read_accounts(database.driver, name)
                mirror = StoredMirror(database.driver, record.run.id).read()
                if mirror and mirror.broker != BY_HAND:
                    return follow(database, name, self.clock, self.accepted, progress)
                compare_holdings(database, name)
                return None
        except Exception as error:
            return MirrorReport(name, problem=describe(error))

    def close(self) -> None:
        pass


def follow_all(work: MirrorWork, names: Sequence[str], time_limit: float) -> Iterator[MirrorReport]:
    """A mirror is stopped if its broker keeps it waiting for `time_limit` minutes."""
    for name, result in run_tasks(work, deque(names), 60 * time_limit, None):
        if isinstance(result, Lost):
            problem = f"it took more than {time_limit:g} minutes" if result.timed_out else "its process crashed"
            result = MirrorReport(name, problem=problem)
            with Database(work.db, create=False) as database, database.transaction():
                [record] = read_accounts(database.driver, name)
                StoredMirror(database.driver, record.run.id).update(problem=problem)
        if result:
            yield result
