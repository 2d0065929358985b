"""Where a run's profit came from: which side, which symbols, and which labels such as sectors."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from nextopen.analysis.curves import equity_curve
from nextopen.analysis.labels import NO_LABEL, Labels
from nextopen.analysis.window import Window
from nextopen.market.dataset import Ints
from nextopen.storage.batches import NO_LISTING
from nextopen.storage.daily import DailyBooks
from nextopen.storage.queries import RunQueries
from nextopen.storage.reader import without_prices
from nextopen.storage.stores import Store
from nextopen.support.errors import NextopenError, StorageError

if TYPE_CHECKING:
    from nextopen.arguments import LabelsLike, ReadOptions

FINANCING = "(financing)"


Grouping = str | Labels  # `side`, `symbol`, the name of one of the data's labels, or the user's own labels.


def grouping_of(by: str | None, labels: LabelsLike | None, read: ReadOptions | None) -> Grouping:
    if labels is None:
        return by or "side"
    from nextopen.analysis.user_tables import read_labels  # The readers are slow to load.

    return read_labels(labels, by, read)


def name_of(grouping: Grouping) -> str:
    return grouping.name if isinstance(grouping, Labels) else grouping


class Share(NamedTuple):
    """One group's part of a run's profit."""

    group: str
    pnl: float
    contribution: float  # Its part of the total return. Without deposits, that is `pnl` over the equity at the start.


class Attribution:
    """One run's profit from the first close of a window to the last. The store must be frozen.

    For a whole run, the sums that are stored already give the answer. For part of one, it comes from each day's.
    """

    def __init__(self, store: Store, position: int, window: Window) -> None:
        self._store, self._position, self._run = store, position, store.runs[position]
        self._is_whole, self._curve = window.covers(self._run), window.cut(equity_curve(store, position))

    def by(self, grouping: Grouping) -> list[Share]:
        """The largest profit comes first. Interest and borrow fees are a group of their own."""
        if not len(self._curve["day"]):
            return []
        profits = gains = self._sums(grouping)
        opening = float(self._curve["equity"][0])
        if self._curve["deposit"][1:].any():
            if not self._run.has_prices:
                raise StorageError(without_prices([self._run.run]))
            weighted = copy(self)  # It adds up the same groups, but from each day's time-weighted profits.
            weighted._is_whole, weighted._days = False, self._time_weighted_days()
            gains, opening = weighted._sums(grouping), float(self._curve["wealth"][0])
        shares = [
            Share(group, pnl, gains[group] / opening if opening > 0 else np.nan)
            for group, pnl in profits.items()
            if pnl or gains[group]
        ]
        return sorted(shares, key=lambda share: (-share.pnl, share.group))

    def _sums(self, grouping: Grouping) -> dict[str, float]:
        sums: dict[str, float] = defaultdict(float)
        with self._store.connection(with_bulk=False) as connection:
            queries = RunQueries(connection, self._run.run)
            if not self._run.has_prices and (grouping == "side" or not self._is_whole or not queries.kept_profits()):
                raise StorageError(without_prices([self._run.run]))
            if isinstance(grouping, Labels) or grouping == "symbol":
                parts = self._assets(queries, grouping)
            else:
                parts = self._sides(queries) if grouping == "side" else self._data_labels(queries, grouping)
            for group, pnl in parts:
                sums[group] += pnl
        return sums

    def _time_weighted_days(self) -> DailyBooks:
        """The books with each profit as a change in wealth, which no deposit moves.

        On the day of a deposit the account has two sizes. What that leaves over is shared by the size of the profits.
        """
        curve, days = self._curve, self._days
        places = np.searchsorted(curve["day"], days.day) - 1  # Each row's step from one close to the next.
        # As in a fund, equity is units times wealth, and only a deposit or a withdrawal changes the units.
        units = np.divide(curve["equity"], curve["wealth"], out=np.zeros(len(curve["day"])), where=curve["wealth"] != 0)
        scale = 1 / np.maximum(units[:-1], units[1:])[places]
        left_over = np.diff(curve["wealth"]) - np.bincount(places, days.pnl * scale, len(units) - 1)
        sizes = np.bincount(places, abs(days.pnl), len(units) - 1)
        scale += np.sign(days.pnl) * (left_over / np.where(sizes, sizes, 1.0))[places]
        return replace(days, pnl=days.pnl * scale, pnl_since_fill=days.pnl_since_fill * scale)

    @cached_property
    def _days(self) -> DailyBooks:
        first_close, last_close = self._curve["day"][[0, -1]].tolist()
        return DailyBooks.of(self._store, self._position, range(first_close + 1, last_close + 1))

    def _sides(self, queries: RunQueries) -> Iterable[tuple[str, float]]:
        if self._is_whole:
            return [*queries.profit_by_side(), *((FINANCING, row.pnl) for row in queries.profits() if not row.asset)]
        days, is_asset = self._days, self._days.listing != NO_LISTING
        short = days.short_pnl()
        financing = float(days.pnl[~is_asset].sum())
        return [
            ("long", float((days.pnl - short)[is_asset].sum())),
            ("short", float(short.sum())),
            (FINANCING, financing),
        ]

    def _assets(self, queries: RunQueries, grouping: Grouping) -> Iterable[tuple[str, float]]:
        symbols = queries.symbols_by_asset()
        for asset, pnl in self._profit_by_asset(queries):
            if asset is None:
                yield FINANCING, pnl
            else:
                own = symbols.get(asset, [asset])
                yield grouping.find(asset, own) if isinstance(grouping, Labels) else own[0], pnl

    def _data_labels(self, queries: RunQueries, name: str) -> Iterable[tuple[str, float]]:
        """Each day's profit goes to the label that the asset had that day, or to its first if it had none yet."""
        if name not in (known := queries.labels()):
            choices = ", ".join(["side", "symbol", *known])
            raise NextopenError(f"{self._run.run} can be split by {choices}. For {name!r}, give a table with --labels")
        for asset, pnl in self._profit_by_asset(queries):
            days, labels = zip(*known[name].get(asset or "", [(0, NO_LABEL if asset else FINANCING)]), strict=True)
            first, last = _latest_by(days, self._curve["day"][[0, -1]])
            if first == last:
                yield labels[first], pnl
            else:
                rows = self._rows_of_asset[asset]
                sums = np.bincount(_latest_by(days, self._days.day[rows]), self._days.pnl[rows], len(labels))
                yield from zip(labels, sums.tolist(), strict=True)

    @cached_property
    def _rows_of_asset(self) -> dict[str | None, list[int]]:
        """Where each asset's rows are in `_days`."""
        assets, order = self._store.directory()[1], np.argsort(self._days.listing, kind="stable")
        listings, starts = np.unique(self._days.listing[order], return_index=True)
        found: dict[str | None, list[int]] = defaultdict(list)
        for listing, rows in zip(listings.tolist(), np.split(order, starts[1:]), strict=False):
            found[assets[listing]] += rows.tolist()
        return found

    def _profit_by_asset(self, queries: RunQueries) -> Iterable[tuple[str | None, float]]:
        if self._is_whole:
            return [(row.asset, row.pnl) for row in queries.profits()]
        return [(asset, float(self._days.pnl[rows].sum())) for asset, rows in self._rows_of_asset.items()]


def _latest_by(starts: Sequence[int], days: Ints) -> Ints:
    """For each day, the place of the latest start on or before it, or 0 if there is none."""
    return (np.searchsorted(starts, days, "right") - 1).clip(min=0)
