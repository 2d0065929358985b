"""Whether the data holds the companies that were there at the time, or only those that lasted."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from nextopen.feeds.quality.findings import Case, Finding, Scope, count_open, counted

WELL_COVERED = 0.98
FEW_ENDINGS = 0.01  # a year; in real markets, several in a hundred companies are bought or fail
ENOUGH_YEARS = 100  # company-years, below which no ending is no surprise
MOST_NAMED = 20  # symbols, in a phrase that every run repeats
FAILED = 0.2  # it ended at less than this share of its value a year before


def check_left_out(scope: Scope) -> Iterator[Finding]:
    if left_out := scope.market.about.left_out:
        symbols = ", ".join(list(left_out)[:MOST_NAMED]) + (", ..." if len(left_out) > MOST_NAMED else "")
        phrase = f"{counted(len(left_out), 'symbol')} left out for faults in the data ({symbols})"
        advice = "No agent can hold them, and they are seldom a fair sample. Mend their files and import again."
        cases = [Case(scope.market.dates[0].item(), symbol, reason) for symbol, reason in left_out.items()]
        yield scope.finding("left_out", "warning", phrase, advice, cases)


def check_members(scope: Scope) -> Iterator[Finding]:
    market, members = scope.market, scope.market.dataset.members
    if members is None or market.rules.universe == "all":
        return
    ends = np.where(np.isnat(members.end), np.datetime64("9999-12-31"), members.end)
    # A day's members were the universe of the evening before.
    days = scope.sample_days
    in_index = count_open(members.start, ends, market.dates[days])
    priced = np.minimum(scope.universe_sizes(np.maximum(days - 1, 0)), in_index)
    have, of = scope.yearly(priced), {date: size for date, size in scope.yearly(in_index).items() if size}
    if (worst := min((have[date] / of[date] for date in of), default=1)) < 1:
        cases = [Case(date, "", f"{have[date]:.0f} of {of[date]:.0f} members have prices") for date in of]
        yield scope.finding(
            "member_coverage",
            "warning" if worst < WELL_COVERED else "note",
            f"prices for only {worst:.{0 if worst < WELL_COVERED else 1}%} of index members in the worst year",
            "Members without prices are mostly those that failed or were bought, so results are biased upwards.",
            cases,
        )
    if scope.held_only:
        return
    rows = np.flatnonzero((members.start <= market.dates[-1]) & (ends > market.dates[0]) & (ends > members.start))
    rows = rows[np.argsort(members.start[rows], kind="stable")]
    starts, stops = (np.searchsorted(market.dates, dates[rows]).tolist() for dates in (members.start, ends))
    candidates = market.assets.candidates(members.symbol, members.id, rows)
    cases = [
        Case(members.start[row].item(), members.symbol[row], f"in the index until {members.end[row].item() or 'now'}")
        for row, listings, start, stop in zip(rows.tolist(), candidates, starts, stops, strict=True)
        if not any(listing.start < stop and start < listing.stop for listing in listings)
    ]
    if cases:
        phrase = counted(len(cases), "index spell with no prices", "index spells with no prices")
        advice = "No agent can hold these members. Check how the symbols are spelled, or add their bars."
        yield scope.finding("members_without_data", "warning", phrase, advice, cases)


def check_survivorship(scope: Scope) -> Iterator[Finding]:
    market, daily = scope.market, scope.market.daily
    if "french" in market.about.source.lower() or len(market) < 2:
        return  # portfolios do not fail
    days_a_year = (len(market) - 1) / (market.epoch_days[-1] - market.epoch_days[0]) * 365.25
    lives = daily.stop.clip(scope.first, scope.last + 1) - daily.first.clip(scope.first, scope.last + 1)
    years = lives.sum() / days_a_year
    ended = np.flatnonzero((scope.first < daily.ended) & (daily.ended <= scope.last))
    suspect = years >= ENOUGH_YEARS and len(ended) < FEW_ENDINGS * years and not market.about.synthetic
    if scope.held_only and not suspect:
        return
    failed = sum(
        np.nanprod(1 + daily.returns[max(end - round(days_a_year), begin) : end]) < FAILED
        for begin, end in zip(daily.bounds[ended].tolist(), daily.bounds[ended + 1].tolist(), strict=True)
    )
    facts = f"{len(ended):,} of {np.count_nonzero(lives):,} assets ever end, {failed:,} in failure"
    advice = (
        f"That is {len(ended) / years:.1%} a year. Among listed companies several in a hundred are bought or fail each "
        "year."
    ) + " So this data was probably chosen with hindsight, which flatters every long strategy." * bool(suspect)
    phrase = f"likely survivorship bias ({facts})" if suspect else facts
    yield Finding("survivorship", "warning" if suspect else "note", phrase, advice, len(ended))
