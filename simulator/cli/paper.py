"""`nextopen paper`"""

import sys
from typing import Annotated, Any

import typer

from nextopen.cli import common
from nextopen.cli.output import Format, FormatOption, print_rows, printable, progress_bar

app = typer.Typer(no_args_is_help=True, help="Paper-trade: the same books as a replay, one more day at a time.")

Name = Annotated[str, typer.Argument(metavar="NAME")]
Names = Annotated[list[str] | None, typer.Argument(metavar="[NAME...]", help="Every account by default.")]
HOLDINGS_SHOWN = 10


@app.command()
def start(
    name: Name,
    data: common.Data,
    agent: Annotated[str, typer.Option(metavar="SPEC", help="name[:key=value,...], file.py:Class or file.toml.")],
    start: common.Start = None,
    cash: common.Cash = None,
    cost_bps: common.CostBps = None,
    seed: common.Seed = None,
    db: common.Db = common.DEFAULT_DB,
    set_: common.Set = None,
    read: common.Read = None,
) -> None:
    """Open an account and take its first decision, on the latest finished day or --start."""
    from nextopen.paper import booking

    settings = common.settings_from(set_, cash=cash, cost_bps=cost_bps, seed=seed)
    first = booking.start(name, data, agent, start=start, db=db, read=common.pairs(read, "--read"), **settings)
    print(f"{name}: opened on {first}. `nextopen paper run` books the days after it.")


@app.command()
def run(
    names: Names = None,
    until: Annotated[str | None, typer.Option(metavar="DATE", help="The last day to book.")] = None,
    accept: Annotated[
        list[str] | None, typer.Option(metavar="DATE", help="Book this day although its data looks wrong.")
    ] = None,
    db: common.Db = common.DEFAULT_DB,
) -> None:
    """Refresh the data and book every finished day that is owed. Safe to repeat."""
    from nextopen.paper import booking

    with progress_bar("Booking") as progress:
        jobs = booking.run(names, until=until, accept=accept or (), db=db, progress=progress)
    for job in jobs:
        print(printable(str(job)), file=sys.stderr if job.outcome == "failed" else sys.stdout)
    if not jobs:
        print("No account is open. `nextopen paper start` opens one.")
    if any(job.outcome == "failed" for job in jobs):
        raise typer.Exit(1)


@app.command()
def status(names: Names = None, format: FormatOption = Format.table, db: common.Db = common.DEFAULT_DB) -> None:
    """Show equity, the last day booked, holdings and anything wrong. Name an account for all its holdings."""
    from nextopen.paper.overview import status_rows

    rows = status_rows(names, db)
    header = ["run", "agent", "status", "last_day", "equity", "cash", "return", "labels", "holdings"]
    cells: list[dict[str, Any]] = [row | {"holdings": len(row["holdings"])} for row in rows]
    if format != Format.table:
        print_rows(
            [*header, "problems"], ([*map(row.get, header), "; ".join(row["problems"])] for row in cells), format
        )
        return
    money = [row | {key: f"{round(row[key], 2) + 0.0:,.2f}" for key in ("equity", "cash")} for row in cells]
    print_rows(header, ([(row | {"return": f"{row['return']:.2%}"})[key] for key in header] for row in money))
    for row in rows:
        holdings = row["holdings"] if names else row["holdings"][:HOLDINGS_SHOWN]
        if holdings or row["problems"]:
            print(f"\n{printable(row['run'])}", *(f"! {printable(text)}" for text in row["problems"]), sep="\n")
        if holdings:
            print_rows(["symbol", "quantity", "price", "value"], holdings)
        if more := len(row["holdings"]) - len(holdings):
            print(f"and {more} more")


@app.command()
def orders(names: Names = None, format: FormatOption = Format.table, db: common.Db = common.DEFAULT_DB) -> None:
    """Show tomorrow's targets, and the shares to trade if every asset opens at its last close."""
    from nextopen.paper.overview import ORDER_COLUMNS, order_rows

    print_rows(ORDER_COLUMNS, order_rows(names, db), format)


@app.command()
def schedule(
    delay: Annotated[int, typer.Option(metavar="MINUTES", help="How long after the close to run.")] = 60,
    on_success: Annotated[str | None, typer.Option(metavar="COMMAND", help="Run this once all is booked.")] = None,
    on_failure: Annotated[str | None, typer.Option(metavar="COMMAND", help="Run this when it cannot be.")] = None,
    db: common.Db = common.DEFAULT_DB,
) -> None:
    """Keep running, and book every account after each close of its exchange."""
    import datetime
    import logging

    from nextopen.paper import scheduling

    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", datefmt="%Y-%m-%d %H:%M:%S%z", level="INFO")
    scheduling.schedule(db, delay=datetime.timedelta(minutes=delay), on_success=on_success, on_failure=on_failure)


@app.command()
def stop(name: Name, db: common.Db = common.DEFAULT_DB) -> None:
    """End an account. Its rows stay."""
    from nextopen.paper import overview

    print(f"{name}: stopped after {overview.stop(name, db)}.")
