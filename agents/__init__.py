"""What to hold. Names load when first used, so that one agent never pays for another's imports."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nextopen.agents.bandits import UCB1 as UCB1
    from nextopen.agents.bandits import MaxPSR as MaxPSR
    from nextopen.agents.bandits import PwUCB1 as PwUCB1
    from nextopen.agents.base import Agent as Agent
    from nextopen.agents.base import Shadows as Shadows
    from nextopen.agents.catalogue import describe_agents as describe_agents
    from nextopen.agents.generated import Dwp as Dwp
    from nextopen.agents.generated import Entropy as Entropy
    from nextopen.agents.generated import Equal as Equal
    from nextopen.agents.generated import Generated as Generated
    from nextopen.agents.generated import MarketWeighted as MarketWeighted
    from nextopen.agents.hold import Hold as Hold
    from nextopen.agents.learned.dwp import DwpBayes as DwpBayes
    from nextopen.agents.learned.dwp import DwpGrid as DwpGrid
    from nextopen.agents.learned.gp import GP as GP
    from nextopen.agents.min_variance import MinVariance as MinVariance
    from nextopen.agents.specs import build_agent as build_agent
    from nextopen.agents.specs import with_parameters as with_parameters
    from nextopen.agents.thompson import Thompson as Thompson
    from nextopen.agents.weights import Weights as Weights

# The name in specs: where the class is.
BUILT_IN = {
    "equal": "nextopen.agents.generated:Equal",
    "hold": "nextopen.agents.hold:Hold",
    "market": "nextopen.agents.generated:MarketWeighted",
    "dwp": "nextopen.agents.generated:Dwp",
    "entropy": "nextopen.agents.generated:Entropy",
    "min-variance": "nextopen.agents.min_variance:MinVariance",
    "weights": "nextopen.agents.weights:Weights",
    "ucb1": "nextopen.agents.bandits:UCB1",
    "pw-ucb1": "nextopen.agents.bandits:PwUCB1",
    "max-psr": "nextopen.agents.bandits:MaxPSR",
    "thompson": "nextopen.agents.thompson:Thompson",
    "dwp-grid": "nextopen.agents.learned.dwp:DwpGrid",
    "dwp-bayes": "nextopen.agents.learned.dwp:DwpBayes",
    "gp": "nextopen.agents.learned.gp:GP",
}

_MODULES = {
    "Agent": "nextopen.agents.base",
    "Shadows": "nextopen.agents.base",
    "describe_agents": "nextopen.agents.catalogue",
    "Generated": "nextopen.agents.generated",
    "build_agent": "nextopen.agents.specs",
    "with_parameters": "nextopen.agents.specs",
} | {place.partition(":")[2]: place.partition(":")[0] for place in BUILT_IN.values()}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_MODULES[name]), name)


def __dir__() -> list[str]:
    return sorted(_MODULES)
