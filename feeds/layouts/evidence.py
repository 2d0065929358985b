"""A guess needs evidence: columns with unknown names are symbols or characteristics only if they look the part."""

from __future__ import annotations

import re
from itertools import combinations

import numpy as np

from nextopen.feeds.formats.sheet import Sheet
from nextopen.feeds.rows import NUMBER
from nextopen.market.dataset import Floats

_TICKER = re.compile(r"[^a-z]+|\w{1,4}|.*\d.*|[a-z]{1,5}([.-][a-z]+)?", re.A)
_CHARACTERISTICS = re.compile(r"(?i)charact|fundament|factor|signal|feature|score|ratio|metric|alpha")
SAMPLE = 500  # The last rows, which are enough to judge a column by.
NAME_THEM = "name them with --read columns=HEADER:close,HEADER:open"


def check_symbols(sheet: Sheet, names: list[str], columns: list[Floats], date_is_known: bool) -> None:
    """Refuse a table whose columns are more likely one asset's fields than each an asset."""
    words = not all(name.isascii() and _TICKER.fullmatch(name) for name in names)
    if _are_quotes(columns, words) or _are_unlike(columns, words) or (words and not date_is_known):
        cause = "look like one asset's open, high, low and close, or its other fields, rather than symbols"
        advice = f"{NAME_THEM}. If each is an asset, say what they hold: values=prices or values=returns"
        raise sheet.error(f"{', '.join(names[:12])} {cause}: {advice}")


def check_characteristics(sheet: Sheet, values: dict[str, Floats], has_symbol: bool, has_kind: bool) -> None:
    """Refuse a table that nothing marks as characteristics, unless it is plainly a date, a symbol and numbers."""
    if _CHARACTERISTICS.search(sheet.label.rpartition("/")[2]):
        return
    names = [role.removeprefix(NUMBER) for role in values]
    if not has_symbol or has_kind or not "".join(names).isascii() or _are_quotes(list(values.values()), words=True):
        advice = f"if they are prices, {NAME_THEM}; if they are characteristics, put that word in the file's name"
        raise sheet.error(f"the meaning of the columns {', '.join(names[:12])} is not known: {advice}")


def _are_quotes(columns: list[Floats], words: bool) -> bool:
    """Whether, among a few columns, some behave like one asset's prices.

    Under headers that are `words`, two will do. Under headers like tickers it takes all four, and more rows.
    """
    test, count, fewest_rows, most_columns = (_are_open_and_close, 2, 3, 15) if words else (_are_whole_bars, 4, 20, 8)
    if len(columns) > most_columns:
        return False
    for chosen in combinations([column[-SAMPLE:] for column in columns], count):
        prices = np.array(chosen)[:, (np.array(chosen) > 0).all(axis=0)]
        if prices.shape[1] >= fewest_rows and test(*prices[np.argsort(prices.sum(axis=1))]):
            return True
    return False


def _are_open_and_close(lower: Floats, higher: Floats) -> bool:
    """They stay within 2% of each other, and are not gross returns, which all lie near 1."""
    return bool(np.median(np.abs(higher / lower - 1)) < 0.02 and np.median(np.abs(lower - 1)) > 0.1)


def _are_whole_bars(low: Floats, one: Floats, other: Floats, high: Floats) -> bool:
    """Two lie in a narrow range between the others, and keep changing places, as an open and a close do."""
    inside = (low <= np.minimum(one, other)) & (np.maximum(one, other) <= high)
    return bool(inside.mean() > 0.98 and np.median(high / low) < 1.1 and np.diff(one > other).mean() > 0.25)


def _are_unlike(columns: list[Floats], words: bool) -> bool:
    """Whether some columns move like prices, and others like changes or, under names that are words, like volumes."""
    kinds = set()
    for column in columns[:50]:
        if len(known := column[~np.isnan(column) & (column != 0)][-SAMPLE:]) > 2:
            step = np.median(np.abs(np.diff(known) / known[1:]))
            is_change = (known < 0).sum() > max(1, len(known) / 5)
            is_volume = words and step > 0.1 and known.min() > 100 and (known == known.round()).all()
            kinds.add("other" if is_change or is_volume else "price" if step < 0.1 and known.min() > 2 else "")
    return {"price", "other"} <= kinds
