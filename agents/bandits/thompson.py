"""Thompson sampling over other agents (Ozkaya and Wang, 2020)."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING, Annotated

from pydantic import AfterValidator, BeforeValidator, Field

from nextopen.agents.bandits.orthogonal import UCB1, MaxPSR, PwUCB1
from nextopen.agents.base import Agent, Shadows, spec_of, warmup_of
from nextopen.agents.baselines.generated import Equal
from nextopen.agents.baselines.min_variance import MinVariance
from nextopen.agents.config.specs import build_agent
from nextopen.market.dataset import Floats
from nextopen.support.errors import AgentError

if TYPE_CHECKING:
    from nextopen.agents.context import Day

MAX_CHILDREN = 1000
TIE = 1e-12  # Returns this close are a tie, since accounts of different sizes round differently.


def _distinct(agents: tuple[Agent, ...]) -> tuple[Agent, ...]:
    if not 1 <= len(agents) <= MAX_CHILDREN:
        raise AgentError(f"thompson needs from 1 to {MAX_CHILDREN} agents, not {len(agents)}")
    [(spec, count)] = Counter(map(spec_of, agents)).most_common(1)
    if count > 1:
        raise AgentError(f"thompson: {count} of its agents are {spec}; each needs its own name or parameters")
    return agents


class Thompson(Agent, name="thompson"):
    """Follows one of several agents each day, drawn by how often each has had the best daily return."""

    agents: Annotated[
        tuple[Annotated[Agent, BeforeValidator(build_agent)], ...],
        AfterValidator(_distinct),
        Field(description="the agents to choose from, as in equal+(ucb1:speed=0.1)"),
    ] = (UCB1(), PwUCB1(), MaxPSR(), MinVariance(), Equal())
    after_costs: Annotated[bool, Field(description="judge them after the run's trading costs")] = False
    half_life: Annotated[
        float | None, Field(gt=0, description="the days after which a success or failure counts half")
    ] = None

    @property
    def warmup(self) -> int:
        return max(map(warmup_of, self.agents))

    def shadows(self) -> Shadows:
        return Shadows({spec_of(agent): agent for agent in self.agents}, pay_costs=self.after_costs)

    def on_start(self, day: Day) -> None:
        # Each count is kept under the name that it is logged with.
        self._names = {child: (f"successes:{child}", f"failures:{child}") for child in day.children}
        self.counts = {name: 0.0 for names in self._names.values() for name in names}
        self._has_decided = False

    def on_close(self, day: Day) -> Floats | None:
        children, counts, beta = day.children, self.counts, day.rng.beta
        returns = {name: child.last_return for name, child in children.items() if child.solvent}
        if not returns:
            raise AgentError("every one of its agents is insolvent")
        if self._has_decided:  # on its first day, some children have yet to trade
            self._judge(returns)
        self._has_decided = True

        followed, highest = "", -1.0
        for child in returns:
            successes, failures = self._names[child]
            if (draw := beta(1 + counts[successes], 1 + counts[failures])) > highest:
                followed, highest = child, draw
        day.log_all({"followed": followed, **counts})
        return children[followed].target()

    def _judge(self, returns: dict[str, float]) -> None:
        if self.half_life:
            for name in self.counts:
                self.counts[name] *= 0.5 ** (1 / self.half_life)
        best = max(returns.values())
        for child, result in returns.items():
            successes, failures = self._names[child]
            self.counts[successes if result >= best - TIE else failures] += 1
