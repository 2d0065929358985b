"""`nextopen agents`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

import typer

from nextopen.cli.output import FormatOption, OutputFormat, print_rows
from nextopen.support.text import printable

if TYPE_CHECKING:
    from nextopen.agents.config.catalogue import AgentDescription, Parameter

app = typer.Typer()


@app.command()
def agents(
    names: Annotated[
        list[str] | None, typer.Argument(metavar="[AGENT]...", help="Only these: names, or file.py:Class.")
    ] = None,
    format: FormatOption = OutputFormat.table,
) -> None:
    """List the agents, their parameters and the trading rules that they all take."""
    from nextopen.agents.config.catalogue import describe_agents, trading_rules

    entries = [*describe_agents(*names or []), trading_rules()]
    if format == OutputFormat.table:
        typer.echo("\n\n".join(_section(entry) for entry in entries))
    else:
        rows = [(entry.name, entry.summary, *parameter) for entry in entries for parameter in _or_blank(entry)]
        print_rows(["agent", "summary", "parameter", "default", "description"], rows, format)


def _or_blank(entry: AgentDescription) -> list[Parameter] | list[tuple[None, None, None]]:
    return entry.parameters or [(None, None, None)]


def _section(entry: AgentDescription) -> str:
    rows = [
        (f"{name}={default}" if default is not None else f"{name} (required)", text)
        for name, default, text in entry.parameters
    ]
    width = min(max((len(given) for given, _ in rows), default=0), 48)
    lines = [f"{entry.name}: {entry.summary}", *(f"    {given:<{width}}  {text}" for given, text in rows)]
    return "\n".join(printable(line).rstrip(": ") for line in lines)
