"""`nextopen data`"""

from typing import ClassVar

import typer

from nextopen.cli import LazyGroup


class DataGroup(LazyGroup):
    """The commands under `nextopen data`."""

    prefix = "data_"
    summaries: ClassVar[dict[str, str]] = {
        "import": "Turn the files you have into a dataset.",
        "fetch": "Download a dataset, or bring one up to date.",
        "check": "Find what would make a replay lie.",
        "synth": "Write a seeded synthetic market.",
    }


app = typer.Typer(cls=DataGroup, no_args_is_help=True)


@app.callback()
def data() -> None:
    """Import, fetch, check or synthesise market data."""
