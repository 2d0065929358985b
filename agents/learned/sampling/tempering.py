"""A group of chains: sequential Monte Carlo finds the posterior, and parallel tempering then samples it.

Each chain is a ladder of copies at inverse temperatures β up to 1. The warm ones cross between modes, and neighbours
swap places. Only the copy at β = 1 gives draws, and with their weights these follow the paper's posterior exactly.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from nextopen.agents.learned.sampling.moves import QUARTER_TURN, Block, Particles, Posterior
from nextopen.agents.learned.scoring.objective import NoPositiveObjective
from nextopen.market.dataset import Floats, Ints

PARTICLES_A_CHAIN = 16  # Sequential Monte Carlo uses this many particles for each chain.
MAX_SEARCH_STAGES = 20  # Each stage of the search for a positive start halves the prior mass, down to a millionth.
MAX_COOLING_STAGES = 30
KEPT_SHARE = 0.5  # Each stage of cooling keeps this share of the effective sample.
STAGES_A_RUNG = 1.25  # Rungs of a ladder are at most this many stages apart, or swaps would become rare.
ROUNDS_A_SWEEP = 4  # A round is one Metropolis move of each kind.
SWEEPS_A_CENTRE = 5  # In the burn-in, the centre of the ellipses is estimated again this often.
ACCEPTANCE = 0.25  # The angles of the Metropolis moves are tuned to accept this share.
BRACKET = 3.0  # A slice's first bracket is this many times the tuned angle.
FREE_ANGLE = 1.4  # With steps this long, X forgets its past in a few moves, and no warmer rung is needed.


class Draw(NamedTuple):
    """Where each chain stands after a sweep."""

    log_map: Floats
    log_hyperparameters: Floats
    objective: Floats
    weight: Floats
    sums: Floats  # by chain, of weight x (1, log map, its square) over all the sweep's moves


class ChainGroup:
    """Chains that run on one thread. Each group has its own generator and tuning, so cores change no result."""

    def __init__(self, posterior: Posterior, chains: int, max_rungs: int, seed: np.random.SeedSequence) -> None:
        self.chains, self.rng, features = chains, np.random.default_rng(seed), len(posterior.prior.shape)
        self.particles = Particles(posterior, PARTICLES_A_CHAIN * chains, self.rng)
        self.angles = np.full((len(Block), 1), QUARTER_TURN)  # for each block and rung
        self._shifts_accepted, self._shifts_tried = np.ones(features), np.ones(features)
        self._swaps = 0
        self._find_positive_start()
        self._build_ladders(self._cool(), max_rungs)

    @property
    def ladder(self) -> Floats:
        return self.particles.beta[:: self.chains]

    def burn_in(self, sweeps: int) -> Floats:
        """Tune the moves, and return a rough mean map. The tuning then stays fixed, so the chains are Markov."""
        particles, cold = self.particles, slice(-self.chains, None)
        means, log_maps = [], [particles.log_maps(cold).mean(axis=0)]
        for done in range(1, sweeps + 1):
            self._tuning_sweep()
            means.append(particles.points.reshape(len(self.ladder), self.chains, -1).mean(axis=1))
            log_maps.append(particles.log_maps(cold).mean(axis=0))
            if done % SWEEPS_A_CENTRE == 0:
                particles.centre = np.repeat(_significant(np.mean(means, axis=0)), self.chains, axis=0)
        return np.mean(log_maps, axis=0)

    def draw(self) -> Draw:
        particles, cold = self.particles, slice(-self.chains, None)
        sums = np.zeros((self.chains, 3, particles.prior.cells))
        for _ in self._sweep(tune=False):
            log_map, weight = particles.log_maps(cold), np.exp(-particles.log_tilt[cold])
            log_map -= log_map.mean(axis=1, keepdims=True)  # no portfolio depends on the level
            sums += weight[:, None, None] * np.stack([np.ones_like(log_map), log_map, log_map**2], axis=1)
        hyperparameters = particles.prior.log_hyperparameters(particles.points[cold])
        return Draw(log_map, hyperparameters, particles.values[cold].copy(), weight, sums)

    def _sweep(self, tune: bool) -> Iterator[None]:
        """The paper's slice move in each of its blocks, then Metropolis moves. Yields after each move and its swaps."""
        for block in (Block.MAP, Block.HYPERPARAMETERS):
            self.particles.slice_sample(block, BRACKET * self._each_particle(self.angles[block]))
            self._swap()
            yield
        for _ in range(ROUNDS_A_SWEEP):
            self._shift(tune)
            self._swap()
            yield
            for block in Block:
                self._step(block, tune)
                self._swap()
                yield

    def _tuning_sweep(self) -> None:
        for _ in self._sweep(tune=True):
            pass

    def _step(self, block: Block, tune: bool) -> None:
        accepted = self.particles.step(block, self._each_particle(self.angles[block]))
        if tune:
            excess = accepted.reshape(self.angles.shape[1], -1).mean(axis=1) - ACCEPTANCE
            gain = len(accepted) / len(excess) / (PARTICLES_A_CHAIN * self.chains)  # more particles measure it better
            self.angles[block] = np.minimum(self.angles[block] * np.exp(np.sqrt(gain) * excess), QUARTER_TURN)

    def _shift(self, tune: bool) -> None:
        """Shift the maps along one feature, more often along those on which shifts have been accepted."""
        odds = (self._shifts_accepted / self._shifts_tried) ** 2
        self.particles.axis = axis = int(self.rng.choice(len(odds), p=odds / odds.sum()))
        accepted = self.particles.shift()
        if tune:
            self._shifts_accepted[axis] += accepted.mean()
            self._shifts_tried[axis] += 1

    def _each_particle(self, by_rung: Floats) -> Floats:
        return np.repeat(by_rung, len(self.particles) // len(by_rung))

    def _find_positive_start(self) -> None:
        """The likelihood is zero elsewhere. Keep the better half and move it about, until a fair share is positive."""
        particles = self.particles
        for _ in range(MAX_SEARCH_STAGES):
            median = float(np.quantile(particles.values, 0.5, method="lower"))
            if (particles.values > 0).mean() >= KEPT_SHARE / 2 or not (particles.values > median).any():
                break
            particles.floor = median
            self._resample(np.where(particles.values > median, 0.0, -np.inf))
        if not (particles.values > 0).any():
            raise NoPositiveObjective(float(particles.values.max()))
        particles.floor = 0.0
        self._resample(np.where(particles.values > 0, 0.0, -np.inf))

    def _cool(self) -> list[tuple[float, Floats]]:
        """Raise β from 0 to 1. Returns each stage's β and its tuned angles."""
        particles, beta = self.particles, 0.0
        stages: list[tuple[float, Floats]] = []
        while beta < 1:
            log_likelihood = particles.posterior.log_likelihood(particles.values)
            step = _affordable_step(log_likelihood, 1 - beta) if len(stages) < MAX_COOLING_STAGES else 1 - beta
            beta = 1.0 if step == 1 - beta else beta + step
            particles.beta[:] = beta
            self._resample(step * log_likelihood)
            stages.append((beta, self.angles[:, 0].copy()))
        return stages

    def _resample(self, log_weights: Floats) -> None:
        self.particles.select(_systematic(log_weights, len(log_weights), self.rng))
        self.particles.centre[:] = _significant(self.particles.points.mean(axis=0, keepdims=True))
        self._tuning_sweep()

    def _build_ladders(self, stages: list[tuple[float, Floats]], max_rungs: int) -> None:
        """Rungs are spaced like the last stages of cooling. The burn-in lets the warm ones spread out again."""
        betas, angles = np.array([beta for beta, _ in stages]), np.array([angle for _, angle in stages]).T
        last, free = len(stages) - 1, np.flatnonzero(angles[Block.MAP] >= FREE_ANGLE)
        warmest = max(free[-1] if len(free) else 0, last - STAGES_A_RUNG * (max_rungs - 1))
        places = np.linspace(last, warmest, min(max_rungs, int(np.ceil(last - warmest)) + 1))[::-1]
        ladder, *tuned = (np.exp(np.interp(places, np.arange(len(stages)), np.log(row))) for row in (betas, *angles))
        self.angles = np.array(tuned)
        self.particles.select(self.rng.integers(len(self.particles), size=len(ladder) * self.chains))
        self.particles.beta = np.repeat(ladder, self.chains)
        self.particles.centre = np.tile(self.particles.centre[0], (len(self.particles), 1))

    def _swap(self) -> None:
        """Even and odd pairs of rungs take turns, so that a map travels along the ladder and does not diffuse."""
        particles, rungs = self.particles, self.angles.shape[1]
        if rungs == 1:
            return
        self._swaps += 1
        order = np.arange(len(particles))
        warm = order.reshape(rungs, -1)[self._swaps % 2 : -1 : 2].ravel()
        cold = warm + self.chains
        log_likelihood, beta = particles.posterior.log_likelihood(particles.values), particles.beta
        log_ratio = (beta[cold] - beta[warm]) * (log_likelihood[warm] - log_likelihood[cold])
        swapped = log_ratio > -self.rng.standard_exponential(len(warm))
        order[warm[swapped]], order[cold[swapped]] = cold[swapped], warm[swapped]
        particles.select(order)


def _affordable_step(log_likelihood: Floats, longest: float) -> float:
    """The largest rise in β, to within a tenth, whose weights keep KEPT_SHARE of the effective sample."""
    step = longest
    while True:
        weights = np.exp(step * (log_likelihood - log_likelihood.max()))
        if weights.sum() ** 2 >= KEPT_SHARE * len(weights) * (weights**2).sum():
            return step
        step *= 0.9


def _systematic(log_weights: Floats, count: int, rng: np.random.Generator) -> Ints:
    cumulative = np.cumsum(np.exp(log_weights - log_weights.max()))
    return np.searchsorted(cumulative, (np.arange(count) + rng.random()) / count * cumulative[-1], "right")


def _significant(means: Floats) -> Floats:
    """Most coordinates have a mean near zero, so the median size measures the noise. Keep what stands out of it."""
    noise = 2 * np.median(abs(means), axis=1, keepdims=True) / 0.6745
    return np.where(abs(means) > noise, means, 0.0)
