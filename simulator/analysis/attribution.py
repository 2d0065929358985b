"""Where a run's profit came from: which side, which symbols, and which labels such as sectors."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from nextopen.analysis.window import Window
from nextopen.storage.batches import NO_LISTING
from nextopen.storage.daily import DailyBooks
from nextopen.storage.queries import RunQueries
from nextopen.storage.reader import without_prices
from nextopen.storage.stores import Store
from nextopen.support.errors import StorageError

FINANCING, NO_LABEL = "(financing)", "(no label)"


@dataclass(frozen=True)
class Labels:
    """A label, such as a sector, for each symbol or asset."""

    name: str
    of: Mapping[str, str]

    def find(self, asset: str, symbols: Sequence[str]) -> str:
        """By the permanent id or, failing that, by the latest of its symbols that has a label."""
        return next((self.of[key] for key in (asset, *symbols) if key in self.of), NO_LABEL)


Grouping = Literal["side", "symbol"] | Labels


class Share(NamedTuple):
    """One group's part of a run's profit."""

    group: str
    pnl: float
    contribution: float  # `pnl` over the equity at the start. A run's contributions sum to its total return.


class Attribution:
    """One run's profit from the first close of a window to the last. The store must be frozen.

    For a whole run, the sums that are stored already give the answer. For part of one, it comes from each day's.
    """

    def __init__(self, store: Store, position: int, window: Window) -> None:
        self._store, self._position, self._run = store, position, store.runs[position]
        self._is_whole, self._curve = window.covers(self._run), window.cut(store.columns("equity", position))

    def by(self, grouping: Grouping) -> list[Share]:
        """The largest profit comes first. Interest and borrow fees are a group of their own."""
        if not len(self._curve["day"]):
            return []
        sums: dict[str, float] = defaultdict(float)
        with self._store.connection(with_bulk=False) as connection:
            queries = RunQueries(connection, self._run.run)
            if not self._run.has_prices and (grouping == "side" or not self._is_whole or not queries.kept_profits()):
                raise StorageError(without_prices([self._run.run]))
            for group, pnl in self._sides(queries) if grouping == "side" else self._assets(queries, grouping):
                sums[group] += pnl
        opening = float(self._curve["equity"][0])
        shares = [Share(group, pnl, pnl / opening if opening > 0 else np.nan) for group, pnl in sums.items() if pnl]
        return sorted(shares, key=lambda share: (-share.pnl, share.group))

    @cached_property
    def _days(self) -> DailyBooks:
        return DailyBooks.of(self._store, self._position).between(self._curve["day"][0] + 1, self._curve["day"][-1])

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

    def _profit_by_asset(self, queries: RunQueries) -> Iterable[tuple[str | None, float]]:
        if self._is_whole:
            return [(row.asset, row.pnl) for row in queries.profits()]
        listings, places = np.unique(self._days.listing, return_inverse=True)
        assets = self._store.directory()[1]
        return zip(
            [assets[one] for one in listings.tolist()], np.bincount(places, self._days.pnl).tolist(), strict=True
        )
