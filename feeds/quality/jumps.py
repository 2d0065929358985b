"""Price moves that are more likely faults in the data than news."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from nextopen.feeds.quality.findings import Finding, Scope, Severity, counted
from nextopen.market.dataset import Ints
from nextopen.market.events import Split
from nextopen.market.market import Market

# Smaller splits, such as 5-for-4, cannot be told from a bad day.
_FORWARD = [Fraction(3, 2), Fraction(5, 2), *map(Fraction, (2, 3, 4, 5, 6, 7, 8, 10, 12, 15, 20, 25, 30, 40, 50, 100))]
SPLITS = {ratio: math.log(ratio) for ratio in (*_FORWARD, *(1 / ratio for ratio in _FORWARD if ratio.denominator == 1))}
FALL, RISE = -0.28, 0.39  # smaller moves are not looked at
HUGE = 2.5  # a price multiplied or divided by this in a day is worth a look, whatever its shape
WILD_OPEN = 1.6
NEWS_VOLUME = 4  # times the usual value traded: news brings far more, a split about the same


class SuspectBar(NamedTuple):
    """One asset's bar that looks wrong."""

    asset: int
    kind: str  # The `kind` of the finding that `data check` would make.
    detail: str


def looks_like_split(price_ratio: float) -> Fraction | None:
    """The split, in new shares for each old one, that would explain a price moving by this factor; None if none."""
    if not 0 < price_ratio < math.inf:
        return None
    move = math.log(price_ratio)
    nearest = min(SPLITS, key=lambda ratio: abs(move + SPLITS[ratio]))
    # Real falls of a third are common, so a 3-for-2 must fit more closely.
    return nearest if abs(move + SPLITS[nearest]) <= (0.03 if nearest == Fraction(3, 2) else 0.06) else None


def check_jumps(scope: Scope) -> Iterator[Finding]:
    if not scope.is_daily:
        return
    daily = scope.market.daily
    suspect = (daily.returns < FALL) | (daily.returns > RISE)
    suspect[_small_splits_ignored(scope)] = True
    slots = np.flatnonzero(suspect)
    assets, days = daily.locate(slots)
    keep = scope.covers(assets, days) & (days != daily.ended[assets])  # a merger's terms may be anything
    found: dict[str, dict[int, str]] = defaultdict(dict)
    for slot, asset, day in zip(slots[keep].tolist(), assets[keep].tolist(), days[keep].tolist(), strict=True):
        if slot - 1 not in found["price_spike"] and (verdict := _explain(scope, slot, asset, day)):
            kind, detail = verdict
            found[kind][slot] = f"{daily.last[slot - 1]:.6g} to {daily.last[slot]:.6g}, {detail}"
    for kind, (one, several, advice) in _WORDS.items():
        if details := list(found[kind].values()):
            severity: Severity = "note" if kind == "large_move" else "warning"
            cases = scope.cases(np.array(list(found[kind])), details.__getitem__)
            yield Finding(kind, severity, counted(len(details), one, several), advice, len(details), cases)


_WORDS = {
    "unrecorded_split": (
        "jump like an unrecorded split",
        "jumps like unrecorded splits",
        "A replay books each as a gain or a loss. If it was a split, add it to `actions`.",
    ),
    "split_not_in_prices": (
        "split that the prices do not show, booked as a false gain or loss",
        "splits that the prices do not show, booked as false gains or losses",
        "Mend the split's date or ratio. If the prices are adjusted already, `nextopen data import` undoes that.",
    ),
    "price_spike": (
        "close that jumps and returns the next day",
        "closes that jump and return the next day",
        "Probably bad prints. They distort volatility, drawdowns and signals: correct or delete those bars.",
    ),
    "large_move": (
        "very large one-day move",
        "very large one-day moves",
        "These may be real. Otherwise look for a missing spin-off, or a symbol that passed to another company.",
    ),
}


def suspect_bars(market: Market, day: int, assets: Ints) -> list[SuspectBar]:
    """The bars of one day, among those of some assets, that `data check` would list as a jump or a wild open."""
    scope, daily = Scope(market, day, day, held_only=False, most_cases=1), market.daily
    if not scope.is_daily:
        return []
    assets = assets[(daily.first[assets] < day) & (day < np.minimum(daily.stop, daily.ended)[assets])]
    slots, found = daily.base[assets] + day, []
    jumped = (
        (daily.returns[slots] < FALL) | (daily.returns[slots] > RISE) | np.isin(slots, _small_splits_ignored(scope))
    )
    for asset, slot in zip(assets[jumped].tolist(), slots[jumped].tolist(), strict=True):
        if verdict := _explain(scope, slot, asset, day):
            detail = f"{daily.last[slot - 1]:.6g} to {daily.last[slot]:.6g}, {verdict[1]}"
            found.append(SuspectBar(asset, verdict[0], detail))
    for at in [] if daily.closes_only else _far_apart(daily.open[slots], daily.last[slots]).tolist():
        if not jumped[at]:
            detail = f"open {daily.open[slots[at]]:.6g}, close {daily.last[slots[at]]:.6g}"
            found.append(SuspectBar(int(assets[at]), "wild_open", detail))
    return found


def _small_splits_ignored(scope: Scope) -> list[int]:
    """The slots of splits such as 5-for-4 on which the price stayed where it was."""
    market, daily, slots = scope.market, scope.market.daily, []
    for asset, splits in market.actions.splits.items():
        for date, ratio in splits:
            slot = daily.base[asset] + max(bisect_left(market.epoch_days, date), daily.first[asset])
            if abs(ratio - 1) > 0.15 and abs((1 + daily.returns[slot]) / ratio - 1) < 0.05:
                slots.append(slot)
    return slots


def _explain(scope: Scope, slot: int, asset: int, day: int) -> tuple[str, str] | None:
    daily = scope.market.daily
    growth = 1 + float(daily.returns[slot])
    for action in scope.market.actions.on.get(day, ()):
        if isinstance(action, Split) and action.asset == asset:
            return "split_not_in_prices", f"a return of {growth - 1:+.0%} after the split of {action.ratio}"
    next_growth = 1 + daily.returns[slot + 1] if day + 1 < daily.stop[asset] else math.nan
    if abs(growth * next_growth - 1) < (0.03 if 0.6 < growth < 1 / 0.6 else 0.1):
        return "price_spike", f"then {daily.last[slot + 1]:.6g}"
    # A split is all there at the open, and the rest of its day is ordinary.
    intraday = 1.0 if daily.closes_only or math.isnan(daily.open[slot]) else daily.last[slot] / daily.open[slot]
    ratio = looks_like_split(growth / intraday) if 0.85 < intraday < 1.15 else None
    if ratio and not _was_news(scope, slot, asset, ratio):
        return "unrecorded_split", f"like a {ratio.numerator}-for-{ratio.denominator} split"
    return None if 1 / HUGE < growth < HUGE else ("large_move", f"a return of {growth - 1:+.0%}")


def _was_news(scope: Scope, slot: int, asset: int, ratio: Fraction) -> bool:
    daily = scope.market.daily
    volumes = daily.volume[max(slot - 20, daily.bounds[asset]) : slot + 1]
    before = np.sort(volumes[:-1][volumes[:-1] > 0])
    return len(before) > 0 and volumes[-1] > NEWS_VOLUME * max(float(ratio), 1.0) * before[len(before) // 2]


def check_opens(scope: Scope) -> Iterator[Finding]:
    """Opens far from both closes around them. Every fill is at an open."""
    daily = scope.market.daily
    if daily.closes_only or not scope.is_daily:
        return
    slots = scope.within(_far_apart(daily.open, daily.last))
    slots = slots[(daily.returns[slots] > FALL) & (daily.returns[slots] < RISE)]
    if len(slots):
        yield Finding(
            "wild_open",
            "warning",
            counted(len(slots), "open far from both closes", "opens far from both closes"),
            "Trades fill at these prices. Correct them, or empty the cells so that the trades wait a day.",
            len(slots),
            scope.cases(slots, lambda at: f"open {daily.open[slots[at]]:.6g}, close {daily.last[slots[at]]:.6g}"),
        )


def _far_apart(opens: np.ndarray, closes: np.ndarray) -> Ints:
    found, step = (
        [np.empty(0, np.int64)],
        2**15,
    )  # in pieces that stay in the processor's cache: this runs in every replay
    with np.errstate(divide="ignore", invalid="ignore"):
        for begin in range(0, len(opens), step):
            ratio = opens[begin : begin + step] / closes[begin : begin + step]
            found.append(begin + np.flatnonzero((ratio > WILD_OPEN) | (ratio < 1 / WILD_OPEN)))
    return np.concatenate(found)
