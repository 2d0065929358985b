"""The Cartesian grid on which a map is piecewise constant."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from nextopen.agents.learned.fit_format import Exposure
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


def map_weights(log_map: Floats, cells: Ints, exposure: Exposure | None = None) -> Floats:
    """For assets in these cells, f(x_i) / sum_j f(x_j) or, with an exposure, the long-short map's weights.

    Those are in proportion to log f less its mean over the assets, with each side scaled to its total.
    """
    if exposure is None:
        scores = np.exp(np.maximum(log_map[cells] - log_map.max(), -LOG_RANGE))
        return scores / scores.sum()
    deviations = log_map[cells] - log_map[cells].mean()
    above, below = np.maximum(deviations, 0.0), np.maximum(-deviations, 0.0)
    if not (above.any() and below.any()):  # The map cannot tell these assets apart.
        return np.zeros(len(cells))
    longs, shorts = exposure.sides
    return longs * above / above.sum() - shorts * below / below.sum()


def standardised(log_maps: Floats) -> Floats:
    """Each row with a mean of 0 and a standard deviation of 1. A long-short portfolio depends on neither."""
    centred = log_maps - log_maps.mean(axis=1, keepdims=True)
    return centred / np.maximum(centred.std(axis=1, keepdims=True), 1e-300)
