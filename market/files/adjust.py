"""Undoing vendors' adjustments."""

from __future__ import annotations

from fractions import Fraction

import numpy as np

from nextopen.market.dataset import Floats


def later_splits(splits: Floats) -> Floats:
    """F(t), the product of the splits strictly after each row of one asset, oldest first. 0 and NaN mean no split.

    From a split-adjusted history, price * F and dividend * F are as traded, and so is volume / F.
    """
    ratios = np.where(splits > 0, splits, 1.0)
    return np.append(np.cumprod(ratios[::-1])[::-1], 1.0)[1:]


def ratio_text(ratio: float) -> str:
    """The exact ratio that a vendor's decimal stands for: 0.142857 is `1/7`, 1.5 is `3/2` and 1.281 stays."""
    simple = Fraction(ratio).limit_denominator(20) if ratio >= 1 else 1 / Fraction(1 / ratio).limit_denominator(20)
    rounded = round(float(simple), 4) == ratio and abs(simple / ratio - 1) < 2e-3  # four decimals are common
    return str(simple) if rounded or abs(simple / ratio - 1) < 2e-5 else repr(float(ratio))
