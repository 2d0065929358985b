"""The result of a sweep, and reading or deleting a stored one."""

from __future__ import annotations

import math
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from nextopen.analysis.ranking import RankedSweep
from nextopen.results import Results, sql
from nextopen.storage.format import DEFAULT_PATH
from nextopen.storage.reader import Parameters
from nextopen.storage.stores import DatabaseStore

if TYPE_CHECKING:
    import pandas as pd


class Sweep(RankedSweep):
    """A sweep's ranking and verdicts, and its points as ordinary runs."""

    scratch: TemporaryDirectory[str] | None = None  # The folder that holds `db`, if the user named no database.

    def results(self, top: int | None = None) -> Results:
        """The points as ordinary runs: all of them, or each window's `top`."""
        wanted = [point["run"] for point in self.points if top is None or (point["rank"] or math.inf) <= top]
        return Results(DatabaseStore(self.db, wanted, keep_alive=self.scratch))

    def sql(self, query: str, parameters: Parameters = ()) -> pd.DataFrame:
        """Ask the sweep's database a read-only query."""
        return sql(query, parameters, self.db)


def load_sweep(name: str | None = None, db: Path | str = DEFAULT_PATH, prior_trials: int | None = None) -> Sweep:
    """A stored sweep, the latest by default, ranked and judged on the points that it has so far."""
    return Sweep.load(name, db, prior_trials)


def delete_sweep(name: str, db: Path | str = DEFAULT_PATH) -> None:
    """Delete a sweep with all its runs."""
    from nextopen.storage import sweeps
    from nextopen.storage.database import Database

    with Database(db, create=False) as database:
        sweeps.delete(database, name)
