"""Notice what a vendor has changed about days that are booked. Those never change; what is owed is booked today."""

from __future__ import annotations

import math
import zlib
from typing import Any

import numpy as np
from sqlalchemy import Connection

from nextopen.brokers.base import Ledger
from nextopen.brokers.live import LateAction, LiveBroker
from nextopen.feeds.quality import looks_like_split
from nextopen.market.events import Action, Merger, Spinoff, Split
from nextopen.paper.history import History
from nextopen.storage import paper as stored
from nextopen.storage import schema
from nextopen.storage.paper import SeenAction

NEARBY_DAYS = 10  # an action that moves by no more is the same action
RECENT_DAYS = 5  # of prices, which are all that can be compared if the feed drops old days
MANY = 10  # beyond this many, restated assets share one notice
_ENDINGS = ("merger", "delist")
_UNCHANGED = "the books stay as they were"


class Revisions:
    def __init__(self, history: History, first: int, ledger: Ledger) -> None:
        self.history, self.market, self.first, self.ledger = history, history.market, first, ledger
        self.late: list[LateAction] = []
        self.late_for_shadows: list[LateAction] = []
        self._withdrawn: list[SeenAction] = []  # booked, and no longer in the data as they were
        # Not yet written:
        self._seen: list[SeenAction] = []
        self._replaced: list[SeenAction] = []
        self._late_shares: list[dict[str, Any]] = []

    def remember(self, day: int) -> dict[str, Any]:
        assets, numbers = self.market.listed(day).assets, self.market.epoch_days
        starts = (self.first, max(day - RECENT_DAYS, self.first))
        return {
            "assets": assets,
            "prices": {numbers[start]: self.history.price_checksums(assets, start, day) for start in starts},
            "actions": self.history.action_checksum(self.first, day),
            "reported": [zlib.crc32(line.encode()) for line in self._reported()],
            "withdrawn": [tuple(seen) for seen in self._withdrawn if seen.day >= numbers[day] - NEARBY_DAYS],
        }

    def _reported(self) -> list[str]:
        """A fetch keeps stored days as they are, and lists what the vendor has changed."""
        return [str(line) for line in self.market.about.extra.get("fetch", {}).get("revisions", [])]

    def compare_prices(self, saved: dict[str, Any], numbers: dict[int, int], day: int) -> None:
        for line in self._reported():
            if zlib.crc32(line.encode()) not in saved["reported"]:
                self.ledger.notice(-1, "restated", f"the vendor now differs from what was stored: {line}")
        since = min((start for start in saved["prices"] if start >= self.market.epoch_days[0]), default=None)
        if since is None:
            return
        assets = np.array([numbers[asset] for asset in saved["assets"].tolist()], np.int64)
        kept, start = assets < len(self.market.assets), int(np.searchsorted(self.market.epoch_days, since))
        changed = assets[kept][self.history.price_checksums(assets[kept], start, day) != saved["prices"][since][kept]]
        detail = f"prices on days already booked have changed in the data; {_UNCHANGED}"
        if len(changed) > MANY:
            self.ledger.notice(-1, "restated", f"for {len(changed)} assets, {detail}")
        else:
            for asset in changed.tolist():
                self.ledger.notice(asset, "restated", detail)

    def actions_changed(self, saved: dict[str, Any], day: int) -> bool:
        self._withdrawn = [SeenAction(*seen) for seen in saved["withdrawn"]]
        return self.history.action_checksum(self.first, day) != saved["actions"]

    def compare_actions(self, connection: Connection, run_id: int, broker: LiveBroker, day: int) -> None:
        now = dict(self.history.seen_on(range(self.first + 1, day + 1)))
        before, numbers = stored.seen_actions(connection, run_id), self.market.epoch_days
        self._withdrawn = [seen for seen in before if seen not in now and seen.day > numbers[self.first]]
        known, entries = set(before), list(now.items())
        # A new version claims its old one before any merely similar action can.
        exact = {(seen.asset, seen.kind, seen.day) for seen in self._withdrawn}
        new = sorted((seen for seen in now if seen not in known), key=lambda s: (s.asset, s.kind, s.day) not in exact)
        versions = {seen: self._note(seen) for seen in new}
        for position, (seen, action) in enumerate(entries):
            if seen in known:
                continue
            date = np.datetime64(seen.day, "D")
            if (earlier := versions[seen]) and earlier.terms:
                detail = f"the {earlier.kind} of {earlier.terms} is now a {seen.kind} of {seen.terms or '?'} on {date}"
                self.ledger.notice(action.asset, "restated", f"{detail}; {_UNCHANGED}")
                continue
            self.late_for_shadows.append(LateAction(action))
            # It is new, or gives the terms of a delisting that had none.
            since = seen._replace(day=min(seen.day, earlier.day)) if earlier else seen
            if shares := self._held_then(connection, run_id, broker.shares(action.asset), since):
                detail = f"the {seen.kind} of {date} ({seen.terms}) is booked today, on the {shares:g} shares held then"
                self.ledger.notice(action.asset, "late action", detail)
                payout = stored.assumed_payout_since(connection, run_id, since) if seen.kind in _ENDINGS else None
                booked_since = [entry for entry in entries[position + 1 :] if entry[0] in known]
                self._queue(seen, action, shares, booked_since, day, broker.terms.whole_shares, payout)
        for seen in self._withdrawn:
            if (owners := self.history.assets.by_key.get(seen.asset)) and seen.day >= numbers[day] - NEARBY_DAYS:
                detail = f"the {seen.kind} booked on {np.datetime64(seen.day, 'D')} has left the data, or moved"
                self.ledger.notice(owners[-1].asset, "restated", f"{detail}; {_UNCHANGED}")

    def _held_then(self, connection: Connection, run_id: int, held_now: float, seen: SeenAction) -> float:
        change = stored.share_changes_since(connection, run_id, seen)
        held = 0.0 if math.isclose(held_now, change, rel_tol=1e-9, abs_tol=1e-9) else held_now - change
        owed = (row for row in self._late_shares if row["asset"] == seen.asset and row["owned_from"] <= seen.day)
        return held + sum(row["shares"] for row in owed)

    def _queue(
        self,
        seen: SeenAction,
        action: Action,
        shares: float,
        booked_since: list[tuple[SeenAction, Action]],
        day: int,
        whole_shares: bool,
        payout: float | None = None,
    ) -> None:
        """The shares that a late action gives have missed every action since, so those are owed on them in turn."""
        if isinstance(action, Split):
            asset, given, kept, owned_from = action.asset, shares * action.ratio, shares, seen.day
        elif isinstance(action, Spinoff | Merger) and action.other >= 0:
            asset, given, kept, owned_from = action.other, shares * action.ratio, 0.0, seen.day + 1
        else:
            asset, given, kept, owned_from = action.asset, 0.0, 0.0, seen.day
        daily = self.market.daily
        prices = {a: float(daily.last[daily.base[a] + min(daily.stop[a] - 1, day)]) for a in (action.asset, asset)}
        self.late.append(LateAction(action, shares, prices, payout))
        if extra := (math.trunc(given) if whole_shares else given) - kept:
            dates = {"owned_from": owned_from, "booked_on": self.market.epoch_days[day + 1]}
            self._late_shares.append({"asset": self.history.assets.keys[asset], "shares": extra} | dates)
            for position, (later, missed) in enumerate(booked_since):
                if missed.asset == asset:
                    self._queue(later, missed, extra, booked_since[position + 1 :], day, whole_shares)

    def open_day(self, day: int, brokers: list[LiveBroker]) -> None:
        """Tell the brokers, the account's own last, what is late and what they have booked under another date."""
        repeats = []
        for seen, action in self.history.seen_on([day] if day > self.first else []):
            # An ending acts on the shares that are left, so it cannot be booked twice.
            if (earlier := self._note(seen)) and seen.kind not in _ENDINGS:
                repeats.append(action)
                detail = f"today's {seen.kind} was booked on {np.datetime64(earlier.day, 'D')}, its date at the time"
                self.ledger.notice(action.asset, "restated", detail)
        for broker in brokers:
            broker.booked_already, broker.late = repeats, self.late if broker is brokers[-1] else self.late_for_shadows
        self.late, self.late_for_shadows = [], []

    def notice_jumps(self, day: int) -> None:
        daily, universe = self.market.daily, self.market.universe(day - 1)
        closes, opens = daily.close[universe.slots + day], daily.open[universe.slots + day]
        growth = 1 + daily.returns[universe.slots + day]
        growth = growth if day < daily.opens_from else np.where(np.isnan(opens), growth, growth * opens / closes)
        for position in np.flatnonzero(~np.isnan(closes) & (abs(growth - 1) > 0.2)).tolist():
            if ratio := looks_like_split(float(growth[position])):
                detail = f"the price moved {growth[position] - 1:+.0%}, like a split of {ratio} that the data lacks"
                self.ledger.notice(int(universe.assets[position]), "possible split", detail)

    def write(self, connection: Connection, run_id: int) -> None:
        for earlier in self._replaced:
            stored.forget_action(connection, run_id, earlier)
        seen = [action._asdict() for action in self._seen]
        for table, rows in ((schema.booked_actions, seen), (schema.late_shares, self._late_shares)):
            if rows:
                connection.execute(table.insert(), [row | {"run_id": run_id} for row in rows])
        self._seen, self._replaced, self._late_shares = [], [], []

    def _note(self, seen: SeenAction) -> SeenAction | None:
        """Record an action. Returns the withdrawn one of which it is a new version, if any; each has one at most."""
        self._seen.append(seen)
        for earlier in sorted(self._withdrawn, key=lambda old: (old.kind != seen.kind, abs(old.day - seen.day))):
            if earlier.asset == seen.asset and _may_become(earlier, seen):
                self._withdrawn.remove(earlier)
                self._replaced.append(earlier)
                return earlier
        return None


def _may_become(earlier: SeenAction, seen: SeenAction) -> bool:
    if earlier.kind in _ENDINGS or seen.kind in _ENDINGS:
        return earlier.kind in _ENDINGS and seen.kind in _ENDINGS
    # Vendors often report a spin-off as a split or a dividend at first.
    return abs(earlier.day - seen.day) <= (NEARBY_DAYS if earlier.kind == seen.kind else 0)
