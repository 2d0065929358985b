"""Price moves that are more likely faults in the data than news."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from nextopen.feeds.quality.findings import Finding, Scope, Severity, counted
from nextopen.market.dataset import Ints
from nextopen.market.events import Split
from nextopen.market.market import Market
from nextopen.market.moves import PriceMoves, far_apart, is_undone

FALL, RISE = -0.28, 0.39  # smaller moves are not looked at
HUGE = 2.5  # a price multiplied or divided by this in a day is worth a look, whatever its shape
WILD_OPEN = 1.6


class SuspectBar(NamedTuple):
    """One asset's bar that looks wrong."""

    asset: int
    kind: str  # The `kind` of the finding that `data check` would make.
    detail: str


_WORDS = {
    "unrecorded_split": (
        "jump like an unrecorded split",
        "jumps like unrecorded splits",
        "A replay books each as a gain or a loss. If it was a split, add it to `actions`.",
    ),
    "split_not_in_prices": (
        "split that the prices do not show",
        "splits that the prices do not show",
        "A replay books a split only when prices bear it out. Mend its date or ratio. If the prices are adjusted "
        "already, `nextopen data import` undoes that.",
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


def check_jumps(scope: Scope) -> Iterator[Finding]:
    if not scope.is_daily:
        return
    daily = scope.market.daily
    slots = np.union1d(np.flatnonzero((daily.returns < FALL) | (daily.returns > RISE)), _unshown(scope.market))
    found: dict[str, dict[int, str]] = defaultdict(dict)
    for slot in scope.within(slots).tolist():
        if slot - 1 not in found["price_spike"] and (verdict := _explain(scope.market, slot)):
            found[verdict.kind][slot] = verdict.detail
    for kind, (one, several, advice) in _WORDS.items():
        if details := list(found[kind].values()):
            severity: Severity = "note" if kind == "large_move" else "warning"
            cases = scope.cases(np.array(list(found[kind])), details.__getitem__)
            yield Finding(kind, severity, counted(len(details), one, several), advice, len(details), cases)


def suspect_bars(market: Market, day: int, assets: Ints) -> list[SuspectBar]:
    """The bars of one day, among those of some assets, that `data check` would list as a jump or a wild open."""
    daily = market.daily
    if not Scope(market, day, day, held_only=False, most_cases=1).is_daily:
        return []
    assets = assets[(daily.first[assets] < day) & (day < np.minimum(daily.stop, daily.ended)[assets])]
    slots = daily.base[assets] + day
    jumped = (daily.returns[slots] < FALL) | (daily.returns[slots] > RISE) | np.isin(slots, _unshown(market))
    found = [verdict for slot in slots[jumped].tolist() if (verdict := _explain(market, slot))]
    for at in [] if daily.closes_only else _far_apart(daily.open[slots], daily.last[slots]).tolist():
        if not jumped[at]:
            detail = f"open {daily.open[slots[at]]:.6g}, close {daily.last[slots[at]]:.6g}"
            found.append(SuspectBar(int(assets[at]), "wild_open", detail))
    return found


def _unshown(market: Market) -> Ints:
    return np.array([market.daily.base[split.asset] + day for day, split in market.actions.unshown], np.int64)


def _explain(market: Market, slot: int) -> SuspectBar | None:
    """What is wrong with a bar that jumps or does not show its split; None if the move seems real."""
    daily, growth = market.daily, 1 + float(market.daily.returns[slot])
    asset, day = (int(found[0]) for found in daily.locate(np.array([slot])))
    if day == daily.ended[asset]:
        return None  # A merger's terms may be anything.

    def suspect(kind: str, detail: str) -> SuspectBar:
        return SuspectBar(asset, kind, f"{daily.last[slot - 1]:.6g} to {daily.last[slot]:.6g}, {detail}")

    for action in (*(split for when, split in market.actions.unshown if when == day), *market.actions.on.get(day, ())):
        if type(action) is Split and action.asset == asset:
            return suspect("split_not_in_prices", f"a split of {action.ratio} and a return of {growth - 1:+.0%}")
    if day + 1 < daily.stop[asset] and is_undone(growth, 1 + daily.returns[slot + 1]):
        return suspect("price_spike", f"then {daily.last[slot + 1]:.6g}")
    moves = PriceMoves(
        None if daily.closes_only else daily.open, daily.last, daily.volume, daily.bounds[asset : asset + 2].tolist()
    )
    if ratio := moves.unlisted_split(slot, growth):
        return suspect("unrecorded_split", f"like a {ratio.numerator}-for-{ratio.denominator} split")
    return None if 1 / HUGE < growth < HUGE else suspect("large_move", f"a return of {growth - 1:+.0%}")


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
    return far_apart(opens, closes, 1 / WILD_OPEN, WILD_OPEN)
