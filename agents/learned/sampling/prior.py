"""The Gaussian process on the grid, whitened: log f = k0 (L_1 ⊗ ... ⊗ L_d) X, with X standard normal."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from nextopen.market.dataset import Floats

LogNormal = tuple[float, float]  # the mean and sd of the logarithm


@dataclass(frozen=True)
class Prior:
    """The prior over maps on a grid of this shape, with log-normal priors on the kernel's hyperparameters.

    A *point* is one map as a standard normal vector: X, then the standardised logs of k0, each l and each α.
    """

    shape: tuple[int, ...]
    k0: LogNormal = (0.0, 1.0)
    length: LogNormal = (0.0, 1.0)
    alpha: LogNormal = (0.0, 1.0)

    @property
    def cells(self) -> int:
        return math.prod(self.shape)

    @property
    def size(self) -> int:
        return self.cells + 1 + 2 * len(self.shape)

    def log_hyperparameters(self, points: Floats) -> Floats:
        """log k0, each log l and each log α, a row for each point."""
        mean, sd = np.array([self.k0, *[self.length] * len(self.shape), *[self.alpha] * len(self.shape)]).T
        return mean + sd * points[:, self.cells :]

    def roots(self, points: Floats) -> list[Floats]:
        """For each feature, every point's square root of its kernel factor."""
        lengths, alphas = np.split(np.exp(self.log_hyperparameters(points)[:, 1:]).T, 2)
        return [_root(rational_quadratic(*factor)) for factor in zip(self.shape, lengths, alphas, strict=True)]

    def log_maps(self, points: Floats, roots: list[Floats]) -> Floats:
        """The Kronecker product is never formed: each factor acts on its own axis, which then moves to the back."""
        values = points[:, : self.cells]
        for side, root in zip(self.shape, roots, strict=True):
            values = values.reshape(len(points), side, -1).swapaxes(1, 2) @ root
        return np.exp(self.log_hyperparameters(points)[:, :1]) * values.reshape(len(points), -1)


def rational_quadratic(side: int, length: Floats, alpha: Floats) -> Floats:
    """Equation 28's factor for one feature, on the cells' ranks scaled to unit variance."""
    rank = np.arange(side)
    squared_distance = (rank / (rank.std() or 1)) ** 2
    by_lag = (1 + squared_distance / (2 * alpha * length**2)[:, None]) ** -alpha[:, None]
    return by_lag[:, abs(rank[:, None] - rank)]


def _root(kernels: Floats) -> Floats:
    """U sqrt(D) U'. Unlike U sqrt(D), it does not jump when an eigenvector changes sign."""
    D, U = np.linalg.eigh(kernels)
    return (U * np.sqrt(np.maximum(D, 0))[:, None, :]) @ U.swapaxes(1, 2)
