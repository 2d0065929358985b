"""The small tables behind the settings `deposits` and `holdings`."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator

import numpy as np

from nextopen.feeds.formats.dates import to_dates, to_text
from nextopen.feeds.formats.numbers import to_numbers
from nextopen.feeds.formats.sheet import Sheet
from nextopen.feeds.names import RANK, plain, role_of
from nextopen.feeds.opening import SourceReader
from nextopen.feeds.options import Options
from nextopen.feeds.rows import respell, trimmed
from nextopen.feeds.sources import Sources
from nextopen.market.dataset import Floats, Text
from nextopen.support.errors import DataError

# For each setting: the meaning of its first column, and the plain headers of its second in order of preference.
COLUMNS = {
    "deposits": ("date", ("amount", "deposit", "deposits", "netamount", "cashflow", "flow", "contribution")),
    "holdings": ("symbol", ("quantity", "qty", "shares", "units", "noofshares", "position")),
}
_WITH_OPTIONS = re.compile(r"(.+):(\w+=.*)")
_GOES_OUT = re.compile(r"(?i)\s*(?:withdraw|debit|short\b)")
_NO_HOLDING = re.compile(r"(?i)\b(?:cash|total)\b")  # A broker lists these beside the holdings, with no quantity.
_NO_TRANSFER = re.compile(r"(?i)\s*(?:buy|sell|dividend|interest|fee)")


def read_rows(source: Sources, setting: str) -> list[tuple[str, float]]:
    """Dates and amounts, or symbols and quantities. A file may be followed by options, as in `a.csv:decimal=comma`."""
    given = {}
    if isinstance(source, str) and not os.path.exists(source) and (match := _WITH_OPTIONS.fullmatch(source)):
        source, given = match[1], dict(pair.partition("=")[::2] for pair in match[2].split(","))
    options = Options.of(given)
    try:
        return [row for sheet in SourceReader(options).sheets(source) for row in _rows(sheet, setting, options)]
    except DataError as error:  # --read is for the market's data, so the advice must name our own way.
        raise DataError(f"{setting}: {str(error).replace('--read ', f'{setting}=FILE:')}") from None


def _rows(sheet: Sheet, setting: str, options: Options) -> Iterator[tuple[str, float]]:
    role, (number, *synonyms) = COLUMNS[setting]
    headers = [options.columns.get(name, name) for name in map(plain, sheet.headers)]
    keys_at = [place for place, header in enumerate(headers) if role_of(header) == role]
    numbers_at = [place for name in (number, *synonyms) for place, header in enumerate(headers) if header == name]
    if not keys_at or not numbers_at:
        raise sheet.error(f"it needs the columns `{role}` and `{number}`, and has {', '.join(sheet.headers)[:200]}")
    key_at = min(keys_at, key=lambda place: RANK[headers[place]])
    if twice := [headers[place] for place in (key_at, numbers_at[0]) if headers.count(headers[place]) > 1]:
        raise sheet.error(f"two columns are called {twice[0]!r}")
    if role == "date":
        dates = to_dates(sheet.columns[key_at], "the date", sheet.origin, options)
        keys = np.where(np.isnat(dates), "", dates.astype(str)).tolist()
    else:
        keys = respell(to_text(sheet.columns[key_at]), trimmed).tolist()
    [values] = to_numbers(sheet, numbers_at[:1], options)
    _refuse_other_signs(sheet, values, key_at, number)
    for row, (key, value) in enumerate(zip(keys, values.tolist(), strict=True)):
        if np.isnan(value) and _NO_HOLDING.search(key):
            continue
        if bool(key) == np.isnan(value):
            raise sheet.origin.error(row, f"the {number} of {key} is empty" if key else f"the {role} is empty")
        if key:
            yield key, value


def _refuse_other_signs(sheet: Sheet, values: Floats, key_at: int, number: str) -> None:
    """Only the sign tells a withdrawal or a short. A table that tells them another way would be read backwards."""
    for place, (header, column) in enumerate(zip(sheet.headers, sheet.columns, strict=True)):
        if _GOES_OUT.match(header):
            raise sheet.error(f"column {header!r} would be passed over: give its rows a negative {number} instead")
        for row, cell in enumerate(column.tolist() if isinstance(column, Text) and place != key_at else ()):
            if values[row] > 0 and _GOES_OUT.match(cell) and (number == "amount" or cell.strip().lower() == "short"):
                raise sheet.origin.error(row, f"{header} is {cell[:40]!r}, so the {number} must be negative")
            if number == "amount" and role_of(header) == "kind" and _NO_TRANSFER.match(cell):
                raise sheet.origin.error(row, f"{cell[:40]!r} is no deposit or withdrawal: delete such rows")
