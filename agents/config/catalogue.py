"""What agents there are, and what parameters they take."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from nextopen.agents.base import RESERVED_RULES, RULES, Agent, parameter_model, risk_rules_of, text_of
from nextopen.agents.config.loading import BUILT_IN, installed_agents, named_class
from nextopen.agents.config.specs import class_of
from nextopen.support.errors import AgentError


class Parameter(NamedTuple):
    """One parameter of an agent."""

    name: str
    default: str | None  # as a spec would write it; None if the parameter is required
    description: str


class AgentDescription(NamedTuple):
    """An agent as `nextopen agents` lists it."""

    name: str
    summary: str
    parameters: list[Parameter]


def describe_agents(*specs: str) -> list[AgentDescription]:
    """The agents named, or else all that are built in or installed."""
    if specs:
        return [_describe(spec, class_of(spec)) for spec in specs]
    entries = []
    for name in [*BUILT_IN, *sorted(installed_agents())]:
        try:
            entries.append(_describe(name, named_class(name)))
        except AgentError as error:  # one broken package must not hide the rest
            entries.append(AgentDescription(name, f"cannot be loaded: {error}", []))
    return entries


def trading_rules() -> AgentDescription:
    return AgentDescription(
        "trading rules", "Any agent takes these, as in ucb1:long_only=true,speed=0.005", _parameters(Agent, RULES)
    )


def _describe(name: str, cls: type[Agent]) -> AgentDescription:
    summary = " ".join((cls.__doc__ or "").strip().partition("\n\n")[0].split())
    usual = [rule for rule in RESERVED_RULES if getattr(cls, rule) == getattr(Agent, rule)]
    own = [key for key in parameter_model(cls).model_fields if key not in (*usual, *risk_rules_of(cls))]
    return AgentDescription(name, summary, _parameters(cls, own))


def _parameters(cls: type[Agent], names: Iterable[str]) -> list[Parameter]:
    parameters = []
    for name in names:
        field = parameter_model(cls).model_fields[name]
        default = None if field.is_required() else text_of(field.get_default(call_default_factory=True))
        parameters.append(Parameter(name, default, field.description or ""))
    return parameters
