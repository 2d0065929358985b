"""Find out what is making a run: its agent's recipe and files, its data's paths, and the libraries' versions."""

from __future__ import annotations

import ast
import hashlib
import inspect
import json
import platform
import sys
import tokenize
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache, lru_cache
from importlib import metadata
from io import BytesIO
from pathlib import Path
from types import ModuleType
from typing import Any

from nextopen.agents.base import Agent
from nextopen.agents.config.recipes import quick_recipe_of
from nextopen.brokers.base import Broker
from nextopen.brokers.simulated import SimulatedBroker
from nextopen.storage.provenance import EMBEDDED, Provenance, SourceFile, stored_path
from nextopen.support.blame import cause_of, is_users, loaded_modules
from nextopen.support.errors import AgentError
from nextopen.support.references import files_behind, reference_to
from nextopen.support.usercode import imported_files

MAX_RECIPE_BYTES = 10_000_000
LIBRARIES = ("numba", "numpy", "pandas", "pyarrow", "scipy")  # Those of ours that can change a result.

# By module name and file: the module, the spec of its import, and the file's checksum when a run first used it.
_first_seen: dict[tuple[str, Path], tuple[ModuleType, Any, str]] = {}


def provenance_of(agent: Agent, broker: type[Broker], data: str | None) -> Provenance:
    """`data` is what `data_source` gave."""
    try:
        reference = None if broker is SimulatedBroker else reference_to(broker)
        recipe, agents_files = quick_recipe_of(agent)
        if len(recipe) > MAX_RECIPE_BYTES:
            raise AgentError(f"its parameters take over {MAX_RECIPE_BYTES:,} bytes. Keep large data in a file")
        paths = [*agents_files(), *(files_behind(reference) if reference else ())]
        refuse_stale_modules(paths)
        files = {str(path): read_source(path) for path in paths}
    except Exception as error:  # The run itself is sound, even if an odd parameter or a lost file spoils its record.
        files = _class_sources([*type(agent).__mro__, *broker.__mro__])
        return Provenance(None, cause_of(error), None, data, _libraries(files), files)
    packages = {cls.__module__.partition(".")[0] for cls in type(agent).__mro__}
    stored_broker = json.dumps(reference) if reference else None
    return Provenance(recipe, None, stored_broker, data, _libraries(files, packages), files)


def data_source(data: object, read: Mapping[str, object] | None) -> str | None:
    """JSON with the data's absolute `paths` and the options to `read` them with; None unless it is all files."""

    def paths(source: object) -> object:
        if isinstance(source, Mapping):
            return {str(name): paths(part) for name, part in source.items() if part is not None}
        if isinstance(source, list | tuple):
            return list(map(paths, source))
        return stored_path(EMBEDDED if source is None else source)  # type: ignore[arg-type]

    try:
        found = paths(data)
    except TypeError:  # Something in it is a frame, and not a path.
        return None
    return json.dumps({"paths": [found] if isinstance(found, str) else found, "read": dict(read or {})}, default=str)


def read_source(path: Path) -> SourceFile:
    if path.suffix != ".py":
        stat = path.stat()
        return SourceFile(_data_checksum(path, stat.st_mtime_ns, stat.st_size), None)
    content = path.read_bytes()
    encoding = tokenize.detect_encoding(BytesIO(content).readline)[0]
    return SourceFile(hashlib.sha256(content).hexdigest(), content.decode(encoding))


def checksum(path: Path) -> str:
    with path.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()


@lru_cache(maxsize=256)
def _data_checksum(path: Path, modified: int, size: int) -> str:
    """A file of data may be large, and every point of a sweep asks for it. The time and size key the cache."""
    return checksum(path)


def refuse_stale_modules(files: Sequence[Path]) -> None:
    """In a notebook, a module stays loaded after its file is edited, so the file may not be the code that runs."""
    by_name = {str(file): file for file in files}
    for name, module in loaded_modules().items() if by_name else ():
        if file := by_name.get(str(getattr(module, "__dict__", {}).get("__file__"))):
            now = module, module.__spec__, checksum(file)
            before = _first_seen.setdefault((name, file), now)
            if before[0] is not now[0] or before[1] is not now[1]:  # It has been loaded again.
                _first_seen[name, file] = now
            elif before[2] != now[2]:
                raise AgentError(f"{file} has changed since Python imported it: reload it, or start Python again")


def _class_sources(classes: Iterable[type]) -> dict[str, SourceFile]:
    """The user's code behind classes that cannot be loaded again: a script's files, or the methods typed in cells."""
    files: dict[str, SourceFile] = {}
    for cls in classes:
        file = Path(getattr(sys.modules.get(cls.__module__), "__file__", None) or "").absolute()
        with suppress(OSError, AgentError, SyntaxError, UnicodeError):
            if is_users(file):
                files |= {str(path): read_source(path) for path in imported_files(file, file.parent)}
            elif cls.__module__ == "__main__":
                text = "\n".join(inspect.getsource(one) for one in vars(cls).values() if inspect.isfunction(one))
                text = text if "_function" in vars(cls) else f"class {cls.__name__}:\n{text}"
                files[f"{cls.__name__}.py"] = SourceFile(hashlib.sha256(text.encode()).hexdigest(), text)
    return files


def _libraries(files: Mapping[str, SourceFile], packages: Iterable[str] = ()) -> dict[str, str]:
    """The versions of Python, of our numerical libraries, and of whatever else the user's code imports."""
    imported = {name for file in files.values() if file.text for name in _imported_packages(file.text)}
    own = {Path(path).stem for path in files} | {"nextopen", "__main__"}
    names = sorted({*LIBRARIES, *imported, *packages} - own - sys.stdlib_module_names)
    return {"python": platform.python_version()} | {name: found for name in names if (found := _version(name))}


@lru_cache(maxsize=256)
def _imported_packages(source: str) -> frozenset[str]:
    names = []
    with suppress(SyntaxError):
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                names += [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                names.append(node.module)
    return frozenset(name.partition(".")[0] for name in names)


@cache
def _version(package: str) -> str | None:
    """This imports nothing. A package that is installed under another name, as sklearn is, must be loaded already."""
    if isinstance(loaded := getattr(sys.modules.get(package), "__dict__", {}).get("__version__"), str):
        return loaded
    with suppress(metadata.PackageNotFoundError):
        return metadata.version(package)
    return None
