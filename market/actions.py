"""Turn the rows of `actions` into events on permanent assets, in the order in which they apply."""

from __future__ import annotations

import math
from collections import defaultdict
from fractions import Fraction
from itertools import pairwise
from typing import Any

import numpy as np

from nextopen.market.assets import Assets, Listing
from nextopen.market.dataset import ACTION_KINDS, ActionTable, BarTable, parse_ratio
from nextopen.market.events import Action, Delisting, Dividend, Merger, Reinvestment, Rename, Spinoff, Split
from nextopen.market.identity import Identity
from nextopen.market.splits import hold_to_prices

_NOT_A_DATE = np.iinfo(np.int64).min


class Actions:
    """A market's corporate actions. `on[day]` lists a day's events.

    An action dated on a holiday applies on the next trading day.
    """

    def __init__(self, table: ActionTable | None, identity: Identity, bars: BarTable) -> None:
        self.on: dict[int, list[Action]] = defaultdict(list)
        self.splits: dict[int, list[tuple[int, float]]] = defaultdict(list)  # asset: (days since 1970, ratio)
        self.unshown: list[tuple[int, Split]] = []  # Listed splits that the prices of their day contradict.
        for old, new in pairwise(identity.assets.listings):
            if old.asset == new.asset:
                self.on[new.start].append(Rename(new.asset, old.symbol, new.symbol))
        if table is not None:
            self._add(table, identity, bars)
        self.on = dict(sorted(self.on.items()))

    def digest(self) -> bytes:
        """The terms of every action, for the dataset's fingerprint."""
        dividends, others = [], []
        for day, actions in self.on.items():
            for action in actions:
                if isinstance(action, Dividend):
                    dividends.append((day, action.asset, action.amount, action.pay_day or 0))
                else:
                    others.append((day, action))
        return np.array(dividends).tobytes() + repr(others).encode()

    def _add(self, table: ActionTable, identity: Identity, bars: BarTable) -> None:
        assets = identity.assets
        rows = np.flatnonzero(table.date <= identity.dates[-1])  # later ones are announcements
        ratios = [parse_ratio(text) or Fraction(0) for text in table.ratio.names]
        rank_of = {kind: rank for rank, kind in enumerate(ACTION_KINDS)}
        new_symbols = set(table.other.take(table.kind.equals("rename")).tolist())
        entries: dict[tuple, tuple[tuple[int, int, int], Action, int]] = {}  # (when, action, row)
        for row, listings, day, date, kind, ratio, amount, pay_day in zip(
            rows.tolist(),
            assets.candidates(table.symbol, table.id, rows),
            np.searchsorted(identity.dates, table.date[rows]).tolist(),
            table.date[rows].view(np.int64).tolist(),
            table.kind.take(rows).tolist(),
            [ratios[code] for code in table.ratio.codes[rows].tolist()],
            table.amount[rows].tolist(),
            table.pay_date[rows].view(np.int64).tolist(),
            strict=True,
        ):
            if not listings and not (kind == "rename" and table.symbol[row] in new_symbols):
                raise table.origin.error(row, f"a {kind} for {table.symbol[row]!r}, an unknown symbol with no bars")
            asset, other = identity.parties.get(row) or (_owner(listings, day, assets, table, row), -1)
            action: Action
            same: tuple = ()  # what may differ between two actions of one kind, asset and date
            if kind == "dividend" and asset >= 0 and day > 0:
                action, same = Dividend(asset, amount, None if pay_day == _NOT_A_DATE else pay_day), (amount, pay_day)
            elif kind in ("split", "rescale") and (asset >= 0 or listings[0].start >= day):
                # A split from before the first bar still scales the share counts that were published before it.
                asset = asset if asset >= 0 else listings[0].asset
                reinvested = kind == "rescale" and 0.8 < ratio < 1.25  # Anything larger is taken for a split.
                action, day = (Reinvestment if reinvested else Split)(asset, ratio), max(day, int(assets.first[asset]))
            elif row not in identity.parties:
                continue  # a rename, known already, or an action at a time when nobody can hold the asset
            elif kind == "spinoff":
                action, same = Spinoff(asset, ratio, other), (other,)
            elif kind == "merger":
                action = Merger(asset, 0.0 if math.isnan(amount) else amount, ratio, other)
            else:
                action = Delisting(asset, None if math.isnan(amount) else amount)
            # An asset ends once, whichever of the dates that lead to this day it does so on.
            is_end, rank = kind in ("merger", "delist"), min(rank_of[kind], rank_of["merger"])
            key = (asset,) if is_end else (date, rank, asset, *same)
            _, earlier, earlier_row = entries.setdefault(key, ((day, date, rank), action, row))
            if earlier is not action and earlier != action:
                cause = f"this {kind} of {table.symbol[row]} conflicts with {table.origin.other_row(earlier_row)}"
                raise table.origin.error(row, cause)

        buyers = {key[0]: entry for key, entry in entries.items() if isinstance(entry[1], Merger)}
        children = {(when, action.other) for when, action, _ in entries.values() if isinstance(action, Spinoff)}

        def order(key: tuple) -> tuple:
            when, action, _ = entries[key]
            if len(key) == 1:
                return when, -_chain_length(action.asset, buyers, table), key
            # Shares received in a spin-off were not held at the previous close, so the child's own goes first.
            return when, -(isinstance(action, Spinoff) and (when, action.asset) in children), key

        listed, dates = [], {}
        for (day, date, _), action, row in (entries[key] for key in sorted(entries, key=order)):
            self.on[day].append(action)
            if type(action) is Split:
                dates[id(action)] = date
                listed += [(day, action)] * (table.kind[row] == "split")
        self.unshown = hold_to_prices(listed, self.on, bars, identity)
        for day in sorted(self.on) if dates else ():
            for split in (action for action in self.on[day] if type(action) is Split):
                date = dates.get(id(split), int(identity.dates.view(np.int64)[day]))
                self.splits[split.asset].append((date, float(split.ratio)))


def _owner(listings: list[Listing], day: int, assets: Assets, table: ActionTable, row: int) -> int:
    """Who held a symbol at the previous close, or took it this morning; -1 for nobody."""
    if len(listings) == 1 and listings[0].start <= day < listings[0].stop:
        return listings[0].asset
    begun = [listing for listing in listings if listing.start <= day]
    # A symbol given up this morning still counts, unless an older asset took it over.
    current = [listing for listing in begun if day <= min(listing.stop, assets.ended[listing.asset])]
    held = [listing for listing in current if assets.first[listing.asset] < day] or current
    if len({listing.asset for listing in held if day < listing.stop and listing.start < day}) > 1:
        raise table.origin.error(row, f"several assets are called {table.symbol[row]} on this date: add an id column")
    if held:
        return held[-1].asset
    if begun:
        last = begun[-1]
        fell_silent = assets.abandoned[last.asset] and last.stop > assets.ended[last.asset]
        if not fell_silent:
            cause = f"no asset is called {table.symbol[row]} on {table.date[row]}: it was renamed, merged or delisted"
            raise table.origin.error(row, cause)
    return -1


def _chain_length(asset: int, mergers: dict[int, Any], table: ActionTable) -> int:
    """If A merges into B on the day that B ends too, A's holders must get their B shares first."""
    seen = set()
    while asset in mergers:
        if asset in seen:
            raise table.origin.error(mergers[asset][2], "these mergers go round in a circle")
        seen.add(asset)
        asset = mergers[asset][1].other
    return len(seen)
