"""An account's data source, and the judgement of whether its next day can be booked."""

from __future__ import annotations

import datetime
import json
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from nextopen.feeds.downloads import FINAL_AFTER, refresh
from nextopen.inputs import EMBEDDED, dataset_for
from nextopen.market.calendar import LONGEST_CLOSURE, next_session, sessions
from nextopen.market.dataset import Dataset
from nextopen.market.market import Market, MarketRules
from nextopen.paper.clock import close_of, is_finished
from nextopen.support.errors import NextopenError

STRAGGLERS = datetime.timedelta(hours=2)  # after the close, to wait for the last few symbols
GRACE = datetime.timedelta(hours=48)  # after the close, to wait for a session that the feed has skipped
FEWEST_TO_JUDGE = 4  # with fewer assets, a day that is mostly empty may be an ordinary halt
FULL_DAYS_AFTER = 3  # a mostly empty day followed by this many full ones was a closure


class Wait(Exception):
    """The next day cannot be booked yet. The message says why."""


class Closed(Exception):
    """The exchange turns out to have been closed on this date, for all that the feed sent a few rows."""

    def __init__(self, date: str) -> None:
        super().__init__(f"{date} is mostly empty")
        self.date = date


def source_of(data: Any, read: Mapping[str, Any] | None) -> str:
    """How to find the data again, from any folder."""
    given = list(data) if isinstance(data, list | tuple) else [data]
    if not all(isinstance(item, str | Path) for item in given):
        raise NextopenError("a paper account reads its data anew each day, so it needs a folder or file, not frames")
    paths = [item if item == EMBEDDED and not Path(item).exists() else str(Path(item).absolute()) for item in given]
    return json.dumps({"paths": paths, "read": dict(read or {})}, sort_keys=True, default=str)


class Feed:
    """Read once for all the accounts on one source."""

    def __init__(self, source: str) -> None:
        described = json.loads(source)
        self._paths: list[str] = described["paths"]
        self._read = described["read"]
        self._markets: dict[tuple[MarketRules, tuple[str, ...]], Market] = {}

    def refresh(self, now: datetime.datetime) -> str:
        """Repeat the download, if that is where the data came from. Returns what it had to leave out."""
        results = [refresh(path, now) for path in self._paths if Path(path).is_dir()]
        skipped = [f"{symbol}: {why}" for result in results if result for symbol, why in result.skipped.items()]
        return f"the download left out {len(skipped)}, such as {'; '.join(skipped[:3])}" if skipped else ""

    @cached_property
    def _dataset(self) -> Dataset:
        # Looked at first: a file that is replaced while it is read must not vouch for the old content.
        files = [file for path in map(Path, self._paths) for file in (path, *path.rglob("*")) if file.is_file()]
        prices = [file for file in files if file.name.lower().startswith("bars.")] or files
        self._written = max((file.stat().st_mtime for file in prices), default=float("inf"))
        return dataset_for(self._paths[0] if len(self._paths) == 1 else self._paths, self._read)

    def market(self, rules: MarketRules, closures: tuple[str, ...] = ()) -> Market:
        if (rules, closures) not in self._markets:
            about = replace(self._dataset.about, closures=(*self._dataset.about.closures, *closures))
            self._markets[rules, closures] = Market(replace(self._dataset, about=about), rules)
        return self._markets[rules, closures]

    def vet(self, market: Market, day: int, now: datetime.datetime, accepted: Collection[str] = ()) -> None:
        """Raise `Wait` or `Closed` unless this day's bars are final and reasonably whole."""
        about, date = market.about, market.calendar_dates[day]
        if not is_finished(about, date, now):
            raise Wait(f"the bar of {date} is not final until {close_of(about, date) + FINAL_AFTER:%Y-%m-%d %H:%M} UTC")
        if str(date) in accepted:
            return
        written = datetime.datetime.fromtimestamp(min(self._written, now.timestamp()), datetime.UTC)
        believable = written.date() >= date - datetime.timedelta(days=1)  # some tools date every file 1970
        if believable and not is_finished(about, date, written + FINAL_AFTER):
            raise Wait(f"the data was last written at {written:%Y-%m-%d %H:%M} UTC, before the close of {date}")
        missing, expected = _missing(market, day, day - 1)
        if _mostly(missing, expected):
            later = range(day + 1, min(day + LONGEST_CLOSURE.days, len(market)))
            full = [not _mostly(*_missing(market, other, day - 1)) for other in later]
            if sum(full) >= FULL_DAYS_AFTER:
                raise Closed(str(date))
            raise Wait(
                f"{date} is mostly empty: {missing} of {expected} assets have no close. If that is right, "
                f"`paper run --accept {date}` books it; if the exchange was shut, add it to `closures` in dataset.toml"
            )
        if missing and not is_finished(about, date, now - STRAGGLERS + FINAL_AFTER):
            raise Wait(f"{missing} of {expected} assets have no close for {date} yet")


def skipped_sessions(market: Market, day: int, now: datetime.datetime) -> list[datetime.date]:
    """The calendar's sessions that the data leaves out just before a day. Raises `Wait` while they may still come."""
    if not _is_daily(market, day):
        return []
    before, date = market.calendar_dates[day - 1 : day + 1]
    skipped = [session for session in sessions(market.about, before, date) if before < session.date < date]
    if skipped and now < (until := skipped[-1].close + GRACE):
        raise Wait(
            f"the data skips {skipped[-1].date}. It will count as a closure from {until:%Y-%m-%d %H:%M} UTC, "
            "or at once if you add it to `closures` in dataset.toml"
        )
    return [session.date for session in skipped]


def expect_more(market: Market, last: datetime.date, now: datetime.datetime) -> None:
    """Raise `Wait` if the exchange has finished a session since the data's last day."""
    due = next_session(market.about, last)
    if now >= due.close + FINAL_AFTER and _is_daily(market, len(market) - 1):
        raise Wait(f"the data ends on {market.dates[-1]}, and has no bars for {due.date} yet")


def _is_daily(market: Market, day: int) -> bool:
    steps = np.diff(market.epoch_days[max(day - 20, 0) : day + 1])
    return not len(steps) or steps.min() <= 4


def _missing(market: Market, day: int, since: int) -> tuple[int, int]:
    """How many of the universe that had a close on `since` have none on `day`, and how many should have one."""
    if since < 0:
        return 0, 0
    universe, daily = market.universe(since), market.daily
    slots = universe.slots[market.assets.ended[universe.assets] > day]
    slots = slots[~np.isin(slots + since, daily.no_close)]
    return int(np.isin(slots + day, daily.no_close).sum()), len(slots)


def _mostly(missing: int, expected: int) -> bool:
    return expected >= FEWEST_TO_JUDGE and missing > expected / 2
