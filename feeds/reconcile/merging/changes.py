"""What a merge reports."""

from __future__ import annotations

import datetime
from collections import Counter
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from nextopen.market.dataset import Dates

# `history` is bars before an asset's first stored one, and `days` are trading days that came or went. `basis` is an
# action that is written another way, to the same effect.
Subject = Literal["bars", "volume", "history", "days", "actions", "basis", "members", "characteristics", "series"]


class Change(NamedTuple):
    """News about a day that was stored already."""

    date: datetime.date
    symbol: str  # Empty if it is about the whole day.
    detail: str
    subject: Subject
    is_addition: bool = False  # It was missing, as opposed to wrong.


@dataclass
class Changes:
    """Everything that one merge did."""

    past: list[Change] = field(default_factory=list)
    added: Counter[str] = field(default_factory=Counter)  # New rows, by table.
    upcoming: int = 0  # How many changes were about days that are still to come.
    notes: list[str] = field(default_factory=list)
    bar_dates: Dates = field(default_factory=lambda: np.empty(0, "datetime64[D]"))  # Where any bar differs now.
    gone: set[str] = field(default_factory=set)  # Symbols that the new copy lacks, though it covers their last bar.
