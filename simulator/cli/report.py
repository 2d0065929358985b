"""`nextopen report`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from nextopen.cli.common import DEFAULT_DB, Db
from nextopen.cli.output import printable

app = typer.Typer()


@app.command()
def report(
    runs: Annotated[
        list[str] | None, typer.Argument(metavar="[RUN]...", help="Runs or sweeps, by name.  [default: the newest]")
    ] = None,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The page to write.")] = Path("report.html"),
    risk_free: Annotated[float, typer.Option(metavar="RATE", help="A yearly rate for the ratios, as 0.04.")] = 0.0,
    db: Db = DEFAULT_DB,
) -> None:
    """Write one self-contained HTML page on replays, paper accounts and sweeps, from the database alone."""
    from nextopen import api

    print(f"Wrote {printable(str(api.report(runs or None, db, out, risk_free=risk_free)))}")
