"""Train a learned agent outside a replay."""

from __future__ import annotations

from pathlib import Path
from typing import Unpack

from nextopen.agents.config.specs import build_agent
from nextopen.agents.learned.base import Learned
from nextopen.agents.learned.fits import Fit
from nextopen.arguments import AgentLike, DataLike, DateLike, Progress, ReadOptions, SettingsKeywords
from nextopen.engine.loop import one_blas_thread
from nextopen.inputs import market_for, settings_for, span
from nextopen.market.view import MarketView
from nextopen.support.errors import AgentError


def fit(
    data: DataLike,
    agent: AgentLike,
    *,
    start: DateLike = None,
    end: DateLike = None,
    read: ReadOptions | None = None,
    progress: Progress | None = None,
    **settings: Unpack[SettingsKeywords],
) -> Fit:
    """The fit that a replay would make at the close of `end`, by default the data's last day.

    `start` replaces the agent's `years`. `progress` is told the draws done and the most that there can be. The other
    arguments are `replay`'s.
    """
    learner, terms = learner_for(agent), settings_for(data, settings)
    market = market_for(data, terms, read)
    days = span(market, start, end)
    view = MarketView(market, days[-1], market.universe(days[-1]), {})
    with one_blas_thread():
        length = None if start is None else len(days) - 1
        training = learner.prepare(view, terms.cost, terms.borrow_fee, length, terms.costs_by_size)
        return learner.learn(training, terms.seed, progress or (lambda done, total: None))


def learner_for(agent: AgentLike) -> Learned:
    learner = build_agent(agent)
    if not isinstance(learner, Learned):
        raise AgentError(f"{learner!r} has nothing to fit: choose dwp-grid, dwp-bayes or gp")
    if learner.file is not None:
        raise AgentError(f"{learner.file} is fitted already: leave out file= to train")
    return learner


def load_fit(path: str | Path) -> Fit:
    """A fit that `Fit.save` or `nextopen fit` wrote."""
    return Fit.load(path)
