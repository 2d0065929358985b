"""`nextopen browse`"""

import webbrowser
from typing import Annotated

import typer

from nextopen.cli import common

app = typer.Typer()


@app.command()
def browse(
    port: Annotated[int, typer.Option(min=0, max=65535, help="The port on 127.0.0.1; 0 takes any free one.")] = 8001,
    open_: Annotated[bool, typer.Option("--open", help="Open it in your browser.")] = False,
    db: common.Db = common.DEFAULT_DB,
) -> None:
    """Explore the database in Datasette: read-only, on this machine alone, with the cookbook's queries ready to run."""
    from nextopen.storage.browsing import serve

    def announce(address: str) -> None:
        print(f"Browse {address} and press Ctrl-C to stop.", flush=True)
        if open_:
            webbrowser.open(address)

    serve(db, port, announce)
