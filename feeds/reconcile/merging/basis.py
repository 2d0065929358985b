"""Telling a change of basis from a correction.

A source of adjusted prices multiplies an asset's whole past by one factor at each split or dividend. The stored prices
stay as they are, and the factor becomes a `rescale` action, which changes the number of shares. So the ratio of new to
stored closes is a staircase, whose steps are those actions. Whatever lies off the staircase is a correction.

Either reading gives the total returns of the new copy. Only the prices and share counts shown depend on it.
"""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import dataclass, field
from fractions import Fraction
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from nextopen.feeds.reconcile.merging.pairs import EARLIEST, Pairs, owners_of
from nextopen.market.dataset import Dataset, Dates, Floats, Ints, parse_ratio
from nextopen.market.identity import identify

FLOAT_NOISE = 1e-12
LARGEST_ROUNDING = 2e-3  # Of a price. A larger difference is never put down to rounding.
LEADING_BARS = 5  # A level of the staircase must show twice within this many bars of its start.


class KnownStep(NamedTuple):
    """A stored `rescale` action."""

    date: np.datetime64
    ratio: float
    row: int


class Staircase(NamedTuple):
    """The ratio of one asset's new prices to its stored ones, from the date `start` on."""

    start: np.datetime64
    steps: Dates
    levels: Floats  # One more than there are steps.
    rounding: float  # The relative difference that rounding can explain.


@dataclass
class BasisChange:
    """How the new copy's prices stand to the stored ones. An owner that is not in `stairs` has the same basis."""

    stairs: dict[str, list[Staircase]] = field(default_factory=lambda: defaultdict(list))
    dropped: list[int] = field(default_factory=list)  # Stored `rescale` rows that no longer hold.
    added: list[dict[str, Any]] = field(default_factory=list)  # Rows that replace them, or are new.

    def on(self, owner: str, dates: Dates) -> tuple[Floats, Floats]:
        """The level and the rounding on each date."""
        levels, rounding = np.ones(len(dates)), np.zeros(len(dates))
        for stair in sorted(self.stairs.get(owner, ()), key=lambda stair: stair.start):
            own = dates >= stair.start
            levels[own], rounding[own] = stair.levels[np.searchsorted(stair.steps, dates[own], "right")], stair.rounding
        return levels, rounding


def usual_split_near(ratio: float, tolerance: float) -> Fraction | None:
    """A ratio in which companies split their shares, such as 3/2, 7 or 1/10, if there is one this close."""
    usual = Fraction(max(ratio, 1 / ratio)).limit_denominator(4 if 0.4 < ratio < 2.5 else 1 if tolerance > 0.01 else 2)
    usual = usual if ratio > 1 else 1 / usual
    return usual if usual != 1 and abs(ratio / usual - 1) <= min(tolerance, 0.02 if usual > 10 else 1) else None


def find_basis(stored: Dataset, new: Dataset, pairs: Pairs, stale_days: int) -> BasisChange:
    basis, rescales = BasisChange(), defaultdict(list)
    if (actions := stored.actions) is not None:
        for row in np.flatnonzero(actions.kind.equals("rescale")).tolist():
            rescales[pairs.owner_number.get(owners_of(actions)[row])].append(row)
    differs = (pairs.new_row >= 0) & (new.bars.close[pairs.new_row] != stored.bars.close)
    owners = {*np.unique(pairs.stored.owners[differs]).tolist(), *rescales}
    if not owners:
        return basis
    identity = identify(stored, stale_days, growing=True)
    for _, stretches in groupby(identity.stretches, itemgetter(0)):
        parts = [identity.rows[begin:end] for _, begin, end in stretches]
        own = {int(pairs.stored.owners[part[0]]) for part in parts}
        if own & owners:
            rows = np.concatenate(parts)
            known = _steps_of(stored, [row for owner in own for row in rescales.get(owner, ())], rows, pairs)
            if stair := _staircase(basis, stored, new, pairs, rows, known):
                for owner in own:  # An earlier company may have had the symbol, and then keeps its own days.
                    first = rows[pairs.stored.owners[rows] == owner][0]
                    start = (
                        EARLIEST if pairs.stored.days[first] == pairs.stored.first[owner] else stored.bars.date[first]
                    )
                    basis.stairs[pairs.owners[owner]].append(stair._replace(start=start))
    return basis


def _day_after(pairs: Pairs, rows: Ints) -> Dates:
    return pairs.dates[np.minimum(pairs.stored.days[rows] + 1, len(pairs.dates) - 1)]


def _steps_of(stored: Dataset, rescale_rows: list[int], bars: Ints, pairs: Pairs) -> list[KnownStep]:
    """The stored steps that belong to the asset with these bars, up to the new copy's last day, by date."""
    if (actions := stored.actions) is None:
        return []
    first, last = stored.bars.date[bars[0]], min(_day_after(pairs, bars[-1:])[0], pairs.dates[pairs.new.last_day])
    steps = (KnownStep(actions.date[row], float(parse_ratio(actions.ratio[row]) or 1), row) for row in rescale_rows)
    return sorted(step for step in steps if first < step.date <= last)


def _staircase(
    basis: BasisChange, stored: Dataset, new: Dataset, pairs: Pairs, rows: Ints, known: list[KnownStep]
) -> Staircase | None:
    """Compare one asset, whose stored bars are `rows`, and note in `basis` how its `rescale` rows must change."""
    bars = stored.bars
    both = rows[(pairs.new_row[rows] >= 0) & ~np.isnan(bars.close[rows] + new.bars.close[pairs.new_row[rows]])]
    dates, logs = bars.date[both], np.log(new.bars.close[pairs.new_row[both]] / bars.close[both])
    if not len(both):  # The copy may still list its old actions, presumably on the basis that it had last.
        return _with_earlier(known, Staircase(EARLIEST, dates, np.ones(1), FLOAT_NOISE))
    earlier, known = [s for s in known if s.date <= dates[0]], [s for s in known if s.date > dates[0]]

    # Steps that are known already are taken out first, so that even a level of one bar is recognised.
    expected = np.zeros(len(dates))
    for step in known:
        expected[dates < step.date] -= math.log(step.ratio)
    rounding = _rounding(logs - expected)
    if new.about.basis == "index":  # Its level is arbitrary, so it carries on from the stored one with no step.
        return Staircase(EARLIEST, dates[:0], np.exp(logs[:1]), rounding)
    if abs(logs[0]) <= rounding and np.mean(abs(logs[:LEADING_BARS]) <= rounding) > 0.5:
        # The copy has these prices as they were first seen, so no later rescaling of them holds any longer.
        basis.dropped += [step.row for step in known]
        if new.about.basis == "as-traded" and not earlier:
            return None
        return _with_earlier(earlier, Staircase(EARLIEST, dates[:0], np.ones(1), rounding))

    alone = len(both) == 1 and _open_agrees(stored, new, pairs, both[0])
    total = logs if alone else expected + _levels(logs - expected, rounding)
    if pairs.new.last_day > pairs.stored.days[both[-1]]:  # The days that are new have today's basis.
        total = np.append(total, 0.0)
    places = np.flatnonzero(abs(np.diff(total)) > FLOAT_NOISE)
    stair = Staircase(EARLIEST, _day_after(pairs, both[places]), np.exp(total[[0, *(places + 1)]]), rounding)
    _restep(basis, stored, known, stair, both[places])
    return _with_earlier(earlier, stair)


def _with_earlier(known: list[KnownStep], stair: Staircase) -> Staircase:
    """Extend a staircase back through steps from before the copy's first bar."""
    for step in reversed(known):
        steps, levels = np.insert(stair.steps, 0, step.date), np.insert(stair.levels, 0, stair.levels[0] / step.ratio)
        stair = stair._replace(steps=steps, levels=levels)
    return stair


def _rounding(logs: Floats) -> float:
    """Judged from how much the ratio wobbles from day to day. An exact copy with a few corrections has none."""
    wobbles = abs(np.diff(logs))
    if len(wobbles) and np.median(wobbles) > 5 * LARGEST_ROUNDING:  # The prices are simply different.
        return FLOAT_NOISE
    wobbles[wobbles > LARGEST_ROUNDING] = 0.0
    # The oldest bars have been rescaled most often, and may be the only ones that were.
    usual = max(np.sort(part)[len(part) * 3 // 4] if len(part) else 0.0 for part in (wobbles, wobbles[:40]))
    return float(np.clip(10 * usual, FLOAT_NOISE, LARGEST_ROUNDING))


def _open_agrees(stored: Dataset, new: Dataset, pairs: Pairs, row: int) -> bool:
    """With one bar in common, only its open can show that an adjusted source has rescaled it."""
    if stored.bars.open is None or new.bars.open is None or new.about.basis == "as-traded":
        return False
    theirs = pairs.new_row[row]
    ratios = new.bars.open[theirs] / stored.bars.open[row], new.bars.close[theirs] / stored.bars.close[row]
    return abs(ratios[0] / ratios[1] - 1) < abs(ratios[1] - 1) / 10


def _levels(logs: Floats, rounding: float) -> Floats:
    """The staircase under some log ratios. A rescaling reaches back to the first bar, so it is followed from there."""
    levels, start = np.zeros(len(logs)), 0
    while start < len(logs):
        leading = logs[start : start + LEADING_BARS]
        repeated = leading[(abs(leading[:, None] - leading) <= rounding).sum(axis=1) > 1]
        if not len(repeated) or abs(repeated[0]) <= rounding:
            break
        on_level = start + np.flatnonzero(abs(logs[start:] - repeated[0]) <= rounding)
        levels[start : on_level[-1] + 1], start = np.median(logs[on_level]), on_level[-1] + 1
    return levels


def _restep(basis: BasisChange, stored: Dataset, known: list[KnownStep], stair: Staircase, last_bars: Ints) -> None:
    """Make the stored `rescale` rows say what the staircase does. `last_bars` has the bar before each step."""
    left = {step.date: step for step in known}
    ratios = (stair.levels[1:] / stair.levels[:-1]).tolist()
    for date, ratio, bar in zip(stair.steps, ratios, last_bars.tolist(), strict=True):
        exact = usual_split_near(ratio, max(stair.rounding, 1e-5)) or ratio
        if date in left and abs(exact / left[date].ratio - 1) <= stair.rounding:
            del left[date]
        else:
            row = {"date": date, "symbol": stored.bars.symbol[bar], "kind": "rescale", "ratio": str(exact)}
            basis.added.append(row | ({} if stored.bars.id is None else {"id": stored.bars.id[bar]}))
    basis.dropped += [step.row for step in left.values()]
