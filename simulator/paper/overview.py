"""Look at accounts, and end them."""

from __future__ import annotations

import datetime
import json
from collections.abc import Sequence
from pathlib import Path
from sqlite3 import Connection
from typing import TYPE_CHECKING, Any

from nextopen.storage.format import DEFAULT_PATH
from nextopen.storage.reader import OPEN, paper_accounts, reading, saved_state

if TYPE_CHECKING:
    import pandas as pd

Names = str | Sequence[str] | None
ORDER_COLUMNS = ("run", "decided", "symbol", "weight", "held", "order", "price", "value")
LONG_WEEKEND = 4  # days
_ROUTINE = ("no pay date", "shrunk")


def status_rows(names: Names, db: Path | str) -> list[dict[str, Any]]:
    with reading(db) as connection:
        return [_status(connection, run) for run in paper_accounts(connection, names)]


def _status(connection: Connection, run: dict[str, Any]) -> dict[str, Any]:
    def on_last_day(select: str, rest: str = "") -> list[Any]:
        return connection.execute(f"{select} WHERE run = :run AND date = :last_day {rest}", run).fetchall()

    [(equity, cash)] = on_last_day("SELECT equity, cash FROM equity")
    problems = [run["message"]] if run["message"] else []
    last_job = "SELECT outcome, detail FROM job_rows WHERE run_id = :id ORDER BY id DESC LIMIT 1"
    for outcome, detail in connection.execute(last_job, run) if run["status"] == "active" else ():
        if outcome in ("waiting", "failed", "interrupted"):
            problems.append(f"{outcome}: {detail or 'the last `paper run` did not finish'}")
    age = (datetime.date.today() - datetime.date.fromisoformat(run["last_day"])).days
    if run["status"] == "active" and age > LONG_WEEKEND and not problems:
        problems.append(f"the last day booked was {age} days ago: is `paper run` or `paper schedule` running?")
    if on_last_day("SELECT 1 FROM decisions", "AND late"):
        problems.append("the last decision was made after the open at which it fills")
    for symbol, kind, detail in on_last_day("SELECT symbol, kind, detail FROM notices"):
        if kind not in _ROUTINE:
            problems.append(f"{kind}{f' ({symbol})' if symbol else ''}: {detail}")
    return {
        **{key: run[key] for key in ("run", "agent", "status", "last_day")},
        "equity": equity,
        "cash": cash,
        "return": equity / json.loads(run["settings"])["cash"] - 1,
        "labels": run["labels"],
        "holdings": on_last_day("SELECT symbol, quantity, price, value FROM positions", "ORDER BY abs(value) DESC"),
        "problems": problems,
    }


def status(names: Names = None, db: Path | str = DEFAULT_PATH) -> pd.DataFrame:
    """A row for each account: equity, the last day booked, the shares held and anything wrong."""
    import pandas as pd

    rows = [row | {"holdings": {held[0]: held[1] for held in row["holdings"]}} for row in status_rows(names, db)]
    return pd.DataFrame(rows, pd.Index([row.pop("run") for row in rows], name="run"))


def order_rows(names: Names, db: Path | str) -> list[tuple[Any, ...]]:
    from nextopen.brokers.live import estimate_orders
    from nextopen.settings import Settings
    from nextopen.storage import codec

    rows = []
    with reading(db) as connection:
        for run in paper_accounts(connection, names):
            if run["status"] not in OPEN:
                continue
            state = codec.decode(saved_state(connection, run["id"]))
            symbols = dict(zip(state["assets"]["numbers"].tolist(), state["assets"]["symbols"], strict=True))
            orders = estimate_orders(state["trader"]["broker"], Settings(**json.loads(run["settings"])))
            rows += [
                (run["run"], run["last_day"], symbols[asset], weight, held, order, price, order * price)
                for asset, weight, held, order, price in sorted(orders, key=lambda row: (row[3] >= 0, symbols[row[0]]))
            ]
    return rows


def orders(names: Names = None, db: Path | str = DEFAULT_PATH) -> pd.DataFrame:
    """Tomorrow's target weights, and the shares to trade if every asset opens at its last close. Sells come first."""
    import pandas as pd

    return pd.DataFrame(order_rows(names, db), columns=list(ORDER_COLUMNS))


def stop(name: str, db: Path | str = DEFAULT_PATH) -> datetime.date:
    """End an account. Its rows stay, with its holdings as of the last day booked, which is returned."""
    from nextopen.storage.database import Database

    with Database(db, create=False) as database, database.transaction() as connection:
        [run] = paper_accounts(database.driver, name)
        if run["status"] != "insolvent":
            database.update_run(connection, run["id"], status="stopped")
    return datetime.date.fromisoformat(run["last_day"])
