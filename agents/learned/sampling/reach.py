"""Whether any map can reach the target, and what to aim for if none can.

With a target far out of reach, the posterior shrinks to a few maps that fit the past best, far apart from each other.
Chains cannot cross between them, so the result would depend on the seed.
"""

from __future__ import annotations

import numpy as np

from nextopen.agents.learned.sampling.moves import Particles, Posterior
from nextopen.agents.learned.sampling.smc import ParticleSampler
from nextopen.agents.learned.scoring.objective import ObjectiveTarget

PRIOR_DRAWS, BEST_DRAWS = 2048, 4  # The mean of the best 4 is about what one map in a thousand scores.
SEARCHERS, SEARCH_STAGES = 128, 8  # Each stage keeps a quarter, so the last explores the best millionth of the prior.


class Reach:
    """The objectives of maps from the prior. Its own seed is fixed, so that every seed samples the same posterior."""

    def __init__(self, posterior: Posterior) -> None:
        rng = np.random.default_rng(0)
        self._particles = Particles(posterior, rng.standard_normal((PRIOR_DRAWS, posterior.prior.size)), rng)
        self._particles.select(np.argsort(-self._particles.values, kind="stable")[:SEARCHERS])
        self._one_in_a_thousand = float(self._particles.values[:BEST_DRAWS].mean())

    @property
    def evaluations(self) -> int:
        return self._particles.evaluations

    def lowered(self, target: ObjectiveTarget) -> ObjectiveTarget:
        """At most what one map in a thousand from the prior scores, if that is positive."""
        return target.at_most(self._one_in_a_thousand) if self._one_in_a_thousand > 0 else target

    def includes(self, value: float) -> bool:
        """Search for a map with so high an objective, by subset simulation (Au and Beck, 2001)."""
        particles, sampler = self._particles, ParticleSampler(self._particles)
        for _ in range(SEARCH_STAGES):
            best, floor = particles.values.max(), float(np.quantile(particles.values, 0.75, method="lower"))
            if best >= value or best == floor:
                break
            sampler.keep_above(floor)
        return bool(particles.values.max() >= value)
