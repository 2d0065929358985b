"""Changes of scale: splits, listed or implied, and changes of unit. Afterwards every price is as it was traded."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from nextopen.feeds.reconcile.adjust import LARGE_STEP, RATIO_ROUNDING, split_in
from nextopen.feeds.reconcile.histories import LARGE, LONE_JUMPS, SPLITS_RECOVERED, Histories
from nextopen.market.dataset import Floats, Ints
from nextopen.market.moves import CRASH, DECISIVE, LEFT_OVER, MONTH, NEARBY, PLAIN, far_apart, is_undone

# How many times prices may show a split: once if as traded, not at all if adjusted for it, and the wrong way round if
# adjusted twice or if the ratio is upside down. Costs and priors are in nats, and in this order.
TIMES = (1, 0, -1)
YAHOO_PRIOR, OTHER_PRIOR = (16.0, 0.0, 16.0), (0.0, 3.0, 6.0)  # Yahoo adjusts for splits, and most others do not.
LARGEST_VOTE = 10  # One split counts for no more than this in deciding a source's habit.
FARTHEST_JUMP = 15  # bars from a split's date
UNITS = (100, 1000)  # The factors by which a price may change its unit, as from pence to pounds.


@dataclass
class _Reading:
    """What the evidence says about one listed split."""

    at: int
    ratio: float
    costs: Floats  # of each of TIMES
    jumps: dict[int, int]  # Other bars nearby on which the price moves by the ratio, and which way.
    fitting: list[int]  # Those of TIMES that would leave a believable return.


def settle_splits(histories: Histories, listed: Ints) -> bool:
    """Decide how the source treats splits, then hold each one to its prices. Returns whether they are adjusted."""
    stated = histories.options.prices
    readings = [reading for at in _once_each(histories, listed) if (reading := _read(histories, at))]
    prior = np.array(YAHOO_PRIOR if histories.is_yahoo else OTHER_PRIOR)
    votes = prior + sum(np.minimum(r.costs - r.costs.min(), LARGEST_VOTE) for r in readings if r.fitting)
    # The one of TIMES that the source usually has, or None if that is unclear.
    habit = (1 if stated == "as-traded" else 0) if stated else _winner(votes)
    if habit is not None:
        prior = 2 * DECISIVE * (np.array(TIMES) != habit)
    for reading in readings:
        times = _winner(reading.costs + prior) if habit is None else TIMES[(reading.costs + prior).argmin()]
        if stated == "as-traded":
            times, reading.jumps = 1, {}
        elif habit is not None and _may_be_crash(histories, reading, habit):
            times = habit
        elif times not in reading.fitting and not times == habit == 0:
            move = math.expm1(histories.moves.returns(reading.at)[1])
            cause = f"has a split of {reading.ratio:g} on {{date}}, but its price moves {move:+.0%}"
            say_how = "say how the prices are adjusted, with --read prices=as-traded or prices=split-adjusted"
            histories.refuse(reading.at, f"{cause}: {say_how if times is None and reading.fitting else 'mend the row'}")
            continue
        _apply(histories, reading, times or 0, habit)
    return habit == 0


def _winner(costs: Floats) -> int | None:
    """The one of TIMES that costs decisively less than the others, if there is one."""
    best, second = np.sort(costs)[:2]
    return TIMES[costs.argmin()] if second - best >= DECISIVE else None


def _once_each(histories: Histories, listed: Ints) -> list[int]:
    """Of two equal splits a few days apart, keep the one that the prices show, unless they show both."""
    split, moves = histories.split, histories.moves
    for one, other in pairwise(listed.tolist()):
        if other - one <= NEARBY and abs(split[one] / split[other] - 1) < 0.01 and other in histories.around(one):
            shown = [moves.surprise(at) - moves.surprise(at, split[at]) for at in (one, other)]
            if min(shown) < DECISIVE:
                split[one if shown[1] > shown[0] + DECISIVE else other] = 1
                histories.counts["splits listed twice, counted once"] += 1
    return listed[split[listed] != 1].tolist()


def _read(histories: Histories, at: int) -> _Reading | None:
    """None if the vendor's total return and the prices agree on another ratio, which is recovered later."""
    moves, ratio, paid, step = histories.moves, float(histories.split[at]), histories.dividend[at], histories.step[at]
    # The day's dividend may be as listed, per old share, or wrong. The vendor's step may hold one that is not listed.
    # Each is an amount, with what believing it costs in nats.
    payouts = [(paid, 0.0), *([(paid / ratio, 2.0), (0, DECISIVE)] if paid else [])]
    unlisted = (
        [(histories.close[at] * math.expm1(step - math.log(ratio)), 3.0)] if step > math.log(ratio) and step else []
    )
    options = {times: payouts + unlisted * (times == 1) for times in TIMES}
    costs = np.array([min(moves.surprise(at, ratio**k, cash) + prior for cash, prior in options[k]) for k in TIMES])
    if abs(step) > LARGE_STEP and moves.surprise(at, math.exp(step)) + DECISIVE < costs.min():
        histories.split[at] = 1
        histories.counts["listed splits whose ratio the prices and the adjusted close contradict, replaced"] += 1
        return None
    left = {k: min(abs(move) for cash, _ in options[k] for move in moves.returns(at, ratio**k, cash)) for k in TIMES}
    fitting = [k for k in TIMES if left[k] < max(0.3, 4 * moves.noise(at), _room(k * math.log(ratio)))]

    jumps = _jumps_near(histories, at, ratio)
    if jumps:  # They and the day's own jump add up to the number of times that the split is in the prices.
        shift = sum(jumps.values())
        costs = np.array([costs[TIMES.index(k - shift)] if k - shift in TIMES else costs.max() for k in TIMES])
        fitting = [k + shift for k in fitting]
    elif stepped := [k for k in (1, -1) if _step_for(histories, at, ratio**k) is not None]:
        costs += 2 * DECISIVE * (np.array(TIMES) != stepped[0])
    elif "adj_close" in histories.bars:
        costs += 3 * np.abs(TIMES)
    return _Reading(at, ratio, costs, jumps, fitting)


def _room(size: float) -> float:
    """The log return that may be left on the day of a split of this size. Reverse splits often come on bad days."""
    return max(min(LEFT_OVER * abs(size), 0.4), 0.1 * abs(size))


def _jumps_near(histories: Histories, at: int, ratio: float) -> dict[int, int]:
    """Yahoo often changes scale a few days from a split's date, or for a few days only."""
    moves = histories.moves
    near = [at, *(bar for bar in histories.around(at, FARTHEST_JUMP) if histories.split[bar] == 1)]
    jumps = moves.jumps([bar for bar in near if histories.dividend[bar] < LARGE * histories.close[bar]], ratio)
    on_the_day = jumps.pop(at, 0)
    if sum(jumps.values()) + on_the_day == 0 and on_the_day != 1 and not any(abs(bar - at) > NEARBY for bar in jumps):
        return jumps  # A stretch of bars on the wrong scale.
    jumps = {bar: times for bar, times in jumps.items() if not moves.is_news(bar, ratio**times)}
    # A lone jump needs a reason to be the split's: that the split's own day lacks it, or that it is Yahoo's and large.
    has_reason = abs(math.log(ratio)) > PLAIN if histories.is_yahoo else on_the_day != 1
    return jumps if has_reason or sum(jumps.values()) == 0 else {}


def _step_for(histories: Histories, at: int, ratio: float) -> int | None:
    """The bar, this or a near one, on which the vendor's total return allows for a split."""
    size = math.log(ratio)
    for bar in [at, *histories.around(at)] if histories.has_total_return else ():
        step, paid = histories.step[bar], float(histories.payout(bar, histories.dividend[bar]))
        room = min((LEFT_OVER if bar == at else 0.1 * bool(step)) * abs(size), abs(step - paid))
        may_hold_cash = bar == at and not paid and step * size > 0 and step > size
        if abs(step - paid - size) < room or (
            may_hold_cash and histories.moves.surprise(at, math.exp(step)) < DECISIVE
        ):
            return bar
    return None


def _may_be_crash(histories: Histories, reading: _Reading, habit: int) -> bool:
    """Whether the source's habit would leave a fall on the day of the split, and the volume says that it was real."""
    at, shares = reading.at, reading.ratio**habit
    fall = math.exp(-histories.moves.returns(at, shares)[1])
    # It takes more volume to explain away a fall that fits the split's ratio.
    size = fall if reading.fitting else 1
    return not reading.jumps and fall > 1.3 and histories.moves.is_news(at, size * max(shares, 1))


def _apply(histories: Histories, reading: _Reading, times: int, habit: int | None) -> None:
    """Make the prices show the split exactly once, on its date."""
    at, ratio, counts = reading.at, reading.ratio, histories.counts
    jumps = {bar: k for bar, k in (reading.jumps | {at: times - sum(reading.jumps.values())}).items() if k}
    for bar, k in jumps.items():
        if (stepped := _step_for(histories, bar, ratio**k)) is not None:
            histories.step[stepped] -= k * math.log(ratio)
            histories.slack[stepped] += RATIO_ROUNDING
    if times == -1 and not histories.is_yahoo and habit != 0:
        ratio, jumps = 1 / ratio, {bar: -k for bar, k in jumps.items()}
        counts["splits written upside down, turned over"] += 1
    histories.split[at] = 1
    if habit != 0 and list(jumps.values()) == [1] and at not in jumps:
        (at,) = jumps
        counts["splits moved to the day on which the price jumps"] += 1
    histories.split[at] = ratio
    if jumps != {at: 1}:
        counts["splits that prices were adjusted for, undone"] += 1
        histories.undone.append((at, ratio ** (1 - sum(jumps.values()))))
    # Between two jumps, the prices are off by the split that is still to come, less the jumps that are.
    for start, stop in pairwise([histories.moves.span(at).start, *sorted({*jumps, at})]):
        if power := (stop <= at) - sum(k for bar, k in jumps.items() if bar >= stop):
            histories.rescale(slice(start, stop), ratio**power, is_split=True)


def recover_splits(histories: Histories) -> None:
    """Find the splits that only the vendor's total return tells of."""
    moves, marked = histories.moves, histories.marked
    marked = marked[(np.abs(histories.step[marked]) > LARGE_STEP) & (histories.split[marked] == 1)]
    for at, excess in zip(marked.tolist(), histories.excess(marked).tolist(), strict=True):
        step, paid = histories.step[at], histories.dividend[at]
        simple = [split_in(math.exp(size), histories.slack[at]) for size in (excess, step)]
        ratio = next((ratio for ratio in simple if ratio != 1), math.exp(min(excess if paid else step, 0)))
        if abs(excess) < LARGE_STEP or ratio == 1:
            continue
        fit = min(moves.surprise(at, ratio, paid), moves.surprise(at, math.exp(step)))
        if paid and not fit < DECISIVE < moves.surprise(at, 1, paid):
            continue  # Beside a listed dividend, the prices must call for a split as well.
        histories.step[at] -= math.log(ratio)
        histories.slack[at] += RATIO_ROUNDING
        if moves.surprise(at, math.exp(step)) > moves.surprise(at, 1, paid) + DECISIVE and not moves.is_news(at):
            at = next((bar for bar, k in _jumps_near(histories, at, ratio).items() if k == 1), 0)
        histories.split[at] = ratio if at else 1
        histories.counts[SPLITS_RECOVERED if at else LONE_JUMPS] += 1


def settle_jumps(histories: Histories, lists_splits: bool) -> None:
    """Deal with the large moves that no action explains: changes of unit and, if the source lists none, splits."""
    moves, close = histories.moves, histories.close
    found = far_apart(close[1:], close[:-1], 1 / 1.8, 4.5) + 1
    found = found[~np.isin(found, histories.bounds) & (histories.split[found] == 1)]
    found = found[(np.abs(histories.step[found]) < LARGE_STEP) & (histories.dividend[found] < LARGE * close[found])]
    for unit in UNITS:
        jumps = {
            at: k
            for at, k in moves.jumps(found.tolist(), unit).items()
            if min(map(abs, moves.returns(at, unit**k))) < 0.25
        }
        starts = Counter(moves.span(at).start for at in jumps)
        for at, times in jumps.items():
            if starts[start := moves.span(at).start] > 1 or not moves.is_news(at, CRASH):
                histories.rescale(slice(start, at), float(unit) ** -times, is_split=False)
                histories.counts["changes of unit, such as from pence to pounds, put in the latest unit"] += 1
                found = found[found != at]
    if not lists_splits:
        # Pennies move by whole ratios, and so may anything over a long gap.
        is_soon = np.diff(histories.bars["date"])[found - 1] < np.timedelta64(7, "D")
        _refuse_unlisted(histories, found[(close[found] > 1) & is_soon])


def _refuse_unlisted(histories: Histories, found: Ints) -> None:
    """A crash lands on a whole ratio only by chance, so one fall proves nothing unless the volume follows it."""
    moves, close, likely = histories.moves, histories.close, {}
    for at in found.tolist():
        own, growth = moves.span(at), close[at] / close[at - 1]
        beside = [close[bar] / close[bar - 1] for bar in (at - 1, at + 1) if own.start < bar < own.stop]
        ratio = moves.unlisted_split(at, growth)
        lands_on_ratio = ratio is not None and abs(moves.returns(at, float(ratio))[0]) < 0.03
        if ratio and lands_on_ratio and at + 1 < own.stop and not any(is_undone(growth, other) for other in beside):
            likely[at] = ratio
    in_asset = Counter(moves.span(at).start for at in likely)
    for at, ratio in likely.items():
        before, after = moves.usual_volume(at, -MONTH), moves.usual_volume(at, MONTH)
        # After a split, about `ratio` times as many shares trade for good, with no peak on the day.
        follows = moves.volumes is not None and at + 5 < moves.span(at).stop and moves.volumes[at] < 3 * after
        follows &= ratio > 2.5 and 0.4 * ratio < after / before < 2.5 * ratio and after > 1.5 * before
        is_habit = len(likely) > 2 * len(found) / 3 and (len(likely) > 3 or in_asset[moves.span(at).start] > 1)
        if ratio < 1 or follows or is_habit:
            terms = f"{ratio.numerator}-for-{ratio.denominator}"
            advice = "add the splits or an adjusted close (docs/data.md says what to do if the move is real)"
            histories.refuse(at, f"moves on {{date}} as in a {terms} split, but no split is listed: {advice}")
