"""Whether a day can be booked yet. Every wait says how to get past it, and ends by itself within a few days."""

from __future__ import annotations

import datetime
from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np

from nextopen.feeds.downloads import FINAL_AFTER
from nextopen.feeds.quality import SuspectBar, suspect_bars
from nextopen.market.calendar import next_session, sessions
from nextopen.market.dataset import Ints
from nextopen.market.market import Market
from nextopen.paper.clock import is_finished

STRAGGLERS = datetime.timedelta(hours=2)  # How long after the close to wait for the last few symbols.
GRACE = datetime.timedelta(hours=48)  # How long after its close to wait for a session that the feed has skipped.
FEWEST_TO_JUDGE = 4  # With fewer assets, a day that is mostly empty may be an ordinary halt.
PATIENCE = 3  # Trading days to wait for a mend to data that the next day has not borne out.


class Wait(Exception):
    """The next day cannot be booked yet. The message says why."""


@dataclass
class FeedNews:
    """What the latest reading of a feed showed, beyond what went into the stored market."""

    unfinished: dict[str, str] = field(default_factory=dict)  # Why each date that was left out is not final.
    gone: set[str] = field(default_factory=set)  # Symbols of which the feed has lost every bar.
    failure: str = ""
    note: str = ""


@dataclass(frozen=True)
class Doubts:
    """Judges the days of one market. `where` names its feed, and `accepted` has the dates that the user vouches for."""

    market: Market
    where: str
    news: FeedNews
    accepted: Collection[str] = ()

    def check_day(self, day: int, now: datetime.datetime) -> None:
        """Raise `Wait` unless the day's bars are reasonably whole."""
        market, date = self.market, self.market.calendar_dates[day]
        if str(date) in self.accepted:
            return
        missing, expected = _missing(market, day, day - 1)
        if _mostly(missing, expected) and _later_days(market, day).count(False) < PATIENCE:
            raise Wait(
                f"{date} is mostly empty in {self.where}: {missing} of {expected} assets have no close. If the "
                f"exchange was shut, add the date to `closures` in dataset.toml; otherwise {_accepting(date)}"
            )
        if missing and not is_finished(market.about, date, now - STRAGGLERS + FINAL_AFTER):
            raise Wait(
                f"{missing} of {expected} assets have no close for {date} in {self.where} yet; {_accepting(date)}"
            )

    def skipped_sessions(self, day: int, now: datetime.datetime) -> list[datetime.date]:
        """The calendar's sessions that the data leaves out just before a day. Raises `Wait` while they may come."""
        market = self.market
        if not day or not _is_daily(market, day):
            return []
        before, date = market.calendar_dates[day - 1 : day + 1]
        skipped = [session for session in sessions(market.about, before, date) if before < session.date < date]
        if skipped and now < (until := skipped[-1].close + GRACE) and str(date) not in self.accepted:
            raise Wait(
                f"{self.where} skips {skipped[-1].date}. It is a closure from {until:%Y-%m-%d %H:%M} UTC, "
                f"or at once if you add it to `closures` in dataset.toml; {_accepting(date)}"
            )
        return [session.date for session in skipped]

    def check_bars(self, day: int, assets: Ints) -> list[SuspectBar]:
        """Raise `Wait` if a bar of these assets is in doubt. Returns the suspect bars that must now be booked."""
        market, date = self.market, self.market.calendar_dates[day]
        suspects, days_since = suspect_bars(market, day, assets), len(market) - 1 - day
        if str(date) in self.accepted:
            return suspects
        # The next day bears out a jump that it keeps. A spike that it undoes is surely wrong, and worth a longer wait.
        waiting = [bar for bar in suspects if days_since < (PATIENCE if bar.kind == "price_spike" else 1)]
        if not days_since:
            waiting += self._lost(day, assets)
        if waiting:
            shown = "; ".join(f"{market.assets.symbol_on(bar.asset, day)}: {bar.detail}" for bar in waiting[:3])
            more = f", and {len(waiting) - 3} more" if len(waiting) > 3 else ""
            until = "the next trading day bears it out" if not days_since else f"{PATIENCE} more trading days have come"
            raise Wait(
                f"{date} looks wrong in {self.where} ({shown}{more}). The account waits until the data is mended or "
                f"{until}; {_accepting(date)}"
            )
        return suspects

    def _lost(self, day: int, assets: Ints) -> list[SuspectBar]:
        """Assets that traded yesterday, and have now left the feed or given their symbol to another."""
        market, found = self.market, []
        daily, names = market.daily, market.assets
        assets = assets[(daily.first[assets] < day) & (day < daily.stop[assets])]
        slots = daily.base[assets] + day
        for asset in assets[np.isnan(daily.close[slots]) & ~np.isnan(daily.close[slots - 1])].tolist():
            symbol = names.symbol_on(asset, day)
            ends = [action for action in market.actions.on.get(day, ()) if action.asset == asset]
            if symbol in self.news.gone and daily.ended[asset] != day:
                found.append(SuspectBar(asset, "gone", "the data has lost all of its bars"))
            elif ends and getattr(ends[-1], "amount", 0) is None and names.by_symbol[symbol][-1].start == day:
                found.append(
                    SuspectBar(asset, "reused", "another company has the symbol, and no terms say what holders get")
                )
        return found

    def expect_more(self, last: datetime.date, now: datetime.datetime) -> None:
        """Raise `Wait` if the feed has a later day that is not final, or lacks a session that is over."""
        market = self.market
        if later := [date for date in self.news.unfinished if date > str(last)]:
            raise Wait(self.news.unfinished[min(later)])
        due = next_session(market.about, last)
        if now >= due.close + FINAL_AFTER and _is_daily(market, len(market) - 1):
            raise Wait(
                f"{self.where} ends on {market.dates[-1]}, and has no bars for {due.date} yet. Update it, or point the "
                "account at other data with `nextopen paper edit NAME --data PATH`"
            )


def was_closure(market: Market, day: int) -> bool:
    """Whether a day has only a few stray bars, as a feed may send for a holiday, and full days follow it."""
    return _mostly(*_missing(market, day, day - 1)) and _later_days(market, day).count(True) >= PATIENCE


def _accepting(date: datetime.date) -> str:
    return f"`nextopen paper run --accept {date}` books it as it is"


def _is_daily(market: Market, day: int) -> bool:
    steps = np.diff(market.epoch_days[max(day - 20, 0) : day + 1])
    return not len(steps) or steps.min() <= 4


def _later_days(market: Market, day: int) -> list[bool]:
    """Whether each of the next few days has most of the assets that traded before this one."""
    return [
        not _mostly(*_missing(market, later, day - 1)) for later in range(day + 1, min(day + 2 * PATIENCE, len(market)))
    ]


def _missing(market: Market, day: int, since: int) -> tuple[int, int]:
    """How many of the universe that had a close on `since` have none on `day`, and how many should have one."""
    if since < 0:
        return 0, 0
    universe, closes = market.universe(since), market.daily.close
    slots = universe.slots[market.assets.ended[universe.assets] > day]
    slots = slots[~np.isnan(closes[slots + since])]
    return int(np.isnan(closes[slots + day]).sum()), len(slots)


def _mostly(missing: int, expected: int) -> bool:
    return expected >= FEWEST_TO_JUDGE and missing > expected / 2
