"""`nextopen paper`"""

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from nextopen.cli import common
from nextopen.cli.output import FormatOption, OutputFormat, print_rows, progress_bar
from nextopen.paper.limits import TIME_LIMIT
from nextopen.support.text import fitted_lines, printable

if TYPE_CHECKING:
    from nextopen.paper.overview import AccountStatus

app = typer.Typer(no_args_is_help=True, help="Paper-trade: the same books as a replay, one more day at a time.")

Name = Annotated[str, typer.Argument(metavar="NAME")]
Names = Annotated[list[str] | None, typer.Argument(metavar="[NAME...]", help="Every account by default.")]
TimeLimit = Annotated[float, typer.Option(metavar="MINUTES", help="Fail an account if one day takes longer.")]
HOLDINGS_SHOWN, CORRECTIONS_SHOWN = 10, 3
MIRROR_FAILED = 3  # The exit code of a run that booked every account, but could not follow a mirror.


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
    from nextopen.paper import lifecycle

    settings = common.settings_from(set_, cash=cash, cost_bps=cost_bps, seed=seed)
    first = lifecycle.start(name, data, agent, start=start, db=db, read=common.pairs(read, "--read"), **settings)
    print(f"{name}: opened on {first}. `nextopen paper run` books the days after it.")
    if isinstance(settings.get("deposits"), dict):
        print("Its deposits are now on record, and the file is not read again. `nextopen paper deposit` adds more.")


@app.command()
def run(
    names: Names = None,
    until: Annotated[str | None, typer.Option(metavar="DATE", help="The last day to book.")] = None,
    accept: Annotated[
        list[str] | None, typer.Option(metavar="DATE", help="Book this day although its data looks wrong.")
    ] = None,
    revise: Annotated[
        bool, typer.Option("--revise", help="Take a history that looks like another company's as a correction.")
    ] = False,
    time_limit: TimeLimit = TIME_LIMIT,
    db: common.Db = common.DEFAULT_DB,
) -> None:
    """Refresh the data, correct the books, and book every finished day that is owed. Safe to repeat."""
    from nextopen.paper import booking

    with progress_bar("Booking") as progress:
        jobs = booking.run(
            names, until=until, accept=accept or (), revise=revise, time_limit=time_limit, db=db, progress=progress
        )
    for job in jobs:
        print(printable(str(job)), file=sys.stderr if job.outcome == "failed" else sys.stdout)
        if job.mirror:
            print(printable(str(job.mirror)), file=sys.stderr if job.mirror.problem else sys.stdout)
    if not jobs:
        print("No account is open. `nextopen paper start` opens one.")
    if any(job.outcome == "failed" for job in jobs):
        raise typer.Exit(1)
    if any(job.mirror and job.mirror.problem for job in jobs):
        raise typer.Exit(MIRROR_FAILED)


@app.command()
def status(names: Names = None, format: FormatOption = OutputFormat.table, db: common.Db = common.DEFAULT_DB) -> None:
    """Show equity, the last day booked, holdings, corrections and anything wrong. Name an account to see all."""
    from nextopen.paper.overview import statuses

    accounts = statuses(names, db)
    if format != OutputFormat.table:
        return print_rows([*_STANDING, *_DETAILS], ([*_standing(one), *_details(one)] for one in accounts), format)
    print(*fitted_lines(_STANDING, [_standing(account, rounded=True) for account in accounts]), sep="\n")
    for account in accounts:
        _print_account(account, in_full=bool(names))


_STANDING = ("run", "agent", "status", "last_day", "equity", "cash", "return", "labels", "holdings")
_DETAILS = ("problems", "corrections", "caveats", "data", "mirror")


def _standing(account: "AccountStatus", rounded: bool = False) -> list[object]:
    figures: Sequence[object] = account.equity, account.cash, account.total_return
    if rounded:
        figures = f"{account.equity:z,.2f}", f"{account.cash:z,.2f}", f"{account.total_return:.2%}"
    named = account.run, account.agent, account.status, account.last_day
    return [*named, *figures, account.labels, len(account.holdings)]


def _details(account: "AccountStatus") -> list[str]:
    lists = account.problems, map(str, account.corrections), account.caveats
    return [*map("; ".join, lists), account.data, str(account.mirror or "")]


def _print_account(account: "AccountStatus", in_full: bool) -> None:
    holdings = account.holdings if in_full else account.holdings[:HOLDINGS_SHOWN]
    corrections = account.corrections if in_full else account.corrections[-CORRECTIONS_SHOWN:]
    lines = [f"{account.run}, on {account.data}", *(f"! {problem}" for problem in account.problems)]
    if account.caveats:
        lines.append(f"Data: {'; '.join(account.caveats)}.")
    lines += [f"To be booked: a {_transfer(amount)}, from {date}." for date, amount in account.pending_deposits]
    if earlier := len(account.corrections) - len(corrections):
        lines.append(f"Earlier corrections: {earlier}")
    lines += [f"On {correction.learnt_at[:10]}, {correction}" for correction in corrections]
    if account.mirror:
        misses = account.mirror.latest_misses[: 10 if in_full else 3]
        lines += [*account.mirror.lines(), *(f"  {miss}" for miss in misses)]
    print("", *map(printable, lines), sep="\n")
    if holdings:
        print_rows(holdings[0]._fields, holdings)
    if more := len(account.holdings) - len(holdings):
        print(f"and {more} more")


@app.command()
def orders(names: Names = None, format: FormatOption = OutputFormat.table, db: common.Db = common.DEFAULT_DB) -> None:
    """Show tomorrow's targets, and the shares to trade if every asset opens at its last close."""
    from nextopen.paper.preview import OrderRow, order_rows

    print_rows(OrderRow._fields, order_rows(names, db), format)


@app.command(context_settings={"ignore_unknown_options": True})  # That lets a negative amount through.
def deposit(
    name: Name,
    amount: Annotated[float, typer.Argument(metavar="AMOUNT", help="Negative to withdraw.")],
    date: Annotated[str | None, typer.Option(metavar="DATE", help="A later day than the next.")] = None,
    db: common.Db = common.DEFAULT_DB,
) -> None:
    """Pay cash in or out, before the next open that the account books."""
    from nextopen.paper import deposits

    when = deposits.deposit(name, amount, date=date, db=db)
    print(printable(f"{name}: a {_transfer(amount)} will be booked at the first open on or after {when}."))


def _transfer(amount: float) -> str:
    return f"{'deposit' if amount > 0 else 'withdrawal'} of {abs(amount):,.2f}"


@app.command()
def mirror(
    name: Name,
    broker: Annotated[str | None, typer.Argument(metavar="[BROKER]", help="alpaca, or file.py:Class.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show the orders, but send and store nothing.")] = False,
    take_over: Annotated[bool, typer.Option("--take-over", help="Trade away whatever else the account holds.")] = False,
    stop: Annotated[bool, typer.Option("--stop", help="Send no more orders.")] = False,
    db: common.Db = common.DEFAULT_DB,
) -> None:
    """Send each decision to a paper account at a real broker, from now on. The simulated books stay the record."""
    from nextopen.paper.mirroring import attaching

    if stop and not (dry_run or take_over):
        attaching.stop_mirror(name, db)
        print(printable(f"{name}'s mirror is stopped. Orders that the broker has will stand, and nothing is sold."))
        return
    if stop or broker is None:
        raise typer.BadParameter("name a broker, such as alpaca, or give --stop alone")
    report = attaching.mirror(name, broker, take_over=take_over, dry_run=dry_run, db=db)
    if report.orders:
        header = ["symbol", "weight", "held", "quantity", "close", *([] if dry_run else ["status"]), "detail"]
        print_rows(header, ([getattr(order, key) for key in header] for order in report.orders))
    print(printable(str(report)), file=sys.stderr if report.problem else sys.stdout)
    if report.problem:
        raise typer.Exit(1)


@app.command()
def fills(
    name: Name,
    file: Annotated[str, typer.Argument(metavar="FILE", help="A broker's export of trades or transactions.")],
    db: common.Db = common.DEFAULT_DB,
    read: common.Read = None,
) -> None:
    """Put the fills that you got by hand beside the simulated ones. Importing twice adds nothing."""
    from nextopen.paper.mirroring import by_hand

    print(printable(str(by_hand.fills(name, file, read=common.pairs(read, "--read"), db=db))))


@app.command()
def schedule(
    delay: Annotated[int, typer.Option(metavar="MINUTES", help="How long after the close to run.")] = 60,
    time_limit: TimeLimit = TIME_LIMIT,
    on_success: Annotated[str | None, typer.Option(metavar="COMMAND", help="Run this once all is booked.")] = None,
    on_failure: Annotated[str | None, typer.Option(metavar="COMMAND", help="Run this when it cannot be.")] = None,
    db: common.Db = common.DEFAULT_DB,
) -> None:
    """Keep running, and book every account after each close of its exchange."""
    import datetime
    import logging

    from nextopen.paper import scheduling

    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", datefmt="%Y-%m-%d %H:%M:%S%z", level="INFO")
    scheduling.schedule(
        db, delay=datetime.timedelta(minutes=delay), time_limit=time_limit, on_success=on_success, on_failure=on_failure
    )


@app.command()
def edit(
    name: Name,
    data: Annotated[str | None, typer.Option(metavar="PATH", help="The data to follow from now on.")] = None,
    agent: Annotated[str | None, typer.Option(metavar="SPEC", help="The agent to ask from now on.")] = None,
    db: common.Db = common.DEFAULT_DB,
    read: common.Read = None,
) -> None:
    """Point an account at other data or another agent. The change goes on record in `notices`."""
    from nextopen.paper import lifecycle

    said = lifecycle.edit(name, data=data, agent=agent, read=common.pairs(read, "--read") or None, db=db)
    print(printable(f"{name}: {'; '.join(said) or 'nothing has changed'}."))


@app.command()
def stop(name: Name, db: common.Db = common.DEFAULT_DB) -> None:
    """End an account. Its rows stay."""
    from nextopen.paper import lifecycle

    print(f"{name}: stopped after {lifecycle.stop(name, db)}.")
