"""Arrow columns to and from numpy, through their buffers: pyarrow's own conversions import pandas."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from nextopen.market.dataset import Bools, Dates, Floats, Text

Column = Any  # Floats, Dates or Text, as the cells or the meaning of the column have it
WORDS = pa.dictionary(pa.int32(), pa.string())
NAT = np.datetime64("NaT", "D")


def _values(chunk: pa.Array, dtype: Any) -> NDArray[Any]:
    return np.frombuffer(chunk.buffers()[1], dtype, chunk.offset + len(chunk))[chunk.offset :]


def _bits(chunk: pa.Array, buffer: int) -> Bools:
    bits = np.unpackbits(np.frombuffer(chunk.buffers()[buffer], np.uint8), bitorder="little")
    return bits[chunk.offset : chunk.offset + len(chunk)].view(np.bool_)


def _gather(chunks: Iterable[pa.Array], size: int, stored: Any, dtype: Any, empty: Any) -> NDArray[Any]:
    out, start = np.empty(size, dtype), 0
    for chunk in filter(len, chunks):
        part = out[start : start + len(chunk)]
        part[:] = _values(chunk, stored)
        if chunk.null_count:
            part[~_bits(chunk, 0)] = empty
        start += len(chunk)
    return out


def from_arrow(chunks: Iterable[pa.Array], kind: pa.DataType, size: int) -> Column:
    """Numbers, dates or else text. Each chunk is copied as it comes, so a lazy source needs little memory."""
    if kind == pa.date32():
        return _gather(chunks, size, np.int32, np.int64, NAT.view(np.int64)).view("datetime64[D]")
    if pa.types.is_floating(kind) or pa.types.is_decimal(kind) or pa.types.is_integer(kind) or kind == pa.bool_():
        floats = (chunk if kind == pa.float64() else chunk.cast(pa.float64(), safe=False) for chunk in chunks)
        return _gather(floats, size, np.float64, np.float64, np.nan)
    words = pa.chunked_array((chunk if kind == WORDS else _encode(chunk) for chunk in chunks), WORDS)
    words = words.unify_dictionaries()
    names = words.chunk(0).dictionary.to_pylist() if words.num_chunks else []
    codes = _gather((chunk.indices for chunk in words.chunks), size, np.int32, np.int32, len(names))
    return Text(codes, [name or "" for name in names] + [""] * (words.null_count > 0))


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
        return pa.DictionaryArray.from_arrays(from_numpy(column.codes.astype(np.int32)), from_strings(column.names))
    if column.dtype.kind == "M":
        days = column.astype("datetime64[D]", copy=False)
        return from_numpy(days.view(np.int64).astype(np.int32), ~np.isnat(days)).view(pa.date32())
    return from_numpy(column.astype(np.float64, copy=False), ~np.isnan(column))
