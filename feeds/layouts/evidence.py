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
    """Whether, among a few columns, some behave like one asset's open and close, and perhaps its high and low."""
    table = np.array(columns)[:, -500:] if 1 < len(columns) < (16 if words else 9) else np.empty((0, 0))
    for chosen in combinations(table, 2 if words else 4):
        prices = np.array(chosen)[:, (np.array(chosen) > 0).all(axis=0)]
        if prices.shape[1] >= (3 if words else 20):
            prices = prices[np.argsort(prices.sum(axis=1))]
            low, high = prices[0], prices[-1]
            if words and np.median(np.abs(high / low - 1)) < 0.02 and np.median(np.abs(low - 1)) > 0.1:
                return True
            inside = ((low <= prices) & (prices <= high)).all(axis=0)
            if (
                not words
                and inside.mean() > 0.98
                and np.median(high / low) < 1.1
                and np.diff(prices[1] > prices[2]).mean() > 0.25
            ):
                return True
    return False


def _are_unlike(columns: list[Floats], words: bool) -> bool:
    """Whether some columns move like prices, and others like changes or, under names that are words, like volumes."""
    kinds = set()
    for column in columns[:50]:
        if len(known := column[~np.isnan(column) & (column != 0)][-500:]) > 2:
            step = np.median(np.abs(np.diff(known) / known[1:]))
            is_change = (known < 0).sum() > max(1, len(known) / 5)
            is_volume = words and step > 0.1 and known.min() > 100 and (known == known.round()).all()
            kinds.add("other" if is_change or is_volume else "price" if step < 0.1 and known.min() > 2 else "")
    return {"price", "other"} <= kinds
