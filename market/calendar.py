"""The exchange's calendar, for the days beyond a dataset's last."""

from __future__ import annotations

import datetime
from typing import NamedTuple

from nextopen.market.dataset import About
from nextopen.support.errors import DataError

LONGEST_CLOSURE = datetime.timedelta(days=45)


class Session(NamedTuple):
    """One trading day of an exchange, with its hours."""

    date: datetime.date
    open: datetime.datetime  # in UTC
    close: datetime.datetime


# By (calendar, year). Building one takes longer than booking a day, so paper trading stores these and puts them back.
known_years: dict[tuple[str, int], list[Session]] = {}


def sessions(about: About, first: datetime.date, last: datetime.date) -> list[Session]:
    """The sessions from `first` to `last`, less the dataset's own `closures`."""
    years = range(first.year, last.year + 1)
    if unknown := [year for year in years if (about.calendar, year) not in known_years]:
        _build(about.calendar, unknown[0], unknown[-1])
    found = (session for year in years for session in known_years[about.calendar, year])
    return [day for day in found if first <= day.date <= last and day.date.isoformat() not in about.closures]


def next_session(about: About, after: datetime.date) -> Session:
    first, last = after + datetime.timedelta(days=1), after + LONGEST_CLOSURE
    # Next year only if need be: some calendars end with the holidays announced so far.
    found = sessions(about, first, min(last, first.replace(month=12, day=31))) or sessions(about, first, last)
    if not found:
        raise DataError(f"the calendar {about.calendar} has no session in the weeks after {after}")
    return found[0]


def _build(name: str, first_year: int, last_year: int) -> None:
    import exchange_calendars
    from exchange_calendars.errors import CalendarError

    try:
        # Explicit bounds: the default ones are fixed at import, and a long-lived process would outrun them.
        schedule = exchange_calendars.get_calendar(name, start=f"{first_year}-01-01", end=f"{last_year}-12-31").schedule
    except (CalendarError, ValueError) as error:
        raise DataError(f"the calendar {name!r} cannot be used for {first_year}: {error}") from None
    built: dict[tuple[str, int], list[Session]] = {(name, year): [] for year in range(first_year, last_year + 1)}
    for date, opens, closes in zip(schedule.index, schedule["open"], schedule["close"], strict=True):
        built[name, date.year].append(Session(date.date(), opens.to_pydatetime(), closes.to_pydatetime()))
    known_years.update(built)
