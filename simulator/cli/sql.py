"""`nextopen sql`"""

import sys
from typing import Annotated

import typer

from nextopen.cli import common
from nextopen.cli.output import FormatOption, OutputFormat, print_rows
from nextopen.storage.reader import guarded, reading
from nextopen.support.text import printable

app = typer.Typer()


@app.command()
def sql(
    query: Annotated[str, typer.Argument(help="One SELECT, or - to read it from standard input.")],
    format: FormatOption = OutputFormat.table,
    db: common.Db = common.DEFAULT_DB,
) -> None:
    """Ask a read-only query.

    The main views are runs, equity, fills, trades, holdings, daily_pnl, pnl and prices. docs/sql.md has them all, and
    docs/cookbook.md has queries to start from. Besides SQLite's own functions there are median and stddev.
    """
    query = sys.stdin.read() if query == "-" else query
    with reading(db) as connection, guarded(connection, query, (), _warn) as cursor:
        print_rows([column[0] for column in cursor.description or ()], cursor, format)


def _warn(text: str) -> None:
    print(f"Warning: {printable(text)}.", file=sys.stderr)
