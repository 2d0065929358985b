"""Yahoo Finance, through yfinance."""

from __future__ import annotations

import datetime
import json
import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd

from nextopen.feeds import read_dataset
from nextopen.feeds.downloads.base import Download, Request, Source
from nextopen.feeds.downloads.frames import Tables, dataset_of, frame_of, joined
from nextopen.feeds.downloads.results import FetchError
from nextopen.feeds.downloads.tickers import Tickers
from nextopen.feeds.downloads.web import RateLimited, Unavailable, optional_library, pause, with_retries
from nextopen.feeds.reconcile.adjust import later_splits, ratio_text
from nextopen.market.dataset import ActionTable
from nextopen.support.errors import DataError

PACE = 0.2  # The seconds between two symbols. Yahoo publishes no quota.
SUSPICIOUS_RUN = 5  # After this many unknown symbols in a row, we check that Yahoo still knows one that it knew.
HOPELESS_RUN = 50  # If this many are unknown from the start, Yahoo is taken to be down.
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
        found: dict[str, Tables] = {}
        skipped: dict[str, str] = {}
        with _errors_raised() as yfinance:
            client, unknown = _YahooClient(yfinance, self.calendar, request.now), 0
            for done, symbol in enumerate(symbols, 1):
                try:
                    tables = client.as_traded(symbol, request.since(symbol) or self.start)
                    if symbol in left and tables["bars"]["date"].min() >= left[symbol]:
                        raise _Skip("the symbol has passed to another company")
                    found[symbol], unknown = tables, 0
                except _Skip as reason:
                    skipped[symbol], unknown = str(reason), unknown + 1
                if found and unknown and (unknown % SUSPICIOUS_RUN == 0 or done == len(symbols)):
                    client.confirm_up(known := next(reversed(found)), request.since(known) or self.start)
                if not found and unknown == HOPELESS_RUN:
                    raise FetchError(f"Yahoo has nothing for the first {unknown} symbols. Try again later")
                request.progress(done, len(symbols))
        if not found:
            return Download(skipped=skipped)
        tables = {name: joined(own[name] for own in found.values()) for name in ("bars", "actions")}
        return Download(dataset_of(tables), skipped=skipped)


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

    def as_traded(self, symbol: str, start: datetime.date) -> Tables:
        frame, about = with_retries(lambda: self._history(symbol, start), "Yahoo")
        zone, currency = about["exchangeTimezoneName"], about["currency"]
        hours_apart = abs(_offset(self.now, ZoneInfo(zone)) - _offset(self.now, self.zone))
        if hours_apart > 1:
            raise _Skip(f"it trades in {zone}, not by the {self.calendar} calendar; --calendar names another")
        self.currency = self.currency or currency
        if currency and currency != self.currency:
            raise _Skip(
                f"it is quoted in {currency}, and this dataset in {self.currency}; --calendar names an exchange"
            )
        return _as_traded(frame, symbol)

    def confirm_up(self, known: str, start: datetime.date) -> None:
        try:
            self.as_traded(known, start)
        except _Skip:
            raise FetchError(f"Yahoo has stopped answering, even for {known}. Try again later") from None

    def _history(self, symbol: str, start: datetime.date) -> tuple[Any, Any]:
        errors = self.yfinance.exceptions
        pause(PACE)
        self.yfinance.data.YfData().cache_get.cache_clear()  # This cache would repeat an error for ever.
        # Today is asked for even if it is unfinished, because a split of this morning has rescaled all earlier rows.
        end = max(self.now, datetime.datetime.now(datetime.UTC)).date() + datetime.timedelta(days=2)
        try:
            ticker = self.yfinance.Ticker(re.sub(r"\.([ABC])$", r"-\1", symbol))  # Yahoo writes BRK.B as BRK-B.
            frame = ticker.history(start=str(start), end=str(end), auto_adjust=False, actions=True, timeout=30)
            return frame, ticker.history_metadata
        except errors.YFRateLimitError:
            raise RateLimited("is limiting requests") from None
        except errors.YFTickerMissingError:
            raise _Skip(UNKNOWN) from None
        except (OSError, json.JSONDecodeError, errors.YFDataException) as error:
            raise Unavailable(f"gives no usable answer ({type(error).__name__}: {error})") from None
        except Exception as error:  # yfinance raises many kinds of error for an odd reply about one symbol.
            raise _Skip(f"yfinance cannot read the reply ({type(error).__name__}: {error})") from None


def _as_traded(frame: pd.DataFrame, symbol: str) -> Tables:
    """Undo Yahoo's rescaling for splits. `Adj Close` is left out: actions guessed from it could not be taken back."""
    frame = frame.set_axis(pd.DatetimeIndex(frame.index).tz_localize(None).as_unit("s").rename("Date"))
    prices, splits = frame[["Open", "High", "Low", "Close"]], frame["Stock Splits"]
    prices = prices.where(prices > 0)  # Yahoo writes 0 for some that it lacks
    if prices["Close"].isna().all():
        raise _Skip(UNKNOWN)
    # From the closes, the reader notices a split that Yahoo lists but did not apply, or applied twice. One on a day
    # without a close, such as this morning's, has to be taken on trust.
    listed, on_trust = later_splits(splits.to_numpy()), splits.where(prices["Close"].isna(), 0.0)
    closes = (prices["Close"] * later_splits(on_trust.to_numpy())).to_frame().join(splits - on_trust).dropna()
    try:
        traded = frame_of(read_dataset(closes, symbol=symbol).bars).set_index("date")["close"]
    except DataError as error:
        cause = str(error).split(": ")[1]
        raise _Skip(f"Yahoo contradicts itself ({cause}); a later --start may get past that") from None
    factor = listed * (traded.reindex(frame.index) / prices["Close"] / listed).bfill().fillna(1.0)
    bars = prices.mul(factor, axis=0).apply(_in_cents).assign(Volume=(frame["Volume"] / factor).round(), symbol=symbol)

    # Yahoo adds a fund's capital gains to the dividend of that day, or else lists them beside it.
    dividends, gains = frame["Dividends"], frame.get("Capital Gains", 0.0)
    paid = dividends.where(dividends >= gains, dividends + gains) * factor
    terms: list[tuple[Any, dict[str, Any]]] = [
        *((date, {"kind": "split", "ratio": ratio_text(ratio)}) for date, ratio in splits[splits > 0].items()),
        *((date, {"kind": "dividend", "amount": float(f"{cash:.6g}")}) for date, cash in paid[paid > 0].items()),
    ]
    actions = ActionTable.of([{"date": date.date(), "symbol": symbol} | action for date, action in terms])
    return {"bars": bars.dropna(subset="Close").reset_index().rename(columns=str.lower), "actions": frame_of(actions)}


def _offset(moment: datetime.datetime, zone: datetime.tzinfo) -> float:
    return (moment.astimezone(zone).utcoffset() or datetime.timedelta()).total_seconds() / 3600


def _in_cents(prices: pd.Series) -> pd.Series:
    """Yahoo keeps single precision: 499.2300109 was 499.23, and should be so before a split and after it."""
    cents = prices.round(2)
    return cents.where(np.isclose(prices, cents, rtol=2e-7, atol=0), prices)
