"""`nextopen report`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from nextopen.cli import common
from nextopen.support.text import printable

app = typer.Typer()


@app.command()
def report(
    runs: Annotated[
        list[str] | None,
        typer.Argument(metavar="[RUN]...", help="Runs or sweeps, by name.  [default: live and newest]"),
    ] = None,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The page to write.")] = Path("report.html"),
    risk_free: Annotated[
        float | None,
        typer.Option(metavar="RATE", help="A yearly rate for the ratios, as 0.04.  [default: each run's cash_rate]"),
    ] = None,
    start: common.SpanStart = None,
    end: common.SpanEnd = None,
    labels: common.Labels = None,
    by: Annotated[str | None, typer.Option(metavar="LABEL", help="The label to split profits by.")] = None,
    factors: common.Factors = None,
    read: common.ReadTables = None,
    db: common.Db = common.DEFAULT_DB,
) -> None:
    """Write one self-contained HTML page on replays, paper accounts and sweeps."""
    from nextopen import api

    page = api.report(
        runs or None,
        db,
        out,
        risk_free=risk_free,
        start=start,
        end=end,
        labels=labels,
        by=by,
        factors=factors or None,
        read=common.pairs(read, "--read"),
    )
    print(f"Wrote {printable(str(page))}")
