"""Dates as people write them."""

from __future__ import annotations

import calendar
import re
import unicodedata
from collections.abc import Callable
from datetime import date, datetime, timedelta
from functools import lru_cache
from zoneinfo import ZoneInfo

import numpy as np

from nextopen.feeds.formats.numbers import MISSING
from nextopen.feeds.options import Options
from nextopen.feeds.rows import Column
from nextopen.market.dataset import NAT, Dates, Origin, Text

FIRST, LAST = np.datetime64("1800-01-01"), np.datetime64("2199-12-31")
_Refusal = Callable[[int, str], Exception]  # The error for a cell, from its place and the cause.
_OPEN_ENDED = {"present", "current", "ongoing", "9999-12-31", "99991231", "12/31/9999", "31/12/9999"}
_MONTHS = re.findall(r"\w+", "january february march april may june july august september october november december")
_MONTH = "(?:" + "|".join(f"{month[:3]}(?:{month[3:]})?" for month in _MONTHS) + "|sept)"
# The three forms are two or three parts (a, b, c) in any order, 20240305 (y, m, d), and SAS's 05mar2024 (sd, sm, sy).
_DATE = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*[.,]? )?"
    rf"(?P<a>\d{{1,4}}|{_MONTH})(?:st|nd|rd|th)?(?:[-/.年]|\.? )"
    rf"(?P<b>\d{{1,4}}|{_MONTH})(?:st|nd|rd|th)?(?:(?:[-/.月]|[.,]? )(?P<c>\d{{1,2}}|\d{{4}})日?)?"
    r"|(?P<y>(?:1[89]|2[01])\d\d)(?P<m>[01]\d)(?P<d>[0-3]\d)?"
    rf"|(?P<sd>\d\d)(?P<sm>{_MONTH})(?P<sy>\d{{4}})"
)
_TIME = re.compile(
    r"(?:t|,? )(\d\d?):(\d\d)(?::\d\d(?:\.\d+)?)? ?([ap]m)? ?(z|utc|gmt|[ecmp][sd]?t)?(?:([-+]\d\d):?(\d\d)?)?$"
)


def _split(cell: str) -> tuple[re.Match[str] | None, re.Match[str] | None]:
    time = _TIME.search(cell)
    return _DATE.fullmatch(cell[: time.start()] if time else cell), time


@lru_cache(4096)
def is_date(cell: str) -> bool:
    """Whether a cell is spelled like a date, which a bare year or a serial number is not."""
    found, _ = _split(cell.strip().lower())
    return bool(found) and not re.fullmatch(r"\s*\d+[. ]\d+\s*", cell)


def _month(word: str) -> int:
    return int(word) if word.isdigit() else 1 + [month[:3] for month in _MONTHS].index(word[:3])


def _day(year: str, month: str, day: str | None) -> datetime:
    number = int(year)
    if len(year) == 2:
        number += 2000 if 2000 + number <= date.today().year + 1 else 1900
    # A month stands for its last day, when its figures are complete.
    return datetime(number, _month(month), int(day) if day else calendar.monthrange(number, _month(month))[1])


def _from_number(cell: str) -> datetime:
    """A year or a spreadsheet's serial number."""
    if len(cell) != 4 and len(cell.partition(".")[0]) != 5:
        raise ValueError(cell)
    return datetime(int(cell), 12, 31) if len(cell) == 4 else datetime(1899, 12, 30) + timedelta(int(float(cell)))


def _from_unix_times(cells: list[str]) -> list[str]:
    """Cells that all count the seconds since 1970, or their thousandths and so on, in ISO form. Others as they are."""
    if not cells or not all(re.fullmatch(r"-?\d{1,19}(\.\d+)?", cell) for cell in cells) or all(map(is_date, cells)):
        return cells
    if all(re.fullmatch(r"(19|20)\d\d[01]\d[0-3]\d[0-2]\d[0-5]\d(\d\d)?", cell) for cell in cells):
        return [cell[:8] for cell in cells]
    counts = np.array(cells, float)
    size, spacing = np.abs(counts).max(), np.diff(np.sort(counts)).min(initial=np.inf) if len(cells) > 1 else 0
    if size < 1e8 and spacing < 72_000 and counts.min() >= 0:  # A day may have only 20 hours between two stamps.
        return cells
    # No date is beyond 8e9 seconds, in the year 2223, so a larger count is in a finer unit.
    unit = 1000 ** sum(size > 8e9 * scale for scale in (1, 1e3, 1e6))
    return [f"{stamp}z".lower() for stamp in (counts // unit).astype(np.int64).astype("datetime64[s]")]


def _moment(cell: str, order: str) -> datetime:
    if "%" in order:
        return datetime.strptime(cell, order)
    found, time = _split(cell)
    if re.fullmatch(r"\d+(\.\d+)?", cell) and not (found and found["y"]):
        return _from_number(cell)
    if not found:
        raise ValueError(cell)
    a, b, c = found["a"], found["b"], found["c"]
    if not a:
        day = _day(*(found.group("y", "m", "d") if found["y"] else found.group("sy", "sm", "sd")))
    elif a.isdigit() and (len(a) == 4 or (order == "year-first" and c)):
        day = _day(a, b, c)
    elif not c:
        day = _day(b if len(b) == 4 else "", a, None)
    else:
        day = _day(c, a, b) if a.isalpha() or (order == "month-first" and b.isdigit()) else _day(c, b, a)
    if not time:
        return day
    hour = int(time[1]) % 12 + 12 * (time[3] == "pm") if time[3] else int(time[1])
    offset = f"{time[5]}:{time[6] or '00'}" if time[5] else "Z" if time[4] in ("z", "utc", "gmt") else ""
    return datetime.fromisoformat(f"{day.date()}T{hour:02}:{time[2]}{offset}")


def _moments(cells: list[str], order: str) -> list[datetime | None]:
    """None for each cell that is no date in this order."""
    moments: list[datetime | None] = []
    for cell in cells:
        try:
            moments.append(_moment(cell, order))
        except (ValueError, OverflowError, OSError, re.error):
            moments.append(None)
    return moments


def _span(moments: list[datetime | None]) -> int:
    days = [moment.toordinal() for moment in moments if moment]
    return max(days) - min(days)


def to_dates(column: Column, header: str, origin: Origin, options: Options) -> Dates:
    """The dates as written, whatever time of day follows them. One order of day and month must fit them all."""
    if not isinstance(column, Text) and column.dtype.kind != "M":
        column = to_text(column)
    days = _parse(column, header, origin, options) if isinstance(column, Text) else column
    numbers = days.view(np.int64)
    if len(days) and (numbers.min() < FIRST.astype(int) or numbers.max() > LAST.astype(int)):
        days = np.where(days == np.datetime64("9999-12-31"), NAT, days)
        if (wild := (days < FIRST) | (days > LAST)).any():
            raise origin.error(wild.argmax(), f"{header} {days[wild.argmax()]} is not between {FIRST} and {LAST}")
    return days


def to_text(column: Column) -> Text:
    """Text from a column that its file stored as numbers: 10107.0 is `10107`."""
    if isinstance(column, Text):
        return column
    values, codes = np.unique(column, return_inverse=True)
    return Text(codes.astype(np.int32), ["" if np.isnan(value) else str(value).removesuffix(".0") for value in values])


def _parse(column: Text, header: str, origin: Origin, options: Options) -> Dates:
    spelled = [" ".join(unicodedata.normalize("NFKC", name).lower().split()) for name in column.names]
    used = np.flatnonzero(np.bincount(column.codes)).tolist()
    codes = [code for code in used if spelled[code] not in MISSING and spelled[code] not in _OPEN_ENDED]
    cells = [spelled[code] for code in codes]
    cells = cells if "%" in (options.dates or "") else _from_unix_times(cells)

    def refusal(place: int, cause: str) -> Exception:
        row = (column.codes == codes[place]).argmax()
        return origin.error(row, f"{header} {column[row][:40]!r} {cause}")

    stamps = _in_zone(_only_reading(cells, options.dates, refusal), options.timezone, refusal)
    days = np.full(len(column.names), NAT)
    days[codes] = np.datetime64("0000-12-31") + np.array([stamp.toordinal() for stamp in stamps], np.int64)
    return days[column.codes]


def _only_reading(cells: list[str], order: str | None, refusal: _Refusal) -> list[datetime]:
    """The cells in the `order` that the user gave or, without one, in the only order that fits them all."""
    orders = [order or "day-first"]
    if not order and any(re.match(r"\D*\d\d?[-/. ]+\d\d?[-/. ]", cell) for cell in cells):
        orders.append("month-first")
    moments, *rivals = sorted((_moments(cells, one) for one in orders), key=lambda moments: moments.count(None))
    for place, cell in enumerate(cells):
        # The option `dates` applies to all files, and some of them may be in ISO form all the same.
        if moments[place] is None and re.match(r"\d{4}-", cell):
            [moments[place]] = _moments([cell], "day-first")
    if None in moments:
        raise refusal(moments.index(None), "is not a date" + (" in the form of the others" if any(moments) else ""))
    for rival in rivals:
        if None not in rival and rival != moments:
            place = next(place for place, moment in enumerate(moments) if moment != rival[place])
            advice = "settle it with --read dates=day-first or dates=month-first"
            raise refusal(place, f"could be day-first or month-first: {advice}")
    if not order and cells and re.match(r"\d\d\W\w+\W\d\d(?!\d)", cells[0]):
        rival = _moments(cells, "year-first")  # The wrong reading of 24-03-05 scatters a file's dates over decades.
        if None not in rival and rival != moments and _span(rival) <= _span(moments):
            advice = "settle it with --read dates=day-first or dates=%y-%m-%d"
            raise refusal(0, f"could begin or end with the year: {advice}")
    return [moment for moment in moments if moment]


def _in_zone(moments: list[datetime], timezone: str | None, refusal: _Refusal) -> list[datetime]:
    """In the exchange's zone if the user named it, and otherwise as written."""
    if timezone:
        zone = ZoneInfo(timezone)
        return [moment.astimezone(zone) if moment.tzinfo else moment for moment in moments]
    if any(moment.tzinfo and moment.hour for moment in moments):
        # Sessions stamped in a distant zone run from Sunday to Thursday, or from Tuesday to Saturday.
        weekdays = [moment.weekday() for moment in moments]
        for weekend, absent in ((calendar.SUNDAY, calendar.FRIDAY), (calendar.SATURDAY, calendar.MONDAY)):
            if weekend in weekdays and absent not in weekdays:
                cause = "falls on a weekend: name the exchange's time zone, as in --read timezone=Asia/Tokyo"
                raise refusal(weekdays.index(weekend), cause)
    return moments
