"""Insert arrays through the driver, many rows to a statement, which is several times faster than a row at a time."""

from __future__ import annotations

import sqlite3
from array import array
from collections.abc import Mapping
from functools import lru_cache
from itertools import pairwise

import numpy as np

VALUES_A_STATEMENT = 2560
ROWS_A_GROUP = 10  # On average. Smaller groups would cost more in statements than they save.


def insert_columns(driver: sqlite3.Connection, table: str, columns: Mapping[str, int | np.ndarray]) -> None:
    """Insert numbers by column. One number stands for a whole column, and NaN becomes null.

    A column that seldom changes, such as the day or a fill's reason, is bound once for each group of rows over which it
    stays the same. Give the columns in the table's order, which spares SQLite a copy of each row.
    """
    arrays = np.broadcast_arrays(*columns.values())
    if not (size := len(arrays[0])):
        return
    is_shared, ends_group = [], np.zeros(size - 1, bool)
    for column, given in zip(arrays, columns.values(), strict=True):
        changes = column[1:] != column[:-1] if np.ndim(given) else False
        is_shared.append(np.count_nonzero(changes) <= size // ROWS_A_GROUP)
        ends_group |= changes if is_shared[-1] else False
    own = [column for column, shared in zip(arrays, is_shared, strict=True) if not shared]
    matrix = np.stack(own, axis=1, dtype=np.float64) if own else np.empty((size, 0))
    most_values = min(VALUES_A_STATEMENT, driver.getlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER) - len(arrays))
    spans = _spans([0, *(np.flatnonzero(ends_group) + 1).tolist(), size], most_values // max(len(own), 1))
    first_rows = np.stack([column[[begin for begin, _ in spans]] for column in arrays], axis=1, dtype=np.float64)
    layout = tuple(zip(columns, is_shared, strict=True))
    for (begin, end), first_row in zip(spans, first_rows, strict=True):
        values = array("d", first_row.tobytes() + matrix[begin + 1 : end].tobytes())  # Integer columns convert these.
        driver.execute(_statement(table, layout, end - begin), values)


def _spans(bounds: list[int], most_rows: int) -> list[tuple[int, int]]:
    """Cut groups of rows into statements. Only a few distinct lengths are used, so that those stay prepared."""
    spans = []
    for begin, end in pairwise(bounds):
        while begin < end:
            count = min(end - begin, most_rows)
            count -= count % 32 if count > 64 else 0
            spans.append((begin, begin + count))
            begin += count
    return spans


@lru_cache(maxsize=512)
def _statement(table: str, layout: tuple[tuple[str, bool], ...], count: int) -> str:
    """`layout` says of each column whether it is shared. Later rows take such values from the first, by number."""
    first = ", ".join("?" * len(layout))
    later = ", ".join(f"?{number}" if is_shared else "?" for number, (_, is_shared) in enumerate(layout, 1))
    # OR FAIL spares SQLite the means to undo one statement: any failure rolls the whole transaction back.
    names = ", ".join(name for name, _ in layout)
    return f"INSERT OR FAIL INTO {table} ({names}) VALUES ({first}){f', ({later})' * (count - 1)}"
