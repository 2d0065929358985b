"""Say where in a user's own code a failure happened, instead of showing a traceback through ours."""

from __future__ import annotations

import linecache
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

from nextopen.support.errors import AgentError, NextopenError


def loaded_modules() -> dict[str, ModuleType]:
    """Only `copy` is one step. Another thread may import in the middle of `list(sys.modules.items())`, and fail it."""
    return sys.modules.copy()


def is_users(file: Path) -> bool:
    """Whether a file is the user's own: not Python's, not an installed package's, and not ours."""
    ours = [module for name, module in loaded_modules().items() if name.partition(".")[0] == "nextopen"]
    folders = {Path(traceback.__file__).parent, *(Path(p) for module in ours for p in getattr(module, "__path__", ()))}
    installed = {"site-packages", "dist-packages"} & set(file.parts)
    return file.is_absolute() and file.is_file() and not installed and folders.isdisjoint(file.parents)


def users_line(error: BaseException) -> str:
    """The last line of the user's code that an error came through, as `file, line n`; empty if there is none."""
    if isinstance(error, SyntaxError) and error.filename:
        return f"{error.filename}, line {error.lineno}"
    for frame, number in reversed(list(traceback.walk_tb(error.__traceback__))):
        if is_users(Path(file := frame.f_code.co_filename)):
            return f"{file}, line {number}"
        if frame.f_globals.get("__name__") == "__main__" and not Path(file).is_file():
            # A notebook's cell has no file to open, so the line is quoted.
            text = linecache.getline(file, number).strip()
            return f"{frame.f_code.co_qualname}, line {number}" + (f": `{text}`" if text else "")
    return ""


def cause_of(error: BaseException) -> str:
    """Our own messages as they are, and any other with the name of its exception."""
    if isinstance(error, SyntaxError):
        return error.msg
    return str(error) if isinstance(error, NextopenError) else f"{type(error).__name__}: {error}"


def describe(error: BaseException) -> str:
    """The cause of an error, followed by the line to look at."""
    if isinstance(error, NextopenError):
        line = users_line(error)
        return f"{error} ({line})" if line and line not in str(error) else str(error)
    frames = traceback.extract_tb(error.__traceback__)
    line = users_line(error) or (f"{frames[-1].filename}, line {frames[-1].lineno}" if frames else "")
    return f"{cause_of(error)} ({line})" if line else cause_of(error)


@contextmanager
def blamed_on(what: str, kind: type[NextopenError] = AgentError) -> Iterator[None]:
    """Turn a failure inside the block into one message, which begins with the user's line or else with `what`."""
    try:
        yield
    except (Exception, SystemExit) as error:
        line = users_line(error)
        if isinstance(error, NextopenError) and not line:
            raise
        raise kind(f"{line or what}: {cause_of(error)}") from error
