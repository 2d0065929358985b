"""The option `symbols`, as users type it."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Annotated

import pydantic

TICKER = re.compile(r"[A-Z0-9^][A-Z0-9.=&-]{0,19}")
MAX_TICKERS = 20_000


def _split(given: object) -> tuple[str, ...]:
    words = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    tickers = dict.fromkeys(ticker.upper() for word in words for ticker in str(word).replace(",", " ").split())
    if bad := [ticker for ticker in tickers if not TICKER.fullmatch(ticker)]:
        raise ValueError(f"{bad[0]!r} is not a ticker")
    return tuple(tickers)


Tickers = Annotated[tuple[str, ...], pydantic.Field(max_length=MAX_TICKERS), pydantic.BeforeValidator(_split)]
