"""Options that several commands share."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

import typer

from nextopen.storage.format import DEFAULT_PATH as DEFAULT_DB
from nextopen.support.errors import NextopenError

__all__ = ["DEFAULT_DB"]

Db = Annotated[Path, typer.Option("--db", metavar="FILE", help="The database.")]
Data = Annotated[str, typer.Argument(metavar="DATA", help="A dataset, files that `data import` reads, or `synthetic`.")]
Start = Annotated[str | None, typer.Option(metavar="DATE", help="The first decision day.")]
End = Annotated[str | None, typer.Option(metavar="DATE", help="The last day.")]
Cash = Annotated[float | None, typer.Option(metavar="X", help="The opening deposit.  [default: 1000000]")]
CostBps = Annotated[float | None, typer.Option(metavar="X", help="The fee on buys and sells.  [default: 10]")]
Seed = Annotated[int | None, typer.Option(metavar="N", help="Seeds the agents' generators.  [default: 0]")]
Set = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Any setting that `nextopen settings` lists.")
]
Read = Annotated[
    list[str] | None, typer.Option("--read", metavar="KEY=VALUE", help="How to read DATA: an option of `data import`.")
]
Factors = Annotated[
    list[str] | None,
    typer.Option(metavar="FILE|NAMES", help="Returns to regress on: a file, or the data's series as A+B. Repeatable."),
]
Labels = Annotated[
    Path | None, typer.Option(metavar="FILE", help="A table of symbols and their labels, such as sectors.")
]
ReadTables = Annotated[
    list[str] | None, typer.Option("--read", metavar="KEY=VALUE", help="How to read those files, as in `data import`.")
]
SpanStart = Annotated[str | None, typer.Option("--start", metavar="DATE", help="Measure from this day's close.")]
SpanEnd = Annotated[str | None, typer.Option("--end", metavar="DATE", help="Measure to this day's close.")]


def pairs(given: list[str] | None, option: str) -> dict[str, str]:
    found = {}
    for pair in given or ():
        key, equals, value = pair.partition("=")
        if not equals:
            raise NextopenError(f"{option} takes KEY=VALUE, not {pair!r}")
        found[key.strip().replace("-", "_")] = value
    return found


def settings_from(given: list[str] | None, **flags: Any) -> dict[str, Any]:
    """`--set` pairs, and those of the settings with flags of their own that were given."""
    from nextopen.settings import Settings

    settings = {key: None if value.lower() == "none" else value for key, value in pairs(given, "--set").items()}
    settings |= {key: value for key, value in flags.items() if value is not None}
    return Settings.of(**settings).model_dump(exclude_unset=True)
