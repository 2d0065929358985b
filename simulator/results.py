"""Runs as pandas frames, whether they are in memory or in a database."""

from __future__ import annotations

import json
import re
import warnings
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from nextopen.analysis.attribution import Attribution, grouping_of, name_of
from nextopen.analysis.curves import equity_curve
from nextopen.analysis.factor_choice import FactorChoice
from nextopen.analysis.factors import Regression
from nextopen.analysis.frames import require_prices, timestamps, view_frame
from nextopen.analysis.measures import regress_run, side_by_side, statistics_frame
from nextopen.analysis.summary import remarks, summarise
from nextopen.analysis.terminal import summary_text
from nextopen.analysis.window import Window
from nextopen.storage.format import DEFAULT_PATH
from nextopen.storage.queries import RunQueries
from nextopen.storage.reader import Parameters, guarded
from nextopen.storage.stores import DatabaseStore, MemoryStore, Store
from nextopen.support.errors import NextopenError

if TYPE_CHECKING:
    import pandas as pd
    from plotly.graph_objects import Figure

    from nextopen.arguments import DateLike, FactorsLike, LabelsLike, ReadOptions
    from nextopen.reporting.comparison import ChartName


class _View:
    """An attribute of `Results` that reads the SQL view of its own name, for those runs."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, results: Results, owner: type | None = None) -> pd.DataFrame:
        return self if results is None else results._frame(self._name)


class Results:
    """Some runs, in memory or in a database. Each public SQL view is a frame of its name, with dates as timestamps.

    Runs in a database are read when they are asked for, so a paper account's results follow it from day to day.
    """

    equity = _View()
    fills = _View()
    positions = _View()
    targets = _View()
    cash_flows = _View()
    share_flows = _View()
    notices = _View()
    accruals = _View()
    signals = _View()
    fits = _View()
    prices = _View()
    holdings = _View()
    daily_pnl = _View()

    def __init__(self, store: Store, errors: dict[str, BaseException] | None = None) -> None:
        self.store = store
        self.errors = errors or {}  # What each failed run raised, with its traceback.

    def __repr__(self) -> str:
        with self.store.frozen() as store:
            return summary_text(store)

    def _repr_html_(self) -> str | None:
        from nextopen.reporting.notebook import notebook_html

        with self.store.frozen() as store:
            return notebook_html(store)

    @property
    def names(self) -> list[str]:
        return list(self.store.names)

    @property
    def summary(self) -> pd.DataFrame:
        """The table that the command line prints, one row a run."""
        import pandas as pd

        with self.store.frozen() as store:
            rows = summarise(store)
        return pd.DataFrame(rows, self.names).drop(columns="run", errors="ignore").rename_axis("run")

    @property
    def remarks(self) -> list[str]:
        """The warnings that go under that table."""
        with self.store.frozen() as store:
            return remarks(store.runs, summarise(store))

    @property
    def wealth(self) -> pd.DataFrame:
        """By date, a column for each run: what its opening equity grew to. Without deposits, that is its equity."""
        import pandas as pd

        with self.store.frozen() as store:
            curves = (equity_curve(store, position) for position in range(len(self.names)))
            columns = [pd.Series(curve["wealth"], timestamps(curve["day"])) for curve in curves]
        return pd.DataFrame(dict(zip(self.names, columns, strict=True))).rename_axis(index="date", columns="run")

    @property
    def returns(self) -> pd.DataFrame:
        """Daily time-weighted returns by date, a column for each run. A column is what quantstats takes."""
        wealth = self.wealth
        last_close = wealth.ffill().shift()  # Runs on different calendars have gaps on one another's days.
        return (wealth / last_close - 1).iloc[1:]

    @property
    def runs(self) -> pd.DataFrame:
        return self._of_these_runs("runs")

    @property
    def pnl(self) -> pd.DataFrame:
        return self._of_these_runs("pnl")

    @property
    def trades(self) -> pd.DataFrame:
        with self.store.frozen() as store:
            require_prices(store.runs)
        return self._of_these_runs("trades").astype(dict.fromkeys(["opened", "closed"], "datetime64[s]"))

    @property
    def symbols(self) -> pd.DataFrame:
        return self.sql("SELECT * FROM symbols")

    def sql(self, query: str, parameters: Parameters = ()) -> pd.DataFrame:
        """Ask a read-only query. A database answers for all its runs, not only these."""
        import pandas as pd

        with_bulk = bool(re.search("fills|targets|prices|holdings|daily_pnl", query, re.IGNORECASE))
        warn = partial(warnings.warn, category=RuntimeWarning, stacklevel=5)
        with self.store.connection(with_bulk) as connection, guarded(connection, query, parameters, warn) as cursor:
            return pd.DataFrame(cursor.fetchall(), columns=[column[0] for column in cursor.description or ()])

    def statistics(self, risk_free: float | None = None) -> pd.DataFrame:
        """Every ratio in the report, with its interval, one row a run. `risk_free` replaces the runs' cash rates."""
        with self.store.frozen() as store:
            return statistics_frame(store, risk_free)

    def attribution(
        self,
        by: str | None = None,
        labels: LabelsLike | None = None,
        *,
        start: DateLike = None,
        end: DateLike = None,
        read: ReadOptions | None = None,
    ) -> pd.DataFrame:
        """Each run's profit by `side` (the default), by `symbol`, or by one of its data's labels, such as `sector`.

        `labels` gives your own, by symbol or asset: as a mapping, a Series, or a table in which `by` names a column.
        The column `contribution` sums to the run's total return from the close of `start` to that of `end`.
        """
        import pandas as pd

        window, grouping = Window.of(start, end), grouping_of(by, labels, read)
        with self.store.frozen() as store:
            window.require_days_of(store.runs)
            shares = {name: Attribution(store, place, window).by(grouping) for place, name in enumerate(self.names)}
        rows = [(name, *share) for name, own in shares.items() for share in own]
        return pd.DataFrame(rows, columns=["run", name_of(grouping), "pnl", "contribution"])

    def regress(
        self,
        factors: FactorsLike | None = None,
        *,
        start: DateLike = None,
        end: DateLike = None,
        read: ReadOptions | None = None,
    ) -> dict[str, Regression]:
        """Each run's alpha and betas against factors, from its first decision on.

        `factors` names series in the run's data, and by default is whichever of French's factors are there. It can also
        be frames or files, with dates and a column of returns for each factor. RF is the risk-free return. `read`
        holds options of `data import`, such as `{"values": "percent"}`.
        """
        choice, window, found = FactorChoice.of(factors, read), Window.of(start, end), {}
        with self.store.frozen() as store, store.connection(with_bulk=False) as connection:
            for position, name in enumerate(self.names):
                if not (series := choice.for_run(RunQueries(connection, name))):
                    raise NextopenError(f"the data of {name} has none of French's factors: name some series, or a file")
                found[name] = regress_run(side_by_side(store, [position], window=window)[0], series)
        return found

    def plot(self, chart: ChartName = "wealth", *, start: DateLike = None, end: DateLike = None) -> Figure:
        """One of the report's time charts, as a Plotly figure, which a notebook displays."""
        from nextopen.reporting.notebook import plot

        with self.store.frozen() as store:
            return plot(store, chart, Window.of(start, end))

    def report(
        self,
        out: Path | str = "report.html",
        risk_free: float | None = None,
        *,
        start: DateLike = None,
        end: DateLike = None,
        labels: LabelsLike | None = None,
        by: str | None = None,
        factors: FactorsLike | None = None,
        read: ReadOptions | None = None,
    ) -> Path:
        """Write one self-contained HTML page on these runs. The arguments are those of `nextopen.report`."""
        from nextopen.reporting.contents import Contents
        from nextopen.reporting.options import ReportOptions
        from nextopen.reporting.writing import write_report

        options = ReportOptions.of(risk_free, start, end, labels, by, factors, read)
        return write_report(Contents(self.store), Path(out), options)

    def save(self, db: Path | str = DEFAULT_PATH) -> Results:
        """Add runs that are in memory to a database."""
        from nextopen.storage.database import Database

        if not isinstance(self.store, MemoryStore):
            raise NextopenError(f"these runs are stored already, in {self.store.path}")
        with Database(db) as database:
            return load(self.store.copy_to(database), db)

    def _of_these_runs(self, view: str) -> pd.DataFrame:
        import pandas as pd

        query = f"SELECT * FROM {view} WHERE run IN (SELECT value FROM json_each(?))"
        with self.store.connection(with_bulk=False) as connection:
            cursor = connection.execute(query, [json.dumps(self.names)])
            return pd.DataFrame(cursor.fetchall(), columns=[column[0] for column in cursor.description])

    def _frame(self, view: str) -> pd.DataFrame:
        if not self.names:
            return self._of_these_runs(view)
        with self.store.frozen() as store:
            return view_frame(store, view)


def load(runs: str | Sequence[str] | None = None, db: Path | str = DEFAULT_PATH) -> Results:
    """Stored runs, by name; all of them by default."""
    return Results(DatabaseStore(db, [runs] if isinstance(runs, str) else runs))


def sql(query: str, parameters: Parameters = (), db: Path | str = DEFAULT_PATH) -> pd.DataFrame:
    """Ask a database a read-only query."""
    return load([], db).sql(query, parameters)


def delete_runs(runs: str | Sequence[str], db: Path | str = DEFAULT_PATH) -> None:
    """Delete runs with all their rows."""
    from nextopen.storage.database import Database

    with Database(db, create=False) as database:
        database.delete_runs([runs] if isinstance(runs, str) else runs)
