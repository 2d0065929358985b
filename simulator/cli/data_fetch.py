"""`nextopen data fetch`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

import typer

from nextopen.cli.common import pairs
from nextopen.cli.output import progress_bar
from nextopen.support.errors import NextopenError
from nextopen.support.text import printable

app = typer.Typer()


@app.command()
def fetch(
    source: Annotated[
        str, typer.Argument(metavar="SOURCE", help="yahoo, alpaca, sp500, french, edgar, file.py:Class, or a folder.")
    ],
    names: Annotated[
        list[str] | None, typer.Argument(metavar="[NAME]...", help="Tickers, or a file of the French library.")
    ] = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="The dataset folder, new or fetched before.")] = None,
    start: Annotated[
        str | None, typer.Option(metavar="DATE", help="The first day.  [Yahoo: 2000, Alpaca: 2016]")
    ] = None,
    calendar: Annotated[str | None, typer.Option(metavar="NAME", help="The exchange.  [default: XNYS]")] = None,
    table: Annotated[
        str | None, typer.Option(metavar="WORDS", help="french: from a table's title, as `equal`.")
    ] = None,
    contact: Annotated[str | None, typer.Option(metavar="TEXT", help="edgar: your name and e-mail address.")] = None,
    option: Annotated[list[str] | None, typer.Option(metavar="KEY=VALUE", help="Any other option of a source.")] = None,
    revise: Annotated[
        bool, typer.Option("--revise", help="Download the whole history, and take it as it stands.")
    ] = False,
) -> None:
    """Download a dataset, or add what is new to one. A fetch that fails changes nothing.

    \b
      nextopen data fetch yahoo AAPL MSFT SPY --out prices
      nextopen data fetch alpaca AAPL MSFT SPY --out prices
      nextopen data fetch sp500 --start 2010-01-01 --out sp500
      nextopen data fetch edgar --contact "NAME E-MAIL" --out sp500
      nextopen data fetch french 48_Industry_Portfolios_daily --out industries
      nextopen data fetch sp500 --out sp500     (again: one source)
      nextopen data fetch ./sp500               (again: every source of a folder)
    """
    from nextopen.feeds.downloads import FetchResult, refresh

    flags = {"start": start, "calendar": calendar, "table": table, "contact": contact}
    options: dict[str, Any] = {key: value for key, value in flags.items() if value is not None}
    options |= pairs(option, "--option")
    if names:
        options |= {"file": " ".join(names)} if source == "french" else {"symbols": names}
    result: FetchResult | None = None
    with progress_bar("Downloading") as progress:
        if out is not None:
            from nextopen.feeds.downloads.fetching import fetch_with

            result = fetch_with(source, options, out, None, revise, progress)
        elif not options:
            result = refresh(source, revise=revise, progress=progress)
    if result is None:
        if Path(source).is_dir() and not options:
            raise NextopenError(f"{source} was not made by `data fetch`, so there is nothing to repeat")
        raise NextopenError("name the dataset's folder with --out DIR")
    print(*map(printable, result.lines()), sep="\n")
