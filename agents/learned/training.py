"""From a view of the market to a fit: the steps that all learned agents share."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from nextopen.agents.learned.features import Features
from nextopen.agents.learned.fits import Fit
from nextopen.agents.learned.scoring.backtest import Backtest, PowerBacktest
from nextopen.agents.learned.scoring.data import TrainingData, days_within, read_training_data
from nextopen.agents.learned.scoring.objective import Objective, terminal_wealth
from nextopen.market.dataset import Floats
from nextopen.market.view import MarketView
from nextopen.support.errors import AgentError

Progress: TypeAlias = Callable[[int, int], None]  # It is told the draws done, and the most that there can be.
LARGE_WEIGHT = 0.25


class ShortHistory(AgentError):
    """There are too few days to train on so far."""

    def __init__(self, names: str, days: int, needed: int) -> None:
        super().__init__(f"training needs {needed} days with {names} (min_history), and there are {days}")
        self.days_missing = needed - days


@dataclass(frozen=True, kw_only=True)
class TrainingPlan:
    """What an agent asks training to do. Most fields are its parameters of the same name."""

    agent: str  # its spec
    features: Features
    years: float
    min_history: int
    objective: str | Callable[..., float]
    benchmark: str
    cost: float
    max_weight: float | None


@dataclass(frozen=True)
class Training:
    """A plan with the data and the objective that it leads to. It scores maps, and writes the fit of the chosen one."""

    plan: TrainingPlan
    data: TrainingData
    objective: Objective

    @classmethod
    def of(cls, plan: TrainingPlan, view: MarketView, days: int | None = None) -> Training:
        """On the last `days` days of the view; by default on the plan's `years`."""
        needed = plan.min_history
        if days is None:
            days = days_within(view, plan.years)
            if days < view.history:  # There is more history, but `years` may ask for less than `min_history`.
                needed = max(min(needed, days), 2)
        data = read_training_data(view, plan.features, days, with_caps=plan.benchmark == "market")
        if data.days_with_candidates < needed:
            raise ShortHistory(" and ".join(plan.features.names), data.days_with_candidates, needed)
        benchmark = _benchmark_returns(plan.benchmark, view, data, plan.cost)
        return cls(plan, data, Objective(plan.objective, benchmark, data.years))

    def score(self, backtest: Backtest | PowerBacktest, maps: Floats) -> Floats:
        """The objective of each map."""
        return self.objective(backtest.batches(maps, at_closes=self.objective.kind != "excess"))

    def fit(self, returns: Floats, log_scores: Floats, warnings: dict[str, str], **found: Any) -> Fit:
        """`returns` and `log_scores`, one for each candidate, are those of the map that will be traded.

        `warnings` are by their labels, and `found` holds the fields that belong to one kind of fit.
        """
        plan, data = self.plan, self.data
        scores = np.exp(log_scores - data.over_each_evening(np.maximum, log_scores))
        largest = min(1 / data.over_each_evening(np.add, scores).min(), plan.max_weight or 1.0)
        if largest > LARGE_WEIGHT and plan.max_weight is None:
            warnings = warnings | {
                "concentrated": f"The map put {largest:.0%} in one asset. max_weight limits that, in training too."
            }
        if idle := data.days - data.days_with_candidates:
            names = " and ".join(plan.features.names)
            warnings = warnings | {
                "idle-days": f"On {idle:,} of the {data.days:,} days no asset had {names}, so it held cash."
            }
        reached = float(self.objective([returns[:, None]])[0])
        return Fit(
            agent=plan.agent,
            start=data.dates[0].item(),
            end=data.dates[-1].item(),
            spans=[(data.dates[0].item(), data.dates[-1].item())],
            days=data.days,
            assets=len(data.values) / data.days,
            **plan.features.as_data(),
            cost=plan.cost,
            max_weight=plan.max_weight,
            objective=self.objective.name,
            benchmark=plan.benchmark,
            reached=reached if np.isfinite(reached) else None,
            yearly_return=terminal_wealth(returns) ** (1 / data.years) - 1,
            benchmark_return=terminal_wealth(self.objective.benchmark) ** (1 / data.years) - 1,
            largest_weight=largest,
            warnings=list(warnings.values()),
            labels=list(warnings),
            **found,
        )


def _benchmark_returns(name: str, view: MarketView, data: TrainingData, cost: float) -> Floats:
    if name == "equal":
        return Backtest(data, np.zeros(len(data.values), np.int32), cost, None).returns(np.zeros(1))
    if name == "market":
        return PowerBacktest(data, data.log_market_weight, cost, None).returns(1.0)
    if not (assets := view.assets_of(name)):
        raise AgentError(f"the benchmark must be equal, market or a symbol listed on {view.date}, not {name!r}")
    returns = view.returns_array(data.days, np.array(assets[-1:]))[:, 0]
    if (missing := np.isnan(returns).mean()) > 0.05:
        raise AgentError(f"the benchmark {name} has no price on {missing:.0%} of the days from {data.dates[0]}")
    return np.nan_to_num(returns)
