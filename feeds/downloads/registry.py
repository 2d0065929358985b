"""Finding a source by its name, and recording it so that a later fetch can repeat it.

dataset.toml holds only a name and options. It never names code to run, since datasets get passed around.
"""

from __future__ import annotations

import os
from importlib import import_module
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

import pydantic

from nextopen.feeds.downloads.base import Source, defined
from nextopen.feeds.downloads.results import FetchError
from nextopen.support.blame import blamed_on
from nextopen.support.usercode import load_file

BUILT_IN = {
    "yahoo": "yahoo:Yahoo",
    "alpaca": "alpaca.source:Alpaca",
    "sp500": "sp500:SP500",
    "french": "french:French",
    "edgar": "edgar:Edgar",
}
ENTRY_POINTS = "nextopen.sources"
FILES = "NEXTOPEN_SOURCES"  # This environment variable names the user's files of sources, separated as in PATH.

SourceRecord = dict[str, Any]  # A source as dataset.toml has it: its name under `source`, and its options.


def source_class(name: str) -> type[Source]:
    """Look among the built-in sources, then in this process, in installed packages, and in the user's files."""
    if name in BUILT_IN:
        module, _, attribute = BUILT_IN[name].partition(":")
        return getattr(import_module(f"{__package__}.{module}"), attribute)
    if name not in defined:
        for point in entry_points(group=ENTRY_POINTS, name=name):
            with blamed_on(point.value, FetchError):
                return point.load()
        for file in filter(None, os.environ.get(FILES, "").split(os.pathsep)):
            load_file(Path(file), FetchError)
    if name not in defined:
        raise FetchError(
            f"there is no source {name!r}. Built in are {', '.join(BUILT_IN)}; for your own, set {FILES} to its file"
        )
    return defined[name]


def class_in_file(file: str, name: str) -> type[Source]:
    found = getattr(load_file(Path(file), FetchError), name, None)
    if not (isinstance(found, type) and issubclass(found, Source)):
        raise FetchError(f"{file} has no subclass of nextopen.Source called {name!r}")
    return found


def build(kind: type[Source], options: dict[str, Any]) -> Source:
    try:
        return kind(**options)
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        option, known = ".".join(map(str, first["loc"][:1])), ", ".join(kind.model_fields)
        cause = f"is not one of its options ({known})" if first["type"] == "extra_forbidden" else first["msg"]
        raise FetchError(": ".join(filter(None, (kind.name, option, cause.removeprefix("Value error, "))))) from None


def from_record(record: SourceRecord) -> Source:
    options = dict(record)
    return build(source_class(str(options.pop("source", ""))), options)


def record_of(source: Source) -> SourceRecord:
    secrets = {name for name, value in source if isinstance(value, pydantic.SecretStr)}
    return {"source": source.name} | source.model_dump(mode="json", exclude_none=True, exclude=secrets)


def continued(kind: type[Source], options: dict[str, Any], recorded: SourceRecord) -> Source:
    """The recorded source with new options. A source of prices may only gain symbols, or its prices would not match."""
    earlier = {name: value for name, value in recorded.items() if name != "source"}
    source = build(kind, earlier | options)
    if not (kind.has_prices and recorded):
        return source
    record = record_of(source)
    for name in options:
        if name != "symbols" and name in record and record[name] != earlier.get(name):
            was = f"{name} = {earlier[name]}" if name in earlier else f"no {name}"
            raise FetchError(f"this dataset was fetched with {was}. For {record[name]}, fetch into a new folder")
    if isinstance(record.get("symbols"), list):
        symbols = dict.fromkeys([*earlier.get("symbols", ()), *record["symbols"]])
        return build(kind, earlier | options | {"symbols": list(symbols)})
    return source
