"""The settings `deposits` and `holdings`.

A file is read once, and the setting then holds its rows. So a run's settings say all that there is to know: editing or
removing the file changes no account, and a sweep's workers need no copy of it.
"""

from __future__ import annotations

import datetime
import math
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np

Deposits: TypeAlias = str | dict[str, float] | None  # A schedule such as `500/monthly`, or amounts by ISO date.

MAX_ROWS, MAX_AMOUNT = 100_000, 1e15
MONTHS_APART = {"monthly": 1, "quarterly": 3, "yearly": 12}
PERIODS = ("weekly", *MONTHS_APART)
_SCHEDULE = re.compile(r"\s*([-+]?[\d$.,_]+(?:e\+?\d+)?)\s*/\s*([a-z]+)\s*", re.I)
_A_MONDAY = np.datetime64("1970-01-05")


def deposits_from(given: Any) -> Deposits:
    """From a schedule, a file, a frame, or a mapping or Series of amounts by date."""
    if isinstance(given, str) and (match := _SCHEDULE.fullmatch(given)) and not os.path.exists(given):
        period = match[2].lower()
        if period not in PERIODS or not re.fullmatch(r"[^$,]+", match[1]):
            raise ValueError(f"write a plain number, a slash and one of {', '.join(PERIODS)}")
        return f"{_amount(match[1]):.15g}/{period}"
    if isinstance(given, int | float) or (isinstance(given, str) and re.fullmatch(r"[-+]?[\d.]+", given)):
        raise ValueError(f"say how often, as in {given}/monthly, or name a file of dates and amounts")
    return _totals(given, "deposits", lambda date: str(datetime.datetime.fromisoformat(str(date).strip()).date()))


def holdings_from(given: Any) -> dict[str, float] | None:
    """From a file, a frame, or a mapping or Series of quantities by symbol."""
    return _totals(given, "holdings", str)


def _totals(given: Any, setting: str, key_of: Callable[[Any], str]) -> dict[str, float] | None:
    if given is None:
        return None
    if isinstance(given, Mapping) or getattr(given, "ndim", None) == 1:
        rows = list(given.items())
    else:
        from nextopen.feeds.own_money import read_rows  # The readers are slow to load.

        rows = read_rows(given, setting)
    if len(rows) > MAX_ROWS:
        raise ValueError(f"there are {len(rows):,} rows, and the limit is {MAX_ROWS:,}")
    return _summed((key_of(key), _amount(value)) for key, value in rows) or None


def _amount(value: Any) -> float:
    if not isinstance(value, str | int | float | np.number) or not abs(float(value)) <= MAX_AMOUNT:
        raise ValueError(f"{value!r} is not a number between -{MAX_AMOUNT:g} and {MAX_AMOUNT:g}")
    return float(value)


def _summed(rows: Iterable[tuple[str, float]]) -> dict[str, float]:
    """The sum for each key, which does not depend on the order of the rows. Sums of zero are left out."""
    parts = defaultdict(list)
    for key, value in rows:
        parts[key].append(value)
    return {key: total for key in sorted(parts) if (total := math.fsum(parts[key]))}


def dated_deposits(
    deposits: Deposits, first: str, last: str, recorded: Iterable[tuple[str, float]] = ()
) -> dict[str, float]:
    """Amounts by date, in order, for a run from `first` to `last`. `recorded` has those of `paper deposit`.

    A schedule falls on the first calendar day of each period that begins after `first`.
    """
    if isinstance(deposits, str):
        amount, period = deposits.split("/")
        dates = np.arange(np.datetime64(first) + np.timedelta64(1, "D"), np.datetime64(last) + np.timedelta64(1, "D"))
        months = dates.astype("datetime64[M]")
        if period == "weekly":
            begins_period = (dates - _A_MONDAY).astype(int) % 7 == 0
        else:
            begins_period = (dates == months) & (months.astype(int) % MONTHS_APART[period] == 0)
        deposits = dict.fromkeys(dates[begins_period].astype(str).tolist(), float(amount))
    return _summed([*(deposits or {}).items(), *recorded])
