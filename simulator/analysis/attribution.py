"""Where a run's profit came from: which symbols, and which labels such as sectors."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from nextopen.storage.queries import RunQueries

FINANCING, NO_LABEL = "(financing)", "(no label)"


@dataclass(frozen=True)
class Labels:
    """A label, such as a sector, for each symbol or asset."""

    name: str
    of: Mapping[str, str]

    def find(self, asset: str, symbols: Sequence[str]) -> str:
        """By the permanent id or, failing that, by the latest of its symbols that has a label."""
        return next((self.of[key] for key in (asset, *symbols) if key in self.of), NO_LABEL)


class Share(NamedTuple):
    """One group's part of a run's profit."""

    group: str
    pnl: float
    contribution: float  # `pnl` over the opening equity. A run's contributions sum to its total return.


def profit_by(queries: RunQueries, labels: Labels | None, opening_equity: float) -> list[Share]:
    """By label or, without labels, by symbol. The largest profit comes first."""
    sums: dict[str, float] = defaultdict(float)
    symbols = queries.symbols_by_asset() if labels else {}
    for symbol, asset, pnl in queries.profits():
        group = FINANCING if not (asset and symbol) else labels.find(asset, symbols[asset]) if labels else symbol
        sums[group] += pnl
    shares = [Share(group, pnl, pnl / opening_equity) for group, pnl in sums.items() if pnl]
    return sorted(shares, key=lambda share: (-share.pnl, share.group))
