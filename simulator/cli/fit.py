"""`nextopen fit`"""

import shlex
from itertools import count
from pathlib import Path
from typing import Annotated

import typer

from nextopen.cli import common
from nextopen.cli.output import progress_bar
from nextopen.support.text import printable

app = typer.Typer()


@app.command()
def fit(
    agent: Annotated[str, typer.Option(metavar="SPEC", help="dwp-grid, dwp-bayes or gp, with any parameters.")],
    data: common.Data = "synthetic",
    start: Annotated[
        str | None, typer.Option(metavar="DATE", help="The first day.  [default: the agent's `years` before the end]")
    ] = None,
    end: common.End = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Where to save the fit.  [default: a new file such as gp.json]")
    ] = None,
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The picture: PNG, SVG or PDF.  [default: a PNG beside the fit]")
    ] = None,
    no_plot: Annotated[bool, typer.Option("--no-plot", help="Draw no picture.")] = False,
    cost_bps: common.CostBps = None,
    seed: common.Seed = None,
    set_: common.Set = None,
    read: common.Read = None,
) -> None:
    """Train a learned agent, print its diagnostics, save the fit and plot it."""
    from nextopen import fitting
    from nextopen.agents.learned.fits import check_destination

    settings, learner = common.settings_from(set_, cost_bps=cost_bps, seed=seed), fitting.learner_for(agent)
    out = check_destination(out or _unused(Path(f"{learner._name}.json")))
    if not no_plot:
        from nextopen.agents.learned.figures import check_picture

        beside = out.with_suffix(".png")
        check_picture(plot := plot or (beside if out.exists() else _unused(beside)))

    with progress_bar("Fitting") as progress:
        options = common.pairs(read, "--read")
        result = fitting.fit(data, learner, start=start, end=end, read=options, progress=progress, **settings)
    result.save(out)
    for line in str(result).splitlines():
        print(printable(line))
    spec = ",".join(filter(None, [f"{result.kind}:file={out}", result.rules()]))
    print(printable(f"Saved {out}. Trade it with: --agent {shlex.quote(spec)} --start {result.end}"))
    if plot and not no_plot:
        print(printable(f"Drew {result.plot(plot)}"))


def _unused(path: Path) -> Path:
    names = (path.with_stem(f"{path.stem}-{number}") if number > 1 else path for number in count(1))
    return next(name for name in names if not name.exists())
