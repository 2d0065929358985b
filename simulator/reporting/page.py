"""Fills the page's templates. Jinja escapes every value, and the charts' data travels as JSON."""

from __future__ import annotations

import base64
import calendar
import datetime
import hashlib
from dataclasses import dataclass
from functools import cache
from typing import Any

import jinja2
import numpy as np
from markupsafe import Markup

from nextopen import __version__
from nextopen.analysis.measures import side_by_side
from nextopen.reporting.charts import Figure, colour
from nextopen.reporting.comparison import Comparison, groups
from nextopen.reporting.contents import Contents
from nextopen.reporting.details import OTHERS, RunDetails
from nextopen.reporting.live import live_accounts
from nextopen.reporting.options import ReportOptions
from nextopen.reporting.pictures import pictures
from nextopen.reporting.sweeps import HeatMapCells, points_shown, walk_forward_chart
from nextopen.reporting.tables import Scale, Shades, breakable, shown, whole_dates, with_code
from nextopen.support.errors import NextopenError

MAX_BYTES = 10_000_000  # Plotly's script takes nearly half of this.


@dataclass(frozen=True)
class Detail:
    """How much a page shows. Points are shared among its parts, and rows among its runs."""

    wealth_points: int
    chart_points: int  # For each other chart.
    rows: int  # Of holdings, and of trades.
    pictures: int


# A page takes the first of these that keeps it under MAX_BYTES.
DETAILS = (
    Detail(wealth_points=400_000, chart_points=100_000, rows=8000, pictures=100),
    Detail(wealth_points=130_000, chart_points=20_000, rows=6000, pictures=30),
    Detail(wealth_points=40_000, chart_points=8000, rows=2000, pictures=10),
    Detail(wealth_points=4000, chart_points=2000, rows=0, pictures=0),
)


class PageData:
    """The figures on a page, for its script. Arrays are stored as bytes, and each only once."""

    def __init__(self) -> None:
        self.figures: list[Figure] = []
        self.arrays: dict[str, int] = {}

    def add(self, figure: Figure) -> int:
        traces = [{name: self._packed(name, value) for name, value in trace.items()} for trace in figure["data"]]
        self.figures.append(figure | {"data": traces})
        return len(self.figures) - 1

    def _packed(self, name: str, value: Any) -> Any:
        if not isinstance(value, np.ndarray):
            return value
        # Money needs every digit. Dates become days since 1970.
        kind, dtype = {"x": ("days", "<i4"), "customdata": ("money", "<f8")}.get(name, ("values", "<f4"))
        with np.errstate(over="ignore"):
            text = base64.b64encode(value.astype(dtype).tobytes()).decode()
        return {"packed": kind, "array": self.arrays.setdefault(text, len(self.arrays))}


@cache
def templates() -> jinja2.Environment:
    found = jinja2.Environment(
        loader=jinja2.PackageLoader("nextopen.reporting", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    found.filters.update(shown=shown, breakable=breakable, with_code=with_code, whole_dates=whole_dates)
    found.globals.update(HeatMapCells=HeatMapCells, walk_forward_chart=walk_forward_chart, points_shown=points_shown)
    found.globals.update(OTHERS=OTHERS, colour=colour, Scale=Scale, Shades=Shades, months=calendar.month_abbr[1:])
    return found


def full_page(contents: Contents, options: ReportOptions) -> str:
    """The whole page. The store must be frozen, so that all its parts agree."""
    store, made = contents.store, datetime.datetime.now(datetime.UTC)
    options.window.require_days_of(store.runs)
    comparisons = [
        Comparison(side_by_side(store, group, options.risk_free, options.window))
        for group in groups(store.runs, contents.chosen)
    ]
    with store.connection(with_bulk=False) as connection:
        details = {run.position: RunDetails(run, store, connection, options) for one in comparisons for run in one.runs}
        values = {
            "contents": contents,
            "options": options,
            "comparisons": comparisons,
            "accounts": live_accounts(store, connection, made.date()),
            "details_of": details,
            "pictures_of": {position: found for position, own in details.items() if (found := list(pictures(own)))},
            "scripts": _scripts(),
            "version": __version__,
            "made": made,
        }
        for detail in DETAILS:
            page = templates().get_template("page.html").render(values, detail=detail, data=PageData())
            if len(page.encode(errors="replace")) < MAX_BYTES:
                return page
    raise NextopenError(f"this report would exceed {MAX_BYTES // 10**6} MB. Name fewer runs, or use --start and --end")


def _scripts() -> dict[str, Markup]:
    """The page's two scripts by their hashes. Its security policy lets no other run."""
    from plotly.offline import get_plotlyjs

    loader = templates().loader
    assert loader is not None
    texts = get_plotlyjs(), loader.get_source(templates(), "page.js")[0]
    return {base64.b64encode(hashlib.sha256(text.encode()).digest()).decode(): Markup(text) for text in texts}
