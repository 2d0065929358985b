"""What every file format is read into."""

from __future__ import annotations

from dataclasses import dataclass

from nextopen.feeds.rows import Column
from nextopen.market.dataset import Origin
from nextopen.support.errors import DataError


@dataclass(frozen=True)
class Sheet:
    """A table as it stood in its file, before its columns are given a meaning."""

    headers: list[str]
    columns: list[Column]
    origin: Origin
    label: str  # the name of the file or worksheet, which may tell the symbol or the kind of table
    tickers: list[str] | None = None  # a second header row, with each column's symbol
    title: str = ""  # the lines above the header
    semicolons: bool = False  # where these separate cells, 1.234 may well be a whole number

    def error(self, cause: str) -> DataError:
        """A refusal that points at the header."""
        return self.origin.error(-1, cause)
