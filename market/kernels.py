"""Loops over the market's flat arrays. Sums run in order, so more data never changes an earlier bit.

They fill arrays that they are given, as code that makes arrays takes long to compile.
"""

from __future__ import annotations

import numpy as np

from nextopen.market.dataset import Bools, Floats, Ints
from nextopen.support.compiled import kernel


@kernel()
def window(values: Floats, base: Ints, first: Ints, stop: Ints, assets: Ints, last_day: int, result: Floats) -> None:
    """Fill `result` with the days up to `last_day`, a row for each asset, NaN outside its life."""
    length = result.shape[1]
    start = last_day + 1 - length
    for row, asset in enumerate(assets):
        begin = min(max(first[asset] - start, 0), length)
        end = max(min(stop[asset] - start, length), begin)
        source, target = values[base[asset] + start + begin : base[asset] + start + end], result[row, begin:end]
        for day in range(end - begin):
            target[day] = source[day]
        for day in range(begin):
            result[row, day] = np.nan
        for day in range(end, length):
            result[row, day] = np.nan


@kernel()
def cross_sections(values: np.ndarray, slots: Ints, first_day: int, result: np.ndarray) -> None:
    """Fill a row of `result` for each day from `first_day` on, with a column for each asset."""
    for day in range(len(result)):
        for column in range(len(slots)):
            result[day, column] = values[np.uint64(slots[column] + first_day + day)]  # Unsigned, so it need not wrap.


@kernel(nogil=True)
def trailing_volume(
    volume: Floats, bounds: Ints, split_slots: Ints, split_ratios: Floats, length: int, result: np.ndarray
) -> None:
    """Fill `result` with the mean volume of the `length` days before each slot, in that day's shares."""
    recent = np.empty(length)
    split = 0
    for asset in range(len(bounds) - 1):
        for day in range(length):
            recent[day] = np.nan
        total, count, oldest = 0.0, 0, 0
        for slot in range(bounds[asset], bounds[asset + 1]):
            while split < len(split_slots) and split_slots[split] == slot:
                total *= split_ratios[split]
                for day in range(length):
                    recent[day] *= split_ratios[split]
                split += 1
            result[slot] = max(total, 0.0) / count if count else np.nan
            if not np.isnan(recent[oldest]):
                total, count = total - recent[oldest], count - 1
            if not np.isnan(volume[slot]):
                total, count = total + volume[slot], count + 1
            recent[oldest] = volume[slot]
            oldest = oldest + 1 if oldest + 1 < length else 0


@kernel(nogil=True, error_model="numpy")
def illiquidity(returns: Floats, usual_volume: np.ndarray, bounds: Ints, length: int, result: np.ndarray) -> None:
    """Fill `result` with the deviation of the `length` returns before each slot, over the root of its usual volume."""
    for asset in range(len(bounds) - 1):
        total, squares, count = 0.0, 0.0, 0
        for slot in range(bounds[asset], bounds[asset + 1]):
            scaled_variance = max(count * squares - total * total, 0.0) / (count * (count - 1) * usual_volume[slot])
            result[slot] = np.sqrt(np.float32(scaled_variance)) if count > 1 and usual_volume[slot] > 0 else np.nan
            oldest, newest = returns[slot - length] if slot - length >= bounds[asset] else np.nan, returns[slot]
            if np.isfinite(oldest):
                total, squares, count = total - oldest, squares - oldest * oldest, count - 1
            if np.isfinite(newest):
                total, squares, count = total + newest, squares + newest * newest, count + 1


@kernel()
def index_gains(
    returns: Floats, sizes: Floats, base: Ints, ended: Ints, evenings: Ints, gain: Floats, total: Floats, priced: Bools
) -> None:
    """Add up each day's `gain` and `total` size of the previous evening's universe, and whether any of it was `priced`.

    The sizes are all 1 if `sizes` is empty.
    """
    days = len(gain)
    for row in range(len(evenings)):
        offset, start, out = base[evenings[row, 0]], evenings[row, 1], evenings[row, 2] + 1
        priced[start] |= not (len(sizes) and np.isnan(sizes[offset + start]))
        # One that leaves the index on the day it ends cannot be sold first, so its last return counts.
        for day in range(start + 1, min(out + (ended[evenings[row, 0]] == out), days)):
            size = sizes[offset + day - 1] if len(sizes) else 1.0
            if not np.isnan(size):
                total[day] += size
                if not np.isnan(returns[offset + day]):
                    gain[day] += size * returns[offset + day]
                    priced[day] = True
