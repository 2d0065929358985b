"""The trades in a broker's export of an account's history."""

from __future__ import annotations

import datetime
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nextopen.feeds.formats.dates import to_dates, to_text
from nextopen.feeds.formats.numbers import is_number, to_numbers
from nextopen.feeds.formats.sheet import Sheet
from nextopen.feeds.names import named_columns, plain
from nextopen.feeds.opening import SourceReader
from nextopen.feeds.options import Options
from nextopen.feeds.rows import Rows, respell, trimmed
from nextopen.feeds.sources import Sources
from nextopen.market.dataset import Bools, Floats, Text
from nextopen.support.errors import DataError

# The plain headers of each column, in order of preference. All the columns of fees add up.
HEADERS = {
    "date": "tradedate filledat filledtime executiontime exectime transactiontime date datetime activitydate rundate "
    "transactiondate time timestamp",
    "symbol": "symbol ticker instrument tickersymbol stock security",
    "quantity": "filledqty filledquantity filled quantity qty shares noofshares units",
    "price": "filledavgprice avgprice averageprice fillprice tradeprice tprice executionprice price priceshare "
    "pricepershare shareprice unitprice",
    "side": "side buysell action transcode transactiontype activitytype activity type description",
    "status": "status orderstatus",
    "fee": "fee fees commission commissions commissionsandfees feescomm commfee ibcommission regfee secfee",
}
NEEDED = ("date", "symbol", "quantity", "price")
_OPENING_WORDS = r"(?i)\s*(?:(?:you|market|limit|stop|stop limit) )?"
BUY = re.compile(_OPENING_WORDS + r"(?:buy|bought|bot\b|purchase|reinvest(?:ment| shares)|cover|b\s*$)")
SELL = re.compile(_OPENING_WORDS + r"(?:sell|sold|sld\b|sale\b|short(?: sale| sell|\s*$)|ss?\s*$)")
EXECUTED = re.compile(r"(?i)(?<!un)(?<!not )(?:fill|execut|complet|settled|done)")


class Trade(NamedTuple):
    """One fill. A sale has a negative quantity."""

    date: datetime.date
    symbol: str
    quantity: float
    price: float
    fee: float


def read_trades(source: Sources, read: Mapping[str, object]) -> tuple[list[list[Trade]], Counter[str]]:
    """The trades of each table, and a count of the other rows by what they are called, such as `Dividend`."""
    try:
        chosen = named_columns(read.get("columns") or {}, HEADERS)
    except ValueError as error:
        raise DataError(f"reading option columns: {error}") from None
    options = Options.of({key: value for key, value in read.items() if key != "columns"})
    tables, others = [], Counter[str]()
    for sheet in SourceReader(options).sheets(source):
        columns = [respell(column, trimmed) if isinstance(column, Text) else column for column in sheet.columns]
        sheet = replace(sheet, columns=columns)
        tables.append(_trades_in(sheet, _places(sheet, chosen), options, others))
    return tables, others


def _places(sheet: Sheet, chosen: dict[str, str]) -> dict[str, list[int]]:
    """The columns that could have each meaning, with the likeliest first."""
    headers, places = [plain(header) for header in sheet.headers], {}
    for role, known in HEADERS.items():
        names = [name for name in chosen if chosen[name] == role] or [n for n in known.split() if n not in chosen]
        places[role] = [headers.index(name) for name in names if name in headers]
    if lacking := [role for role in NEEDED if not places[role]]:
        raise sheet.error(
            f"no column gives the {lacking[0]} of a trade: name it with --read columns=HEADER:{lacking[0]}"
        )
    return places


def _is_given(column: Text | Floats) -> Bools:
    return column.where(bool) if isinstance(column, Text) else ~np.isnan(column)


def _trades_in(sheet: Sheet, places: dict[str, list[int]], options: Options, others: Counter[str]) -> list[Trade]:
    sides = _sides(sheet, places["side"])
    signs = None if sides is None else sides.where(BUY.match).astype(float) - sides.where(SELL.match)
    columns = {role: sheet.columns[places[role][0]] for role in NEEDED}
    is_trade = _is_given(columns["quantity"]) & _is_given(columns["symbol"]) if signs is None else signs != 0
    is_by_order = plain(sheet.headers[places["quantity"][0]]).startswith("filled")
    if places["status"] and not is_by_order:
        is_trade &= to_text(sheet.columns[places["status"][0]]).where(lambda cell: EXECUTED.search(cell) or not cell)
    is_other = ~is_trade & (_is_given(columns["symbol"]) | _is_given(columns["date"]))
    others.update([""] * is_other.sum() if sides is None else sides.take(is_other).tolist())
    if not is_trade.any():
        return []

    # Other rows may hold anything, so they are dropped before a cell is read as a number or a date.
    rows = Rows(dict(enumerate(sheet.columns)), sheet.origin).take(is_trade)  # type: ignore[arg-type]
    kept = [Text.of(column.tolist()) if isinstance(column, Text) else column for column in rows.columns.values()]
    sheet = replace(sheet, columns=kept, origin=rows.origin)
    numbers = [places["quantity"][0], places["price"][0], *places["fee"]]
    quantities, prices, *fees = to_numbers(sheet, numbers, options)
    if signs is None:
        _refuse_unknown_sides(sheet, places, quantities)
    else:
        quantities = np.abs(quantities) * signs[is_trade]
    stamps = kept[places["date"][0]]
    stamps = respell(stamps, _date_in) if isinstance(stamps, Text) else stamps
    dates, symbols = to_dates(stamps, "the date", sheet.origin, options), to_text(kept[places["symbol"][0]])
    is_filled = quantities != 0
    for is_bad, cause in (
        (np.isnan(quantities), "the quantity is empty"),
        (~(prices > 0), "the price must be above zero"),
        (np.isnat(dates), "the date is empty"),
        (~_is_given(symbols), "the symbol is empty"),
    ):
        rows.refuse(is_bad & is_filled, cause)
    costs = sum((np.abs(np.nan_to_num(fee)) for fee in fees), np.zeros(len(dates)))  # Some brokers make them negative.
    cells = dates.tolist(), symbols.tolist(), quantities.tolist(), prices.tolist(), costs.tolist()
    return [trade for trade in map(Trade, *cells) if trade.quantity]


def _sides(sheet: Sheet, candidates: list[int]) -> Text | None:
    """The first of these columns that has words for a purchase or a sale."""
    texts = (column for place in candidates if isinstance(column := sheet.columns[place], Text))
    return next((text for text in texts if any(BUY.match(cell) or SELL.match(cell) for cell in text.names)), None)


def _refuse_unknown_sides(sheet: Sheet, places: dict[str, list[int]], quantities: Floats) -> None:
    """With no words for it, a sale shows by its sign. If none does, another column may say what we cannot read."""
    understood = {places["date"][0], places["symbol"][0], *places["status"]}
    for place, column in enumerate(sheet.columns):
        cells = column.names if place not in understood and isinstance(column, Text) else ()
        if (words := [cell for cell in cells if cell and not is_number(cell)]) and not (quantities < 0).any():
            raise sheet.error(
                f"nothing tells purchases from sales, and {sheet.headers[place]!r} holds {words[0][:40]!r}. Add a "
                "column `side` of buy and sell, or make the quantities of sales negative"
            )


def _date_in(cell: str) -> str:
    """Schwab writes `03/06/2024 as of 03/05/2024` for a trade on the 5th, and Interactive Brokers `20240305;093001`."""
    return cell.rpartition(" as of ")[2].partition(";")[0]
