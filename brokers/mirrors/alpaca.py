"""An Alpaca paper account, through the official SDK."""

from __future__ import annotations

import datetime
from functools import cached_property
from typing import Any
from zoneinfo import ZoneInfo

from nextopen.brokers.mirrors.base import Mirror, OrderRejected, RealAccount, RealOrder
from nextopen.feeds.downloads.alpaca.connection import PAPER_ENDPOINT, Refused, alpaca_spelling, connect

NEW_YORK = ZoneInfo("America/New_York")
# An order for one day gets no more fills once it is `done_for_day` or `calculated`.
CLOSED = ("filled", "canceled", "expired", "rejected", "replaced", "done_for_day", "calculated")
PAGE = 500  # The most orders that one request may ask for.
CUSHION = 1.04  # Alpaca sets up to this much buying power aside for each dollar of a market order.


class AlpacaMirror(Mirror):
    """Sends market orders for the day, which Alpaca queues until the open. It can reach no live account."""

    def __init__(self) -> None:
        self._client = connect("alpaca.trading.client", "TradingClient", PAPER_ENDPOINT)

    def account(self) -> RealAccount:
        # Orders are read first, so that the positions hold the fills of every order that is seen to be closed.
        orders = {order["id"]: order for order in self._client.get("/orders", {"status": "all", "limit": PAGE})}
        if len(orders) == PAGE:
            orders |= {order["id"]: order for order in self._open_orders()}
        positions = {
            position["symbol"]: abs(float(position["qty"])) * (-1 if position["side"] == "short" else 1)
            for position in self._client.get_all_positions()
        }
        account = self._client.get_account()
        buying_power = float(account["buying_power"]) / CUSHION
        return RealAccount(
            account["id"], float(account["equity"]), positions, buying_power, list(map(_read, orders.values()))
        )

    def _open_orders(self) -> list[dict[str, Any]]:
        query: dict[str, object] = {"status": "open", "limit": PAGE}
        found = page = self._client.get("/orders", query)
        while len(page) == PAGE:
            page = self._client.get("/orders", query | {"before_order_id": page[-1]["id"]})
            found = found + page
        return found

    def send(self, id: str, symbol: str, quantity: float) -> RealOrder:
        # The SDK's own request sends the quantity as a float, where the specification wants text.
        order = {
            "client_order_id": id,
            "symbol": alpaca_spelling(symbol),
            "side": "buy" if quantity > 0 else "sell",
            "qty": f"{abs(quantity):.9f}".rstrip("0").rstrip("."),
            "type": "market",
            "time_in_force": "day",
        }
        try:
            return _read(self._client.post("/orders", order))
        except Refused as error:
            raise OrderRejected(error.reason) from None

    def look_up(self, id: str) -> RealOrder | None:
        try:
            return _read(self._client.get_order_by_client_id(id))
        except Refused as error:
            if error.status != 404:
                raise
            return None

    def allows_fractions(self, symbol: str) -> bool:
        return alpaca_spelling(symbol) in self._fractionable

    @cached_property
    def _fractionable(self) -> set[str]:
        """One request for all of them, since there may be only 200 requests a minute."""
        assets = self._client.get("/assets", {"status": "active", "asset_class": "us_equity"})
        return {asset["symbol"] for asset in assets if asset["fractionable"]}


def _read(order: dict[str, Any]) -> RealOrder:
    moment = order.get("filled_at")  # An order that was filled only in part may have none.
    return RealOrder(
        id=order["client_order_id"],
        symbol=order.get("symbol") or "",
        is_open=order["status"] not in CLOSED,
        filled=float(order["filled_qty"]) * (-1 if order.get("side") == "sell" else 1),
        price=float(order["filled_avg_price"]) if order.get("filled_avg_price") else None,
        filled_on=datetime.datetime.fromisoformat(moment).astimezone(NEW_YORK).date() if moment else None,
        detail=order["status"],
    )
