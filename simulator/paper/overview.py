"""How accounts stand, and anything that is wrong with them."""

from __future__ import annotations

import datetime
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from sqlite3 import Connection
from typing import TYPE_CHECKING, Any

from nextopen.paper.places import DataSource
from nextopen.storage.accounts import (
    AccountRecord,
    Correction,
    last_job,
    read_accounts,
    read_corrections,
    read_deposits,
)
from nextopen.storage.format import DEFAULT_PATH
from nextopen.storage.mirrors import MirrorSummary, summarise_mirror
from nextopen.storage.reader import reading
from nextopen.storage.runs import Holding

if TYPE_CHECKING:
    import pandas as pd

LONG_WEEKEND = 4  # In days.
LONG_JOB = datetime.timedelta(seconds=30)
# These kinds of notice are no problem. A warm-up is one, but the run's message usually tells of it already.
_ROUTINE = ("no pay date", "shrunk", "warm-up", "edited", "deposits")


@dataclass(frozen=True)
class AccountStatus:
    """One account in `paper status`."""

    run: str
    agent: str
    status: str
    last_day: str
    equity: float
    cash: float
    total_return: float
    labels: str
    holdings: list[Holding]  # The largest first.
    problems: list[str]
    corrections: list[Correction]  # The oldest first.
    data: str
    caveats: list[str]
    mirror: MirrorSummary | None
    pending_deposits: list[tuple[str, float]]  # The date and amount of each `paper deposit` that is not booked yet.


def statuses(names: str | Sequence[str] | None, db: Path | str) -> list[AccountStatus]:
    with reading(db) as connection:
        return [_status(connection, record, db) for record in read_accounts(connection, names)]


def _status(connection: Connection, record: AccountRecord, db: Path | str) -> AccountStatus:
    run = record.run

    def on_last_day(select: str, rest: str = "") -> list[Any]:
        return connection.execute(f"{select} WHERE run = ? AND date = ? {rest}", (run.run, run.last_day)).fetchall()

    [(equity, cash, wealth)] = on_last_day("SELECT equity, cash, wealth FROM equity")
    [(opening,)] = connection.execute("SELECT wealth FROM equity WHERE run = ? ORDER BY date LIMIT 1", [run.run])
    problems = _stalls(connection, record)
    if on_last_day("SELECT 1 FROM decisions", "AND late"):
        problems.append("the last decision was made after the open at which it fills")
    for symbol, kind, detail in on_last_day("SELECT symbol, kind, detail FROM notices"):
        if kind not in _ROUTINE or (kind == "warm-up" and not run.message):
            problems.append(f"{kind}{f' ({symbol})' if symbol else ''}: {detail}")
    if (mirror := summarise_mirror(connection, run.id, run.run)) and mirror.problem:
        problems.append(f"the mirror failed: {mirror.problem}")
    holdings = on_last_day("SELECT symbol, quantity, price, value FROM positions", "ORDER BY abs(value) DESC")
    return AccountStatus(
        run=run.run,
        agent=run.agent,
        status=run.status,
        last_day=record.last_day,
        equity=equity,
        cash=cash,
        total_return=wealth / opening - 1,
        labels=run.labels,
        holdings=list(map(Holding._make, holdings)),
        problems=problems,
        corrections=read_corrections(connection, run.id),
        data=str(DataSource.of(record, db)),
        caveats=json.loads(run.caveats),
        mirror=mirror,
        pending_deposits=[row for row in read_deposits(connection, run.id) if row[0] > record.last_day],
    )


def _stalls(connection: Connection, record: AccountRecord) -> list[str]:
    """Why the account is not moving, if it is not."""
    run, now = record.run, datetime.datetime.now(datetime.UTC)
    job, stalls = last_job(connection, run.run) if run.status == "active" else None, []
    if job and job.outcome in ("waiting", "failed", "interrupted"):
        stalls.append(f"{job.outcome}: {job.detail or 'the last `paper run` did not finish. Run it again'}")
    elif job and job.outcome == "running" and now - datetime.datetime.fromisoformat(job.started_at) > LONG_JOB:
        stalls.append(f"a `paper run` that began at {job.started_at} has not finished with it")
    age = (now.date() - datetime.date.fromisoformat(record.last_day)).days
    if run.status == "active" and age > LONG_WEEKEND and not stalls:
        stalls.append(f"the last day booked was {age} days ago: is `paper run` or `paper schedule` running?")
    return [run.message, *stalls] if run.message else stalls


def status(names: str | Sequence[str] | None = None, db: Path | str = DEFAULT_PATH) -> pd.DataFrame:
    """A row for each account: equity, the last day booked, the shares held, corrections and anything wrong."""
    import pandas as pd

    rows = []
    for account in statuses(names, db):
        row = {"return" if name == "total_return" else name: value for name, value in vars(account).items()}
        holdings = {holding.symbol: holding.quantity for holding in account.holdings}
        row["mirror"] = str(account.mirror or "")
        rows.append(row | {"holdings": holdings, "corrections": list(map(str, account.corrections))})
    return pd.DataFrame(rows, pd.Index([row.pop("run") for row in rows], name="run"))
