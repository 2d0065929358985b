"""Finding agents' classes: built in, offered by other packages, or in a user's file."""

from __future__ import annotations

import inspect
from types import ModuleType
from typing import TypeGuard

from nextopen.agents.base import Agent
from nextopen.agents.functions import class_of_function
from nextopen.support.errors import AgentError, did_you_mean
from nextopen.support.usercode import load_module, member

# Each name in specs, and its class in `nextopen.agents`.
BUILT_IN = {
    "equal": "Equal",
    "hold": "Hold",
    "market": "MarketWeighted",
    "dwp": "Dwp",
    "entropy": "Entropy",
    "min-variance": "MinVariance",
    "weights": "Weights",
    "ucb1": "UCB1",
    "pw-ucb1": "PwUCB1",
    "max-psr": "MaxPSR",
    "thompson": "Thompson",
    "eg": "EG",
    "pamr": "PAMR",
    "olmar": "OLMAR",
    "ons": "ONS",
    "universal": "Universal",
    "dwp-grid": "DwpGrid",
    "dwp-bayes": "DwpBayes",
    "gp": "GP",
}
ENTRY_POINTS = "nextopen.agents"


def installed_agents() -> dict[str, str]:
    """The agents that other packages offer, as name: "module:Class". None can replace a built-in one."""
    from importlib.metadata import entry_points

    points = entry_points(group=ENTRY_POINTS)
    return {point.name: f"{point.module}:{point.attr}" for point in points if point.name not in BUILT_IN}


def named_class(name: str) -> type[Agent]:
    if name in BUILT_IN:
        return agent_class(load_module("nextopen.agents"), BUILT_IN[name])
    if place := installed_agents().get(name):
        module, _, attribute = place.partition(":")
        return agent_class(load_module(module), attribute)
    raise AgentError(
        f"there is no agent {name!r}{did_you_mean(name, [*BUILT_IN, *installed_agents()])} "
        "`nextopen agents` lists them; your own is written file.py:Class"
    )


def agent_class(module: ModuleType, name: str) -> type[Agent]:
    """The class or function of that name or, without a name, the module's only agent."""
    if not name:
        own = [key for key, value in vars(module).items() if is_agent(value) and value.__module__ == module.__name__]
        own = own or [key for key, value in vars(module).items() if _takes_day(value, module)]
        if len(own) != 1:
            choice = " or ".join(f":{key}" for key in own)
            cause = (
                f"has several agents: add {choice}"
                if own
                else "has no subclass of nextopen.Agent, nor function of `day`"
            )
            raise AgentError(f"{module.__file__} {cause}")
        name = own[0]
    if not (found := as_class(member(module, name))):
        raise AgentError(f"{module.__file__}: {name} is not a subclass of nextopen.Agent, nor a function")
    return found


def _takes_day(value: object, module: ModuleType) -> bool:
    is_own = inspect.isfunction(value) and value.__module__ == module.__name__ and not value.__name__.startswith("_")
    return is_own and callable(value) and list(inspect.signature(value).parameters)[:1] == ["day"]


def as_class(value: object) -> type[Agent] | None:
    """An agent's class as it is, and the class that stands for a plain function. None for anything else."""
    if is_agent(value):
        return value
    return class_of_function(value) if callable(value) and not isinstance(value, type) else None


def is_agent(value: object) -> TypeGuard[type[Agent]]:
    return isinstance(value, type) and issubclass(value, Agent)
