"""The diversity-weighted portfolio with a learned exponent: the paper's DWP* and DWP."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field

from nextopen.agents.learned.base import Bayesian, Learned
from nextopen.support.errors import AgentError

if TYPE_CHECKING:
    from nextopen.agents.learned.fits import Fit
    from nextopen.agents.learned.training import Progress, Training

MAX_GRID_POINTS = 10_000


class LearnedDwp(Learned):
    """An agent that learns the exponent p of the market weights, within a range."""

    p_min: Annotated[float, Field(ge=-50, description="the smallest exponent")] = -8.0
    p_max: Annotated[float, Field(le=50, description="the largest exponent")] = 8.0
    p_step: Annotated[float, Field(ge=1e-6, description="the grid's spacing")] = 0.05

    def __init__(self, **parameters: Any) -> None:
        super().__init__(**parameters)
        if not 1 <= round((self.p_max - self.p_min) / self.p_step, 6) < MAX_GRID_POINTS:
            raise AgentError(f"{self._name}: p_min to p_max by p_step must give from 2 to {MAX_GRID_POINTS:,} points")


class DwpGrid(LearnedDwp, name="dwp-grid"):
    """Market weights to the power p, for the p on a grid that did best in the past."""

    def learn(self, training: Training, seed: int, progress: Progress) -> Fit:
        from nextopen.agents.learned.exponent import ExponentRange, best_exponent

        return best_exponent(training, ExponentRange(self.p_min, self.p_max, self.p_step))


class DwpBayes(LearnedDwp, Bayesian, name="dwp-bayes"):
    """Market weights to the power p, for the posterior mean of p by Metropolis-Hastings."""

    chains: Annotated[int, Field(ge=2, le=64, description="Markov chains")] = 16
    burn_in: Annotated[int, Field(ge=0, le=100_000, description="draws to drop at the start of each chain")] = 5000
    draws: Annotated[int, Field(ge=10, le=200_000, description="the most to keep from each chain")] = 20_000
    proposal_sd: Annotated[float, Field(gt=0, description="of the Gaussian proposal")] = 0.5

    def learn(self, training: Training, seed: int, progress: Progress) -> Fit:
        from nextopen.agents.learned.exponent import ExponentRange, MetropolisOptions, posterior_exponent

        exponents = ExponentRange(self.p_min, self.p_max, self.p_step)
        target = training.objective.target(self.target_mean, self.target_sd)
        options = MetropolisOptions(
            chains=self.chains,
            burn_in=self.burn_in,
            draws=self.draws,
            proposal_sd=self.proposal_sd,
            max_rhat=self.max_rhat,
            min_ess=self.min_ess,
        )
        return posterior_exponent(
            training, exponents, target, options, seed if self.seed is None else self.seed, progress
        )
