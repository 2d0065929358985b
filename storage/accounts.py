"""Paper accounts and their jobs, as typed records. Reading them loads nothing heavy."""

from __future__ import annotations

import sqlite3
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Literal, NamedTuple

from nextopen.storage.runs import RunRecord, read_runs
from nextopen.support.errors import StorageError

Outcome = Literal["running", "booked", "up to date", "waiting", "failed", "insolvent", "interrupted"]

OPEN = ("active", "failed")  # A failed account is tried again, so that it goes on once it is mended.


@dataclass(frozen=True)
class AccountRecord:
    """A paper account's run, with its row of `accounts` apart from the state."""

    run: RunRecord
    source: str  # JSON: the `paths` of its data, and the options to `read` them with.
    recipe: bytes
    broker_reference: str | None  # JSON; None for the simulated broker.
    home: str  # The folder that the database was in when those paths were stored.
    code: str  # JSON: the SHA-256 of each of the agent's files.
    version: str  # Of Nextopen, on the last day booked.
    calendar: str  # JSON: the `calendar` and `closures` of its data.
    revision_seen: int = 0  # The books reflect the stored market's revisions up to this one.
    checked_at: str | None = None  # When its last job ended.
    watched: bool = True  # False once it is stopped.

    @property
    def is_open(self) -> bool:
        return self.run.status in OPEN

    @property
    def follows_feed(self) -> bool:
        """An insolvent account does too, as a correction may bring it back."""
        return self.is_open or (self.run.status == "insolvent" and bool(self.watched))

    @property
    def last_day(self) -> str:
        return self.run.last_day or self.run.first_day


ACCOUNT_COLUMNS = tuple(field.name for field in fields(AccountRecord) if field.name != "run")


class JobRecord(NamedTuple):
    """One row of `jobs`."""

    job: int
    run: str
    started_at: str
    outcome: Outcome
    days_booked: int
    detail: str | None


class Correction(NamedTuple):
    """One row of `corrections`. Both figures of equity are for the last day that was booked."""

    learnt_at: str
    date: str
    symbol: str | None
    asset: str | None
    cause: str
    equity_before: float
    equity_after: float

    def __str__(self) -> str:
        equity = f"{self.equity_before:,.2f} is now {self.equity_after:,.2f}"
        return f"corrected from {self.date}: {self.cause}. Equity of {equity}"


def read_accounts(connection: sqlite3.Connection, names: str | Sequence[str] | None = None) -> list[AccountRecord]:
    """The accounts of these names, or all of them."""
    rows = {row[0]: row[1:] for row in connection.execute(f"SELECT run_id, {', '.join(ACCOUNT_COLUMNS)} FROM accounts")}
    found = {run.run: AccountRecord(run, *rows[run.id]) for run in read_runs(connection, list(rows))}
    wanted = [names] if isinstance(names, str) else list(dict.fromkeys(names or found))
    if unknown := [name for name in wanted if name not in found]:
        raise StorageError(f"there is no paper account {unknown[0]!r}; there are: {', '.join(found) or 'none'}")
    return [found[name] for name in wanted]


def find_account(connection: sqlite3.Connection, name: str) -> AccountRecord | None:
    """None if it has been deleted."""
    return next((record for record in read_accounts(connection) if record.run.run == name), None)


def read_state(connection: sqlite3.Connection, run_id: int) -> bytes:
    return connection.execute("SELECT state FROM accounts WHERE run_id = ?", [run_id]).fetchone()[0]


def read_deposits(connection: sqlite3.Connection, run_id: int) -> list[tuple[str, float]]:
    """The date and amount of each `paper deposit`, in order of date."""
    return connection.execute(
        "SELECT date, amount FROM deposit_rows WHERE run_id = ? ORDER BY date, id", [run_id]
    ).fetchall()


def read_jobs(connection: sqlite3.Connection, after: int) -> list[JobRecord]:
    query = f"SELECT {', '.join(JobRecord._fields)} FROM jobs WHERE job > ? ORDER BY job"
    return [JobRecord(*row) for row in connection.execute(query, [after])]


def last_job(connection: sqlite3.Connection, run: str | None = None) -> JobRecord | None:
    """The newest job of one account, or of any."""
    where = "" if run is None else "WHERE run = :run"
    query = f"SELECT {', '.join(JobRecord._fields)} FROM jobs {where} ORDER BY job DESC LIMIT 1"
    row = connection.execute(query, {"run": run}).fetchone()
    return row and JobRecord(*row)


def read_corrections(connection: sqlite3.Connection, run_id: int) -> list[Correction]:
    """Oldest first."""
    query = f"SELECT {', '.join(Correction._fields)} FROM correction_rows WHERE run_id = ? ORDER BY id"
    return [Correction(*row) for row in connection.execute(query, [run_id])]
