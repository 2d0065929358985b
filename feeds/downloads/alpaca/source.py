"""Alpaca's market data."""

from __future__ import annotations

import datetime
import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import Any, ClassVar, Literal

import pandas as pd
import pydantic

from nextopen.feeds.downloads.alpaca.actions import IDENTITY_TYPES, ROUTINE_TYPES, UNBOOKED, ListedAction, read_actions
from nextopen.feeds.downloads.alpaca.companies import FIRST_TRADE, ONE_DAY, Companies
from nextopen.feeds.downloads.alpaca.connection import DATA_ENDPOINT, Refused, alpaca_spelling, connect
from nextopen.feeds.downloads.base import Download, Request, Source
from nextopen.feeds.downloads.frames import joined, typed_table
from nextopen.feeds.downloads.results import FetchError
from nextopen.feeds.downloads.tickers import Tickers
from nextopen.feeds.downloads.web import optional_library
from nextopen.market.dataset import ActionTable, Dataset

US_TICKER = re.compile(r"[A-Z]{1,6}(\.[A-Z]{1,4})?")  # One that Alpaca finds malformed would fail its whole batch.
BATCH = 100  # The symbols in one request.
# Alpaca selects actions by the day on which it processes them. For a dividend that is the pay date.
PROCESSED_BEFORE, PROCESSED_AFTER = datetime.timedelta(days=10), datetime.timedelta(days=180)
BAR_FIELDS = {"o": "open", "h": "high", "l": "low", "c": "close", "v": "volume"}


class Alpaca(Source):
    """US prices as traded, with splits, dividends and their pay dates, spin-offs, mergers and renames."""

    name: ClassVar[str] = "alpaca"

    symbols: Tickers = ()
    start: datetime.date = datetime.date(2016, 1, 1)  # Alpaca has nothing earlier.
    calendar: Literal["XNYS"] = "XNYS"
    feed: Literal["sip", "iex"] = "sip"  # All exchanges, or IEX alone.

    @pydantic.field_validator("symbols")
    @classmethod
    def _in_alpacas_spelling(cls, symbols: tuple[str, ...]) -> tuple[str, ...]:
        if bad := [symbol for symbol in symbols if not US_TICKER.fullmatch(alpaca_spelling(symbol))]:
            raise ValueError(f"{bad[0]!r} is not the ticker of a US share or fund")
        return tuple(dict.fromkeys(map(alpaca_spelling, symbols)))

    def download(self, request: Request) -> Download:
        if not self.symbols:
            raise FetchError("name the symbols to fetch, as in: nextopen data fetch alpaca AAPL MSFT --out prices")
        client = _DataClient(self, request)
        companies = Companies(client.load)
        companies.follow(self.symbols, request.last_bars)
        skipped = {symbol: "Alpaca has no prices" for symbol in self.symbols if not companies.tenures[symbol]}
        wanted = [
            bars[[any(own.start <= date < own.stop for own in companies.tenures[ticker]) for date in bars["date"]]]
            for ticker, bars in client.bars.items()
        ]
        if not wanted:
            return Download(skipped=skipped)
        notes: list[str] = []
        actions = [action._asdict() for action in _bookable(companies, request, notes)]
        bars = typed_table("bars", joined(wanted))
        return Download(Dataset(bars, ActionTable.of(actions)), skipped=skipped, notes=tuple(notes))


def _bookable(companies: Companies, request: Request, notes: list[str]) -> Iterator[ListedAction]:
    """The actions on the days that were downloaded, less any shares that there is no price for."""
    for action in sorted(companies.actions(), key=str):
        date, symbol, kind, other = action.date, action.symbol, action.kind, action.other
        if not companies.has_bar(symbol, datetime.date.min, date - ONE_DAY):
            continue
        if kind == UNBOOKED:
            notes.append(f"The rights that {symbol} gave on {date} are not booked.")
        elif kind == "rename" or not other or companies.has_bar(other, date, date + FIRST_TRADE):
            yield action
        elif date <= request.end < date + FIRST_TRADE:
            notes.append(f"The {kind} of {symbol} on {date} waits for a price of {other}.")
        elif (request.since(other) or date) <= date <= request.end:  # Otherwise an earlier fetch has dealt with it.
            outcome = "so those shares are left out" if kind == "spinoff" else "so it is paid at its last close"
            notes.append(f"Alpaca has no prices for {other}, which holders of {symbol} got on {date}, {outcome}.")
            if kind == "merger":
                yield ListedAction(date, symbol, "delist")


class _DataClient:
    """Downloads tickers in batches, and keeps their bars."""

    def __init__(self, source: Alpaca, request: Request) -> None:
        self.source, self.request = source, request
        self._prices = connect("alpaca.data.historical.stock", "StockHistoricalDataClient", DATA_ENDPOINT)
        self._actions = connect("alpaca.data.historical.corporate_actions", "CorporateActionsClient", DATA_ENDPOINT)
        self._sdk = optional_library("alpaca.data", "alpaca")
        self.bars: dict[str, pd.DataFrame] = {}

    def load(self, tickers: Collection[str]) -> tuple[dict[str, list[datetime.date]], set[ListedAction]]:
        by_start, actions, done = defaultdict(list), set(), 0
        for ticker in filter(US_TICKER.fullmatch, tickers):
            by_start[self.request.since(ticker) or self.source.start].append(ticker)
        for since, own in by_start.items():
            for batch in (own[first : first + BATCH] for first in range(0, len(own), BATCH)):
                try:
                    self.bars |= self._bars_of(batch, since)
                    actions |= self._actions_of(batch, since)
                except (AttributeError, KeyError, TypeError, ValueError, ZeroDivisionError) as error:
                    raise FetchError(f"Alpaca's reply cannot be read ({type(error).__name__}: {error})") from None
                self.request.progress(done := done + len(batch), len(tickers))
        return {ticker: self.bars[ticker]["date"].tolist() for ticker in tickers if ticker in self.bars}, actions

    def _bars_of(self, tickers: list[str], since: datetime.date) -> dict[str, pd.DataFrame]:
        # With `asof="-"` each bar comes under the ticker of its day. With no end, Alpaca stops where the plan allows.
        query = self._sdk.StockBarsRequest(
            symbol_or_symbols=tickers,
            timeframe=self._sdk.TimeFrame.Day,
            start=datetime.datetime.combine(since, datetime.time()),
            adjustment="raw",
            feed=self.source.feed,
            asof="-",
        )
        try:
            reply = self._prices.get_stock_bars(query)
        except Refused as error:
            advice = ". If your plan lacks this feed, add --option feed=iex" * (error.status == 403)
            raise FetchError(f"{error}{advice}") from None
        frames = {ticker: self._frame(ticker, rows) for ticker, rows in reply.items()}
        return {ticker: frame for ticker, frame in frames.items() if len(frame)}

    def _frame(self, ticker: str, rows: list[dict[str, Any]]) -> pd.DataFrame:
        frame = pd.DataFrame(rows, columns=list(BAR_FIELDS), dtype=float).rename(columns=BAR_FIELDS)
        # A bar is stamped at midnight in New York, which is on the same date in UTC.
        frame = frame.assign(date=[datetime.date.fromisoformat(row["t"][:10]) for row in rows], symbol=ticker)
        return frame[(frame["date"] <= self.request.end) & (frame["close"] > 0)]

    def _actions_of(self, tickers: list[str], since: datetime.date) -> set[ListedAction]:
        records: dict[str, Any] = {}
        for types, start in ((ROUTINE_TYPES, since), (IDENTITY_TYPES, self.source.start)):
            query = optional_library("alpaca.data.requests", "alpaca").CorporateActionsRequest(
                symbols=tickers,
                types=types,
                start=start - PROCESSED_BEFORE,
                end=self.request.end + PROCESSED_AFTER,
                limit=None,  # By default the SDK stops after 1,000 without a word.
            )
            records |= self._actions.get_corporate_actions(query)
        return {action for action in read_actions(records) if action.date <= self.request.end}
