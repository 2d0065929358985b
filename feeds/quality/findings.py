"""What a check reports, and the part of a market that it looks at."""

from __future__ import annotations

import datetime
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from nextopen.market.assets import NEVER
from nextopen.market.dataset import Bools, Ints
from nextopen.market.events import Action, Delisting, Merger
from nextopen.market.market import Market

Severity = Literal["warning", "note"]


class Case(NamedTuple):
    """One place in the data where a finding applies."""

    date: datetime.date
    symbol: str  # empty where the case is about the whole market
    detail: str


@dataclass(frozen=True)
class Finding:
    """One kind of doubt about the data. A warning could make a replay wrong; a note often has an innocent cause."""

    kind: str
    severity: Severity
    phrase: str  # a few words, to be listed with others in one line
    advice: str  # what it does to a replay, and how to mend it
    count: int
    cases: tuple[Case, ...] = ()  # the first of them, by date

    def __str__(self) -> str:
        return self.phrase


def counted(count: int, one: str, several: str = "") -> str:
    return f"{count:,} {one if count == 1 else several or one + 's'}"


@dataclass(frozen=True)
class Scope:
    """The part of a market that is checked: the days from `first` to `last`.

    With `held_only`, an asset is checked only on the days when an agent could hold it.
    """

    market: Market
    first: int
    last: int
    held_only: bool
    most_cases: int

    @cached_property
    def is_daily(self) -> bool:
        return 2 * int((np.diff(self.market.dates.view(np.int64)) == 1).sum()) >= len(self.market) - 1

    @cached_property
    def _evenings(self) -> tuple[Ints, Ints]:
        assets, starts, stops = self.market.evenings.T
        return np.append(-1, assets * NEVER + starts), np.append(-1, assets * NEVER + stops)

    def investable(self, assets: Ints, evenings: Ints) -> Bools:
        starts, stops = self._evenings
        keys = assets * np.int64(NEVER) + evenings
        return keys < stops[np.searchsorted(starts, keys, "right") - 1]

    def covers(self, assets: Ints, days: Ints) -> Bools:
        """Whether each bar is checked. An asset that left the universe last night counts: it is sold today."""
        if not self.held_only:
            return np.ones(len(assets), bool)
        chosen = self.investable(assets, days - 1) | self.investable(assets, np.maximum(days - 2, 0))
        return chosen & (self.first < days) & (days <= self.last)

    def within(self, slots: Ints) -> Ints:
        return slots[self.covers(*self.market.daily.locate(slots))]

    def universe_sizes(self, evenings: Ints) -> Ints:
        _, starts, stops = self.market.evenings.T
        return count_open(starts, stops, evenings)

    @cached_property
    def asset_days(self) -> int:
        return int(self.universe_sizes(np.arange(self.first, self.last + 1)).sum())

    @cached_property
    def sample_days(self) -> Ints:
        """The last day of each month. That is enough to measure how much of the universe is covered."""
        months = self.market.dates[self.first : self.last + 1].astype("datetime64[M]")
        return self.first + np.flatnonzero(np.append(months[1:] != months[:-1], True))

    def yearly(self, values: np.ndarray) -> dict[datetime.date, float]:
        """Each year's mean of values on the sample days, under its last sample day."""
        dates = self.market.dates[self.sample_days]
        ends = np.flatnonzero(np.append(np.diff(dates.astype("datetime64[Y]")).astype(bool), True))
        means = np.add.reduceat(values, np.append(0, ends[:-1] + 1)) / np.diff(ends, prepend=-1)
        return dict(zip(dates[ends].tolist(), means.tolist(), strict=True))

    def cases(self, slots: Ints, describe: Callable[[int], str]) -> tuple[Case, ...]:
        """The earliest cases. `describe` gets a position in `slots`."""
        assets, days = self.market.daily.locate(slots)
        return tuple(
            Case(self.market.dates[days[at]].item(), self.market.assets.symbol_on(assets[at], days[at]), describe(at))
            for at in np.argsort(days, kind="stable")[: self.most_cases].tolist()
        )

    def finding(self, kind: str, severity: Severity, phrase: str, advice: str, cases: Sequence[Case]) -> Finding:
        """A finding that counts all of these cases, and keeps the first."""
        return Finding(kind, severity, phrase, advice, len(cases), tuple(cases[: self.most_cases]))


def count_open(starts: np.ndarray, stops: np.ndarray, at: np.ndarray) -> Ints:
    """How many of the half-open spans contain each point."""
    return np.searchsorted(np.sort(starts), at, "right") - np.searchsorted(np.sort(stops), at, "right")


def runs(slots: Ints, bounds: Ints) -> tuple[Ints, Ints]:
    """The first slot and the length of each run of consecutive slots within one asset."""
    assets = np.searchsorted(bounds, slots, "right")
    begins = np.flatnonzero((np.diff(slots, prepend=-2) != 1) | (np.diff(assets, prepend=-1) != 0))
    return slots[begins], np.diff(begins, append=len(slots))


def endings(market: Market) -> Iterator[tuple[int, Action]]:
    """Every merger and delisting, with its day."""
    for day in sorted(set(market.assets.ended.tolist())):
        yield from (
            (day, action) for action in market.actions.on.get(day, ()) if isinstance(action, Merger | Delisting)
        )
