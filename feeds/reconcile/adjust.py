"""The arithmetic of split adjustment."""

from __future__ import annotations

import math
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


def tick(values: Floats) -> float:
    """The unit to which numbers were rounded, if that is between a cent and a millionth; else 0."""
    sample = values[:: 1 + len(values) // 200]
    sample = sample[~np.isnan(sample)]
    return next((10.0**-digits for digits in range(2, 7) if (sample.round(digits) == sample).all()), 0.0)


def split_in(step: float, noise: float) -> float:
    """The split, or 1, within a day's adjustment of `step` new shares' worth for each old one."""
    if 0.87 < step < 1.19 or not 1e-6 < step < 1e6:
        return 1.0
    simple = Fraction(max(step, 1 / step)).limit_denominator(5 if 0.2 < step < 5 else 2)
    ratio = float(simple if step > 1 else 1 / simple)
    if abs(math.log(step / ratio)) <= noise + 2e-4:
        return ratio
    # A dividend may go ex on the same day.
    ratio = 1 / math.ceil(1 / step) if step < 1 else 1.5 if step < 2 else float(math.floor(step))
    return ratio if 1 < step / ratio < 1.06 else 1.0
