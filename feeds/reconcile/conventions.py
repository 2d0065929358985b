"""How a source without an adjusted close treats dividends. This is decided once, for all of its symbols."""

from __future__ import annotations

import numpy as np

from nextopen.feeds.names import PRICES
from nextopen.feeds.reconcile.histories import REBASED, Histories
from nextopen.feeds.rows import changes
from nextopen.market.dataset import Floats, Ints
from nextopen.market.moves import DECISIVE

MOST_SAMPLES = 100  # assets whose digits are looked at


def dividends_are_in_prices(histories: Histories, paid: Ints, is_rounded: bool) -> bool:
    """Whether the prices were adjusted for the dividends that are listed on the bars `paid`.

    The digits of the prices tell from the first dividend on, so a file that grows is always read the same way. Only if
    they cannot, as when the source `is_rounded` to three decimals or fewer, does it go by the falls on ex-dates.
    """
    bars, moves = histories.bars, histories.moves

    def prices(start: int, stop: int, own: range) -> Floats:
        found = np.concatenate(
            [bars[role][max(start, own.start) : min(stop, own.stop)] for role in PRICES if role in bars]
        )
        return np.unique(found[found > 0])

    starts = np.flatnonzero(changes(histories.assets(paid)))
    ends = list(zip(paid[starts].tolist(), paid[np.roll(starts, -1) - 1].tolist(), strict=True))
    ends = ends[:: 1 + len(ends) // MOST_SAMPLES]  # Each asset's first and last dividend.
    before = [prices(at - 8, at, moves.span(at)) for pair in ends for at in pair]
    since = [prices(at, at + 5, moves.span(at)) for _, at in ends]
    # Traded prices are whole cents, or a fraction of them after a later split. Adjusting for a dividend ends that.
    whole = [_in_whole_cents(some, 60) for some in before if len(some) > 3 and not is_rounded]
    if whole and np.mean(whole) > 0.3:
        return False
    if whole and np.mean([_in_whole_cents(some, 1) for some in since]) > 0.5:
        return True
    # yfinance leaves out `Adj Close` when it adjusts in full, as it does by default.
    presumed = histories.is_yahoo and "adj_close" not in bars
    if is_rounded and not presumed:
        return False
    evidence = 0.0
    for at in paid[np.argsort(bars["date"][paid], kind="stable")][:5000].tolist():
        amounts = {histories.dividend[at], histories.dividend[at] / histories.split[at]}  # It may be per old share.
        evidence += np.clip(max(histories.shown(at, amount) for amount in amounts), -6, 6)
        if abs(evidence) > 5 * DECISIVE:
            break
    if is_rounded and -2 < evidence < DECISIVE:
        advice = "say which with --read prices=adjusted (yfinance's default) or prices=split-adjusted"
        raise bars.origin.error(paid[0], f"the prices may or may not be adjusted for this dividend: {advice}")
    if presumed:  # It takes evidence to overturn that, and more of it if the digits were looked at in vain.
        return evidence < (2 if whole else 1) * DECISIVE
    return evidence < -2 * DECISIVE


def _in_whole_cents(prices: Floats, most_shares: int) -> bool:
    """Whether, to within single precision, some number of shares was nearly always worth a whole number of cents."""
    shares = np.arange(1, most_shares + 1)[:, None]
    worth = shares * prices
    is_whole = np.abs(worth - worth.round(2)) < np.minimum(2e-7 * worth + 1e-6 * shares, 7e-4)
    return bool(is_whole.mean(axis=1).max() > 0.8)


def rebase_dividends(histories: Histories, paid: Ints) -> None:
    """As traded, a regular dividend falls by the ratio of a split. If it does not, it is on another basis.

    Some companies do keep theirs through a split, so the evidence of the whole source is taken together.
    """
    dividend, splits = histories.dividend, np.flatnonzero(histories.split != 1).tolist()
    found = []  # For each split, the logarithms of the dividend's fall and of the ratio, and its bar.
    for previous, at, following in zip([0, *splits], splits, [*splits[1:], len(dividend)], strict=False):
        own = histories.moves.span(at)
        start, middle, stop = np.searchsorted(paid, [max(previous, own.start), at, min(following, own.stop)])
        if start < middle < stop:
            fall = np.median(dividend[paid[start:middle][-3:]]) / np.median(dividend[paid[middle:stop][:3]])
            found.append((np.log(fall), np.log(histories.split[at]), at))
    fall, size, bars = np.array(found).reshape(-1, 3).T
    if size @ size < 1:  # One or two splits of two for one prove nothing.
        return
    # How many times the dividends fall by a split: once as traded, never if restated, and twice if undone needlessly.
    times = fall @ size / (size @ size)
    restated = abs(times) < 0.15 and not histories.undone
    if not restated and not (abs(times - 2) < 0.4 and histories.undone):
        return
    if (size.clip(0) if restated else size) @ size < 3.5:  # A reverse split often comes with a cut.
        advice = "settle it with --read dividends=as-traded or dividends=split-adjusted"
        cause = f"has a split on {{date}}, and its dividend does not follow the price through it: {advice}"
        return histories.refuse(int(bars[np.abs(size).argmax()]), cause)
    before = dividend[paid]
    factors = [(at, histories.split[at]) for at in splits] if restated else [(at, 1 / f) for at, f in histories.undone]
    for at, factor in factors:
        dividend[histories.moves.span(at).start : at] *= factor
    histories.counts[REBASED] += int((dividend[paid] != before).sum())
