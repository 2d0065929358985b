"""`nextopen data import`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from nextopen.cli.common import pairs
from nextopen.support.text import printable

app = typer.Typer()


@app.command("import")
def import_files(
    sources: Annotated[list[Path], typer.Argument(metavar="SOURCE...", help="Files, folders, zips or workbooks.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The dataset folder to write.")],
    series: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", help="Values that are not assets, such as VIX; may repeat.")
    ] = None,
    read: Annotated[list[str] | None, typer.Option(metavar="KEY=VALUE", help="Overrides a guess; may repeat.")] = None,
    strict: Annotated[
        bool, typer.Option("--strict", help="Refuse, rather than leave out a few faulty symbols.")
    ] = False,
) -> None:
    """Turn your own prices, actions, index members, characteristics and series into a dataset.

    \b
    What --read takes, here and in `nextopen replay`:
      symbol=AAPL                 the symbol of a file that does not name one
      table=WORDS                 one of a workbook's sheets, or of stacked tables
      columns=HEADER:MEANING,...  as in columns=Settle:close,Id:ignore
      header=date,open,close      for a file without a header
      separator=tab               or any one character
      encoding=cp1252             UTF-8 by default
      decimal=point|comma
      dates=day-first|month-first or a format such as %y%m%d
      first_date=2000-01-03       for rows without dates, a weekday each
      timezone=Asia/Tokyo         the exchange's, for times in another zone
      values=prices|returns|percent|log|gross
      prices=as-traded|split-adjusted|adjusted
      dividends=as-traded|split-adjusted
      end=first-day-out|last-day-in
      lag=91                      days until a period's figures are known
      delisting_return=-0.3       where CRSP has none for a failure
      calendar=XLON               New York's by default
    """
    from nextopen.feeds.importing import describe, import_data
    from nextopen.feeds.options import Options

    options = pairs(read, "--read") | ({"strict": "true"} if strict else {})
    Options.of(options)  # This refuses `out` like any other unknown option.
    marked_as_series = [{"series": series}] if series else []
    dataset = import_data(*sources, *marked_as_series, out=out, **options)
    lines = [*dataset.about.notes, *describe(dataset), f"Wrote {out}. `nextopen data check` audits it."]
    print(*map(printable, lines), sep="\n")
