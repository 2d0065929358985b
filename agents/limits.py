"""Limits on a vector of weights. Each keeps the net exposure where it can, and never changes its argument."""

from __future__ import annotations

import numpy as np

from nextopen.market.dataset import Floats


def drop_shorts(weights: Floats) -> Floats:
    """The longs, scaled to the same net exposure; all cash if that is not positive."""
    longs = np.maximum(weights, 0.0)
    long, net = longs.sum(), weights.sum()
    if net <= 1e-12 * long:  # a neutral portfolio's sum is rounding error
        return np.zeros(len(weights))
    return longs * (net / long)


def cap_weights(weights: Floats, cap: float) -> Floats:
    """Cap weights that are not negative, and share the excess among the rest in proportion to their weights.

    What no asset has room for stays in cash.
    """
    total, result = weights.sum(), weights
    capped = np.zeros(len(weights), np.bool_)
    while (result > cap).any():
        capped |= result > cap
        rest = np.where(capped, 0.0, weights)
        if rest.sum() > 0:
            rest = rest / rest.sum() * max(total - cap * capped.sum(), 0.0)
        result = np.where(capped, cap, rest)
    return result


def limit_weight(weights: Floats, cap: float) -> Floats:
    """Cap longs and shorts. If one side has no room for its total, the other gives up as much."""
    if np.abs(weights).max(initial=0.0) <= cap:
        return weights
    longs, shorts = np.maximum(weights, 0.0), np.maximum(-weights, 0.0)
    no_room = max(0.0, *(side.sum() - cap * np.count_nonzero(side) for side in (longs, shorts)))
    return cap_weights(_less(longs, no_room), cap) - cap_weights(_less(shorts, no_room), cap)


def limit_gross(weights: Floats, limit: float) -> Floats:
    """Take the same amount off both sides and, once one of them is gone, off the other."""
    if (excess := np.abs(weights).sum() - limit) <= 0:
        return weights
    longs, shorts = np.maximum(weights, 0.0), np.maximum(-weights, 0.0)
    each = max(excess / 2, excess - min(longs.sum(), shorts.sum()))
    return _less(longs, each) - _less(shorts, each)


def _less(side: Floats, amount: float) -> Floats:
    total = side.sum()
    return side * (1 - amount / total) if total > amount else np.zeros(len(side))
