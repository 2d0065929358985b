"""Holding dividends to the prices and to the vendor's total return, so that each is paid once and in the right unit."""

from __future__ import annotations

import math
from collections import defaultdict

import numpy as np

from nextopen.feeds.reconcile.histories import (
    DIVIDENDS_RECOVERED,
    IN_HUNDREDTHS,
    LARGE,
    LONE_JUMPS,
    REBASED,
    SPLITS_RECOVERED,
    Histories,
)
from nextopen.feeds.reconcile.implied import NOISE
from nextopen.market.dataset import DAY, Floats, Ints
from nextopen.market.moves import DECISIVE, NEARBY

TOLERANCE = 0.005  # of total return: a disagreement below this is not worth a refusal
NOTABLE = 0.03  # of the price: a smaller dividend is lost in a day's ordinary move
SHOWN = 1 / 3  # A price that falls by this share of a dividend shows it.
YEAR = 260  # bars
OVERRULED = "days on which {} disagrees with the prices and the listed actions, passed over"


def settle_absurd(histories: Histories, paid: Ints) -> None:
    """A dividend above the share's whole worth would hide what else happened that day.

    It is in hundredths or, beside prices that are adjusted for that day's split, it may be for each old share.
    """
    worth = np.maximum(histories.close[paid - 1] / np.minimum(histories.split[paid], 1), histories.close[paid])
    for at in paid[histories.dividend[paid] > worth].tolist():
        cash, ratio, surprise = histories.dividend[at], histories.split[at], histories.moves.surprise
        is_per_old_share = ratio > 1 and surprise(at, 1, cash / ratio) + DECISIVE < surprise(at, 1, cash / 100)
        histories.dividend[at] /= ratio if is_per_old_share else 100
        histories.counts[REBASED if is_per_old_share else IN_HUNDREDTHS] += 1


def settle_timing(histories: Histories) -> None:
    """Two opposite steps close together are one action on two dates, or a misprint in one of the two closes."""
    excess = histories.excess(histories.marked)
    at, excess = histories.marked[excess != 0], excess[excess != 0]
    cancel = np.abs(excess[1:] + excess[:-1]) < 0.25 * np.abs(excess[1:]) + histories.slack[at[1:]]
    cancel &= (np.diff(at) <= NEARBY) & (np.diff(histories.assets(at)) == 0) & (excess[1:] * excess[:-1] < 0)
    dividend, step, done = histories.dividend, histories.step, -1
    for place in np.flatnonzero(cancel).tolist():
        if place <= done:
            continue
        (first, second), done = at[place : place + 2].tolist(), place + 1
        listed, other = (first, second) if excess[place] < 0 else (second, first)
        if dividend[listed] and not dividend[other] and abs(step[listed]) <= histories.slack[listed]:
            if histories.shown(other, dividend[listed]) > histories.shown(listed, dividend[listed]) + 2:
                _move(histories, listed, other)
            else:
                step[listed], step[other] = histories.payout(listed, dividend[listed]), 0
            continue
        if abs(excess[place] + excess[place + 1]) > histories.slack[second] + 0.03 * abs(excess[place]):
            continue
        size, returns = excess[place], histories.moves.returns(first, histories.split[first], dividend[first])
        if abs(size) > 0.05 and abs(returns[1] + size) < abs(returns[1]):
            histories.rescale(slice(first, second), math.exp(size), is_split=False)
            histories.counts["misprinted closes, mended from {}"] += second - first
        step[[first, second]] -= excess[place : place + 2]


def _move(histories: Histories, listed: int, to: int) -> None:
    histories.dividend[to], histories.dividend[listed] = histories.dividend[listed], 0
    histories.counts["dividends moved to the day on which the price falls"] += 1


def settle_dividends(histories: Histories, lists_actions: bool) -> None:
    """Check the listed dividends, unless the user vouches for them, and recover those that are not listed."""
    marked, dividend, is_checked = histories.marked, histories.dividend, not histories.options.dividends
    listed = marked[(dividend[marked] > 0) & is_checked]
    _settle_amounts(histories, listed)
    _settle_split_days(histories, listed[histories.split[listed] != 1])
    unlisted = marked[(dividend[marked] == 0) & (histories.step[marked] != 0)]
    recovered = _recover(histories, unlisted, marked[dividend[marked] > 0], lists_actions)
    _check_large(histories, np.append(listed, recovered), set(recovered.tolist()))
    _drop_repeats(histories, listed[dividend[listed] > 0])
    _check_tiny(histories, listed[dividend[listed] > 0])


def _implied(histories: Histories, at: Ints, step: Floats) -> Floats:
    """The dividend behind each step: the figure that Yahoo's formula gives, unless that would change the return."""
    after = histories.close[at]
    reinvested, deducted = after * np.expm1(step), -histories.close[at - 1] / histories.split[at] * np.expm1(-step)
    digits = 10.0 ** np.ceil(-np.log10(after * 5e-6))  # The digits beyond these differ with every download.
    return (np.where(np.abs(deducted - reinvested) < 3e-4 * after, deducted, reinvested) * digits).round() / digits


def _settle_amounts(histories: Histories, listed: Ints) -> None:
    """Where the vendor's step gives another amount, the prices decide. Dividends that are off alike count together."""
    paid, step, slack = histories.dividend, histories.step[listed], histories.slack[listed]
    differs = histories.excess(listed) != 0
    histories.counts[OVERRULED] += int((step < -slack).sum())
    disputed = listed[differs & (step > slack)]  # Without a step, the close is adjusted for splits only.
    agreed, alike = listed[~differs & (step > slack)], defaultdict(list)
    amounts = _implied(histories, disputed, histories.step[disputed])
    for at, implied in zip(disputed.tolist(), amounts.tolist(), strict=True):
        own, ratio = histories.moves.span(at), histories.split[at]
        later = histories.split[at + 1 : own.stop].prod()
        # Another basis would put all the dividends since the last split off, and not this one alone.
        previous = agreed[: np.searchsorted(agreed, at)][-1:].sum()
        is_alone = previous > own.start and (histories.split[previous : at + 1] == 1).all()
        bases = [] if is_alone else [later, 1 / later, ratio, 1 / ratio, later * ratio]
        factor = min([*bases, 0.01, 100], key=lambda factor: abs(paid[at] * factor - implied))
        fits = abs(paid[at] * factor - implied) <= histories.slack[at] * histories.close[at] + 0.03 * implied
        size = round(5 * math.log(max(implied, 1e-12) / paid[at]))
        # Alike are one asset's dividends that are off by the same factor, to within about a fifth.
        key = (fits and factor in bases, own.start, size, paid[at] > LARGE * histories.close[at])
        alike[key].append((at, paid[at], round(paid[at] * factor, 8) if fits and factor != 1 else implied))
    for (is_basis, *_), group in alike.items():
        _choose_amounts(histories, group, is_basis)


def _choose_amounts(histories: Histories, group: list[tuple[int, float, float]], is_basis: bool) -> None:
    """`group` has each dividend's bar, listed amount and implied amount."""
    bars, listed, implied = map(list, zip(*group, strict=True))
    evidence, left = [], []  # For each of the two: its nats, and the return that it leaves at the opens and the closes.
    for amounts in listed, implied:
        evidence.append(sum(map(histories.shown, bars, amounts)))
        left.append(np.abs(np.sum(list(map(histories.moves.returns, bars, histories.split[bars], amounts)), axis=0)))
    if is_basis and evidence[1] > evidence[0] - DECISIVE:
        histories.dividend[bars] = implied
        histories.counts[REBASED] += len(bars)
    # Prices often fall by less than a true dividend, so both the opens and the closes must favour the other amount.
    elif evidence[1] > evidence[0] + DECISIVE and (left[1] < left[0]).all():
        histories.dividend[bars] = implied
        histories.counts["dividends set to what {} and the prices show"] += len(bars)
    elif max(evidence) < -DECISIVE - 1 and histories.share_shown(bars[0], listed[0]) < SHOWN:
        cause = f"has a dividend of {listed[0]:g} on {{date}}, but the adjusted close implies {implied[0]:.4g}"
        histories.refuse(bars[0], f"{cause}, and the price falls by neither: mend the row")
    else:
        histories.counts[OVERRULED] += len(bars)


def _settle_split_days(histories: Histories, bars: Ints) -> None:
    """A dividend on the day of a split may be given for each old share, and a vendor's adjusted close then errs too."""
    for at in bars.tolist():
        paid, ratio = histories.dividend[at], histories.split[at]
        if histories.shown(at, paid / ratio) - histories.shown(at, paid) > 3:
            if ratio > 1 or histories.moves.surprise(at, ratio, paid / ratio) < 1.5:
                histories.dividend[at] = round(paid / ratio, 8)
                histories.counts[REBASED] += 1
            elif paid > LARGE * histories.close[at]:
                cause = f"has a split of {ratio:g} and a dividend of {paid:g} on {{date}}, but its price falls by more"
                histories.refuse(at, f"{cause}: give the dividend for each new share")


def _recover(histories: Histories, at: Ints, listed: Ints, lists_actions: bool) -> Ints:
    """Pay the dividends that only the vendor's total return tells of, and return their bars."""
    step = histories.step[at]
    step[(histories.split[at] != 1) & (np.abs(step) <= histories.slack[at])] = 0
    for bar in at[impossible := step < -TOLERANCE - histories.slack[at]].tolist():
        # No dividend is negative, so this is a payout with a consolidation that outweighs it, or else a slip.
        ratio, moves = math.exp(histories.step[bar]), histories.moves
        if lists_actions or histories.split[bar] != 1:
            histories.counts[OVERRULED] += 1
        elif "adj_close" not in histories.bars or moves.surprise(bar, ratio) < moves.surprise(bar):
            histories.split[bar] = ratio
            histories.counts[SPLITS_RECOVERED] += 1
        else:
            cause = f"has an adjusted close that moves {ratio - 1:.1%} against the close on {{date}}, as no action can"
            histories.refuse(bar, f"{cause}: mend the row")
    at, step = at[~impossible], step[~impossible]
    assets = histories.assets(at)
    # Beside listed dividends, a small step is more likely noise than one more dividend.
    earlier = np.searchsorted(listed, at) > np.searchsorted(listed, histories.bounds[assets])
    least = np.where(earlier | ("dividend" in histories.bars), 1e-3, 3 * NOISE)
    for asset in np.unique(assets[step < 0]).tolist():
        # Noise goes both ways, so pay only what takes the vendor's level to a new high.
        own = slice(*np.searchsorted(assets, [asset, asset + 1]))
        least[own] *= 1 + np.logical_or.accumulate(step[own] < 0)
        step[own] = np.diff(np.maximum.accumulate(np.append(0, step[own].cumsum())))
    at, step = at[step > least], step[step > least]
    histories.dividend[at] = _implied(histories, at, step)
    histories.counts[DIVIDENDS_RECOVERED] += len(at)
    return at


def _check_large(histories: Histories, bars: Ints, recovered: set[int]) -> None:
    """A large dividend by which the price does not fall is dated wrongly, in another unit, or beyond mending."""
    dividend, in_hundredths = histories.dividend, set()
    yields = dividend[bars] * histories.split[bars] / histories.close[bars - 1]
    notable = zip(yields[yields > NOTABLE].tolist(), bars[yields > NOTABLE].tolist(), strict=True)
    for size, at in sorted(notable, reverse=True):  # The largest tell most surely which unit an asset's are in.
        paid, asset = dividend[at], histories.moves.span(at).start
        if histories.share_shown(at, paid) > SHOWN or (histories.shown(at, paid) > -3 and asset not in in_hundredths):
            continue
        near = [bar for bar in histories.around(at, 5) if not dividend[bar] and not histories.moves.is_news(bar)]
        near = [bar for bar in near if histories.share_shown(bar, paid) > SHOWN]
        best = max(near, key=lambda bar: histories.shown(bar, paid), default=0)
        gain = histories.shown(best, paid) - histories.shown(at, paid) if best else 0
        if gain > 2 * DECISIVE and histories.share_shown(best, paid) > 0.5:
            _move(histories, at, best)
        elif size < LARGE and asset not in in_hundredths:
            continue
        elif at in recovered:
            dividend[at] = 0
            histories.counts[DIVIDENDS_RECOVERED] -= 1
            histories.counts[LONE_JUMPS] += 1
        elif (size < LARGE or not near) and _may_be_hundredths(histories, at):
            dividend[at] = round(paid / 100, 8)
            in_hundredths.add(asset)
            histories.counts[IN_HUNDREDTHS] += 1
        else:
            cause = (
                f"has a dividend of {paid:g} on {{date}}, {size:.0%} of its price, but the price does not fall by it"
            )
            histories.refuse(at, f"{cause}: mend its date or amount, or list the split that came with it")


def _may_be_hundredths(histories: Histories, at: int) -> bool:
    """Whether a hundredth of a dividend would be believable, and the vendor's total return tells no third story."""
    paid, step, own = histories.dividend[at], histories.step[at], histories.moves.span(at)
    if paid > 10 * histories.close[at] or (abs(step) > 0.05 and histories.excess(np.array([at]))[0]):
        return False
    start, stop = max(at - YEAR, own.start), min(at + YEAR, own.stop)
    others = np.delete(histories.dividend[start:stop], at - start)
    sizes = np.log(others[others > 0] / paid)
    # Yahoo is known to do this. Elsewhere, the asset's other dividends must be like it in one unit or the other.
    return histories.is_yahoo or bool((np.minimum(np.abs(sizes), np.abs(sizes + np.log(100))) < 1).any())


def _drop_repeats(histories: Histories, listed: Ints) -> None:
    """Unless an asset pays weekly or daily, two like dividends within a week or so are one that is listed twice."""
    dividend, dates = histories.dividend, histories.bars["date"]
    apart = np.where(np.diff(histories.assets(listed)) == 0, np.diff(dates[listed]) / DAY, np.inf)
    alone = (apart <= 10) & (np.append(np.inf, apart[:-1]) > 20) & (np.append(apart[1:], np.inf) > 20)
    for place in np.flatnonzero(alone).tolist():
        first, second = listed[place : place + 2].tolist()
        gap = abs(dividend[first] / dividend[second] - 1)
        # A file must begin early enough to show that the first of two weekly dividends has none before it.
        begins = histories.moves.span(first).start
        if gap > (0.12 if second - first <= 3 else 0.005) or (second - first > 3 and first - begins <= second - first):
            continue
        shown = [histories.shown(at, dividend[at]) + 3 * (histories.step[at] > 0) for at in (first, second)]
        if min(histories.shown(at, dividend[at]) for at in (first, second)) < 3:
            dividend[first if shown[1] > shown[0] + 2 else second] = 0
            histories.counts["dividends listed twice, paid once"] += 1


def _check_tiny(histories: Histories, listed: Ints) -> None:
    """Refuse dividends that are a hundred times too small, as when pounds are given for pence."""
    tiny = listed[(histories.dividend[listed] < 8e-4 * histories.close[listed]) & histories.is_yahoo]
    for own in np.split(tiny, np.flatnonzero(np.diff(histories.assets(tiny))) + 1):
        bars = own[:40].tolist()
        if sum(histories.shown(at, 100 * histories.dividend[at]) for at in bars) > DECISIVE + 1:
            cause = f"has a dividend of {histories.dividend[bars[0]]:g} on {{date}}, and {len(bars) - 1} more like it"
            histories.refuse(bars[0], f"{cause}, but its price falls by a hundred times that: give them in its unit")
