"""Which runs and sweeps a report is about."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from nextopen.market.errors import NextopenError
from nextopen.reporting.measures import Store
from nextopen.results import Results
from nextopen.storage.reader import reading
from nextopen.storage.stores import DatabaseStore

NEWEST_RUNS, NEWEST_SWEEPS = 16, 3
MAX_RUNS = 100


@dataclass(frozen=True)
class Contents:
    store: Store
    sweeps: list[str] = field(default_factory=list)
    chosen: bool = True  # by the user, to be compared
    left_out: int = 0


def choose(runs: Results | str | Sequence[str] | None, db: Path | str) -> Contents:
    if isinstance(runs, Results):
        contents = Contents(runs.store)
    else:
        with reading(db) as connection:
            stored = dict(connection.execute("SELECT run, id IN (SELECT run_id FROM point_rows) FROM runs ORDER BY id"))
            sweeps = [name for (name,) in connection.execute("SELECT sweep FROM sweeps ORDER BY id")]
        if runs is None:
            own = [name for name, is_point in stored.items() if not is_point]
            left_out = len(own[:-NEWEST_RUNS]) + len(sweeps[:-NEWEST_SWEEPS])
            contents = Contents(DatabaseStore(db, own[-NEWEST_RUNS:]), sweeps[-NEWEST_SWEEPS:], False, left_out)
        else:
            names = [runs] if isinstance(runs, str) else list(dict.fromkeys(runs))
            store = DatabaseStore(db, [name for name in names if name in stored or name not in sweeps])
            contents = Contents(store, [name for name in names if name in sweeps])
    if not contents.store.runs and not contents.sweeps:
        raise NextopenError("there are no runs to report on. `nextopen replay` makes some")
    if len(contents.store.runs) > MAX_RUNS:
        raise NextopenError(
            f"a report holds at most {MAX_RUNS} runs, not {len(contents.store.runs)}. Name fewer, or name their sweep"
        )
    return contents
