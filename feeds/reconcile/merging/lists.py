"""Merging index spells."""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from nextopen.feeds.reconcile.merging.changes import Change, Changes
from nextopen.feeds.reconcile.merging.pairs import NO_END
from nextopen.market.dataset import DAY, NAT, MemberTable, Text, date_of, epoch_day_of


class Spell(NamedTuple):
    """One row of `members`. Its end is NO_END while it has none."""

    symbol: str
    id: str
    start: np.datetime64
    end: np.datetime64

    def overlaps(self, other: Spell) -> bool:
        return bool(self.start == other.start or (self.start < other.end and other.start < self.end))


def spells_of(members: MemberTable) -> list[Spell]:
    ids = [""] * len(members.start) if members.id is None else members.id.tolist()
    ends = np.where(np.isnat(members.end), NO_END, members.end)
    return list(map(Spell, members.symbol.tolist(), ids, members.start, ends))


def table_of(spells: list[Spell]) -> MemberTable:
    starts, ends = (np.array([spell[column] for spell in spells], "datetime64[D]") for column in (2, 3))
    ids = Text.of(spell.id for spell in spells) if any(spell.id for spell in spells) else None
    ends[ends == NO_END] = NAT
    return MemberTable(Text.of(spell.symbol for spell in spells), starts, ends, ids)


def merge_members(
    stored: MemberTable | None, new: MemberTable | None, last: np.datetime64, complete: bool, changes: Changes
) -> MemberTable | None:
    """`last` is the last stored day. A copy that is not `complete` may be stale, so it cannot take a change back."""
    if stored is None or new is None:
        changes.added["members"] += len(new.start) if new else 0
        return new or stored
    unmatched, merged = defaultdict(list), []
    for spell in spells_of(stored):
        unmatched[spell[:2]].append(spell)

    def report(spell: Spell, date: np.datetime64, detail: str, is_addition: bool = False) -> None:
        changes.added["members"] += is_addition
        if date <= last:
            changes.past.append(Change(date_of(epoch_day_of(date)), spell.symbol, detail, "members", is_addition))
        else:
            changes.upcoming += 1

    for spell in spells_of(new):
        same = [old for old in unmatched[spell[:2]] if old.overlaps(spell)]
        unmatched[spell[:2]] = [old for old in unmatched[spell[:2]] if old not in same]
        if not same:
            report(spell, spell.start, "joined the index", is_addition=True)
        elif spell.start != same[0].start:
            report(spell, min(spell.start, same[0].start), f"now joins the index on {spell.start}, not {same[0].start}")
        if same and spell.end != (end := same[-1].end):
            if spell.end == NO_END and not complete:
                spell = spell._replace(end=end)
            elif end > last:
                report(spell, spell.end, "left the index", is_addition=True)
            else:
                now = "not at all" if spell.end == NO_END else f"on {spell.end}"
                report(spell, min(spell.end, end), f"now leaves the index {now}, not on {end}")
        merged.append(spell)
    unlisted = [spell for spells in unmatched.values() for spell in spells]
    if complete:
        for spell in unlisted:
            report(spell, spell.start, "this spell in the index is no longer listed")
        return new
    return table_of(merged + unlisted)


def members_as_known(stored: list[Spell], new: MemberTable, until: np.datetime64) -> MemberTable:
    """The stored spells up to and including a date, and the new ones after it."""

    def past(spells: list[Spell]) -> set[Spell]:
        return {s._replace(end=min(s.end, until + DAY)) for s in spells if s.start <= until and s.start < s.end}

    fresh, known = spells_of(new), past(stored)
    if past(fresh) == known:
        return new
    later = [s._replace(start=max(s.start, until + DAY)) for s in fresh if s.end > until + DAY]
    current = {spell[:2]: spell for spell in known if spell.end == until + DAY}
    for place, spell in enumerate(later):
        if spell.start == until + DAY and spell[:2] in current:
            known.remove(current[spell[:2]])
            later[place] = spell._replace(start=current.pop(spell[:2]).start)
    return table_of([*sorted(known), *later])
