"""Reproduce Ozkaya and Wang, "Multi-Armed Bandit Approach to Portfolio Choice Problem" (2020).

python scripts/reproduce_bandits.py 48_Industry_Portfolios_Daily.csv

Takes any daily file of Kenneth French's library. Prints Markdown tables and draws the wealth plots.
"""

from __future__ import annotations

import argparse
import math
import sys
from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any, Final

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import nextopen
from nextopen.agents import UCB1, build_agent, with_parameters
from nextopen.agents.bandits.arms import Arms
from nextopen.agents.rules import AUTO_SPEEDS
from nextopen.analysis import statistics
from nextopen.market.dataset import MemberTable, Text
from nextopen.market.market import Market
from nextopen.results import Results
from nextopen.support.errors import NextopenError

WINDOW, YEAR, COST_BPS = 120, 252, 10
PAPERS_TIMING: Final = "previous-close"  # It trades at the very close that it decides on.
MOVING_YEARS = 5  # the paper's caption says 3, but each of its rows is the mean of five yearly ones
STRATEGIES = {
    "MVP": "min-variance", "CWR": "equal", "EW": "hold", "UCB1": "ucb1",
    "TS": "thompson", "MaxPSR": "max-psr", "PW-UCB1": "pw-ucb1",
}  # fmt: skip
# The paper's Table 4.1: 48 industries, February 1974 to 2019, no costs. It has no row for PW-UCB1.
PAPER = pd.DataFrame(
    [
        [8.46, 11.22, 0.75, 0.99, 35.32],
        [13.06, 16.17, 0.81, 1.05, 208.6],
        [12.87, 15.81, 0.81, 1.04, 196.53],
        [16.31, 17.83, 0.91, 1.07, 818.17],
        [13.67, 16.9, 0.81, 0.96, 262.53],
        [11.93, 21.84, 0.55, 0.74, 78.23],
    ],
    index=list(STRATEGIES)[:6],
    columns=["Mean %", "Sd %", "Sharpe", "Mean yearly Sharpe", "1 grows to"],
)
READINGS = ["ucb1", "ucb1:reward=net", "ucb1:scale=l1", "ucb1:mix=swapped", "ucb1:split=5", "pw-ucb1:probability=gross"]
BANDITS = ["ucb1", "pw-ucb1", "max-psr"]  # Thompson would add the luck of its draws.


class LeastVolatile(UCB1):
    """Ignores returns and exploration, to show how little of either there is in ucb1."""

    def scores(self, arms: Arms) -> np.ndarray:
        return -arms.variances


class Period:
    """Replays over some days, with every agent warmed up on the first."""

    def __init__(self, market: Market, start: str, end: str) -> None:
        dates = market.dates[WINDOW:]
        dates = dates[(dates >= np.datetime64(start)) & (dates <= np.datetime64(end))]
        if len(dates) <= YEAR or statistics.periods_per_year(dates) < 200:
            raise NextopenError(f"it takes over a year of daily returns from {start} to {end}, after {WINDOW} others")
        self.market, self.start, self.end = market, str(dates[0]), str(dates[-1])

    def __str__(self) -> str:
        return f"{self.start} to {self.end}"

    def without(self, symbol: str) -> Period:
        others = [name for name in self.market.dataset.bars.symbol.names if name != symbol]
        start, end = (np.full(len(others), day, "datetime64[D]") for day in (self.market.dates[0], "NaT"))
        dataset = replace(self.market.dataset, members=MemberTable(Text.of(others), start, end))
        return Period(nextopen.load_market(dataset, closes_only_fill=PAPERS_TIMING), self.start, self.end)

    def replay(self, agents: Any, cost_bps: float, keep: str = "equity", seed: int = 0) -> Results:
        print(f"Replaying {len(agents)} agents at {cost_bps} bps, {self}", file=sys.stderr)
        settings: dict[str, Any] = {"cost_bps": cost_bps, "keep": keep, "seed": seed}
        settings["gross_limit"] = 1e9  # the paper has none
        return nextopen.replay(self.market, agents, start=self.start, end=self.end, **settings)


def yearly_sharpe(returns: pd.DataFrame) -> pd.DataFrame:
    """Each year's mean of a rolling one-year Sharpe ratio, which is the reading that best matches the paper's."""
    rolling = returns.rolling(YEAR).mean() / returns.rolling(YEAR).std() * YEAR**0.5
    return rolling.groupby(pd.DatetimeIndex(rolling.index).year.rename("Year")).mean().dropna(how="all")


def metrics(results: Results) -> pd.DataFrame:
    """The columns of Table 4.1, and what it took to trade."""
    returns, wealth, runs = results.returns, results.wealth, results.runs.set_index("run")
    daily = results.equity.groupby("run", observed=True)
    mean, sd = returns.mean() * YEAR, returns.std() * YEAR**0.5
    columns = [100 * mean, 100 * sd, mean / sd, yearly_sharpe(returns).mean(), wealth.ffill().iloc[-1] / wealth.iloc[0]]
    table = pd.DataFrame(dict(zip(PAPER.columns, columns, strict=True)))
    table["Traded a day"], table["Gross"] = daily["turnover"].mean(), daily["gross_exposure"].median()
    if (runs["status"] != "finished").any():
        table["Stopped"] = (runs["status"] + " " + runs["last_day"].astype(str)).where(runs["status"] != "finished", "")
    return table


def with_rules(rules: Mapping[str, Any]) -> dict[str, Any]:
    """The two equal-weight strategies stay as they are, to compare with."""
    return {
        name: spec if spec in ("equal", "hold") else with_parameters(build_agent(spec), **rules)
        for name, spec in STRATEGIES.items()
    }


def compare_speeds(period: Period) -> None:
    """`speed=auto` beside each fixed speed, of which only hindsight could pick the best."""
    names = [name for name, spec in STRATEGIES.items() if spec not in ("equal", "hold")]
    agents = {f"{name} {speed}": with_rules({"speed": speed})[name] for name, speed in product(names, AUTO_SPEEDS)}
    results = period.replay(with_rules({"speed": "auto"}) | agents, COST_BPS)
    figures, returns = metrics(results), results.returns
    sharpe = figures["Sharpe"].where(results.runs.set_index("run")["status"] == "finished")
    table = figures.loc[["CWR", *names], ["Sharpe", "1 grows to", "Gross"]]
    for name in names:
        fixed = sharpe[[f"{name} {speed}" for speed in AUTO_SPEEDS]].dropna()
        if len(fixed):
            table.loc[name, "Best fixed speed"] = fixed.idxmax().split()[1]
            table.loc[name, "Its Sharpe"] = fixed.max()
        ours, equal = returns[[name, "CWR"]].dropna().to_numpy().T
        low, high = statistics.sharpe_difference_interval(ours, equal, YEAR)
        table.loc[name, "Sharpe less CWR's, 95%"] = f"{low:+.2f} to {high:+.2f}"
    show(f"With speed=auto, {period}, at {COST_BPS} bps", table)


def examine(period: Period, samples: int) -> None:
    """What the paper's results depend on: how its text is read, thompson's draws and the choice of data."""
    show(f"Other readings, no costs, {period}", metrics(period.replay(READINGS, 0)))
    signals = period.replay({"ucb1": "ucb1", "calm": LeastVolatile()}, 0, keep="all").signals
    picks = signals[signals["name"].isin(["systematic_arm", "idiosyncratic_arm"])]
    picks = picks.pivot(index=["date", "name"], columns="run", values="value")
    agreed = (picks["ucb1"] == picks["calm"]).groupby("date").all().mean()
    print(f"\nucb1 plays the least volatile arm of both groups on {agreed:.1%} of days.")
    draws = {f"seed {seed}": metrics(period.replay(["thompson"], 0, seed=seed)).iloc[0] for seed in range(samples)}
    show(f"TS by seed, no costs, {period}", pd.DataFrame(draws).T)

    symbols = sorted(period.market.dataset.bars.symbol.names)
    smaller = {f"without {symbol}": period.without(symbol) for symbol in symbols[:: math.ceil(len(symbols) / samples)]}
    sharpe = {
        name: metrics(less.replay(["equal", "min-variance", *BANDITS], 0))["Sharpe"] for name, less in smaller.items()
    }
    show(f"Sharpe ratios with one portfolio left out, no costs, {period}", pd.DataFrame(sharpe).T)


def show_years(versions: Mapping[str, Results], paper: pd.DataFrame | None) -> None:
    tables = {title: yearly_sharpe(results.returns) for title, results in versions.items()}
    for title, table in (tables if paper is None else {"The paper": paper} | tables).items():
        show(f"Yearly Sharpe ratios. {title}", table)
        show(f"Their {MOVING_YEARS}-year moving average. {title}", table.rolling(MOVING_YEARS).mean().dropna(how="all"))
    if paper is not None:
        ours = next(iter(tables.values())).iloc[1:]  # the first year is a part of one
        years = ours.index.intersection(paper.index)
        title = f"Correlation of yearly Sharpe ratios with the paper's, {years.min()} to {years.max()}"
        show(title, ours.corrwith(paper).to_frame("Correlation").T)


def draw(versions: Mapping[str, Results], file: Path) -> None:
    """The paper's three figures are the rows: the whole period, then before and after 1994, or else its halves."""
    dates = next(iter(versions.values())).wealth.index
    cut = pd.Timestamp("1994") if dates[0].year < 1989 and dates[-1].year > 1999 else dates[len(dates) // 2]
    figure = Figure(figsize=(15, 11), layout="constrained")
    rows = figure.subplots(3, len(versions))
    for row, days in zip(rows, [slice(None), slice(None, cut), slice(cut, None)], strict=True):
        for axes, (title, results) in zip(row, versions.items(), strict=True):
            wealth = results.wealth.loc[days]
            axes.semilogy(wealth / wealth.iloc[0], label=wealth.columns, linewidth=0.9)
            axes.set_title(f"{title}\n{wealth.index[0].year} to {wealth.index[-1].year}", fontsize="medium")
        row[0].set_ylabel("1 grows to")
    rows[0, 0].legend()
    figure.savefig(file, dpi=110)


def show(title: str, table: pd.DataFrame, decimals: int = 2) -> None:
    def line(cells: Iterable[Any]) -> str:
        texts = ("" if pd.isna(cell) else f"{cell:.{decimals}f}" if isinstance(cell, float) else cell for cell in cells)
        return "| " + " | ".join(map(str, texts)) + " |"

    header = [
        line([table.index.name if table.index.name == "Year" else "", *table]),
        "|---" * (table.shape[1] + 1) + "|",
    ]
    print(f"\n## {title}\n", *header, *map(line, table.itertuples()), sep="\n", flush=True)


def read_paper_years(file: Path) -> pd.DataFrame:
    table = pd.read_csv(file, index_col=0).astype(float)
    return table.set_axis(list(STRATEGIES), axis=1).rename_axis("Year")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add, span = (
        parser.add_argument,
        {"nargs": 2, "metavar": ("FROM", "TO"), "type": lambda text: str(np.datetime64(text, "D"))},
    )
    add("file", type=Path, help="a daily file of portfolio returns, or its zip")
    add("--tables", **span, default=["1974-02-01", "2019-12-31"], help="the paper's tables (%(default)s)")
    add("--speeds", **span, default=["1991-01-01", "2024-12-31"], help="compare speeds (%(default)s)")
    add("--samples", type=int, default=5, help="thompson's seeds, and portfolios to leave out (%(default)s)")
    add("--plot", type=Path, default=Path("bandits.png"), help="where to draw (%(default)s)")
    add("--paper-years", type=Path, help="the paper's appendix Table .1 as CSV: the year, then its seven columns")
    options = parser.parse_args()
    try:
        paper_years = read_paper_years(options.paper_years) if options.paper_years else None
        options.plot.parent.mkdir(parents=True, exist_ok=True)
        market = nextopen.load_market(options.file, closes_only_fill=PAPERS_TIMING)
        whole, longest = Period(market, *options.tables), Period(market, *options.speeds)
    except (NextopenError, OSError, ValueError) as error:
        sys.exit(f"Error: {error}")

    compare_speeds(longest)
    versions = {
        "No costs": whole.replay(STRATEGIES, 0),
        f"{COST_BPS} bps": whole.replay(STRATEGIES, COST_BPS),
        f"{COST_BPS} bps with speed=auto": whole.replay(with_rules({"speed": "auto"}), COST_BPS),
    }
    show("Table 4.1. The paper: 48 industries, 1974 to 2019, no costs", PAPER)
    for title, results in versions.items():
        show(f"Table 4.1. {title}, {whole}", metrics(results))
    examine(whole, max(options.samples, 1))
    show_years(versions, paper_years)
    draw(versions, options.plot)
    print(f"\nThe wealth plots are in {options.plot}.")


if __name__ == "__main__":
    main()
