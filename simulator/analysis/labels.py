"""A user's own labels for assets."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

NO_LABEL = "(no label)"


@dataclass(frozen=True)
class Labels:
    """A label, such as a sector, for each symbol or asset."""

    name: str
    of: Mapping[str, str]

    def find(self, asset: str, symbols: Sequence[str]) -> str:
        """By the permanent id or, failing that, by the latest of its symbols that has a label."""
        return next((self.of[key] for key in (asset, *symbols) if key in self.of), NO_LABEL)
