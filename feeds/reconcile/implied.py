"""The steps that a vendor's total return takes beyond the price. Each should be a split or a dividend."""

from __future__ import annotations

from itertools import pairwise

import numpy as np

from nextopen.feeds.reconcile.adjust import LARGE_STEP, ticks
from nextopen.feeds.reconcile.histories import Histories
from nextopen.feeds.rows import in_threads
from nextopen.market.dataset import Bools, Floats, Ints
from nextopen.market.moves import BLOCK

NOISE = 1e-5  # of single precision, over a long product of factors


def find_steps(histories: Histories, listed: Ints) -> Ints:
    """Fill in `step` and `slack` from the best evidence that the source has, and return the bars with a step."""
    bars = histories.bars
    if "adj_close" in bars:
        at, step, slack = _from_adjusted(histories.close, bars["adj_close"], histories.bounds, listed)
    elif "prev_close" in bars or "return" in bars:
        at, step, slack = _from_stated(histories)
    else:
        return listed[:0]
    histories.step[at], histories.slack[at] = step.clip(-40, 40), slack
    return at[step != 0]


def _from_adjusted(close: Floats, adjusted: Floats, bounds: Ints, listed: Ints) -> tuple[Ints, Floats, Floats]:
    """The ratio of the adjusted close to the close is level, but for a step at each action."""
    cuts = np.zeros(len(close), np.bool_)
    cuts[listed] = cuts[bounds[:-1]] = True
    roundings = [ticks(prices, bounds) / 2 for prices in (adjusted, close)]

    def of_assets(ends: tuple[int, int]) -> tuple[Ints, Floats, Floats]:
        part, sizes = slice(bounds[ends[0]], bounds[ends[1]]), np.diff(bounds[ends[0] : ends[1] + 1])
        with np.errstate(all="ignore"):
            blur = np.repeat(roundings[0][slice(*ends)], sizes) / adjusted[part]
            slack = np.repeat(roundings[1][slice(*ends)], sizes) / close[part] + blur + NOISE
            at, step, width = _steps(np.log(adjusted[part] / close[part]), slack, cuts[part], blur > 1e-4)
        return at + part.start, step, width

    # The assets are taken a block of bars at a time, on several threads.
    firsts = np.unique(bounds[:-1] // BLOCK, return_index=True)[1].tolist()
    at, step, slack = map(
        np.concatenate, zip(*in_threads(of_assets, list(pairwise([*firsts, len(bounds) - 1]))), strict=True)
    )
    inside = ~np.isin(at, bounds)
    return at[inside], np.where(np.abs(step) > 1e-6, step, 0)[inside], slack[inside]


def _steps(level: Floats, slack: Floats, cuts: Bools, is_coarse: Bools) -> tuple[Ints, Floats, Floats]:
    """Where a level, known only to within `slack`, must have moved; by how much; and give or take how much."""
    low, high = level - slack, level + slack
    low[unknown := np.isnan(low)] = -np.inf
    high[unknown] = np.inf
    cuts[1:] |= (low[1:] > high[:-1]) | (high[1:] < low[:-1])
    starts = np.flatnonzero(cuts)
    floor, ceiling = np.maximum.reduceat(low, starts), np.minimum.reduceat(high, starts)
    if (unsettled := floor > ceiling).any():
        # Coarse rounding can hide a step from its own day, but not from a stretch.
        for start, stop in zip(starts[unsettled], np.append(starts[1:], len(level))[unsettled], strict=True):
            while (apart := np.maximum.accumulate(low[start:stop]) > np.minimum.accumulate(high[start:stop])).any():
                start += apart.argmax()
                cuts[start] = True
        starts = np.flatnonzero(cuts)
        floor, ceiling = np.maximum.reduceat(low, starts), np.minimum.reduceat(high, starts)
    # A stretch's level is read from its first bar, so that later rows cannot change it, unless that bar is too coarse.
    whole = is_coarse[starts] | unknown[starts]
    middle = np.where(whole, (floor + ceiling) / 2, level[starts])
    width = np.where(whole, (ceiling - floor) / 2, slack[starts])
    return starts[1:], np.nan_to_num(np.diff(middle)), np.nan_to_num(width[1:] + width[:-1])


def _from_stated(histories: Histories) -> tuple[Ints, Floats, Floats]:
    """An exchange's previous close, and a return stated from it, allow for the day's actions."""
    bars, close, bounds = histories.bars, histories.close, histories.bounds
    previous = bars["prev_close"] if "prev_close" in bars else close / (1 + bars["return"])
    step = np.log(np.roll(close, 1) / previous)
    step[bounds[:-1]] = 0
    if "prev_close" in bars:
        slack = NOISE + np.repeat(ticks(previous, bounds), np.diff(bounds)) * 0.51 / previous
    else:
        slack = np.full(len(close), NOISE + min(ticks(bars["return"], bounds).max(), 1e-4))
    if len(close) > 20 and (np.abs(step) > slack).mean() > 0.2:  # The closes were rounded after the returns were taken.
        slack += np.repeat(ticks(close, bounds), np.diff(bounds)) / close
    at = np.flatnonzero((np.abs(step) > slack) & np.isfinite(step))
    # Where rows are missing, the previous close is that of a day which we do not have, and is as often higher as lower.
    after_gap = np.busday_count(bars["date"][at - 1], bars["date"][at]) > 1
    falls = (step[at] < 0) & (step[at] > -LARGE_STEP)
    if (falls & after_gap).sum() > after_gap.sum() / 5:
        at = at[~after_gap]
    return at, step[at], slack[at]
