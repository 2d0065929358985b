"""A dataset's tables as typed columns: what every reader and source produces, and `Market` consumes.

Rows may come in any order. Dates are `datetime64[D]` (NaT when empty) and numbers `float64` (NaN when empty).
"""

from __future__ import annotations

import datetime
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from nextopen.support.errors import DataError

Floats = NDArray[np.float64]
Ints = NDArray[np.integer[Any]]
Bools = NDArray[np.bool_]
Dates = NDArray[np.datetime64]
DAY = np.timedelta64(1, "D")
NAT = np.datetime64("NaT", "D")

# Where a dataset's prices came from, which tells how a later copy from the same source may differ.
#   as-traded: the source gave them as they were traded, so every digit counts.
#   recovered: they, or the actions, were worked out from adjusted figures, and carry the rounding of those.
#   adjusted: they are total-return prices, and the source rescales the past at each split or dividend.
#   index: they were compounded from returns, so their level means nothing.
Basis = Literal["as-traded", "recovered", "adjusted", "index"]

# In the order in which the actions of one day apply.
ACTION_KINDS = ("rename", "split", "rescale", "dividend", "spinoff", "merger", "delist")
ENDINGS = ("rename", "merger", "delist")  # After each of these, the symbol is free.


@dataclass(frozen=True)
class Text:
    """A column of text, as codes into its distinct values. An empty cell is the value ''."""

    codes: Ints
    names: Sequence[str]

    @classmethod
    def of(cls, values: Iterable[str]) -> Text:
        seen: dict[str, int] = {}
        codes = np.array([seen.setdefault(value, len(seen)) for value in values], np.int32)
        return cls(codes, list(seen))

    @classmethod
    def repeated(cls, value: str, count: int) -> Text:
        return cls(np.zeros(count, np.int32), [value])

    @classmethod
    def joined(cls, texts: Sequence[Text]) -> Text:
        """One column after another. The first keeps its codes."""
        seen: dict[str, int] = {}
        parts = []
        for place, text in enumerate(texts):
            if not place or text.names != texts[place - 1].names:
                new_codes = [seen.setdefault(name, len(seen)) for name in text.names]
                are_same, recoded = new_codes == list(range(len(new_codes))), np.array(new_codes, np.int32)
            if are_same:
                parts.append(text.codes)
            else:
                parts.append(np.broadcast_to(recoded, len(text)) if len(recoded) == 1 else recoded[text.codes])
        return cls(np.concatenate(parts), list(seen))

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, row: int | np.integer[Any]) -> str:
        return self.names[int(self.codes[row])]

    def take(self, rows: Ints | Bools) -> Text:
        return Text(self.codes[rows], self.names)

    def where(self, test: Callable[[str], object]) -> Bools:
        """Which rows pass a test. It is applied once to each distinct value."""
        answers = np.array([bool(test(name)) for name in self.names], bool)
        return answers[self.codes] if answers.any() else np.zeros(len(self), bool)

    def equals(self, value: str) -> Bools:
        return self.where(lambda name: name == value)

    def is_in(self, values: Container[str]) -> Bools:
        return self.where(lambda name: name in values)

    def used_names(self) -> set[str]:
        """`names` may also have values that no row has any longer."""
        return {self.names[code] for code in np.flatnonzero(np.bincount(self.codes)).tolist()}

    def tolist(self) -> list[str]:
        return [self.names[code] for code in self.codes.tolist()]


@dataclass(frozen=True)
class Origin:
    """Where a table's rows came from, so that a message can name the file and the row."""

    file: str
    first_row: int = 2  # as a spreadsheet counts: the header is row 1
    rows: Ints | None = None  # each row's number, where they do not simply count up from `first_row`
    files: Text | None = None  # each row's file, where the table was joined from several

    def row(self, index: int | np.integer[Any]) -> int:
        return self.first_row + int(index) if self.rows is None else int(self.rows[index])

    def row_numbers(self, count: int) -> Ints:
        """Of all the rows of a table that has so many."""
        return np.arange(self.first_row, self.first_row + count, dtype=np.int32) if self.rows is None else self.rows

    def row_files(self, count: int) -> Text:
        return self.files or Text.repeated(self.file, count)

    def other_row(self, index: int | np.integer[Any]) -> str:
        """For a message about two rows."""
        return f"row {self.row(index)}" + ("" if self.files is None else f" of {self.files[index]}")

    def error(self, index: int | np.integer[Any], cause: str) -> DataError:
        file = self.file if self.files is None else self.files[index]
        return DataError(f"{file}, row {self.row(index)}: {cause}")


@dataclass(frozen=True)
class BarTable:
    """Prices as traded. `open` is None for data with closes only."""

    date: Dates
    symbol: Text
    open: Floats | None
    close: Floats
    high: Floats | None = None
    low: Floats | None = None
    volume: Floats | None = None
    id: Text | None = None
    origin: Origin = Origin("bars")


@dataclass(frozen=True)
class ActionTable:
    """Corporate actions. `ratio` stays the text that was written (`7`, `1.5`, `1/10`), so that it is exact."""

    date: Dates
    symbol: Text
    kind: Text
    ratio: Text
    amount: Floats
    other: Text
    pay_date: Dates
    id: Text | None = None
    origin: Origin = Origin("actions")

    @classmethod
    def of(cls, rows: Sequence[dict[str, Any]]) -> ActionTable:
        """From one mapping per action, with the columns that it needs."""

        def text(column: str) -> Text:
            return Text.of("" if row.get(column) is None else str(row[column]) for row in rows)

        def dates(column: str) -> Dates:
            return np.array([row.get(column) for row in rows], "datetime64[D]")

        amount = np.array([row.get("amount") for row in rows], np.float64)
        ids = text("id") if any("id" in row for row in rows) else None
        return cls(
            dates("date"), text("symbol"), text("kind"), text("ratio"), amount, text("other"), dates("pay_date"), ids
        )


@dataclass(frozen=True)
class MemberTable:
    """Index spells. `end` is the first day out, and NaT while the asset is still in."""

    symbol: Text
    start: Dates
    end: Dates
    id: Text | None = None
    origin: Origin = Origin("members")


@dataclass(frozen=True)
class CharacteristicTable:
    """Numbers and labels about assets, each dated the day on which it became known.

    A row of labels alone may have no date. It then holds for every asset from the day that it takes the symbol.
    """

    date: Dates
    symbol: Text
    values: dict[str, Floats]
    id: Text | None = None
    origin: Origin = Origin("characteristics")
    labels: dict[str, Text] = field(default_factory=dict)


@dataclass(frozen=True)
class SeriesTable:
    """Numbers that belong to no asset, each known at the close of its date."""

    date: Dates
    values: dict[str, Floats]
    origin: Origin = Origin("series")


@dataclass(frozen=True)
class About:
    """What `dataset.toml` says."""

    name: str = "data"  # the path as the user gave it, or a short label; not stored
    source: str = ""
    calendar: str = "XNYS"
    closures: tuple[str, ...] = ()  # ISO dates of closures that the calendar does not know
    synthetic: bool = False
    basis: Basis = "as-traded"
    notes: tuple[str, ...] = ()  # what an import understood or assumed
    ids: tuple[str, ...] = ()  # Ids that assets were given earlier, which they keep when history is added.
    left_out: dict[str, str] = field(default_factory=dict)  # Symbols that a reader left out, each with the reason.
    extra: dict[str, Any] = field(default_factory=dict)  # further tables, such as how to fetch again


@dataclass(frozen=True)
class Dataset:
    """Prices as traded and the tables that go with them, as they were read. A `Market` checks them."""

    bars: BarTable
    actions: ActionTable | None = None
    members: MemberTable | None = None
    characteristics: CharacteristicTable | None = None
    about: About = field(default_factory=About)
    series: SeriesTable | None = None


def epoch_day_of(date: str | datetime.date | np.datetime64) -> int:
    """A date as a number of days since 1970."""
    return int(np.array(date, "datetime64[D]").astype(np.int64))


def date_of(epoch_day: int) -> datetime.date:
    return datetime.date(1970, 1, 1) + datetime.timedelta(days=epoch_day)


def parse_ratio(text: str) -> Fraction | None:
    """An exact positive ratio from `7`, `1.5` or `1/10`; None if the text is not one."""
    try:
        parts = [part.strip() for part in text.split("/")]
        # float() first: Fraction would spend minutes on an exponent such as 1e999999999.
        if len(parts) > 2 or not all(1e-30 < float(part) < 1e30 for part in parts):
            return None
        return Fraction(parts[0]) / Fraction(parts[1] if len(parts) == 2 else 1)
    except ValueError:
        return None
