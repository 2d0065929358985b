"""Loading a user's Python files and modules, and finding the files that they import."""

from __future__ import annotations

import ast
import hashlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module, invalidate_caches
from pathlib import Path
from types import ModuleType
from typing import Any

from nextopen.support.blame import blamed_on, loaded_modules
from nextopen.support.errors import AgentError, NextopenError, did_you_mean

FILE_MODULES = "nextopen_file_"  # The name of every module that `load_file` makes begins with this.

_sources: dict[str, bytes] = {}  # The text of each file that has been loaded, by module name.
_folders: set[Path] = set()  # The folders of those files.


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


def load_file(path: Path, kind: type[NextopenError] = AgentError) -> ModuleType:
    """Run a user's file once, and again if it was edited. A failure is raised as `kind`.

    The module is named after a hash of the path, so that it cannot collide with any other.
    """
    path = path.expanduser().resolve()
    try:
        source = path.read_bytes()
    except OSError as error:
        raise kind(f"{path}: {error.strerror}") from None
    name = f"{FILE_MODULES}{hashlib.sha256(bytes(path)).hexdigest()[:12]}"
    if _sources.get(name) != source or name not in sys.modules:
        _sources.pop(name, None)
        module = sys.modules[name] = ModuleType(name)
        module.__file__ = str(path)
        with _siblings_of(path), blamed_on(str(path), kind):
            exec(compile(source, path, "exec", dont_inherit=True), vars(module))
        _sources[name] = source
    return sys.modules[name]


@contextmanager
def _siblings_of(path: Path) -> Iterator[None]:
    """Let a file import its neighbours, also when another agent's folder has modules of the same names."""
    folder = path.parent
    others = _folders - {folder}
    for name, module in loaded_modules().items() if others else []:
        if import_root(module) in others and _module_files(folder, name.partition(".")[0]):
            del sys.modules[name]
    _folders.add(folder)
    invalidate_caches()
    sys.path.insert(0, str(folder))
    try:
        yield
    finally:
        # The folder moves to the end of the path. Imports inside methods still work there, but a user's
        # `signal.py` can no longer hide a library's.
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
