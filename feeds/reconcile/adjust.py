"""The arithmetic of adjustment, and the way between rows of actions and values for each bar."""

from __future__ import annotations

import math
from fractions import Fraction

import numpy as np

from nextopen.feeds.rows import TEXT, Rows, codes_in, keys
from nextopen.market.dataset import Floats, Ints, Text, parse_ratio

LARGE_STEP = 0.13  # A step of a vendor's total return, beyond the price's, from which it may hold a split.
RATIO_ROUNDING = 2e-4  # Vendors round a split's ratio too.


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


def ticks(values: Floats, bounds: Ints) -> Floats:
    """The unit to which each asset's numbers were rounded, if that is between a cent and a millionth; else 0."""
    sample = values[np.minimum(bounds[:-1, None] + np.arange(50), bounds[1:, None] - 1)]
    found = np.zeros(len(sample))
    for digits in range(6, 1, -1):
        found[((sample.round(digits) == sample) | np.isnan(sample)).all(axis=1)] = 10.0**-digits
    return found


def split_in(step: float, noise: float) -> float:
    """The split, or 1, within a day's adjustment of `step` new shares' worth for each old one."""
    if 0.87 < step < 1.19 or not 1e-6 < step < 1e6:  # Anything smaller than 6-for-5 is taken for cash.
        return 1.0
    simple = Fraction(max(step, 1 / step)).limit_denominator(5 if 0.2 < step < 5 else 2)
    ratio = float(simple if step > 1 else 1 / simple)
    if abs(math.log(step / ratio)) <= noise + RATIO_ROUNDING:
        return ratio
    # A dividend may go ex on the same day.
    ratio = 1 / math.ceil(1 / step) if step < 1 else 1.5 if step < 2 else float(math.floor(step))
    return ratio if 1 < step / ratio < 1.06 else 1.0


def bar_of(bars: Rows, actions: Rows, kind: str) -> tuple[Ints, Ints]:
    """The rows of one kind of action that fall between two of the sorted `bars`, and the later bar of each."""
    rows = np.flatnonzero(actions["kind"].equals(kind) & ~np.isnat(actions["date"]))
    if not len(rows) or not len(bars):
        return rows[:0], rows[:0]
    holders, owners = bars.holder.codes, np.full(len(rows), -1)
    for key in bars.present(("symbol", "id")):  # An id has the last word.
        owner = np.full(len(bars[key].names) + 1, -1)
        owner[bars[key].codes] = holders
        found = owner[codes_in(actions.get(key, TEXT), bars[key].names)[rows]]
        owners = np.where(found >= 0, found, owners)
    at = np.searchsorted(keys(holders, bars["date"]), keys(owners, actions["date"][rows])).clip(0, len(bars) - 1)
    inside = (holders[at] == owners) & (holders[at - 1] == owners) & (bars["date"][at] >= actions["date"][rows])
    return rows[inside & (at > 0)], at[inside & (at > 0)]


def ratios(actions: Rows, rows: Ints) -> Floats:
    """A ratio that is no number counts as 1 here; `Market` refuses it by its row."""
    text = actions.get("ratio", TEXT)
    return np.array([float(parse_ratio(name) or 1) for name in text.names])[text.codes[rows]]


def action_rows(rows: Rows, kind: str, chosen: np.ndarray, values: Floats) -> Rows:
    """Actions of one kind on the `chosen` rows, whose `values` are ratios for a split and else amounts."""
    actions = rows.only("date", "symbol", "id", *["pay_date"] * (kind == "dividend")).take(np.flatnonzero(chosen))
    actions["kind"] = Text.repeated(kind, len(actions))
    if kind == "split":
        actions.refuse(~((values[chosen] > 1e-9) & (values[chosen] < 1e9)), "the split here is beyond belief")
        actions["ratio"] = Text.of(map(ratio_text, values[chosen].tolist()))
    else:
        actions["amount"] = values[chosen]
    return actions
