"""Characteristics that are missing, and share counts that jump or go quiet."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator

import numpy as np

from nextopen.feeds.quality.findings import Case, Finding, Scope, counted, endings
from nextopen.market.dataset import DAY
from nextopen.market.events import Merger
from nextopen.market.market import Market

OFTEN_MISSING = 0.1
SHARE_JUMP = 1.8  # below a 2-for-1 split, above nearly every merger or issue
LONG_SILENCE = 550  # calendar days: even an annual report would have come


def check_coverage(scope: Scope, names: Iterable[str]) -> Iterator[Finding]:
    market, days = scope.market, scope.sample_days
    assets, starts, stops = market.evenings.T
    spell, sample = np.nonzero((starts[:, None] <= days) & (days < stops[:, None]))
    slots = market.daily.base[assets[spell]] + days[sample]
    sizes = np.maximum(np.bincount(sample, minlength=len(days)), 1)
    for name in names:
        missing = np.bincount(sample, np.isnan(market.characteristics[name][slots]), len(days))
        yearly = {date: share for date, share in scope.yearly(missing / sizes).items() if share >= 0.005}
        if yearly:
            worst = max(yearly, key=yearly.__getitem__)
            cases = [Case(date, "", f"missing for {share:.0%}") for date, share in yearly.items()]
            yield scope.finding(
                "missing_characteristics",
                "warning" if yearly[worst] > OFTEN_MISSING else "note",
                f"{name} missing for {missing.sum() / sizes.sum():.0%} of the universe "
                f"({yearly[worst]:.0%} in {worst.year})",
                f"Agents that use {name} cannot rank or weight those assets, and the rest are seldom a fair sample.",
                cases,
            )


def check_share_counts(scope: Scope) -> Iterator[Finding]:
    market, daily = scope.market, scope.market.daily
    assets, dates, counts = market.characteristics.published("shares")
    days = np.searchsorted(market.dates, dates)
    keep = (daily.first[assets] <= days) & (days < daily.stop[assets])
    assets, dates, counts, days = assets[keep], dates[keep], counts[keep], days[keep]
    slots = daily.base[assets] + days
    same_asset = assets[1:] == assets[:-1]

    # A count dated on a weekend does not yet reflect Monday's split.
    before = np.maximum(slots - (market.dates[days] > dates), daily.bounds[assets])
    unsplit = counts / daily.split_factor[before]
    change = unsplit[1:] / unsplit[:-1]
    jumped = same_asset & ((change > SHARE_JUMP) | (change < 1 / SHARE_JUMP)) & scope.covers(assets[1:], days[1:])
    bought = _days_of_purchases(market) if jumped.any() else {}
    for at in np.flatnonzero(jumped).tolist():
        jumped[at] = not any(days[at] <= day <= days[at + 1] for day in bought.get(assets[at], ()))
    if len(jumps := np.flatnonzero(jumped)):
        yield Finding(
            "share_count_jump",
            "warning",
            counted(len(jumps), "jump in a share count", "jumps in share counts"),
            "No action explains them. A large issue of shares can; otherwise the count is in the wrong unit, or was "
            "restated for a later split, and `cap` is wrong by that factor.",
            len(jumps),
            scope.cases(slots[jumps + 1], lambda at: f"x{change[jumps[at]]:.3g} to {counts[jumps[at] + 1]:,.0f}"),
        )

    until = market.dates[daily.stop[assets] - 1]
    until[:-1][same_asset] = dates[1:][same_asset]
    silence = (until - dates).astype(int)
    gaps = np.flatnonzero(silence > LONG_SILENCE)
    overdue = np.searchsorted(market.dates, dates[gaps] + LONG_SILENCE * DAY).clip(min=scope.first + 1)
    gaps = gaps[scope.covers(assets[gaps], overdue) & (market.dates[overdue.clip(max=scope.last)] <= until[gaps])]
    if len(gaps):
        yield Finding(
            "share_count_gap",
            "warning",
            counted(len(gaps), "long gap in share counts", "long gaps in share counts"),
            f"`cap` rests on an old count meanwhile, and is unknown after {market.rules.characteristic_days} days.",
            len(gaps),
            scope.cases(slots[gaps], lambda at: f"no new count for {silence[gaps[at]]:,} days"),
        )


def _days_of_purchases(market: Market) -> dict[int, list[int]]:
    """The days on which each asset paid for another with its own shares."""
    days = defaultdict(list)
    for day, action in endings(market):
        if isinstance(action, Merger):
            days[action.other].append(day)
    return days
