"""Finding classes and functions: built in, in other packages, or in a user's file."""

from __future__ import annotations

import ast
import difflib
import hashlib
import sys
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib import import_module, invalidate_caches
from pathlib import Path
from types import ModuleType
from typing import Any

from nextopen.agents import BUILT_IN
from nextopen.agents.base import Agent
from nextopen.market.errors import AgentError, NextopenError

ENTRY_POINTS = "nextopen.agents"

_sources: dict[str, bytes] = {}  # of the files loaded, by module name
_folders: set[Path] = set()  # that they are in


def installed_agents() -> dict[str, str]:
    """The agents that other packages offer, as name: "module:Class". None can replace a built-in one."""
    from importlib.metadata import entry_points

    points = entry_points(group=ENTRY_POINTS)
    return {point.name: f"{point.module}:{point.attr}" for point in points if point.name not in BUILT_IN}


def named_class(name: str) -> type[Agent]:
    if place := BUILT_IN.get(name) or installed_agents().get(name):
        module, _, attribute = place.partition(":")
        return agent_class(load_module(module), attribute)
    raise AgentError(
        f"there is no agent {name!r}{did_you_mean(name, [*BUILT_IN, *installed_agents()])} "
        "`nextopen agents` lists them; your own is written file.py:Class"
    )


def did_you_mean(given: str, known: Iterable[str]) -> str:
    """The end of a sentence about something that was not found."""
    by_lowercase = {name.lower(): name for name in known}
    close = difflib.get_close_matches(given.lower(), by_lowercase, n=1)
    return f": did you mean {by_lowercase[close[0]]}?" if close else "."


def agent_class(module: ModuleType, name: str) -> type[Agent]:
    """The class of that name or, without a name, the module's only agent."""
    if not name:
        own = [key for key, value in vars(module).items() if is_agent(value) and value.__module__ == module.__name__]
        if len(own) != 1:
            choice = " or ".join(f":{key}" for key in own)
            cause = f"has several agents: add {choice}" if own else "has no subclass of nextopen.Agent"
            raise AgentError(f"{module.__file__} {cause}")
        name = own[0]
    if not is_agent(found := member(module, name)):
        raise AgentError(f"{module.__file__}: {name} is not a subclass of nextopen.Agent")
    return found


def is_agent(value: object) -> bool:
    return isinstance(value, type) and issubclass(value, Agent)


def member(module: ModuleType, name: str) -> Any:
    found: Any = module
    for part in name.split("."):
        if not hasattr(found, part):
            raise AgentError(
                f"{getattr(module, '__file__', module.__name__)} has no {name}{did_you_mean(part, dir(found))}"
            )
        found = getattr(found, part)
    return found


def load_module(name: str, folder: Path | None = None) -> ModuleType:
    if folder and str(folder) not in sys.path:
        sys.path.append(str(folder))
    with blamed_on(name):
        return import_module(name)


def load_file(path: Path) -> ModuleType:
    """Run a user's file once, and again if it was edited. Its module's name can collide with nothing."""
    path = path.expanduser().resolve()
    try:
        source = path.read_bytes()
    except OSError as error:
        raise AgentError(f"{path}: {error.strerror}") from None
    name = f"nextopen_file_{hashlib.sha256(bytes(path)).hexdigest()[:12]}"
    if _sources.get(name) != source or name not in sys.modules:
        _sources.pop(name, None)
        module = sys.modules[name] = ModuleType(name)
        module.__file__ = str(path)
        with _siblings_of(path), blamed_on(str(path)):
            exec(compile(source, path, "exec", dont_inherit=True), vars(module))
        _sources[name] = source
    return sys.modules[name]


@contextmanager
def _siblings_of(path: Path) -> Iterator[None]:
    """Let a file import its neighbours, also when another agent's folder has modules of the same names."""
    folder = path.parent
    others = _folders - {folder}
    for name, module in list(sys.modules.items()) if others else []:
        if import_root(module) in others and _module_files(folder, name.partition(".")[0]):
            del sys.modules[name]
    _folders.add(folder)
    invalidate_caches()
    sys.path.insert(0, str(folder))
    try:
        yield
    finally:
        # Last from now on: imports inside methods still work, but a user's `signal.py` cannot hide a library's.
        sys.path.remove(str(folder))
        if str(folder) not in sys.path:
            sys.path.append(str(folder))


def import_root(module: ModuleType) -> Path | None:
    """The folder from which a module was imported."""
    attributes = getattr(module, "__dict__", {})
    if not isinstance(file := attributes.get("__file__"), str):
        return None
    depth = attributes.get("__name__", "").count(".") + file.endswith("__init__.py")
    return Path(file).absolute().parents[depth] if depth < len(Path(file).absolute().parents) else None


@contextmanager
def blamed_on(what: str) -> Iterator[None]:
    """Turn a failure in a user's code into one message with its file and line."""
    try:
        yield
    except SyntaxError as error:
        raise AgentError(f"{error.filename or what}, line {error.lineno}: {error.msg}") from None
    except (Exception, SystemExit) as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if is_users(Path(frame.filename))]
        if isinstance(error, NextopenError) and not frames:
            raise
        where = f"{frames[-1].filename}, line {frames[-1].lineno}" if frames else what
        cause = str(error) if isinstance(error, NextopenError) else f"{type(error).__name__}: {error}"
        raise AgentError(f"{where}: {cause}") from error


def is_users(file: Path) -> bool:
    """Whether a file is neither Python's, nor an installed package's, nor ours."""
    ours = [sys.modules[name].__path__[0] for name in ("nextopen", "nextopen.agents", "nextopen.market")]
    libraries = [Path(traceback.__file__).parent, *map(Path, ours)]
    installed = {"site-packages", "dist-packages"} & set(file.parts)
    return file.is_absolute() and file.is_file() and not installed and not any(map(file.is_relative_to, libraries))


def imported_files(file: Path, root: Path) -> list[Path]:
    """A source file and those under `root` that it imports, at its top or inside a function, directly or not."""
    found = [file]
    for source in found:
        with blamed_on(str(source)):
            nodes = list(ast.walk(ast.parse(source.read_bytes(), source)))
        for node in nodes:
            if isinstance(node, ast.Import):
                folder, names = root, [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                folder = source.parents[node.level - 1] if node.level else root
                names = [f"{node.module or ''}.{alias.name}".lstrip(".") for alias in node.names]
            else:
                continue
            for name in names:
                found += [path for path in _module_files(folder, name) if path not in found]
    return found


def _module_files(folder: Path, name: str) -> list[Path]:
    files = []
    for part in name.split("."):
        folder /= part
        files += [path for path in (folder / "__init__.py", folder.with_name(f"{part}.py")) if path.is_file()]
    return files
