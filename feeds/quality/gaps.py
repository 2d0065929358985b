"""Prices that are missing, frozen or at an end."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from nextopen.feeds.quality.findings import Case, Finding, Scope, count_open, counted, endings, runs
from nextopen.market.calendar import sessions
from nextopen.market.dataset import Bools, Ints
from nextopen.market.events import Delisting
from nextopen.support.errors import DataError

MANY_MISSING = 0.005  # of the universe's days; halts alone stay far below it
LONG_GAP = 20
HALT = 5  # days: a shorter silence at the end of the data may well be over tomorrow
FROZEN_BARS, FROZEN_CLOSES = 5, 10  # days unchanged: a close alone does repeat, say while a cash bid is pending
LONGEST_HOLIDAY = 12  # calendar days between sessions; some exchanges close for ten at the lunar new year


def _silences(scope: Scope) -> tuple[Ints, Ints, Bools]:
    """Each run of days without a close: its first slot, its length, and whether prices stop there unexplained."""
    daily, market = scope.market.daily, scope.market
    assets, days = daily.locate(daily.no_close)
    by_action = (daily.ended[assets] < len(market)) & ~market.assets.abandoned[assets]
    slots, lengths = runs(daily.no_close[~(by_action & (days == daily.ended[assets]))], daily.bounds)
    assets, days = daily.locate(slots)
    keep = scope.covers(assets, days)
    final = (days + lengths == daily.stop[assets]) & ((lengths > HALT) | market.assets.abandoned[assets])
    return slots[keep], lengths[keep], final[keep]


def check_missing(scope: Scope) -> Iterator[Finding]:
    daily = scope.market.daily
    slots, lengths, final = _silences(scope)
    ends, silent = slots[final], lengths[final]
    last_bars = ends - ~np.isin(ends, daily.bounds)  # An asset may never have had a close.
    if len(ends):
        yield Finding(
            "ends_without_action",
            "warning",
            counted(len(ends), "series that ends with no action", "series that end with no action"),
            f"A holding is frozen for {scope.market.rules.stale_days} trading days, then paid out at its last price, "
            "which flatters a failure. Add the `merger`, `delist` or `rename` to `actions`.",
            len(ends),
            scope.cases(last_bars, lambda at: f"last price {daily.last[ends[at]]:.6g}, {silent[at]} days of silence"),
        )
    slots, lengths = slots[~final], lengths[~final]
    if missing := int(lengths.sum()):
        total = scope.asset_days if scope.held_only else int(daily.bounds[-1])
        yield Finding(
            "missing_prices",
            "warning" if missing > MANY_MISSING * total or lengths.max() >= LONG_GAP else "note",
            counted(missing, "missing close"),
            "Holdings keep their last price on those days, which hides risk, and trades wait.",
            missing,
            scope.cases(slots, lambda at: f"no close for {counted(lengths[at], 'day')}"),
        )


def check_missing_opens(scope: Scope) -> Iterator[Finding]:
    daily = scope.market.daily
    if daily.closes_only:
        return
    unopened = np.isnan(daily.open)
    unopened[daily.no_close] = False
    slots = scope.within(np.flatnonzero(unopened))
    if len(slots):
        yield Finding(
            "missing_opens",
            "warning" if len(slots) > MANY_MISSING * scope.asset_days else "note",
            counted(len(slots), "missing open"),
            "Trades in those assets wait for the next open.",
            len(slots),
            scope.cases(slots, lambda at: f"a close of {daily.last[slots[at]]:.6g} and no open"),
        )


def check_frozen(scope: Scope) -> Iterator[Finding]:
    daily = scope.market.daily
    unchanged = np.flatnonzero(daily.returns == 0)
    long_enough = unchanged[FROZEN_BARS - 1 :] - unchanged[: max(len(unchanged) - FROZEN_BARS + 1, 0)] < FROZEN_BARS
    slots, lengths = runs(unchanged[: len(long_enough)][long_enough], daily.bounds)
    lengths += FROZEN_BARS - 1
    opens = daily.open[slots[:, None] + np.arange(FROZEN_BARS)]
    whole_bar = (opens == opens[:, :1]).all(axis=1) & (not daily.closes_only)
    assets, days = daily.locate(slots)
    seen = scope.covers(assets, days) | scope.covers(assets, np.minimum(days + lengths - 1, scope.last))
    keep = (whole_bar | (lengths >= FROZEN_CLOSES)) & seen & (days <= scope.last)
    slots, lengths = slots[keep], lengths[keep]
    if len(slots):
        yield Finding(
            "stale_prices",
            "warning",
            counted(len(slots), "run of stale prices", "runs of stale prices"),
            "The vendor may have filled a halt or a delisting with the last price. A replay trades at it and sees "
            "no risk in it: delete those bars.",
            len(slots),
            scope.cases(slots, lambda at: f"unchanged at {daily.last[slots[at]]:.6g} for {lengths[at]} days"),
        )


def check_days(scope: Scope) -> Iterator[Finding]:
    """Days on which most of the feed is missing, and stretches with no days at all."""
    market, daily = scope.market, scope.market.daily
    days = np.arange(scope.first + 1, scope.last + 1)
    listed = count_open(daily.first, daily.stop, days)
    missing = np.bincount(daily.locate(daily.no_close)[1], minlength=len(market))[days]
    cases = [
        Case(market.dates[days[at]].item(), "", f"{listed[at] - missing[at]} of {listed[at]} assets have a close")
        for at in np.flatnonzero((missing > listed / 2) & (listed >= 3)).tolist()
    ]
    if cases:
        phrase = counted(len(cases), "mostly empty day")
        advice = "Either the feed failed, or a few stray bars turned a holiday into a trading day."
        yield scope.finding("empty_days", "warning", phrase, advice, cases)
    steps = (market.dates[days] - market.dates[days - 1]).astype(int)
    cases = [
        Case(market.dates[days[at]].item(), "", f"the first date for {steps[at]} days")
        for at in np.flatnonzero(steps > LONGEST_HOLIDAY).tolist()
        if scope.is_daily
    ]
    if cases:
        phrase = counted(len(cases), "long gap in the dates", "long gaps in the dates")
        advice = "A replay treats each gap as one night."
        yield scope.finding("date_gaps", "warning", phrase, advice, cases)


def check_calendar(scope: Scope) -> Iterator[Finding]:
    market = scope.market
    dates = {date for date in market.calendar_dates if date.year >= 1953}  # the calendars know no Saturday sessions
    if not scope.is_daily or not dates:
        return
    try:
        expected = {session.date for session in sessions(market.about, min(dates), max(dates))}
    except DataError:
        return  # many calendars reach back only a few decades
    if odd := sorted(dates ^ expected):
        yield Finding(
            "off_calendar",
            "note",
            counted(len(odd), "date that differs", "dates that differ") + f" from the {market.about.calendar} calendar",
            "A replay follows the data's dates. For another exchange, set `calendar` in dataset.toml.",
            len(odd),
            tuple(
                Case(date, "", "bars, but no session" if date in dates else "a session, but no bars")
                for date in odd[: scope.most_cases]
            ),
        )


def check_terms(scope: Scope) -> Iterator[Finding]:
    market, daily = scope.market, scope.market.daily
    unknown = [
        daily.base[action.asset] + day
        for day, action in endings(market)
        if isinstance(action, Delisting) and action.amount is None
    ]
    if len(slots := scope.within(np.array(unknown, np.int64))):
        yield Finding(
            "delisting_without_terms",
            "note",
            counted(len(slots), "delisting without terms", "delistings without terms"),
            "Holders get the last close: about right for a takeover, too much for a failure. Fill in `amount`.",
            len(slots),
            scope.cases(slots, lambda at: f"paid out at {daily.last[slots[at]]:.6g}"),
        )
