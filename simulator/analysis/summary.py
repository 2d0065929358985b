"""The few figures that every run is introduced by, before and after costs, and the warnings that go with them."""

from __future__ import annotations

import json
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from nextopen.analysis import statistics
from nextopen.analysis.costs import break_even_bps, total_costs, wealth_before_costs
from nextopen.analysis.curves import equity_curve, excess_returns
from nextopen.analysis.window import Window
from nextopen.brokers.base import ONE_CENT
from nextopen.market.dataset import Dates
from nextopen.storage.runs import RunRecord
from nextopen.storage.stores import Columns, Store

ENDED_EARLY = ("insolvent", "failed", "interrupted", "running")
# A few good days, compounded to a year, give a number with dozens of digits and no meaning.
LARGEST_YEARLY_SHOWN = 1000.0
NEARLY_ALL_DAYS = 0.95  # A benchmark with holidays of its own needs no remark.
RUIN = -0.9  # A total return.
FROM_MEAN_RETURNS = ("sortino", "information_ratio", "alpha", "active_return", "capacity")
MOSTLY_INVESTED = 0.9  # A mean gross exposure.

LABEL_MEANINGS = {
    "synthetic": "The market is synthetic: these figures say nothing about real ones.",
    "closes-only": "The data has no opens, so trades fill at the close that they were decided on. That is "
    "optimistic; the default, closes_only_fill=next-close, is not.",
    "in-sample": "In-sample: the agent was trained on the very days that it traded.",
    "early-deposits": "Deposits dated before the first day are left out. Count them in the opening cash.",
    # The warnings of a learned agent's fits. The run's notices have their figures.
    "p-at-edge": "A fit's p is at the edge of its range. Below zero on real data, that is a sign of survivorship bias.",
    "concentrated": "On a training day, a fit put over a quarter of the money in one asset. max_weight limits that.",
    "not-converged": "A fit's chains have not converged, so the result depends on the seed. Raise draws.",
    "seed-dependent": "Another seed would change a fit's weights noticeably. Raise draws.",
    "target-missed": "A fit's target is out of reach, so it settled on the maps that came nearest in the past.",
    "target-lowered": "A fit's target was out of reach, so it aimed lower. target_mean sets another.",
    "several-modes": "A fit's posterior of p has several modes. Its mean, which is traded, may lie in none.",
    "rough-objective": "A fit's objective is too rough in p to be interpolated well.",
    "no-gain": "In a fit, no p had a positive objective even on the days that it trained on.",
    "no-fit": "No map had a positive objective in training, so the agent held equal weights, or cash if long-short.",
    "rules-left-out": "A fit was trained without some of the trading rules that it is traded under.",
    "costs-left-out": "A fit was trained without the run's fee_per_share, min_fee or impact. Its notice says which.",
    "other-terms": "A saved fit is traded at other costs, or under other rules, than it was trained for.",
}


def common_start(runs: Sequence[RunRecord]) -> str:
    """The first day on which all were trading, among the runs that traded at all."""
    return max((run.trading_from for run in runs if run.trading_from), default="")


def common_end(runs: Sequence[RunRecord]) -> str:
    """The last day that all the replays were meant to reach. A run that ends early does not cut the others short."""
    planned = [run for run in runs if run.mode != "paper" and run.status not in ENDED_EARLY]
    return min((run.last_day for run in planned if run.last_day), default="")


def comparable_settings(runs: Sequence[RunRecord]) -> list[dict[str, Any]]:
    """Each run's settings. One that did not exist when a run was stored counts as having its default."""
    stored = [json.loads(run.settings) for run in runs]
    if all(own.keys() == stored[0].keys() for own in stored):
        return stored
    from nextopen.settings import Settings  # It is slow to load.

    return [json.loads(Settings().model_dump_json()) | own for own in stored]


def compared_part(curve: Columns, run: RunRecord, start: str, end: str) -> Columns:
    """The part of a run's curve between the common start and end, or the whole if it has no such part.

    A paper account goes on to its own last day.
    """
    part = Window(start, "" if run.mode == "paper" else end).cut(curve)
    return part if len(part["day"]) > 1 else curve


def figures(curve: Columns) -> dict[str, Any]:
    """The columns of the summary, over all the days of a curve that `equity_curve` gave."""
    dates, wealth = curve["day"].astype("datetime64[D]"), curve["wealth"]
    returns, periods = statistics.simple_returns(wealth), statistics.periods_per_year(dates)
    years, traded = statistics.years_between(dates), curve["traded"][1:].sum()
    before_costs = wealth_before_costs(curve)
    return {
        "start": str(dates[0]),
        "end": str(dates[-1]),
        "final_equity": float(curve["equity"][-1]),
        "total_return": float(wealth[-1] / wealth[0] - 1) if wealth[0] > 0 else math.nan,
        "yearly_return": statistics.yearly_return(dates, wealth),
        "before_costs": statistics.yearly_return(dates, before_costs),
        "total_before_costs": float(before_costs[-1] / wealth[0] - 1) if wealth[0] > 0 else math.nan,
        "volatility": statistics.volatility(returns, periods),
        "sharpe": statistics.sharpe(excess_returns(wealth, curve["riskless"]), periods),
        "max_drawdown": statistics.max_drawdown(wealth),
        "turnover": curve["turnover"][1:].sum() / years if years > 0 else math.nan,
        **total_costs(curve),
        "break_even_bps": break_even_bps(curve),
        "over_volume": curve["over_volume"][1:].sum() / traded if traded else 0.0,
        "benchmark_coverage": float(np.mean(~np.isnan(curve["benchmark"]))),
        "mean_exposure": float(np.nan_to_num(curve["gross_exposure"][1:]).sum() / max(len(dates) - 1, 1)),
        "largest_weight": float(np.fmax.reduce(curve["largest_weight"])),
        **_flows(dates, curve),
    }


def _flows(dates: Dates, curve: Columns) -> dict[str, float]:
    """The figures that only a run with deposits or withdrawals has."""
    if not (deposits := curve["deposit"][1:]).any():
        return {}
    # Cash rises by the sales less the purchases, and `traded` is their sum. Dividends only make this lower.
    sales_less_purchases = (
        np.diff(curve["cash"]) - deposits + (curve["fees"] + curve["slippage"] - curve["financing"])[1:]
    )
    has_purchases = curve["traded"][1:] - sales_less_purchases > 2 * ONE_CENT
    after_last_purchase = np.cumsum(has_purchases[::-1])[::-1] == 0
    rate = statistics.money_weighted_return(dates, curve["equity"], curve["deposit"])
    return {
        "deposited": float(deposits[deposits > 0].sum()),
        "withdrawn": float(abs(deposits[deposits < 0].sum())),
        "never_invested": float(deposits[after_last_purchase].sum()),
        "money_weighted": rate,
        "total_money_weighted": (1 + rate) ** statistics.years_between(dates) - 1,
    }


def for_display(figures: Mapping[str, Any]) -> dict[str, Any]:
    """The figures, with NaN in place of those that would mislead, such as yearly returns of thirty digits."""
    compounded = ("yearly_return", "before_costs", "alpha", "money_weighted")
    absurd = [name for name in compounded if figures.get(name, 0) > LARGEST_YEARLY_SHOWN]
    if "yearly_return" in absurd and "calmar" in figures:
        absurd.append("calmar")
    # Huge swings on the way to ruin can give a fine mean return.
    if figures.get("status") == "insolvent" or (figures.get("total_return", 0) < RUIN and figures["sharpe"] > 0):
        absurd += [name for name in figures if "sharpe" in name or name.startswith(FROM_MEAN_RETURNS)]
    return {**figures, **dict.fromkeys(absurd, math.nan)}


def summarise(store: Store) -> list[dict[str, Any]]:
    """A row for each run. Its sums of money cover the whole run, and its other figures the days that all share."""
    start, end, rows = common_start(store.runs), common_end(store.runs), []
    for position, run in enumerate(store.runs):
        row: dict[str, Any] = {"run": run.run, "status": run.status, "labels": run.labels}
        if len((curve := equity_curve(store, position))["day"]):
            row |= figures(compared_part(curve, run, start, end))
            row |= {"final_equity": float(curve["equity"][-1]), **total_costs(curve)}
        rows.append(row | {"notices": store.count("notices", position)})
    return rows


def remarks(runs: Sequence[RunRecord], rows: Sequence[dict[str, Any]]) -> list[str]:
    """What a reader should know before believing the table."""
    about: dict[str, list[str]] = {}  # For each remark, the runs that it is about.
    large_orders: list[str] = []
    latest = max((row.get("end", "") for row in rows), default="")
    for run, row in zip(runs, rows, strict=True):
        for text in _remarks_on(run, row, latest):
            about.setdefault(text, []).append(run.run)
        if row.get("over_volume", 0) > 0:
            share = f"{row['over_volume']:.1%}" if row["over_volume"] >= 0.001 else "under 0.1%"
            large_orders.append(f"{share} of trading" + (f" in {run.run}" if len(runs) > 1 else ""))
    said = [text if len(names) == len(runs) else f"{', '.join(names)}: {text}" for text, names in about.items()]
    if large_orders:
        said.append(f"Orders above 10% of daily volume would cost more than this assumes: {', '.join(large_orders)}.")
    return said


def remarks_on_inputs(labels: Iterable[str], caveats: str) -> list[str]:
    """What some labels mean, and the faults of the data, which are JSON as in `runs.caveats`."""
    said = [LABEL_MEANINGS.get(label, label) for label in labels if label]
    if faults := json.loads(caveats):
        said.append(f"Data: {'; '.join(faults)}. `nextopen data check` has the details.")
    return said


def _remarks_on(run: RunRecord, row: Mapping[str, Any], latest: str) -> Iterator[str]:
    """`row` has the run's figures, and `latest` is the last day of any run in the table."""
    yield from remarks_on_inputs(run.labels.split(", "), run.caveats)
    if run.status in ("insolvent", "interrupted"):
        yield f"{run.status.capitalize()}: {run.message}."
    if "start" not in row:  # It booked no day.
        return
    if "money_weighted" in row:
        yield _about_flows(row)
    settings = json.loads(run.settings)
    rounding = [name for name in ("whole_shares", "min_trade", "min_fee") if settings.get(name)]
    if rounding and run.trading_from and row["mean_exposure"] < MOSTLY_INVESTED:
        yield (
            f"Only {row['mean_exposure']:.0%} of equity was invested, on average. Orders that are too small for "
            f"{' or '.join(rounding)} are not made, so the account may need more cash or fewer assets."
        )
    if not run.trading_from and run.status != "failed":
        yield "Never had the history that it needs, so it only held cash."
    if (row["start"], row["end"]) != (run.first_day, run.last_day):
        until = "" if row["end"] == run.last_day else f" to {row['end']}"
        yield f"Compared from {row['start']}{until}, when all were trading; final equity and costs cover the whole run."
    if run.mode == "paper" and row["end"] < latest:
        yield f"Its figures stop at its last day, {row['end']}, while others go on to {latest}."
    if math.isnan(for_display(row)["yearly_return"]) and row["total_return"] > 0:
        yield f"Too short to give a yearly return. It made {row['total_return']:,.1%} in all."
    if row["before_costs"] - row["yearly_return"] > max(row["before_costs"] / 2, -row["before_costs"], 0.01):
        harm = "take most of the return" if row["before_costs"] > 0 else "take more than the trading itself loses"
        advice = " The rule speed=auto slows an agent to the pace that has paid after costs."
        yield f"Costs {harm}.{'' if 'speed=auto' in run.agent else advice}"
    if (coverage := row["benchmark_coverage"]) < NEARLY_ALL_DAYS:
        yield f"The benchmark has a price on only {coverage:.0%} of the days, and figures against it cover those alone."


def _about_flows(row: Mapping[str, Any]) -> str:
    flows = " and ".join(f"{row[name]:,.2f} was {name}" for name in ("deposited", "withdrawn") if row[name])
    years, rate = statistics.years_between(np.array([row["start"], row["end"]], "datetime64[D]")), row["money_weighted"]
    earned = f"{rate:z.2%} a year" if years >= 1 else f"{row['total_money_weighted']:z.2%} in all"
    said = f"{flows}, which the time-weighted returns leave out."
    said += f" The money-weighted return is {earned}." if math.isfinite(rate) else ""
    if row["never_invested"] > row["deposited"] / 2:
        said += f" {row['never_invested']:,.2f} stayed in cash, as a deposit is invested only at the next target."
    return said
