"""Markov moves for many maps at once. Whatever its tuning, each leaves prior x likelihood^β x tilt unchanged."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from nextopen.agents.learned.grid import map_weights, standardised
from nextopen.agents.learned.sampling.prior import Prior
from nextopen.market.dataset import Bools, Floats, Ints

# A slice that has found nothing after these tries stays put. The reverse move takes as many, so this is still exact.
TRIES = 3
STRIP_SHARE = 0.25  # A strip is this share of a feature's cells.
LEAST_SPREAD = 2.0  # The tilt is never below this, so that no importance weight is huge.
QUARTER_TURN = np.pi / 2  # A step of this angle is independent of where it began.


class Block(IntEnum):
    """The coordinates that a move changes. The paper's Gibbs sampler has the first two."""

    MAP = 0  # X
    HYPERPARAMETERS = 1
    STRIP = 2  # X in a few neighbouring cells of one feature: away from the map's peak, long steps are accepted
    AMPLITUDE = 3  # k0 alone, which needs no new roots


@dataclass(frozen=True)
class Posterior:
    """What is sampled: the prior, times the likelihood of each map's objective."""

    prior: Prior
    objective: Callable[[Floats], Floats]  # of log maps
    log_likelihood: Callable[[Floats], Floats]  # of positive objectives
    scale_free: bool = False  # whether a log map times any positive number is the same portfolio, as when long-short

    def log_likelihoods(self, values: Floats) -> Floats:
        """Of any objectives: minus infinity where one is not positive."""
        return np.where(values > 0, self.log_likelihood(np.maximum(values, 1e-200)), -np.inf)

    def identified(self, log_maps: Floats) -> Floats:
        """The maps without what no portfolio depends on: their level and, if they are scale-free, their scale."""
        return standardised(log_maps) if self.scale_free else log_maps - log_maps.mean(axis=1, keepdims=True)

    def emphasis(self, mean_map: Floats) -> Floats:
        """For `Particles.emphasise`: the cells that get the weight. Scale-free maps are never steep, so need none."""
        return np.zeros(len(mean_map)) if self.scale_free else map_weights(mean_map, np.arange(len(mean_map)))


class Particles:
    """Many maps that move together. Each has a point, an inverse temperature β, kernel roots and an objective value."""

    log_tilt: Floats

    def __init__(self, posterior: Posterior, points: Floats, rng: np.random.Generator) -> None:
        self.posterior, self.prior, self.rng = posterior, posterior.prior, rng
        self.points = points
        self.roots = self.prior.roots(self.points)
        self.values = posterior.objective(self.prior.log_maps(self.points, self.roots))
        self.evaluations = len(points)
        self.beta = np.zeros(len(points))
        self.centre = np.zeros_like(self.points)  # Ellipses about the posterior's mean allow longer steps.
        self.axis = 0  # the feature along which maps are shifted and cut into strips
        self.emphasise(np.zeros(self.prior.cells))
        self.floor = 0.0  # objectives must exceed it. It is not zero only in a search for good maps.

    def __len__(self) -> int:
        return len(self.points)

    def select(self, rows: Ints) -> None:
        """Reorder, copy or drop particles. Temperatures and centres belong to the places, and stay in them."""
        self.points, self.values, self.log_tilt = self.points[rows], self.values[rows], self.log_tilt[rows]
        self.roots = [root[rows] for root in self.roots]
        self.beta, self.centre = self.beta[: len(rows)], self.centre[: len(rows)]

    def log_maps(self, rows: slice) -> Floats:
        return self.prior.log_maps(self.points[rows], [root[rows] for root in self.roots])

    def emphasise(self, cell_weights: Floats) -> None:
        """Tilt the target by a map's spread over the cells that matter. Draws then weigh 1 / tilt, which undoes it.

        The posterior has a heavy tail of steep maps. Visited as rarely as it asks, they would cause most of the error
        in the estimate of its mean.
        """
        self.emphasis = cell_weights
        self.log_tilt = self._log_tilt(self.log_maps(slice(None)))

    def _log_tilt(self, log_maps: Floats) -> Floats:
        deviations = log_maps - (log_maps @ self.emphasis)[:, None]
        return np.log(deviations**2 @ self.emphasis + LEAST_SPREAD**2) / 2

    def slice_sample(self, block: Block, width: Floats) -> None:
        """Elliptical slice sampling (Murray et al., 2010), from a bracket of `width` radians placed at random."""
        threshold, ellipse = self._threshold(), self._ellipse(block)
        width = np.minimum(self._scaled_angle(block, width), 2 * np.pi)
        low = -width * self.rng.random(len(self))
        high, waiting = low + width, np.arange(len(self))
        for _ in range(TRIES):
            angle = self.rng.uniform(low, high)
            refused = ~self._turn(block, waiting, ellipse[:, waiting], angle, threshold[waiting])
            low, high = np.where(angle < 0, angle, low)[refused], np.where(angle < 0, high, angle)[refused]
            if not len(waiting := waiting[refused]):
                break

    def step(self, block: Block, angle: Floats) -> Bools:
        """One Metropolis step along such an ellipse. For each evaluation it goes further than a slice does."""
        angle = np.minimum(self._scaled_angle(block, angle), QUARTER_TURN)
        return self._turn(block, np.arange(len(self)), self._ellipse(block), angle, self._threshold())

    def _scaled_angle(self, block: Block, angle: Floats) -> Floats:
        """A turn of X changes the map in proportion to k0, so a particle with a large k0 takes a smaller angle."""
        if block != Block.MAP:
            return angle
        above_usual = self.points[:, self.prior.cells] - self.centre[:, self.prior.cells]
        return angle * np.exp(-self.prior.k0[1] * above_usual)

    def _columns(self, block: Block) -> slice:
        cells = self.prior.cells
        return {Block.HYPERPARAMETERS: np.s_[cells:], Block.AMPLITUDE: np.s_[cells : cells + 1]}.get(
            block, np.s_[:cells]
        )

    def _ellipse(self, block: Block) -> Floats:
        """Its two axes: each point as seen from the centre, and a fresh normal draw."""
        offset = self.points[:, self._columns(block)] - self.centre[:, self._columns(block)]
        axes = np.stack([offset, self.rng.standard_normal(offset.shape)])
        if block == Block.STRIP:
            shape = self.prior.shape
            place, side = np.indices(shape)[self.axis].ravel(), shape[self.axis]
            strips = (np.arange(side) - self.rng.integers(side, size=(len(self), 1))) % side < STRIP_SHARE * side
            axes *= strips[:, place]
        return axes

    def _turn(self, block: Block, rows: Ints, ellipse: Floats, angle: Floats, threshold: Floats) -> Bools:
        """About a centre m, the prior of z is N(m, I) times exp(-m'z), and that factor joins the likelihood."""
        change = ellipse[0] * (np.cos(angle) - 1)[:, None] + ellipse[1] * np.sin(angle)[:, None]
        points, columns = self.points[rows], self._columns(block)
        points[:, columns] += change
        threshold = threshold + (self.centre[rows, columns] * change).sum(axis=1)
        return self._accept_or_refuse(rows, points, threshold, new_roots=block == Block.HYPERPARAMETERS)

    def shift(self) -> Bools:
        """Slide X along a feature, round the end, and mirror it half of the time: a Metropolis move between modes.

        The modes differ mostly in where the map has its peak. The kernel is stationary, so this moves the peak and
        keeps its shape. It only permutes independent normals, so the likelihood alone decides.
        """
        count, shape, cells, axis = len(self), self.prior.shape, self.prior.cells, self.axis
        side, direction = shape[axis], self.rng.choice([-1, 1], (count, 1))
        source = (direction * np.arange(side) + self.rng.integers(side, size=(count, 1))) % side
        points = self.points.copy()
        X = points[:, :cells].reshape(count, math.prod(shape[:axis]), side, -1)
        points[:, :cells] = np.take_along_axis(X, source[:, None, :, None], axis=2).reshape(count, cells)
        return self._accept_or_refuse(np.arange(count), points, self._threshold(), new_roots=False)

    def _threshold(self) -> Floats:
        return self._tempered(self.values, self.beta) + self.log_tilt - self.rng.standard_exponential(len(self))

    def _tempered(self, values: Floats, beta: Floats) -> Floats:
        density = np.where(values > self.floor, 0.0, -np.inf)
        positive = values > 0
        density[positive] += beta[positive] * self.posterior.log_likelihood(values[positive])
        return density

    def _accept_or_refuse(self, rows: Ints, points: Floats, threshold: Floats, new_roots: bool) -> Bools:
        roots = self.prior.roots(points) if new_roots else [root[rows] for root in self.roots]
        log_maps = self.prior.log_maps(points, roots)
        values, log_tilt = self.posterior.objective(log_maps), self._log_tilt(log_maps)
        self.evaluations += len(rows)
        accepted = self._tempered(values, self.beta[rows]) + log_tilt > threshold
        moved = rows[accepted]
        self.points[moved], self.values[moved] = points[accepted], values[accepted]
        self.log_tilt[moved] = log_tilt[accepted]
        if new_roots:
            for old, new in zip(self.roots, roots, strict=True):
                old[moved] = new[accepted]
        return accepted
