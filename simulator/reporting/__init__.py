"""The HTML report. Nothing here reads market data: all comes from what the runs recorded."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from nextopen.reporting.contents import choose
from nextopen.results import Results
from nextopen.storage.format import DEFAULT_PATH
from nextopen.support.errors import NextopenError
from nextopen.sweeps.ranking import Sweep

SIGNATURE = b'<meta name="generator" content="Nextopen'


def report(
    runs: Results | Sweep | str | Sequence[str] | None = None,
    db: Path | str = DEFAULT_PATH,
    out: Path | str = "report.html",
    *,
    risk_free: float = 0.0,
) -> Path:
    """Write one self-contained page, and return its path.

    `runs` is the result of a replay or a sweep, or names of runs and sweeps in `db`; by default, the newest there.
    `risk_free` is a yearly rate, such as 0.04.
    """
    from nextopen.reporting.page import full_page  # it loads matplotlib, which the statistics frame can do without

    out = Path(out)
    _check_replaceable(out)
    _write(out, full_page(choose(runs, db), risk_free))
    return out


def _check_replaceable(out: Path) -> None:
    """A slip such as `--out nextopen.db` must cost nothing."""
    if not out.exists():
        return
    if out.is_file():
        with out.open("rb") as file:
            if not (start := file.read(500)) or SIGNATURE in start:
                return
    raise NextopenError(f"{out} exists and is not a Nextopen report. Remove it, or name another file with --out")


def _write(out: Path, page: str) -> None:
    target = out.resolve()
    partial = target.with_name(f".nextopen-report-{os.getpid()}")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            partial.write_text(page, "utf-8", errors="replace")
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise NextopenError(f"{out} cannot be written: {error.strerror}") from None
