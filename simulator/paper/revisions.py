"""Notice what a vendor has changed about days that are booked. Those days never change; what is owed is booked today.

Checksums say whether anything has changed, so an ordinary day reads none of the account's history.
"""

from __future__ import annotations

import math
import zlib
from collections.abc import Iterable, Iterator
from functools import cached_property, lru_cache
from itertools import accumulate
from typing import Any

import numpy as np
from sqlalchemy import Connection

from nextopen.brokers.base import Ledger
from nextopen.brokers.live import LateAction, LiveBroker
from nextopen.market.assets import Assets
from nextopen.market.audit import looks_like_split
from nextopen.market.dataset import Ints
from nextopen.market.events import Action, Delisting, Dividend, Merger, Rename, Spinoff, Split
from nextopen.market.market import Market
from nextopen.storage import paper as stored
from nextopen.storage.paper import SeenAction

NEARBY_DAYS = 10  # an action that moves by no more is the same action
MANY = 10  # beyond this many, restated assets share one notice
_KINDS = {Split: "split", Dividend: "dividend", Spinoff: "spinoff", Merger: "merger", Delisting: "delist"}


class History:
    """A market's past under one set of ids, shared by the accounts that use them."""

    def __init__(self, market: Market, assets: Assets) -> None:
        self.market, self.assets = market, assets

    def seen_on(self, days: Iterable[int]) -> Iterator[tuple[SeenAction, Action]]:
        for day in days:
            for action in self.market.actions.on.get(day, ()):
                if not isinstance(action, Rename):
                    key, number = self.assets.keys[action.asset], self.market.day_numbers[day]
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
            number = self.market.day_numbers[day]
            for action in actions:
                terms = action.amount if isinstance(action, Dividend) else zlib.crc32(self._terms(action).encode())
                sums[day] += hash((names[action.asset], number, terms))
        return list(accumulate(sums))

    def action_checksum(self, first: int, last: int) -> int:
        """Of the actions after day `first`, up to day `last`."""
        return self._action_sums[last] - self._action_sums[first]

    @cached_property
    def _price_sums(self) -> np.ndarray:
        series = self.market.series
        # Rounded, as a file that is written again may differ in its last digits.
        sums = np.nan_to_num(series.close.astype(np.float32), copy=False).view(np.uint32) * np.uint32(3)
        if not series.closes_only:
            sums += np.nan_to_num(series.open.astype(np.float32), copy=False).view(np.uint32)
        return np.concatenate([np.zeros(1, np.uint32), np.cumsum(sums, dtype=np.uint32)])

    def price_checksums(self, assets: Ints, first: int, last: int) -> np.ndarray:
        """Of each asset's opens and closes from day `first` to day `last`."""
        series = self.market.series
        begin, end = (np.clip(day, series.first[assets], series.stop[assets]) for day in (first, last + 1))
        return self._price_sums[series.base[assets] + end] - self._price_sums[series.base[assets] + begin]


history_of = lru_cache(maxsize=1)(History)


class Revisions:
    def __init__(self, history: History, first: int, ledger: Ledger) -> None:
        self.history, self.market, self.first, self.ledger = history, history.market, first, ledger
        self.withdrawn: list[SeenAction] = []  # booked lately, and no longer in the data on that day
        self.rows: list[dict[str, Any]] = []  # for `action_rows`
        self.late: list[LateAction] = []

    def remember(self, day: int) -> dict[str, Any]:
        assets = self.market.listed(day).assets
        recent = self.market.day_numbers[day] - NEARBY_DAYS
        return {
            "assets": assets,
            "prices": self.history.price_checksums(assets, self.first, day),
            "actions": self.history.action_checksum(self.first, day),
            "reported": [zlib.crc32(line.encode()) for line in self._reported()],
            "withdrawn": [tuple(seen) for seen in self.withdrawn if seen.day >= recent],
        }

    def _reported(self) -> list[str]:
        """A fetch keeps stored days as they are, and lists what the vendor has changed."""
        return [str(line) for line in self.market.about.extra.get("fetch", {}).get("revisions", [])]

    def compare_prices(self, saved: dict[str, Any], numbers: dict[int, int], day: int) -> None:
        assets = np.array([numbers[asset] for asset in saved["assets"].tolist()], np.int64)
        kept = assets < len(self.market.assets)
        changed = assets[kept][self.history.price_checksums(assets[kept], self.first, day) != saved["prices"][kept]]
        for line in self._reported():
            if zlib.crc32(line.encode()) not in saved["reported"]:
                self.ledger.notice(-1, "restated", f"the vendor now differs from what was stored: {line}")
        detail = "prices on days already booked have changed in the data; the books stay as they were"
        if len(changed) > MANY:
            self.ledger.notice(-1, "restated", f"for {len(changed)} assets, {detail}")
        else:
            for asset in changed.tolist():
                self.ledger.notice(asset, "restated", detail)

    def actions_changed(self, saved: dict[str, Any], day: int) -> bool:
        self.withdrawn = [SeenAction(*seen) for seen in saved["withdrawn"]]
        return self.history.action_checksum(self.first, day) != saved["actions"]

    def compare_actions(self, connection: Connection, run_id: int, broker: LiveBroker, day: int) -> None:
        now = dict(self.history.seen_on(range(self.first + 1, day + 1)))
        before = stored.seen_actions(connection, run_id)
        gone = self.withdrawn = [seen for seen in before if seen not in now]
        known = set(before)
        for seen, action in now.items():
            if seen in known:
                continue
            date, added = np.datetime64(seen.day, "D"), None
            if earlier := _same_action(seen, gone):
                detail = f"the {seen.kind} booked as {earlier.terms or 'unknown'} is now {seen.terms} on {date}"
                self.ledger.notice(action.asset, "restated", f"{detail}; the books stay as they were")
            elif shares := self._shares_then(connection, run_id, broker, seen, action, now):
                detail = f"the {seen.kind} of {date} ({seen.terms}) is booked today, on the {shares:g} shares held then"
                self.ledger.notice(action.asset, "late action", detail)
                added = shares * float(action.ratio - 1) if isinstance(action, Split) else None
            self._note(seen, self.market.day_numbers[day + 1], added)
        noticed = {row["asset"] for row in self.rows}
        recent = self.market.day_numbers[day] - NEARBY_DAYS
        for seen in gone:
            owners = self.history.assets.by_key.get(seen.asset)
            if owners and seen.day >= recent and seen.asset not in noticed:
                detail = f"the {seen.kind} booked on {np.datetime64(seen.day, 'D')} has left the data, or moved"
                self.ledger.notice(owners[-1].asset, "restated", f"{detail}; the books stay as they were")

    def _shares_then(
        self,
        connection: Connection,
        run_id: int,
        broker: LiveBroker,
        seen: SeenAction,
        action: Action,
        everything: dict[SeenAction, Action],
    ) -> float:
        """The shares that earned a late action, which this also queues for the broker."""
        current = broker.shares(action.asset)
        change = stored.share_changes_since(connection, run_id, seen)
        if math.isclose(current, change, rel_tol=1e-9, abs_tol=1e-9):
            return 0.0
        # Splits that are being booked late just now came before it.
        shares = current - change + sum(row["added_shares"] or 0 for row in self.rows if row["asset"] == seen.asset)
        queued = {row["day"] for row in self.rows}
        if isinstance(action, Split):  # its extra shares have been through any split booked since
            splits = (other for key, other in everything.items() if key.day > seen.day and key.day not in queued)
            since = [other.ratio for other in splits if isinstance(other, Split) and other.asset == action.asset]
            shares *= float(math.prod(since))
        assets = [action.asset, *([action.other] if isinstance(action, Spinoff | Merger) and action.other >= 0 else [])]
        earned = {asset: stored.earned(connection, run_id, self.history.assets.keys[asset]) for asset in assets}
        ends = isinstance(action, Merger | Delisting)
        payout = stored.assumed_payout_since(connection, run_id, seen) if ends else None
        self.late.append(LateAction(action, shares, earned, payout))
        return shares

    def open_day(self, day: int, brokers: list[LiveBroker]) -> None:
        """Tell the brokers, the account's own last, what is late and what they have booked under another date."""
        repeats = []
        for seen, action in self.history.seen_on([day] if day > self.first else []):
            if earlier := _same_action(seen, self.withdrawn):
                repeats.append(action)
                detail = f"today's {seen.kind} was booked on {np.datetime64(earlier.day, 'D')}, its date at the time"
                self.ledger.notice(action.asset, "restated", detail)
            self._note(seen, seen.day, None)
        for broker in brokers:
            broker.booked_already = repeats
            broker.late = self.late if broker is brokers[-1] else [LateAction(late.action) for late in self.late]
        self.late = []

    def notice_jumps(self, day: int) -> None:
        series, universe = self.market.series, self.market.universe(day - 1)
        closes, opens = series.close[universe.slots + day], series.open[universe.slots + day]
        growth = 1 + series.returns[universe.slots + day]
        growth = growth if series.closes_only else np.where(np.isnan(opens), growth, growth * opens / closes)
        for position in np.flatnonzero(~np.isnan(closes) & (abs(growth - 1) > 0.2)).tolist():
            if ratio := looks_like_split(float(growth[position])):
                detail = f"the price moved {growth[position] - 1:+.0%}, like a split of {ratio} that the data lacks"
                self.ledger.notice(int(universe.assets[position]), "possible split", detail)

    def _note(self, seen: SeenAction, booked_on: int, added_shares: float | None) -> None:
        self.rows.append(seen._asdict() | {"booked_on": booked_on, "added_shares": added_shares})


def _same_action(seen: SeenAction, gone: list[SeenAction]) -> SeenAction | None:
    """One that was booked and has left the data, of which this is a new version: other terms, or a nearby date."""
    endings = ("merger", "delist")
    for earlier in gone:
        if earlier.asset == seen.asset:
            if earlier.kind == seen.kind and abs(earlier.day - seen.day) <= NEARBY_DAYS:
                return earlier
            if earlier.kind in endings and seen.kind in endings:
                return earlier
    return None
