"""Following companies through Alpaca's tickers.

Bars and actions come under the ticker of their day, and a ticker may have passed from one company to another. So each
ticker's history is cut into tenures, and only those of the companies that were asked for are kept.
"""

from __future__ import annotations

import datetime
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import NamedTuple

from nextopen.feeds.downloads.alpaca.actions import ListedAction

ONE_DAY = datetime.timedelta(days=1)
FIRST_TRADE = datetime.timedelta(days=7)  # Shares that holders receive must trade this soon, or they have no price.
ENDS = ("merger", "delist")

# Downloads some tickers. It returns the dates of each one's bars, in order, and the actions that name any of them.
Loader = Callable[[Collection[str]], tuple[dict[str, list[datetime.date]], set[ListedAction]]]


class Tenure(NamedTuple):
    """The days on which a ticker is wanted, from `start` up to `stop`."""

    ticker: str
    start: datetime.date
    stop: datetime.date


class Companies:
    """The companies behind some tickers, with their other tickers, and the shares that their holders were given."""

    def __init__(self, load: Loader) -> None:
        self._load = load
        self._bar_dates: dict[str, list[datetime.date]] = {}
        self._naming: dict[str, set[ListedAction]] = defaultdict(set)
        self.tenures: dict[str, set[Tenure]] = defaultdict(set)

    def follow(self, tickers: Collection[str], last_stored: Mapping[str, datetime.date]) -> None:
        """A ticker means the company of its last stored bar or, if it is new, of its latest one."""
        self._download(tickers)
        known = {ticker: dates[-1] for ticker, dates in self._bar_dates.items() if dates} | dict(last_stored)
        leads = {(ticker, known[ticker], datetime.date.min) for ticker in tickers if ticker in known}
        while leads:
            self._download({ticker for ticker, _, _ in leads})
            found = {self._tenure(*lead) for lead in leads}
            found = {tenure for tenure in found if tenure not in self.tenures[tenure.ticker]}
            for tenure in found:
                self.tenures[tenure.ticker].add(tenure)
            leads = {lead for tenure in found for lead in self._leads_from(tenure)}

    def _download(self, tickers: Collection[str]) -> None:
        if new := sorted(set(tickers) - set(self._bar_dates)):
            dates, actions = self._load(new)
            self._bar_dates |= {ticker: dates.get(ticker, []) for ticker in new}
            for action in actions:
                for ticker in {action.symbol, action.other or action.symbol}.intersection(new):
                    self._naming[ticker].add(action)

    def _arrivals(self, ticker: str) -> list[ListedAction]:
        return [action for action in self._naming[ticker] if action.kind == "rename" and action.other == ticker]

    def _own_actions(self, ticker: str) -> list[ListedAction]:
        """A company ends on the day after its last bar. Alpaca may date that a day early, or months late."""
        dates, own = self._bar_dates[ticker], []
        for action in (action for action in self._naming[ticker] if action.symbol == ticker):
            is_handed_on = any(arrival.date == action.date for arrival in self._arrivals(ticker))
            if action.kind in ENDS and not is_handed_on and (bars := bisect_right(dates, action.date)):
                action = action._replace(date=dates[bars - 1] + ONE_DAY)
            own.append(action)
        return own

    def _tenure(self, ticker: str, date: datetime.date, earliest: datetime.date) -> Tenure:
        departures = [action for action in self._own_actions(ticker) if action.kind in (*ENDS, "rename")]
        changes = [action.date for action in (*departures, *self._arrivals(ticker))]
        start = max([earliest, *(change for change in changes if change <= date)])
        return Tenure(ticker, start, min([datetime.date.max, *(change for change in changes if change > date)]))

    def _leads_from(self, tenure: Tenure) -> Iterator[tuple[str, datetime.date, datetime.date]]:
        """Each other ticker to follow, a date on which it means the right company, and the first date wanted of it."""
        for arrival in self._arrivals(tenure.ticker):
            if arrival.date == tenure.start:
                yield arrival.symbol, arrival.date - ONE_DAY, datetime.date.min
        for action in self._actions_in(tenure):
            if action.other:
                yield action.other, action.date, action.date

    def _actions_in(self, tenure: Tenure) -> Iterator[ListedAction]:
        for action in self._own_actions(tenure.ticker):
            is_departure = action.kind in (*ENDS, "rename")
            if action.date == tenure.stop if is_departure else tenure.start <= action.date < tenure.stop:
                yield action

    def actions(self) -> set[ListedAction]:
        return {action for own in self.tenures.values() for tenure in own for action in self._actions_in(tenure)}

    def has_bar(self, ticker: str, first: datetime.date, last: datetime.date) -> bool:
        dates = self._bar_dates[ticker]
        return bisect_left(dates, first) < bisect_right(dates, last)
