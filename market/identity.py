"""Work out which bars belong to which asset, through renames, reused symbols and long silences.

Each day is settled from what is known by then, so cutting a dataset short changes no earlier identity.
"""

from __future__ import annotations

import heapq
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import groupby, pairwise
from operator import itemgetter

import numpy as np

from nextopen.market.assets import NEVER, Assets, Listing, place_in_id
from nextopen.market.dataset import ActionTable, BarTable, Dataset, Dates, Ints
from nextopen.support.errors import DataError


@dataclass(frozen=True)
class Identity:
    """A dataset's trading days and assets, and which rows belong to which asset."""

    dates: Dates
    assets: Assets
    rows: Ints  # the usable rows of `bars`, by symbol (or id) and day
    days: Ints  # the day of each of those
    stretches: list[tuple[int, int, int]]  # (asset, begin, end): a slice of `rows` and its owner
    parties: dict[int, tuple[int, int]]  # a spin-off's, merger's or delisting's row: (asset, other asset or -1)


@dataclass(eq=False)
class _Stretch:
    """Consecutive bars of one symbol and id, with no long gap."""

    symbol: str
    id: str
    begin: int
    end: int


@dataclass(eq=False)
class _Asset:
    """An asset while it is being traced."""

    first: int
    last_bar: int
    names: list[tuple[int, str]]  # (from day, symbol)
    id: str = ""
    ended: int = NEVER
    abandoned: bool = False
    lost_symbol: int = NEVER
    stretches: list[_Stretch] = field(default_factory=list)
    created_by: int = -1  # the action's row, if an action came before its first bar


def identify(dataset: Dataset, stale_days: int, growing: bool = False) -> Identity:
    """In `growing` data, a spin-off or a merger may give shares that have yet to trade."""
    dates, rows, days, stretches = _sort_bars(dataset.bars, stale_days, dataset.about.closures)
    tracer = _Tracer(dates, days, stale_days, dataset.actions)
    tracer.trace(stretches)
    symbols_with_bars, spells = {stretch.symbol for stretch in stretches}, {}
    for asset in tracer.assets:
        asset.abandoned = asset.ended == NEVER and asset.last_bar + stale_days < len(dates)
        asset.ended = asset.last_bar + stale_days if asset.abandoned else asset.ended
        if not (asset.stretches or growing) and (asset.abandoned or asset.names[0][1] not in symbols_with_bars):
            cause = f"`other` is {asset.names[0][1]!r}, an unknown symbol with no bar on or soon after this date"
            raise tracer.actions.origin.error(asset.created_by, cause)
        stops = [start for start, _ in asset.names[1:]] + [min(asset.ended + asset.abandoned, asset.lost_symbol)]
        spells[asset] = [(name, start, stop) for (start, name), stop in zip(asset.names, stops, strict=True)]

    # An id is the date and the symbol under which an asset was first seen, and assets are numbered in that order.
    first_seen = {asset: (str(dates[asset.first]), asset.names[0][1]) for asset in tracer.assets}
    first_seen |= _seen_earlier(dataset.about.ids, spells, dates)
    found = sorted(tracer.assets, key=lambda asset: (first_seen[asset], asset.id))
    number = {asset: position for position, asset in enumerate(found)}
    assets = Assets(
        [asset.id or "{1}@{0}".format(*first_seen[asset]) for asset in found],
        np.array([asset.first for asset in found]),
        np.array([asset.ended for asset in found]),
        np.array([asset.abandoned for asset in found]),
        [Listing(number[asset], *spell) for asset in found for spell in spells[asset]],
    )
    return Identity(
        dates,
        assets,
        rows,
        days,
        [(number[asset], stretch.begin, stretch.end) for asset in found for stretch in asset.stretches],
        {row: (number[asset], number[other] if other else -1) for row, (asset, other) in tracer.parties.items()},
    )


def _seen_earlier(
    ids: tuple[str, ...], spells: dict[_Asset, list[tuple[str, int, int]]], dates: Dates
) -> dict[_Asset, tuple[str, str]]:
    """Ids given on an earlier copy of the data stay with their assets, even if history is added before them.

    An id belongs to whoever had its symbol on its date, or had it next. An asset with several keeps the earliest.
    """
    by_symbol = defaultdict(list)
    for asset, own in spells.items() if ids else ():
        for symbol, _, stop in own:
            by_symbol[symbol].append((stop, asset))
    seen: dict[_Asset, tuple[str, str]] = {}
    places = sorted(filter(None, map(place_in_id, ids)))
    days = np.searchsorted(dates, np.array([date for date, _ in places], "datetime64[D]")).tolist()
    for (date, symbol), day in zip(places, days, strict=True):
        if later := [spell for spell in by_symbol[symbol] if spell[0] > day]:
            seen.setdefault(min(later, key=itemgetter(0))[1], (date, symbol))
    return seen


def _trading_days(bars: BarTable, closures: tuple[str, ...]) -> tuple[Dates, Ints]:
    """The dates that have a usable bar, and the place among them of each row, or -1 if it is not usable."""
    unusable = np.isnan(bars.close)
    if bars.open is not None and unusable.any():
        unusable &= np.isnan(bars.open)
    if closures:  # Whatever a feed sent for those days was not traded.
        unusable |= np.isin(bars.date, np.array(closures, "datetime64[D]"))
    if unusable.all():
        raise DataError(f"{bars.origin.file}: every bar is on a day that `closures` lists")
    earliest = int(bars.date.view(np.int64).min())
    calendar_days = bars.date.view(np.int64) - earliest
    is_trading_day = np.zeros(int(calendar_days.max()) + 1, bool)
    is_trading_day[calendar_days[~unusable] if unusable.any() else calendar_days] = True
    days = (np.cumsum(is_trading_day, dtype=np.int32) - 1).take(calendar_days)
    days[unusable] = -1
    return (np.flatnonzero(is_trading_day) + earliest).astype("datetime64[D]"), days


def _sort_bars(bars: BarTable, stale_days: int, closures: tuple[str, ...]) -> tuple[Dates, Ints, Ints, list[_Stretch]]:
    holder = bars.symbol if bars.id is None else bars.id
    # A stable sort of 16 bits goes by radix, which is several times quicker. A second core does it.
    codes = holder.codes.astype(np.uint16) if len(holder.names) < 2**16 else holder.codes
    with ThreadPoolExecutor(1) as pool:
        sorting = pool.submit(np.argsort, codes, kind="stable")
        (dates, days), codes = _trading_days(bars, closures), np.sort(codes, kind="stable")
        rows = sorting.result()
    days, rows = days[rows], rows.astype(np.int32)
    if days.min() < 0:
        usable = days >= 0
        rows, days, codes = rows[usable], days[usable], codes[usable]

    same_holder = codes[1:] == codes[:-1]
    steps = np.diff(days)
    if (same_holder & (steps <= 0)).any():
        order = np.argsort(codes.astype(np.int64) * len(dates) + days, kind="stable")
        rows, days = rows[order], days[order]
        repeats = np.flatnonzero(same_holder & (np.diff(days) == 0)) + 1
        _refuse_conflicts(bars, rows[repeats - 1], rows[repeats])
        rows, days, codes = np.delete(rows, repeats), np.delete(days, repeats), np.delete(codes, repeats)
        same_holder, steps = codes[1:] == codes[:-1], np.diff(days)

    breaks = ~same_holder | (steps > stale_days)
    if bars.id is not None:
        breaks |= np.diff(bars.symbol.codes[rows]) != 0
    bounds = [0, *(np.flatnonzero(breaks) + 1).tolist(), len(rows)]
    stretches = [
        _Stretch(bars.symbol[rows[begin]], "" if bars.id is None else bars.id[rows[begin]], begin, end)
        for begin, end in pairwise(bounds)
    ]
    return dates, rows, days, stretches


def _refuse_conflicts(bars: BarTable, earlier: Ints, later: Ints) -> None:
    differs = bars.symbol.codes[earlier] != bars.symbol.codes[later]
    for values in (bars.open, bars.high, bars.low, bars.close, bars.volume):
        if values is not None:
            differs |= ~np.isclose(values[earlier], values[later], rtol=0, atol=0, equal_nan=True)
    if differs.any():
        first, second = earlier[differs][0], later[differs][0]
        cause = f"a duplicate bar for {bars.symbol[second]} on {bars.date[second]}"
        raise bars.origin.error(second, f"{cause} conflicts with {bars.origin.other_row(first)}")


class _Tracer:
    """Walks through the days on which a stretch of bars begins or an action changes who is who."""

    def __init__(self, dates: Dates, days: Ints, stale_days: int, actions: ActionTable | None) -> None:
        self.dates, self.days, self.stale_days = dates, days, stale_days
        self.actions = ActionTable.of([]) if actions is None else actions
        self.assets: list[_Asset] = []
        self.parties: dict[int, tuple[_Asset, _Asset | None]] = {}
        self.by_symbol: dict[str, _Asset] = {}
        self.by_id: dict[str, _Asset] = {}
        self.former: dict[str, _Asset] = {}  # who had a symbol until this morning's renames
        self.starting: dict[int, list[_Stretch]] = defaultdict(list)
        self.agenda: list[int] = []
        self.today = 0

    def trace(self, stretches: list[_Stretch]) -> None:
        table, has_ids = self.actions, bool(stretches[0].id)
        for stretch in stretches:
            self.starting[int(self.days[stretch.begin])].append(stretch)
        relevant = table.kind.where(lambda kind: kind not in ("split", "rescale", "dividend"))
        rows = np.flatnonzero(relevant & (table.date >= self.dates[0]) & (table.date <= self.dates[-1]))
        rows_on: dict[int, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
        for row, day in zip(rows.tolist(), np.searchsorted(self.dates, table.date[rows]).tolist(), strict=True):
            rows_on[day][table.kind[row]].append(row)

        self.agenda = sorted({*self.starting, *rows_on})
        while self.agenda:
            self.today = heapq.heappop(self.agenda)
            today = rows_on.pop(self.today, defaultdict(list))
            self.former = {}
            renames = self._renames_in_actions(today)
            if has_ids:  # the bars tell, except during a halt
                renames = {asset: new for asset, new in renames.items() if not self._traded(asset, self.today)}
                renames |= self._renames_in_bars()
            self._rename(renames)
            subjects = {row: self._subject(row) for kind in ("spinoff", "merger", "delist") for row in today[kind]}
            for row, asset in subjects.items():
                if asset and table.kind[row] != "spinoff":
                    asset.ended = self.today
                    self._cut(asset)
            for row, asset in subjects.items():
                if asset:
                    self.parties[row] = asset, self._other(row, asset)
            for stretch in self.starting.pop(self.today, []):
                self._attach(stretch)

    def _living(self, asset: _Asset | None) -> _Asset | None:
        alive = asset and asset.ended == NEVER and self.today - asset.last_bar <= self.stale_days
        return asset if alive else None

    def _subject(self, row: int) -> _Asset | None:
        if self.by_id and self.actions.id is not None and self.actions.id[row]:
            return self._living(self.by_id.get(self.actions.id[row]))
        symbol = self.actions.symbol[row]
        former = self.former.get(symbol)
        # When a buyer takes its target's symbol, it is the target that ends.
        if former and former.lost_symbol == self.today and self.actions.kind[row] != "spinoff":
            return former
        return self._living(self.by_symbol.get(symbol, former))

    def _other(self, row: int, subject: _Asset) -> _Asset | None:
        if self.actions.kind[row] == "delist" or not self.actions.ratio[row]:
            return None
        symbol = self.actions.other[row]
        other = self.by_symbol.get(symbol, self.former.get(symbol))
        if other is subject and self.actions.kind[row] == "spinoff":
            raise self.actions.origin.error(row, f"{symbol} cannot spin itself off")
        if other and other is not subject and (self._living(other) or other.ended == self.today):
            return other
        other = self._create(symbol)
        other.created_by = row
        return other

    def _renames_in_bars(self) -> dict[_Asset, str]:
        owners = ((self._living(self.by_id.get(stretch.id)), stretch.symbol) for stretch in self.starting[self.today])
        return {asset: symbol for asset, symbol in owners if asset and asset.names[-1][1] != symbol}

    def _renames_in_actions(self, today: dict[str, list[int]]) -> dict[_Asset, str]:
        """Where each asset ends up. With monthly bars, one can be renamed twice between two of them."""
        table, renames = self.actions, dict[_Asset, str]()
        leaving = {table.symbol[row] for kind in ("rename", "merger", "delist") for row in today[kind]}
        dated = sorted((str(table.date[row]), row) for row in today["rename"])
        for _, rows in groupby(dated, itemgetter(0)):
            earlier, renamed = {symbol: asset for asset, symbol in renames.items()}, dict[_Asset, str]()
            for _, row in rows:
                old, new = table.symbol[row], table.other[row]
                asset = earlier.get(old) or self._living(self.by_symbol.get(old))
                if asset and asset.id and table.id is not None and table.id[row] not in ("", asset.id):
                    continue  # about another asset of that name, whose bars will tell
                if old == new or not asset or renames.get(asset, old) != old or renamed.get(asset) == new:
                    continue
                rival = self._living(self.by_symbol.get(new))
                if asset in renamed or new in renamed.values():
                    raise table.origin.error(row, f"renaming {old} to {new} conflicts with another rename that day")
                if rival and not rival.id and new not in leaving and self._traded(rival, self.today - 1):
                    raise table.origin.error(row, f"{old} cannot be renamed to {new}, which was trading the day before")
                renamed[asset] = new
            renames |= renamed
        return renames

    def _traded(self, asset: _Asset, day: int) -> bool:
        return any(day in self.days[stretch.begin : stretch.end] for stretch in asset.stretches[-1:])

    def _rename(self, renames: dict[_Asset, str]) -> None:
        """All at once, so that two assets can swap symbols."""
        for asset in renames:
            self._cut(asset)
            if self.by_symbol.get(old := asset.names[-1][1]) is asset:
                self.former[old] = self.by_symbol.pop(old)
        for asset, new in renames.items():
            if (rival := self._living(self.by_symbol.get(new))) and not rival.id:
                self._cut(rival)
                rival.lost_symbol, self.former[new] = self.today, rival
            asset.names.append((self.today, new))
            self.by_symbol[new] = asset

    def _cut(self, asset: _Asset) -> None:
        """Bars from today on belong to whoever has the symbol then."""
        if asset.last_bar < self.today:
            return
        stretch = asset.stretches[-1]
        at = stretch.begin + int(np.searchsorted(self.days[stretch.begin : stretch.end], self.today))
        resumes = int(self.days[at])
        if resumes > self.today:
            heapq.heappush(self.agenda, resumes)
        self.starting[resumes].append(_Stretch(stretch.symbol, stretch.id, at, stretch.end))
        stretch.end, asset.last_bar = at, int(self.days[at - 1])

    def _create(self, symbol: str) -> _Asset:
        asset = self.by_symbol[symbol] = _Asset(self.today, self.today - 1, [(self.today, symbol)])
        self.assets.append(asset)
        return asset

    def _attach(self, stretch: _Stretch) -> None:
        asset = self._living(self.by_symbol.get(stretch.symbol))
        if stretch.id:
            awaited = asset if asset and not asset.stretches else None
            asset = self._living(self.by_id.get(stretch.id)) or awaited
        asset = asset or self._create(stretch.symbol)
        if stretch.id:
            asset.id, self.by_id[stretch.id] = stretch.id, asset
        asset.stretches.append(stretch)
        asset.last_bar = int(self.days[stretch.end - 1])
