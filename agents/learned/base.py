"""What the learned agents share: when to train, how to load a fit, and how to trade a map."""

from __future__ import annotations

import datetime
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import numpy as np
from pydantic import Field, PositiveInt

from nextopen.agents.base import RULES, Skippable, parameter_model, parameters_of, rules_of, spec_of, text_of
from nextopen.agents.learned.features import Features, is_complete
from nextopen.agents.learned.fits import Fit
from nextopen.agents.learned.policy import Policy
from nextopen.agents.limits import limit_weight
from nextopen.market.dataset import Floats
from nextopen.support.errors import AgentError

if TYPE_CHECKING:
    from nextopen.agents.context import Day
    from nextopen.agents.learned.training import Progress, Training, TrainingPlan
    from nextopen.market.view import MarketView

MODELLED_RULES = ("long_only", "max_weight", "rebalance", "speed")
MONTHS_A_PERIOD = {"monthly": 1, "quarterly": 3, "yearly": 12}


def period_of(date: datetime.date, every: str | int) -> int:
    """The number of the date's month, quarter or year; 0 if `every` is none of those."""
    months = MONTHS_A_PERIOD.get(str(every))
    return (12 * date.year + date.month - 1) // months if months else 0


class Learned(Skippable):
    """An agent that learns its map from the history up to its decision day, or loads one."""

    years: Annotated[float, Field(gt=0, le=1000, description="how much history to train on, at most")] = 10.0
    min_history: Annotated[int, Field(ge=2, description="the fewest trading days to train on")] = 504
    min_coverage: Annotated[
        float, Field(ge=0, le=1, description="train only on days when this share of the universe has the features")
    ] = 0.5
    refit: Annotated[
        Literal["never", "yearly", "quarterly", "monthly"] | PositiveInt,
        Field(description="never, yearly, quarterly, monthly or every N trading days"),
    ] = "never"
    objective: Annotated[
        Literal["excess", "sharpe"] | Callable[..., float],
        Field(description="excess (wealth over the benchmark), sharpe, or file.py:function of (returns, benchmark)"),
    ] = "excess"
    benchmark: Annotated[str, Field(description="equal or market weights in the map's assets, or a symbol")] = "equal"
    file: Annotated[Path | None, Field(description="a fit from `nextopen fit`, to trade without training")] = None
    in_sample: Annotated[bool, Field(description="allow that fit on the days that it was trained on")] = False

    _policy: Policy | None = None
    _days_to_wait = 0  # until there can be enough history, or until the next refit
    _period = 0  # the month, quarter or year in which it last trained
    _lacking: tuple[str, ...] = ()  # the symbols that lack a feature, and have had their notice

    def __init__(self, **parameters: Any) -> None:
        super().__init__(**parameters)
        if self.in_sample and self.file is None:
            raise AgentError(f"{self._name}: in_sample is for a saved fit, so it needs file=")

    @property
    def warmup(self) -> int:
        return 0 if self.file else min(self.min_history, max(round(252 * self.years), 2))

    def features_to_learn(self) -> Features:
        return Features(["cap"])

    def learn(self, training: Training, seed: int, progress: Progress) -> Fit:
        raise NotImplementedError

    def prepare(
        self,
        view: MarketView,
        cost: float,
        borrow_fee: float = 0.0,
        days: int | None = None,
        costs_left_out: tuple[str, ...] = (),
    ) -> Training:
        """Read the last `days` days of the view; by default the agent's `years`."""
        from nextopen.agents.learned.training import Training  # Trading a saved fit does without training's modules.

        return Training.of(replace(self.training_plan(cost, borrow_fee), costs_left_out=costs_left_out), view, days)

    def training_plan(self, cost: float, borrow_fee: float) -> TrainingPlan:
        from nextopen.agents.learned.scoring.backtest import Trading
        from nextopen.agents.learned.training import TrainingPlan

        speed = 1.0 if self.speed == "auto" else self.speed
        return TrainingPlan(
            agent=spec_of(self),
            features=self.features_to_learn(),
            years=self.years,
            min_history=self.min_history,
            min_coverage=self.min_coverage,
            objective=self.objective,
            benchmark=self.benchmark,
            half_life=None,
            trading=Trading(
                cost=cost, borrow_fee=borrow_fee, max_weight=self.max_weight, rebalance=self.rebalance, speed=speed
            ),
            left_out=[rule for rule, value in rules_of(self).items() if rule not in MODELLED_RULES or value == "auto"],
        )

    def save_state(self) -> dict[str, Any]:
        return super().save_state() | {"_policy": self._policy and self._policy.as_data()}

    def load_state(self, state: dict[str, Any]) -> None:
        policy = state.get("_policy")
        super().load_state(state | {"_policy": policy and Policy.from_data(policy)})

    def on_start(self, day: Day) -> None:
        if self.file is not None:
            self._adopt(self._load(self.file, day), day)

    def on_close(self, day: Day) -> Floats | None:
        self._train_if_due(day)
        return None if self._policy is None else self._weights(self._policy, day)

    def _on_skipped_day(self, day: Day) -> None:
        self._train_if_due(day)

    def _train_if_due(self, day: Day) -> None:
        self._days_to_wait -= 1
        period = period_of(day.date, self.refit)
        is_due = self._policy is None or isinstance(self.refit, int) or period != self._period
        if is_due and self._days_to_wait <= 0 and self._train(day, self._fit_in_run):
            self._period, self._days_to_wait = period, self.refit if isinstance(self.refit, int) else 0

    def _fit_in_run(self, training: Training, seed: int) -> Fit:
        return self.learn(training, seed, lambda done, total: None)

    def _train(self, day: Day, fit_of: Callable[[Training, int], Fit]) -> bool:
        """Replace the policy, unless there is too little history. Returns whether it did."""
        from nextopen.agents.learned.scoring.objective import NoPositiveObjective
        from nextopen.agents.learned.training import ShortHistory

        try:
            training = self.prepare(day, day.cost, day.borrow_fee, costs_left_out=day.costs_by_size)
        except ShortHistory as error:
            day.notice("warm-up", f"{error}; until then it {'holds cash' if self._policy is None else 'keeps its map'}")
            self._days_to_wait = max(self._days_to_wait, error.days_missing)
            return False
        try:
            self._adopt(fit_of(training, day.seed), day)
        except NoPositiveObjective as error:
            self._policy = Policy(training.plan.features, exposure=training.plan.trading.exposure)
            holding = "cash" if self._policy.exposure else "equal weights"
            day.notice("no fit", f"{error}. Until the next fit it holds {holding}, which is the prior's mean")
            day.label("no-fit")
        return True

    def _adopt(self, fit: Fit, day: Day) -> None:
        self._policy = Policy.of(fit)
        day.keep_fit(fit.kind, fit.model_dump(mode="json"))
        for warning in fit.warnings:
            day.notice("fit", warning)
        for label in fit.labels:
            day.label(label)

    def _load(self, file: Path, day: Day) -> Fit:
        fit = Fit.load(file)
        if fit.kind not in [getattr(base, "_name", "") for base in type(self).__mro__]:
            raise AgentError(f"{file} is a fit of {fit.kind}: load it with {fit.kind}:file=...")
        fields, trained_with = parameter_model(type(self)).model_fields, fit.agent.partition(":")[2].split(",")
        for name, value in parameters_of(self).items():
            is_given = text_of(value) != text_of(fields[name].default) and name not in (*RULES, "file", "in_sample")
            if is_given and (name in ("refit", "update") or f"{name}={text_of(value)}" not in trained_with):
                raise AgentError(f"{name}={text_of(value)} is for training, but {file} is trained already: {fit.agent}")
        if day.date < fit.end:
            if not self.in_sample:
                raise AgentError(
                    f"{file} was trained on data up to {fit.end}, which is the future on {day.date}. Start on "
                    f"{fit.end} or later, or add in_sample=true for a run that is labelled in-sample"
                )
            day.label("in-sample")
        for difference in self._differences_from_training(fit, day):
            day.notice("fit", difference)
            day.label("other-terms")
        return fit

    def _differences_from_training(self, fit: Fit, day: Day) -> Iterator[str]:
        if fit.cost != day.cost:
            yield f"It was trained at {fit.cost * 1e4:g} bps, and this run pays {day.cost * 1e4:g}."
        if day.costs_by_size:
            yield f"It was trained without {' and '.join(day.costs_by_size)}, which this run pays."
        if fit.exposure and fit.borrow_fee != day.borrow_fee:
            yield f"It was trained with borrow_fee={fit.borrow_fee:g}, and this run has {day.borrow_fee:g}."
        for rule in ("rebalance", "speed"):
            if (trained := getattr(fit, rule)) != (traded := getattr(self, rule)):
                yield f"It was trained for {rule}={text_of(trained)}, and is traded with {rule}={text_of(traded)}."

    def _weights(self, policy: Policy, day: Day) -> Floats:
        values = policy.features.today(day)
        known = is_complete(values)
        self._notice_lacking(tuple(compress(day.symbols, (~known).tolist())), policy.features.names, values, day)
        weights = np.zeros(len(known))
        if known.any():
            weights[known] = policy.weights(values[known])
        # The agent's own cap is applied by the trading rules. A loaded map keeps the one that it was trained under.
        return limit_weight(weights, policy.max_weight) if policy.max_weight and not self.max_weight else weights

    def _notice_lacking(self, lacking: tuple[str, ...], features: Sequence[str], values: Floats, day: Day) -> None:
        if lacking != self._lacking:
            for symbol in sorted(set(lacking) - set(self._lacking)):
                name = features[int(np.isnan(values[day.symbols.index(symbol)]).argmax())]
                day.notice(f"no {name}", f"its {name} is unknown, so it gets no weight until it is", symbol)
            self._lacking = lacking


class Bayesian(Learned):
    """A learned agent whose likelihood is a Gamma density of the objective."""

    target_mean: Annotated[
        float | None,
        Field(ge=1e-9, le=1e12, description="of the objective; by default 13.5% a year over the benchmark"),
    ] = None
    target_sd: Annotated[float | None, Field(ge=1e-9, le=1e12, description="by default a 14th of the mean")] = None
    seed: Annotated[int | None, Field(ge=0, description="for the sampler; by default the run's")] = None
    max_rhat: Annotated[float, Field(gt=1, description="sample until split R-hat is below this")] = 1.05
    min_ess: Annotated[float, Field(ge=0, description="sample until the effective sample size is above this")] = 400.0

    def __init__(self, **parameters: Any) -> None:
        super().__init__(**parameters)
        if callable(self.objective) and self.target_mean is None:
            raise AgentError(f"{self._name}: your own objective needs target_mean, the value that you think is good")
