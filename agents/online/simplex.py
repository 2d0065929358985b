"""Projections on the simplex: the weights that are not negative and sum to one."""

from __future__ import annotations

import numpy as np

from nextopen.market.dataset import Floats

ROUNDING = 1e-10  # A gain from adding an asset that is this small, relative to the gradient, is only rounding.


def project(point: Floats) -> Floats:
    """The nearest weights: every entry less the same amount, and zero where that is negative (Duchi et al., 2008)."""
    point = point - point.max()  # This changes nothing, but keeps the sums below precise after a huge step.
    excess = np.sort(point)[::-1].cumsum() - 1
    return np.maximum(point - (excess / np.arange(1, len(point) + 1)).max(), 0.0)


def minimise_quadratic(A: Floats, c: Floats, start: Floats) -> Floats:
    """The weights w that minimise w'Aw / 2 - c'w, for a positive definite A. They are A⁻¹c projected in the norm of A.

    This is the active-set method, from the weights `start`. From yesterday's answer it mostly takes one step.
    """
    weights, is_held = start, start > 0
    for _ in range(10 * len(c)):  # Only rounding, after a wild misprint, could make it go round in circles.
        best = _minimise_on(np.flatnonzero(is_held), A, c)
        if best.min() < 0:  # Go towards it until the first weight reaches zero, and drop that asset.
            short = np.flatnonzero(best < 0)
            shares = weights[short] / (weights[short] - best[short])
            weights = np.maximum(weights + shares.min() * (best - weights), 0.0)
            is_held[short[shares.argmin()]] = False
            continue
        # The assets that are held share one gradient. Another asset is worth adding if its own is lower.
        weights, gradient = best, A @ best - c
        entering = np.where(is_held, np.inf, gradient).argmin()
        if is_held[entering] or gradient[entering] >= gradient @ weights - ROUNDING * abs(gradient).max():
            break
        is_held[entering] = True
    return weights


def _minimise_on(held: np.ndarray, A: Floats, c: Floats) -> Floats:
    """The minimum among weights of any sign that sum to one, and are zero outside `held`."""
    sides = np.ones((len(held), 2))
    sides[:, 0] = c[held]
    free, per_multiplier = np.linalg.solve(A[held][:, held], sides).T
    weights = np.zeros(len(c))
    weights[held] = free + per_multiplier * ((1 - free.sum()) / per_multiplier.sum())
    return weights
