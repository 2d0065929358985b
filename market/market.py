"""A checked dataset, ready to be replayed one day at a time."""

from __future__ import annotations

import datetime
import hashlib
from bisect import bisect_right
from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nextopen.market import membership
from nextopen.market.actions import Actions
from nextopen.market.assets import NEVER, place_in_id
from nextopen.market.calendar import LONGEST_CLOSURE, next_session
from nextopen.market.characteristics import Characteristics
from nextopen.market.checks import check_dataset
from nextopen.market.daily import DailyArrays
from nextopen.market.dataset import BarTable, Dataset, Dates, Floats, Ints, Text, epoch_day_of
from nextopen.market.events import Bars, Morning, Opening, Roster
from nextopen.market.history import History, Panel
from nextopen.market.identity import identify
from nextopen.market.series import MarketSeries
from nextopen.support.errors import DataError

DAYS_AHEAD = 32


@dataclass(frozen=True)
class MarketRules:
    """The settings that decide how a dataset is read. `Settings` documents and validates them."""

    universe: str = "members"
    also: tuple[str, ...] = ()
    stale_days: int = 60
    characteristic_days: int = 730
    closes_only_fill: str = "next-close"


class Benchmark(NamedTuple):
    """What runs are measured against, with an entry for each day."""

    returns: list[float]  # Total returns, free of costs.
    priced: list[bool]  # False on days when none of its assets has a price, such as before it begins.


class _DaysAhead(NamedTuple):
    """What the broker will hear on some days that have one roster, with a row for each day."""

    days: range
    roster: Roster = Roster(np.empty(0, np.int64), (), np.empty(0, np.int64))
    opens: Floats = np.empty(0)
    usual_volumes: np.ndarray = np.empty(0)
    closes: Floats = np.empty(0)


class Market:
    """A dataset that has been checked and laid out. A day is an index into `dates`, and an asset one into `assets`."""

    def __init__(self, dataset: Dataset, rules: MarketRules = MarketRules(), growing: bool = False) -> None:
        """In `growing` data, a spin-off or a merger may give shares that have yet to trade."""
        check_dataset(dataset)
        self.dataset, self.about, self.rules = dataset, dataset.about, rules
        identity = identify(dataset, rules.stale_days, growing)
        self.dates, self.assets = identity.dates, identity.assets
        self.epoch_days: list[int] = self.dates.view(np.int64).tolist()  # days since 1970
        self.months: list[int] = self.dates.astype("datetime64[M]").view(np.int64).tolist()
        self.actions = Actions(dataset.actions, identity, dataset.bars)
        self.daily = DailyArrays(dataset.bars, identity, self.actions, rules.closes_only_fill == "next-close")
        self.characteristics = Characteristics(
            dataset.characteristics, self.dates, self.assets, self.actions, self.daily, rules.characteristic_days
        )
        self.series = MarketSeries(dataset.series, self.dates)
        spells = membership.index_spells(dataset, self.assets, self._day_of, self.dates[-1])
        spells = membership.everything(self.assets) if rules.universe == "all" else spells
        spells += membership.named(self.assets, rules.also)
        self.evenings = membership.evenings(spells, self.daily.first_close, self.assets.ended, len(self))
        self.panel = Panel(self.dates, self.assets, self.daily, self.characteristics, self.series, self.evenings)

        renames = [
            listing.start for listing in self.assets.listings if listing.start > self.assets.first[listing.asset]
        ]
        lives = np.column_stack([np.arange(len(self.assets)), self.daily.first, self.daily.stop])
        self._listed = _Rosters(self, lives, renames)
        self._investable = _Rosters(self, self.evenings, renames)
        self._ahead = _DaysAhead(range(0))
        self._benchmarks: dict[str, Benchmark] = {}
        self._newcomers = membership.newcomers(spells, self.daily.first, self.daily.first_close)

    def __len__(self) -> int:
        return len(self.dates)

    def drop_bar_table(self) -> None:
        """Free most of `dataset`, for a market that will only be replayed. Its prices live on in `daily`."""
        nothing = BarTable(self.dates[:0], Text.of([]), None, np.empty(0), origin=self.dataset.bars.origin)
        self.dataset = replace(self.dataset, bars=nothing)

    @cached_property
    def calendar_dates(self) -> list[datetime.date]:
        return self.dates.tolist()

    def tomorrow(self, day: int) -> datetime.date:
        """The next date in the data or, after the last, the calendar's next day."""
        dates = self.calendar_dates
        return dates[day + 1] if day + 1 < len(dates) else next_session(self.about, dates[-1]).date

    def _day_of(self, dates: Dates) -> Ints:
        """The first day on or after each date: `len(self)` is tomorrow, and anything later NEVER."""
        days = np.searchsorted(self.dates, dates)
        beyond = days == len(self)
        days[beyond] = NEVER
        # The calendar is slow to load, so ask it only when the answer matters.
        if (dates[beyond] <= self.dates[-1] + np.timedelta64(LONGEST_CLOSURE.days, "D")).any():
            days[beyond & (dates <= np.datetime64(self.tomorrow(len(self) - 1)))] = len(self)
        return days

    def last_day_by(self, date: str | datetime.date | np.datetime64) -> int:
        """The last trading day on or before a date; -1 if there is none."""
        return bisect_right(self.epoch_days, epoch_day_of(date)) - 1

    def history(self, end: str | datetime.date | np.datetime64 | None = None) -> History:
        """Frames of prices, returns and more for every asset, those that later left included, up to a date."""
        if (last := len(self) - 1 if end is None else self.last_day_by(end)) < 0:
            raise DataError(f"the data has no trading day up to {end}: it begins on {self.dates[0]}")
        return History(self.panel, last)

    def find(self, key: str, symbol: str, day: int) -> int | None:
        """The asset that had this id, and this symbol on this day, in an earlier copy of the data."""
        if same := self.assets.by_key.get(key):
            return same[0].asset
        # The id has gone, as when a rename shows that two assets are one. Its date and symbol still lead to the asset.
        places = [(self.last_day_by(place[0]), place[1])] if (place := place_in_id(key)) else []
        for then, name in [*places, (day, symbol)]:
            for listing in self.assets.by_symbol.get(name, ()):
                if listing.start <= then < listing.stop:
                    return listing.asset
        return None

    def listed(self, day: int) -> Roster:
        """The assets alive on a day, those that end on it included."""
        return self._listed.on(day)

    def universe(self, day: int) -> Roster:
        """What an agent may hold after this day's close."""
        return self._investable.on(day)

    def events(self, day: int) -> tuple[Morning, Opening, Bars]:
        if day not in (ahead := self._ahead).days:
            ahead = self._ahead = self._read_ahead(day)
        row, (stale, abandoned) = day - ahead.days.start, self._silences
        return (
            Morning(self.epoch_days[day], ahead.roster, self.actions.on.get(day, []), self._newcomers.get(day, ())),
            Opening(ahead.opens[row], ahead.usual_volumes[row]),
            Bars(ahead.closes[row], stale.get(day, []), abandoned.get(day, [])),
        )

    def _read_ahead(self, day: int) -> _DaysAhead:
        """An asset's days lie side by side in memory, so reading several of them costs little more than one."""
        from nextopen.market.kernels import cross_sections

        roster, daily, tables = self._listed.on(day), self.daily, []
        days = range(day, min(day + DAYS_AHEAD, self._listed.valid.stop, len(self)))
        for values in (daily.open, daily.usual_volume, daily.last):
            tables.append(np.empty((len(days), len(roster)), values.dtype))
            cross_sections(values, roster.slots, day, tables[-1])
        return _DaysAhead(days, roster, *tables)

    @cached_property
    def _silences(self) -> tuple[dict[int, list[int]], dict[int, list[int]]]:
        stale, abandoned = defaultdict(list), defaultdict(list)
        assets, days = self.daily.locate(self.daily.no_close)
        for asset, day in zip(assets.tolist(), days.tolist(), strict=True):
            stale[day].append(asset)
        for asset in np.flatnonzero(self.assets.abandoned).tolist():
            abandoned[int(self.assets.ended[asset])].append(asset)
        return stale, abandoned

    def benchmark(self, name: str) -> Benchmark:
        """The universe in `equal` or `market` weights, or one symbol."""
        if name not in self._benchmarks:
            from nextopen.market.kernels import index_gains

            daily, evenings = self.daily, self.evenings
            if name not in ("equal", "market"):
                if name not in self.assets.by_symbol:
                    raise DataError(f"the benchmark must be equal, market or a symbol in the data, not {name!r}")
                spells = membership.named(self.assets, (name,))
                evenings = membership.evenings(spells, daily.first_close, self.assets.ended, len(self))
            sizes: Floats = self.characteristics["cap"] if name == "market" else np.empty(0)
            gain, total, priced = np.zeros(len(self)), np.zeros(len(self)), np.zeros(len(self), bool)
            index_gains(daily.returns, sizes, daily.base, daily.ended, evenings, gain, total, priced)
            returns = gain / np.where(total > 0, total, 1.0)
            self._benchmarks[name] = Benchmark(returns.tolist(), priced.tolist())
        return self._benchmarks[name]

    @cached_property
    def fingerprint(self) -> str:
        """Names the data's content, whatever its file format and order of rows."""
        return self._digest(self._checksums["open"], _checksum(self.evenings))

    @cached_property
    def data_fingerprint(self) -> str:
        """As `fingerprint`, but the same whatever the universe and the way in which trades are filled."""
        is_quoted = self.daily.open is self.daily.quoted_open
        return self._digest(self._checksums["open"] if is_quoted else _checksum(self.daily.quoted_open), b"")

    @cached_property
    def _checksums(self) -> dict[str, bytes]:
        columns = {name: _checksum(getattr(self.daily, name)) for name in ("open", "last", "volume")}
        names = repr((self.assets.keys, self.assets.listings)).encode()
        tables = self.actions.digest() + self.characteristics.digest() + self.series.digest()
        return columns | {"rest": names + tables + self.daily.ranges_checksum}

    def _digest(self, opens: bytes, universe: bytes) -> str:
        last, volume, rest = (self._checksums[name] for name in ("last", "volume", "rest"))
        return hashlib.sha256(_checksum(self.dates) + opens + last + volume + universe + rest).hexdigest()[:16]


def _checksum(values: np.ndarray) -> bytes:
    # Hashing every byte would take longer than replaying it. Sums along both axes notice a value changed or moved.
    words = values.reshape(-1).view(np.uint64)
    whole = len(words) // 1021 * 1021
    table = words[:whole].reshape(-1, 1021)
    return table.sum(axis=0).tobytes() + table.sum(axis=1).tobytes() + words[whole:].tobytes()


class _Rosters:
    """Who is in on each day, from rows of (asset, first day, first day no longer)."""

    def __init__(self, market: Market, spans: Ints, renames: list[int]) -> None:
        self._market = market
        self._assets, self._starts, self._stops = (np.ascontiguousarray(column) for column in spans.T)
        self._changes = sorted({0, NEVER, *self._starts.tolist(), *self._stops.tolist(), *renames})
        self.valid = range(0)  # The days of the latest roster.

    def on(self, day: int) -> Roster:
        if day not in self.valid:
            change = bisect_right(self._changes, day)
            self._roster, self.valid = self._build(day), range(self._changes[change - 1], self._changes[change])
        return self._roster

    def _build(self, day: int) -> Roster:
        everyone = self._market.assets
        assets = self._assets[(self._starts <= day) & (day < self._stops)]
        symbols = everyone.listing_symbols[everyone.listing_on(assets, day)].tolist()
        if everyone.share_symbols and len(set(symbols)) < len(symbols):
            # Share classes under one ticker, say. Agents need a name for each.
            counts = Counter(symbols)
            symbols = [
                symbol if counts[symbol] == 1 else f"{symbol}~{everyone.keys[asset]}"
                for symbol, asset in zip(symbols, assets.tolist(), strict=True)
            ]
        return Roster(assets, tuple(symbols), self._market.daily.base[assets])
