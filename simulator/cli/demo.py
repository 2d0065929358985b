"""`nextopen demo`"""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from nextopen.cli import common
from nextopen.cli.output import progress_bar

app = typer.Typer()

START = "2002-01-02"  # The learned agents train on the two years before this.
AGENTS = (
    "equal", "hold", "market", "dwp:p=-0.5", "entropy", "min-variance",
    "ucb1", "ucb1:speed=auto", "pw-ucb1", "max-psr", "thompson",
    "eg", "pamr", "olmar", "ons", "universal", "dwp-grid", "dwp-bayes",
)  # fmt: skip
SMALL_GP = "gp:features=cap+roa,cells=5,chains=16,tolerance=0.2"
RUNS = {spec: spec for spec in AGENTS} | {"gp": SMALL_GP}


@app.command()
def demo(
    db: common.Db = common.DEFAULT_DB,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="The report; by default beside --db.")] = None,
) -> None:
    """Run the built-in agents on a synthetic market, store every fill and write a report. It needs no network."""
    from nextopen.cli.summaries import exit_if_failed
    from nextopen.inputs import market_for
    from nextopen.replay import Replay
    from nextopen.settings import Settings

    with progress_bar(f"Replaying {len(RUNS)} agents on a synthetic market") as progress:
        results = Replay(market_for(None, Settings()), RUNS, start=START, db=db).run(progress)
    print(results)
    with progress_bar("Drawing the report"):
        report = results.report(out or db.with_suffix(".html"))
    where = "" if db == common.DEFAULT_DB else f" --db {shlex.quote(str(db))}"
    print(f"\nOpen {report} in a browser, or ask:")
    print(f'  nextopen sql "select run, count(*), sum(fee) from fills group by run"{where}')
    exit_if_failed(results)
