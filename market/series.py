"""Values that belong to no asset, such as VIX or a bill rate, as they were known on each day."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np

from nextopen.market.dataset import Dates, Floats, SeriesTable
from nextopen.support.errors import AgentError, DataError

FEWEST_TO_JUDGE = 20  # With fewer days, a rate cannot be told from a return.
# A return moves by more than this on most days, and changes its sign on more than this share of them. A rate does not.
RESTLESS_STEP, SIGN_CHANGES = 0.001, 0.2


class MarketSeries:
    """Each series with a value for every trading day: the latest dated on or before it, and NaN until the first."""

    def __init__(self, table: SeriesTable | None, dates: Dates) -> None:
        columns = {} if table is None else {name: _carried(table, name, dates) for name in sorted(table.values)}
        self._columns, self.names, self._dates = columns, tuple(columns), dates

    def __getitem__(self, name: str) -> Floats:
        if name not in self._columns:
            raise AgentError(
                f"the data has no series {name!r} (it has: {', '.join(self.names) or 'none'}). "
                "`nextopen data import --series FILE` adds the columns of a file"
            )
        return self._columns[name]

    def yearly_rate(self, name: str, first: int, what: str) -> Floats:
        """A series as a yearly fraction that is known from the day `first` on. Messages begin with `what`."""
        name = rate_name(name, self.names)
        if name not in self._columns:
            raise DataError(
                f"{what} is neither a yearly fraction, such as 0.04, nor a series in the data (it has: "
                f"{', '.join(self.names) or 'none'}). `nextopen data import --series FILE` adds the columns of a file"
            )
        rates = self._columns[name]
        known = rates[~np.isnan(rates)]
        if (too_large := np.abs(rates) >= 1).any():
            value = f"{rates[too_large.argmax()]:g} on {self._dates[too_large.argmax()]}"
            raise DataError(f"{what}: {name} is {value}, so it is no yearly fraction. 4% a year must be written 0.04")
        is_restless = len(known) >= FEWEST_TO_JUDGE and np.median(np.abs(np.diff(known))) > RESTLESS_STEP
        if is_restless and np.mean(known[1:] * known[:-1] < 0) > SIGN_CHANGES:
            raise DataError(f"{what}: {name} keeps changing its sign, so it is a return and not a yearly rate")
        if np.isnan(rates[first]):
            since = f"until {self._dates[len(rates) - len(known)]}" if len(known) else "on any day of the data"
            raise DataError(f"{what}: {name} has no value {since}, and the run starts on {self._dates[first]}")
        return rates

    def digest(self) -> bytes:
        """Every value in use, for the dataset's fingerprint."""
        return b"".join(name.encode() + values.tobytes() for name, values in self._columns.items())


def rate_name(name: str, names: Collection[str]) -> str:
    """The import gives a rate in another unit, such as French's RF, a companion that is a yearly fraction."""
    return f"{name}_yearly" if f"{name}_yearly" in names else name


def _carried(table: SeriesTable, name: str, dates: Dates) -> Floats:
    rows = np.flatnonzero(~np.isnan(table.values[name]))
    rows = rows[np.argsort(table.date[rows], kind="stable")]
    known, values = table.date[rows], table.values[name][rows]
    for place in np.flatnonzero((known[1:] == known[:-1]) & (values[1:] != values[:-1]))[:1]:
        cause = f"a duplicate {name} on {known[place]} conflicts with {table.origin.other_row(rows[place])}"
        raise table.origin.error(rows[place + 1], cause)
    return np.append(np.nan, values)[np.searchsorted(known, dates, "right")]
