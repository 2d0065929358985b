"""Opens that are not on the scale of their closes, because only one of the two was adjusted."""

from __future__ import annotations

import numpy as np

from nextopen.feeds.rows import Rows
from nextopen.market.dataset import Floats, Ints

APART = 1.2
BLOCK = 2**15  # rows that fit the processor's cache


def factor_for_opens(opens: Floats, closes: Floats, candidates: list[Floats]) -> Floats | None:
    """Of the factors that the file itself gives, the one that brings an asset's opens to its closes, if one does."""
    gap = np.nan_to_num(np.log(closes / opens), posinf=0)
    best, least = None, np.inf
    for factor in candidates:
        shift = np.nan_to_num(np.log(factor))
        moved = (np.abs(shift) > 0.02) & (gap != 0)
        before, after = np.abs(gap[moved]).sum(), np.abs(gap - shift)[moved].sum()
        misfit = np.abs(gap - shift).sum()
        # An earlier candidate wins a near tie: splits give a factor without rounding.
        if before > 0.15 and after < min(before / 2, 0.1 * moved.sum()) and misfit < 0.99 * least:
            best, least = factor, misfit
    return best


def _apart(bars: Rows) -> tuple[Ints, Floats]:
    """The bars whose open is far from their close, and the logarithm of open / close on each."""
    found = [np.empty(0, np.intp)]
    for start in range(0, len(bars) if "open" in bars else 0, BLOCK):
        ratio = bars["open"][start : start + BLOCK] / bars["close"][start : start + BLOCK]
        found.append(start + np.flatnonzero((ratio > APART) | (ratio < 1 / APART)))
    rows = np.concatenate(found)
    rows = rows[np.lexsort((bars["date"][rows], bars.holder.codes[rows]))]
    return rows, np.log(bars["open" if "open" in bars else "close"][rows] / bars["close"][rows])


def check_runs(bars: Rows, run: int, is_sorted: bool = False) -> tuple[Ints, Floats]:
    """Refuse `run` bars in a row whose opens stand at one distance from their closes. Return what `_apart` found."""
    rows, gaps = _apart(bars)
    if len(rows) >= run:
        early, late, previous = rows[: 1 - run], rows[run - 1 :], rows[run - 2 : -1]
        steady = (bars.holder.codes[early] == bars.holder.codes[late]) & (
            np.abs(gaps[run - 1 :] - gaps[: 1 - run]) < 0.15
        )
        steady &= bars["date"][late] - bars["date"][early] <= np.timedelta64(2 * run + 1, "D")
        steady &= (late - early == run - 1) | (not is_sorted)
        # In a crash, each open follows the last close down.
        steady &= (bars["open"][late] / bars["close"][previous]) ** np.sign(gaps[run - 1 :]) > APART
        _refuse(bars, late[steady])
    return rows, gaps


def check_sorted(bars: Rows) -> None:
    """The closer look that a vendor's file gets."""
    rows, gaps = check_runs(bars, 3, is_sorted=True)
    closes, holders = bars["close"], bars.holder.codes
    first = (rows == 0) | (holders[rows] != holders[rows - 1])
    calm = np.abs(np.log(closes[rows] / closes[rows - 1])) < 0.1
    alone = np.where(first, np.abs(gaps) > 1.5, calm & (np.abs(gaps) > 0.64))  # about twofold
    _refuse(bars, rows[alone & np.isfinite(gaps) & (closes[rows] > 1)])
    if {"open", "high", "low"} <= set(bars.columns):
        rows = np.flatnonzero((closes > bars["high"]) | (closes < bars["low"]))
        high, low = bars["high"][rows], bars["low"][rows]
        rows = rows[((closes[rows] > 1.01 * high) | (closes[rows] < 0.99 * low)) & (high > 0)]
        _refuse(bars, rows[:-9][rows[9:] - rows[:-9] == 9])  # ten in a row


def _refuse(bars: Rows, rows: Ints) -> None:
    for row in rows[:1]:
        prices = f"{bars.holder[row]} opens at {bars['open'][row]:g} and closes at {bars['close'][row]:g}"
        advice = "mend it, leave the opens out with --read columns=open:ignore, or insist with prices=as-traded"
        raise bars.origin.error(row, f"{prices} on {bars['date'][row]}, which are on different scales: {advice}")
