"""Loops that numba compiles."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any, TypeVar, cast

from numba import njit
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.runtime import rtsys
from numba.extending import register_jitable

Function = TypeVar("Function", bound=Callable[..., Any])


@cache
def _last_change(folder: str) -> int:
    return max(entry.stat().st_mtime_ns for entry in os.scandir(folder) if entry.name.endswith(".py"))


class _QuickCache(FunctionCache):
    """numba's cache of compiled code, made quicker to load and safe across upgrades."""

    def __init__(self, function: Any) -> None:
        """numba watches only a kernel's own file. The parts and types that it uses are in the files beside that."""
        super().__init__(function)
        name = f"{self._impl.filename_base}-{_last_change(os.path.dirname(function.__code__.co_filename)):x}"
        self._cache_file = IndexDataCacheFile(self._cache_path, name, self._impl.locator.get_source_stamp())

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        """Compiled code needs only numba's memory manager. Loading the compiler too takes a third of a small replay."""
        rtsys.initialize(target_context)
        with suppress(Exception):  # If this numba works otherwise, or the code is not on the disk, go its usual way.
            if loaded := self._load_overload(sig, target_context):
                return loaded
        return super().load_overload(sig, target_context)


def kernel(**options: Any) -> Callable[[Function], Function]:
    """numba's `njit`, with the compiled code kept on the disk if there is anywhere to write it."""

    def compiled(function: Function) -> Function:
        dispatcher = njit(no_cfunc_wrapper=True, **options)(function)  # No C code calls it, and that compiles faster.
        with suppress(RuntimeError):  # If neither the install nor the home folder is writable, each process compiles.
            dispatcher._cache = _QuickCache(function)
        return dispatcher

    return compiled


def part(function: Function) -> Function:
    """A function that kernels call. It compiles far faster than a kernel, and from Python it runs as it is written."""
    return cast(Function, register_jitable(error_model="numpy")(function))
