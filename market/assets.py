"""Permanent assets, and the symbols that they went by."""

from __future__ import annotations

import re
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nextopen.market.dataset import Bools, Ints, Text

NEVER = 2**30  # a day's index beyond any dataset


class Listing(NamedTuple):
    """One asset under one symbol, from the day `start` up to the day `stop`."""

    asset: int
    symbol: str
    start: int
    stop: int


@dataclass(frozen=True, eq=False)
class Assets:
    """A market's assets. They are numbered by first day and then first symbol, so later days change no number."""

    keys: list[str]  # the permanent ids: the dataset's own, or first symbol @ first date
    first: Ints
    ended: Ints  # the day of its merger or delisting, or NEVER
    abandoned: Bools  # it ended because its prices stopped, at the close rather than before the open
    listings: list[Listing]  # by asset, then start

    def __len__(self) -> int:
        return len(self.keys)

    @cached_property
    def by_symbol(self) -> dict[str, list[Listing]]:
        found = defaultdict(list)
        for listing in sorted(self.listings, key=lambda listing: listing.start):
            found[listing.symbol].append(listing)
        return dict(found)

    @cached_property
    def by_key(self) -> dict[str, list[Listing]]:
        found = defaultdict(list)
        for listing in self.listings:
            found[self.keys[listing.asset]].append(listing)
        return dict(found)

    @cached_property
    def share_symbols(self) -> bool:
        """Whether any symbol was ever used twice."""
        return len(self.by_symbol) < len(self.listings)

    @cached_property
    def listing_symbols(self) -> np.ndarray:
        return np.array([listing.symbol for listing in self.listings], object)

    @cached_property
    def _listing_index(self) -> tuple[Ints, Ints, Bools]:
        keys = np.array([listing.asset * NEVER + listing.start for listing in self.listings], np.int64)
        bounds = np.searchsorted(keys, np.arange(len(self) + 1) * NEVER)
        return keys, bounds[:-1], np.diff(bounds) > 1

    def listing_on(self, assets: Ints, days: Ints | int) -> Ints:
        """The number of each asset's listing on a day; its last one once it has ended."""
        keys, first_listing, renamed = self._listing_index
        found = first_listing[assets]
        if len(rows := np.flatnonzero(renamed[assets])):
            wanted = assets[rows] * np.int64(NEVER) + np.broadcast_to(days, assets.shape)[rows]
            found[rows] = np.maximum(np.searchsorted(keys, wanted, "right") - 1, found[rows])
        return found

    def symbol_on(self, asset: int, day: int) -> str:
        return self.listings[self.listing_on(np.array([asset]), day)[0]].symbol

    def candidates(self, symbol: Text, ids: Text | None, rows: Ints) -> list[list[Listing]]:
        """For each of a table's rows, every listing that it could mean. An id settles it, if the bars have ids."""
        by_symbol = [self.by_symbol.get(name, []) for name in symbol.names]
        found = [by_symbol[code] for code in symbol.codes[rows].tolist()]
        if ids is None or not any(name in self.by_key for name in ids.names):
            return found
        keys = ids.take(rows).tolist()
        return [self.by_key.get(key, []) if key else listings for key, listings in zip(keys, found, strict=True)]


def place_in_id(key: str) -> tuple[str, str] | None:
    """The date and the symbol in an id such as `AAPL@2003-01-02`; None for an id of the dataset's own."""
    found = re.fullmatch(r"(.+)@(\d{4}-\d\d-\d\d)", key)
    return (found[2], found[1]) if found else None


def current_or_next(listings: list[Listing], day: int) -> Listing | None:
    """The listing in force on a day or, if there is none, the next to begin."""
    upcoming = None
    for listing in reversed(listings):
        if listing.start > day:
            upcoming = listing
        elif day < listing.stop:
            return listing
    return upcoming
