"""Runs cut to the days that they share, and every statistic of each over those days."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from nextopen.analysis import luck, statistics
from nextopen.analysis.costs import capacity, total_costs
from nextopen.analysis.curves import equity_curve, excess_returns, spread
from nextopen.analysis.factors import Factor, Regression, regress
from nextopen.analysis.luck import ReturnMoments
from nextopen.analysis.summary import common_end, common_start, compared_part, figures, for_display
from nextopen.analysis.verdict import conclusion
from nextopen.analysis.window import ALL_DAYS, Window
from nextopen.market.dataset import Dates, Floats
from nextopen.storage.runs import RunRecord
from nextopen.storage.stores import Columns, Store
from nextopen.support.errors import DataError, NextopenError

if TYPE_CHECKING:
    import pandas as pd


@dataclass(eq=False)
class MeasuredRun:
    """A run with its equity curve, and the statistics of the days over which it is compared."""

    position: int  # Its place in its store.
    record: RunRecord
    whole: Columns  # All its `equity` rows.
    curve: Columns  # Those of the days compared.

    @property
    def name(self) -> str:
        return str(self.record.run)

    @property
    def has_returns(self) -> bool:
        return len(self.curve["day"]) > 1

    @cached_property
    def dates(self) -> Dates:
        return self.curve["day"].astype("datetime64[D]")

    @cached_property
    def periods(self) -> float:
        return statistics.periods_per_year(self.dates)

    @cached_property
    def returns(self) -> Floats:
        return statistics.simple_returns(self.curve["wealth"])

    @cached_property
    def excess(self) -> Floats:
        return excess_returns(self.curve["wealth"], self.curve["riskless"])

    @cached_property
    def beside_benchmark(self) -> tuple[Floats, Floats]:
        """Its excess returns and the benchmark's, on the days that both have one."""
        return statistics.shared_days(self.excess, excess_returns(self.curve["benchmark"], self.curve["riskless"]))

    @cached_property
    def benchmark_name(self) -> str:
        chosen = json.loads(self.record.settings)["benchmark"]
        return f"{chosen} weights, no costs" if chosen in ("equal", "market") else str(chosen)

    @cached_property
    def figures(self) -> dict[str, Any]:
        """The summary's figures and the finer ones, by name; none if it has booked no day."""
        if not len(self.dates):
            return {}
        curve, periods, settings = self.curve, self.periods, json.loads(self.record.settings)
        found = figures(curve) | ratios(self.dates, curve["wealth"], curve["riskless"])
        found["capacity"] = capacity(curve, settings.get("impact", 0.0), settings["slippage_bps"])
        found |= {"final_equity": float(self.whole["equity"][-1]), **total_costs(self.whole)}
        ours, benchmark = self.beside_benchmark
        found["alpha"], found["beta"] = statistics.alpha_beta(ours, benchmark, periods)
        found["tracking_error"] = statistics.volatility(ours - benchmark, periods)
        found["information_ratio"] = statistics.information_ratio(ours, benchmark, periods)
        found["probabilistic_sharpe"] = statistics.probabilistic_sharpe(self.excess, periods)
        difference = statistics.sharpe(ours, periods) - statistics.sharpe(benchmark, periods)
        found["sharpe_difference"] = difference
        found["active_return"] = statistics.active_return(ours, benchmark, periods)
        intervals = {
            "sharpe": statistics.sharpe_interval(self.excess, periods),
            "sharpe_difference": statistics.sharpe_difference_interval(ours, benchmark, periods),
            "active_return": statistics.active_return_interval(ours, benchmark, periods),
        }
        for name, (low, high) in intervals.items():
            found |= {f"{name}_low": low, f"{name}_high": high}
        return found

    def moments(self) -> ReturnMoments:
        return ReturnMoments.of(self.excess)

    def hedged_moments(self) -> ReturnMoments:
        """Of its excess returns less its beta times the benchmark's."""
        ours, theirs = self.beside_benchmark
        return ReturnMoments.of(ours - np.nan_to_num(self.figures["beta"]) * theirs)

    @cached_property
    def shown(self) -> dict[str, Any]:
        return for_display(self.figures | {"status": self.record.status})


def ratios(dates: Dates, wealth: Floats, riskless: Floats) -> dict[str, float]:
    """What can be said of any wealth curve, a benchmark's too."""
    returns, periods = statistics.simple_returns(wealth), statistics.periods_per_year(dates)
    excess = excess_returns(wealth, riskless)
    return {
        "total_return": float(wealth[-1] / wealth[0] - 1) if wealth[0] > 0 else math.nan,
        "yearly_return": statistics.yearly_return(dates, wealth),
        "volatility": statistics.volatility(returns, periods),
        "sharpe": statistics.sharpe(excess, periods),
        "sortino": statistics.sortino(excess, periods),
        "max_drawdown": statistics.max_drawdown(wealth),
        "calmar": statistics.calmar(dates, wealth),
    }


def side_by_side(
    store: Store, positions: Sequence[int], risk_free: float | None = None, window: Window = ALL_DAYS
) -> list[MeasuredRun]:
    """Ratios are in excess of each run's own cash rate, unless `risk_free` gives one yearly rate for all."""
    if risk_free is not None and not -0.5 < risk_free < 1:
        raise NextopenError(f"the risk-free rate is a yearly fraction, such as 0.04 for 4%, not {risk_free:g}")
    records = [window.narrow(store.runs[position]) for position in positions]
    inside = [record for record in records if window.overlaps(record)]
    start, end = common_start(inside), common_end(inside)
    runs = []
    for position, record in zip(positions, records, strict=True):
        whole = window.cut(_curve(store, position, risk_free))
        if len(whole["day"]):
            first_day, last_day = whole["day"][[0, -1]].astype("datetime64[D]").astype(str).tolist()
            record = replace(record, first_day=first_day, last_day=last_day)
        runs.append(MeasuredRun(position, record, whole, compared_part(whole, record, start, end)))
    return runs


def _curve(store: Store, position: int, risk_free: float | None) -> Columns:
    curve, impact = equity_curve(store, position), store.columns("impact", position)
    curve |= {f"impact_{name}": spread(curve, impact, name, 0.0) for name in ("cost", "measured")}
    if risk_free is not None:
        periods = statistics.periods_per_year(curve["day"].astype("datetime64[D]"))
        curve["riskless"] = (1 + risk_free) ** (np.arange(len(curve["day"])) / periods)
    return curve


def regress_run(run: MeasuredRun, factors: Sequence[Factor]) -> Regression:
    if not run.has_returns:
        raise DataError(f"{run.name} has no returns in these dates")
    has_own_rate = any(factor.is_risk_free for factor in factors)
    return regress(run.dates[: len(run.returns) + 1], run.returns if has_own_rate else run.excess, factors)


def best_run_verdict(runs: Sequence[MeasuredRun]) -> str:
    """Which of some runs has the best Sharpe ratio, and whether luck can explain it. Each run counts as a trial."""
    ranked = [run for run in runs if run.record.status != "failed" and not math.isnan(run.shown["sharpe"])]
    if not ranked:
        return ""
    best = max(ranked, key=lambda run: run.figures["sharpe"])
    if len(best.returns) < statistics.FEWEST_TO_RESAMPLE:
        return f"With only {len(best.returns)} returns, it is too early to tell skill from luck."

    def confidence(moments: Callable[[MeasuredRun], ReturnMoments]) -> float:
        # Unlike the points of a sweep, these runs may differ wildly by design, so only luck's own spread counts.
        variance = min(luck.variance_of_t([moments(run) for run in ranked]), 1.0)
        return moments(best).deflated(luck.expected_maximum(len(runs), variance))

    plain, hedged = confidence(MeasuredRun.moments), confidence(MeasuredRun.hedged_moments)
    has = "has the best Sharpe ratio," if len(runs) > 1 else "has a Sharpe ratio of"
    allowing = f"Allowing for {len(runs)} tries, the" if len(runs) > 1 else "The"
    return (
        f"{best.name} {has} {best.figures['sharpe']:z.2f}. {conclusion(plain, hedged, 'it')} {allowing} confidence "
        f"that it has skill is {plain:.0%}, and {np.nan_to_num(hedged):.0%} with the benchmark hedged out. Both "
        "should reach 95%."
    )


def statistics_frame(store: Store, risk_free: float | None = None) -> pd.DataFrame:
    import pandas as pd

    runs = side_by_side(store, range(len(store.runs)), risk_free)
    return pd.DataFrame([run.figures for run in runs], pd.Index([run.name for run in runs], name="run"))
