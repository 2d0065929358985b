"""Opens that are not on the scale of their closes, because only one of the two was adjusted."""

from __future__ import annotations

import numpy as np

from nextopen.feeds.faults import Faults
from nextopen.feeds.names import BESIDE_CLOSE
from nextopen.feeds.reconcile.adjust import later_splits
from nextopen.feeds.reconcile.histories import Histories
from nextopen.feeds.rows import Rows
from nextopen.market.dataset import Floats, Ints
from nextopen.market.moves import far_apart

APART = 1.2  # An open and a close that differ by this factor may be on different scales.
# The logarithms of open / close from which a lone open is wild: about twice, or more with no close before to compare.
WILD, WILD_AT_START = 0.64, 1.5


def settle_opens(histories: Histories) -> None:
    """Rescale opens by a factor that the source itself gives, empty a lone wild one, and refuse what is left."""
    bars, close, bounds = histories.bars, histories.close, histories.bounds
    rows, gaps = _apart(bars)
    # An adjustment is largest at the start, so each asset's first bars are looked at.
    early = np.minimum(bounds[:-1, None] + np.arange(40), bounds[1:, None] - 1)
    doubtful = np.abs(np.nan_to_num(np.log(bars["open"][early] / close[early])).mean(axis=1)) > 0.015
    doubtful[histories.assets(rows)] = True
    for start, stop in zip(bounds[:-1][doubtful], bounds[1:][doubtful], strict=True):
        own, later = slice(start, stop), later_splits(histories.split[start:stop])
        adjusted = [close[own] / bars["adj_close"][own]] if "adj_close" in bars else []
        if (factor := _factor_for_opens(bars["open"][own], close[own], [later, 1 / later, *adjusted])) is not None:
            for role in bars.present(BESIDE_CLOSE):
                bars[role][own] *= factor
            histories.counts["symbols whose opens were adjusted unlike their closes, put right"] += 1
    rows, gaps = check_runs(bars, 3, histories.faults, is_sorted=True) if doubtful.any() else (rows, gaps)
    calm = np.abs(np.log(close[rows] / close[rows - 1])) < 0.1
    is_wild = np.where(np.isin(rows, bounds), np.abs(gaps) > WILD_AT_START, calm & (np.abs(gaps) > WILD))
    alone = rows[is_wild & (close[rows] > 1)]
    bars["open"][alone] = np.nan
    histories.counts["opens about twice or half of both closes around them, emptied"] += len(alone)
    if "high" in bars and "low" in bars:
        rows = np.flatnonzero((close > bars["high"]) | (close < bars["low"]))
        rows = rows[(close[rows] > 1.01 * bars["high"][rows]) | (close[rows] < 0.99 * bars["low"][rows])]
        # Ten closes in a row that lie outside their day's range are on another scale too.
        _refuse(bars, rows[:-9][rows[9:] - rows[:-9] == 9], histories.faults)


def _factor_for_opens(opens: Floats, closes: Floats, candidates: list[Floats]) -> Floats | None:
    """Of the candidates, the one that brings an asset's opens to its closes, if one does."""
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
    rows = far_apart(bars["open"], bars["close"], 1 / APART, APART)
    rows = rows[np.lexsort((bars["date"][rows], bars.holder.codes[rows]))]
    return rows, np.log(bars["open"][rows] / bars["close"][rows])


def check_runs(bars: Rows, run: int, faults: Faults, is_sorted: bool = False) -> tuple[Ints, Floats]:
    """Refuse `run` bars in a row whose opens stand at one distance from their closes. Return what `_apart` found."""
    rows, gaps = _apart(bars)
    if len(rows) >= run:
        early, late, previous = rows[: 1 - run], rows[run - 1 :], rows[run - 2 : -1]
        steady = bars.holder.codes[early] == bars.holder.codes[late]
        steady &= np.abs(gaps[run - 1 :] - gaps[: 1 - run]) < 0.15
        steady &= bars["date"][late] - bars["date"][early] <= np.timedelta64(2 * run + 1, "D")
        steady &= (late - early == run - 1) | (not is_sorted)
        # In a crash, each open follows the last close down.
        steady &= (bars["open"][late] / bars["close"][previous]) ** np.sign(gaps[run - 1 :]) > APART
        _refuse(bars, late[steady], faults)
    return rows, gaps


def _refuse(bars: Rows, rows: Ints, faults: Faults) -> None:
    for row in rows[np.unique(bars.holder.codes[rows], return_index=True)[1]].tolist():
        prices = f"{bars.holder[row]} opens at {bars['open'][row]:g} and closes at {bars['close'][row]:g}"
        advice = "mend it, or leave the opens out with --read columns=open:ignore"
        faults.add(bars, row, f"{prices} on {bars['date'][row]}, which are on different scales: {advice}")
