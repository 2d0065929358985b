"""Plain data, arrays and frames as bytes, exactly. The format is JSON followed by raw arrays, so loading runs no code.

A value that is not JSON's own becomes `[tag, part, ...]`. A value that is met again becomes `["same", n]`, so that two
attributes that are one list stay one list.

Frames are taken apart here rather than by Arrow, which would lose labels that are not text, cells of mixed types, and
the memory layout that decides the last bits of numpy's sums.
"""

from __future__ import annotations

import datetime
import json
import math
import random
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from nextopen.support.errors import AgentError, StorageError
from nextopen.support.versions import Format

FORMAT = Format[Any]([], StorageError)
MAX_BYTES = 500_000_000  # SQLite's own limit on a value is twice that.

_SEQUENCES = {kind.__name__: kind for kind in (list, tuple, set, frozenset)}
_MAPPINGS: dict[str, Any] = {kind.__name__: kind for kind in (dict, OrderedDict, Counter)}
_FACTORIES = {kind.__name__: kind for kind in (list, set, dict, int, float, str, bool, deque, Counter)}
_BIT_GENERATORS = ("PCG64", "PCG64DXSM", "MT19937", "Philox", "SFC64")


# A caller's own tags. The first gives the tag and the parts of a value, or None; the second builds values from parts.
Splitter = Callable[[Any], list[Any] | None]
Builders = Mapping[str, Callable[..., Any]]


class UnsupportedValue(AgentError):
    """A value is of a type that cannot be encoded."""

    def __init__(self, where: str, kind: type) -> None:
        super().__init__(
            f"its state cannot be saved: {where or 'it'} holds a {kind.__name__}. Keep plain data, arrays and "
            "frames on an agent, or give it save_state and load_state methods"
        )
        self.kind = kind


def encode(value: Any, name: str = "", split: Splitter | None = None) -> bytes:
    """`name` is what a message calls the value."""
    encoder = _Encoder(split)
    try:
        text = json.dumps([FORMAT.version, encoder.pack(value, name)], separators=(",", ":"))
    except RecursionError:
        raise AgentError("its state contains itself, or is nested too deeply to be saved") from None
    if len(text) + encoder.size > MAX_BYTES:
        raise AgentError(f"its state is larger than the limit of {MAX_BYTES:,} bytes")
    return b"".join([text.encode(), b"\n", *encoder.raw])


def encode_checked(value: Any, name: str = "") -> bytes:
    """Encode a value and read it back, so that nothing is stored that a later process could not load."""
    data = encode(value, name)
    try:
        decode(data)
    except Exception as error:
        raise AgentError(
            f"its state cannot be read back after saving ({type(error).__name__}: {error}). "
            "Give the agent save_state and load_state methods that keep plainer data"
        ) from error
    return data


def decode(data: bytes, builders: Builders | None = None, copy: bool = True) -> Any:
    """Without `copy`, arrays are read-only views of `data`."""
    text_end = data.index(b"\n")
    version, packed = json.loads(data[:text_end])
    packed = FORMAT.upgrade(packed, version, "a stored value")
    return _Decoder(memoryview(data)[text_end + 1 :], builders or {}, copy).unpack(packed)


class _Encoder:
    """Turns one value into JSON's types, and collects the bytes of its arrays."""

    def __init__(self, split: Splitter | None) -> None:
        self.split = split
        self.raw: list[bytes] = []
        self.size = 0
        self.seen: dict[int, tuple[int, Any]] = {}  # Holding each value keeps its id from being reused.

    def _store(self, data: bytes) -> int:
        """Returns the offset of the data in the raw part."""
        self.raw.append(data)
        self.size += len(data)
        return self.size - len(data)

    def pack(self, value: Any, where: str) -> Any:
        if value is None or type(value) in (bool, int, float, str):
            return value
        if id(value) in self.seen:
            return ["same", self.seen[id(value)][0]]
        if type(value) in (list, tuple) and set(map(type, value)) <= {bool, int, float, str}:
            packed = [f"flat {type(value).__name__}", value]
        else:
            tag, *parts = (self.split and self.split(value)) or self._split(value, where)
            names = (f"{where}[{key!r}]" for key in value for _ in "kv") if type(value) is dict else None
            packed = [tag, *(self.pack(part, next(names) if names else where) for part in parts)]
        self.seen[id(value)] = len(self.seen), value
        return packed

    def _split(self, value: Any, where: str) -> list[Any]:
        """A tag and the parts that `_BUILDERS` needs. Types must match exactly: a subclass would lose its own."""
        kind = type(value)
        if kind in (set, frozenset):  # In a fixed order, so that equal values give equal bytes.
            return [kind.__name__, *sorted(value, key=repr)]
        if kind in _SEQUENCES.values():
            return [kind.__name__, *value]
        if kind in _MAPPINGS.values():
            return [kind.__name__, *(part for item in value.items() for part in item)]
        if kind is defaultdict and value.default_factory in _FACTORIES.values():
            return ["defaultdict", value.default_factory.__name__, dict(value)]
        if kind is deque:
            return ["deque", list(value), value.maxlen]
        if kind is np.ndarray and value.dtype == object:
            return ["objects", value.shape, value.ravel().tolist()]
        if (kind is np.ndarray or isinstance(value, np.generic)) and value.dtype.kind in "biufcmMSU":
            # The layout is kept because it decides the order of numpy's sums, and so their last bits.
            order = "F" if value.ndim > 1 and abs(value.strides[0]) < abs(value.strides[-1]) else "C"
            offset = self._store(np.asarray(value).tobytes(order))  # type: ignore[arg-type]
            return ["array" if kind is np.ndarray else "scalar", value.dtype.str, value.shape, order, offset]
        if kind in (datetime.date, datetime.datetime, datetime.time):
            return [kind.__name__, value.isoformat(), getattr(getattr(value, "tzinfo", None), "key", None)]
        if kind in (Decimal, Fraction, complex) or isinstance(value, Path):
            return ["Path" if isinstance(value, Path) else kind.__name__, str(value)]
        if kind is datetime.timedelta:
            return ["timedelta", value.days, value.seconds, value.microseconds]
        if kind is range:
            return ["range", value.start, value.stop, value.step]
        if kind is bytes:
            return ["raw bytes", self._store(value), len(value)]
        if kind is random.Random:
            return ["Random", value.getstate()]
        if "numpy.random" in sys.modules and kind is np.random.Generator:
            return ["Generator", value.bit_generator.state]
        if "numpy.random" in sys.modules and kind is np.random.RandomState:
            return ["RandomState", value.get_state(legacy=True)]
        if kind.__module__.startswith("pandas") and (parts := _split_pandas(value)):
            return parts
        raise UnsupportedValue(where, kind)


def _split_pandas(value: Any) -> list[Any] | None:
    import pandas as pd

    def cells(column: Any) -> Any:
        return column.to_numpy() if isinstance(column.dtype, np.dtype) else column.array

    if type(value) is pd.DataFrame:
        kinds = set(value.dtypes)
        if len(kinds) == 1 and isinstance(kinds.pop(), np.dtype):
            return ["matrix", value.to_numpy(), value.index, value.columns]
        return ["DataFrame", [cells(column) for _, column in value.items()], value.index, value.columns]
    if type(value) is pd.Series:
        return ["Series", cells(value), value.index, value.name]
    if isinstance(value, pd.MultiIndex):
        return ["MultiIndex", [value.get_level_values(level) for level in range(value.nlevels)]]
    if isinstance(value, pd.RangeIndex):
        return ["RangeIndex", range(value.start, value.stop, value.step), value.name]
    if isinstance(value, pd.Index):
        return ["Index", cells(value), value.name, value.freqstr if isinstance(value, pd.DatetimeIndex) else None]
    if isinstance(value, pd.Categorical):
        return ["Categorical", value.codes, value.categories, bool(value.ordered)]
    if isinstance(value, pd.api.extensions.ExtensionArray):
        return ["extension", list(value), str(value.dtype)]
    if value is pd.NaT or value is pd.NA:
        return ["missing", value is pd.NaT]
    if type(value) is pd.Timestamp:
        return ["Timestamp", value.to_datetime64(), value.tz and str(value.tz)]
    if type(value) is pd.Timedelta:
        return ["Timedelta", value.to_timedelta64()]
    return ["Period", str(value), value.freqstr] if type(value) is pd.Period else None


class _Decoder:
    """Builds a value again from what `_Encoder` made of it."""

    def __init__(self, raw: memoryview, builders: Builders, copy: bool) -> None:
        self.raw, self.builders, self.copy = raw, builders, copy
        self.seen: list[Any] = []

    def unpack(self, packed: Any) -> Any:
        if not isinstance(packed, list):
            return packed
        tag, *parts = packed
        if tag == "same":
            return self.seen[parts[0]]
        if tag.startswith("flat "):
            value = _SEQUENCES[tag.removeprefix("flat ")](parts[0])
        else:
            value = self._build(tag, [self.unpack(part) for part in parts])
        self.seen.append(value)
        return value

    def _build(self, tag: str, parts: list[Any]) -> Any:
        if tag in self.builders:
            return self.builders[tag](*parts)
        if tag == "raw bytes":
            return bytes(self.raw[parts[0] : parts[0] + parts[1]])
        if tag in _SEQUENCES:
            return _SEQUENCES[tag](parts)
        if tag in _MAPPINGS:
            return _MAPPINGS[tag](dict(zip(parts[::2], parts[1::2], strict=True)))
        if tag in ("array", "scalar"):
            dtype, shape, order, offset = np.dtype(parts[0]), *parts[1:]
            if not dtype.itemsize:  # An empty string.
                return dtype.type()
            array = np.frombuffer(self.raw, dtype, math.prod(shape), offset)
            array = (array.copy() if self.copy else array).reshape(shape, order=order)
            return array if tag == "array" else array[()]
        return (_BUILDERS.get(tag) or _pandas_builders()[tag])(*parts)


def _moment(kind: Any) -> Callable[[str, str | None], Any]:
    def build(text: str, zone: str | None) -> Any:
        from zoneinfo import ZoneInfo

        moment = kind.fromisoformat(text)
        if zone and kind is datetime.time:
            return moment.replace(tzinfo=ZoneInfo(zone))
        return moment.astimezone(ZoneInfo(zone)) if zone else moment

    return build


def _older_generator(generator: Any, state: Any) -> Any:
    (generator.setstate if isinstance(generator, random.Random) else generator.set_state)(state)
    return generator


def _numpy_generator(state: dict[str, Any]) -> np.random.Generator:
    bits = {name: getattr(np.random, name) for name in _BIT_GENERATORS}[state["bit_generator"]]()
    bits.state = state
    return np.random.Generator(bits)


_BUILDERS: dict[str, Callable[..., Any]] = {
    "defaultdict": lambda factory, items: defaultdict(_FACTORIES[factory], items),
    "objects": lambda shape, items: np.fromiter(items, object, len(items)).reshape(shape),
    "bytes": bytes.fromhex,
    "Random": lambda state: _older_generator(random.Random(), state),
    "RandomState": lambda state: _older_generator(np.random.RandomState(), state),
    "Generator": _numpy_generator,
    **{kind.__name__: _moment(kind) for kind in (datetime.date, datetime.datetime, datetime.time)},
    **{kind.__name__: kind for kind in (deque, Decimal, Fraction, complex, Path, datetime.timedelta, range)},
}


def _pandas_builders() -> dict[str, Callable[..., Any]]:
    import pandas as pd

    def index(cells: Any, name: Any, frequency: str | None) -> pd.Index:
        built = pd.Index(cells, dtype=cells.dtype, name=name, tupleize_cols=False)
        if frequency:
            with suppress(ValueError):  # The name of an exchange's business day does not say which days are holidays.
                return pd.DatetimeIndex(built, freq=frequency)
        return built

    def frame(columns: list[Any], rows: pd.Index, names: pd.Index) -> pd.DataFrame:
        built = pd.DataFrame(
            {k: pd.Series(cells, dtype=cells.dtype) for k, cells in enumerate(columns)}, range(len(rows))
        )
        return built.set_axis(rows, axis=0).set_axis(names, axis=1)

    return {
        "matrix": lambda cells, rows, names: pd.DataFrame(cells, rows, names, dtype=cells.dtype, copy=False),
        "DataFrame": frame,
        "Series": lambda cells, rows, name: pd.Series(cells, rows, dtype=cells.dtype, name=name),
        "MultiIndex": pd.MultiIndex.from_arrays,
        "RangeIndex": lambda steps, name: pd.RangeIndex(steps, name=name),
        "Index": index,
        "Categorical": pd.Categorical.from_codes,
        "extension": pd.array,
        "missing": lambda is_time: pd.NaT if is_time else pd.NA,
        "Timestamp": lambda utc, zone: pd.DatetimeIndex([utc], tz="UTC").tz_convert(zone)[0],
        "Timedelta": pd.Timedelta,
        "Period": pd.Period,
    }
