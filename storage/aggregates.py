"""Aggregate functions that SQLite lacks. Both skip nulls, as its own do.

They are not window functions, because Python's sqlite3 crashes when one of those meets an empty frame.
"""

from __future__ import annotations

import math
import sqlite3
from array import array
from typing import Any


class _Numbers:
    """Collects the numbers of one group."""

    def __init__(self) -> None:
        self.numbers = array("d")

    def step(self, value: float | None) -> None:
        if value is not None:
            self.numbers.append(value)


class Median(_Numbers):
    """The middle number, or the mean of the two in the middle."""

    def finalize(self) -> float | None:
        ordered, middle = sorted(self.numbers), len(self.numbers) // 2
        return (ordered[middle] + ordered[~middle]) / 2 if ordered else None


class StandardDeviation(_Numbers):
    """The sample standard deviation, with n - 1, as everywhere in Nextopen."""

    def finalize(self) -> float | None:
        if (count := len(self.numbers)) < 2:
            return None
        mean = math.fsum(self.numbers) / count
        return math.sqrt(math.fsum((number - mean) ** 2 for number in self.numbers) / (count - 1))


def add_aggregates(connection: sqlite3.Connection) -> None:
    functions: dict[str, Any] = {"median": Median, "stddev": StandardDeviation}
    for name, function in functions.items():
        connection.create_aggregate(name, 1, function)
