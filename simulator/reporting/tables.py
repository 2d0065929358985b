"""Values laid out for the page: as text, as shaded cells and as marks on a scale."""

from __future__ import annotations

import json
import math
import re
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from markupsafe import Markup

MOST_ENTRIES = 8  # Of a mapping that is shown as a parameter.
_FORMATS = {
    "whole": ",.0%",
    "percent": ",.1%",
    "fine": ",.2%",
    "money": ",.0f",
    "one": ",.1f",
    "ratio": ",.2f",
    "cents": ",.2f",
    "chance": ".3f",
    "shares": ",.2f",
    "price": ",.2f",
}


def shown(value: Any, kind: str) -> str:
    """A dash stands for what is undefined."""
    if not isinstance(value, int | float) or not math.isfinite(value):
        return "–"
    if kind == "rough":  # An estimate that is good to two digits at best.
        return shown(float(f"{value:.2g}"), "money")
    is_small = kind in ("shares", "price") and 0.0001 <= abs(value) < 1
    text = format(value, ".4f" if is_small else _FORMATS[kind])
    if len(text) > 22:
        return f"{value:.1e}".replace("-", "−")
    rounds_to_zero = not text.strip("-0.%")
    return text.lstrip("-") if rounds_to_zero else text.replace("-", "−")


def typed(value: Any) -> str:
    """A parameter's value as a user would type it."""
    if isinstance(value, list):
        return "+".join(map(typed, value)) or "none"
    if isinstance(value, dict) and len(value) > MOST_ENTRIES:  # A table of deposits, say.
        checksum = zlib.crc32(json.dumps(value).encode())  # Tables that differ must not look the same.
        first = dict(list(value.items())[:MOST_ENTRIES])
        return f"{typed(first)} and {len(value) - MOST_ENTRIES:,} more ({checksum:08x})"
    if isinstance(value, float):
        return f"{value:.15g}"
    if value is None:
        return "none"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def breakable(spec: str) -> Markup:
    """Lets a long spec wrap between its parts, and so not inside a number."""
    return Markup("<wbr>").join(re.split("(?<=[:,+/=])", spec))


def whole_dates(text: str) -> Markup:
    """Keeps a line from breaking inside a date."""
    return _wrapped(r"(\d{4}-\d\d-\d\d)", text, Markup('<span class="date">{}</span>'))


def with_code(text: str) -> Markup:
    """Sets what a message quotes in backticks as code."""
    return _wrapped("`([^`]+)`", text, Markup("<code>{}</code>"))


def _wrapped(pattern: str, text: str, element: Markup) -> Markup:
    return Markup().join(element.format(part) if k % 2 else part for k, part in enumerate(re.split(pattern, text)))


def _finite(values: Iterable[Any]) -> list[float]:
    return [value for value in values if isinstance(value, int | float) and math.isfinite(value)]


@dataclass(frozen=True)
class Shades:
    """Blue for gains and red for losses, which reach full strength at `full`."""

    full: float

    @classmethod
    def around_zero(cls, rows: Iterable[Iterable[Any]]) -> Shades:
        sizes = np.abs(_finite(value for row in rows for value in row))
        return cls(float(np.quantile(sizes, 0.9)) if len(sizes) else 1.0)

    def __call__(self, value: Any) -> str:
        if not _finite([value]) or not self.full:
            return "none"
        strength = min(abs(value) / self.full, 1) * 0.5
        return f"rgba({'33,128,196' if value > 0 else '222,76,52'},{strength:.2f})"


@dataclass(frozen=True)
class Scale:
    """Places values across a cell, in percent of its width. Zero is always on it."""

    low: float
    high: float

    @classmethod
    def of(cls, values: Iterable[Any]) -> Scale:
        known = np.array([0, *_finite(values)])
        margin = float(np.ptp(known)) * 0.04 or 1.0
        return cls(known.min() - margin, known.max() + margin)

    def __call__(self, value: float) -> float:
        return round(min(max((value - self.low) / (self.high - self.low), 0.0), 1.0) * 100, 1)
