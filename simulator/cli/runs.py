"""`nextopen runs`"""

import os
import shlex
from pathlib import Path
from typing import Annotated

import typer

from nextopen.cli import common
from nextopen.cli.output import FormatOption, OutputFormat, print_rows
from nextopen.storage.reader import reading
from nextopen.storage.runs import RUN_COLUMNS, final_equities, read_runs
from nextopen.support.text import printable

app = typer.Typer()

Names = Annotated[list[str], typer.Argument(metavar="RUN...")]
SharedDb = Annotated[Path | None, typer.Option("--db", metavar="FILE", help="The database.  [default: nextopen.db]")]

_LISTED = ("run", "mode", "status", "first_day", "last_day", "equity", "dataset", "labels")


@app.callback(invoke_without_command=True)
def runs(context: typer.Context, format: FormatOption = OutputFormat.table, db: common.Db = common.DEFAULT_DB) -> None:
    """List the runs, or show, compare, repeat or delete some."""
    context.obj = db
    if context.invoked_subcommand is None:
        list_runs(context, format)


@app.command("list")
def list_runs(context: typer.Context, format: FormatOption = OutputFormat.table, db: SharedDb = None) -> None:
    """List the runs."""
    with reading(_noticed(db or context.obj)) as connection:
        equities = final_equities(connection)
        rows = [vars(run) | {"equity": equities[run.id]} for run in read_runs(connection)]
    print_rows(_LISTED, ([row[name] for name in _LISTED] for row in rows), format)


@app.command()
def show(context: typer.Context, names: Names, db: SharedDb = None) -> None:
    """Show the summary of runs, side by side, and what made each."""
    from nextopen.results import load

    results = load(names, _noticed(db or context.obj))
    print(results)
    for run in results.store.runs:
        print()
        for key, value in ({"run": run.run} | {name: getattr(run, name) for name in RUN_COLUMNS}).items():
            if value not in (None, "", "[]") and key not in ("id", "dataset_id", "has_prices"):
                print(f"{key:>12}  {printable(str(value))}")


@app.command()
def diff(
    context: typer.Context,
    one: Annotated[str, typer.Argument(metavar="A")],
    other: Annotated[str, typer.Argument(metavar="B")],
    db: SharedDb = None,
) -> None:
    """Show what differs in two runs' code, parameters, settings and data, and the day on which their books part."""
    from nextopen.repeating import diff_runs

    _print_lines(repr(diff_runs(one, other, db or context.obj)))


@app.command()
def rerun(
    context: typer.Context,
    run: Annotated[str, typer.Argument(metavar="RUN")],
    data: Annotated[str | None, typer.Option(metavar="PATH", help="The data, if it is not where it was.")] = None,
    code: Annotated[Path | None, typer.Option(metavar="DIR", help="Use the agent's files in this folder.")] = None,
    write_source: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write the stored source to this folder, and run nothing.")
    ] = None,
    db: SharedDb = None,
) -> None:
    """Replay a run from today's files, store nothing, and say whether it came out the same. If not, exit with 1."""
    from nextopen import repeating

    if write_source:
        files = repeating.write_source(run, write_source, db or context.obj)
        advice = f"To run it, add --code {shlex.quote(str(write_source))}"
        return _print_lines("\n".join([*(f"Wrote {file}" for file in files), advice]))
    found = repeating.rerun(run, db or context.obj, data=data, code=code)
    _print_lines(f"{run} came out {'the same' if found.same else 'differently'}.\n\n{found!r}")
    if not found.same:
        raise typer.Exit(1)


def _print_lines(text: str) -> None:
    print(*(printable(line.expandtabs(4)) for line in text.split("\n")), sep="\n")


@app.command()
def delete(context: typer.Context, names: Names, db: SharedDb = None) -> None:
    """Delete runs with all their rows."""
    from nextopen.results import delete_runs

    delete_runs(names, db or context.obj)
    print(printable(f"Deleted {', '.join(names)}."))


def _noticed(db: Path) -> Path:
    """Opening a database for writing marks the runs whose process has died."""
    with reading(db) as connection:
        any_running = any(run.status == "running" for run in read_runs(connection))
    if any_running and os.access(db, os.W_OK):
        from nextopen.storage.database import Database

        Database(db, create=False).close()
    return db
