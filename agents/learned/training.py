"""From a view of the market to a fit: the steps that all learned agents share."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from nextopen.agents.base import spec_of
from nextopen.agents.learned.backtest import Backtest, PowerBacktest
from nextopen.agents.learned.base import Learned, Progress
from nextopen.agents.learned.fits import Fit
from nextopen.agents.learned.history import History, days_within, read_history
from nextopen.agents.learned.objective import Objective, terminal_wealth
from nextopen.market.dataset import Floats
from nextopen.market.view import MarketView
from nextopen.support.errors import AgentError

LARGE_WEIGHT = 0.25


class ShortHistory(AgentError):
    def __init__(self, names: str, days: int, needed: int) -> None:
        super().__init__(f"training needs {needed} days with {names} (min_history), and there are {days}")
        self.days_missing = needed - days


def train(
    agent: Learned, view: MarketView, cost: float, seed: int, progress: Progress | None = None, days: int | None = None
) -> Fit:
    """Learn from the last `days` days of the view; by default from the agent's `years`."""
    with threadpool_limits(1, "blas"):  # a sum split over threads depends on their number
        return agent.learn(Training.of(agent, view, cost, days), seed, progress or (lambda done, total: None))


@dataclass(frozen=True)
class Training:
    agent: Learned
    history: History
    cost: float
    objective: Objective

    @classmethod
    def of(cls, agent: Learned, view: MarketView, cost: float, days: int | None = None) -> Training:
        features, needed = agent.features_to_learn(), agent.min_history
        if days is None:
            days = days_within(view, agent.years)
            if days < view.history:  # there is more, but `years` may ask for less than `min_history`
                needed = max(min(needed, days), 2)
        history = read_history(view, features, days, with_caps=agent.benchmark == "market")
        if history.days_with_choices < needed:
            raise ShortHistory(" and ".join(features.names), history.days_with_choices, needed)
        benchmark = _benchmark_returns(agent.benchmark, view, history, cost)
        return cls(agent, history, cost, Objective(agent.objective, benchmark, history.years))

    def score(self, backtest: Backtest | PowerBacktest, maps: Floats) -> Floats:
        """The objective of each map."""
        return self.objective(backtest.batches(maps, at_closes=self.objective.kind != "excess"))

    def fit(self, returns: Floats, log_scores: Floats, warnings: list[str], **found: Any) -> Fit:
        """`returns` and `log_scores`, one for each choice, are those of the map that will be traded."""
        agent, history = self.agent, self.history
        scores = np.exp(log_scores - history.each_evening(np.maximum, log_scores))
        largest = min(1 / history.each_evening(np.add, scores).min(), agent.max_weight or 1.0)
        if largest > LARGE_WEIGHT and agent.max_weight is None:
            warnings = [*warnings, f"The map put {largest:.0%} in one asset. max_weight limits that, in training too."]
        if idle := history.days - history.days_with_choices:
            names = " and ".join(agent.features_to_learn().names)
            warnings = [*warnings, f"On {idle:,} of the {history.days:,} days no asset had {names}, so it held cash."]
        reached = float(self.objective([returns[:, None]])[0])
        return Fit(
            agent=spec_of(agent),
            start=history.dates[0].item(),
            end=history.dates[-1].item(),
            days=history.days,
            assets=len(history.values) / history.days,
            **agent.features_to_learn().as_data(),
            cost=self.cost,
            max_weight=agent.max_weight,
            objective=self.objective.name,
            benchmark=agent.benchmark,
            reached=reached if np.isfinite(reached) else None,
            yearly_return=terminal_wealth(returns) ** (1 / history.years) - 1,
            benchmark_return=terminal_wealth(self.objective.benchmark) ** (1 / history.years) - 1,
            largest_weight=largest,
            warnings=warnings,
            **found,
        )


def _benchmark_returns(name: str, view: MarketView, history: History, cost: float) -> Floats:
    if name == "equal":
        return Backtest(history, np.zeros(len(history.values), np.int32), cost, None).returns(np.zeros(1))
    if name == "market":
        return PowerBacktest(history, history.log_market_weight, cost, None).returns(1.0)
    if not (assets := view.assets_of(name)):
        raise AgentError(f"the benchmark must be equal, market or a symbol listed on {view.date}, not {name!r}")
    returns = view.returns_array(history.days, np.array(assets[-1:]))[:, 0]
    if (missing := np.isnan(returns).mean()) > 0.05:
        raise AgentError(f"the benchmark {name} has no price on {missing:.0%} of the days from {history.dates[0]}")
    return np.nan_to_num(returns)
