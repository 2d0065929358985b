"""The Gaussian-process investment map: the paper's CAP and CAP+ROA, on any characteristics."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import BeforeValidator, Field

from nextopen.agents.learned.base import Bayesian
from nextopen.agents.learned.features import Features
from nextopen.agents.learned.grid import MAX_CELLS
from nextopen.support.errors import AgentError

if TYPE_CHECKING:
    from nextopen.agents.learned.fits import Fit
    from nextopen.agents.learned.sampling.chains import ChainOptions
    from nextopen.agents.learned.training import Progress, Training

DEFAULT_SIDE = {1: 32, 2: 16, 3: 8, 4: 5, 5: 4, 6: 3}  # by the number of features


def _several(value: Any) -> Any:
    return value.split("+") if isinstance(value, str) else [value] if isinstance(value, int) else value


LogNormal = tuple[Annotated[float, Field(ge=-10, le=10)], Annotated[float, Field(ge=0, le=3)]]


class GP(Bayesian, name="gp"):
    """Weights from a learned function of characteristics, whose logarithm is a Gaussian process."""

    features: Annotated[
        tuple[str, ...],
        BeforeValidator(_several),
        Field(min_length=1, max_length=6, description="as cap+roa: characteristics, cap, momentum or volatility"),
    ] = ("cap",)
    cells: Annotated[
        tuple[Annotated[int, Field(ge=2, le=64)], ...] | None,
        BeforeValidator(_several),
        Field(description="for every feature, or for each as 24+8; by default 32 for one, 16 for two, 8 for three"),
    ] = None
    momentum_days: Annotated[int, Field(ge=2, le=10_000, description="the window of `momentum`")] = (
        Features.momentum_days
    )
    volatility_days: Annotated[int, Field(ge=2, le=10_000, description="the window of `volatility`")] = (
        Features.volatility_days
    )
    k0_prior: Annotated[LogNormal, Field(description="mean+sd of log k0, the map's amplitude")] = (0.0, 1.0)
    length_prior: Annotated[LogNormal, Field(description="mean+sd of each log length scale")] = (0.0, 1.0)
    alpha_prior: Annotated[LogNormal, Field(description="mean+sd of each log alpha")] = (0.0, 1.0)
    chains: Annotated[int, Field(ge=4, le=256, description="Markov chains; each 16 can use a core")] = 32
    temperatures: Annotated[int, Field(ge=1, le=16, description="the most tempered copies in each chain")] = 4
    burn_in: Annotated[int, Field(ge=0, le=10_000, description="draws to drop, in which the moves are tuned")] = 30
    draws: Annotated[int, Field(ge=10, le=10_000, description="the most to keep from each chain")] = 550
    tolerance: Annotated[
        float | None, Field(gt=0, description="sample until another seed would change the weights by less than this")
    ] = None

    def __init__(self, **parameters: Any) -> None:
        super().__init__(**parameters)
        if len(set(self.features)) < len(self.features):
            raise AgentError(f"{self._name}: a feature is named twice in {'+'.join(self.features)}")
        if self.cells is not None and len(self.cells) not in (1, len(self.features)):
            raise AgentError(
                f"{self._name}: cells takes one number, or one for each of the {len(self.features)} features"
            )
        if (count := math.prod(self.sides())) > MAX_CELLS:
            raise AgentError(f"{self._name}: the grid would have {count:,} cells, and the limit is {MAX_CELLS:,}")

    def sides(self) -> tuple[int, ...]:
        cells = self.cells or (DEFAULT_SIDE[len(self.features)],)
        return cells * len(self.features) if len(cells) == 1 else cells

    def chain_options(self) -> ChainOptions:
        from nextopen.agents.learned.sampling.chains import ChainOptions
        from nextopen.agents.learned.sampling.diagnostics import Thresholds

        return ChainOptions(
            chains=self.chains,
            temperatures=self.temperatures,
            burn_in=self.burn_in,
            draws=self.draws,
            thresholds=Thresholds(self.max_rhat, self.min_ess),
            tolerance=self.tolerance or (0.02 if len(self.features) == 1 else 0.07),
        )

    def features_to_learn(self) -> Features:
        return Features(self.features, self.momentum_days, self.volatility_days)

    def learn(self, training: Training, seed: int, progress: Progress) -> Fit:
        from nextopen.agents.learned.posterior_map import posterior_map
        from nextopen.agents.learned.sampling.prior import Prior

        prior = Prior(self.sides(), self.k0_prior, self.length_prior, self.alpha_prior)
        target = training.objective.target(self.target_mean, self.target_sd)
        return posterior_map(
            training, prior, target, self.chain_options(), seed if self.seed is None else self.seed, progress
        )
