"""Public functions that take the results of both replays and sweeps."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from nextopen.analysis.ranking import RankedSweep
from nextopen.reporting.contents import Contents, contents_of_database
from nextopen.reporting.options import ReportOptions
from nextopen.reporting.writing import write_report
from nextopen.results import Results
from nextopen.storage.format import DEFAULT_PATH
from nextopen.storage.stores import DatabaseStore

if TYPE_CHECKING:
    from nextopen.arguments import DateLike, FactorsLike, LabelsLike, ReadOptions


def report(
    runs: Results | RankedSweep | str | Sequence[str] | None = None,
    db: Path | str = DEFAULT_PATH,
    out: Path | str = "report.html",
    *,
    risk_free: float | None = None,
    start: DateLike = None,
    end: DateLike = None,
    labels: LabelsLike | None = None,
    by: str | None = None,
    factors: FactorsLike | None = None,
    read: ReadOptions | None = None,
) -> Path:
    """Write one self-contained page, and return its path.

    `runs` is the result of a replay or a sweep, or names of runs and sweeps in `db`; by default, every live account
    there and the newest of the rest. `risk_free` is a yearly rate, such as 0.04, to use in place of each run's cash
    rate. `start` and `end` narrow the runs' figures to a span. `labels`, `by`, `factors` and `read` add what
    `Results.attribution` and `Results.regress` give.
    """
    options = ReportOptions.of(risk_free, start, end, labels, by, factors, read)
    if isinstance(runs, Results):
        contents = Contents(runs.store)
    elif isinstance(runs, RankedSweep):
        contents = Contents(DatabaseStore(runs.db, []), [runs])
    else:
        contents = contents_of_database(db, [runs] if isinstance(runs, str) else runs)
    return write_report(contents, Path(out), options)
