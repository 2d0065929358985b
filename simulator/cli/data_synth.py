"""`nextopen data synth`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer()


@app.command()
def synth(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The dataset folder to write.")],
    assets: Annotated[int, typer.Option(help="Companies listed at a time; nine in ten are in the index.")] = 100,
    days: Annotated[int, typer.Option(help="Weekdays, from 2000-01-03.")] = 1260,
    seed: Annotated[int, typer.Option(help="The same seed gives the same market.")] = 0,
    drift: Annotated[float, typer.Option(help="Every asset's expected total return in a year.")] = 0.07,
    turnover: Annotated[float, typer.Option(help="The share of companies replaced in a year.")] = 0.05,
    events: Annotated[bool, typer.Option(help="Corporate actions, halts, new listings and an index.")] = True,
) -> None:
    """Make up a market, with every kind of corporate action and no edge to be found."""
    from nextopen.feeds import write_dataset
    from nextopen.feeds.folder import check_replaceable
    from nextopen.market.synthetic import synthetic
    from nextopen.support.errors import DataError

    if (earlier := check_replaceable(folder.expanduser())) and not earlier.synthetic:
        raise DataError(f"{folder} holds a dataset that is not synthetic: name a new folder, or delete this one first")
    dataset = synthetic(assets, days, seed, drift=drift, turnover=turnover, events=events)
    write_dataset(dataset, folder)
    dates, actions = dataset.bars.date, len(dataset.actions.date) if dataset.actions else 0
    typer.echo(
        f"Wrote a synthetic market to {folder}: {len(dates):,} bars and {actions:,} corporate actions, "
        f"{dates[0]} to {dates[-1]}."
    )
