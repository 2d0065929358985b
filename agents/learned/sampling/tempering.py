"""A group of chains: sequential Monte Carlo finds the posterior, and parallel tempering then samples it.

Each chain is a ladder of copies at inverse temperatures β up to 1. The warm ones cross between modes, and neighbours
swap places. Only the copy at β = 1 gives draws, and with their weights these follow the paper's posterior exactly.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from nextopen.agents.learned.sampling.draws import MAX_KEPT_VALUES, Draws, log_ladder_density
from nextopen.agents.learned.sampling.moves import Block, Particles, Posterior
from nextopen.agents.learned.sampling.smc import ParticleSampler, effective_share, significant
from nextopen.agents.learned.scoring.objective import NoPositiveObjective
from nextopen.market.dataset import Floats

PARTICLES_A_CHAIN = 16  # Sequential Monte Carlo uses this many particles for each chain.
MAX_SEARCH_STAGES = 20  # Each stage of the search for a positive start halves the prior mass, down to a millionth.
MAX_COOLING_STAGES = 30
KEPT_SHARE = 0.5  # Each stage of cooling keeps this share of the effective sample.
STAGES_A_RUNG = 1.25  # Rungs of a ladder are at most this many stages apart, or swaps would become rare.
SWEEPS_A_CENTRE = 5  # In the burn-in, the centre of the ellipses is estimated again this often.
FREE_ANGLE = 1.4  # With steps this long, X forgets its past in a few moves, and no warmer rung is needed.


class SweepResult(NamedTuple):
    """Where the cold rung of each chain stands after a sweep."""

    log_map: Floats
    log_hyperparameters: Floats
    objective: Floats
    weight: Floats
    sums: Floats  # by chain, of weight x (1, log map, its square) over all the sweep's moves


class GroupState(NamedTuple):
    """Where a group's chains stand, and how their moves are tuned."""

    points: Floats
    ladder: Floats
    angles: Floats
    shifts: Floats
    centres: Floats  # for each rung


class ChainGroup(ParticleSampler):
    """Chains that run on one thread. Each group has its own generator and tuning, so cores change no result."""

    def __init__(self, particles: Particles, chains: int) -> None:
        super().__init__(particles)
        self.chains, self.full_count, self._swaps = chains, PARTICLES_A_CHAIN * chains, 0
        self._kept: list[tuple[np.ndarray, ...]] = []
        self._sweeps_seen, self._keep_every = 0, 1

    @classmethod
    def from_prior(cls, posterior: Posterior, chains: int, max_rungs: int, seed: np.random.SeedSequence) -> ChainGroup:
        rng = np.random.default_rng(seed)
        points = rng.standard_normal((PARTICLES_A_CHAIN * chains, posterior.prior.size))
        group = cls(Particles(posterior, points, rng), chains)
        group._find_positive_start()
        group._build_ladders(group._cool(), max_rungs)
        return group

    @classmethod
    def resume(
        cls, posterior: Posterior, state: GroupState, emphasis: Floats, seed: np.random.SeedSequence
    ) -> ChainGroup:
        """Go on from a state on a posterior that has changed since. Maps that it rules out become copies of others."""
        particles = Particles(posterior, state.points.copy(), np.random.default_rng(seed))
        if not len(living := np.flatnonzero(particles.values > 0)):
            raise NoPositiveObjective(float(particles.values.max()))
        rows = np.arange(len(particles))
        particles.select(np.where(particles.values > 0, rows, particles.rng.choice(living, len(rows))))
        particles.emphasise(emphasis)
        group = cls(particles, len(particles) // len(state.ladder))
        group.angles, group.shifts = state.angles.copy(), state.shifts.copy()
        particles.beta = np.repeat(state.ladder, group.chains)
        particles.centre = np.repeat(state.centres, group.chains, axis=0)
        return group

    def state(self) -> GroupState:
        centres = self.particles.centre[:: self.chains].copy()
        return GroupState(self.particles.points, self.ladder.copy(), self.angles, self.shifts, centres)

    @property
    def ladder(self) -> Floats:
        return self.particles.beta[:: self.chains]

    def burn_in(self, sweeps: int) -> Floats:
        """Tune the moves, and return a rough mean map. The tuning then stays fixed, so the chains are Markov."""
        particles, cold = self.particles, slice(-self.chains, None)
        means, log_maps = [], [particles.log_maps(cold).mean(axis=0)]
        for done in range(1, sweeps + 1):
            self.tune(self.sweep)
            means.append(particles.points.reshape(len(self.ladder), self.chains, -1).mean(axis=1))
            log_maps.append(particles.log_maps(cold).mean(axis=0))
            if done % SWEEPS_A_CENTRE == 0:
                particles.centre = np.repeat(significant(np.mean(means, axis=0)), self.chains, axis=0)
        return np.mean(log_maps, axis=0)

    def draw(self, keep: bool = False) -> SweepResult:
        """Make a sweep. With `keep`, `kept_draws` will have where it ended."""
        particles, cold = self.particles, slice(-self.chains, None)
        sums = np.zeros((self.chains, 3, particles.prior.cells))
        for _ in self.sweep(tune=False):
            log_map = particles.posterior.identified(particles.log_maps(cold))
            weight = np.exp(-particles.log_tilt[cold])
            sums += weight[:, None, None] * np.stack([np.ones_like(log_map), log_map, log_map**2], axis=1)
        if keep:
            self._keep_every_rung()
        hyperparameters = particles.prior.log_hyperparameters(particles.points[cold])
        return SweepResult(log_map, hyperparameters, particles.values[cold].copy(), weight, sums)

    def kept_draws(self, first_chain: int, cohort: int) -> list[Draws]:
        """The draws of each sweep that was kept, with the chains numbered from `first_chain`."""
        log_maps, hyperparameters, values, log_tilt = map(np.array, zip(*self._kept, strict=True))
        log_likelihood = self.particles.posterior.log_likelihood(values).reshape(len(values), -1, self.chains)
        log_proposal = log_ladder_density(log_likelihood, self.ladder).reshape(values.shape) + log_tilt
        chain = first_chain + np.arange(len(self.particles)) % self.chains
        sweeps = zip(log_maps, hyperparameters, log_proposal, strict=True)
        return [Draws(*sweep, chain=chain, cohort=np.full(len(chain), cohort)) for sweep in sweeps]

    def _keep_every_rung(self) -> None:
        """Once the sweeps kept fill their room, every other one is dropped, and they are kept half as often."""
        particles, self._sweeps_seen = self.particles, self._sweeps_seen + 1
        if self._sweeps_seen % self._keep_every:
            return
        log_maps = particles.posterior.identified(particles.log_maps(slice(None))).astype(np.float32)
        hyperparameters = particles.prior.log_hyperparameters(particles.points).astype(np.float32)
        self._kept.append((log_maps, hyperparameters, particles.values.copy(), particles.log_tilt.copy()))
        if len(self._kept) >= 2 * max(MAX_KEPT_VALUES // log_maps.size, 4):
            self._kept, self._keep_every = self._kept[1::2], 2 * self._keep_every

    def sweep(self, tune: bool) -> Iterator[None]:
        for _ in super().sweep(tune):
            self._swap()
            yield

    def _find_positive_start(self) -> None:
        """The likelihood is zero elsewhere. Keep the better half and move it about, until a fair share is positive."""
        particles = self.particles
        for _ in range(MAX_SEARCH_STAGES):
            median = float(np.quantile(particles.values, 0.5, method="lower"))
            if (particles.values > 0).mean() >= KEPT_SHARE / 2 or not (particles.values > median).any():
                break
            self.keep_above(median)
        if not (particles.values > 0).any():
            raise NoPositiveObjective(float(particles.values.max()))
        self.keep_above(0.0)

    def _cool(self) -> list[tuple[float, Floats]]:
        """Raise β from 0 to 1. Returns each stage's β and its tuned angles."""
        particles, beta = self.particles, 0.0
        stages: list[tuple[float, Floats]] = []
        while beta < 1:
            log_likelihood = particles.posterior.log_likelihood(particles.values)
            step = _affordable_step(log_likelihood, 1 - beta) if len(stages) < MAX_COOLING_STAGES else 1 - beta
            beta = 1.0 if step == 1 - beta else beta + step
            particles.beta[:] = beta
            self.resample(step * log_likelihood)
            self.tune(self.sweep)
            stages.append((beta, self.angles[:, 0].copy()))
        return stages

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
    while effective_share(step * log_likelihood) < KEPT_SHARE:
        step *= 0.9
    return step
