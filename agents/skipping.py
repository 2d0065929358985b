"""Sparing an agent the days on which its answer would not be traded, wherever that changes no result."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from nextopen.agents.base import Agent, Only, Skippable, Target, is_built_in
from nextopen.agents.context import Day, RunContext
from nextopen.agents.functions import FunctionAgent
from nextopen.agents.rules import Rules
from nextopen.agents.targets import as_weights, dust_of

# Whoever reads any other part of a run, such as its account, its generator or its log, may need to every day.
UNCHANGING = ("cost", "costs_by_size", "borrow_fee", "seed", "signals", "characteristics_used")


def can_skip(agent: Agent) -> bool:
    return isinstance(agent, FunctionAgent) or (isinstance(agent, Skippable) and is_built_in(agent))


@dataclass
class Skipping:
    """Asks on rebalancing days alone, for as long as each answer is whole and follows from the market.

    Its fields are part of a paper account's format.
    """

    is_on: bool = False
    days: int = 0  # Skipped since the agent was last asked.

    def ask(self, agent: Agent, day: Day, run: RunContext, rules: Rules) -> Target:
        assert isinstance(agent, Skippable)
        if not run.rebalancing:
            self.days += 1
            agent._on_skipped_day(day)
            return None
        watcher = _Watcher(run)
        answer = agent.on_close(day.with_run(watcher) if isinstance(agent, FunctionAgent) else day)
        skipped, self.days = self.days, 0
        is_whole = not (answer is None or isinstance(answer, Only))
        # Unless today's answer replaces them, those that it would have given on the skipped days still wait.
        for days_ago in () if is_whole else range(min(skipped, day.history), 0, -1):
            if (earlier_answer := agent.on_close(then := day.with_run(run, days_ago))) is not None:
                rules.remember(as_weights(earlier_answer, then, dust_of(agent)), then)
        # Until the first trade every day is a rebalancing day, so none has been skipped or would be.
        self.is_on = not watcher.saw_more and (is_whole or not rules.state.invested)
        return answer


class _Watcher:
    """Stands in for a run, and notes whether more than its UNCHANGING parts were used."""

    def __init__(self, run: RunContext) -> None:
        self._run, self.saw_more = run, False

    def __getattr__(self, name: str) -> Any:
        self.saw_more |= name not in UNCHANGING
        return getattr(self._run, name)
