"""The few figures that every run is introduced by, before and after costs, and the warnings that go with them."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from nextopen.analysis import statistics
from nextopen.market.dataset import Floats
from nextopen.storage.runs import RunRecord
from nextopen.storage.stores import Columns, Store

ENDED_EARLY = ("insolvent", "failed", "interrupted", "running")
# A few good days, compounded to a year, give a number with dozens of digits and no meaning.
LARGEST_YEARLY_SHOWN = 1000.0
LABEL_MEANINGS = {
    "synthetic": "The market is synthetic: these figures say nothing about real ones.",
    "closes-only": "The data has no opens, so trades fill at the close that they were decided on. That is "
    "optimistic; the setting closes_only_fill=next-close is not.",
    "in-sample": "In-sample: the agent was trained on the very days that it traded.",
}


def equity_before_costs(curve: Columns) -> Floats:
    """The equity that the same weights would have reached with no fees or slippage."""
    costs, traded = curve["fees"] + curve["slippage"], curve["traded"]
    drag = np.divide(costs * curve["turnover"], traded, out=np.zeros(len(costs)), where=traded > 0)
    drag[:1] = 0  # The comparison starts at the first close, so that day's costs are behind it.
    with np.errstate(divide="ignore", over="ignore", invalid="ignore"):
        return curve["equity"] / np.cumprod(1 - drag)


def break_even_bps(curve: Columns) -> float:
    """The cost at which the run would have ended where it began; NaN if it loses even without costs."""
    gross, turnover = equity_before_costs(curve), curve["turnover"][1:]
    if not (gross[0] < gross[-1] < math.inf and turnover.any()):
        return math.nan
    gain, low, high = math.log(gross[-1] / gross[0]), 0.0, 1 / turnover.max()
    for _ in range(40):
        middle = (low + high) / 2
        low, high = (middle, high) if gain + np.log1p(-middle * turnover).sum() > 0 else (low, middle)
    return 10_000 * low


def common_start(runs: Sequence[RunRecord]) -> str:
    """The first day on which all were trading, among the runs that traded at all."""
    return max((run.trading_from for run in runs if run.trading_from), default="")


def common_end(runs: Sequence[RunRecord]) -> str:
    """The last day that all were meant to reach. One run's failure does not cut the others short."""
    return min((run.last_day for run in runs if run.last_day and run.status not in ENDED_EARLY), default="")


def from_day(curve: Columns, start: str, end: str = "") -> Columns:
    """The part from `start` to `end`; the whole of a run that has no such part."""
    dates = curve["day"].astype("datetime64[D]")
    first = int(np.searchsorted(dates, np.datetime64(start))) if start else 0
    stop = int(np.searchsorted(dates, np.datetime64(end), "right")) if end else len(dates)
    return curve if stop - first < 2 else {name: column[first:stop] for name, column in curve.items()}


def figures(curve: Columns) -> dict[str, Any]:
    dates, equity = curve["day"].astype("datetime64[D]"), curve["equity"]
    returns, periods = statistics.simple_returns(equity), statistics.periods_per_year(dates)
    years, traded = statistics.years_between(dates), curve["traded"][1:].sum()
    return {
        "start": str(dates[0]),
        "end": str(dates[-1]),
        "final_equity": float(equity[-1]),
        "total_return": float(equity[-1] / equity[0] - 1) if equity[0] > 0 else math.nan,
        "yearly_return": statistics.yearly_return(dates, equity),
        "before_costs": statistics.yearly_return(dates, equity_before_costs(curve)),
        "volatility": statistics.volatility(returns, periods),
        "sharpe": statistics.sharpe(returns, periods),
        "max_drawdown": statistics.max_drawdown(equity),
        "turnover": curve["turnover"][1:].sum() / years if years > 0 else math.nan,
        "fees": float(curve["fees"].sum()),
        "break_even_bps": break_even_bps(curve),
        "over_volume": curve["over_volume"][1:].sum() / traded if traded else 0.0,
        "largest_weight": float(np.fmax.reduce(curve["largest_weight"])),
    }


def for_display(figures: Mapping[str, Any]) -> dict[str, Any]:
    """The figures, with NaN in place of yearly returns that are too large to mean anything."""
    compounded = ("yearly_return", "before_costs", "alpha")
    absurd = [name for name in compounded if figures.get(name, 0) > LARGEST_YEARLY_SHOWN]
    absurd += ["calmar"] if "yearly_return" in absurd and "calmar" in figures else []
    return {**figures, **dict.fromkeys(absurd, math.nan)}


def summarise(store: Store) -> list[dict[str, Any]]:
    start, end, rows = common_start(store.runs), common_end(store.runs), []
    for position, run in enumerate(store.runs):
        row: dict[str, Any] = {"run": run.run, "status": run.status, "labels": run.labels}
        if len((curve := store.columns("equity", position))["day"]):
            row |= figures(from_day(curve, start, end))
            row |= {"final_equity": float(curve["equity"][-1]), "fees": float(curve["fees"].sum())}
        rows.append(row | {"notices": store.count("notices", position)})
    return rows


def remarks(runs: Sequence[RunRecord], rows: Sequence[dict[str, Any]]) -> list[str]:
    """What a reader should know before believing the table."""
    about: dict[str, list[str]] = {}  # For each remark, the runs that it is about.
    large: list[str] = []

    def remark(text: str, run: RunRecord) -> None:
        about.setdefault(text, []).append(run.run)

    for run, row in zip(runs, rows, strict=True):
        for label in filter(None, run.labels.split(", ")):
            remark(LABEL_MEANINGS.get(label, label), run)
        if caveats := json.loads(run.caveats):
            remark(f"Data: {'; '.join(caveats)}. `nextopen data check` has the details.", run)
        if run.status in ("insolvent", "interrupted"):
            remark(f"{run.status.capitalize()}: {run.message}.", run)
        if "start" not in row:
            continue
        if not run.trading_from and run.status != "failed":
            remark("Never had the history that it needs, so it only held cash.", run)
        if (row["start"], row["end"]) != (run.first_day, run.last_day):
            until = "" if row["end"] == run.last_day else f" to {row['end']}"
            days = f"from {row['start']}{until}, when all were trading"
            remark(f"Compared {days}; final equity and fees cover the whole run.", run)
        if math.isnan(for_display(row)["yearly_return"]) and row["total_return"] > 0:
            remark(f"Too short to give a yearly return. It made {row['total_return']:,.1%} in all.", run)
        if row["before_costs"] - row["yearly_return"] > max(row["before_costs"] / 2, -row["before_costs"], 0.01):
            harm = "take most of the return" if row["before_costs"] > 0 else "take more than the trading itself loses"
            remark(f"Costs {harm}. The rules long_only, speed, band and rebalance trade less.", run)
        if row["over_volume"] > 0:
            share = f"{row['over_volume']:.1%}" if row["over_volume"] >= 0.001 else "under 0.1%"
            large.append(f"{share} of trading" + (f" in {run.run}" if len(runs) > 1 else ""))
    said = [text if len(names) == len(runs) else f"{', '.join(names)}: {text}" for text, names in about.items()]
    if large:
        said.append(f"Orders above 10% of daily volume would cost more than this assumes: {', '.join(large)}.")
    return said
