"""What the bars say about a price move: whether it bears out an action, hides a split, or is real.

Every threshold for those questions is here, and is shared by the market, the import, `data check` and paper trading.
Evidence is measured in nats: one reading is e^n times as likely as another if its surprise is n less.
"""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from fractions import Fraction

import numpy as np

from nextopen.market.dataset import Floats, Ints

DECISIVE = 4.0  # nats
NEARBY = 10  # bars by which an action may be dated wrongly
CLEAR = 0.15  # the logarithm of the smallest split that can be found by its jump alone
NEWS_VOLUME = 4  # times the usual value traded: news brings far more, and a split about the same
BLOCK = 2**15  # bars
PLAIN = 0.35  # the logarithm of a split that is too large to be mistaken for an ordinary day: 3-for-2 and beyond
LEFT_OVER = 0.35  # A price counts as on a level if it is within this share of a split's size from it.
CRASH = 2.5  # Where a fall may be a crash, the volume must be that of news and of a split of this ratio together.
LEAST_NOISE, UNKNOWN_NOISE = 0.002, 0.03  # the usual move of a price that stands still, and of one with no past
HISTORY, MONTH = 60, 20  # bars from which the usual move, and the usual volume, are judged
# Without a record of it, a split smaller than 3-for-2 cannot be told from a bad day.
_FORWARD = [Fraction(3, 2), Fraction(5, 2), *map(Fraction, (2, 3, 4, 5, 6, 7, 8, 10, 12, 15, 20, 25, 30, 40, 50, 100))]
_SPLITS = {ratio: math.log(ratio) for ratio in (*_FORWARD, *(1 / ratio for ratio in _FORWARD[2:]))}


def looks_like_split(price_ratio: float) -> Fraction | None:
    """The split, in new shares for each old one, that would explain a price moving by this factor; None if none."""
    if not 0 < price_ratio < math.inf:
        return None
    move = math.log(price_ratio)
    nearest = min(_SPLITS, key=lambda ratio: abs(move + _SPLITS[ratio]))
    # Real falls of a third are common, so a 3-for-2 must fit more closely.
    return nearest if abs(move + _SPLITS[nearest]) <= (0.03 if nearest == Fraction(3, 2) else 0.06) else None


def is_undone(growth: float, next_growth: float) -> bool:
    """Whether the next day takes a jump back, as it does after a misprint. A smaller jump must fit more closely."""
    return abs(growth * next_growth - 1) < (0.03 if 0.6 < growth < 1 / 0.6 else 0.1)


def far_apart(prices: Floats, others: Floats, low: float, high: float) -> Ints:
    """Where the ratio of two prices is outside a range. It goes in blocks that stay in the processor's cache."""
    found = [np.empty(0, np.intp)]
    with np.errstate(all="ignore"):
        for start in range(0, len(prices), BLOCK):
            ratio = prices[start : start + BLOCK] / others[start : start + BLOCK]
            found.append(start + np.flatnonzero((ratio < low) | (ratio > high)))
    return np.concatenate(found)


class PriceMoves:
    """Some assets' bars, oldest first, each asset's from one of `bounds` to the next. `at` is a bar's index."""

    def __init__(self, opens: Floats | None, closes: Floats, volumes: Floats | None, bounds: Sequence[int]) -> None:
        self.opens, self.closes, self.volumes, self.bounds = closes if opens is None else opens, closes, volumes, bounds
        self._noise: dict[int, float] = {}

    def span(self, at: int) -> range:
        """The bars of the asset that this one belongs to."""
        place = bisect_right(self.bounds, at)
        return range(self.bounds[place - 1], self.bounds[place])

    def first_price(self, at: Ints | int) -> Floats:
        """The open, where an action shows most clearly. If that is missing, far off or a mere copy, the close."""
        opens, closes = self.opens[at], self.closes[at]
        return np.where((np.abs(opens / closes - 1) < CLEAR) & (opens != self.closes[at - 1]), opens, closes)

    def returns(self, at: int, ratio: float = 1, cash: float = 0) -> tuple[float, float]:
        """The log returns from the last close to the open and to the close, with a split and a dividend booked."""
        opening = self.opens[at] if self.opens[at] > 0 else self.closes[at]
        return self._move(at, (opening + cash) * ratio), self._move(at, (self.closes[at] + cash) * ratio)

    def _move(self, at: int, worth: Floats | float) -> float:
        return math.log(max(float(worth), 1e-300)) - math.log(max(self.closes[at - 1], 1e-300))

    def noise(self, at: int) -> float:
        """The usual size of a move to `first_price`, over the bars before or, early on, the asset's first month."""
        if at not in self._noise:
            own = self.span(at)
            bars = np.arange(max(at - HISTORY, own.start + 1), min(max(at, own.start + MONTH), own.stop))
            moves = np.abs(np.log(self.first_price(bars) / self.closes[bars - 1]))
            moves = np.sort(moves[(moves < 0.25) & (bars != at)])  # Larger ones may be actions.
            if len(moves) > 1 or (len(moves) and not moves.any()):
                # Three quarters of a normal variable's sizes are below 1.15 of its standard deviation.
                self._noise[at] = max(moves[len(moves) * 3 // 4] / 1.15, LEAST_NOISE)
            else:
                self._noise[at] = UNKNOWN_NOISE
        return self._noise[at]

    def surprise(self, at: int, ratio: float = 1, cash: float = 0) -> float:
        """How unlikely the bar's return would be with these actions booked, under Student's t with 4 degrees."""
        move = self._move(at, (self.first_price(at) + cash) * ratio)
        return 2.5 * math.log1p((move / self.noise(at)) ** 2 / 4)

    def is_news(self, at: int, fall: float = 1) -> bool:
        """Whether far more was traded than a split that divides the price by `fall` would bring."""
        usual = self.usual_volume(at, -MONTH)
        return self.volumes is not None and self.volumes[at] > NEWS_VOLUME * max(fall, 1) * usual

    def usual_volume(self, at: int, count: int) -> float:
        """The median volume of `count` bars after this one, or before it if negative. NaN if there is none."""
        own = self.span(at)
        bars = slice(at + 1, min(at + 1 + count, own.stop)) if count > 0 else slice(max(at + count, own.start), at)
        volumes = np.sort(self.volumes[bars][self.volumes[bars] > 0]) if self.volumes is not None else ()
        return volumes[len(volumes) // 2] if len(volumes) else math.nan

    def jumps(self, bars: Iterable[int], ratio: float) -> dict[int, int]:
        """Those of `bars` on which the price falls by a ratio (1) or rises by it (-1), as through a split."""
        size, found = abs(math.log(ratio)), {}
        for at in bars if size >= CLEAR else ():
            move = self._move(at, self.closes[at])
            if abs(move) > size / 2 and size > 4 * min(self.noise(at), 0.1):
                times = -1 if move * math.log(ratio) > 0 else 1
                by_open, by_close = map(abs, self.returns(at, ratio**times))
                room = min(max(0.1 * size, 3 * self.noise(at)), LEFT_OVER * size)
                # An open that stayed put means a real move during the day, unless the jump is too large for that.
                if (by_open < room and by_close < room + CLEAR) or (by_close < room and size > PLAIN):
                    found[at] = times
        return found

    def unlisted_split(self, at: int, growth: float) -> Fraction | None:
        """The split that would explain a day on which a holding is multiplied by `growth`; None if it seems real."""
        # A split is all there at the open, and the rest of its day is ordinary.
        intraday = self.closes[at] / self.opens[at] if self.opens[at] > 0 else 1.0
        ratio = looks_like_split(growth / intraday) if abs(intraday - 1) < CLEAR else None
        return None if not ratio or self.is_news(at, float(ratio)) else ratio
