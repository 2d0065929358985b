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
        origin = replace(origin, rows=_row_numbers(table)[rows], files=pick(table.origin.files))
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
            return join_texts([_repeated("", size) if column is None else column for column, size in sized])
        return np.concatenate([np.full(size, np.nan) if column is None else column for column, size in sized])

    origin = Origin(parts[-1].origin.file)
    if with_origin:
        files = [part.origin.files or _repeated(part.origin.file, row_count(part)) for part in parts]
        origin = replace(origin, rows=np.concatenate([_row_numbers(part) for part in parts]), files=join_texts(files))
    joined = {name: join([getattr(part, name) for part in parts]) for name in columns_of(parts[0])}
    return replace(parts[0], origin=origin, **joined)


def join_texts(texts: Sequence[Text]) -> Text:
    """The first keeps its codes."""
    names = list(texts[0].names)
    code_of = {name: code for code, name in enumerate(names)}
    codes = []
    for text in texts:
        if list(text.names) == names[: len(text.names)]:
            codes.append(text.codes)
        else:
            codes.append(
                np.array([code_of.setdefault(name, len(code_of)) for name in text.names], np.int32)[text.codes]
            )
            names += list(code_of)[len(names) :]
    return Text(np.concatenate(codes), names)


def _repeated(name: str, count: int) -> Text:
    return Text(np.zeros(count, np.int32), [name])


def _row_numbers(table: Table) -> Ints:
    origin = table.origin
    return np.arange(row_count(table)) + origin.first_row if origin.rows is None else origin.rows
