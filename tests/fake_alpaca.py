"""Alpaca's paper-trading and market-data services, on a loopback port.

    with FakeAlpaca() as alpaca:
        alpaca.prices = {"AAA": 100}
        paper.mirror("a", "alpaca")
        alpaca.trade("2024-03-05", opens={"AAA": 101}, closes={"AAA": 102})

Inside the block the environment points Nextopen at it, and waits take no time. Each trading request and reply is
checked against Alpaca's specification. That of the market data is not kept here, so those replies are checked against
the SDK's models. The block fails at its end if any check did.
"""

import datetime
import json
import os
import re
import threading
import uuid
from collections import defaultdict
from contextlib import ExitStack, suppress
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from unittest.mock import patch
from urllib.parse import parse_qsl, urlsplit
from zoneinfo import ZoneInfo

import alpaca.trading.client  # noqa: F401 (so that each forked worker need not load it)
import tenacity  # noqa: F401
from alpaca.data.models import BarSet
from alpaca.data.models.corporate_actions import CorporateActionsSet
from jsonschema import Draft202012Validator

SPECIFICATION = json.loads((Path(__file__).parent / "fixtures/alpaca/trading-openapi.json").read_text())
KEY, SECRET = "PKFAKEKEYID", "fake-secret-key"
OPEN = ("accepted", "new", "partially_filled")


class Refusal(Exception):
    """An error reply: its status, Alpaca's code and the message."""


def validate(value, schema):
    root = schema | {"components": SPECIFICATION["components"]}
    Draft202012Validator(root, format_checker=Draft202012Validator.FORMAT_CHECKER).validate(value)


def utc(date, time):
    moment = datetime.datetime.fromisoformat(f"{date}T{time}").replace(tzinfo=ZoneInfo("America/New_York"))
    return moment.astimezone(datetime.UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def asset_id(symbol):
    return str(uuid.uuid5(uuid.NAMESPACE_OID, symbol))


class FakeTrading:
    """One paper account, with the rules that Alpaca documents. Orders queue until `trade` is called."""

    def __init__(self, cash=100_000, multiplier=2):
        self.id, self.cash, self.multiplier = str(uuid.uuid4()), float(cash), multiplier
        self.positions = defaultdict(Decimal)
        self.prices = {}  # Every symbol that it knows, at its last close.
        self.whole_only, self.untradable = set(), set()
        self.orders = []  # The oldest first.

    @property
    def equity(self):
        return self.cash + sum(float(shares) * self.prices[symbol] for symbol, shares in self.held().items())

    def held(self):
        return {symbol: float(shares) for symbol, shares in self.positions.items() if shares}

    def queued(self):
        return {order["symbol"]: float(self._signed(order)) for order in self.orders if order["status"] in OPEN}

    def trade(self, date, opens, closes=None, share_filled=lambda order: 1):
        """A session. What is not filled by its close expires."""
        for order in (order for order in self.orders if order["status"] in OPEN):
            symbol, share = order["symbol"], share_filled(order)
            shares = self._signed(order) if share == 1 else Decimal(int(self._signed(order) * Decimal(share)))
            self.positions[symbol] += shares
            self.cash -= float(shares) * opens[symbol]
            order |= {"status": "filled", "filled_at": utc(date, "09:30:01")} if share == 1 else {"status": "expired"}
            order |= {"filled_qty": str(abs(shares)), "filled_avg_price": str(opens[symbol]) if shares else None}
        self.prices = self.prices | (closes or opens)

    def _signed(self, order):
        return Decimal(order["qty"]) * (1 if order["side"] == "buy" else -1)

    def _set_aside(self, order):
        """Open purchases and short sales use buying power at once. Queued sales free none."""
        adds_risk = self._signed(order) * self.positions[order["symbol"]] >= 0
        return 1.03 * float(order["qty"]) * self.prices[order["symbol"]] * adds_risk

    def _buying_power(self):
        gross = sum(abs(shares) * self.prices[symbol] for symbol, shares in self.held().items())
        waiting = sum(self._set_aside(order) for order in self.orders if order["status"] in OPEN)
        return max(self.multiplier * self.equity - gross - waiting, 0)

    def answer_trading(self, method, path, query, body):
        if method == "POST":
            return self.accept(body)
        if path == "/v2/account":
            money = {"equity": self.equity, "cash": self.cash, "buying_power": self._buying_power()}
            return {"id": self.id, "status": "ACTIVE"} | {name: f"{value:.2f}" for name, value in money.items()}
        if path == "/v2/positions":
            return [self._position(symbol) for symbol in self.held()]
        if path == "/v2/assets":
            return [self._asset(symbol) for symbol in self.prices]
        if path == "/v2/orders":
            found = self.orders[::-1]
            if "before_order_id" in query:
                found = found[[order["id"] for order in found].index(query["before_order_id"]) + 1 :]
            found = [order for order in found if query.get("status") == "all" or order["status"] in OPEN]
            return found[: min(query.get("limit", 50), 500)]
        for order in self.orders:
            if order["client_order_id"] == query["client_order_id"]:
                return order
        raise Refusal(404, 40410000, "order not found")

    def accept(self, order):
        symbol, shares, held = order["symbol"], self._signed(order), self.positions[order["symbol"]]
        assert (order["type"], order["time_in_force"]) == ("market", "day")
        if not re.fullmatch(r"\d+(\.\d{1,9})?", order["qty"]) or not shares:
            raise AssertionError(f"a quantity of {order['qty']}")
        if symbol not in self.prices or symbol in self.untradable:
            raise Refusal(422, 42210000, f'asset "{symbol}" is not tradable')
        if shares % 1 and (symbol in self.whole_only or held + shares < 0):
            raise Refusal(403, 40310000, f'asset "{symbol}" is not fractionable, or would be sold short')
        if held * (held + shares) < 0:
            raise Refusal(403, 40310000, "insufficient qty available for order")
        if self.queued().get(symbol, 0) * float(shares) < 0:
            raise Refusal(403, 40310000, "potential wash trade detected")
        if shares > 0 and float(shares) * self.prices[symbol] < 1:
            raise Refusal(403, 40310000, "cost basis must be >= minimal amount of order 1")
        if self._set_aside(order) > self._buying_power():
            raise Refusal(403, 40310000, "insufficient buying power")
        if any(earlier["client_order_id"] == order["client_order_id"] for earlier in self.orders):
            raise Refusal(422, 40010001, "client_order_id must be unique")
        blank = dict.fromkeys(("notional", "filled_at", "filled_avg_price"))
        self.orders.append(order | blank | {"id": str(uuid.uuid4()), "status": "accepted", "filled_qty": "0"})
        return self.orders[-1]

    def _position(self, symbol):
        shares, price = self.positions[symbol], str(self.prices[symbol])
        unused = "cost_basis change_today unrealized_pl unrealized_plpc unrealized_intraday_pl unrealized_intraday_plpc"
        return {
            "symbol": symbol,
            "qty": str(shares),
            "side": "long" if shares > 0 else "short",
            "market_value": str(float(shares) * self.prices[symbol]),
            "asset_id": asset_id(symbol),
            "exchange": "NYSE",
            "asset_class": "us_equity",
            "asset_marginable": True,
            **dict.fromkeys(("avg_entry_price", "current_price", "lastday_price"), price),
            **dict.fromkeys(unused.split(), "0"),
        }

    def _asset(self, symbol):
        """It lacks `easy_to_borrow`, which the specification has retired and the SDK's model requires."""
        fixed = {"class": "us_equity", "exchange": "NYSE", "status": "active", "marginable": True, "shortable": True}
        flags = {"tradable": symbol not in self.untradable, "fractionable": symbol not in self.whole_only}
        return {"id": asset_id(symbol), "symbol": symbol, "name": symbol} | fixed | flags


class FakeMarketData:
    """Bars and actions under the ticker of their day, as they are known on `today`."""

    def __init__(self):
        self.bars = defaultdict(dict)  # For each ticker and date, its open and close.
        self.records = []  # (the type's plural, the record)
        self.today, self.page_size, self.has_sip = "9999", 10_000, True

    def add_bars(self, ticker, closes):
        self.bars[ticker] |= {date: bar if isinstance(bar, tuple) else (bar, bar) for date, bar in closes.items()}

    def add_action(self, kind, date, **fields):
        cusips = {name.replace("symbol", "cusip"): "000000000" for name in fields if name.endswith("symbol")}
        record = {"id": str(uuid.uuid4()), "process_date": fields.get("payable_date", date)} | cusips
        if kind == "cash_dividends":
            record |= {"special": False, "foreign": False}
        if kind == "reverse_splits":
            record |= {"old_cusip": "000000000", "new_cusip": "000000001"}
        if kind.endswith("mergers") or kind == "unit_splits":
            record["effective_date"] = date
        elif kind not in ("name_changes", "redemptions", "worthless_removals"):
            record["ex_date"] = date
        self.records.append((kind, record | fields))

    def answer_data(self, path, query):
        symbols = query["symbols"].split(",")
        if bad := [symbol for symbol in symbols if not re.fullmatch(r"[A-Z.]+", symbol)]:
            raise Refusal(400, 40010001, f"invalid symbol: {bad[0]}")
        if path == "/v2/stocks/bars":
            assert (query["timeframe"], query["adjustment"], query["asof"]) == ("1Day", "raw", "-")
            if query["feed"] == "sip" and not self.has_sip:
                raise Refusal(403, 42210000, "subscription does not permit querying recent SIP data")
            rows = [
                (
                    ticker,
                    {
                        "t": utc(date, "00:00"),
                        "o": o,
                        "h": max(o, c),
                        "l": min(o, c),
                        "c": c,
                        "v": 1e6,
                        "n": 9,
                        "vw": c,
                    },
                )
                for ticker in sorted(symbols)
                for date, (o, c) in sorted(self.bars[ticker].items())
                if query["start"][:10] <= date <= self.today
            ]
            return self._page("bars", rows, query, BarSet)
        assert path == "/v1/corporate-actions" and int(query["limit"]) <= 1000
        rows = [
            (kind, record)
            for kind, record in sorted(self.records, key=lambda row: row[1]["process_date"])
            if kind[:-1] in query["types"].split(",") and query["start"] <= record["process_date"] <= query["end"]
            if any(value in symbols for name, value in record.items() if name.endswith("symbol"))
        ]
        return self._page("corporate_actions", rows, query, CorporateActionsSet)

    def _page(self, name, rows, query, model):
        first, grouped = int(query.get("page_token", 0)), defaultdict(list)
        stop = first + min(int(query["limit"]), self.page_size)
        for key, row in rows[first:stop]:
            grouped[key].append(row)
        model(grouped)
        return {name: grouped, "next_page_token": str(stop) if stop < len(rows) else None}


class FakeAlpaca(FakeTrading, FakeMarketData):
    """Both services behind one port.

    `mishap(method, path)` may return what goes wrong with a request: an HTTP status, "rejected", "late 504" or
    "dropped" (these two after it has taken effect), or a function to call between the effect and the reply.
    """

    def __init__(self, **account):
        FakeTrading.__init__(self, **account)
        FakeMarketData.__init__(self)
        self.mishap = lambda method, path: None
        self.requests, self.waits, self.violations = [], [], []
        self._lock, self._cleanup = threading.Lock(), ExitStack()

    def __enter__(self):
        server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        server.fake, self.url = self, f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        self._cleanup.callback(server.server_close)
        self._cleanup.callback(server.shutdown)
        variables = {"NEXTOPEN_ALPACA_URL": self.url, "APCA_API_KEY_ID": KEY, "APCA_API_SECRET_KEY": SECRET}
        self._cleanup.enter_context(patch.dict(os.environ, variables))
        self._cleanup.enter_context(patch("nextopen.feeds.downloads.web.sleep", self.waits.append))
        return self

    def __exit__(self, *error):
        self._cleanup.close()
        assert not self.violations, self.violations[0]

    def answer(self, method, address, headers, content):
        """The status and the body, or None to hang up."""
        path, query = urlsplit(address).path, dict(parse_qsl(urlsplit(address).query))
        self.requests.append((method, path, query))
        mishap = self.mishap(method, path)
        if isinstance(mishap, int):
            return mishap, "<html>Sorry</html>"
        try:
            if (headers["APCA-API-KEY-ID"], headers["APCA-API-SECRET-KEY"]) != (KEY, SECRET):
                raise Refusal(403, 40310000, "forbidden.")
            if mishap == "rejected":
                raise Refusal(403, 40310000, f"account {KEY} is not authorized to trade this")
            with self._lock:
                reply = 200, json.dumps(self._checked(method, path, query, content and json.loads(content)))
        except Refusal as refusal:
            reply = refusal.args[0], json.dumps({"code": refusal.args[1], "message": refusal.args[2]})
        except Exception as error:
            self.violations.append(error)
            reply = 400, "{}"
        if callable(mishap):
            mishap()
        return (504, "<html>Gateway Timeout</html>") if mishap == "late 504" else None if mishap == "dropped" else reply

    def _checked(self, method, path, query, body):
        if path in ("/v2/stocks/bars", "/v1/corporate-actions"):
            return self.answer_data(path, query)
        operation = SPECIFICATION["paths"][path][method.lower()]
        parameters = {parameter["name"]: parameter for parameter in operation.get("parameters", ())}
        assert all(name in query for name, parameter in parameters.items() if parameter.get("required"))
        for name, text in query.items():
            query[name] = int(text) if parameters[name]["schema"]["type"] == "integer" else text
            validate(query[name], parameters[name]["schema"])
        if body:
            validate(body, operation["requestBody"]["content"]["application/json"]["schema"])
            assert set(body) <= set(SPECIFICATION["components"]["schemas"]["CreateOrderRequest"]["properties"])
        reply = self.answer_trading(method, path, query, body)
        validate(reply, operation["responses"]["200"]["content"]["application/json"]["schema"])
        return reply


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        size = int(self.headers.get("Content-Length", 0))
        content = self.rfile.read(size)  # It is short if the client was killed meanwhile.
        if len(content) == size and (reply := self.server.fake.answer(self.command, self.path, self.headers, content)):
            self.send_response(reply[0])
            self.end_headers()
            self.wfile.write(reply[1].encode())

    do_POST = do_GET

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def log_message(self, *arguments):
        pass
