"""Values that belong to no asset, such as VIX or a bill rate, as they were known on each day."""

from __future__ import annotations

import numpy as np

from nextopen.market.dataset import Dates, Floats, SeriesTable
from nextopen.support.errors import AgentError


class MarketSeries:
    """Each series with a value for every trading day: the latest dated on or before it, and NaN until the first."""

    def __init__(self, table: SeriesTable | None, dates: Dates) -> None:
        columns = {} if table is None else {name: _carried(table, name, dates) for name in sorted(table.values)}
        self._columns, self.names = columns, tuple(columns)

    def __getitem__(self, name: str) -> Floats:
        if name not in self._columns:
            raise AgentError(
                f"the data has no series {name!r} (it has: {', '.join(self.names) or 'none'}). "
                "`nextopen data import --series FILE` adds the columns of a file"
            )
        return self._columns[name]

    def digest(self) -> bytes:
        """Every value in use, for the dataset's fingerprint."""
        return b"".join(name.encode() + values.tobytes() for name, values in self._columns.items())


def _carried(table: SeriesTable, name: str, dates: Dates) -> Floats:
    rows = np.flatnonzero(~np.isnan(table.values[name]))
    rows = rows[np.argsort(table.date[rows], kind="stable")]
    known, values = table.date[rows], table.values[name][rows]
    for place in np.flatnonzero((known[1:] == known[:-1]) & (values[1:] != values[:-1]))[:1]:
        cause = f"a duplicate {name} on {known[place]} conflicts with {table.origin.other_row(rows[place])}"
        raise table.origin.error(rows[place + 1], cause)
    return np.append(np.nan, values)[np.searchsorted(known, dates, "right")]
