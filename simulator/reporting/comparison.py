"""The part of the page that sets runs side by side."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np

from nextopen.analysis import statistics
from nextopen.analysis.costs import wealth_before_costs
from nextopen.analysis.curves import excess_returns
from nextopen.analysis.measures import MeasuredRun, best_run_verdict, ratios
from nextopen.analysis.summary import ENDED_EARLY, common_end, common_start, comparable_settings, for_display, remarks
from nextopen.market.dataset import Dates, Floats
from nextopen.reporting.charts import Line, TimeChart
from nextopen.reporting.tables import Scale, typed
from nextopen.storage.runs import RunRecord

ChartName = Literal[
    "wealth", "drawdown", "rolling_sharpe", "before_costs", "turnover", "exposure", "largest_holding", "equity"
]

OFF_SCALE = 2.0  # An interval that lies wholly beyond this would press all the others flat.
RECORDING_SETTINGS = ("targets", "keep")  # They change what is stored, and not what happens.


def groups(records: Sequence[RunRecord], chosen: bool) -> list[list[int]]:
    """Which runs to compare, by their positions.

    Runs that the user chose need only share some days. Others need the same data and span, so that a week-old paper
    account does not cut a long replay down to a week.
    """

    def belong(together: list[RunRecord]) -> bool:
        booked = [run for run in together if run.last_day]
        if chosen:
            start = max([common_start(booked), *(run.first_day for run in booked)])
            ends = [common_end(booked), *(run.last_day for run in booked if run.mode == "paper")]
            if all(start < end for end in ends if end):
                return True
        replay_ends = {run.last_day for run in booked if run.status not in ENDED_EARLY and run.mode != "paper"}
        return len({(run.dataset, run.first_day) for run in booked}) <= 1 and len(replay_ends) <= 1

    found: list[list[int]] = []
    for position in range(len(records)):
        group = next((group for group in found if belong([records[k] for k in (*group, position)])), None)
        if group is None:
            found.append(group := [])
        group.append(position)
    return found


@dataclass
class BenchmarkCurve:
    """The curve that one or more of the runs are measured against."""

    name: str
    owner: str  # The first run that has it.
    dates: Dates
    wealth: Floats  # Starting from 1.
    riskless: Floats  # The growth of its owner's cash.

    @cached_property
    def shown(self) -> dict[str, float]:
        return for_display(ratios(self.dates, self.wealth, self.riskless))

    def includes(self, other: BenchmarkCurve) -> bool:
        """Whether the other is this curve, or its beginning."""
        days = len(other.dates)
        curves = (self.wealth, other.wealth), (self.riskless, other.riskless)
        return np.array_equal(self.dates[:days], other.dates) and all(np.allclose(a[:days], b) for a, b in curves)


class Comparison:
    """Runs over the same days, the best Sharpe ratio first and those that ended early last."""

    def __init__(self, runs: list[MeasuredRun]) -> None:
        self.first = runs[0].position  # The anchors in this part of the page are numbered by it.
        self.runs = sorted(runs, key=lambda run: -np.nan_to_num(run.shown.get("sharpe", math.nan), nan=-math.inf))
        self.runs.sort(key=lambda run: run.record.mode != "paper" and run.record.status in ENDED_EARLY)
        self.drawn = [run for run in self.runs if run.has_returns]
        self.datasets = list(dict.fromkeys(run.record.dataset for run in runs))
        self.synthetic = any("synthetic" in run.record.labels.split(", ") for run in runs)
        self.is_short = all(statistics.years_between(run.dates) < 1 for run in self.drawn)
        self.has_flows = any("money_weighted" in run.figures for run in self.drawn)
        self.verdict = best_run_verdict(self.drawn)

    @cached_property
    def benchmarks(self) -> list[BenchmarkCurve]:
        found: list[BenchmarkCurve] = []
        for run in sorted(self.drawn, key=lambda run: (-len(run.dates), run.position)):
            priced = ~np.isnan(run.curve["benchmark"])
            if priced.sum() < 2:
                continue
            wealth, riskless = (_from_one(run.curve[name][priced]) for name in ("benchmark", "riskless"))
            own = BenchmarkCurve(run.benchmark_name, run.name, run.dates[priced], wealth, riskless)
            if not any(known.includes(own) for known in found):
                found.append(own)
        uses = Counter(benchmark.name for benchmark in found)
        return [one if uses[one.name] == 1 else replace(one, name=f"{one.name}, for {one.owner}") for one in found]

    @property
    def title(self) -> str:
        subject = self.runs[0].name if len(self.runs) == 1 else f"{len(self.runs)} runs"
        return f"{subject}, {self.span}"

    @property
    def span(self) -> str:
        booked = [run.dates for run in self.runs if len(run.dates)]
        return f"{min(d[0] for d in booked)} to {max(d[-1] for d in booked)}" if booked else "no day booked"

    @property
    def caveats(self) -> list[str]:
        said = remarks([run.record for run in self.runs], [run.figures for run in self.runs])
        troubled = [run for run in self.runs if run.record.status in ("failed", "active") and run.record.message]
        said += [f"{run.name}: {run.record.message}" for run in troubled]
        said += [f"{run.name}: Still running." for run in self.runs if run.record.status == "running"]
        if self.drawn and self.is_short:
            said.append("The span is under a year, so the yearly figures stretch a short record.")
        return said

    @cached_property
    def differences(self) -> dict[str, list[str]]:
        """Whatever is not the same for all the runs, apart from their agents, with each run's value."""
        records = [run.record for run in self.runs]
        terms = [
            {"data": f"{record.dataset} ({record.fingerprint[:8]})", "Nextopen": record.version} | settings
            for record, settings in zip(records, comparable_settings(records), strict=True)
        ]
        values = {name: [typed(own.get(name)) for own in terms] for name in terms[0] if name not in RECORDING_SETTINGS}
        return {name: own for name, own in values.items() if len(set(own)) > 1}

    @cached_property
    def years(self) -> tuple[list[int], list[list[float | None]]]:
        """The calendar years, and the return in each of every drawn run and then every benchmark."""
        curves = [(run.dates, run.curve["wealth"]) for run in self.drawn]
        curves += [(benchmark.dates, benchmark.wealth) for benchmark in self.benchmarks]
        rows = [{year.year: value for year, value in statistics.calendar_returns(*c, "Y").items()} for c in curves]
        years = sorted(set().union(*rows))
        return years, [[row.get(year) for year in years] for row in rows]

    def scale(self, figure: str) -> Scale:
        """For the drawn runs' intervals of a Sharpe ratio, or of a difference of two."""
        bounds = [[run.shown[f"{figure}_{end}"] for end in ("low", "high")] for run in self.drawn]
        plausible = [[low, high] for low, high in bounds if high > -OFF_SCALE and low < OFF_SCALE]
        return Scale.of(np.ravel(plausible or bounds).tolist())

    def chart(self, name: ChartName) -> TimeChart:
        """Each chart is made by the method of its name, below."""
        return getattr(self, f"_{name}")()

    def _lines(
        self, of_run: Callable[[MeasuredRun], Floats], of_benchmark: Callable[[BenchmarkCurve], Floats] | None = None
    ) -> list[Line]:
        lines = [Line(run.name, run.dates, of_run(run), run.position) for run in self.drawn]
        return lines + [Line(b.name, b.dates, of_benchmark(b), None) for b in self.benchmarks if of_benchmark]

    def _wealth(self) -> TimeChart:
        lines = self._lines(lambda run: _from_one(run.curve["wealth"]), lambda benchmark: benchmark.wealth)
        for place, run in enumerate(self.drawn):
            lines[place] = replace(lines[place], money=run.curve["equity"])
        note = "What 1 grew to after costs, on a log scale." + (" Deposits do not move it." if self.has_flows else "")
        return TimeChart("Wealth", note, lines, "times", log=True, level=1)

    def _equity(self) -> TimeChart:
        def paid_in(run: MeasuredRun) -> Floats:
            return np.cumsum(np.concatenate([run.curve["equity"][:1], run.curve["deposit"][1:]]))

        paid: list[Line] = []
        for line in self._lines(paid_in):
            if not any(np.array_equal(line.values, other.values) for other in paid):
                paid.append(Line(f"paid in, for {line.name}" if paid else "paid in", line.dates, line.values, None))
        note = "In money. The dotted line is what was paid in, less what was taken out."
        return TimeChart("Equity", note, self._lines(lambda run: run.curve["equity"]) + paid, "money", level=0)

    def _before_costs(self) -> TimeChart:
        lines = self._lines(lambda run: _from_one(wealth_before_costs(run.curve)), lambda benchmark: benchmark.wealth)
        note = "The same weights with no fees, slippage, borrow fees or interest to pay."
        return TimeChart("Wealth before costs", note, lines, "times", log=True, level=1)

    def _drawdown(self) -> TimeChart:
        lines = self._lines(
            lambda run: statistics.drawdowns(run.curve["wealth"]), lambda b: statistics.drawdowns(b.wealth)
        )
        return TimeChart("Drawdown", "The fall from the highest wealth so far.", lines, "percent", level=0)

    @cached_property
    def rolling_window(self) -> int:
        """For the rolling Sharpe ratio: a year but 36 returns at least, or a third of a short record; 0 for none."""
        longest = max(self.drawn, key=lambda run: len(run.dates))
        window = min(max(round(longest.periods), 36), len(longest.returns) // 3)
        return window if window >= 10 else 0

    def _rolling_sharpe(self) -> TimeChart:
        def rolling(dates: Dates, wealth: Floats, riskless: Floats) -> Floats:
            excess, periods = excess_returns(wealth, riskless), statistics.periods_per_year(dates)
            found = np.full(len(dates), np.nan)
            found[1 : len(excess) + 1] = statistics.rolling_sharpe(excess, self.rolling_window, periods)
            return found

        lines = self._lines(
            lambda run: rolling(run.dates, run.curve["wealth"], run.curve["riskless"]),
            lambda benchmark: rolling(benchmark.dates, benchmark.wealth, benchmark.riskless),
        )
        note = f"Over the last {self.rolling_window} returns."
        return TimeChart("Rolling Sharpe ratio", note, lines, "ratio", level=0)

    def _turnover(self) -> TimeChart:
        def smoothed(run: MeasuredRun) -> Floats:
            # The first purchase says nothing of an agent's habits, and would dwarf a quiet one's trading.
            first_trade = run.whole["day"][np.argmax(run.whole["turnover"] > 0)]
            turnover = np.where(run.curve["day"] == first_trade, 0, run.curve["turnover"])
            window = np.ones(max(min(round(run.periods / 4), len(turnover) // 10), 1))
            sums, counts = (np.convolve(x, window)[: len(turnover)] for x in (turnover, np.ones(len(turnover))))
            return np.where(sums > 1e-9, sums / counts * run.periods, np.nan)

        lines = self._lines(smoothed)
        known = np.concatenate([line.values[np.isfinite(line.values)] for line in lines])
        log = bool(len(known) and known.max() > 30 * np.quantile(known, 0.1))
        note = "Times equity a year, smoothed. The first purchase is left out."
        return TimeChart("Turnover", note, lines, "times", log=log, level=None if log else 0)

    def _exposure(self) -> TimeChart:
        def side(sign: int) -> list[Line]:
            return self._lines(lambda run: (run.curve["net_exposure"] + sign * run.curve["gross_exposure"]) / 2)

        shorts = [replace(line, name=f"{line.name}, short") for line in side(-1) if (line.values < -1e-9).any()]
        note = "Longs above zero and shorts below, as shares of equity."
        return TimeChart("Exposure", note, side(1) + shorts, "percent", level=0)

    def _largest_holding(self) -> TimeChart:
        lines = self._lines(lambda run: run.curve["largest_weight"])
        return TimeChart("Largest holding", "As a share of equity.", lines, "percent", level=0)


def _from_one(values: Floats) -> Floats:
    return values / values[0]
