"""`paper deposit`. A deposit is a fact, as a decision is, so every correction books it again."""

from __future__ import annotations

import datetime
import math
from pathlib import Path

from nextopen.arguments import DateLike
from nextopen.deposits import MAX_AMOUNT
from nextopen.engine.conditions import check_broker
from nextopen.inputs import parse_date
from nextopen.market.dataset import date_of
from nextopen.paper.account import broker_class_of
from nextopen.paper.clock import Clock, stamp, utc_now
from nextopen.paper.places import Places
from nextopen.storage.accounts import read_accounts, read_deposits
from nextopen.storage.database import Database
from nextopen.storage.format import DEFAULT_PATH
from nextopen.storage.locks import paper_lock
from nextopen.storage.paper import StoredAccount
from nextopen.support.errors import NextopenError


def deposit(
    name: str, amount: float, *, date: DateLike = None, db: Path | str = DEFAULT_PATH, clock: Clock = utc_now
) -> datetime.date:
    """Pay cash into an account, or out of it if `amount` is negative. Returns the date that it is recorded under.

    It arrives before the first open on or after `date`, which by default is the next that the account books.
    """
    if not 0 < abs(amount) <= MAX_AMOUNT:
        raise NextopenError(f"the amount must be a number other than zero, of at most {MAX_AMOUNT:g}, not {amount}")
    with Database(db, create=False) as database, paper_lock(database), database.transaction():
        [record] = read_accounts(database.driver, name)
        if not record.is_open:
            raise NextopenError(f"{name} is {record.run.status}, so it takes no more deposits")
        check_broker(broker_class_of(record, Places.of(record, db)), ["deposits"])
        stored = StoredAccount(database.driver, record.run.id)
        earliest = date_of(stored.last_decision_day() + 1)
        when = earliest if date is None else datetime.date.fromisoformat(str(parse_date(date, "date")))
        if when < earliest:
            raise NextopenError(f"{name} has booked {record.last_day} already, so the date must be {earliest} or later")
        if amount < 0 and -amount > (free := _free_equity(stored, record.last_day, str(when))):
            raise NextopenError(f"{name} has {free:,.2f}, so {-amount:,.2f} cannot be withdrawn")
        stored.add_deposit(str(when), float(amount), stamp(clock()))
    return when


def _free_equity(stored: StoredAccount, last_day: str, date: str) -> float:
    """What can be taken out on a date, so that the withdrawals on record for later dates can still be paid."""
    pending = [(day, amount) for day, amount in read_deposits(stored.driver, stored.id) if day > last_day]
    dates = {date, *(day for day, _ in pending if day > date)}
    return stored.last_equity() + min(math.fsum(amount for day, amount in pending if day <= end) for end in dates)
