"""What paper trading asks of the database, beyond what a replay does."""

from __future__ import annotations

import datetime
import json
from importlib.metadata import version
from typing import NamedTuple

from sqlalchemy import Connection, select

from nextopen.market import calendar
from nextopen.storage import schema


class SeenAction(NamedTuple):
    asset: str
    kind: str
    terms: str
    day: int  # its ex-date, in days since 1970


def seen_actions(connection: Connection, run_id: int) -> list[SeenAction]:
    table = schema.booked_actions.c
    query = select(table.asset, table.kind, table.terms, table.day).where(table.run_id == run_id)
    return [SeenAction(*row) for row in connection.execute(query)]


def share_changes_since(connection: Connection, run_id: int, action: SeenAction) -> float:
    """By how many shares a holding has changed since it earned an action. Splits come first in a day."""
    own = "run_id = :run AND listing IN (SELECT id FROM listings WHERE asset = :asset)"
    query = f"""SELECT
        (SELECT total(quantity) FROM fills_rows WHERE {own} AND day IN (SELECT day FROM days WHERE day >= :day))
      + (SELECT total(quantity) FROM share_flows_rows WHERE {own} AND day >= :day AND (day > :day OR kind != 'split'))
      - (SELECT total(shares) FROM late_share_rows
         WHERE run_id = :run AND asset = :asset AND owned_from <= :day AND booked_on > :day)"""
    return float(connection.exec_driver_sql(query, {"run": run_id, **action._asdict()}).scalar_one())


def assumed_payout_since(connection: Connection, run_id: int, action: SeenAction) -> float | None:
    query = """SELECT sum(amount) FROM cash_flows_rows JOIN listings ON id = listing
               WHERE run_id = :run AND day >= :day AND asset = :asset AND kind = 'delist'"""
    return connection.exec_driver_sql(query, {"run": run_id, **action._asdict()}).scalar()


def forget_action(connection: Connection, run_id: int, action: SeenAction) -> None:
    table = schema.booked_actions
    same = [table.c[name] == value for name, value in action._asdict().items()]
    connection.execute(table.delete().where(table.c.run_id == run_id, *same))


def load_calendars(connection: Connection) -> None:
    """Only what the installed exchange_calendars built, since a new release may know of a new closure."""
    table = schema.calendars
    for row in connection.execute(select(table).where(table.c.version == version("exchange_calendars"))):
        moments = ([datetime.datetime.fromisoformat(text) for text in day] for day in json.loads(row.sessions))
        sessions = [calendar.Session(date.date(), opens, closes) for date, opens, closes in moments]
        calendar.known_years.setdefault((row.name, row.year), sessions)


def save_calendars(connection: Connection, from_year: int) -> None:
    table, installed = schema.calendars, version("exchange_calendars")
    connection.execute(table.delete().where((table.c.version != installed) | (table.c.year < from_year)))
    stored = set(map(tuple, connection.execute(select(table.c.name, table.c.year))))
    for (name, year), sessions in calendar.known_years.items():
        if year >= from_year and (name, year) not in stored:
            text = json.dumps([[moment.isoformat() for moment in session] for session in sessions])
            connection.execute(table.insert().values(name=name, year=year, version=installed, sessions=text))
