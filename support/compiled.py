"""Loops that numba compiles."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

from numba import njit
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys
from numba.extending import register_jitable

Function = TypeVar("Function", bound=Callable[..., Any])


class _QuickCache(FunctionCache):
    """Loads compiled code without first loading the compiler, which takes a third of a small replay's time.

    Code that is compiled already needs only numba's memory manager.
    """

    def load_overload(self, sig: Any, target_context: Any) -> Any:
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
