"""Arrow columns to and from numpy, through their buffers.

pyarrow's own conversions (`to_numpy`, `array`, `fill_null`) import pandas, which takes longer than a 20-year replay.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import types

from nextopen.feeds.rows import Column
from nextopen.market.dataset import NAT, Bools, Dates, Floats, Text

WORDS = pa.dictionary(pa.int32(), pa.string())


def _values(chunk: pa.Array, dtype: Any) -> NDArray[Any]:
    return np.frombuffer(chunk.buffers()[1], dtype, chunk.offset + len(chunk))[chunk.offset :]


def _valid(chunk: pa.Array) -> Bools:
    bits = np.unpackbits(np.frombuffer(chunk.buffers()[0], np.uint8), bitorder="little")
    return bits[chunk.offset : chunk.offset + len(chunk)].view(np.bool_)


class ColumnBuilder:
    """Builds one column of numbers, dates or text. Each chunk is copied as it comes, and can then be freed."""

    def __init__(self, kind: pa.DataType, expected: int) -> None:
        numeric = any(
            is_kind(kind) for is_kind in (types.is_floating, types.is_decimal, types.is_integer, types.is_boolean)
        )
        self.kind = pa.float64() if numeric else kind if kind == pa.date32() else WORDS
        self.expected, self.size = expected, 0  # rows
        self.values: NDArray[Any] = np.empty(0, np.float64 if numeric else np.int32 if self.kind == WORDS else np.int64)
        self.names: dict[str, int] = {}
        # The dictionary of the last chunk, and the column's own code for each of its entries.
        self.dictionary, self.codes = None, np.empty(0, np.int32)

    def add(self, *chunks: pa.Array) -> None:
        for chunk in filter(len, chunks):
            start, self.size = self.size, self.size + len(chunk)
            if self.size > len(self.values):
                grown = np.empty(max(self.expected, self.size + start // 2), self.values.dtype)
                grown[:start], self.values = self.values[:start], grown
            part = self.values[start : self.size]
            if self.kind == WORDS:
                chunk = chunk if chunk.type == WORDS else _encode(chunk)
                self._recode(chunk, part)
            elif self.kind == pa.date32():
                part[:] = _values(chunk, np.int32)
            else:
                part[:] = _values(chunk if chunk.type == self.kind else chunk.cast(self.kind, safe=False), np.float64)
            if chunk.null_count:
                part[~_valid(chunk)] = self._empty()

    def _recode(self, chunk: pa.Array, out: NDArray[Any]) -> None:
        if self.dictionary is None or not chunk.dictionary.equals(self.dictionary):
            names = chunk.dictionary.to_pylist() or [""]
            self.codes = np.array([self.names.setdefault(name or "", len(self.names)) for name in names], np.int32)
            self.dictionary = chunk.dictionary
        self.codes.take(_values(chunk, np.int32), out=out, mode="clip")

    def _empty(self) -> Any:
        if self.kind == WORDS:
            return self.names.setdefault("", len(self.names))
        return NAT.view(np.int64) if self.kind == pa.date32() else np.nan

    def whole(self) -> Column:
        values = self.values[: self.size]
        if self.kind == WORDS:
            return Text(values, list(self.names))
        return values if values.dtype.kind == "f" else values.view(NAT.dtype)


def from_arrow(chunks: Iterable[pa.Array], kind: pa.DataType, size: int) -> Column:
    column = ColumnBuilder(kind, size)
    for chunk in chunks:
        column.add(chunk)
    return column.whole()


def _encode(chunk: pa.Array) -> pa.Array:
    chunk = chunk.dictionary_encode()
    return pa.DictionaryArray.from_arrays(chunk.indices.cast(pa.int32()), chunk.dictionary.cast(pa.string()))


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
        return pa.DictionaryArray.from_arrays(
            from_numpy(column.codes.astype(np.int32, copy=False)), from_strings(column.names)
        )
    if column.dtype.kind == "M":
        days = column.astype("datetime64[D]", copy=False)
        return from_numpy(days.view(np.int64).astype(np.int32), ~np.isnat(days)).view(pa.date32())
    complete = not np.isnan(column.min(initial=0))
    return from_numpy(column.astype(np.float64, copy=False), None if complete else ~np.isnan(column))
