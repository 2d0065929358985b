"""Runs in a notebook: a still summary, and the report's charts as Plotly figures."""

from __future__ import annotations

from typing import TYPE_CHECKING, get_args

from nextopen.analysis.measures import side_by_side
from nextopen.analysis.window import Window
from nextopen.reporting.comparison import ChartName, Comparison, groups
from nextopen.reporting.contents import MAX_RUNS, NEWEST_RUNS
from nextopen.reporting.page import templates
from nextopen.storage.stores import Store
from nextopen.support.errors import NextopenError

if TYPE_CHECKING:
    from plotly.graph_objects import Figure


def notebook_html(store: Store) -> str | None:
    """A table and the wealth chart, styled inline; None for more runs than a chart can show."""
    from nextopen.reporting.drawing import still_wealth

    if not 0 < len(store.runs) <= NEWEST_RUNS:
        return None
    comparisons = [Comparison(side_by_side(store, group)) for group in groups(store.runs, chosen=True)]
    return templates().get_template("notebook.html").render(comparisons=comparisons, still_wealth=still_wealth)


def plot(store: Store, name: ChartName, window: Window) -> Figure:
    from plotly.graph_objects import Figure

    if name not in get_args(ChartName):
        raise NextopenError(f"there is no chart {name!r}; there are {', '.join(get_args(ChartName))}")
    if len(store.runs) > MAX_RUNS:
        raise NextopenError(f"a chart holds at most {MAX_RUNS} runs, not {len(store.runs)}")
    window.require_days_of(store.runs)
    runs = side_by_side(store, range(len(store.runs)), window=window)
    if not any(run.has_returns for run in runs):
        raise NextopenError("there is nothing to plot until a run has two days")
    chart = Comparison(runs).chart(name)
    figure = chart.figure()
    title = {"text": f"{chart.title}<br><sup>{chart.note}</sup>", "x": 0.01}
    figure["layout"] |= {"title": title, "showlegend": True, "margin": figure["layout"]["margin"] | {"t": 64}}
    return Figure(figure)
