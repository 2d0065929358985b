"""`nextopen sql`"""

import sys
from typing import Annotated

import typer

from nextopen.cli import common
from nextopen.cli.output import Format, FormatOption, print_rows
from nextopen.storage.reader import guarded, reading

app = typer.Typer()


@app.command()
def sql(
    query: Annotated[str, typer.Argument(help="One SELECT, or - to read it from standard input.")],
    format: FormatOption = Format.table,
    db: common.Db = common.DEFAULT_DB,
) -> None:
    """Ask a read-only query.

    The views are runs, equity, fills, cash_flows, share_flows, positions, symbols, targets, pnl, notices, signals,
    fits, decisions and jobs; docs/sql.md has their columns.
    """
    query = sys.stdin.read() if query == "-" else query
    with reading(db) as connection, guarded(connection, query) as cursor:
        print_rows([column[0] for column in cursor.description or ()], cursor, format)
