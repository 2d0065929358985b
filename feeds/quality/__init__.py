"""Checks for data that is well formed, so that a `Market` accepts it, and would still make a replay wrong."""

from __future__ import annotations

from collections.abc import Collection

from nextopen.feeds.quality import fundamentals, gaps, jumps, survivors
from nextopen.feeds.quality.findings import Case, Finding, Scope
from nextopen.feeds.quality.jumps import SuspectBar, suspect_bars
from nextopen.market.market import Market
from nextopen.market.moves import looks_like_split

__all__ = ["Case", "Finding", "SuspectBar", "audit", "caveats", "looks_like_split", "suspect_bars"]

MOST_CASES = 10_000


def audit(market: Market) -> list[Finding]:
    """Every finding about the whole dataset, warnings first."""
    scope = Scope(market, 0, len(market) - 1, held_only=False, most_cases=MOST_CASES)
    findings = [*_check(scope, market.characteristics.names), *gaps.check_terms(scope), *gaps.check_calendar(scope)]
    return sorted(findings, key=lambda finding: finding.severity != "warning")


def caveats(market: Market, first_day: int, last_day: int, characteristics_used: Collection[str] = ()) -> list[Finding]:
    """The warnings that bear on a replay: about those days, the universe and the characteristics that agents read."""
    scope = Scope(market, first_day, last_day, held_only=True, most_cases=3)
    return [finding for finding in _check(scope, characteristics_used) if finding.severity == "warning"]


def _check(scope: Scope, characteristics: Collection[str]) -> list[Finding]:
    known = scope.market.characteristics.names
    names = sorted({*characteristics} & {*known})
    uses_shares = "shares" in known and bool({"cap", "shares"} & {*names})
    if uses_shares and "cap" in names:
        names = [name for name in names if name != "shares"]  # `cap` is missing wherever `shares` is
    return [
        *survivors.check_left_out(scope),
        *survivors.check_survivorship(scope),
        *survivors.check_members(scope),
        *jumps.check_jumps(scope),
        *jumps.check_opens(scope),
        *gaps.check_missing(scope),
        *gaps.check_missing_opens(scope),
        *gaps.check_frozen(scope),
        *gaps.check_days(scope),
        *fundamentals.check_coverage(scope, names),
        *(fundamentals.check_share_counts(scope) if uses_shares else ()),
    ]
