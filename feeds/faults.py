"""Faults that belong to one symbol. A few such symbols are left out, so that they do not block the rest."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from nextopen.feeds.rows import Rows
from nextopen.market.dataset import Bools
from nextopen.support.errors import DataError

FEW = 0.25  # the largest share of symbols that may be left out
MOST_LISTED = 500


class Faults:
    """The faults found so far, each a message that names its file and row, by symbol or by permanent id."""

    def __init__(self) -> None:
        self.of: dict[str, list[str]] = defaultdict(list)

    def add(self, rows: Rows, at: int, cause: str) -> None:
        self.of[rows.holder[at]].append(str(rows.origin.error(at, cause)))

    def add_where(self, rows: Rows, bad: Bools, cause: str) -> None:
        """Record the first bad row of each symbol."""
        if len(found := np.flatnonzero(bad)):
            for at in found[np.unique(rows.holder.codes[found], return_index=True)[1]].tolist():
                self.add(rows, at, cause)

    def sound(self, rows: Rows) -> Rows:
        """The rows of the symbols that have no fault."""
        for role in rows.present(("symbol", "id") if self.of else ()):
            rows = rows.take(~rows[role].is_in(self.of))
        return rows

    def messages(self) -> list[str]:
        return [message for messages in self.of.values() for message in messages]


def refusal(messages: Iterable[str]) -> DataError:
    """One error that lists every fault."""
    lines = list(dict.fromkeys(messages))
    more = [f"and {len(lines) - MOST_LISTED:,} more faults"] * (len(lines) > MOST_LISTED)
    return DataError("\n".join(lines[:MOST_LISTED] + more))
