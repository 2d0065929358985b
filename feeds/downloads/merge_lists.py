"""Add a download's index spells and characteristics to the stored ones."""

from __future__ import annotations

from collections import defaultdict

import numpy as np
import pandas as pd

from nextopen.feeds.downloads.frames import joined
from nextopen.feeds.downloads.merge_prices import KEY, rows_of
from nextopen.feeds.downloads.results import FetchResult, Revision

OPEN = pd.Timestamp("2200-01-01")  # stands for the end of a spell that has none yet


def merge_members(stored: pd.DataFrame, new: pd.DataFrame, today: pd.Timestamp, result: FetchResult) -> pd.DataFrame:
    """`today` is the last stored day. A spell may gain an end, or move one still to come; the past stays."""
    if stored.empty or new.empty:
        result.added["members"] += len(new)
        return joined([stored, new])
    merged, add = stored.copy(), []
    spells, matched = defaultdict(list), set()
    for row in rows_of(stored.fillna({"end": OPEN})):
        spells[row.symbol].append(row)

    def report(to: list[Revision], date: pd.Timestamp, symbol: str, detail: str) -> None:
        if date <= today:
            to.append(Revision(date.date(), symbol, detail))

    for row in rows_of(new.fillna({"end": OPEN}).sort_values("start")):
        same = [
            old for old in spells[row.symbol] if old.start == row.start or (old.start < row.end and row.start < old.end)
        ]
        if not same:
            add.append(row.Index)
            report(result.late, row.start, row.symbol, "joined the index")
            continue
        old = same[0]
        matched |= {spell.Index for spell in same}
        if row.start != old.start:
            if min(row.start, old.start) > today:
                merged.loc[old.Index, "start"] = row.start
            report(
                result.revisions, min(row.start, old.start), row.symbol, f"now joins the index on {row.start.date()}"
            )
        if row.end != old.end and old.end <= today:
            end = "not at all" if row.end == OPEN else f"on {row.end.date()}"
            report(result.revisions, old.end, row.symbol, f"now leaves the index {end}")
        elif row.end not in (old.end, OPEN):  # an announced exit outlasts a list that has yet to hear of it
            merged.loc[old.Index, "end"] = row.end
            result.added["members"] += 1
            report(result.late, row.end, row.symbol, "left the index")
            spells[row.symbol] = [
                spell._replace(end=row.end) if spell is old else spell for spell in spells[row.symbol]
            ]
    for row in rows_of(stored[~stored.index.isin(matched)]):
        report(result.revisions, row.start, row.symbol, "this spell in the index is no longer listed")
    result.added["members"] += len(add)
    return new if result.revised else joined([merged, new.loc[add]])


def merge_characteristics(stored: pd.DataFrame, new: pd.DataFrame, result: FetchResult) -> pd.DataFrame:
    names = [name for name in new.columns if name not in (*KEY, "id")]
    stored, new = stored.copy(), new.copy()
    for name in names:
        if name not in stored:
            continue
        old, vendor = (rows[[*KEY, name]].dropna().set_axis([*KEY, "value"], axis=1) for rows in (stored, new))
        both = vendor.reset_index(names="new").merge(old.reset_index(names="old"), on=KEY, suffixes=("", "_stored"))
        revised = both[~np.isclose(both["value"], both["value_stored"], rtol=1e-9, atol=0)]
        result.revisions += [
            Revision(row.date.date(), row.symbol, f"{name} of {row.value_stored:.6g} is now {row.value:.6g}")
            for row in rows_of(revised)
        ]
        if result.revised:
            stored.loc[revised["old"], name] = revised["value"].to_numpy()
        new.loc[both["new"], name] = np.nan
    new = new.dropna(how="all", subset=names)
    result.added["characteristics"] += len(new)
    return joined([stored, new])
