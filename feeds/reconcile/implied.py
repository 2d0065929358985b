"""The actions that an adjusted close implies. Its ratio to the close is level, but for a step at each of them."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable

import numpy as np

from nextopen.feeds.reconcile.adjust import later_splits, split_in, tick
from nextopen.feeds.rows import latest
from nextopen.market.dataset import Bools, Floats, Ints

NOISE = 1e-5  # of single precision, over a long product of factors
TOLERANCE = 0.005  # how far total return may drift from the vendor's before the file counts as contradicting itself
ADVICE = "mend the row, or leave out the adjusted close with --read columns=HEADER:ignore"


def _steps(level: Floats, slack: Floats, listed: Bools) -> tuple[Ints, Floats, Floats]:
    """Where a level, known only to within `slack`, must have moved; by how much; and give or take how much."""
    low, high = level - slack, level + slack
    low[unknown := np.isnan(low)] = -np.inf
    high[unknown] = np.inf
    cuts = listed.copy()
    cuts[0] = True
    cuts[1:] |= (low[1:] > high[:-1]) | (high[1:] < low[:-1])
    starts = np.flatnonzero(cuts)
    # Coarse rounding can hide a step from its own day, though not from a whole stretch.
    unsettled = np.maximum.reduceat(low, starts) > np.minimum.reduceat(high, starts)
    for start, stop in zip(starts[unsettled], np.append(starts[1:], len(level))[unsettled], strict=True):
        while (apart := np.maximum.accumulate(low[start:stop]) > np.minimum.accumulate(high[start:stop])).any():
            start += apart.argmax()
            cuts[start] = True
    starts = np.flatnonzero(cuts)
    floor, ceiling = np.maximum.reduceat(low, starts), np.minimum.reduceat(high, starts)
    known = latest(np.isfinite(floor))
    middle, width = (floor + ceiling)[known] / 2, (ceiling - floor)[known] / 2
    return starts[1:], np.nan_to_num(np.diff(middle)), np.nan_to_num(width[1:] + width[:-1])


def reconcile(
    close: Floats,
    adjusted: Floats,
    level: Floats,
    split: Floats,
    dividend: Floats,
    refuse: Callable[[int, str], Exception],
    counts: Counter[str],
) -> None:
    """Bring one asset's `split` and `dividend`, a value a bar, into line with its adjusted close.

    `close` is as traded, and `level` is the logarithm of adjusted close / close.
    """
    listed = (split != 1) | (dividend > 0)
    beside_listed = {day + shift for day in np.flatnonzero(dividend).tolist() for shift in range(-5, 6)}
    least = 1e-3 if dividend.any() else 3 * NOISE  # the smallest dividend that is not taken for noise
    slack = tick(adjusted) / 2 / adjusted + tick(close) / 2 / close + NOISE
    owed = drift = 0.0
    days, steps, noises = _steps(level, slack, listed)
    unlisted = np.flatnonzero((np.abs(steps) > 0.13) & (split[days] == 1))  # splits yet to be recovered
    columns = (days, steps, noises, close[days - 1], close[days], split[days], dividend[days], listed[days])
    for at, step, noise, before, after, ratio, paid, was_listed in zip(*(c.tolist() for c in columns), strict=True):
        ours = math.log((after + paid) * ratio / before)
        unexplained = step + math.log(after / before) - ours
        if abs(unexplained) > 0.3 and abs(ours + unexplained) > abs(ours):
            counts["jumps of the adjusted close alone, passed over"] += 1
            continue
        if ratio == 1 and abs(unexplained) > 0.13:
            ratio = split[at] = split_in(math.exp(step), noise)
            counts["splits recovered from the adjusted close"] += ratio != 1
        elif at in beside_listed and not was_listed:
            continue  # the same action, a day or two off
        cash = step - math.log(ratio)
        if cash < -TOLERANCE - noise:
            raise refuse(
                at, f"the adjusted close moves {math.expm1(cash):.1%} against the close, as no action can: {ADVICE}"
            )
        if not paid:
            owed += cash if abs(cash) > noise or not was_listed else 0
            if owed > least and cash > (noise + 2e-4 if ratio != 1 else 0):
                exact, usual = _amounts(owed, before / ratio, after)
                dividend[at], owed = float(f"{usual if abs(usual - exact) < 3e-4 * after else exact:.5g}"), 0.0
                counts["dividends recovered from the adjusted close"] += 1
        elif cash > noise + NOISE:  # else it is adjusted for splits only
            implied = _amounts(cash, before / ratio, after)
            margin = noise * after + 0.02 * implied[0]
            if _gap(paid, implied) > margin:
                later = float(later_splits(split)[at])
                later *= math.prod(split_in(math.exp(steps[i]), noises[i]) for i in unlisted if days[i] > at)
                bases = [paid * factor for factor in (later, 1 / later, ratio, 1 / ratio)]
                if _gap(best := min(bases, key=lambda amount: _gap(amount, implied)), implied) <= margin:
                    dividend[at] = round(best, 8)
                    counts["dividends put on the basis of the shares of their day"] += 1
                elif abs(drift := drift + (paid - implied[0]) / after) > TOLERANCE:
                    raise refuse(
                        at, f"the dividend is {paid:g}, but the adjusted close implies {implied[0]:.4g}: {ADVICE}"
                    )


def _amounts(cash: float, before: float, after: float) -> tuple[float, float]:
    """The dividend behind a step: reinvested at the day's close (CRSP's way), or taken off the last one (Yahoo's)."""
    return after * math.expm1(cash), -before * math.expm1(-cash)


def _gap(amount: float, implied: tuple[float, float]) -> float:
    return min(abs(amount - one) for one in implied)
