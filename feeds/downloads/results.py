"""What a fetch reports."""

from __future__ import annotations

import datetime
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from nextopen.support.errors import NextopenError

SHOWN = 10  # A longer list of symbols or revisions is cut short when it is printed.

# Until this long after the close, a vendor's bar may hold a running price.
FINAL_AFTER = datetime.timedelta(hours=1)


class FetchError(NextopenError):
    """A download failed. The dataset is as it was, and the fetch can be tried again."""


class Revision(NamedTuple):
    """News about a day that was stored already."""

    date: datetime.date
    symbol: str
    detail: str

    def __str__(self) -> str:
        return f"{self.date} {self.symbol}: {self.detail}"


@dataclass
class FetchResult:
    """What one fetch did to a dataset. It prints as the command does."""

    folder: Path
    changed: bool = False  # Whether the folder was written.
    first_date: datetime.date | None = None
    last_date: datetime.date | None = None
    symbols: int = 0
    added: dict[str, int] = field(default_factory=dict)  # How many rows are new, by table.
    late: list[Revision] = field(default_factory=list)  # Rows that were added under an earlier date.
    revisions: list[Revision] = field(default_factory=list)  # Stored values that the vendor has changed.
    skipped: dict[str, str] = field(default_factory=dict)  # The symbols that got nothing this time, and why.
    notes: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        return "\n".join(self.lines())

    def lines(self) -> list[str]:
        added = ", ".join(f"{count:,} to {table}" for table, count in self.added.items() if count)
        symbols = f"{self.symbols:,} symbol{'s' * (self.symbols != 1)}"
        lines = [
            f"{self.folder}: {symbols}, {self.first_date} to {self.last_date}.",
            f"Rows added: {added}." if added else "Nothing new.",
            *self.notes,
        ]
        by_reason = defaultdict(list)
        for symbol, reason in self.skipped.items():
            by_reason[reason].append(symbol)
        lines += [f"Skipped {', '.join(_some(names))}: {reason}." for reason, names in by_reason.items()]
        for title, news in (
            ("Reported late, and added", self.late),
            ("Corrected by the vendor", self.revisions),
        ):
            lines += [f"{title}:", *(f"  {line}" for line in _some(news))] if news else []
        return lines


def _some(items: Sequence[object]) -> list[str]:
    return [*map(str, items[:SHOWN]), *([f"and {len(items) - SHOWN:,} more"] if len(items) > SHOWN else [])]
