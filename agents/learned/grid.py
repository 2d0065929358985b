"""The Cartesian grid on which a map is piecewise constant."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from nextopen.market.dataset import Floats, Ints

MAX_CELLS = 4096
# Log weights count as at most this far below the best cell's, which keeps float32 from underflowing.
LOG_RANGE = 60.0


def equal_count_edges(values: Floats, cells: int) -> Floats:
    """The inner edges of cells that hold equally many values; fewer cells where values tie."""
    ordered = np.sort(values, axis=None)
    firsts = np.unique(np.searchsorted(ordered, ordered[np.arange(1, cells) * len(ordered) // cells]))
    firsts = firsts[firsts > 0]
    # Midway between neighbours, so that rounding cannot carry a value across. `nextafter` is for adjacent floats.
    below, above = ordered[firsts - 1], ordered[firsts]
    return np.maximum(below / 2 + above / 2, np.nextafter(below, np.inf))


def cell_of(values: Floats, edges: Sequence[Floats]) -> Ints:
    """Each row's cell in the flattened grid. Values beyond the outer edges fall in the outer cells."""
    cell = np.zeros(len(values), np.int64)
    for column, inner in zip(values.T, edges, strict=True):
        cell = cell * (len(inner) + 1) + np.searchsorted(inner, column, "right")
    return cell


def map_weights(log_map: Floats, cells: Ints) -> Floats:
    """f(x_i) / sum_j f(x_j), for assets in these cells."""
    scores = np.exp(np.maximum(log_map[cells] - log_map.max(), -LOG_RANGE))
    return scores / scores.sum()
