"""The Gaussian-process investment map: the paper's CAP and CAP+ROA, on any characteristics."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from nextopen.agents.learned.base import Bayesian, period_of
from nextopen.agents.learned.features import Features
from nextopen.agents.learned.fit_format import Exposure
from nextopen.agents.learned.grid import MAX_CELLS
from nextopen.support.errors import AgentError

if TYPE_CHECKING:
    from nextopen.agents.context import Day
    from nextopen.agents.learned.fits import Fit
    from nextopen.agents.learned.posterior_map import MapLearner
    from nextopen.agents.learned.sampling.chains import ChainOptions
    from nextopen.agents.learned.training import Progress, Training, TrainingPlan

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
    long_short: Annotated[bool, Field(description="learn a signed map, which shorts the assets that it ranks low")] = (
        False
    )
    gross: Annotated[float, Field(gt=0, le=20, description="with long_short, the longs plus the shorts")] = 1.0
    net: Annotated[float, Field(description="with long_short, the longs less the shorts")] = 0.0
    update: Annotated[
        Literal["never", "monthly", "quarterly", "yearly"],
        Field(description="how often the posterior follows new data"),
    ] = "never"
    half_life: Annotated[
        float | None, Field(ge=5, description="with update, the trading days after which a day counts half, or none")
    ] = 252.0
    lower_target: Annotated[bool, Field(description="aim lower if no map reaches the target")] = True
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

    _online: dict[str, Any] | None = None  # where the posterior stood after the last update
    _update_period = 0  # the month, quarter or year of the last close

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
        self._check_long_short()
        if self.update == "never" and self.half_life not in (None, GP.half_life):
            raise AgentError(f"{self._name}: half_life is for an online map, so it needs update=monthly or the like")
        if self.update != "never" and self.half_life is not None and callable(self.objective):
            raise AgentError(f"{self._name}: your own objective counts every day alike, so it needs half_life=none")

    def _check_long_short(self) -> None:
        if not self.long_short and (self.gross, self.net) != (GP.gross, GP.net):
            raise AgentError(f"{self._name}: gross and net are for a long-short map, so they need long_short=true")
        if abs(self.net) >= self.gross:
            raise AgentError(f"{self._name}: net must lie between -gross and gross, as in gross=1.6,net=1 for 130/30")
        if self.long_short and self.long_only:
            raise AgentError(f"{self._name}: long_short and long_only contradict each other")
        if self.long_short and self.k0_prior != GP.k0_prior:
            raise AgentError(f"{self._name}: k0_prior has no effect on a long-short map, whose amplitude is gross")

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
            tolerance=self.tolerance or self.gross * (0.02 if len(self.features) == 1 else 0.07),
        )

    def features_to_learn(self) -> Features:
        return Features(self.features, self.momentum_days, self.volatility_days)

    def training_plan(self, cost: float, borrow_fee: float) -> TrainingPlan:
        plan = super().training_plan(cost, borrow_fee)
        if self.update != "never":
            plan = replace(plan, half_life=self.half_life)
        if self.long_short:
            plan = replace(plan, trading=replace(plan.trading, exposure=Exposure(gross=self.gross, net=self.net)))
        if self.long_short and self.net == 0 and self.objective == "excess":
            plan = replace(plan, objective="sharpe")  # A neutral map holds no market, so has no benchmark to beat.
        return plan

    def learn(self, training: Training, seed: int, progress: Progress) -> Fit:
        return self._learner(training, seed).fit(progress)

    def _learner(self, training: Training, seed: int) -> MapLearner:
        from nextopen.agents.learned.posterior_map import MapLearner, MapOptions
        from nextopen.agents.learned.sampling.prior import Prior

        k0_prior = (0.0, 0.0) if self.long_short else self.k0_prior  # `gross` sets a long-short map's amplitude.
        options = MapOptions(
            prior=Prior(self.sides(), k0_prior, self.length_prior, self.alpha_prior),
            target=training.objective.target(self.target_mean, self.target_sd),
            lower_target=self.lower_target,
            chains=self.chain_options(),
            seed=seed if self.seed is None else self.seed,
        )
        return MapLearner(training, options)

    def _train_if_due(self, day: Day) -> None:
        policy, period = self._policy, period_of(day.date, self.update)
        super()._train_if_due(day)
        if policy is not None and self._policy is policy and period != self._update_period:
            self._train(day, self._update)
        self._update_period = period

    def _fit_in_run(self, training: Training, seed: int) -> Fit:
        if self.update == "never":
            return super()._fit_in_run(training, seed)
        self._online = None
        return self._update(training, seed)

    def _update(self, training: Training, seed: int) -> Fit:
        learner, state, self._online = self._learner(training, seed), self._online, None
        fit, self._online = learner.start_online() if state is None else learner.update(state)
        return fit
