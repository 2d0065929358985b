"""From a view of the market to a fit: the steps that all learned agents share."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from nextopen.agents.learned.features import Features
from nextopen.agents.learned.fits import Fit
from nextopen.agents.learned.scoring.backtest import Backtest, PowerBacktest, Trading
from nextopen.agents.learned.scoring.data import DAYS_A_YEAR, TrainingData, days_within, read_training_data
from nextopen.agents.learned.scoring.objective import Objective, terminal_wealth
from nextopen.market.dataset import Floats
from nextopen.market.view import MarketView
from nextopen.support.errors import AgentError

Progress: TypeAlias = Callable[[int, int], None]  # It is told the draws done, and the most that there can be.
LARGE_WEIGHT = 0.25  # of the gross exposure


class ShortHistory(AgentError):
    """There are too few days to train on so far."""

    def __init__(self, plan: TrainingPlan, days: int, needed: int) -> None:
        names = " and ".join(plan.features.names)
        super().__init__(
            f"training needs {needed} days (min_history) on which at least {plan.min_coverage:.0%} of the universe "
            f"(min_coverage) has {names}, and there are {days}"
        )
        self.days_missing = needed - days


@dataclass(frozen=True, kw_only=True)
class TrainingPlan:
    """What an agent asks training to do. Most fields are its parameters of the same name."""

    agent: str  # its spec
    features: Features
    years: float
    min_history: int
    min_coverage: float
    objective: str | Callable[..., float]
    benchmark: str
    half_life: float | None
    trading: Trading
    left_out: list[str]  # the trading rules that are set, but that training does not model
    costs_left_out: tuple[str, ...] = ()  # The run's costs that depend on the size of an order.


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
        data = read_training_data(view, plan.features, days, plan.min_coverage, with_caps=plan.benchmark == "market")
        if data.days_with_candidates < needed:
            raise ShortHistory(plan, data.days_with_candidates, needed)
        benchmark = _benchmark_returns(
            plan.benchmark, view, data, replace(plan.trading, max_weight=None, exposure=None)
        )
        memory = None if plan.half_life is None else 0.5 ** ((data.age - data.age[-1]) / plan.half_life)
        years = data.years if memory is None else float(memory @ data.calendar_days) / DAYS_A_YEAR
        return cls(plan, data, Objective(plan.objective, benchmark, years, memory))

    def score(self, backtest: Backtest | PowerBacktest, maps: Floats) -> Floats:
        """The objective of each map."""
        return self.objective(backtest.batches(maps, at_closes=self.objective.needs_closes))

    def fit(self, returns: Floats, largest_weight: float, warnings: dict[str, str], **found: Any) -> Fit:
        """`returns` and `largest_weight` are those of the map that will be traded.

        `warnings` are by their labels, and `found` holds the fields that belong to one kind of fit.
        """
        plan, data, trading = self.plan, self.data, self.plan.trading
        assets, gross = len(data.values) / data.days_with_candidates, trading.exposure.gross if trading.exposure else 1
        warnings = warnings.copy()
        if largest_weight > gross * max(LARGE_WEIGHT, 2 / assets) and trading.max_weight is None:
            warnings["concentrated"] = (
                f"The map put {largest_weight:.0%} in one asset. max_weight limits that, in training too."
            )
        if plan.left_out:
            warnings["rules-left-out"] = f"Training leaves out {' and '.join(plan.left_out)}, which trading applies."
        if plan.costs_left_out:
            warnings["costs-left-out"] = (
                f"Training leaves out {' and '.join(plan.costs_left_out)}, and pays only cost_bps and slippage_bps."
            )
        reached = float(self.objective([returns[:, None]])[0])
        return Fit(
            agent=plan.agent,
            start=data.evenings[0].item(),
            end=data.mornings[-1].item(),
            spans=data.span_dates(),
            days=data.days_with_candidates,
            assets=assets,
            **plan.features.as_data(),
            **vars(trading),
            left_out=plan.left_out,
            half_life=plan.half_life,
            objective=self.objective.name,
            benchmark=plan.benchmark,
            reached=reached if np.isfinite(reached) else None,
            yearly_return=terminal_wealth(returns) ** (1 / data.years) - 1,
            benchmark_return=terminal_wealth(self.objective.benchmark) ** (1 / data.years) - 1,
            largest_weight=largest_weight,
            warnings=list(warnings.values()),
            labels=list(warnings),
            **found,
        )


def _benchmark_returns(name: str, view: MarketView, data: TrainingData, trading: Trading) -> Floats:
    if name == "equal":
        return Backtest(data, np.zeros(len(data.values), np.int32), trading).returns(np.zeros(1))
    if name == "market":
        return PowerBacktest(data, data.log_market_weight, trading).returns(1.0)
    if not (assets := view.assets_of(name)):
        raise AgentError(f"the benchmark must be equal, market or a symbol listed on {view.date}, not {name!r}")
    returns = view.returns_array(data.age[0] + 1, np.array(assets[-1:]))[::-1][data.age, 0]
    if (missing := np.isnan(returns).mean()) > 0.05:
        raise AgentError(f"the benchmark {name} has no price on {missing:.0%} of the days from {data.evenings[0]}")
    return np.where(data.candidate_counts > 0, np.nan_to_num(returns), 0.0)
