"""Importing: a dataset appears in its folder only once it has passed the checks of `Market`."""

from __future__ import annotations

import os
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np

from nextopen.feeds.folder import check_replaceable, write_dataset
from nextopen.feeds.reading import read_dataset
from nextopen.feeds.sources import Sources
from nextopen.market.checks import check_actions
from nextopen.market.dataset import About, Dataset
from nextopen.market.tables import take
from nextopen.support.errors import DataError


def import_data(*sources: Sources, out: str | os.PathLike[str], **options: object) -> Dataset:
    """Write paths or pandas frames to the folder `out` as a Parquet dataset. `about.notes` says how they were read."""
    from nextopen.market.market import Market

    if not sources:
        raise DataError("name at least one file, folder or frame to import")
    earlier = check_replaceable(Path(out).expanduser())
    dataset = read_dataset(sources[0] if len(sources) == 1 else sources, hindsight=True, **options)
    if earlier and not earlier.synthetic:
        dataset = replace(dataset, about=_with_calendar_of(earlier, dataset.about, bool(options.get("calendar"))))
    with ThreadPoolExecutor(1) as pool:
        write_dataset(dataset, out, approve=pool.submit(Market, _worth_checking(dataset)).result)
    return dataset


def _worth_checking(dataset: Dataset) -> Dataset:
    """Where no symbol changes hands, `Market` can refuse a dividend only for its symbol, so one of each will do."""
    actions = dataset.actions
    if actions is None or dataset.bars.id is not None or not actions.kind.used_names() <= {"split", "dividend"}:
        return dataset
    check_actions(actions)
    kept = actions.kind.equals("split")
    kept[np.unique(actions.symbol.codes, return_index=True)[1]] = True
    return replace(dataset, actions=take(actions, kept))


def _with_calendar_of(earlier: About, about: About, calendar_given: bool) -> About:
    """Keep the `calendar` and `closures` of the dataset that is replaced, as users type these in by hand."""
    closures = tuple(dict.fromkeys([*earlier.closures, *about.closures]))
    if calendar_given or about.calendar != About.calendar or earlier.calendar == about.calendar:
        return replace(about, closures=closures)
    note = f"Kept the folder's calendar, {earlier.calendar}; --read calendar= names another."
    return replace(about, calendar=earlier.calendar, closures=closures, notes=(*about.notes, note))


def describe(dataset: Dataset) -> list[str]:
    """What a dataset holds, a line for each table."""
    bars = dataset.bars
    symbols = sorted(bars.symbol.used_names())
    listed = ", ".join(symbols[:8]) + (", ..." if len(symbols) > 8 else "")
    closes_only = "; closes only, so trades fill at the next close" if bars.open is None else ""
    kinds = Counter(dataset.actions.kind.tolist() if dataset.actions else ())
    days = bars.date.view(np.int64)  # No date is empty by now, and integers compare faster.
    first, last = bars.date[days.argmin()], bars.date[days.argmax()]
    lines = [
        f"Symbols: {len(symbols):,} ({listed})",
        f"Bars: {len(bars.date):,}, from {first} to {last}{closes_only}",
        "Actions: " + (", ".join(f"{n:,} {kind}{'s' * (n > 1)}" for kind, n in kinds.most_common()) or "none"),
    ]
    lines += [f"Left out {symbol}: {reason}" for symbol, reason in dataset.about.left_out.items()]
    if dataset.members:
        lines.append(f"Index spells: {len(dataset.members.start):,}")
    if dataset.characteristics:
        named = {"Characteristics": [*dataset.characteristics.values], "Labels": [*dataset.characteristics.labels]}
        lines += [f"{title}: {', '.join(names)}" for title, names in named.items() if names]
    if dataset.series:
        lines.append(f"Series, which are not traded: {', '.join(dataset.series.values)}")
    return lines
