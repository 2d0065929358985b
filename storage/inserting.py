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

    Binding takes half the time. So a column that seldom changes, such as the day or a fill's reason, is bound once for
    each group of rows over which it stays the same.
    """
    arrays = dict(zip(columns, np.broadcast_arrays(*columns.values()), strict=True))
    if not (size := len(next(iter(arrays.values())))):
        return
    changes = {name: column[1:] != column[:-1] for name, column in arrays.items()}
    shared = [name for name in arrays if np.count_nonzero(changes[name]) <= size // ROWS_A_GROUP]
    shared = shared[: len(arrays) - 1]  # One column at least must have a value in each row.
    own = [name for name in arrays if name not in shared]
    starts = [0, *(np.flatnonzero(np.any([changes[name] for name in shared], axis=0)) + 1).tolist()]
    heads = np.array([arrays[name][starts] for name in shared]).reshape(-1, len(starts)).T.tolist()
    matrix, names = np.column_stack([arrays[name] for name in own]).astype(np.float64, copy=False), (*shared, *own)
    most_rows = min(VALUES_A_STATEMENT, driver.getlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER) - len(shared)) // len(own)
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
