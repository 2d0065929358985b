"""Which runs and sweeps a report is about."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from nextopen.analysis.ranking import RankedSweep
from nextopen.reporting.live import live_names
from nextopen.storage.points import sweep_names
from nextopen.storage.reader import reading
from nextopen.storage.runs import read_runs
from nextopen.storage.stores import DatabaseStore, Store
from nextopen.support.errors import NextopenError

NEWEST_RUNS, NEWEST_SWEEPS = 16, 3
MAX_RUNS = 100


@dataclass(frozen=True)
class Contents:
    """The runs and sweeps that a report shows."""

    store: Store
    sweeps: list[RankedSweep] = field(default_factory=list)
    chosen: bool = True  # Whether the user named the runs, and so wants them compared.
    left_out: int = 0

    def __post_init__(self) -> None:
        if not (count := len(self.store.names)) and not self.sweeps:
            raise NextopenError("there are no runs to report on. `nextopen replay` makes some")
        if count > MAX_RUNS and self.chosen:
            raise NextopenError(f"a report holds at most {MAX_RUNS} runs, not {count}. Name fewer, or name their sweep")


def contents_of_database(db: Path | str, names: Sequence[str] | None) -> Contents:
    """The runs and sweeps of these names or, without names, every live account and the newest of the rest."""
    with reading(db) as connection:
        runs, sweeps = {run.run: run for run in read_runs(connection)}, sweep_names(connection)
        live = live_names(connection)
    if names is not None:
        store = DatabaseStore(db, [name for name in names if name in runs or name not in sweeps])
        return Contents(store, [RankedSweep.load(name, db) for name in dict.fromkeys(names) if name in sweeps])
    others = [name for name, run in runs.items() if run.mode != "sweep" and name not in live]
    left_out = len(others[:-NEWEST_RUNS]) + len(sweeps[:-NEWEST_SWEEPS])
    newest = [RankedSweep.load(name, db) for name in sweeps[-NEWEST_SWEEPS:]]
    return Contents(DatabaseStore(db, live + others[-NEWEST_RUNS:]), newest, chosen=False, left_out=left_out)
