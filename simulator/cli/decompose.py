"""`nextopen decompose`"""

from typing import Annotated

import typer

from nextopen.cli import common
from nextopen.cli.output import FormatOption, OutputFormat, print_rows

app = typer.Typer()


@app.command()
def decompose(
    agent: Annotated[str, typer.Option(metavar="SPEC", help="dwp, entropy, equal or another generated portfolio.")],
    data: common.Data = "synthetic",
    start: common.Start = None,
    end: common.End = None,
    daily: Annotated[bool, typer.Option("--daily", help="Print each day's running sums.")] = False,
    cost_bps: common.CostBps = None,
    format: FormatOption = OutputFormat.table,
    set_: common.Set = None,
    read: common.Read = None,
) -> None:
    """Split a generated portfolio's log return against the market by Fernholz's master equation."""
    from nextopen import decomposition
    from nextopen.analysis.statistics import years_between

    settings, options = common.settings_from(set_, cost_bps=cost_bps), common.pairs(read, "--read")
    terms = decomposition.decompose(data, agent, start=start, end=end, read=options, **settings)
    dates, sums = terms.index.to_numpy("datetime64[D]"), terms.to_numpy().tolist()
    if daily:
        print_rows(["date", *terms.columns], ([str(date), *row] for date, row in zip(dates, sums, strict=True)), format)
        return
    rows = [(term, value, value / years_between(dates)) for term, value in zip(terms.columns, sums[-1], strict=True)]
    if format == OutputFormat.table:
        shown = [(term, f"{whole:+z.2%}", f"{yearly:+z.2%}", decomposition.TERMS[term]) for term, whole, yearly in rows]
        print_rows(["Term", f"{dates[0]} to {dates[-1]}", "A year", "Meaning"], shown)
    else:
        print_rows(["term", "log_return", "per_year"], rows, format)
