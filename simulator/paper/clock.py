"""When a session is finished, and when a decision is late."""

from __future__ import annotations

import datetime
from collections.abc import Callable

from nextopen.feeds.downloads import FINAL_AFTER
from nextopen.market.calendar import next_session, sessions
from nextopen.market.dataset import About

Clock = Callable[[], datetime.datetime]  # It gives the time, with a zone.


def utc_now() -> datetime.datetime:
    return datetime.datetime.now(datetime.UTC)


def stamp(moment: datetime.datetime) -> str:
    return moment.astimezone(datetime.UTC).isoformat(timespec="seconds")


def close_of(about: About, date: datetime.date) -> datetime.datetime:
    """For a date that the calendar does not know, the moment at which it is over in every time zone."""
    found = sessions(about, date, date)
    return found[0].close if found else _midnight(date) + datetime.timedelta(hours=36)


def is_finished(about: About, date: datetime.date, now: datetime.datetime) -> bool:
    # Days long past need no calendar.
    return now - _midnight(date) > datetime.timedelta(days=2) or now >= close_of(about, date) + FINAL_AFTER


def is_late(about: About, decision_day: datetime.date, now: datetime.datetime) -> bool:
    """Whether the open at which that day's decision fills has passed."""
    return now >= next_session(about, decision_day).open


def _midnight(date: datetime.date) -> datetime.datetime:
    return datetime.datetime.combine(date, datetime.time(), datetime.UTC)
