"""Arrow columns to and from numpy, through their buffers: pyarrow's own conversions import pandas."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from nextopen.market.dataset import Bools, Dates, Floats, Text

Column = Any  # a pyarrow.ChunkedArray
NAT = np.datetime64("NaT", "D")


def _values(chunk: pa.Array, dtype: Any) -> NDArray[Any]:
    return np.frombuffer(chunk.buffers()[1], dtype, chunk.offset + len(chunk))[chunk.offset :]


def _bits(chunk: pa.Array, buffer: int) -> Bools:
    bits = np.unpackbits(np.frombuffer(chunk.buffers()[buffer], np.uint8), bitorder="little")
    return bits[chunk.offset : chunk.offset + len(chunk)].view(np.bool_)


def gather(column: Column, stored: Any, dtype: Any, empty: Any) -> NDArray[Any]:
    """One array of `dtype` from a column whose values are `stored`, with `empty` for nulls."""
    out, start = np.empty(len(column), dtype), 0
    for chunk in filter(len, column.chunks):
        part = out[start : start + len(chunk)]
        part[:] = _values(chunk, stored)
        if chunk.null_count:
            part[~_bits(chunk, 0)] = empty
        start += len(chunk)
    return out


def to_floats(column: Column) -> Floats:
    return gather(column, np.float64, np.float64, np.nan)


def to_dates(column: Column) -> Dates:
    return gather(column, np.int32, np.int64, NAT.view(np.int64)).view("datetime64[D]")


def to_text(column: Column) -> Text:
    """From a dictionary column with 32-bit codes, whose chunks may each have a dictionary of their own."""
    column = column.unify_dictionaries()
    names = column.chunk(0).dictionary.to_pylist() if column.num_chunks else []
    indices = pa.chunked_array([chunk.indices for chunk in column.chunks], pa.int32())
    codes = gather(indices, np.int32, np.int32, len(names))
    return Text(codes, [*names, None] if column.null_count else names)


def from_numpy(values: NDArray[Any], valid: Bools | None = None) -> pa.Array:
    mask = None if valid is None or valid.all() else pa.py_buffer(np.packbits(valid, bitorder="little"))
    buffers = [mask, pa.py_buffer(np.ascontiguousarray(values))]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)


def from_strings(values: Sequence[str]) -> pa.Array:
    encoded = [value.encode() for value in values]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    return pa.Array.from_buffers(pa.string(), len(values), [None, *map(pa.py_buffer, (offsets, b"".join(encoded)))])


def to_arrow(column: Text | Floats | Dates) -> pa.Array:
    if isinstance(column, Text):
        return pa.DictionaryArray.from_arrays(from_numpy(column.codes.astype(np.int32)), from_strings(column.names))
    if column.dtype.kind == "M":
        days = column.astype("datetime64[D]", copy=False)
        return from_numpy(days.view(np.int64).astype(np.int32), ~np.isnat(days)).view(pa.date32())
    return from_numpy(column.astype(np.float64, copy=False), ~np.isnan(column))
