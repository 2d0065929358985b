"""Merging corporate actions."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nextopen.feeds.reconcile.merging.basis import BasisChange
from nextopen.feeds.reconcile.merging.changes import Change, Changes, Subject
from nextopen.feeds.reconcile.merging.pairs import Pairs, owners_of
from nextopen.market.assets import NEVER
from nextopen.market.dataset import ActionTable, Bools, Dataset, Ints, Text, date_of, parse_ratio
from nextopen.market.tables import concatenate, take

MOVED_DAYS = 10  # An action that appears this near to one of the same size that has gone has only been moved.
# A dividend that was worked out from adjusted figures may differ from one copy to the next by a share of the price.
# Beyond the last digits of that price, it may not differ by more than a share of its own amount.
PRICE_DIGITS, PRICE_ROUNDING, AMOUNT_ROUNDING = 2e-6, 1e-4, 0.01


class ActionRow(NamedTuple):
    """One action, in values that can be compared. Dates are in days since 1970."""

    owner: str
    day: int
    kind: str
    ratio: str
    amount: float  # It is -1 for none.
    other: str
    pay_day: int
    symbol: str

    @property
    def key(self) -> Key:
        return self.owner, self.day, self.kind


Key = tuple[str, int, str]  # The owner, the day and the kind. A day's dividends are compared together.
Groups = dict[Key, list[ActionRow]]


def merge_actions(
    stored: Dataset, new: Dataset, pairs: Pairs, basis: BasisChange, complete: bool, changes: Changes
) -> ActionTable:
    old = stored.actions or ActionTable.of([])
    fresh = concatenate([_on_stored_basis(new.actions or ActionTable.of([]), basis), ActionTable.of(basis.added)])
    both = concatenate([old, fresh])
    is_old = np.arange(len(both.date)) < len(old.date)
    chosen = np.union1d(_differing(both, is_old), basis.dropped).astype(np.int64)
    rows = dict(zip(chosen.tolist(), _rows(take(both, chosen)), strict=True))
    before, after = (_grouped(row for at, row in rows.items() if is_old[at] == side) for side in (True, False))

    judge = _Judge(stored, new, pairs, basis, complete)
    gone = {key for key in before if key not in after and judge.is_withdrawn(key)}
    gone |= {rows[at].key for at in basis.dropped}
    replaced = _replacements(before, after, gone, judge)
    dropped = {key: before[key] for key in sorted({*gone, *filter(None, replaced.values())})}
    taken = {key: after[key] for key in replaced}
    _report(dropped, taken, replaced, judge.last_stored_day, changes)
    keep = is_old.copy()
    keep[chosen] = [row.key not in dropped if is_old[at] else row.key in taken for at, row in rows.items()]
    return take(both, keep)


def _differing(both: ActionTable, is_old: Bools) -> Ints:
    """The rows of each asset, date and kind on which the two copies do not agree exactly. Nearly all do agree."""

    def checksums(*columns: np.ndarray) -> np.ndarray:
        """A multiplicative hash of each row. Comparing these is far quicker than comparing the rows in Python."""
        mixed = np.zeros(len(is_old), np.uint64)
        for column in columns:
            mixed = (mixed ^ (mixed >> np.uint64(29)) ^ column.astype(np.uint64)) * np.uint64(0x9E3779B97F4A7C15)
        return mixed

    keys = checksums(_owners(both).codes, both.date.view(np.int64), both.kind.codes)
    amounts = np.nan_to_num(both.amount, nan=-1.0).view(np.uint64)
    terms = checksums(keys, both.ratio.codes, amounts, both.other.codes, both.pay_date.view(np.int64))
    is_odd = np.isin(terms, np.setxor1d(terms[is_old], terms[~is_old]))
    return np.flatnonzero(np.isin(keys, keys[is_odd]))


def _replacements(before: Groups, after: Groups, gone: set[Key], judge: _Judge) -> dict[Key, Key | None]:
    """Each action to take from the new copy, and the stored one that it replaces, if any."""
    unlisted = defaultdict(list)
    for key in before.keys() - after.keys():
        unlisted[key[0]].append(key)
    replaced: dict[Key, Key | None] = {}
    for key, rows in after.items():
        if key not in before:
            nearest_first = sorted(unlisted[key[0]], key=lambda old: (abs(old[1] - rows[0].day), old))
            earlier = next((old for old in nearest_first if judge.has_become(before[old], rows, old in gone)), None)
            if earlier:
                unlisted[key[0]].remove(earlier)
            replaced[key] = earlier
        elif key in gone or not judge.is_same(before[key], rows):
            replaced[key] = key
    return replaced


def _report(dropped: Groups, taken: Groups, replaced: dict[Key, Key | None], last_day: int, changes: Changes) -> None:
    def share_ratio(groups: Groups, owner: str, day: int) -> float:
        keys = ((owner, day, kind) for kind in ("split", "rescale"))
        return math.prod(_size(groups[key])[0] for key in keys if key in groups)

    def report(row: ActionRow, detail: str, is_addition: bool = False) -> None:
        if row.day > last_day:
            changes.upcoming += 1
            return
        # A split that is listed after it was inferred, or the other way round, has the same effect as before.
        ratios = (share_ratio(groups, row.owner, row.day) for groups in (dropped, taken))
        subject: Subject = "basis" if row.kind in ("split", "rescale") and math.isclose(*ratios) else "actions"
        changes.past.append(Change(date_of(row.day), row.symbol, detail, subject, is_addition))

    for key, earlier in replaced.items():
        if earlier is None:
            changes.added["actions"] += len(taken[key])
            report(taken[key][0], _words(taken[key]), is_addition=True)
        else:
            moved = f" on {date_of(key[1])}" if key[1] != earlier[1] else ""
            detail = f"{_words(dropped[earlier])} is now {_words(taken[key])}{moved}"
            report(dropped[earlier][0]._replace(day=min(key[1], earlier[1])), detail)
    for key in sorted(dropped.keys() - replaced.values()):
        report(dropped[key][0], f"{_words(dropped[key])} is no longer listed")


class _Judge:
    """Decides what the new copy says about a stored action."""

    def __init__(self, stored: Dataset, new: Dataset, pairs: Pairs, basis: BasisChange, complete: bool) -> None:
        self.stored, self.pairs, self.basis, self.complete = stored, pairs, basis, complete
        self.is_recovered = new.about.basis == "recovered"
        self.epoch_days = pairs.dates.view(np.int64)
        self.last_stored_day = int(self.epoch_days[pairs.stored.last_day])
        self.last_new_day = int(self.epoch_days[pairs.new.last_day])
        has_bars = np.flatnonzero(pairs.new.last >= 0)
        # The copy speaks for an asset from its first bar or, if it has the asset's whole history, from its own start.
        first = np.where(pairs.stored.first < pairs.new.first, pairs.new.first, pairs.new.first.min(initial=NEVER))
        first_days = self.epoch_days[first[has_bars]].tolist()
        self.first_new_day = {pairs.owners[owner]: day for owner, day in zip(has_bars, first_days, strict=True)}

    def is_withdrawn(self, key: Key) -> bool:
        """A copy that does not list an action denies it only if it has that asset's bars from before the action."""
        owner, day, kind = key
        speaks_of_kind = kind != "rescale" if self.complete else kind in ("split", "dividend")
        is_covered = day <= self.last_new_day or (day > self.last_stored_day and self.complete)
        return speaks_of_kind and is_covered and day > self.first_new_day.get(owner, math.inf)

    def has_become(self, old: list[ActionRow], new: list[ActionRow], is_withdrawn: bool) -> bool:
        """Whether a stored action that the new copy lacks is the one that it lists under another date or kind."""
        was, now = old[0], new[0]
        if {was.kind, now.kind} <= {"merger", "delist"}:  # A company ends once, though its symbol may be used again.
            days = self._stored_days(was.owner)
            return is_withdrawn or not ((days >= min(was.day, now.day)) & (days < max(was.day, now.day))).any()
        is_near = was.kind == now.kind != "rescale" and abs(was.day - now.day) <= MOVED_DAYS
        is_late = now.day <= self.last_stored_day  # Otherwise it may simply be the next of a series.
        return is_near and (is_withdrawn or (is_late and np.allclose(_size(old), _size(new), rtol=1e-3, atol=0)))

    def is_same(self, old: list[ActionRow], new: list[ActionRow]) -> bool:
        """Whether two versions of an action differ only by rounding."""
        old_terms, new_terms = ({(row.other, row.pay_day, row.amount < 0) for row in rows} for rows in (old, new))
        if old_terms != new_terms:
            return False
        owner, day = old[0][:2]
        # The terms of a merger or a spin-off depend on the basis of both companies.
        dates, names = np.array([day], "datetime64[D]"), (owner, old[0].other)
        rounding = sum(self.basis.on(name, dates)[1][0] for name in names if name in self.basis.stairs)
        (ratio, amount), (new_ratio, new_amount) = _size(old), _size(new)
        allowed = rounding * amount
        if self.is_recovered and len(days := self._stored_days(owner)):
            rows = self.pairs.stored.rows_of(self.pairs.owner_number[owner])
            price = self.stored.bars.close[rows[max(int(np.searchsorted(days, day)) - 1, 0)]]
            allowed += PRICE_DIGITS * price + min(PRICE_ROUNDING * price, AMOUNT_ROUNDING * amount)
        return (
            len(old) == len(new) and abs(new_amount - amount) <= allowed and abs(new_ratio - ratio) <= rounding * ratio
        )

    def _stored_days(self, owner: str) -> np.ndarray:
        number, side = self.pairs.owner_number.get(owner), self.pairs.stored
        return self.epoch_days[:0] if number is None else self.epoch_days[side.days[side.rows_of(number)]]


def _on_stored_basis(actions: ActionTable, basis: BasisChange) -> ActionTable:
    """Terms for each of the new copy's shares, as terms for each stored share."""
    if not basis.stairs or not len(actions.date):
        return actions
    own, other = np.ones(len(actions.date)), np.ones(len(actions.date))
    for levels, names in ((own, owners_of(actions)), (other, actions.other)):
        for code in np.unique(names.codes).tolist():
            if names.names[code] in basis.stairs:
                rows = names.codes == code
                levels[rows] = basis.on(names.names[code], actions.date[rows])[0]
    ratios = actions.ratio.tolist()
    for row in np.flatnonzero(own != other).tolist():
        if actions.kind[row] in ("spinoff", "merger") and (ratio := parse_ratio(ratios[row])):
            ratios[row] = repr(float(ratio * other[row] / own[row]))
    return replace(actions, amount=actions.amount / own, ratio=Text.of(ratios))


def _owners(actions: ActionTable) -> Text:
    """An action may lack the id that others in its table have."""
    if actions.id is None:
        return actions.symbol
    return Text.of(key or name for key, name in zip(actions.id.tolist(), actions.symbol.tolist(), strict=True))


def _rows(actions: ActionTable) -> list[ActionRow]:
    owners, symbols = _owners(actions).tolist(), actions.symbol.tolist()
    columns = (
        owners, actions.date.view(np.int64).tolist(), actions.kind.tolist(), actions.ratio.tolist(),
        np.nan_to_num(actions.amount, nan=-1.0).tolist(), actions.other.tolist(),
        actions.pay_date.view(np.int64).tolist(), symbols,
    )  # fmt: skip
    return list(map(ActionRow._make, zip(*columns, strict=True)))


def _grouped(rows: Iterable[ActionRow]) -> Groups:
    groups = defaultdict(list)
    for row in dict.fromkeys(rows):
        groups[row.key].append(row)
    return dict(groups)


def _size(rows: list[ActionRow]) -> tuple[float, float]:
    """The ratio and the amount. Several dividends of one day count as their sum."""
    return sum(float(parse_ratio(row.ratio) or 0) for row in rows if row.ratio), sum(max(row.amount, 0) for row in rows)


def _words(rows: list[ActionRow]) -> str:
    first, (ratio, amount) = rows[0], _size(rows)
    if first.kind == "rescale":
        return f"a rescaling of earlier prices by {1 / ratio:.6g}"
    terms = [first.ratio, first.other, "" if first.amount < 0 else f"{amount:.6g}"]
    return f"a {first.kind} ({' '.join(filter(None, terms)) or 'no terms'})"
