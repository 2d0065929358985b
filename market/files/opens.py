"""Opens that are not on the scale of their closes, because only one of the two was adjusted."""

from __future__ import annotations

import numpy as np

from nextopen.market.dataset import Floats, Ints
from nextopen.market.files.rows import Rows, changes

APART = 1.2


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


def check_runs(bars: Rows, run: int) -> None:
    """Refuse `run` bars in a row whose opens are all far to one side of their closes."""
    if "open" not in bars:
        return
    opens, closes, holders, dates = bars["open"], bars["close"], bars.holder.codes, bars["date"]
    ratio = opens / closes
    for side, rows in ((1, np.flatnonzero(ratio > APART)), (-1, np.flatnonzero(ratio < 1 / APART))):
        rows = rows[np.lexsort((dates[rows], holders[rows]))]
        early, late = rows[: 1 - run], rows[run - 1 :]
        steady = (holders[early] == holders[late]) & (np.abs(np.log(ratio[late] / ratio[early])) < 0.15)
        steady &= dates[late] - dates[early] <= np.timedelta64(2 * run + 1, "D")
        steady &= (opens[late] / closes[rows[run - 2 : -1]]) ** side > APART  # in a crash, opens follow closes down
        _refuse(bars, late[steady])


def check_sorted(bars: Rows) -> None:
    """The closer look that a vendor's file gets."""
    if "open" not in bars:
        return
    check_runs(bars, 3)
    ratio, closes, first = bars["open"] / bars["close"], bars["close"], changes(bars.holder.codes)
    far = np.flatnonzero(((ratio > 1.9) | (ratio < 1 / 1.9)) & (ratio > 0) & (closes > 1))
    calm = np.abs(np.log(closes[far] / closes[far - 1])) < 0.1
    _refuse(bars, far[np.where(first[far], np.abs(np.log(ratio[far])) > 1.5, calm)])
    if "high" in bars and "low" in bars:
        outside = (closes > 1.01 * bars["high"]) | (closes < 0.99 * bars["low"])
        rows = np.flatnonzero(outside & (bars["high"] > 0))
        _refuse(bars, rows[:-9][rows[9:] - rows[:-9] == 9])  # ten in a row


def _refuse(bars: Rows, rows: Ints) -> None:
    for row in rows[:1]:
        prices = f"{bars.holder[row]} opens at {bars['open'][row]:g} and closes at {bars['close'][row]:g}"
        advice = "mend it, leave the opens out with --read columns=open:ignore, or insist with prices=as-traded"
        raise bars.origin.error(row, f"{prices} on {bars['date'][row]}, which are on different scales: {advice}")
