"""The check that `on_history` does not look ahead: a history that is cut short must give the same values."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nextopen.market.dataset import Floats, Ints
from nextopen.market.history import History
from nextopen.market.market import Market
from nextopen.support.blame import describe
from nextopen.support.compiled import kernel
from nextopen.support.errors import AgentError

SAMPLE = 10_000  # So many values are enough to tell a signal's usual size.


class SignalTable(NamedTuple):
    """One signal: a value for each day, or a row of those for each asset."""

    values: Floats
    precision: type[np.floating]  # Of the frame that it came from, which decides what counts as rounding.


def refuse_look_ahead(
    whole: dict[str, SignalTable], tables_up_to: Callable[[int], dict[str, SignalTable]], market: Market
) -> None:
    starts = sorted({start for table in whole.values() for start in _starts(table.values)} - {len(market) - 1})
    if not starts:
        return  # No value is from before the last day.
    failure, last = None, len(market) - 2

    def try_cut(day: int) -> bool:
        nonlocal failure
        try:
            with warnings.catch_warnings(action="ignore"):
                part = tables_up_to(day)
        except Exception as error:  # A model may need more days, or a symbol that has yet to list.
            failure = error
            return False
        for name, table in whole.items():
            _compare(name, table, part.get(name), day, market)
        return True

    checked = [day for day in _cuts(market, starts) if try_cut(day)]
    if max(checked, default=-1) <= starts[-1] and not try_cut(last) and failure:
        raise AgentError(f"on_history cannot be checked, as it fails on shorter histories: {describe(failure)}")


def _cuts(market: Market, starts: list[int]) -> list[int]:
    """The last days of the shorter histories. Each is one on which some kind of look-ahead has to show.

    They lie in the first half of the days on which all the signals have values, to cost about one more whole history.
    """
    daily, last = market.daily, len(market) - 2
    first = starts[-1]

    def nearest(days: Ints, share: float) -> int:
        wanted, days = first + round(share * (last - first)), days[(days > first) & (days <= last)]
        return int(days[np.abs(days - wanted).argmin()]) if len(days) else wanted

    months, weekdays = np.array(market.months), (market.dates.view(np.int64) + 3) % 7
    inside_periods = np.flatnonzero((months[:-1] == months[1:]) & (weekdays[:-1] < weekdays[1:]))
    cuts = {
        *starts,  # Values that were filled backwards over a warm-up.
        nearest(daily.first, 1 / 16),  # The same for an asset that lists later.
        nearest(daily.ended - 1, 1 / 8),  # Knowing that an asset is about to end.
        nearest(daily.locate(daily.no_close)[1][_is_halt(market)], 1 / 8),  # Values filled backwards over a halt.
        nearest(inside_periods, 1 / 2),  # A week's or a month's figure, known before it ends.
    }
    return sorted(cuts)


def _is_halt(market: Market) -> np.ndarray:
    """Which of the slots without a close are followed by one with."""
    gaps, bounds = market.daily.no_close, market.daily.bounds
    return ~np.isin(gaps + 1, gaps) & ~np.isin(gaps + 1, bounds)


def _starts(values: Floats) -> set[int]:
    """The first day on which a signal has a value, and the first on which it has one other than zero."""
    rows, found = np.atleast_2d(values), set[int]()
    for begin in range(0, rows.shape[1], 256):
        sizes = np.fmax.reduce(np.abs(rows[:, begin : begin + 256]), axis=0)
        found = found or set((begin + np.flatnonzero(sizes >= 0)[:1]).tolist())
        if (sizes > 0).any():
            return found | {begin + int((sizes > 0).argmax())}
    return found


def _compare(name: str, whole: SignalTable, part: SignalTable | None, last_day: int, market: Market) -> None:
    by_asset, daily = whole.values.ndim == 2, market.daily
    values = np.atleast_2d(whole.values)
    first, stop = (daily.first, daily.stop) if by_asset else (np.zeros(1, np.int64), np.full(1, len(market)))
    rows = int((first <= last_day).sum())
    earlier = np.full((rows, last_day + 1), np.nan) if part is None else np.atleast_2d(part.values)
    if earlier.shape != (rows, last_day + 1):
        raise AgentError(f"on_history: {name} is a frame for one history, and a series for another")

    # A sum over fewer columns may round otherwise. Near zero, that is judged against the signal's usual size.
    sizes = np.abs(values.ravel()[:: values.size // SAMPLE | 1])
    sizes, tolerance = sizes[np.isfinite(sizes) & (sizes > 0)], float(np.finfo(whole.precision).eps) ** 0.5
    floor = max(tolerance * np.median(sizes) if len(sizes) else 0.0, 1e-14)
    row, day = _first_difference(values, earlier, first.astype(np.int64), stop.astype(np.int64), tolerance, floor)
    if row >= 0:
        asset = f" for {History(market.panel, len(market) - 1).symbols[row]}" if by_asset else ""
        raise AgentError(
            f"on_history looks ahead: {name}{asset} on {market.dates[day]} is {values[row, day]:.9g}, but "
            f"{earlier[row, day]:.9g} if the data ends on {market.dates[last_day]}. Look for a negative shift, a "
            "centred window, a backward fill, a mean or a fit over all days, assets chosen by their survival, or "
            "random numbers without a seed"
        )


@kernel()
def _first_difference(
    whole: Floats, part: Floats, first: Ints, stop: Ints, tolerance: float, floor: float
) -> tuple[int, int]:
    """The row and the day of the earliest value that differs within its asset's life, or -1."""
    found_row, found_day = -1, part.shape[1]
    for row in range(len(part)):
        for day in range(first[row], min(stop[row], found_day)):
            one, other = whole[row, day], part[row, day]
            if one == other or (np.isnan(one) and np.isnan(other)):
                continue
            if not abs(one - other) <= tolerance * min(abs(one), abs(other)) + floor:
                found_row, found_day = row, day
                break
    return found_row, found_day
