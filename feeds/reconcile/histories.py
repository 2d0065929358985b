"""The state that the reconciler works on."""

from __future__ import annotations

from collections import Counter

import numpy as np

from nextopen.feeds.faults import Faults
from nextopen.feeds.names import BESIDE_CLOSE
from nextopen.feeds.options import Options
from nextopen.feeds.rows import Rows, changes
from nextopen.market.dataset import DAY, Floats, Ints
from nextopen.market.moves import NEARBY, PriceMoves

LARGE = 0.1  # of the price: a dividend that cannot go unnoticed
# What `Histories.counts` counts in more than one place. In any such phrase, {} stands for the vendor's total return.
SPLITS_RECOVERED, DIVIDENDS_RECOVERED = "splits recovered from {}", "dividends recovered from {}"
LONE_JUMPS = "jumps of {} alone, passed over"
REBASED = "dividends put on the basis of the shares of their day"
IN_HUNDREDTHS = "dividends a hundred times too large, as when pence are given for pounds, put right"


class Histories:
    """One source's bars, sorted by asset and date, with what is believed to have happened on each bar.

    `split` and `dividend` start as listed and end as booked. `step` is the logarithm of the extra shares' worth that
    the vendor's total return gives a holder, to within `slack`. The part that a split explains is taken out of it.
    """

    def __init__(self, bars: Rows, options: Options, faults: Faults) -> None:
        self.bars, self.options, self.faults = bars, options, faults
        self.bounds = np.append(np.flatnonzero(changes(bars.holder.codes)), len(bars))
        self.close: Floats = bars["close"]
        # A monthly bar opens long before most of its actions, so only its close can show them.
        is_monthly = np.abs(np.diff(bars["date"][:50])).min(initial=99 * DAY) > 20 * DAY
        opens = None if is_monthly else bars.columns.get("open")
        self.moves = PriceMoves(opens, self.close, bars.columns.get("volume"), self.bounds.tolist())
        self.split = np.ones(len(bars))
        self.dividend, self.step, self.slack = (np.zeros(len(bars)) for _ in range(3))
        self.marked: Ints = np.empty(0, np.intp)  # The bars on which a dividend is listed or the vendor has a step.
        self.undone: list[tuple[int, float]] = []  # The splits that prices were adjusted for, each with its bar.
        # Only yfinance calls its column `Stock Splits`.
        self.is_yahoo = bars.headers.get("split") == "stocksplits"
        self.has_total_return = bool({"adj_close", "prev_close", "return"} & set(bars.columns))
        self.counts: Counter[str] = Counter()  # What was changed, for the notes.

    def assets(self, at: Ints) -> Ints:
        return np.searchsorted(self.bounds, at, "right") - 1

    def around(self, at: int, bars: int = NEARBY) -> list[int]:
        """The asset's other bars near this one, nearest first. Slow bars count as near only within as many weekdays."""
        own, dates = self.moves.span(at), self.bars["date"]
        near = np.arange(max(at - bars, own.start + 1), min(at + bars + 1, own.stop))
        near = near[(np.abs(dates[near] - dates[at]) <= 2 * bars * DAY) | (np.abs(near - at) == 1)]
        return sorted(near.tolist(), key=lambda bar: abs(bar - at))[1:]

    def payout(self, at: Ints | int, cash: Floats | float) -> Floats:
        """The step that a dividend would make."""
        return np.log1p(cash / self.close[at])

    def excess(self, at: Ints) -> Floats:
        """The part of each step that the listed dividend does not explain.

        Vendors either reinvest a dividend at the day's close, as CRSP does, or take it off the last one, as Yahoo does.
        """
        cash, step = self.dividend[at], self.step[at]
        reinvested = self.payout(at, cash)
        deducted = -np.log1p(-cash * self.split[at] / self.close[at - 1])
        excess = step - step.clip(np.fmin(reinvested, deducted), np.fmax(reinvested, deducted))
        return np.where(np.abs(excess) > self.slack[at] + 0.02 * reinvested, excess, 0)

    def shown(self, at: int, cash: float) -> float:
        """The evidence, in nats, that the price fell by a dividend on this bar rather than by nothing."""
        return self.moves.surprise(at, self.split[at]) - self.moves.surprise(at, self.split[at], cash)

    def share_shown(self, at: int, cash: float) -> float:
        """How much of a dividend the price fell by, at the open or at the close, whichever is more."""
        return -min(self.moves.returns(at, self.split[at])) / float(self.payout(at, cash))

    def rescale(self, bars: slice, factor: float, is_split: bool) -> None:
        """Put some bars in other shares or, if only their closes are known to be off, in another unit."""
        self.close[bars] *= factor
        for role in self.bars.present(BESIDE_CLOSE):
            prices = self.bars[role][bars]
            prices[is_split | (np.log(self.close[bars] / prices) / np.log(factor) > 0.5)] *= factor
        if is_split and "volume" in self.bars:
            self.bars["volume"][bars] /= factor
        if not self.options.dividends:
            self.dividend[bars] *= factor

    def refuse(self, at: int, cause: str) -> None:
        self.faults.add(self.bars, at, f"{self.bars.holder[at]} {cause.format(date=self.bars['date'][at])}")
