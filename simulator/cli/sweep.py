"""`nextopen sweep`"""

import logging
import math
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from nextopen.cli import common
from nextopen.cli.output import FormatOption, OutputFormat, print_rows, progress_bar
from nextopen.support.errors import NextopenError
from nextopen.support.text import figure, printable, table_lines

if TYPE_CHECKING:
    from nextopen.sweeps.result import Sweep

app = typer.Typer()

_COLUMNS = {
    "sharpe": ("Sharpe", "{:.2f}"),
    "yearly_return": ("Return/yr", "{:.2%}"),
    "volatility": ("Volatility", "{:.1%}"),
    "max_drawdown": ("Drawdown", "{:.1%}"),
    "deflated_sharpe": ("Deflated", "{:.3f}"),
    "deflated_alpha": ("Hedged", "{:.3f}"),
}


@app.command()
def sweep(
    data: Annotated[
        str | None,
        typer.Argument(metavar="DATA", help="What `replay` takes, or a .toml file that describes the sweep."),
    ] = None,
    agent: Annotated[list[str] | None, typer.Option(metavar="SPEC", help="As for `replay`. Repeatable.")] = None,
    grid: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=VALUES", help="A parameter or setting, with A,B,C or FIRST:LAST:STEP. Repeatable."),
    ] = None,
    seeds: Annotated[int | None, typer.Option(metavar="N", help="Run each point with the seeds 0 to N-1.")] = None,
    window: Annotated[list[str] | None, typer.Option(metavar="START:END", help="A date window. Repeatable.")] = None,
    start: common.Start = None,
    end: common.End = None,
    cash: common.Cash = None,
    cost_bps: common.CostBps = None,
    seed: common.Seed = None,
    name: Annotated[str | None, typer.Option(help="The sweep's name, and its runs' prefix.")] = None,
    db: common.Db = common.DEFAULT_DB,
    set_: common.Set = None,
    read: common.Read = None,
    jobs: Annotated[int | None, typer.Option(metavar="N", help="Processes to use.  [default: all cores]")] = None,
    scheduler: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask cluster.")] = None,
    prior_trials: Annotated[int | None, typer.Option(metavar="N", help="Trials made before this sweep.")] = None,
    top: Annotated[int, typer.Option(metavar="N", min=1, help="Points in the table. CSV and JSON have all.")] = 10,
    format: FormatOption = OutputFormat.table,
    show: Annotated[str | None, typer.Option(metavar="NAME", help="Print a stored sweep, and run nothing.")] = None,
    delete: Annotated[str | None, typer.Option(metavar="NAME", help="Delete a stored sweep and its runs.")] = None,
) -> None:
    """Run a grid of parameters, settings, seeds and date windows, and correct the winner for the search.

    Repeat the command to resume it. For a large grid, add --set keep=equity.

    Example: nextopen sweep synthetic --agent dwp --grid p=-1:1:0.25 --grid rebalance=daily,monthly
    """
    from nextopen.sweeps.result import delete_sweep, load_sweep

    if (show or delete) and (data or agent or grid or (show and delete)):
        raise NextopenError("--show and --delete take a stored sweep's name, and nothing to run")
    if show:
        return _print(load_sweep(show, db, prior_trials), top, format)
    if delete:
        delete_sweep(delete, db)
        return print(printable(f"Deleted {delete}."))
    from nextopen.settings import Settings
    from nextopen.sweeps import running

    # The flags override what a file gives, and add to its grid, its reading options and its settings.
    given = _given_by(data)
    flags = {"agent": agent, "seeds": seeds, "windows": window, "start": start, "end": end, "name": name}
    given |= {key: value for key, value in (flags | {"prior_trials": prior_trials}).items() if value is not None}
    if not (agents := given.pop("agent", None)):
        raise NextopenError("a sweep needs an --agent")
    if len(axes := common.pairs(grid, "--grid")) < len(grid or ()):
        raise NextopenError("--grid names the same key twice: list its values together, as in p=0,0.5")
    given["grid"] = given.get("grid", {}) | axes
    given["read"] = given.get("read", {}) | common.pairs(read, "--read")
    settings = Settings.of(**given.pop("settings", {})).model_dump(exclude_unset=True)
    settings |= common.settings_from(set_, cash=cash, cost_bps=cost_bps, seed=seed)

    logging.getLogger("distributed.client").disabled = True  # It logs tracebacks for what we say in a sentence.
    with progress_bar("Sweeping") as bar:
        progress = bar if sys.stderr.isatty() else None  # Without a terminal, the sweep says a line now and then.
        given |= {"db": db, "jobs": jobs, "scheduler": scheduler, "progress": progress, "say": _say}
        result = running.sweep(given.pop("data", None), agents, **given, **settings)
    _print(result, top, format)


def _given_by(data: str | None) -> dict[str, Any]:
    """The arguments of `sweep` that DATA gives, which may be a file that describes the whole sweep."""
    if not (data and data.lower().endswith(".toml")):
        return {"data": data}
    from nextopen.sweeps.config import read_sweep_file

    return read_sweep_file(Path(data))


def _say(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


def _print(result: "Sweep", top: int, format: OutputFormat) -> None:
    if format == OutputFormat.table:
        print(printable(f"Sweep {result.name}: {len(result.points):,} points"))
        for verdict in result.verdicts:
            print(f"\n{verdict.start} to {verdict.end}\n", *_table(result, verdict.window, top), "", sep="\n")
            print(*map(printable, verdict.lines), sep="\n")
        if result.remarks:
            print("", *map(printable, result.remarks), sep="\n")
    else:
        print_rows(*result.table(), format)
        for line in (*(line for verdict in result.verdicts for line in verdict.lines), *result.remarks):
            _say(line)
    if result.points and all(point["status"] == "failed" for point in result.points):
        sys.exit("Error: every point failed")


def _table(result: "Sweep", window: str, top: int) -> list[str]:
    from nextopen.agents.base import text_of
    from nextopen.analysis.summary import for_display

    axes = [name for name in result.axes if name != "dates"]
    rows = [
        [
            point["rank"],
            *(text_of(point["parameters"].get(name, "")) for name in axes),
            *(figure(point.get(name), form) for name, (_, form) in _COLUMNS.items()),
        ]
        for point in map(for_display, result.points)
        if point["window"] == window and (point["rank"] or math.inf) <= top
    ]
    return list(table_lines(["Rank", *axes, *(title for title, _ in _COLUMNS.values())], rows))
