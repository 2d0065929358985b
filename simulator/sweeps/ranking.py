"""A stored sweep, read back: its ranking, its verdicts and what to bear in mind."""

from __future__ import annotations

import json
import math
import sqlite3
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from nextopen.analysis.summary import LABEL_MEANINGS
from nextopen.market.dataset import Floats
from nextopen.results import Results, load
from nextopen.storage.format import DEFAULT_PATH
from nextopen.storage.reader import Parameters, as_dicts, reading
from nextopen.support.errors import NextopenError, StorageError
from nextopen.sweeps.contest import FIGURES, judge
from nextopen.sweeps.verdict import Verdict

if TYPE_CHECKING:
    import pandas as pd

FORMAT = 1  # of `sweeps.definition`
MAX_PRIOR_TRIALS = 10**12
COSTS = ("cost_bps", "slippage_bps", "borrow_fee", "debt_rate", "cash_rate")
FAILURES_SHOWN = 3

_POINTS = """SELECT t.point, r.run, r.status, r.message, t.parameters, r.id, r.first_day, r.trading_from, r.last_day,
    r.fingerprint, json_extract(r.settings, '$.benchmark') AS benchmark
FROM point_rows t JOIN runs r ON r.id = t.run_id WHERE t.sweep_id = ? ORDER BY t.point"""


@dataclass(frozen=True, eq=False)
class HeatMap:
    x: str
    y: str | None
    x_values: list[Any]
    y_values: list[Any]
    sharpe: Floats  # a row for each of `y_values`; the mean over the axes in `averaged`
    averaged: list[str]


@dataclass(eq=False, repr=False)
class Sweep:
    name: str
    db: Path
    total: int  # points in the grid, stored or not
    axes: dict[str, list[Any]]
    points: list[dict[str, Any]]  # window by window, best first
    verdicts: list[Verdict]  # one for each window that has a ranked point
    remarks: list[str]
    scratch: Any = None  # the temporary folder that holds `db`, if the user named none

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

    def table(self) -> tuple[list[str], list[list[Any]]]:
        """The ranking, as a header and rows."""
        last = [*FIGURES, "status", "run", "message"]
        header = ["rank", *(f"agent.{name}" if name in (*last, "rank") else name for name in self.axes), *last]
        return header, [
            [point["rank"], *map(point["parameters"].get, self.axes), *map(point.get, last)] for point in self.points
        ]

    @property
    def ranking(self) -> pd.DataFrame:
        import pandas as pd

        header, rows = self.table()
        return pd.DataFrame(rows, columns=header).astype({"rank": "Int64"})

    def results(self, top: int | None = None) -> Results:
        """The points as ordinary runs: all of them, or each window's `top`."""
        wanted = [point for point in self.points if top is None or (point["rank"] or math.inf) <= top]
        results = load([point["run"] for point in wanted], self.db)
        vars(results.store)["scratch"] = self.scratch  # the folder lasts while anything reads from it
        return results

    def sql(self, query: str, parameters: Parameters = ()) -> pd.DataFrame:
        return load([], self.db).sql(query, parameters)

    def heat_map(self, window: str = "") -> HeatMap | None:
        """Sharpe ratios over the two longest axes. A mean over the others, as their best would be a search again."""
        names = [name for name in self.axes if name != "dates"]
        names.sort(key=lambda name: (len(self.axes[name]) == 1, _is_seed(name), -len(self.axes[name])))
        if not names:
            return None
        drawn = [names[0], *(name for name in names[1:2] if len(self.axes[name]) > 1)]
        places = [{json.dumps(value): place for place, value in enumerate(self.axes[name])} for name in drawn]
        sums, counts = np.zeros((2, *map(len, places)))
        for point in self.points:
            if point["rank"] and point["window"] == window:
                given = point["parameters"]
                cell = tuple(  # an agent that lacks a parameter is the same all along its axis
                    place[json.dumps(given[name])] if name in given else slice(None)
                    for name, place in zip(drawn, places, strict=True)
                )
                sums[cell] += point["sharpe"]
                counts[cell] += 1
        means = np.atleast_2d((sums / np.where(counts > 0, counts, np.nan)).T)
        x, y = drawn[0], drawn[1] if len(drawn) > 1 else None
        averaged = [name for name in names if name not in drawn and len(self.axes[name]) > 1]
        return HeatMap(x, y, self.axes[x], self.axes[y] if y else [None], means, averaged)


def sweep_names(db: Path | str = DEFAULT_PATH) -> list[str]:
    """Oldest first."""
    with reading(db) as connection:
        return [name for (name,) in connection.execute("SELECT sweep FROM sweeps ORDER BY id")]


def check_prior_trials(count: int | None) -> None:
    if count is not None and not (isinstance(count, int) and 0 <= count <= MAX_PRIOR_TRIALS):
        raise NextopenError(f"prior trials must be from 0 to {MAX_PRIOR_TRIALS:,}, not {count!r}")


def load_sweep(name: str | None = None, db: Path | str = DEFAULT_PATH, prior_trials: int | None = None) -> Sweep:
    """A stored sweep, the latest by default, ranked and judged on the points that it has so far."""
    check_prior_trials(prior_trials)
    with reading(db) as connection:
        sweep_id, name, definition = _find(connection, name, db)
        points = as_dicts(connection.execute(_POINTS, (sweep_id,)))
        windows: dict[str, list[dict[str, Any]]] = {window: [] for window in definition["axes"].get("dates", [""])}
        for point in points:
            point["parameters"] = json.loads(point["parameters"])
            point.update(dict.fromkeys(FIGURES, math.nan), rank=None, window=point["parameters"].get("dates", ""))
            windows[point["window"]].append(point)
        prior = definition.get("prior_trials", 0) if prior_trials is None else prior_trials
        verdicts = judge(connection, list(windows.values()), prior + sum(bool(point["last_day"]) for point in points))
        remarks = [
            *_on_points(points, definition["points"]),
            *_on_comparison(windows, verdicts, definition["axes"]),
            *_on_data(connection, sweep_id, definition["data"], prior),
        ]
    ranked = [point for own in windows.values() for point in sorted(own, key=lambda point: point["rank"] or math.inf)]
    return Sweep(name, Path(db).absolute(), definition["points"], definition["axes"], ranked, verdicts, remarks)


def _find(connection: sqlite3.Connection, name: str | None, db: Path | str) -> tuple[int, str, dict[str, Any]]:
    query = "SELECT id, sweep, definition FROM sweeps WHERE sweep = coalesce(?, sweep) ORDER BY id DESC"
    if not (found := connection.execute(query, (name,)).fetchone()):
        known = ", ".join(name for (name,) in connection.execute("SELECT sweep FROM sweeps ORDER BY id DESC LIMIT 20"))
        raise StorageError(f"there is no sweep {name!r} in {db}; it has {known}" if known else f"{db} has no sweeps")
    if (definition := json.loads(found[2]))["format"] > FORMAT:
        raise StorageError(f"the sweep {found[1]} is from a newer Nextopen. Upgrade")
    return found[0], found[1], definition


def _is_seed(axis: str) -> bool:
    return axis in ("seed", "settings.seed")


def _on_points(points: Sequence[dict[str, Any]], total: int) -> list[str]:
    said = []
    if len(points) < total:
        said.append(f"Only {len(points):,} of {total:,} points are stored. Repeat the command to run the rest.")
    stopped = [point for point in points if point["status"] != "finished"]
    said += [f"{point['run']}: {point['status']}: {point['message']}" for point in stopped[:FAILURES_SHOWN]]
    if len(stopped) > FAILURES_SHOWN:
        said.append(f"In all, {len(stopped):,} points failed or became insolvent: see `message` in the table `runs`.")
    if flat := sum(point["status"] == "finished" and not point["rank"] for point in points):
        said.append(f"Unranked, with no Sharpe ratio: {flat:,}. Such a point only held cash, or had too few days.")
    return said


def _on_comparison(
    windows: dict[str, list[dict[str, Any]]], verdicts: Sequence[Verdict], axes: dict[str, list[Any]]
) -> list[str]:
    said = []
    if len(windows) > 1:
        said.append("Points are ranked within their date window. Every window's points count as trials.")
    if costs := [name for name in axes if name.removeprefix("settings.") in COSTS and len(axes[name]) > 1]:
        said.append(f"The ranking favours kind values of {', '.join(costs)}, which a trader does not get to choose.")
    for verdict in verdicts:
        points = windows[verdict.window]
        if verdict.start != points[0]["first_day"]:
            said.append(
                f"Points from {points[0]['first_day']} are compared from {verdict.start}, when all were trading."
            )
        by_choice = defaultdict(list)
        for point in sorted((point for point in points if point["rank"]), key=lambda point: point["rank"]):
            choice = [value for name, value in point["parameters"].items() if not _is_seed(name)]
            by_choice[json.dumps(choice)].append(point["sharpe"])
        if len(set(twins := next(iter(by_choice.values())))) > 1:
            spread = f"{np.mean(twins):.2f} on average, from {min(twins):.2f} to {max(twins):.2f}"
            said.append(f"A seed is luck: over {len(twins):,} of them, the Sharpe ratio of {verdict.best} is {spread}.")
    return said


def _on_data(connection: sqlite3.Connection, sweep_id: int, fingerprint: str, prior_trials: int) -> list[str]:
    own = "id IN (SELECT run_id FROM point_rows WHERE sweep_id = ?)"
    rows = connection.execute(f"SELECT DISTINCT labels, caveats FROM runs WHERE {own}", (sweep_id,)).fetchall()
    labels = sorted({label for labels, _ in rows for label in labels.split(", ") if label})
    said = [LABEL_MEANINGS.get(label, label) for label in labels]
    fullest = max(sorted(caveats for _, caveats in rows), key=len, default="[]")
    if caveats := json.loads(fullest):
        said.append(f"Data: {'; '.join(caveats)}. `nextopen data check` has the details.")
    query = f"SELECT count(*) FROM runs WHERE fingerprint = ? AND last_day IS NOT NULL AND NOT {own}"
    if not prior_trials and (others := connection.execute(query, (fingerprint, sweep_id)).fetchone()[0]):
        said.append(
            f"Other runs on this data: {others:,}. If they were part of the search, count them as prior trials."
        )
    return said
