"""`nextopen replay`"""

import gc
from typing import Annotated

import typer

from nextopen.cli import common
from nextopen.cli.output import progress_bar

app = typer.Typer()


@app.command()
def replay(
    agent: Annotated[
        list[str],
        typer.Option(metavar="SPEC", help="name[:key=value,...], file.py:Class or file.toml; repeatable."),
    ],
    data: common.Data = "synthetic",
    start: common.Start = None,
    end: common.End = None,
    cash: common.Cash = None,
    cost_bps: common.CostBps = None,
    seed: common.Seed = None,
    name: Annotated[str | None, typer.Option(help="The run's name; with several agents, their prefix.")] = None,
    db: common.Db = common.DEFAULT_DB,
    set_: common.Set = None,
    read: common.Read = None,
    debug: Annotated[bool, typer.Option("--debug", help="Stop at an agent's error, with its full traceback.")] = False,
) -> None:
    """Run agents over history, each with its own account, and store every fill."""
    from nextopen.cli.summaries import exit_if_failed
    from nextopen.replay import Replay

    settings = common.settings_from(set_, cash=cash, cost_bps=cost_bps, seed=seed)
    with progress_bar("Replaying") as progress:
        options = common.pairs(read, "--read")
        replaying = Replay(data, agent, start=start, end=end, name=name, db=db, read=options, debug=debug, **settings)
        replaying.market.drop_bar_table()  # This saves memory, and nothing else will use the market.
        gc.freeze()  # What has been loaded stays, so no collection need look through it.
        results = replaying.run(progress)
    print(results)
    exit_if_failed(results)
