"""A listed split is booked on the day that the prices show it, and not at all if they never do.

Each day is judged from its own bar and earlier ones, so later data changes nothing that was booked.
"""

from __future__ import annotations

import math
from collections import defaultdict
from fractions import Fraction

import numpy as np

from nextopen.market.dataset import BarTable, Ints
from nextopen.market.events import Action, Dividend, Rename, Split
from nextopen.market.identity import Identity
from nextopen.market.moves import CRASH, DECISIVE, HISTORY, LEFT_OVER, NEARBY, PLAIN, PriceMoves


def hold_to_prices(
    listed: list[tuple[int, Split]], on: dict[int, list[Action]], bars: BarTable, identity: Identity
) -> list[tuple[int, Split]]:
    """Move or remove, in `on`, the `listed` splits that their day's prices contradict. Returns those, with days."""
    stretches, unshown = defaultdict(list), []
    for asset, begin, end in identity.stretches if listed else ():
        stretches[asset].append((begin, end))
    for day, split in listed:
        begin, end = next(((b, e) for b, e in stretches[split.asset] if identity.days[e - 1] >= day), (0, 0))
        at = int(np.searchsorted(identity.days[begin:end], day))  # The first bar that could show it.
        before, after = bars.close[identity.rows[[begin + at - 1, begin + at]]]
        ratio = float(split.ratio)
        if at == 0 or abs(after * ratio / before - 1) < 0.3 * abs(1 - min(split.ratio, 1 / split.ratio)):
            continue  # Nobody held it yet or, as nearly always, the close plainly shows it.
        window = slice(begin + max(at - HISTORY, 0), min(begin + at + NEARBY + 1, end))
        history = _SplitWindow(bars, identity.rows[window], identity.days[window], on, split)
        at = min(at, HISTORY)
        if history.contradicts(at):
            unshown.append((day, split))
            history.rebook(at, day)
    return unshown


class _SplitWindow:
    """One asset's bars around a listed split."""

    def __init__(self, bars: BarTable, rows: Ints, days: Ints, on: dict[int, list[Action]], split: Split) -> None:
        self.opens = bars.close[rows] if bars.open is None else bars.open[rows]
        self.closes = np.where(np.isnan(bars.close[rows]), self.opens, bars.close[rows])
        self.volumes = None if bars.volume is None else bars.volume[rows]
        self.days, self.on, self.split = days.tolist(), on, split

    def _known_by(self, at: int) -> PriceMoves:
        return PriceMoves(self.opens[: at + 1], self.closes[: at + 1], self.volumes, (0, at + 1))

    def _others(self, at: int) -> list[Action]:
        """The asset's other actions since the bar before."""
        since = (action for day in range(self.days[at - 1], self.days[at]) for action in self.on.get(day + 1, ()))
        return [action for action in since if action.asset == self.split.asset and action is not self.split]

    def contradicts(self, at: int) -> bool:
        """Whether both the open and the close make far more sense without the split."""
        others, moves, ratio = self._others(at), self._known_by(at), float(self.split.ratio)
        if not all(isinstance(action, Split | Dividend | Rename) for action in others):
            return False  # A spin-off may well undo what a reverse split does to the price.
        rest = math.prod(float(action.ratio) for action in others if isinstance(action, Split))
        cash = sum(action.amount for action in others if isinstance(action, Dividend))
        without = moves.returns(at, rest, cash)
        for paid in {cash, 0}:  # It may be the dividend that is wrong.
            if (np.abs(moves.returns(at, rest * ratio, paid)) <= np.abs(without)).any():
                return False
        if -1.4 < (size := math.log(ratio)) < 0 and moves.is_news(at, CRASH):
            return False  # A crash on heavy volume can undo a reverse split too, up to one of 1-for-4.
        # Even on a wild day, it is plain if a large split leaves the price level or moves it the wrong way.
        is_clear = abs(size) > PLAIN and min(abs(without[1]), abs(without[1] - size)) < LEFT_OVER * abs(size)
        return is_clear or moves.surprise(at, rest * ratio, cash) - moves.surprise(at, rest, cash) > DECISIVE + 2

    def rebook(self, at: int, day: int) -> None:
        """Take the split, which was listed for `day`, off the bar `at`, and book it where the price does jump."""

        def jump_on(bar: int) -> int:
            explained = any(not isinstance(a, Dividend | Rename) for a in self._others(bar))
            return 0 if explained else self._known_by(bar).jumps([bar], float(self.split.ratio)).get(bar, 0)

        if sum(map(jump_on, range(max(at - NEARBY, 1), at))) == 1:
            return  # The price fell a few days ago and was booked as a loss, which the split now makes good.
        if self.days[at] == day:
            self.on[day] = [action for action in self.on[day] if action is not self.split]
        else:  # It was booked during a halt, before any price could tell.
            self._book(at, 1 / self.split.ratio)
        if jump_on(at) == -1:
            self._book(at, 1 / self.split.ratio)
        elif later := next((bar for bar in range(at + 1, len(self.days)) if jump_on(bar) == 1), None):
            self._book(later, self.split.ratio)

    def _book(self, at: int, ratio: Fraction) -> None:
        actions = self.on[self.days[at]]
        actions.insert(sum(isinstance(action, Rename) for action in actions), Split(self.split.asset, ratio))
