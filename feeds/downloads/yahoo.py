"""Yahoo Finance, through yfinance."""

from __future__ import annotations

import datetime
import json
import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar, NamedTuple
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd

from nextopen.feeds import read_history
from nextopen.feeds.downloads.base import Download, Request, Source
from nextopen.feeds.downloads.frames import dataset_of, joined, tables_of
from nextopen.feeds.downloads.results import FetchError
from nextopen.feeds.downloads.tickers import Tickers
from nextopen.feeds.downloads.web import RateLimited, Unavailable, optional_library, pause, with_retries
from nextopen.market.dataset import parse_ratio
from nextopen.support.errors import DataError

PACE = 0.2  # The seconds between two symbols. Yahoo publishes no quota.
SUSPICIOUS_RUN = 5  # After this many unknown symbols in a row, we check that Yahoo still knows one that it knew.
HOPELESS_RUN = 50  # If this many are unknown from the start, Yahoo is taken to be down.
# A faulty split or dividend is judged by the bars around it, so this much is downloaded before the first day wanted.
LEAD_IN = datetime.timedelta(days=40)
PRICES = ("Open", "High", "Low", "Close")
HUNDREDTHS = {"GBp": ("GBP", 0.01), "ZAc": ("ZAR", 0.01), "ILA": ("ILS", 0.01)}  # Pence, cents and agorot.
UNKNOWN = "Yahoo has no prices (delisted, renamed or misspelled)"


class Yahoo(Source):
    """Prices as traded, splits and dividends of the symbols named."""

    name: ClassVar[str] = "yahoo"

    symbols: Tickers = ()
    start: datetime.date = datetime.date(2000, 1, 1)

    def download(self, request: Request) -> Download:
        if not self.symbols:
            raise FetchError("name the symbols to fetch, as in: nextopen data fetch yahoo AAPL MSFT --out prices")
        return self.histories(self.symbols, request, {})

    def histories(self, symbols: Sequence[str], request: Request, left: Mapping[str, pd.Timestamp]) -> Download:
        """`left` has the date on which each former member left. A history that begins later is another company's."""
        symbols = [symbol for symbol in symbols if symbol not in request.ended]
        symbols.sort(key=lambda symbol: symbol not in request.last_bars)  # The stored ones set the currency.
        found: dict[str, _History] = {}
        skipped: dict[str, str] = {}
        with _errors_raised() as yfinance:
            client, unknown = _YahooClient(yfinance, self.calendar, request.now), 0
            for done, symbol in enumerate(symbols, 1):
                try:
                    history = client.as_traded(symbol, request.since(symbol) or self.start)
                    if symbol in left and history.bars["date"].min() >= left[symbol]:
                        raise _Skip("the symbol has passed to another company")
                    found[symbol], unknown = history, 0
                except _Skip as reason:
                    skipped[symbol], unknown = str(reason), unknown + 1
                if found and unknown and (unknown % SUSPICIOUS_RUN == 0 or done == len(symbols)):
                    client.confirm_up(known := next(reversed(found)), request.since(known) or self.start)
                if not found and unknown == HOPELESS_RUN:
                    raise FetchError(f"Yahoo has nothing for the first {unknown} symbols. Try again later")
                request.progress(done, len(symbols))
        if not found:
            return Download(skipped=skipped)
        tables = {name: joined(getattr(own, name) for own in found.values()) for name in ("bars", "actions")}
        mended = [symbol for symbol, history in found.items() if history.is_mended and symbol not in request.last_bars]
        note = f"Yahoo's prices, splits or dividends contradicted each other, and were mended: {', '.join(mended)}."
        return Download(dataset_of(tables), skipped=skipped, notes=(note,) * bool(mended))


class _History(NamedTuple):
    """One symbol's prices as traded, and its actions."""

    bars: pd.DataFrame
    actions: pd.DataFrame
    is_mended: bool


class _Skip(Exception):
    """One symbol cannot be had, for the reason given."""


@contextmanager
def _errors_raised() -> Iterator[Any]:
    """By default yfinance logs a failure and returns no rows, so that an outage looks like a delisting."""
    yfinance, logger = optional_library("yfinance"), logging.getLogger("yfinance")
    before = yfinance.config.debug.hide_exceptions, logger.disabled
    yfinance.config.debug.hide_exceptions, logger.disabled = False, True
    try:
        yield yfinance
    finally:
        yfinance.config.debug.hide_exceptions, logger.disabled = before


class _YahooClient:
    """Asks yfinance for one symbol at a time, and skips those of another exchange or currency."""

    def __init__(self, yfinance: Any, calendar: str, now: datetime.datetime) -> None:
        import exchange_calendars

        self.yfinance, self.calendar, self.now = yfinance, calendar, now
        self.zone = exchange_calendars.get_calendar(calendar).tz
        self.currency = "USD" if calendar == "XNYS" else ""  # On other exchanges, the first symbol sets it.
        self._rates: dict[str, tuple[datetime.date, pd.Series]] = {}  # The closes of each currency pair, from a date.

    def as_traded(self, symbol: str, since: datetime.date) -> _History:
        frame, about, paid_in = with_retries(lambda: self._history(symbol, since - LEAD_IN), "Yahoo")
        zone, currency = about["exchangeTimezoneName"], about["currency"]
        hours_apart = abs(_offset(self.now, ZoneInfo(zone)) - _offset(self.now, self.zone))
        if hours_apart > 1:
            raise _Skip(f"it trades in {zone}, not by the {self.calendar} calendar; --calendar names another")
        self.currency = self.currency or currency
        if currency and currency != self.currency:
            raise _Skip(
                f"it is quoted in {currency}, and this dataset in {self.currency}; --calendar names an exchange"
            )
        rates = {date: self._exchange_rate(foreign, currency or foreign, date) for date, foreign in paid_in.items()}
        frame["Dividends"] *= [rates.get(date, 1.0) for date in frame.index]
        return _reconciled(frame, symbol, since)

    def _exchange_rate(self, given: str, wanted: str, date: pd.Timestamp) -> float:
        """What one unit of a currency was worth in another, at the last close before a date."""
        (given, given_unit), (wanted, wanted_unit) = (HUNDREDTHS.get(name, (name, 1)) for name in (given, wanted))
        if given == wanted:
            return given_unit / wanted_unit
        pair, since = f"{given}{wanted}=X", date.date() - LEAD_IN
        if pair not in self._rates or self._rates[pair][0] > since:
            try:
                self._rates[pair] = since, with_retries(lambda: self._history(pair, since), "Yahoo")[0]["Close"]
            except _Skip:
                self._rates[pair] = since, pd.Series(index=pd.DatetimeIndex([]), dtype=float)
        closes = self._rates[pair][1]
        if (closes := closes[(closes > 0) & (closes.index < date) & (closes.index >= date - LEAD_IN)]).empty:
            raise _Skip(f"its dividend of {date.date()} is in {given}, and Yahoo has no rate {pair} for that day")
        return float(closes.iloc[-1]) * given_unit / wanted_unit

    def confirm_up(self, known: str, start: datetime.date) -> None:
        try:
            self.as_traded(known, start)
        except _Skip:
            raise FetchError(f"Yahoo has stopped answering, even for {known}. Try again later") from None

    def _history(self, symbol: str, start: datetime.date) -> tuple[pd.DataFrame, Any, dict[pd.Timestamp, str]]:
        """The frame, Yahoo's description of the symbol, and the currency of each dividend that names one."""
        errors = self.yfinance.exceptions
        pause(PACE)
        self.yfinance.data.YfData().cache_get.cache_clear()  # This cache would repeat an error for ever.
        # Today is asked for even if it is unfinished, because a split of this morning has rescaled all earlier rows.
        end = max(self.now, datetime.datetime.now(datetime.UTC)).date() + datetime.timedelta(days=2)
        try:
            ticker = self.yfinance.Ticker(re.sub(r"\.([ABC])$", r"-\1", symbol))  # Yahoo writes BRK.B as BRK-B.
            frame = ticker.history(start=str(start), end=str(end), auto_adjust=False, actions=True, timeout=30)
            # The frame lacks the currencies, and the public way to get them would download the history again.
            dividends = getattr(ticker._price_history, "_dividends", None)
            named: Any = dividends["currency"].dropna().items() if isinstance(dividends, pd.DataFrame) else ()
            paid_in = {pd.Timestamp(moment.date()): name for moment, name in named if name}
            dates = pd.DatetimeIndex(frame.index).tz_localize(None).as_unit("s").rename("Date")
            return frame.set_axis(dates), ticker.history_metadata, paid_in
        except errors.YFRateLimitError:
            raise RateLimited("is limiting requests") from None
        except errors.YFTickerMissingError:
            raise _Skip(UNKNOWN) from None
        except (OSError, json.JSONDecodeError, errors.YFDataException) as error:
            raise Unavailable(f"gives no usable answer ({type(error).__name__}: {error})") from None
        except Exception as error:  # yfinance raises many kinds of error for an odd reply about one symbol.
            raise _Skip(f"yfinance cannot read the reply ({type(error).__name__}: {error})") from None


def _reconciled(frame: pd.DataFrame, symbol: str, since: datetime.date) -> _History:
    """The reconciler undoes Yahoo's rescaling for splits, and mends what Yahoo got wrong."""
    # Yahoo writes 0 for a price that it lacks. A bar with no close is left until it has one.
    frame = frame.assign(**{name: frame[name].where((frame[name] > 0) & (frame["Close"] > 0)) for name in PRICES})
    if frame["Close"].loc[pd.Timestamp(since) :].isna().all():
        raise _Skip(UNKNOWN)
    try:
        tables = tables_of(read_history(frame, symbol))
    except DataError as error:
        cause = re.sub(r"^.*?, row \d+: |: [^:]*$", "", str(error).partition("\n")[0])  # Neither helps with a download.
        raise _Skip(f"Yahoo contradicts itself ({cause}); a later --start may get past that") from None
    bars, actions = (tables[name][tables[name]["date"] >= pd.Timestamp(since)] for name in ("bars", "actions"))
    bars = bars.assign(
        volume=bars["volume"].round(), **{name: _in_cents(bars[name]) for name in map(str.lower, PRICES)}
    )
    actions = actions.assign(amount=[float(f"{amount:.6g}") for amount in actions["amount"]])
    return _History(bars, actions, _is_mended(frame, bars, actions))


def _is_mended(frame: pd.DataFrame, bars: pd.DataFrame, actions: pd.DataFrame) -> bool:
    """Whether any day's total return differs from what Yahoo's own closes and dividends give."""
    closes, listed = bars.set_index("date")["close"], frame.reindex(bars["date"])
    cash, shares = pd.Series(0.0, closes.index), pd.Series(1.0, closes.index)
    cash.update(actions.groupby("date")["amount"].sum())
    for date, ratio in actions[actions["kind"] == "split"][["date", "ratio"]].to_numpy():
        shares[shares.index == date] = float(parse_ratio(ratio) or 1)
    booked = (closes + cash) * shares / closes.shift()
    as_listed = (listed["Close"] + listed["Dividends"]) / listed["Close"].shift()
    return bool(((booked / as_listed - 1).abs() > 1e-4)[listed.get("Capital Gains", cash * 0) == 0].any())


def _offset(moment: datetime.datetime, zone: datetime.tzinfo) -> float:
    return (moment.astimezone(zone).utcoffset() or datetime.timedelta()).total_seconds() / 3600


def _in_cents(prices: pd.Series) -> pd.Series:
    """Yahoo keeps single precision: 499.2300109 was 499.23, and should be so before a split and after it."""
    cents = prices.round(2)
    return cents.where(np.isclose(prices, cents, rtol=2e-7, atol=0), prices)
