"""Markov moves for many maps at once. Each leaves prior x likelihood^β unchanged, whatever its tuning."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from nextopen.agents.learned.prior import Prior
from nextopen.market.dataset import Bools, Floats, Ints

# A slice that has found nothing after these tries stays put. The reverse move takes as many, so this is still exact.
TRIES = 3


class Block(IntEnum):
    MAP = 0
    HYPERPARAMETERS = 1


@dataclass(frozen=True)
class Posterior:
    prior: Prior
    objective: Callable[[Floats], Floats]  # of log maps
    log_likelihood: Callable[[Floats], Floats]  # of positive objectives


class Particles:
    """Points of the prior, each with its own inverse temperature β, and what has been worked out from them."""

    def __init__(self, posterior: Posterior, count: int, rng: np.random.Generator) -> None:
        self.posterior, self.prior, self.rng = posterior, posterior.prior, rng
        self.points = rng.standard_normal((count, self.prior.size))
        self.roots = self.prior.roots(self.points)
        self.values = posterior.objective(self.prior.log_maps(self.points, self.roots))
        self.evaluations = count
        self.beta = np.zeros(count)
        self.centre = np.zeros_like(self.points)  # of the ellipses; nearer the posterior's mean, they reach further
        self.floor = 0.0  # objectives must exceed it. It is negative only in the search for a positive start.

    def __len__(self) -> int:
        return len(self.points)

    def select(self, rows: Ints) -> None:
        """Reorder, copy or drop particles. Temperatures are the caller's to set."""
        self.points, self.values = self.points[rows], self.values[rows]
        self.roots = [root[rows] for root in self.roots]

    def log_maps(self, rows: slice) -> Floats:
        return self.prior.log_maps(self.points[rows], [root[rows] for root in self.roots])

    def slice_sample(self, block: Block, width: Floats) -> None:
        """Elliptical slice sampling (Murray et al., 2010), from a bracket of `width` radians placed at random."""
        threshold, other_axis = self._threshold(), self._other_axis(block)
        low = -width * self.rng.random(len(self))
        high, waiting = low + width, np.arange(len(self))
        for _ in range(TRIES):
            angle = self.rng.uniform(low, high)
            refused = ~self._turn(block, waiting, other_axis[waiting], angle, threshold[waiting])
            low, high = np.where(angle < 0, angle, low)[refused], np.where(angle < 0, high, angle)[refused]
            if not len(waiting := waiting[refused]):
                break

    def step(self, block: Block, angle: Floats) -> Bools:
        """One Metropolis step along such an ellipse. For each evaluation it goes further than a slice does."""
        return self._turn(block, np.arange(len(self)), self._other_axis(block), angle, self._threshold())

    def _columns(self, block: Block) -> slice:
        """The paper's two blocks, but k0 moves with both, as it needs no new roots."""
        return np.s_[: self.prior.cells + 1] if block == Block.MAP else np.s_[self.prior.cells :]

    def _other_axis(self, block: Block) -> Floats:
        return self.rng.standard_normal(self.points[:, self._columns(block)].shape)

    def _turn(self, block: Block, rows: Ints, other_axis: Floats, angle: Floats, threshold: Floats) -> Bools:
        """About a centre m, the prior of z is N(m, I) times exp(-m'z), and that factor joins the likelihood."""
        points, columns = self.points[rows], self._columns(block)
        centre, angle = self.centre[rows, columns], angle[:, None]
        change = (points[:, columns] - centre) * (np.cos(angle) - 1) + other_axis * np.sin(angle)
        points[:, columns] += change
        return self._try(rows, points, threshold + (centre * change).sum(axis=1), block == Block.HYPERPARAMETERS)

    def shift(self, axis: int) -> Bools:
        """Slide X along a feature, round the end, and mirror it half of the time: a Metropolis move between modes.

        The modes differ mostly in where the map has its peak. The kernel is stationary, so this moves the peak and
        keeps its shape. It only permutes independent normals, so the likelihood alone decides.
        """
        count, shape, cells = len(self), self.prior.shape, self.prior.cells
        side, direction = shape[axis], self.rng.choice([-1, 1], (count, 1))
        source = (direction * np.arange(side) + self.rng.integers(side, size=(count, 1))) % side
        points = self.points.copy()
        X = points[:, :cells].reshape(count, math.prod(shape[:axis]), side, -1)
        points[:, :cells] = np.take_along_axis(X, source[:, None, :, None], axis=2).reshape(count, cells)
        return self._try(np.arange(count), points, self._threshold(), new_roots=False)

    def _threshold(self) -> Floats:
        return self._log_density(self.values, self.beta) - self.rng.standard_exponential(len(self))

    def _log_density(self, values: Floats, beta: Floats) -> Floats:
        density = np.where(values > self.floor, 0.0, -np.inf)
        positive = values > 0
        density[positive] += beta[positive] * self.posterior.log_likelihood(values[positive])
        return density

    def _try(self, rows: Ints, points: Floats, threshold: Floats, new_roots: bool) -> Bools:
        roots = self.prior.roots(points) if new_roots else [root[rows] for root in self.roots]
        values = self.posterior.objective(self.prior.log_maps(points, roots))
        self.evaluations += len(rows)
        accepted = self._log_density(values, self.beta[rows]) > threshold
        moved = rows[accepted]
        self.points[moved], self.values[moved] = points[accepted], values[accepted]
        if new_roots:
            for old, new in zip(self.roots, roots, strict=True):
                old[moved] = new[accepted]
        return accepted
