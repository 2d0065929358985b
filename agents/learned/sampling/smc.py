"""The steps of sequential Monte Carlo: resample particles by their weights, then spread them out with tuned moves."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from nextopen.agents.learned.sampling.moves import QUARTER_TURN, Block, Particles
from nextopen.market.dataset import Floats, Ints

ROUNDS_A_SWEEP = 4  # A round is one Metropolis move of each kind.
ACCEPTANCE = 0.25  # The angles of the Metropolis moves are tuned to accept this share.
BRACKET = 3.0  # A slice's first bracket is this many times the tuned angle.


class ParticleSampler:
    """Particles, and the tuning of their moves. They may stand on several rungs of temperature, each tuned apart."""

    def __init__(self, particles: Particles) -> None:
        self.particles, self.rng, features = particles, particles.rng, len(particles.prior.shape)
        self.angles = np.full((len(Block), 1), QUARTER_TURN)  # for each block and rung
        self.shifts = np.ones((2, features))  # for each feature, how many were accepted and how many tried
        self.full_count = len(particles)  # With fewer particles on a rung, its angles are tuned more gently.

    def resample(self, log_weights: Floats) -> None:
        """Copy and drop particles by their weights, after which they all weigh the same."""
        self.particles.select(systematic(np.exp(log_weights - log_weights.max()), len(log_weights), self.rng.random()))
        self.particles.centre[:] = significant(self.particles.points.mean(axis=0, keepdims=True))

    def keep_above(self, floor: float) -> None:
        """Go on to the part of the prior whose objective is above `floor`."""
        self.particles.floor = floor
        self.resample(np.where(self.particles.values > floor, 0.0, -np.inf))
        self.tune(self.sweep)

    def tune(self, moves: Callable[[bool], Iterator[None]]) -> None:
        """Run `sweep` or `round` to its end, and tune the moves on the way."""
        for _ in moves(True):
            pass

    def sweep(self, tune: bool) -> Iterator[None]:
        """The paper's slice move in each of its blocks, then rounds of Metropolis moves. Yields after each move."""
        for block in (Block.MAP, Block.HYPERPARAMETERS):
            self.particles.slice_sample(block, BRACKET * self._each_particle(self.angles[block]))
            yield
        for _ in range(ROUNDS_A_SWEEP):
            yield from self.round(tune)

    def round(self, tune: bool) -> Iterator[None]:
        self._shift(tune)
        yield
        for block in Block:
            self._step(block, tune)
            yield

    def _step(self, block: Block, tune: bool) -> None:
        accepted = self.particles.step(block, self._each_particle(self.angles[block]))
        if tune:
            excess = accepted.reshape(self.angles.shape[1], -1).mean(axis=1) - ACCEPTANCE
            gain = len(accepted) / len(excess) / self.full_count
            self.angles[block] = np.minimum(self.angles[block] * np.exp(np.sqrt(gain) * excess), QUARTER_TURN)

    def _shift(self, tune: bool) -> None:
        """Shift the maps along one feature, more often along those on which shifts have been accepted."""
        odds = (self.shifts[0] / self.shifts[1]) ** 2
        self.particles.axis = axis = int(self.rng.choice(len(odds), p=odds / odds.sum()))
        accepted = self.particles.shift()
        if tune:
            self.shifts[:, axis] += accepted.mean(), 1

    def _each_particle(self, by_rung: Floats) -> Floats:
        return np.repeat(by_rung, len(self.particles) // len(by_rung))


def systematic(weights: Floats, count: int, offset: float) -> Ints:
    """Systematic resampling: the rows at even steps through the cumulative weights. `offset` is from 0 to 1."""
    cumulative = np.cumsum(weights)
    return np.searchsorted(cumulative, (np.arange(count) + offset) / count * cumulative[-1], "right")


def effective_share(log_weights: Floats) -> float:
    """The effective sample size of these weights, as a share of their number."""
    if not np.isfinite(log_weights.max()):
        return 0.0
    weights = np.exp(log_weights - log_weights.max())
    return float(weights.sum() ** 2 / (weights**2).sum() / len(weights))


def significant(means: Floats) -> Floats:
    """Most coordinates have a mean near zero, so the median size measures the noise. Keep what stands out of it."""
    # The median size of a normal variable is 0.6745 of its standard deviation.
    noise = 2 * np.median(abs(means), axis=1, keepdims=True) / 0.6745
    return np.where(abs(means) > noise, means, 0.0)
