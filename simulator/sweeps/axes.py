"""From what a user writes for one axis of a grid to its values."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from itertools import islice
from typing import Any

import numpy as np

from nextopen.agents.base import text_of
from nextopen.inputs import span
from nextopen.market.market import Market
from nextopen.support.errors import NextopenError

MAX_POINTS = 100_000

_NUMBER = r"[-+]?(?:\d{1,30}\.?\d{0,30}|\.\d{1,30})(?:[eE][-+]?\d{1,2})?"
_RANGE = re.compile(rf"({_NUMBER}):({_NUMBER})(?::({_NUMBER}))?")
_COMMA = re.compile(r",(?![^()]*\))")  # A comma that is not inside the brackets of a nested spec.
_WORDS = {"true": True, "false": False, "none": None}


@dataclass(frozen=True)
class Axis:
    """A parameter or setting, and the values that a sweep gives it."""

    name: str  # As it is shown and stored.
    key: str  # The parameter or setting, without any prefix.
    values: list[Any]
    shown: list[Any]  # The values, as JSON can hold them.

    @classmethod
    def of(cls, name: str, given: Any) -> Axis:
        """`given` is an iterable, or text such as `0,5,10` or `-1:1:0.25`."""
        if isinstance(given, str):
            given = (value for part in _COMMA.split(given) for value in _expand(name, part.strip()))
        elif isinstance(given, Mapping) or not isinstance(given, Iterable):
            given = [given]
        values = [value.item() if isinstance(value, np.generic) else value for value in islice(given, MAX_POINTS + 1)]
        if not 0 < len(values) <= MAX_POINTS:
            raise NextopenError(f"{name} needs from 1 to {MAX_POINTS:,} values")
        shown = [_shown(value) for value in values]
        [(commonest, count)] = Counter(map(text_of, shown)).most_common(1)
        if count > 1:
            raise NextopenError(f"{name} lists {commonest} more than once")
        return cls(name, name.removeprefix("agent.").removeprefix("settings."), values, shown)


def _expand(name: str, text: str) -> Iterable[str]:
    if not text:
        raise NextopenError(f"{name} has an empty value: write A,B,C or FIRST:LAST:STEP")
    if not (match := _RANGE.fullmatch(text)):
        return [text]
    first, last, step = (Decimal(number) for number in match.groups("1"))  # In floats, 3 * 0.1 exceeds 0.3.
    if not step or (last - first) / step < 0:
        raise NextopenError(f"{name}: steps of {step} never lead from {first} to {last}")
    return (f"{(first + k * step).normalize():f}" for k in range(int((last - first) / step) + 1))


def _shown(value: Any) -> Any:
    """A value in one form, whether it was typed in a flag, in TOML or in Python."""
    if isinstance(value, str):
        if re.fullmatch(_NUMBER, value) and not re.match(r"0\d", value):
            return _shown(int(value) if value.lstrip("+-").isdigit() else float(value))
        return _WORDS.get(value.lower(), value)
    if isinstance(value, float) and math.isfinite(value):
        return int(value) if value.is_integer() and abs(value) < 2**53 else value
    return value if value is None or isinstance(value, int) else text_of(value)


def date_axis(market: Market, windows: Iterable[Any]) -> Axis:
    """Windows are pairs of dates or `START:END`, with either end open. They are named by their trading days."""
    spans = []
    for window in [windows] if isinstance(windows, str) else windows:
        ends = window.split(":") if isinstance(window, str) else window
        if not isinstance(ends, list | tuple) or len(ends) != 2:
            raise NextopenError(f"a window is a start and an end, as in 2005-01-03:2009-12-31, not {window!r}")
        spans.append(span(market, ends[0] or None, ends[1] or None))
    names = Axis.of("dates", [f"{market.dates[days[0]]}:{market.dates[days[-1]]}" for days in spans]).shown
    return Axis("dates", "dates", spans, names)
