"""A market's listings in the `listings` table, which all the runs on one dataset share."""

from __future__ import annotations

import sqlite3
from collections import defaultdict

import numpy as np

from nextopen.market.assets import Assets
from nextopen.market.dataset import Dates, Ints


class ListingIds:
    """The stored id of each of a market's listings. The table holds nothing about days that no run has reached."""

    def __init__(self, driver: sqlite3.Connection, dataset_id: int, assets: Assets, dates: Dates) -> None:
        self.driver, self.dataset_id, self.assets = driver, dataset_id, assets
        self._dates: list[str] = dates.astype(str).tolist()
        self._starts = np.array([listing.start for listing in assets.listings])
        self._stops = np.array([listing.stop for listing in assets.listings])
        self._ids = np.full(len(assets.listings) + 1, -1)  # The last entry serves NO_LISTING.
        self._has_end = np.zeros(len(assets.listings), bool)
        self._match_stored()

    def _match_stored(self) -> None:
        """Find the rows that earlier runs wrote. A paper account's data can change, so they may need mending."""
        query = 'SELECT asset, symbol, id, start, "end", superseded FROM listings WHERE dataset_id = ? ORDER BY start'
        stored = defaultdict(list)
        for asset, symbol, *row in self.driver.execute(query, [self.dataset_id]):
            stored[asset, symbol].append(row)
        for number, listing in enumerate(self.assets.listings if stored else ()):
            if spells := stored.get((self.assets.keys[listing.asset], listing.symbol)):
                stored_id, start, end, superseded = spells.pop(0)
                true_end = self._dates[listing.stop] if listing.stop < len(self._dates) else None
                right = self._dates[listing.start], true_end if end == true_end else None, 0
                if (start, end, superseded) != right:
                    mend = 'UPDATE listings SET start = ?, "end" = ?, superseded = ? WHERE id = ?'
                    self.driver.execute(mend, (*right, stored_id))
                self._ids[number], self._has_end[number] = stored_id, right[1] is not None
        # Decisions may still refer to a listing that the data no longer has, so it is hidden and not deleted.
        gone = [(row[0],) for spells in stored.values() for row in spells if not row[3]]
        self.driver.executemany("UPDATE listings SET superseded = 1 WHERE id = ?", gone)

    def until(self, day: int) -> Ints:
        """Store the listings that have begun or ended by a day. Returns the id of each listing."""
        for number in np.flatnonzero((self._starts <= day) & (self._ids[:-1] < 0)).tolist():
            self._ids[number] = self._find_or_add(number)
        ending = np.flatnonzero((self._stops <= day) & ~self._has_end)
        ends = [(self._dates[self._stops[number]], int(self._ids[number])) for number in ending.tolist()]
        self.driver.executemany('UPDATE listings SET "end" = ? WHERE id = ?', ends)
        self._has_end[ending] = True
        return self._ids

    def _find_or_add(self, number: int) -> int:
        """Another process on the same dataset may have added it since we looked."""
        listing = self.assets.listings[number]
        row = self.assets.keys[listing.asset], listing.symbol, self._dates[listing.start], self.dataset_id
        same = "SELECT id FROM listings WHERE asset = ? AND +symbol = ? AND start = ? AND +dataset_id = ?"
        if found := self.driver.execute(same, row).fetchone():
            return int(found[0])
        add = "INSERT INTO listings (asset, symbol, start, dataset_id) VALUES (?, ?, ?, ?)"
        return self.driver.execute(add, row).lastrowid or 0
