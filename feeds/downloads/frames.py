"""A dataset's tables as pandas frames, which is how downloads are compared and joined."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from nextopen.market.dataset import About, ActionTable, BarTable, CharacteristicTable, Dataset, MemberTable, Text
from nextopen.market.tables import flat_columns

Tables = dict[str, pd.DataFrame]  # Every table by its name. One that a dataset lacks has no rows.

TEXT = ("symbol", "id", "kind", "ratio", "other")
DATES = ("date", "start", "end", "pay_date")
_NO_DATES, _NO_TEXT = np.empty(0, "datetime64[D]"), Text.of([])
_EMPTY: dict[str, Any] = {
    "bars": BarTable(_NO_DATES, _NO_TEXT, None, np.empty(0)),
    "actions": ActionTable.of([]),
    "members": MemberTable(_NO_TEXT, _NO_DATES, _NO_DATES),
    "characteristics": CharacteristicTable(_NO_DATES, _NO_TEXT, {}),
}


def frame_of(table: Any) -> pd.DataFrame:
    return pd.DataFrame(
        {
            name: pd.Index(list(column.names), dtype=str).take(column.codes) if isinstance(column, Text) else column
            for name, column in flat_columns(table).items()
        }
    )


def tables_of(dataset: Dataset | None) -> Tables:
    return {name: frame_of(getattr(dataset, name, None) or empty) for name, empty in _EMPTY.items()}


def joined(frames: Iterable[pd.DataFrame]) -> pd.DataFrame:
    """One frame from several, of which there must be one at least."""
    frames = list(frames)
    return pd.concat([frame for frame in frames if len(frame)] or frames[:1], ignore_index=True)


def typed_table(name: str, frame: pd.DataFrame) -> Any:
    columns: dict[str, Any] = {}
    for key in frame.columns:
        if key in TEXT or (key not in DATES and frame[key].dtype.kind == "O" and frame[key].notna().any()):
            codes, names = pd.factorize(frame[key].fillna(""))
            columns[key] = Text(codes.astype(np.int32), names.tolist())
        else:
            columns[key] = frame[key].to_numpy().astype("datetime64[D]" if key in DATES else np.float64)
    if name == "characteristics":
        keys = {key: columns.pop(key) for key in ("date", "symbol", "id") if key in columns}
        labels = {key: columns.pop(key) for key in list(columns) if isinstance(columns[key], Text)}
        return CharacteristicTable(values=columns, labels=labels, **keys)
    return type(_EMPTY[name])(**({"open": None} if name == "bars" else {}) | columns)


def dataset_of(tables: Tables, about: About = About()) -> Dataset:  # noqa: B008 (frozen)
    found = {name: typed_table(name, frame) for name, frame in tables.items() if len(frame) or name == "bars"}
    return Dataset(**found, about=about)
