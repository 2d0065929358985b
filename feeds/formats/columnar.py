"""Parquet files, Arrow tables and pandas frames as sheets."""

from __future__ import annotations

from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from nextopen.feeds.formats.arrow import from_arrow
from nextopen.feeds.formats.sheet import Sheet
from nextopen.feeds.names import GIVEN_SYMBOL, PRICE_ROLES
from nextopen.feeds.options import Options
from nextopen.feeds.rows import Column, in_threads
from nextopen.market.checks import MAX_BARS
from nextopen.market.dataset import Origin
from nextopen.support.errors import DataError

MANY_ROWS = 100_000  # enough to repay starting threads


def read_parquet(source: Any, name: str, label: str) -> Sheet:
    with pq.ParquetFile(source, pre_buffer=False) as file:
        schema, size = file.schema_arrow, file.metadata.num_rows
        if size > MAX_BARS:
            raise DataError(f"{name} has more than {MAX_BARS:,} rows")
        if len((schema.pandas_metadata or {}).get("column_indexes", [])) > 1:
            return replace(read_frame(file.read().to_pandas(), label, Options.of({})), origin=Origin(name))
        fields = [field for field in schema if not pa.types.is_nested(field.type)]

        def column(field: pa.Field) -> Column:
            # Each thread needs a reader of its own, so only a file with a path is read in threads.
            with pq.ParquetFile(source, pre_buffer=False) if threaded else nullcontext(file) as own:
                groups = (own.read_row_group(k, [field.name], use_threads=False) for k in range(own.num_row_groups))
                return from_arrow((chunk for group in groups for chunk in group.column(0).chunks), field.type, size)

        threaded = isinstance(source, str) and size > MANY_ROWS and len(fields) < 50
        columns = list(in_threads(column, fields, threaded))
    headers = ["" if field.name.startswith("__index_level_") else field.name for field in fields]
    return Sheet(headers, columns, Origin(name), label)


def read_frame(frame: Any, label: str, options: Options) -> Sheet:
    origin = Origin(f"the frame {label.lstrip(GIVEN_SYMBOL)}".strip())
    if isinstance(frame, pa.Table):
        columns = [from_arrow(column.chunks, column.type, len(frame)) for column in frame.columns]
        return Sheet(frame.column_names, columns, origin, label or "frame")
    if frame.ndim == 1:
        frame = frame.to_frame("close" if label and frame.name is None else frame.name)
    levels = [frame.index.get_level_values(level) for level in range(frame.index.nlevels)]
    levels = [level for level in levels if level.name or level.dtype.kind != "i"]  # not a count of rows
    levels = [level for level in levels if level.name not in list(frame.columns)]
    columns = [_series(series) for series in (*levels, *(series for _, series in frame.items()))]
    index = [str(level.name or "") for level in levels]
    headers, tickers = [str(header) for header in frame.columns.get_level_values(0)], None
    if frame.columns.nlevels > 1:
        tickers = [str(header) for header in frame.columns.get_level_values(-1)]
        above, below = (sum(options.role(name) in PRICE_ROLES for name in row) for row in (headers, tickers))
        if below > above:  # The fields may be on either level.
            headers, tickers = tickers, headers
        headers = [header or ticker for header, ticker in zip(headers, tickers, strict=True)]
        tickers = index + tickers
    return Sheet(index + headers, columns, origin, label or "frame", tickers)


def _series(series: Any) -> Column:
    try:
        array = pa.array(series if series.dtype.kind in "fiubM" else series.astype("string"), from_pandas=True)
    except (pa.ArrowException, TypeError, ValueError) as error:
        raise DataError(f"cannot read the frame's column {series.name!r}: {error}") from None
    return from_arrow(getattr(array, "chunks", [array]), array.type, len(array))
