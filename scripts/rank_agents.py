"""Rank the built-in agents on real data: as their papers ran them, and as they could be traded.

    python scripts/rank_agents.py --data Industries=49_Industries.csv --data "S&P 500=sp500@2006-03-01" \\
        --relatives "NYSE(O)=nyse-o.csv" --relatives DJIA=djia.csv

`--data` takes anything that `nextopen replay` reads, and `--relatives` a table of price relatives without dates, as the
OLPS toolbox has them. Trading starts on the date after `@`, or else once there are 120 days of history. Agents that
need `cap` are run where the data has it. The table is Markdown.
"""

from __future__ import annotations

import argparse
import sys
import warnings
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

import nextopen
from nextopen.agents import describe_agents
from nextopen.analysis import statistics
from nextopen.market.market import Market

WARM_UP, COST_BPS = 120, 10
NEED_CAP = ("market", "dwp", "entropy", "dwp-grid", "dwp-bayes", "gp")
VARIANTS = ["gp:long_short=true", "gp:update=monthly"]


@dataclass(frozen=True)
class Result:
    """One agent in one column of the table."""

    sharpe: float
    lead: float  # over the Sharpe ratio of equal weights on the same days
    interval: tuple[float, float]  # of that lead
    status: str
    converged: bool

    def __str__(self) -> str:
        if self.status != "finished":
            return self.status
        low, high = self.interval
        text = f"{self.sharpe:.2f}" + f" ({low:+.2f}, {high:+.2f})" * (low != high) + " †" * (not self.converged)
        return f"**{text}**" if low > 0 else text


def compare(market: Market, agents: list[str], start: str, cost_bps: float) -> dict[str, Result]:
    has_cap = "cap" in market.characteristics.names
    agents = [spec for spec in agents if has_cap or spec.partition(":")[0] not in NEED_CAP]
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # The table says which runs failed.
        # The papers have no limit on exposure.
        results = nextopen.replay(market, agents, start=start, cost_bps=cost_bps, gross_limit=1e9, keep="equity")
    returns, periods, found = results.returns, statistics.periods_per_year(market.dates), {}
    for run in results.runs.itertuples():
        ours, equal = (returns.loc[returns[run.run].notna(), name].to_numpy() for name in (run.run, "equal"))
        sharpe = statistics.sharpe(ours, periods)
        found[str(run.run)] = Result(
            sharpe=sharpe,
            lead=sharpe - statistics.sharpe(equal, periods),
            interval=statistics.sharpe_difference_interval(ours, equal, periods),
            status=str(run.status),
            converged="not-converged" not in str(run.labels),
        )
    return found


def read_relatives(file: str) -> pd.DataFrame:
    """As prices that start at 1, on made-up weekdays."""
    relatives = pd.read_csv(file)
    prices = np.vstack([np.ones(relatives.shape[1]), relatives.cumprod()])
    return pd.DataFrame(prices, pd.bdate_range("1970-01-01", periods=len(prices)), relatives.columns)


def columns_of(name: str, data: str | pd.DataFrame, start: str, agents: list[str]) -> dict[str, dict[str, Result]]:
    """The published timing fills at the deciding close, so it ignores any opens."""
    dataset = nextopen.read_dataset(data)
    closes_only = replace(dataset, bars=replace(dataset.bars, open=None))
    published = nextopen.load_market(closes_only, closes_only_fill="previous-close")
    tradable = nextopen.load_market(dataset, closes_only_fill="next-close")
    if not start and len(tradable) <= 2 * WARM_UP:
        raise nextopen.NextopenError(f"{name} has {len(tradable)} days, and ranking takes over {2 * WARM_UP}")
    start = start or str(tradable.dates[WARM_UP])
    print(f"{name}: {start} to {tradable.dates[-1]}", file=sys.stderr, flush=True)
    return {
        f"{name}, as published": compare(published, agents, start, 0),
        f"{name}, {COST_BPS} bps": compare(tradable, agents, start, COST_BPS),
    }


def print_table(columns: dict[str, dict[str, Result]], agents: list[str]) -> None:
    """Agents are in order of their mean lead after costs, over the datasets that they ran on."""

    def mean_lead(agent: str) -> float:
        return float(np.mean([column[agent].lead for column in list(columns.values())[1::2] if agent in column]))

    ranked = sorted((a for a in agents if any(a in column for column in columns.values())), key=mean_lead, reverse=True)
    print("| Agent | " + " | ".join(columns) + " |\n" + "|---" * (len(columns) + 1) + "|")
    for agent in ranked:
        print(f"| `{agent}` | " + " | ".join(str(column.get(agent, "")) for column in columns.values()) + " |")
    print("\nEach cell has the Sharpe ratio, and a 95% interval for its lead over `equal`. † A fit did not converge.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", action="append", default=[], metavar="NAME=PATH[@DATE]")
    parser.add_argument("--relatives", action="append", default=[], metavar="NAME=FILE")
    parser.add_argument("--agent", action="append", metavar="SPEC", help="rank these and `equal`, not all the agents")
    options = parser.parse_args()
    if not options.data + options.relatives or not all("=" in given for given in options.data + options.relatives):
        parser.error("give at least one --data or --relatives, each as NAME=PATH")
    every = [entry.name for entry in describe_agents() if entry.name != "weights"] + VARIANTS
    columns = {}
    try:
        agents = list(dict.fromkeys(str(nextopen.agents.build_agent(s)) for s in ["equal", *(options.agent or every)]))
        for given in options.data:
            name, _, place = given.partition("=")
            path, _, start = place.partition("@")
            columns |= columns_of(name, path, start, agents)
        for given in options.relatives:
            name, _, file = given.partition("=")
            columns |= columns_of(name, read_relatives(file), "", agents)
    except (nextopen.NextopenError, OSError) as error:
        sys.exit(f"Error: {error}")
    print_table(columns, agents)


if __name__ == "__main__":
    main()
