"""Turn the rows of `actions` into events on permanent assets, in the order in which they apply."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from fractions import Fraction
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from nextopen.market.assets import Assets, Listing
from nextopen.market.dataset import ACTION_KINDS, ActionTable, BarTable, parse_ratio
from nextopen.market.events import Action, Delisting, Dividend, Merger, Reinvestment, Rename, Spinoff, Split
from nextopen.market.identity import Identity
from nextopen.market.splits import hold_to_prices

_NOT_A_DATE = np.iinfo(np.int64).min
REINVESTED = (0.8, 1.25)  # A `rescale` within this range is a dividend that was reinvested. A larger one is a split.


class _Entry(NamedTuple):
    """An action, with when it applies and the row that gave it."""

    day: int
    date: int  # In days since 1970. It is before the day if it was a holiday.
    rank: int  # The place of its kind among the actions of one date.
    action: Action
    row: int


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
        entries = _in_order(_without_repeats(_entries(table, identity), table), table)
        for entry in entries:
            self.on[entry.day].append(entry.action)
        splits = [(entry, entry.action) for entry in entries if type(entry.action) is Split]
        listed = [(entry.day, split) for entry, split in splits if table.kind[entry.row] == "split"]
        self.unshown = hold_to_prices(listed, self.on, bars, identity)
        # A split keeps the date of its row, unless the prices have moved it to another day.
        dates = {id(split): entry.date for entry, split in splits}
        for day in sorted(self.on) if splits else ():
            for split in (action for action in self.on[day] if type(action) is Split):
                date = dates.get(id(split), int(identity.dates.view(np.int64)[day]))
                self.splits[split.asset].append((date, float(split.ratio)))


def _entries(table: ActionTable, identity: Identity) -> Iterator[_Entry]:
    """The action in each row, apart from renames, which `identity` has, and those at a time when nobody is a holder."""
    assets = identity.assets
    rows = np.flatnonzero(table.date <= identity.dates[-1])  # Later ones are announcements.
    ratios = [parse_ratio(text) or Fraction(0) for text in table.ratio.names]
    rank_of = {kind: rank for rank, kind in enumerate(ACTION_KINDS)}
    rank_of["delist"] = rank_of["merger"]
    new_symbols = set(table.other.take(table.kind.equals("rename")).tolist())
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
        if kind == "rename" and any(one.start < day for one in assets.by_symbol.get(table.other[row], ())):
            continue  # The vendor may have moved the history to the new symbol, so the old one need not be there.
        asset, other = identity.parties.get(row) or (_owner(listings, day, assets, table, row), -1)
        action: Action
        if kind == "dividend" and asset >= 0 and day > 0:
            action = Dividend(asset, amount, None if pay_day == _NOT_A_DATE else pay_day)
        elif kind in ("split", "rescale") and (asset >= 0 or listings[0].start >= day):
            # A split from before the first bar still scales the share counts that were published before it.
            asset = asset if asset >= 0 else listings[0].asset
            day = max(day, int(assets.first[asset]))
            is_reinvestment = kind == "rescale" and REINVESTED[0] < ratio < REINVESTED[1]
            action = Reinvestment(asset, ratio) if is_reinvestment else Split(asset, ratio)
        elif row not in identity.parties:
            continue
        elif kind == "spinoff":
            action = Spinoff(asset, ratio, other)
        elif kind == "merger":
            action = Merger(asset, 0.0 if math.isnan(amount) else amount, ratio, other)
        else:
            action = Delisting(asset, None if math.isnan(amount) else amount)
        yield _Entry(day, date, rank_of[kind], action, row)


def _key(entry: _Entry) -> tuple:
    """Two rows with one key are about the same action. An asset may have several dividends or spin-offs on a date."""
    _, date, rank, action, _ = entry
    if isinstance(action, Dividend):
        return date, rank, action.asset, action.amount, _NOT_A_DATE if action.pay_day is None else action.pay_day
    if isinstance(action, Merger | Delisting):
        return (action.asset,)  # An asset ends once, whatever date the rows give for it.
    return date, rank, action.asset, action.other if isinstance(action, Spinoff) else -1


def _without_repeats(entries: Iterable[_Entry], table: ActionTable) -> dict[tuple, _Entry]:
    """The first entry under each key. A later one with other terms is refused."""
    firsts: dict[tuple, _Entry] = {}
    for entry in entries:
        first, row = firsts.setdefault(_key(entry), entry), entry.row
        if first is not entry and first.action != entry.action:
            cause = f"this {table.kind[row]} of {table.symbol[row]} conflicts with {table.origin.other_row(first.row)}"
            raise table.origin.error(row, cause)
    return firsts


def _in_order(entries: dict[tuple, _Entry], table: ActionTable) -> list[_Entry]:
    """By day, date and kind, and then so that the order of the rows never matters."""
    mergers = {e.action.asset: (e.action.other, e.row) for e in entries.values() if isinstance(e.action, Merger)}
    children = {(e.date, e.action.other) for e in entries.values() if isinstance(e.action, Spinoff)}

    def order(key: tuple) -> tuple:
        day, date, rank, action, _ = entries[key]
        urgency = 0
        if isinstance(action, Merger):
            urgency = _chain_length(action.asset, mergers, table)
        elif isinstance(action, Spinoff) and (date, action.asset) in children:
            urgency = 1  # Shares received in a spin-off were not held at the last close, so the child's own goes first.
        return day, date, rank, -urgency, key

    return [entries[key] for key in sorted(entries, key=order)]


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


def _chain_length(asset: int, mergers: dict[int, tuple[int, int]], table: ActionTable) -> int:
    """If A merges into B on the day that B ends too, A's holders must get their B shares first.

    `mergers` has the buyer of each asset, and the row that says so.
    """
    seen = set()
    while asset in mergers:
        buyer, row = mergers[asset]
        if asset in seen:
            raise table.origin.error(row, "these mergers go round in a circle")
        seen.add(asset)
        asset = buyer
    return len(seen)
