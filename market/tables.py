"""Choosing and joining the rows of a dataset's tables."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Any, TypeVar

import numpy as np

from nextopen.market.dataset import (
    ActionTable,
    BarTable,
    Bools,
    CharacteristicTable,
    Ints,
    MemberTable,
    Origin,
    SeriesTable,
    Text,
)

KINDS: dict[str, type] = {
    "bars": BarTable,
    "actions": ActionTable,
    "members": MemberTable,
    "characteristics": CharacteristicTable,
    "series": SeriesTable,
}
Table = TypeVar("Table", BarTable, ActionTable, MemberTable, CharacteristicTable, SeriesTable)


def columns_of(table: Table) -> dict[str, Any]:
    """Each is an array, a `Text`, a dict of those, or None if the table lacks it."""
    return {field.name: getattr(table, field.name) for field in fields(table) if field.name != "origin"}


def flat_columns(table: Table) -> dict[str, Any]:
    """The columns as a file or a frame has them: one for each characteristic or series, and none that is lacking."""
    columns = columns_of(table)
    columns |= columns.pop("values", {}) | columns.pop("labels", {})
    return {name: column for name, column in columns.items() if column is not None}


def row_count(table: Table) -> int:
    return len(table.start if isinstance(table, MemberTable) else table.date)


def take(table: Table, rows: Ints | Bools, with_origin: bool = True) -> Table:
    """Some of the rows. With `with_origin` they keep their file and row number, which costs time on large tables."""

    def pick(column: Any) -> Any:
        if isinstance(column, dict):
            return {name: pick(values) for name, values in column.items()}
        return None if column is None else column.take(rows) if isinstance(column, Text) else column[rows]

    origin = Origin(table.origin.file)
    if with_origin:
        origin = replace(origin, rows=table.origin.row_numbers(row_count(table))[rows], files=pick(table.origin.files))
    return replace(table, origin=origin, **{name: pick(column) for name, column in columns_of(table).items()})


def concatenate(parts: Sequence[Table], with_origin: bool = True) -> Table:
    """One table from several. A column that some of them lack is empty in their rows."""
    sizes = [row_count(part) for part in parts]

    def join(columns: list[Any]) -> Any:
        example = next((column for column in columns if column is not None), None)
        if example is None:
            return None
        if isinstance(example, dict):
            names = dict.fromkeys(name for column in columns for name in column)
            return {name: join([column.get(name) for column in columns]) for name in names}
        sized = zip(columns, sizes, strict=True)
        if isinstance(example, Text):
            return Text.joined([Text.repeated("", size) if column is None else column for column, size in sized])
        return np.concatenate([np.full(size, np.nan) if column is None else column for column, size in sized])

    origin = Origin(parts[-1].origin.file)
    if with_origin:
        origins = [(part.origin, size) for part, size in zip(parts, sizes, strict=True)]
        rows = np.concatenate([own.row_numbers(size) for own, size in origins])
        origin = replace(origin, rows=rows, files=Text.joined([own.row_files(size) for own, size in origins]))
    joined = {name: join([getattr(part, name) for part in parts]) for name in columns_of(parts[0])}
    return replace(parts[0], origin=origin, **joined)
