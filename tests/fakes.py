"""Yahoo, the SEC, GitHub and the French library, faked where yfinance and httpx would put a request on the wire.

    with FakeServices() as services:
        services.yahoo.add("AAA", {"2024-03-04": 100, "2024-03-05": 51}, splits={"2024-03-05": 2})
        services.yahoo.now = evening("2024-03-05")
        fetch("yahoo", folder, symbols=["AAA"], now=services.yahoo.now)

Inside the block no request of either library leaves the process, and waits take no time.
"""

import datetime
import json
import math
from collections import defaultdict
from contextlib import ExitStack
from dataclasses import dataclass, field
from fractions import Fraction
from tempfile import TemporaryDirectory
from unittest.mock import patch
from urllib.parse import urlsplit
from zoneinfo import ZoneInfo

import curl_cffi.requests
import httpx
import numpy as np
import yfinance

NEW_YORK = ZoneInfo("America/New_York")


def new_york(date, time):
    return datetime.datetime.fromisoformat(f"{date}T{time}").replace(tzinfo=NEW_YORK)


def evening(date):
    return new_york(date, "19:00")


@dataclass
class Stock:
    """What really happened, as traded and by ISO date, and what Yahoo gets wrong about it."""

    bars: dict  # (open, close, volume); a price may be None
    splits: dict = field(default_factory=dict)
    dividends: dict = field(default_factory=dict)
    gains: dict = field(default_factory=dict)  # a fund's capital gains
    running: dict = field(default_factory=dict)  # the price shown while that day's session is open
    times_applied: dict = field(default_factory=dict)  # to earlier prices, for a split: 0 and 2 both happen
    breaks: dict = field(default_factory=dict)  # for such a split, the first date that is right; real ones are days off
    patches: set = field(default_factory=set)  # dates before a break that are right all the same
    listed_as: dict = field(default_factory=dict)  # by date, the fields of a dividend's event that Yahoo has otherwise
    unlisted: set = field(default_factory=set)  # dates whose split or dividend is left out of the events
    zone: str = "America/New_York"
    currency: str = "USD"


class FakeYahoo:
    """Serves `stocks` as they stand at `now`: rescaled for splits, in single precision, today's bar unflagged."""

    def __init__(self):
        self.stocks = {}
        self.recorded = {}  # by symbol, a real reply's `chart.result[0]`, which is served whatever is asked for
        self.now = datetime.datetime.now(datetime.UTC)
        self.failures = []  # for the next chart requests: an HTTP status, "offline", "maintenance" or None
        self.outage = None  # one of the same, for every request; 404 makes every symbol look delisted
        self.asked = []  # (symbol, first date) of each request for a history

    def add(self, symbol, closes, volume=1_000_000, **more):
        """`closes` maps dates to a close, or to (open, close)."""
        pairs = {
            str(date): prices if isinstance(prices, tuple) else (prices, prices) for date, prices in closes.items()
        }
        self.stocks[symbol] = Stock({date: (*pair, volume) for date, pair in pairs.items()}, **more)
        return self.stocks[symbol]

    def add_saved(self, symbol, frame):
        """Serve what `history(auto_adjust=False)` once returned, as if it traded in New York."""
        frame = frame.set_axis([int(new_york(str(date)[:10], "09:30").timestamp()) for date in frame.index])
        frame = frame.sort_index()
        columns = {name: [None if math.isnan(value) else value for value in frame[name]] for name in frame}

        def events(name, terms):
            listed = frame[name][frame[name] > 0].items() if name in frame else ()
            return {stamp: {"date": stamp} | terms(value) for stamp, value in listed}

        quote = {name.lower(): columns[name] for name in ("Open", "High", "Low", "Close", "Volume")}
        self.recorded[symbol] = self._chart(Stock({}), 0, 0) | {
            "timestamp": frame.index.tolist(),
            "indicators": {"quote": [quote], "adjclose": [{"adjclose": columns["Adj Close"]}]},
        }
        self.recorded[symbol]["meta"]["instrumentType"] = "MUTUALFUND" if "Capital Gains" in frame else "EQUITY"
        found = {
            "dividends": events("Dividends", lambda amount: {"amount": amount}),
            "capitalGains": events("Capital Gains", lambda amount: {"amount": amount}),
            "splits": events("Stock Splits", lambda ratio: {"numerator": ratio, "denominator": 1}),
        }
        self.recorded[symbol]["events"] = {kind: own for kind, own in found.items() if own}

    def load(self, dataset):
        """Every symbol of a dataset, with its splits and dividends. Yahoo tells of no other action."""
        bars, actions, prices = dataset.bars, dataset.actions, defaultdict(dict)
        for symbol, date, *pair in zip(bars.symbol.tolist(), bars.date, bars.open, bars.close, strict=True):
            prices[symbol][date] = tuple(None if math.isnan(price) else float(price) for price in pair)
        for symbol, closes in prices.items():
            self.add(symbol, closes)
        for row in range(len(actions.date) if actions else 0):
            stock, date = self.stocks[actions.symbol[row]], str(actions.date[row])
            if actions.kind[row] == "split":
                stock.splits[date] = Fraction(actions.ratio[row])
            elif actions.kind[row] == "dividend":
                stock.dividends[date] = stock.dividends.get(date, 0) + float(actions.amount[row])

    def answer(self, url, params):
        """(status, body)"""
        place = urlsplit(url)
        assert place.hostname.endswith(".yahoo.com"), url
        is_chart = place.path.startswith("/v8/finance/chart/")
        failure = self.outage or (self.failures.pop(0) if is_chart and self.failures else None)
        if failure == "offline":
            raise curl_cffi.requests.exceptions.ConnectionError("Failed to connect")
        if failure == "maintenance":
            return 200, "<html>Will be right back...</html>"
        if failure not in (None, 404):
            return failure, "Too Many Requests" if failure == 429 else "<html>Service Unavailable</html>"
        if place.path.endswith("/getcrumb"):
            return 200, "crumb"
        if place.path.startswith("/v7/"):
            return 200, json.dumps({"quoteResponse": {"result": [], "error": None}})
        if not is_chart:
            return 200, "<html></html>"
        symbol = place.path.rpartition("/")[2]
        if "period1" in params:
            self.asked.append((symbol, str(datetime.datetime.fromtimestamp(params["period1"], NEW_YORK).date())))
        if symbol in self.recorded and not failure:
            return 200, json.dumps({"chart": {"result": [self.recorded[symbol]], "error": None}})
        if failure or symbol not in self.stocks:
            error = {"code": "Not Found", "description": "No data found, symbol may be delisted"}
            return 404, json.dumps({"chart": {"result": None, "error": error}})
        chart = self._chart(self.stocks[symbol], params.get("period1", math.inf), params.get("period2", math.inf))
        return 200, json.dumps({"chart": {"result": [chart], "error": None}})

    def _chart(self, stock, period1, period2):
        def stamp(date, time="09:30"):
            return int(
                datetime.datetime.fromisoformat(f"{date}T{time}").replace(tzinfo=ZoneInfo(stock.zone)).timestamp()
            )

        def shown(dates):
            return [date for date in sorted(dates) if period1 <= stamp(date) <= min(now, period2 - 1)]

        def scale(date):
            factor = 1.0
            for day, ratio in stock.splits.items():
                is_wrong = date < stock.breaks.get(day, day) and date not in stock.patches
                times = (date < day) + (stock.times_applied.get(day, 1) - 1) * is_wrong
                factor *= float(ratio) ** times if stamp(day) <= now else 1
            return factor

        def single(price, date):
            return None if price is None else float(np.float32(price / scale(date)))

        now, quote = self.now.timestamp(), defaultdict(list)
        for date in (dates := shown(stock.bars)):
            opened, closed, volume = stock.bars[date]
            closed = stock.running.get(date, opened) if now < stamp(date, "16:00") else closed
            prices = [price for price in (opened, closed) if price is not None]
            row = {"open": opened, "close": closed, "high": max(prices, default=None), "low": min(prices, default=None)}
            for name, price in row.items():
                quote[name].append(single(price, date))
            quote["volume"].append(round(volume * scale(date)))
        dividends = {date: round(stock.dividends[date] / scale(date), 6) for date in shown(stock.dividends)}
        dividends = {date: amount for date, amount in dividends.items() if date not in stock.unlisted}
        dividends |= {date: stock.listed_as[date]["amount"] for date in shown(stock.listed_as)}
        splits = {date: Fraction(str(stock.splits[date])) for date in shown(stock.splits) if date not in stock.unlisted}

        adjusted, factor, pending = [], 1.0, 0.0
        for date, close in zip(reversed(dates), reversed(quote["close"]), strict=True):
            if close:
                factor, pending = factor * (1 - pending / close), 0.0
            adjusted.insert(0, close and float(np.float32(close * factor)))
            pending += dividends.get(date, 0.0) + stock.gains.get(date, 0.0) / scale(date)  # even if it is in both
        meta = {
            "currency": stock.currency,
            "instrumentType": "ETF" if stock.gains else "EQUITY",
            "exchangeTimezoneName": stock.zone,
        }
        chart = {"meta": meta | {"validRanges": ["1d", "5d", "max"]}, "indicators": {"quote": [{}], "adjclose": [{}]}}
        if dates:
            chart["timestamp"] = [stamp(date) for date in dates]
            chart["indicators"] = {"quote": [quote], "adjclose": [{"adjclose": adjusted}]}
        events = {
            "dividends": {
                stamp(date): {"date": stamp(date), "amount": amount} | stock.listed_as.get(date, {})
                for date, amount in dividends.items()
            },
            "capitalGains": {
                stamp(date): {"date": stamp(date), "amount": stock.gains[date] / scale(date)}
                for date in shown(stock.gains)
            },
            "splits": {
                stamp(date): {"date": stamp(date), "numerator": ratio.numerator, "denominator": ratio.denominator}
                for date, ratio in splits.items()
            },
        }
        if any(events.values()):
            chart["events"] = {kind: found for kind, found in events.items() if found}
        return chart


class FakeServices(ExitStack):
    """`pages` maps an address to bytes, JSON data, an HTTP status, "offline", or a list of those to serve in turn."""

    def __init__(self):
        super().__init__()
        self.yahoo, self.pages = FakeYahoo(), {}
        self.requests = []  # every httpx.Request
        self.waits = []  # seconds

    def __enter__(self):
        def through_curl(session, method, url, params=None, **options):
            response = curl_cffi.requests.Response()
            status, body = self.yahoo.answer(url, params or {})
            response.url, response.status_code, response.content, response.ok = url, status, body.encode(), status < 400
            return response

        # On the classes, so that a session which the libraries make for themselves is caught too.
        assert yfinance.data.requests is curl_cffi.requests
        self.enter_context(patch.object(curl_cffi.requests.Session, "request", through_curl))
        self.enter_context(patch.object(httpx.HTTPTransport, "handle_request", self._page))
        self.enter_context(patch("nextopen.feeds.downloads.web.sleep", self.waits.append))
        yfinance.set_tz_cache_location(self.enter_context(TemporaryDirectory(ignore_cleanup_errors=True)))
        yfinance.cache._TzCacheManager._tz_cache = yfinance.cache._CookieCacheManager._Cookie_cache = None
        yfinance.data.SingletonMeta._instances.clear()
        return self

    def _page(self, request):
        self.requests.append(request)
        page = self.pages.get(str(request.url), 404)
        if isinstance(page, list):
            page = page.pop(0) if len(page) > 1 else page[0]
        if request.url.host.endswith("sec.gov") and "@" not in request.headers["User-Agent"]:
            page = 403
        if page == "offline":
            raise httpx.ConnectError("Name or service not known")
        if isinstance(page, int):
            return httpx.Response(page, text="<html>Sorry</html>")
        return httpx.Response(200, content=page) if isinstance(page, bytes) else httpx.Response(200, json=page)
