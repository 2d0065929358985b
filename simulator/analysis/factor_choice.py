"""Which factors a user means: those in files or frames, or some of the series in a run's own data."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from nextopen.analysis.factors import Factor
from nextopen.storage.queries import RunQueries
from nextopen.support.errors import DataError

if TYPE_CHECKING:
    from nextopen.arguments import FactorsLike, ReadOptions

FRENCH_ORDER = ("Mkt-RF", "SMB", "HML", "RMW", "CMA", "Mom", "WML", "ST_Rev", "LT_Rev")
LARGEST_TYPICAL_RETURN = 0.2


@dataclass(frozen=True)
class FactorChoice:
    """The factors that a user asked for. With neither tables nor names, they are French's, if the data has them."""

    tables: Sequence[Factor] = ()
    names: Sequence[str] = ()

    @classmethod
    def of(cls, given: FactorsLike | None, read: ReadOptions | None) -> FactorChoice:
        items: list[Any] = [] if given is None else list(given) if isinstance(given, list | tuple) else [given]
        names = [name for item in items if _names_series(item) for name in item.split("+")]
        if not (tables := [item for item in items if not _names_series(item)]):
            return cls((), names)
        from nextopen.analysis.user_tables import read_factors  # The readers are slow to load.

        return cls(read_factors(tables, read), names)

    def for_run(self, queries: RunQueries) -> list[Factor]:
        """The data's own risk-free return, `RF`, comes along with any of its series."""
        stored = {name.lower(): name for name in queries.series_names()}
        names = list(self.names)
        if not names and not self.tables:
            names = [name for name in FRENCH_ORDER if name.lower() in stored]
        if unknown := [name for name in names if name.lower() not in stored]:
            known = ", ".join(stored.values()) or "none"
            raise DataError(
                f"{unknown[0]!r} is neither a file nor a series in the data of {queries.run}, which has {known}"
            )
        factors = {factor.name.lower(): factor for factor in self.tables}
        for name in map(str.lower, [*names, "rf"] if names and "rf" in stored else names):
            if name not in factors:
                factors[name] = _stored_factor(queries, stored[name])
        return list(factors.values())


def _names_series(item: object) -> bool:
    """Text that is no file, and has no file's ending or folder, names series, as in `Mkt-RF+SMB`."""
    return isinstance(item, str) and not (re.search(r"[/\\]|\.\w+$", item) or Path(item).is_file())


def _stored_factor(queries: RunQueries, name: str) -> Factor:
    days, values = np.array(queries.series(name)).T
    if np.median(np.abs(values)) > LARGEST_TYPICAL_RETURN or values.min() <= -1:
        raise DataError(f"the series {name} does not hold returns as fractions, so it cannot be a factor")
    return Factor(name, days.astype(np.int64).astype("datetime64[D]"), values)
