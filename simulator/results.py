"""Runs as pandas frames, whether they are in memory or in a database."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from nextopen.analysis.summary import remarks, summarise
from nextopen.market.events import FILL_REASONS
from nextopen.storage.batches import COLUMNS, NO_ASSET
from nextopen.storage.format import DEFAULT_PATH
from nextopen.storage.reader import Parameters, guarded
from nextopen.storage.stores import DatabaseStore, MemoryStore
from nextopen.support.errors import NextopenError

if TYPE_CHECKING:
    import pandas as pd


def _view(name: str) -> Any:
    return property(lambda results: results._frame(name), doc=f"The `{name}` view, for these runs.")


class Results:
    """Each public SQL view is a frame of the same name, with dates as timestamps."""

    equity, fills, positions, targets = map(_view, ("equity", "fills", "positions", "targets"))
    cash_flows, share_flows, notices = map(_view, ("cash_flows", "share_flows", "notices"))
    signals, fits = map(_view, ("signals", "fits"))

    def __init__(self, store: DatabaseStore | MemoryStore, errors: dict[str, BaseException] | None = None) -> None:
        self.store = store
        self.errors = errors or {}  # what each failed run raised, with its traceback

    def __repr__(self) -> str:
        return "\n".join([self.summary.to_string(float_format="{:,.4f}".format), *self.remarks])

    def _repr_html_(self) -> str | None:
        from nextopen.reporting.page import notebook_html

        return notebook_html(self.store)

    @property
    def names(self) -> list[str]:
        return [run.run for run in self.store.runs]

    @property
    def summary(self) -> pd.DataFrame:
        """The table that the command line prints, one row a run."""
        import pandas as pd

        return pd.DataFrame(summarise(self.store), self.names).drop(columns="run", errors="ignore").rename_axis("run")

    @property
    def remarks(self) -> list[str]:
        """The warnings that go under that table."""
        return remarks(self.store.runs, summarise(self.store))

    @property
    def wealth(self) -> pd.DataFrame:
        """Equity by date, a column for each run."""
        import pandas as pd

        curves = (self.store.columns("equity", position) for position in range(len(self.names)))
        columns = [pd.Series(curve["equity"], _timestamps(curve["day"])) for curve in curves]
        return pd.DataFrame(dict(zip(self.names, columns, strict=True))).rename_axis(index="date", columns="run")

    @property
    def returns(self) -> pd.DataFrame:
        """Daily returns by date, a column for each run. A column is what quantstats takes."""
        wealth = self.wealth
        return (wealth / wealth.shift() - 1).iloc[1:]

    @property
    def runs(self) -> pd.DataFrame:
        return self._of_these_runs("runs")

    @property
    def pnl(self) -> pd.DataFrame:
        return self._of_these_runs("pnl")

    @property
    def symbols(self) -> pd.DataFrame:
        return self.sql("SELECT * FROM symbols")

    def sql(self, query: str, parameters: Parameters = ()) -> pd.DataFrame:
        """Ask a read-only query. A database answers for all its runs, not only these."""
        import pandas as pd

        with_bulk = bool(re.search("fills|targets", query, re.IGNORECASE))
        with self.store.connection(with_bulk) as connection, guarded(connection, query, parameters) as cursor:
            return pd.DataFrame(cursor.fetchall(), columns=[column[0] for column in cursor.description or ()])

    def statistics(self, risk_free: float = 0.0) -> pd.DataFrame:
        """Every ratio in the report, with its interval, one row a run."""
        from nextopen.reporting.measures import statistics_frame

        return statistics_frame(self.store, risk_free)

    def report(self, out: Path | str = "report.html", risk_free: float = 0.0) -> Path:
        """Write one self-contained HTML page on these runs."""
        from nextopen.reporting import report

        return report(self, out=out, risk_free=risk_free)

    def save(self, db: Path | str = DEFAULT_PATH) -> Results:
        """Add runs that are in memory to a database."""
        from nextopen.storage.database import Database

        if not isinstance(self.store, MemoryStore):
            raise NextopenError(f"these runs are stored already, in {self.store.path}")
        with Database(db) as database:
            return load(self.store.copy_to(database), db)

    def _of_these_runs(self, view: str) -> pd.DataFrame:
        return self.sql(f"SELECT * FROM {view} WHERE run IN (SELECT value FROM json_each(?))", [json.dumps(self.names)])

    def _frame(self, view: str) -> pd.DataFrame:
        import pandas as pd

        def texts(values: Sequence[str | None], codes: np.ndarray) -> Any:
            return pd.Series(["", *values]).array[1:].take(codes)  # in whichever type this pandas gives to text

        parts = [self.store.columns(view, position) for position in range(len(self.names))]
        if not parts:
            return self.sql(f"SELECT * FROM {view} LIMIT 0")
        raw = parts[0] if len(parts) == 1 else {name: np.concatenate([p[name] for p in parts]) for name in parts[0]}
        positions = np.repeat(np.arange(len(parts)), [len(part["day"]) for part in parts])
        columns = {"run": texts(self.names, positions), "date": _timestamps(raw["day"])}
        symbols, assets = ([], []) if view in NO_ASSET else self.store.directory()
        if symbols:
            columns["symbol"] = texts(symbols, raw["listing"])
        columns |= {name: raw[name] for name in COLUMNS[view]}
        if view == "fills":
            columns["reason"] = texts(FILL_REASONS, raw["reason"])
        if view == "positions":
            columns["value"] = raw["quantity"] * raw["price"]
        if assets:
            columns["asset"] = texts(assets, raw["listing"])
        return pd.DataFrame(columns, copy=False)


def _timestamps(days: np.ndarray) -> np.ndarray:
    return (days * 86_400).astype("datetime64[s]")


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
