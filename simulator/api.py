"""Public functions that take the results of both replays and sweeps."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from nextopen.analysis.ranking import RankedSweep
from nextopen.reporting.contents import Contents, contents_of_database
from nextopen.reporting.writing import write_report
from nextopen.results import Results
from nextopen.storage.format import DEFAULT_PATH
from nextopen.storage.stores import DatabaseStore


def report(
    runs: Results | RankedSweep | str | Sequence[str] | None = None,
    db: Path | str = DEFAULT_PATH,
    out: Path | str = "report.html",
    *,
    risk_free: float = 0.0,
) -> Path:
    """Write one self-contained page, and return its path.

    `runs` is the result of a replay or a sweep, or names of runs and sweeps in `db`; by default, the newest there.
    `risk_free` is a yearly rate, such as 0.04.
    """
    if isinstance(runs, Results):
        contents = Contents(runs.store)
    elif isinstance(runs, RankedSweep):
        contents = Contents(DatabaseStore(runs.db, []), [runs])
    else:
        contents = contents_of_database(db, [runs] if isinstance(runs, str) else runs)
    return write_report(contents, Path(out), risk_free)
