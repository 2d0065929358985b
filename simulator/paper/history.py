"""A market's past as checksums, so that an ordinary day can tell that nothing has changed without reading the books."""

from __future__ import annotations

import zlib
from collections.abc import Iterable, Iterator
from functools import cached_property, lru_cache
from itertools import accumulate
from typing import Any

import numpy as np

from nextopen.market.assets import Assets
from nextopen.market.dataset import Ints
from nextopen.market.events import Action, Delisting, Dividend, Merger, Rename, Spinoff, Split
from nextopen.market.market import Market
from nextopen.storage.paper import SeenAction

_KINDS = {Split: "split", Dividend: "dividend", Spinoff: "spinoff", Merger: "merger", Delisting: "delist"}


class History:
    """A market's past under one set of ids, shared by the accounts that use them."""

    def __init__(self, market: Market, assets: Assets) -> None:
        self.market, self.assets = market, assets

    def seen_on(self, days: Iterable[int]) -> Iterator[tuple[SeenAction, Action]]:
        for day in days:
            for action in self.market.actions.on.get(day, ()):
                if not isinstance(action, Rename):
                    key, number = self.assets.keys[action.asset], self.market.epoch_days[day]
                    yield SeenAction(key, _KINDS[type(action)], self._terms(action), number), action

    def _terms(self, action: Any) -> str:
        if isinstance(action, Dividend):
            return f"{action.amount:.6g}"
        other = self.assets.keys[action.other] if getattr(action, "other", -1) >= 0 else None
        terms = (getattr(action, "amount", None), getattr(action, "ratio", None), other)
        return " ".join(str(term) for term in terms if term is not None)

    @cached_property
    def _action_sums(self) -> list[int]:
        names, sums = [zlib.crc32(key.encode()) for key in self.assets.keys], [0] * len(self.market)
        for day, actions in self.market.actions.on.items():
            number = self.market.epoch_days[day]
            for action in actions:
                terms = action.amount if isinstance(action, Dividend) else zlib.crc32(self._terms(action).encode())
                sums[day] += hash((names[action.asset], number, terms))
        return list(accumulate(sums))

    def action_checksum(self, first: int, last: int) -> int:
        """Of the actions after day `first`, up to day `last`."""
        return self._action_sums[last] - self._action_sums[first]

    @cached_property
    def _price_sums(self) -> np.ndarray:
        daily = self.market.daily
        # Rounded, as a file that is written again may differ in its last digits.
        sums = np.nan_to_num(daily.close.astype(np.float32), copy=False).view(np.uint32) * np.uint32(3)
        if not daily.closes_only:
            sums += np.nan_to_num(daily.quoted_open.astype(np.float32), copy=False).view(np.uint32)
        return np.concatenate([np.zeros(1, np.uint32), np.cumsum(sums, dtype=np.uint32)])

    def price_checksums(self, assets: Ints, first: int, last: int) -> np.ndarray:
        """Of each asset's opens and closes from day `first` to day `last`."""
        daily = self.market.daily
        begin, end = (np.clip(day, daily.first[assets], daily.stop[assets]) for day in (first, last + 1))
        return self._price_sums[daily.base[assets] + end] - self._price_sums[daily.base[assets] + begin]


history_of = lru_cache(maxsize=1)(History)
