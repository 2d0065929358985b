"""`nextopen data check`."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from nextopen.cli.common import Data, Read, Set, pairs, settings_from
from nextopen.cli.output import FormatOption, OutputFormat, print_rows
from nextopen.support.text import printable

if TYPE_CHECKING:
    from nextopen.feeds.quality import Finding

SHOWN = 5
BY_YEAR = ("member_coverage", "missing_characteristics")  # Their cases are a table, which is shown whole.

app = typer.Typer()


@app.command()
def check(
    data: Data,
    everything: Annotated[bool, typer.Option("--all", help=f"List every case, not the first {SHOWN}.")] = False,
    strict: Annotated[bool, typer.Option("--strict", help="Exit with status 1 if there is a warning.")] = False,
    format: FormatOption = OutputFormat.table,
    settings: Set = None,
    read: Read = None,
) -> None:
    """Find what would make a replay lie: unrecorded splits, bad or missing prices, gaps and survivorship."""
    from nextopen.feeds.quality import audit
    from nextopen.feeds.quality.findings import counted
    from nextopen.inputs import load_market

    market = load_market(data, pairs(read, "--read"), **settings_from(settings))
    findings = audit(market)
    warnings = sum(finding.severity == "warning" for finding in findings)
    if format == OutputFormat.table:
        size = f"{counted(len(market.assets), 'asset')}, {counted(len(market), 'day')}"
        print(printable(f"{data}: {size}, {market.dates[0]} to {market.dates[-1]}."))
        for finding in findings:
            print("", *map(printable, _lines(finding, everything)), sep="\n")
        print(f"\n{counted(warnings, 'warning')}, {counted(len(findings) - warnings, 'note')}.")
    else:
        rows = (
            (finding.severity, finding.kind, finding.phrase, date and str(date), symbol, detail)
            for finding in findings
            for date, symbol, detail in finding.cases or [(None, "", finding.advice)]
        )
        print_rows(("severity", "kind", "finding", "date", "symbol", "detail"), rows, format)
    if strict and warnings:
        raise typer.Exit(1)


def _lines(finding: Finding, everything: bool) -> Iterator[str]:
    yield f"{finding.severity.capitalize()}: {finding.phrase}"
    yield from textwrap.wrap(finding.advice, 110, initial_indent="  ", subsequent_indent="  ")
    if finding.kind in BY_YEAR:
        yield from (f"    {case.date.year}  {case.detail}" for case in finding.cases)
        return
    cases = finding.cases if everything else finding.cases[:SHOWN]
    width = max((len(case.symbol) for case in cases), default=0)
    yield from (f"    {case.date}  {case.symbol:<{width}}  {case.detail}" for case in cases)
    if more := len(finding.cases) - len(cases):
        yield f"    and {more:,} more (--all lists them)"
