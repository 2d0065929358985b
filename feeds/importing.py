"""Importing: a dataset appears in its folder only once it has passed the checks of `Market`."""

from __future__ import annotations

import os
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from nextopen.feeds.folder import check_replaceable, write_dataset
from nextopen.feeds.reading import read_dataset
from nextopen.market.dataset import Dataset
from nextopen.support.errors import DataError


def import_data(*sources: Any, out: str | os.PathLike[str], **options: Any) -> Dataset:
    """Write paths or pandas frames to the folder `out` as a Parquet dataset. `about.notes` says how they were read."""
    from nextopen.market.market import Market

    if not sources:
        raise DataError("name at least one file, folder or frame to import")
    check_replaceable(Path(out).expanduser())
    dataset = read_dataset(sources[0] if len(sources) == 1 else sources, hindsight=True, **options)
    with ThreadPoolExecutor(1) as pool:
        write_dataset(dataset, out, approve=pool.submit(Market, dataset).result)
    return dataset


def describe(dataset: Dataset) -> list[str]:
    """What a dataset holds, a line for each table."""
    bars = dataset.bars
    symbols = sorted(bars.symbol.names[code] for code in np.flatnonzero(np.bincount(bars.symbol.codes)).tolist())
    listed = ", ".join(symbols[:8]) + (", ..." if len(symbols) > 8 else "")
    closes_only = "; closes only, so trades fill at the previous close" if bars.open is None else ""
    kinds = Counter(dataset.actions.kind.tolist() if dataset.actions else ())
    days = bars.date.view(np.int64)  # no date is empty by now, and integers compare faster
    first, last = bars.date[days.argmin()], bars.date[days.argmax()]
    lines = [
        f"Symbols: {len(symbols):,} ({listed})",
        f"Bars: {len(bars.date):,}, from {first} to {last}{closes_only}",
        "Actions: " + (", ".join(f"{n:,} {kind}{'s' * (n > 1)}" for kind, n in kinds.most_common()) or "none"),
    ]
    if dataset.members:
        lines.append(f"Index spells: {len(dataset.members.start):,}")
    if dataset.characteristics:
        lines.append(f"Characteristics: {', '.join(dataset.characteristics.values)}")
    return lines
