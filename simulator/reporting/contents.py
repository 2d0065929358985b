"""Which runs and sweeps a report is about."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from nextopen.reporting.measures import Store
from nextopen.results import Results
from nextopen.storage.reader import reading
from nextopen.storage.stores import DatabaseStore
from nextopen.support.errors import NextopenError
from nextopen.sweeps.ranking import Sweep, load_sweep, sweep_names

NEWEST_RUNS, NEWEST_SWEEPS = 16, 3
MAX_RUNS = 100


@dataclass(frozen=True)
class Contents:
    store: Store
    sweeps: list[Sweep] = field(default_factory=list)
    chosen: bool = True  # by the user, to be compared
    left_out: int = 0


def choose(runs: Results | Sweep | str | Sequence[str] | None, db: Path | str) -> Contents:
    if isinstance(runs, Results):
        contents = Contents(runs.store)
    elif isinstance(runs, Sweep):
        contents = Contents(DatabaseStore(runs.db, []), [runs])
    else:
        with reading(db) as connection:
            stored = dict(connection.execute("SELECT run, mode = 'sweep' FROM runs ORDER BY id"))
        sweeps = sweep_names(db)
        if runs is None:
            own = [name for name, is_point in stored.items() if not is_point]
            left_out = len(own[:-NEWEST_RUNS]) + len(sweeps[:-NEWEST_SWEEPS])
            newest = [load_sweep(name, db) for name in sweeps[-NEWEST_SWEEPS:]]
            contents = Contents(DatabaseStore(db, own[-NEWEST_RUNS:]), newest, chosen=False, left_out=left_out)
        else:
            names = [runs] if isinstance(runs, str) else list(dict.fromkeys(runs))
            store = DatabaseStore(db, [name for name in names if name in stored or name not in sweeps])
            contents = Contents(store, [load_sweep(name, db) for name in names if name in sweeps])
    if not contents.store.runs and not contents.sweeps:
        raise NextopenError("there are no runs to report on. `nextopen replay` makes some")
    if len(contents.store.runs) > MAX_RUNS:
        raise NextopenError(
            f"a report holds at most {MAX_RUNS} runs, not {len(contents.store.runs)}. Name fewer, or name their sweep"
        )
    return contents
