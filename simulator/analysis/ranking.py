"""A stored sweep, read back: its ranking, its verdicts and what to bear in mind."""

from __future__ import annotations

import json
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Self, TypedDict

import numpy as np

from nextopen.analysis.judging import Score, judge
from nextopen.analysis.summary import remarks_on_inputs
from nextopen.analysis.verdict import Verdict
from nextopen.market.dataset import Floats
from nextopen.storage.points import AxisValue, PointRecord, count_other_runs, read_points, read_sweep
from nextopen.storage.reader import reading
from nextopen.storage.runs import Status
from nextopen.support.errors import NextopenError

if TYPE_CHECKING:
    import pandas as pd

MAX_PRIOR_TRIALS = 10**12
COSTS = ("cost_bps", "fee_per_share", "min_fee", "impact", "slippage_bps", "borrow_fee", "debt_rate", "cash_rate")
FIGURES = ("sharpe", "yearly_return", "volatility", "max_drawdown", "deflated_sharpe", "deflated_alpha")
FAILURES_SHOWN = 3

Axes = dict[str, list[AxisValue]]


class RankedPoint(TypedDict):
    """A row of a sweep's ranking. A point that could not be ranked has no rank, and NaN for its figures."""

    point: int
    run: str
    status: Status
    message: str | None
    parameters: dict[str, AxisValue]
    window: str  # Empty unless the sweep has date windows.
    rank: int | None
    sharpe: float
    yearly_return: float
    volatility: float
    max_drawdown: float
    deflated_sharpe: float
    deflated_alpha: float


@dataclass(frozen=True, eq=False)
class HeatMap:
    """A sweep's Sharpe ratios over one or two of its axes."""

    x: str
    y: str | None
    x_values: list[AxisValue]
    y_values: list[AxisValue]
    sharpe: Floats  # A row for each of `y_values`. Each cell is a mean over the axes in `averaged`.
    averaged: list[str]


@dataclass(eq=False, repr=False)
class RankedSweep:
    """A sweep's points in order of merit, with the verdict on the best."""

    name: str
    db: Path
    total: int  # The number of points in the grid, stored or not.
    axes: Axes
    points: list[RankedPoint]  # Window by window, best first.
    verdicts: list[Verdict]  # One for each window that has a ranked point.
    remarks: list[str]

    @classmethod
    def load(cls, name: str | None, db: Path | str, prior_trials: int | None = None) -> Self:
        check_prior_trials(prior_trials)
        with reading(db) as connection:
            sweep = read_sweep(connection, name, db)
            records = read_points(connection, sweep)
            windows: dict[str, list[PointRecord]] = {str(window): [] for window in sweep.axes.get("dates", [""])}
            for record in records:
                windows[_window_of(record)].append(record)
            prior = sweep.prior_trials if prior_trials is None else prior_trials
            scores, verdicts = judge(connection, windows, prior + sum(bool(record.last_day) for record in records))
            uncounted = 0 if prior else count_other_runs(connection, sweep)
        points = []
        for own in windows.values():
            rows = [_ranked_point(record, scores.get(record.number, Score())) for record in own]
            points += sorted(rows, key=lambda point: point["rank"] or math.inf)
        remarks = [
            *_remarks_on_points(records, scores, sweep.size),
            *_remarks_on_comparison(windows, verdicts, sweep.axes),
            *filter(None, (_remark_on_seeds(points, verdict) for verdict in verdicts)),
            *_remarks_on_data(records, uncounted),
        ]
        return cls(sweep.name, Path(db).absolute(), sweep.size, sweep.axes, points, verdicts, remarks)

    def __repr__(self) -> str:
        table = self.ranking.drop(columns=["run", "message"]).head(10).to_string(index=False, float_format="%.4g")
        return "\n".join([table, *(line for verdict in self.verdicts for line in verdict.lines), *self.remarks])

    @property
    def verdict(self) -> Verdict:
        if len(self.verdicts) != 1:
            raise NextopenError(
                "each date window has its own: see `verdicts`" if self.verdicts else "no point could be ranked"
            )
        return self.verdicts[0]

    def table(self) -> tuple[list[str], list[list[object]]]:
        """The ranking, as a header and rows."""
        last = [*FIGURES, "status", "run", "message"]
        header = ["rank", *(f"agent.{name}" if name in (*last, "rank") else name for name in self.axes), *last]
        return header, [
            [point["rank"], *map(point["parameters"].get, self.axes), *map(point.get, last)] for point in self.points
        ]

    @property
    def ranking(self) -> pd.DataFrame:
        """The ranking as a frame, with a column for each axis."""
        import pandas as pd

        header, rows = self.table()
        return pd.DataFrame(rows, columns=header).astype({"rank": "Int64"})

    def heat_map(self, window: str = "") -> HeatMap | None:
        """Sharpe ratios over the two longest axes.

        Each cell is the mean over the other axes, because taking their best would be another search.
        """
        names = [name for name in self.axes if name != "dates"]
        # An axis with one value shows nothing, and a seed is only luck, so those two kinds come last.
        names.sort(key=lambda name: (len(self.axes[name]) == 1, _is_seed(name), -len(self.axes[name])))
        if not names:
            return None
        drawn = [names[0], *(name for name in names[1:2] if len(self.axes[name]) > 1)]
        values = [_in_order(self.axes[name]) for name in drawn]
        places = [{json.dumps(value): place for place, value in enumerate(own)} for own in values]
        sums, counts = np.zeros((2, *map(len, places)))
        for point in self.points:
            if point["rank"] and point["window"] == window:
                given = point["parameters"]
                cell = tuple(  # An agent that lacks a parameter is the same all along that axis.
                    place[json.dumps(given[name])] if name in given else slice(None)
                    for name, place in zip(drawn, places, strict=True)
                )
                sums[cell] += point["sharpe"]
                counts[cell] += 1
        means = np.atleast_2d((sums / np.where(counts > 0, counts, np.nan)).T)
        x, y = drawn[0], drawn[1] if len(drawn) > 1 else None
        averaged = [name for name in names if name not in drawn and len(self.axes[name]) > 1]
        return HeatMap(x, y, values[0], values[1] if y else [None], means, averaged)


def check_prior_trials(count: int | None) -> None:
    if count is not None and not (isinstance(count, int) and 0 <= count <= MAX_PRIOR_TRIALS):
        raise NextopenError(f"prior trials must be from 0 to {MAX_PRIOR_TRIALS:,}, not {count!r}")


def _in_order(values: list[AxisValue]) -> list[AxisValue]:
    """Numbers from low to high, and then any other values in the order in which they were given."""
    return sorted(values, key=lambda value: value if isinstance(value, int | float) else math.inf)


def _window_of(record: PointRecord) -> str:
    return str(record.parameters.get("dates", ""))


def _ranked_point(record: PointRecord, score: Score) -> RankedPoint:
    return RankedPoint(
        point=record.number,
        run=record.run,
        status=record.status,
        message=record.message,
        parameters=record.parameters,
        window=_window_of(record),
        rank=score.rank,
        sharpe=score.sharpe,
        yearly_return=score.yearly_return,
        volatility=score.volatility,
        max_drawdown=score.max_drawdown,
        deflated_sharpe=score.deflated_sharpe,
        deflated_alpha=score.deflated_alpha,
    )


def _is_seed(axis: str) -> bool:
    return axis in ("seed", "settings.seed")


def _remarks_on_points(points: Sequence[PointRecord], scores: Mapping[int, Score], total: int) -> list[str]:
    said = []
    if len(points) < total:
        said.append(f"Only {len(points):,} of {total:,} points are stored. Repeat the command to run the rest.")
    stopped = [point for point in points if point.status != "finished"]
    said += [f"{point.run}: {point.status}: {point.message}" for point in stopped[:FAILURES_SHOWN]]
    if len(stopped) > FAILURES_SHOWN:
        said.append(f"In all, {len(stopped):,} points failed or became insolvent: see `message` in the table `runs`.")
    if flat := sum(point.status == "finished" and point.number not in scores for point in points):
        said.append(f"Unranked, with no Sharpe ratio: {flat:,}. Such a point only held cash, or had too few days.")
    return said


def _remarks_on_comparison(
    windows: Mapping[str, Sequence[PointRecord]], verdicts: Sequence[Verdict], axes: Axes
) -> list[str]:
    said = []
    if len(windows) > 1:
        said.append("Points are ranked within their date window. Every window's points count as trials.")
    if costs := [name for name in axes if name.removeprefix("settings.") in COSTS and len(axes[name]) > 1]:
        said.append(
            f"The ranking favours the most lenient values of {', '.join(costs)}, which a trader does not get to choose."
        )
    for verdict in verdicts:
        if verdict.start != (first_day := windows[verdict.window][0].first_day):
            said.append(f"Points from {first_day} are compared from {verdict.start}, when all were trading.")
    return said


def _remark_on_seeds(points: Sequence[RankedPoint], verdict: Verdict) -> str | None:
    """How the best point fares under the sweep's other seeds. `points` are in order of rank."""
    by_choice = defaultdict(list)
    for point in points:
        if point["rank"] and point["window"] == verdict.window:
            choice = [value for name, value in point["parameters"].items() if not _is_seed(name)]
            by_choice[json.dumps(choice)].append(point["sharpe"])
    ratios = next(iter(by_choice.values()))
    if len(set(ratios)) == 1:
        return None
    spread = f"{np.mean(ratios):.2f} on average, from {min(ratios):.2f} to {max(ratios):.2f}"
    return f"A seed is luck: over {len(ratios):,} of them, the Sharpe ratio of {verdict.best} is {spread}."


def _remarks_on_data(points: Sequence[PointRecord], other_runs: int) -> list[str]:
    labels = sorted({label for point in points for label in point.labels.split(", ")})
    longest_caveats = max(sorted({point.caveats for point in points}), key=len, default="[]")
    said = remarks_on_inputs(labels, longest_caveats)
    if other_runs:
        said.append(
            f"Other runs on this data: {other_runs:,}. If they were part of the search, count them as prior trials."
        )
    return said
