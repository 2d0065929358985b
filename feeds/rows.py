"""A table whose columns have a meaning, on its way to becoming a dataset, and the operations on such tables."""

from __future__ import annotations

import os
import re
import unicodedata
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from nextopen.market.dataset import NAT, Bools, Dates, Ints, Origin, Text

Column = Any  # Floats, Dates or Text, whichever the cells or the meaning of the column call for
LARGE = 200_000  # rows, from which threads pay
NUMBER, LABEL = "=", "#"  # What marks a characteristic or a label of the user's own among the roles.
# An empty column of each type.
TEXT, DATES, NUMBERS = Text.of([]), np.empty(0, NAT.dtype), np.empty(0)


@dataclass
class Rows:
    """A table of columns, each under its role. `headers` gives the plain header that a column had in its file.

    A column that the user named has no role of ours. It stands under its name, after NUMBER or LABEL.
    """

    columns: dict[str, Column]
    origin: Origin
    headers: dict[str, str] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    def __contains__(self, role: str) -> bool:
        return role in self.columns

    def __getitem__(self, role: str) -> Column:
        return self.columns[role]

    def __setitem__(self, role: str, column: Column) -> None:
        self.columns[role] = column

    @property
    def holder(self) -> Text:
        """The column that tells assets apart: the permanent id if there is one, and otherwise the symbol."""
        return self.columns["id" if "id" in self.columns else "symbol"]

    def get(self, role: str, like: Column = NUMBERS) -> Column:
        """The column, or an empty one."""
        return self.columns[role] if role in self.columns else blank(like, len(self))

    def present(self, roles: Iterable[str]) -> list[str]:
        """Those of the roles that have a column."""
        return [role for role in roles if role in self.columns]

    def only(self, *roles: str) -> Rows:
        return replace(self, columns={role: self.columns[role] for role in self.present(roles)})

    def take(self, rows: Ints | Bools) -> Rows:
        if rows.dtype == np.bool_ and rows.all():
            return self
        rows = np.flatnonzero(rows) if rows.dtype == np.bool_ else rows
        origin = self.origin
        numbers = (rows + origin.first_row).astype(np.int32) if origin.rows is None else origin.rows[rows]
        origin = replace(origin, rows=numbers, files=None if origin.files is None else origin.files.take(rows))
        taken = in_threads(lambda column: column.take(rows), list(self.columns.values()), len(rows) > LARGE)
        return Rows(dict(zip(self.columns, taken, strict=True)), origin, self.headers)

    def files(self) -> Sequence[str]:
        return self.origin.files.names if self.origin.files else [self.origin.file]

    def refuse(self, bad: Bools, cause: str) -> None:
        if bad.any():
            raise self.origin.error(bad.argmax(), cause)


def in_threads(work: Callable[[Any], Any], items: Sequence[Any], worthwhile: bool = True) -> Iterator[Any]:
    """`map` on all cores, for work that numpy or pyarrow does. It runs only a little ahead of its consumer."""
    threads = min(len(items), os.cpu_count() or 1, 8)
    if threads < 2 or not worthwhile:
        yield from map(work, items)
        return
    with ThreadPoolExecutor(threads) as pool:
        running: deque[Future[Any]] = deque()
        for item in items:
            running.append(pool.submit(work, item))
            if len(running) > 2 * threads:
                yield running.popleft().result()
        yield from (future.result() for future in running)


def blank(like: Column, size: int) -> Column:
    return (
        Text.repeated("", size) if isinstance(like, Text) else np.full(size, NAT if like.dtype.kind == "M" else np.nan)
    )


def is_empty(column: Column) -> Bools:
    return column.where(lambda name: not name.strip()) if isinstance(column, Text) else np.isnan(column)


def respell(text: Text, spell: Callable[[str], str]) -> Text:
    spelled = Text.of(map(spell, text.names))
    return Text(text.codes if len(spelled.names) == len(text.names) else spelled.codes[text.codes], spelled.names)


def trimmed(cell: str) -> str:
    """Without outer spaces, full-width letters, or the `="0050"` by which exports protect leading zeros."""
    cell = unicodedata.normalize("NFKC", cell).strip()
    return cell[2:-1] if re.fullmatch(r'=".*"', cell) else cell


def codes_in(text: Text, names: Sequence[str]) -> Ints:
    """Each cell's place in `names`, or -1."""
    places = {name: place for place, name in enumerate(names)}
    return np.array([places.get(name, -1) for name in text.names], np.int32)[text.codes]


def join(columns: Sequence[Column]) -> Column:
    return Text.joined(columns) if isinstance(columns[0], Text) else np.concatenate(columns)


def stack(parts: Sequence[Rows]) -> Rows:
    """One table under another. Each row remembers its file, and a column that a part lacks is empty there."""
    if len(parts) == 1:
        return parts[0]
    likes = {role: column for part in parts for role, column in part.columns.items()}
    large = sum(map(len, parts)) > LARGE
    joined = in_threads(lambda role: join([part.get(role, likes[role]) for part in parts]), list(likes), large)
    columns = dict(zip(likes, joined, strict=True))
    files = Text.joined([part.origin.row_files(len(part)) for part in parts])
    name = files.names[0] + (f" and {len(files.names) - 1} more" if len(files.names) > 1 else "")
    numbers = np.concatenate([part.origin.row_numbers(len(part)) for part in parts])
    return Rows(columns, Origin(name, rows=numbers, files=files), parts[0].headers)


def keys(codes: Ints, dates: Dates) -> Ints:
    """Numbers that sort by asset, then by date."""
    return (codes.astype(np.int64) << 32) + dates.view(np.int64)


def sort(rows: Rows) -> Rows:
    codes, days = rows.holder.codes, rows["date"].view(np.int64)
    onward = days[1:] >= days[:-1]
    if (codes[1:] >= codes[:-1]).all() and (onward | (codes[1:] != codes[:-1])).all():
        return rows
    # Files mostly come in order of date, and 16-bit codes sort several times faster.
    by_date = len(rows.holder.names) < 2**16 and onward.all()
    return rows.take(np.argsort(codes.astype(np.uint16) if by_date else keys(codes, rows["date"]), kind="stable"))


def may_repeat(rows: Rows) -> bool:
    """Whether an asset may have two rows of one date. This is several times quicker than sorting them to see."""
    days = rows["date"].view(np.int64)
    first = int(days.min())
    if (size := (int(days.max()) - first + 1) * len(rows.holder.names)) > 2**29:
        return True
    seen = np.zeros(size, np.bool_)
    for block in (slice(start, start + 2**15) for start in range(0, len(days), 2**15)):  # Each fits the cache.
        seen[(days[block] - first) * len(rows.holder.names) + rows.holder.codes[block]] = True
    return int(np.count_nonzero(seen)) < len(rows)


def distinct(rows: Rows, compared: Sequence[str], report: Callable[[Rows, int, str], None] | None = None) -> Rows:
    """Sorted rows without their repeats. One that differs in a `compared` column is reported, or else refused."""
    new = changes(rows.holder.codes) | changes(rows["date"].view(np.int64))
    repeats = np.flatnonzero(~new)
    differs = np.zeros(len(repeats), np.bool_)
    for role in rows.present(compared):
        one, other = rows[role][repeats - 1], rows[role][repeats]
        differs |= (one != other) & ~(np.isnan(one) & np.isnan(other))
    clashes = repeats[differs]
    for row in clashes[changes(rows.holder.codes[clashes])].tolist():
        other = str(rows.origin.error(row - 1, "")).rstrip(": ")
        cause = f"a duplicate bar for {rows.holder[row]} on {rows['date'][row]} conflicts with {other}"
        if len(clashes) > len(rows) / 4 and "date" in rows.headers and not {"symbol", "id"} & set(rows.headers):
            cause += "; if a column tells assets apart, name it with --read columns=HEADER:symbol"
        if report is None:
            raise rows.origin.error(row, cause)
        report(rows, row, cause)
    return rows.take(new)


def changes(values: Column) -> Bools:
    """True on the first row and wherever the value differs from the one before."""
    return np.append(True, values[1:] != values[:-1])[: len(values)]


def latest(known: Bools) -> Ints:
    """For each row, the last row up to it where `known` holds."""
    return np.maximum.accumulate(np.where(known, np.arange(len(known)), 0))
