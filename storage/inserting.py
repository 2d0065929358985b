"""Insert arrays through the driver, many rows to a statement, which is several times faster than a row at a time."""

from __future__ import annotations

import sqlite3
from array import array
from collections.abc import Mapping
from functools import lru_cache
from itertools import pairwise

import numpy as np

VALUES_A_STATEMENT = 2560


def insert_grouped(
    driver: sqlite3.Connection, table: str, shared: Mapping[str, int | np.ndarray], own: Mapping[str, np.ndarray]
) -> None:
    """Insert columns by name. NaN becomes null.

    Binding takes half the time, so the `shared` columns, such as the run and the day, are bound once for each group
    of rows over which they stay the same.
    """
    matrix = np.empty((len(next(iter(own.values()))), len(own)))
    for place, column in enumerate(own.values()):
        matrix[:, place] = column
    columns = [np.broadcast_to(column, len(matrix)) for column in shared.values()]
    changes = np.flatnonzero(np.any([column[1:] != column[:-1] for column in columns], axis=0)) + 1
    starts = [0, *changes.tolist()] if len(matrix) else []
    most_rows = min(VALUES_A_STATEMENT, driver.getlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER) - len(shared)) // len(own)
    names, heads = (*shared, *own), np.column_stack([column[starts] for column in columns]).tolist()
    for head, (begin, end) in zip(heads, pairwise([*starts, len(matrix)]), strict=True):
        while begin < end:
            # Only a few distinct lengths are used, so that the statements stay prepared.
            count = min(end - begin, most_rows)
            count -= count % 32 if count > 64 else 0
            values = array("d", head)  # The driver reads this faster than a list. Integer columns convert it.
            values.frombytes(matrix[begin : begin + count].tobytes())
            driver.execute(_statement(table, names, len(shared), count), values)
            begin += count


@lru_cache(maxsize=512)
def _statement(table: str, names: tuple[str, ...], shared: int, count: int) -> str:
    rows = ", ".join([f"({', '.join('?' * (len(names) - shared))})"] * count)
    # OR FAIL spares SQLite the means to undo one statement: any failure rolls the whole transaction back.
    return f"INSERT OR FAIL INTO {table} ({', '.join(names)}) SELECT {'?, ' * shared}* FROM (VALUES {rows})"
