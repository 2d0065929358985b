"""Fills the templates. Jinja escapes every value but the charts, whose text matplotlib has escaped."""

from __future__ import annotations

import base64
import calendar
from functools import cache

import jinja2

from nextopen import __version__
from nextopen.analysis.measures import side_by_side
from nextopen.reporting.charts import colour, house_style
from nextopen.reporting.comparison import Comparison, groups
from nextopen.reporting.contents import NEWEST_RUNS, Contents
from nextopen.reporting.details import RunDetails
from nextopen.reporting.pictures import pictures
from nextopen.reporting.sweeps import HeatMapCells, walk_forward_chart
from nextopen.reporting.tables import Scale, Shades, breakable, shown, with_code
from nextopen.storage.stores import Store


@cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("nextopen.reporting", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters.update(shown=shown, breakable=breakable, with_code=with_code, data_url=_data_url)
    templates.globals.update(HeatMapCells=HeatMapCells, walk_forward_chart=walk_forward_chart)
    templates.globals.update(colour=colour, Scale=Scale, Shades=Shades, months=calendar.month_abbr[1:])
    return templates


def _data_url(svg: str) -> str:
    return f"data:image/svg+xml;base64,{base64.b64encode(svg.encode()).decode()}"


def full_page(contents: Contents, risk_free: float) -> str:
    store = contents.store
    comparisons = [Comparison(side_by_side(store, group, risk_free)) for group in groups(store.runs, contents.chosen)]
    with house_style(), store.connection(with_bulk=False) as connection:
        return (
            _templates()
            .get_template("page.html")
            .render(
                contents=contents,
                comparisons=comparisons,
                details_of=lambda run: RunDetails(run, connection),
                pictures_of=lambda run: pictures(RunDetails(run, connection)),
                risk_free=risk_free,
                version=__version__,
            )
        )


def notebook_html(store: Store) -> str | None:
    """A table and the wealth chart, styled inline; None for more runs than a chart can show."""
    if not 0 < len(store.runs) <= NEWEST_RUNS:
        return None
    comparisons = [Comparison(side_by_side(store, group, 0.0)) for group in groups(store.runs, chosen=True)]
    with house_style():
        return _templates().get_template("notebook.html").render(comparisons=comparisons)
