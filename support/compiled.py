"""Loops that numba compiles."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from numba import njit

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(**options: Any) -> Callable[[Function], Function]:
    """numba's `njit`, with the compiled code kept on the disk if there is anywhere to write it."""

    def compiled(function: Function) -> Function:
        try:
            return njit(cache=True, **options)(function)
        except RuntimeError:  # Neither the install nor the home folder is writable, so each process compiles anew.
            return njit(**options)(function)

    return compiled
