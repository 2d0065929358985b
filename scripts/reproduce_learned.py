"""Both experiments of Kom Samo and Vervuurt (2016), and a check that the seed does not matter, on any dataset.

    python scripts/reproduce_learned.py DATA [--experiment rolling] [--experiment crisis] [--experiment seeds]

The dataset needs `shares` and `roa`. The spans and the target are the paper's unless you give others. Every figure
comes from a real replay, after costs. The tables are Markdown.
"""

from __future__ import annotations

import argparse
import sys
import tempfile
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd

import nextopen
from nextopen.agents import build_agent, with_parameters
from nextopen.analysis import statistics
from nextopen.market.market import Market

PORTFOLIOS = {
    "Market": "market",
    "EWP": "equal",
    "DWP*": "dwp-grid",
    "DWP": "dwp-bayes",
    "CAP": "gp:features=cap",
    "CAP+ROA": "gp:features=cap+roa",
}
# The paper's tables 1 and 2, in the order of PORTFOLIOS.
PAPER_ROLLING = [
    ("8.56 ± 1.62", "6.23 ± 2.07"),
    ("10.56 ± 1.67", "8.99 ± 1.85"),
    ("11.94 ± 2.01", "12.51 ± 1.12"),
    ("11.91 ± 1.99", "12.50 ± 1.11"),
    ("26.54 ± 2.38", "22.05 ± 2.89"),
    ("56.18 ± 7.35", "25.14 ± 2.58"),
]
PAPER_CRISIS = [
    (9.60, 7.90, 0.47),
    (13.46, 9.60, 0.51),
    (14.62, 11.74, 0.56),
    (14.62, 11.38, 0.55),
    (16.49, 18.01, 0.60),
    (37.54, 18.33, 0.72),
]


@dataclass(frozen=True)
class Outcome:
    in_sample: float  # yearly return, in percent
    out_of_sample: float
    sharpe: float
    weights: pd.Series  # out of sample, by date and asset
    fit: nextopen.Fit | None


@dataclass(frozen=True)
class Study:
    market: Market
    options: argparse.Namespace
    folder: Path

    def run(self, name: str, first: int, last: int, last_tested: int, seed: int = 0, pinned: bool = True) -> Outcome:
        """Train on the years `first` to `last`, and test on those after."""
        print(f"{name}, {first}-{last}, seed {seed}", file=sys.stderr, flush=True)
        agent, fit, start = build_agent(PORTFOLIOS[name]), None, f"{first}-01-01"
        end = str(self.market.dates[self.market.dates <= np.datetime64(f"{last}-12-31")][-1])
        if hasattr(agent, "learn"):
            agent = with_parameters(agent, max_weight=self.options.max_weight)
            if pinned and hasattr(agent, "target_mean") and self.options.target:
                agent = with_parameters(agent, target_mean=self.options.target, target_sd=self.options.target / 14)
            fit = nextopen.fit(self.market, agent, start=start, end=end, seed=seed)
            print(fit, end="\n\n", file=sys.stderr, flush=True)
            stem = f"{fit.kind}-{'+'.join(fit.features)}-{first}-{last}-{'paper' if pinned else f'seed{seed}'}"
            agent = with_parameters(agent, file=fit.save(self.folder / f"{stem}.json"), in_sample=True)
            if self.options.out:
                fit.plot(self.folder / f"{stem}.png")
        trained = nextopen.replay(self.market, agent, start=start, end=end, keep="equity")
        tested = nextopen.replay(self.market, agent, start=end, end=f"{last_tested}-12-31", targets=True)
        dates = tested.wealth.index.to_numpy("datetime64[D]")
        sharpe = statistics.sharpe(tested.returns.iloc[:, 0].to_numpy(), statistics.periods_per_year(dates))
        weights = tested.targets.set_index(["date", "asset"])["weight"]
        return Outcome(yearly_percent(trained), yearly_percent(tested), sharpe, weights, fit)


def yearly_percent(results: nextopen.Results) -> float:
    for error in results.errors.values():
        raise error
    wealth = results.wealth.iloc[:, 0]
    return 100 * statistics.yearly_return(wealth.index.to_numpy("datetime64[D]"), wealth.to_numpy())


def rolling(study: Study) -> None:
    options = study.options
    firsts = range(options.first_year, options.first_year + options.windows)
    rows = []
    for name, paper in zip(PORTFOLIOS, PAPER_ROLLING, strict=True):
        lasts = [first + options.train_years - 1 for first in firsts]
        runs = [study.run(name, a, b, b + options.test_years) for a, b in zip(firsts, lasts, strict=True)]
        returns = (two_errors([run.in_sample for run in runs]), two_errors([run.out_of_sample for run in runs]))
        rows.append([name, *returns, *trust(runs), *paper])
    header = ["", "In sample %", "Out of sample %", "Largest weight", "Worst R-hat", "Paper: in", "Paper: out"]
    spans = f"{options.train_years} years' training and {options.test_years} years' test from {firsts[0]}"
    print_table(f"{options.windows} windows of {spans}: mean ± two standard errors", header, rows)


def crisis(study: Study) -> None:
    (first, last, last_tested), rows = study.options.crisis, []
    for name, paper in zip(PORTFOLIOS, PAPER_CRISIS, strict=True):
        run = study.run(name, first, last, last_tested)
        ours = [f"{value:.2f}" for value in (run.in_sample, run.out_of_sample, run.sharpe)]
        rows.append([name, *ours, *trust([run]), " / ".join(f"{value:.2f}" for value in paper)])
    header = ["", "In sample %", "Out of sample %", "Sharpe", "Largest weight", "R-hat", "Paper: in / out / Sharpe"]
    print_table(f"Trained {first}-{last}, tested {last + 1}-{last_tested}", header, rows)


def seeds(study: Study) -> None:
    """With the agents' default target."""
    options, rows = study.options, []
    last = options.first_year + options.train_years - 1
    last_tested = last + options.test_years + options.windows - 1
    for name in ("CAP", "CAP+ROA"):
        runs = [study.run(name, options.first_year, last, last_tested, seed, False) for seed in range(options.seeds)]
        differences = (abs(a.weights.sub(b.weights, fill_value=0)) for a, b in combinations(runs, 2))
        gaps = ", ".join(f"{difference.groupby('date').sum().mean():.3f}" for difference in differences)
        foreseen = ", ".join(f"{run.fit.seed_gap:.3f}" for run in runs if run.fit)
        rows.append([name, gaps, foreseen, ", ".join(f"{run.out_of_sample:.1f}" for run in runs), *trust(runs)])
    header = ["", "Between pairs of seeds", "`seed_gap`", "Out of sample %", "Largest weight", "Worst R-hat"]
    spans = f"trained {options.first_year}-{last}, tested {last + 1}-{last_tested}"
    print_table(f"Summed absolute difference in weights on an average test day, {spans}", header, rows)


def two_errors(values: list[float]) -> str:
    error = f" ± {2 * np.std(values, ddof=1) / np.sqrt(len(values)):.2f}" if len(values) > 1 else ""
    return f"{np.mean(values):.2f}{error}"


def trust(runs: list[Outcome]) -> list[str]:
    """The largest weight, and the worst R-hat with what a reader must know beside it."""
    fits = [run.fit for run in runs if run.fit and run.fit.rhat]
    verdict = f"{max(fit.rhat or 0 for fit in fits):.3f}" if fits else ""
    if lowered := [f"{fit.target_mean:.2g}" for fit in fits if fit.target_asked]:
        verdict += f"; target lowered to {', '.join(lowered)}"
    if unconverged := [fit for fit in fits if not fit.converged]:
        largest = max(fit.largest_weight for fit in unconverged)
        verdict += f"; {len(unconverged)} not converged in {unconverged[0].draws} draws, at weights up to {largest:.0%}"
    return [f"{max(run.weights.max() for run in runs):.1%}", verdict]


def print_table(title: str, header: list[str], rows: list[list[str]]) -> None:
    lines = [f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows)]
    print(title, "", *lines, "", sep="\n", flush=True)


EXPERIMENTS = {"rolling": rolling, "crisis": crisis, "seeds": seeds}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data")
    parser.add_argument("--experiment", action="append", choices=EXPERIMENTS, help="default: rolling and crisis")
    parser.add_argument("--first-year", type=int, default=1992)
    parser.add_argument("--train-years", type=int, default=10)
    parser.add_argument("--test-years", type=int, default=5)
    parser.add_argument("--windows", type=int, default=9)
    years = ("FIRST", "LAST_TRAINED", "LAST_TESTED")
    parser.add_argument("--crisis", type=int, nargs=3, default=(1992, 2005, 2014), metavar=years)
    parser.add_argument("--target", type=float, default=7.0, help="the sd is a 14th of it; 0 for the agents' default")
    parser.add_argument("--max-weight", type=float)
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--out", type=Path, help="a folder for the fits and their pictures")
    options = parser.parse_args()

    chosen = options.experiment or ["rolling", "crisis"]
    final = options.first_year + options.windows + options.train_years + options.test_years - 2
    try:
        market = nextopen.load_market(options.data)
        begins, ends = market.calendar_dates[0].year, market.calendar_dates[-1].year
        for name in chosen:
            first, *_, last = options.crisis if name == "crisis" else (options.first_year, final)
            if first < begins or last > ends:
                sys.exit(f"{name} needs {first} to {last}, and the data covers {begins} to {ends}: see --help")
        with tempfile.TemporaryDirectory() as scratch:
            (folder := options.out or Path(scratch)).mkdir(parents=True, exist_ok=True)
            for name in chosen:
                EXPERIMENTS[name](Study(market, options, folder))
    except nextopen.NextopenError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
