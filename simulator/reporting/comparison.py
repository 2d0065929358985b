"""The part of the page that sets runs side by side."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from markupsafe import Markup

from nextopen.analysis import statistics
from nextopen.analysis.measures import MeasuredRun, ratios
from nextopen.analysis.summary import ENDED_EARLY, common_end, common_start, equity_before_costs, for_display, remarks
from nextopen.market.dataset import Dates, Floats
from nextopen.reporting.charts import Line, multiple, over_time, percent, wealth_chart
from nextopen.reporting.tables import Scale
from nextopen.storage.runs import RunRecord

OFF_SCALE = 2.0  # an interval wholly beyond this would press all the others flat


def groups(records: Sequence[RunRecord], chosen: bool) -> list[list[int]]:
    """Which runs to compare. Those that the user chose need only share some days; others need the same data and span,
    so that a week-old paper account does not cut a long replay down to a week."""

    def belong(together: list[RunRecord]) -> bool:
        booked = [run for run in together if run.last_day]
        if chosen:
            start = max([common_start(booked), *(run.first_day for run in booked)])
            if not (end := common_end(booked)) or start < end:
                return True
        ends = {run.last_day for run in booked if run.status not in ENDED_EARLY}
        return len({(run.dataset, run.first_day) for run in booked}) <= 1 and len(ends) <= 1

    found: list[list[int]] = []
    for position in range(len(records)):
        group = next((group for group in found if belong([records[k] for k in (*group, position)])), None)
        if group is None:
            found.append(group := [])
        group.append(position)
    return found


@dataclass
class Benchmark:
    name: str
    dates: Dates
    wealth: Floats  # from 1
    risk_free: float

    @cached_property
    def figures(self) -> dict[str, float]:
        return for_display(ratios(self.dates, self.wealth, self.risk_free))

    def includes(self, dates: Dates, wealth: Floats) -> bool:
        return np.array_equal(self.dates[: len(dates)], dates) and np.allclose(self.wealth[: len(dates)], wealth)


class Comparison:
    def __init__(self, runs: list[MeasuredRun]) -> None:
        self.runs = runs
        self.drawn = [run for run in runs if run.has_returns]
        self.datasets = list(dict.fromkeys(run.record.dataset for run in runs))
        self.synthetic = any("synthetic" in run.record.labels.split(", ") for run in runs)
        self.benchmarks: list[Benchmark] = []
        for run in sorted(self.drawn, key=lambda run: -len(run.dates)):
            wealth = _from_one(run.curve["benchmark"])
            if not any(known.includes(run.dates, wealth) for known in self.benchmarks):
                self.benchmarks.append(Benchmark(run.benchmark_name, run.dates, wealth, run.risk_free))

    @property
    def title(self) -> str:
        return f"{self.runs[0].name if len(self.runs) == 1 else f'{len(self.runs)} runs'}, {self.span}"

    @property
    def span(self) -> str:
        booked = [run.dates for run in self.runs if len(run.dates)]
        return f"{min(d[0] for d in booked)} to {max(d[-1] for d in booked)}" if booked else "no day booked yet"

    @property
    def caveats(self) -> list[str]:
        said = remarks([run.record for run in self.runs], [run.figures for run in self.runs])
        troubled = [run for run in self.runs if run.record.status in ("failed", "active") and run.record.message]
        said += [f"{run.name}: {run.record.message}" for run in troubled]
        said += [f"{run.name}: Still running." for run in self.runs if run.record.status == "running"]
        if self.drawn and max(statistics.years_between(run.dates) for run in self.drawn) < 1:
            said.append("The span is under a year, so the yearly figures stretch a short record.")
        return said

    @cached_property
    def years(self) -> tuple[list[int], list[list[float | None]]]:
        """The calendar years, and the return in each of every drawn run and then every benchmark."""
        curves = [(run.dates, run.curve["equity"]) for run in self.drawn]
        curves += [(benchmark.dates, benchmark.wealth) for benchmark in self.benchmarks]
        rows = [{year.year: value for year, value in statistics.calendar_returns(*c, "Y").items()} for c in curves]
        years = sorted(set().union(*rows))
        return years, [[row.get(year) for year in years] for row in rows]

    def scale(self, figure: str) -> Scale:
        """For the drawn runs' intervals of a Sharpe ratio, or of a difference of two."""
        bounds = [[run.figures[f"{figure}_{end}"] for end in ("low", "high")] for run in self.drawn]
        plausible = [[low, high] for low, high in bounds if high > -OFF_SCALE and low < OFF_SCALE]
        return Scale.of(np.ravel(plausible or bounds).tolist())

    # Charts

    def _lines(
        self, of_run: Callable[[MeasuredRun], Floats], of_benchmark: Callable[[Benchmark], Floats] | None
    ) -> list[Line]:
        lines = [Line(run.dates, of_run(run), run.position) for run in self.drawn]
        return lines + [Line(b.dates, of_benchmark(b), None) for b in self.benchmarks if of_benchmark]

    def wealth(self, wide: bool = False, before_costs: bool = False) -> Markup:
        def of_run(run: MeasuredRun) -> Floats:
            return _from_one(equity_before_costs(run.curve) if before_costs else run.curve["equity"])

        return wealth_chart(self._lines(of_run, lambda benchmark: benchmark.wealth), wide)

    def drawdowns(self) -> Markup:
        lines = self._lines(
            lambda run: statistics.drawdowns(run.curve["equity"]), lambda b: statistics.drawdowns(b.wealth)
        )
        return over_time(lines, percent, level=0)

    @cached_property
    def window(self) -> int:
        """For the rolling Sharpe ratio: a year but 36 returns at least, or a third of a short record; 0 for none."""
        longest = max(self.drawn, key=lambda run: len(run.dates))
        window = min(max(round(longest.periods), 36), len(longest.returns) // 3)
        return window if window >= 10 else 0

    def rolling_sharpe(self) -> Markup:
        risk_free = self.runs[0].risk_free

        def rolling(dates: Dates, equity: Floats) -> Floats:
            returns, periods = statistics.simple_returns(equity), statistics.periods_per_year(dates)
            found = np.full(len(dates), np.nan)
            found[1 : len(returns) + 1] = statistics.rolling_sharpe(returns, self.window, periods, risk_free)
            return found

        lines = self._lines(lambda run: rolling(run.dates, run.curve["equity"]), lambda b: rolling(b.dates, b.wealth))
        return over_time(lines, "{:g}".format, level=0)

    def turnover(self) -> Markup:
        def smoothed(run: MeasuredRun) -> Floats:
            # The first purchase says nothing of an agent's habits, and would dwarf a quiet one's trading.
            first_trade = run.whole["day"][np.argmax(run.whole["turnover"] > 0)]
            turnover = np.where(run.curve["day"] == first_trade, 0, run.curve["turnover"])
            window = np.ones(max(min(round(run.periods / 4), len(turnover) // 10), 1))
            sums, counts = (np.convolve(x, window)[: len(turnover)] for x in (turnover, np.ones(len(turnover))))
            return np.where(sums > 1e-9, sums / counts * run.periods, np.nan)

        lines = self._lines(smoothed, None)
        known = np.concatenate([line.values[np.isfinite(line.values)] for line in lines])
        log = bool(len(known)) and known.max() > 30 * np.quantile(known, 0.1)
        return over_time(lines, multiple, log=log, level=None if log else 0)

    def exposure(self) -> Markup:
        def side(sign: int) -> list[Line]:
            return self._lines(lambda run: (run.curve["net_exposure"] + sign * run.curve["gross_exposure"]) / 2, None)

        return over_time(side(1) + [line for line in side(-1) if (line.values < -1e-9).any()], percent, level=0)

    def concentration(self) -> Markup:
        return over_time(self._lines(lambda run: run.curve["largest_weight"], None), percent, level=0)


def _from_one(values: Floats) -> Floats:
    return values / values[0]
