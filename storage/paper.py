"""What paper trading writes to the database, beyond what a replay does. Call all of it inside a transaction."""

from __future__ import annotations

import datetime
import json
import sqlite3
from collections.abc import Iterable, Sequence
from importlib.metadata import version
from typing import Literal, NamedTuple

import numpy as np

from nextopen.market import calendar
from nextopen.market.dataset import Floats
from nextopen.storage.accounts import ACCOUNT_COLUMNS, AccountRecord, Correction, Outcome
from nextopen.storage.batches import EQUITY_COLUMNS
from nextopen.storage.runs import RunRows

# The tables that hold nothing but what the broker derived, day by day.
_BOOKS = (
    "equity", "funding", "impact", "fills", "positions", "cash_flows", "accruals", "share_flows", "stretch", "trade",
    "traced",
)  # fmt: skip


class Decision(NamedTuple):
    """What an account decided on one evening. Like every `day` in this module, it is dated in days since 1970."""

    day: int
    decided_at: str
    late: bool
    kind: Literal["target", "partial", "hold"]
    orders: bytes


class Checkpoint(NamedTuple):
    """A day from which the books of an account, or of one of its shadows, can be worked out again."""

    member: str  # Empty for the account itself.
    day: int
    books: bytes | None  # None stands for the day before it opened.


class StoredAccount(RunRows):
    """One paper account's rows."""

    def create(self, record: AccountRecord) -> None:
        self._ask("INSERT INTO accounts (run_id) VALUES (:id)")
        self.update(**{name: getattr(record, name) for name in ACCOUNT_COLUMNS})

    def update(self, **columns: object) -> None:
        self._update("accounts", columns)

    def move_to(self, dataset_id: int) -> None:
        """Follow another stored market."""
        self._ask("UPDATE runs SET dataset_id = :dataset WHERE id = :id", dataset=dataset_id)

    def is_at(self, last_day: str) -> bool:
        """Whether nobody has stopped, deleted or advanced the account since it was read with this last day."""
        query = """SELECT 1 FROM runs JOIN accounts ON run_id = id
                   WHERE id = :id AND last_day = :last_day AND watched AND status != 'stopped'"""
        return bool(self._ask(query, last_day=last_day).fetchone())

    def add_decision(self, decision: Decision) -> None:
        self._ask("INSERT INTO decision_rows VALUES (:id, :day, :decided_at, :late, :kind)", **decision._asdict())
        self.add_orders(decision.day, decision.orders)

    def add_orders(self, day: int, orders: bytes) -> None:
        self._ask("INSERT INTO order_rows VALUES (:id, :day, :orders)", day=day, orders=orders)

    def last_decision_day(self) -> int:
        return int(self._ask("SELECT max(day) FROM decision_rows WHERE run_id = :id").fetchone()[0])

    def orders_after(self, day: int) -> list[tuple[int, bytes]]:
        query = "SELECT day, orders FROM order_rows WHERE run_id = :id AND day > :day ORDER BY day"
        return self._ask(query, day=day).fetchall()

    def add_notice(self, day: str, kind: str, detail: str) -> None:
        row = "VALUES (:id, (SELECT day FROM days WHERE date = :day), -1, :kind, :detail, 'run')"
        self._ask(f"INSERT INTO notices_rows {row}", day=day, kind=kind, detail=detail)

    def add_deposit(self, date: str, amount: float, recorded_at: str) -> None:
        self._insert("deposit_rows", ("date", "amount", "recorded_at"), [(date, amount, recorded_at)])

    def add_checkpoints(self, checkpoints: Iterable[Checkpoint]) -> None:
        self._insert("checkpoint_rows", Checkpoint._fields, checkpoints, "REPLACE")

    def checkpoint_before(self, member: str, day: int) -> Checkpoint:
        """The latest before a day or, if there is none, the earliest."""
        own = "FROM checkpoint_rows WHERE run_id = :id AND member = :member"
        chosen = f"coalesce((SELECT max(day) {own} AND day < :day), (SELECT min(day) {own}))"
        return Checkpoint(
            *self._ask(f"SELECT member, day, books {own} AND day = {chosen}", member=member, day=day).fetchone()
        )

    def drop_checkpoints_after(self, member: str, day: int) -> None:
        query = "DELETE FROM checkpoint_rows WHERE run_id = :id AND member = :member AND day > :day"
        self._ask(query, member=member, day=day)

    def drop_shadows_checkpoints(self) -> None:
        self._ask("DELETE FROM checkpoint_rows WHERE run_id = :id AND member != ''")

    def equity_from(self, day: int) -> Floats:
        """Rows of the day and then EQUITY_COLUMNS."""
        query = (
            f"SELECT day, {', '.join(EQUITY_COLUMNS)} FROM equity_rows WHERE run_id = :id AND day >= :day ORDER BY day"
        )
        return np.array(self._ask(query, day=day).fetchall(), float).reshape(-1, 1 + len(EQUITY_COLUMNS))

    def last_equity(self) -> float:
        return self._ask("SELECT equity FROM equity_rows WHERE run_id = :id ORDER BY day DESC LIMIT 1").fetchone()[0]

    def last_quantities(self) -> list[float]:
        """The size of each holding on the last day, in rising order."""
        last = "(SELECT max(day) FROM equity_rows WHERE run_id = :id)"
        return sorted(
            row[0] for row in self._ask(f"SELECT quantity FROM positions_rows WHERE run_id = :id AND day = {last}")
        )

    def assets_ever_held(self) -> set[str]:
        return {asset for (asset,) in self._ask("SELECT asset FROM pnl_rows WHERE run_id = :id AND asset != ''")}

    def set_benchmark(self, levels: Iterable[tuple[float, int]]) -> None:
        """Each level comes with its day."""
        self.driver.executemany(f"UPDATE equity_rows SET benchmark = ? WHERE run_id = {self.id:d} AND day = ?", levels)

    def drop_books_from(self, day: int) -> None:
        """Delete all that the broker derived from a day on. Decisions, and what the agent recorded, stay."""
        own = "run_id = :id AND day >= :day"
        self._ask(
            f"INSERT OR IGNORE INTO first_equity_rows SELECT run_id, day, equity FROM equity_rows WHERE {own}", day=day
        )
        for table in _BOOKS:
            self._ask(f"DELETE FROM {table}_rows WHERE {own}", day=day)
        self._ask(f"DELETE FROM notices_rows WHERE {own} AND source = 'broker'", day=day)
        self._ask("DELETE FROM pnl_rows WHERE run_id = :id AND coalesce(settled_on >= :day, 1)", day=day)
        last_kept = "SELECT date FROM days WHERE day = (SELECT max(day) FROM equity_rows WHERE run_id = :id)"
        self._ask(f"UPDATE runs SET last_day = ({last_kept}) WHERE id = :id")

    def claim_for_broker(self, kinds: Sequence[str], first_day: int) -> None:
        """Mark the rows of format 1 that the broker derived, so that `drop_books_from` can replace them."""
        chosen = "run_id = :id AND kind IN (SELECT value FROM json_each(:kinds))"
        self._ask(f"UPDATE notices_rows SET source = 'broker' WHERE {chosen}", kinds=json.dumps(kinds))
        self._ask("UPDATE pnl_rows SET settled_on = :day WHERE run_id = :id AND settled_on = 0", day=first_day)

    def add_correction(self, correction: Correction) -> None:
        self._insert("correction_rows", Correction._fields, [correction])

    def start_job(self, started_at: str) -> int:
        insert = "INSERT INTO job_rows (run_id, started_at, outcome, days_booked) VALUES (:id, :at, 'running', 0)"
        return self._ask(insert, at=started_at).lastrowid or 0

    def count_day(self, job: int) -> None:
        self._ask("UPDATE job_rows SET days_booked = days_booked + 1 WHERE id = :job", job=job)

    def finish_job(self, job: int | None, finished_at: str, outcome: Outcome, detail: str) -> None:
        query = (
            "UPDATE job_rows SET finished_at = :at, outcome = :outcome, detail = nullif(:detail, '') WHERE id = :job"
        )
        self._ask(query, at=finished_at, outcome=outcome, detail=detail, job=job)
        self.update(checked_at=finished_at)

    def mark_failed(self, message: str) -> None:
        query = (
            "UPDATE runs SET status = 'failed', message = :message WHERE id = :id AND status IN ('active', 'failed')"
        )
        self._ask(query, message=message)


def mark_jobs_interrupted(driver: sqlite3.Connection) -> None:
    """For whoever holds the lock on paper trading: any job that is still `running` belongs to a dead process."""
    driver.execute("UPDATE job_rows SET outcome = 'interrupted' WHERE outcome = 'running'")


def load_calendars(driver: sqlite3.Connection) -> None:
    """Take only what the installed exchange_calendars built, since a new release may know of a new closure."""
    query = "SELECT name, year, sessions FROM calendar_rows WHERE version = ?"
    for name, year, text in driver.execute(query, [version("exchange_calendars")]):
        moments = ([datetime.datetime.fromisoformat(moment) for moment in day] for day in json.loads(text))
        sessions = [calendar.Session(date.date(), opens, closes) for date, opens, closes in moments]
        calendar.known_years.setdefault((name, year), sessions)


def save_calendars(driver: sqlite3.Connection) -> None:
    """Store the years that an open account may still need."""
    [(first_year,)] = driver.execute("SELECT min(CAST(last_day AS INTEGER)) FROM runs WHERE mode = 'paper'")
    installed = version("exchange_calendars")
    driver.execute("DELETE FROM calendar_rows WHERE version != ? OR year < ?", (installed, first_year))
    stored = set(driver.execute("SELECT name, year FROM calendar_rows"))
    for (name, year), sessions in calendar.known_years.items():
        if year >= (first_year or 0) and (name, year) not in stored:
            text = json.dumps([[moment.isoformat() for moment in session] for session in sessions])
            driver.execute("INSERT INTO calendar_rows VALUES (?, ?, ?, ?)", (name, year, installed, text))
