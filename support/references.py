"""Where a class or a function is defined, as plain data, so that another process can find it again."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from nextopen.support.blame import is_users
from nextopen.support.errors import AgentError
from nextopen.support.usercode import import_root, imported_files, load_file, load_module, member

# A `member` and either its `file` or its `module`. A module that is not installed also has the `folder` that it is
# imported from. Paths are absolute.
Reference = dict[str, str]
Locate = Callable[[str], Path]  # Gives the present place of a path that was stored.


def reference_to(thing: Any) -> Reference:
    name, module = getattr(thing, "__qualname__", "<"), sys.modules.get(getattr(thing, "__module__", ""))
    if "<" in name or module is None or hasattr(thing, "__func__"):
        raise AgentError(f"define {getattr(thing, '__name__', thing)} with `def` or `class` at the top of a .py file")
    file = Path(getattr(module, "__file__", None) or "").absolute()
    if module.__name__ == "__main__":
        if not file.is_file():
            raise AgentError(f"{name} was typed in a notebook or at a prompt. Put it in a .py file and import it")
        if not re.search(rb"^if\s+__name__\s*==\s*.__main__", file.read_bytes(), re.MULTILINE):
            raise AgentError(
                f"loading {name} would run all of {file} again. "
                'Put the rest under `if __name__ == "__main__":`, or move it to a file of its own'
            )
    elif module.__name__.startswith("nextopen.agents.") and getattr(sys.modules["nextopen.agents"], name, 0) is thing:
        return {"module": "nextopen.agents", "member": name}  # Its public name, which outlasts a move of its file.
    elif not is_users(file):
        return {"module": module.__name__, "member": name}
    elif module.__package__:
        return {"module": module.__name__, "member": name, "folder": str(import_root(module))}
    return {"file": str(file.resolve()), "member": name}


def resolve(reference: Reference, locate: Locate = Path) -> Any:
    if "file" in reference:
        return member(load_file(locate(reference["file"])), reference["member"])
    folder = locate(reference["folder"]) if "folder" in reference else None
    return member(load_module(reference["module"], folder), reference["member"])


def files_behind(reference: Reference) -> list[Path]:
    """The user's own source files that the reference needs. Installed packages have none."""
    if "file" in reference:
        return imported_files(Path(reference["file"]), Path(reference["file"]).parent)
    if "folder" not in reference:
        return []
    parts = reference["module"].split(".")
    modules = [load_module(".".join(parts[: depth + 1])) for depth in range(len(parts))]
    files = [Path(module.__file__).resolve() for module in modules if module.__file__]
    return [found for file in files for found in imported_files(file, Path(reference["folder"]))]
