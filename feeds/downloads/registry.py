"""Finding a source by its name, and recording it so that a later fetch can repeat it.

dataset.toml holds only a name and options. It never names code to run, since datasets get passed around.
"""

from __future__ import annotations

import importlib.util
import os
import sys
from importlib import import_module
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

import pydantic

from nextopen.feeds.downloads.base import Source, defined
from nextopen.feeds.downloads.results import FetchError

BUILT_IN = {"yahoo": "yahoo:Yahoo", "sp500": "sp500:SP500", "french": "french:French", "edgar": "edgar:Edgar"}
ENTRY_POINTS = "nextopen.sources"
FILES = "NEXTOPEN_SOURCES"  # an environment variable: the user's own files of sources, separated as in PATH

Recipe = dict[str, Any]  # `source`, the name, and the options


def source_class(name: str) -> type[Source]:
    """Built in, or else defined in this process, installed by a package, or in a file that the user has named."""
    if name in BUILT_IN:
        module, _, attribute = BUILT_IN[name].partition(":")
        return getattr(import_module(f"{__package__}.{module}"), attribute)
    if name not in defined:
        for point in entry_points(group=ENTRY_POINTS, name=name):
            return point.load()
        for file in filter(None, os.environ.get(FILES, "").split(os.pathsep)):
            _run(file)
    if name not in defined:
        raise FetchError(
            f"there is no source {name!r}. Built in are {', '.join(BUILT_IN)}; for your own, set {FILES} to its file"
        )
    return defined[name]


def class_in_file(file: str, name: str) -> type[Source]:
    found = getattr(_run(file), name, None)
    if not (isinstance(found, type) and issubclass(found, Source)):
        raise FetchError(f"{file} has no subclass of nextopen.Source called {name!r}")
    return found


def _run(file: str) -> Any:
    path = Path(file).expanduser()
    spec = importlib.util.spec_from_file_location(f"nextopen_source_{path.stem}", path)
    if not (path.is_file() and spec and spec.loader):
        raise FetchError(f"{file}: there is no such Python file")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except Exception as error:
        raise FetchError(f"{file}: {type(error).__name__}: {error}") from error
    return module


def build(kind: type[Source], options: dict[str, Any]) -> Source:
    try:
        return kind(**options)
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        option, known = ".".join(map(str, first["loc"][:1])), ", ".join(kind.model_fields)
        cause = f"is not one of its options ({known})" if first["type"] == "extra_forbidden" else first["msg"]
        raise FetchError(f"{kind.name}: {option}: {cause.removeprefix('Value error, ')}") from None


def from_recipe(recipe: Recipe) -> Source:
    options = dict(recipe)
    return build(source_class(str(options.pop("source", ""))), options)


def recipe_of(source: Source) -> Recipe:
    secrets = {name for name, value in source if isinstance(value, pydantic.SecretStr)}
    return {"source": source.name} | source.model_dump(mode="json", exclude_none=True, exclude=secrets)


def continued(kind: type[Source], options: dict[str, Any], recorded: Recipe) -> Source:
    """The source that a folder has been fetched with, and any more symbols. Other prices would not fit its own."""
    earlier = {name: value for name, value in recorded.items() if name != "source"}
    source = build(kind, earlier | options)
    if not (kind.has_prices and recorded):
        return source
    recipe = recipe_of(source)
    for name in options:
        if name != "symbols" and name in recipe and recipe[name] != earlier.get(name):
            was = f"{name} = {earlier[name]}" if name in earlier else f"no {name}"
            raise FetchError(f"this dataset was fetched with {was}. For {recipe[name]}, fetch into a new folder")
    if isinstance(recipe.get("symbols"), list):
        symbols = dict.fromkeys([*earlier.get("symbols", ()), *recipe["symbols"]])
        return build(kind, earlier | options | {"symbols": list(symbols)})
    return source
