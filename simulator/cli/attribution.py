"""`nextopen attribution`"""

from typing import TYPE_CHECKING, Annotated

import typer

from nextopen.cli import common
from nextopen.cli.output import FormatOption, OutputFormat, print_rows
from nextopen.support.errors import NextopenError
from nextopen.support.text import figure, printable

if TYPE_CHECKING:
    from nextopen.analysis.factors import Regression

app = typer.Typer()


@app.command()
def attribution(
    runs: Annotated[list[str], typer.Argument(metavar="RUN...")],
    by: Annotated[
        str | None, typer.Option(metavar="GROUP", help="side, symbol, or a label such as sector.  [default: side]")
    ] = None,
    labels: common.Labels = None,
    factors: common.Factors = None,
    start: common.SpanStart = None,
    end: common.SpanEnd = None,
    read: common.ReadTables = None,
    format: FormatOption = OutputFormat.table,
    db: common.Db = common.DEFAULT_DB,
) -> None:
    """Say where runs' returns came from: by side, symbol or label, or by regression on factors."""
    from nextopen.results import load

    if factors and (by or labels):
        raise NextopenError("ask for either --factors, or --by and --labels: each gives a table of its own")
    results, options = load(runs, db), common.pairs(read, "--read")
    if factors:
        return _print_regressions(results.regress(factors, start=start, end=end, read=options), format)
    frame = results.attribution(by, labels, start=start, end=end, read=options)
    rows = list(frame.itertuples(index=False))
    if format == OutputFormat.table:
        cells = [(run, group, f"{pnl:,.2f}", figure(share, "{:z.2%}")) for run, group, pnl, share in rows]
        print_rows(["Run", str(frame.columns[1]).capitalize(), "Profit", "Contribution"], cells)
    else:
        print_rows(list(frame.columns), rows, format)


def _print_regressions(regressions: "dict[str, Regression]", format: OutputFormat) -> None:
    from nextopen.analysis.factors import COLUMNS

    if format != OutputFormat.table:
        rows = [(run, *row) for run, found in regressions.items() for row in found.rows()]
        return print_rows(["run", *COLUMNS], rows, format)
    for place, (run, found) in enumerate(regressions.items()):
        cells = [
            [one.factor, f"{one.beta:z.3f}", f"{one.error:.3f}", figure(one.t, "{:z.1f}"), f"{one.yearly:z.2%}"]
            for one in found.loadings
        ]
        cells.append(["alpha", "", f"{found.alpha_error:.2%}", figure(found.alpha_t, "{:z.1f}"), f"{found.alpha:z.2%}"])
        if place:
            print()
        print(f"{printable(run)}\n")
        print_rows(["Factor", "Beta", "Error", "t", "A year"], cells)
        print(f"\n{found.conclusion}")
