"""The exchange's calendar, for the days beyond a dataset's last."""

from __future__ import annotations

import datetime
from typing import Any, NamedTuple

from nextopen.market.dataset import About
from nextopen.market.errors import DataError

LONGEST_CLOSURE = datetime.timedelta(days=45)


class Session(NamedTuple):
    date: datetime.date
    open: datetime.datetime  # in UTC
    close: datetime.datetime


_calendars: dict[tuple[str, int, int], list[Session]] = {}


def sessions(about: About, first: datetime.date, last: datetime.date) -> list[Session]:
    """The sessions from `first` to `last`, less the dataset's own `closures`."""
    key = about.calendar, first.year, last.year
    if key not in _calendars:
        schedule = _build(*key).schedule
        _calendars[key] = [
            Session(date.date(), opens.to_pydatetime(), closes.to_pydatetime())
            for date, opens, closes in zip(schedule.index, schedule["open"], schedule["close"], strict=True)
        ]
    return [day for day in _calendars[key] if first <= day.date <= last and day.date.isoformat() not in about.closures]


def next_session(about: About, after: datetime.date) -> Session:
    found = sessions(about, after + datetime.timedelta(days=1), after + LONGEST_CLOSURE)
    if not found:
        raise DataError(f"the calendar {about.calendar} has no session in the weeks after {after}")
    return found[0]


def _build(name: str, first_year: int, last_year: int) -> Any:
    import exchange_calendars
    from exchange_calendars.errors import CalendarError

    try:
        # Explicit bounds: the default ones are fixed at import, and a long-lived process would outrun them.
        return exchange_calendars.get_calendar(name, start=f"{first_year}-01-01", end=f"{last_year}-12-31")
    except (CalendarError, ValueError) as error:
        raise DataError(f"the calendar {name!r} cannot be used for {first_year}: {error}") from None
