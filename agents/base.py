"""The base class of every strategy."""

from __future__ import annotations

import copy
import hashlib
import inspect
import typing
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self, TypeAlias, dataclass_transform

import numpy as np
import pydantic
from pydantic import Field

from nextopen.support import codec
from nextopen.support.errors import AgentError

if TYPE_CHECKING:
    import pandas as pd

    from nextopen.agents.context import Day
    from nextopen.market.events import ConstituentChange
    from nextopen.market.history import History

# Every agent has these rules as attributes.
RESERVED_RULES = ("long_only", "max_weight", "max_gross", "speed", "band", "rebalance")
# Users often give these names to things of their own. So each is a rule only in a class that has no other use for its
# name, and its value is kept in `_risk_rules`, where no attribute can be mistaken for it.
RISK_RULES: dict[str, Any] = {
    "target_volatility": Annotated[float | None, Field(gt=0, lt=10, description="scale to this yearly volatility")],
    "stop_loss": Annotated[float | None, Field(gt=0, lt=1, description="close a holding that has lost this share")],
    "trailing_stop": Annotated[float | None, Field(gt=0, lt=1, description="or that is this far off its best close")],
    "stop_days": Annotated[int | None, Field(ge=1, description="trading days that a stopped asset stays out")],
}
RULES = (*RESERVED_RULES, *RISK_RULES)


@dataclass(frozen=True)
class Only:
    """An answer that trades the named assets to these weights, and leaves the others alone."""

    weights: Mapping[str, float] | pd.Series


Target: TypeAlias = "Mapping[str, float] | pd.Series | np.ndarray | Only | None"


@dataclass(frozen=True)
class Shadows:
    """Agents that decide every day on accounts of their own, for a meta-agent to watch through `day.children`."""

    agents: Mapping[str, Agent]
    pay_costs: bool = False


@dataclass_transform(kw_only_default=True, eq_default=False)
class Agent:
    """A strategy. Annotated class attributes are its validated parameters; whatever else it sets is its state.

    An attribute, parameter or property `warmup` declares how many daily returns it needs before it can decide.
    """

    # We keep three things of our own on an instance, each only where it is needed:
    #   _risk_rules: the values of those of RISK_RULES that are set.
    #   _spelled: how the spec writes what the parameters do not show, such as a path as it was typed.
    #   _as_built: the simple parameters as they were at the start of a run, which need not be saved while unchanged.

    long_only: Annotated[bool, Field(description="drop the shorts and keep the net exposure")] = False
    max_weight: Annotated[float | None, Field(gt=0, description="the largest weight, long or short")] = None
    max_gross: Annotated[float | None, Field(gt=0, description="the largest sum of absolute weights")] = None
    speed: Annotated[
        Annotated[float, Field(gt=0, le=1)] | Literal["auto"],
        Field(description="the share of the way to the target to move; auto chooses it after costs"),
    ] = 1.0
    band: Annotated[float, Field(ge=0, description="leave weights that are this close to their target")] = 0.0
    rebalance: Annotated[
        Literal["daily", "weekly", "monthly"] | pydantic.PositiveInt,
        Field(description="daily, weekly, monthly or every N trading days"),
    ] = "daily"
    if TYPE_CHECKING:  # See RISK_RULES.
        target_volatility: float | None = None
        stop_loss: float | None = None
        trailing_stop: float | None = None
        stop_days: int | None = None

    _name: ClassVar[str] = "Agent"
    _parameter_model: ClassVar[type[pydantic.BaseModel]]
    _risk_rule_names: ClassVar[tuple[str, ...]]

    def __init_subclass__(cls, name: str | None = None, **kwargs: Any) -> None:
        """`class Equal(Agent, name="equal")` sets the name in specs; the default is the class's own."""
        super().__init_subclass__(**kwargs)
        cls._name = name or cls.__name__
        for rule in RESERVED_RULES:
            # `speed = 0.1` in a subclass is a new default. With an annotation it would hide a parameter's meaning.
            if rule in inspect.get_annotations(cls):
                raise AgentError(
                    f"{cls.__name__}: `{rule}` is reserved for a trading rule. Choose another name or, "
                    f"to give the rule a default, write `{rule} = ...` without an annotation"
                )

    def __new__(cls, *arguments: Any, **keywords: Any) -> Self:
        """What an agent's own `__init__` is given belongs in its spec too, or two such runs would look the same."""
        agent = super().__new__(cls)
        if cls.__init__ is not Agent.__init__ and (arguments or keywords):
            given = dict(zip(list(inspect.signature(cls.__init__).parameters)[1:], arguments, strict=False)) | keywords
            if own := sorted(given.keys() - parameter_model(cls).model_fields.keys()):
                vars(agent)["_spelled"] = {name: text_of(given[name]) for name in own}
        return agent

    def __init__(self, **parameters: Any) -> None:
        try:
            validated = parameter_model(type(self))(**parameters)
        except pydantic.ValidationError as error:
            raise AgentError(f"{self._name}: {explain(error, parameter_model(type(self)))}") from None
        values = dict(vars(validated))
        risk_rules = {rule: value for rule in risk_rules_of(type(self)) if (value := values.pop(rule)) is not None}
        vars(self).update(values)
        if risk_rules or "_risk_rules" in vars(self):
            vars(self)["_risk_rules"] = risk_rules

    def __repr__(self) -> str:
        return spec_of(self)

    def on_history(self, history: History) -> Mapping[str, pd.DataFrame | pd.Series | np.ndarray]:
        """Signals for all days at once, to be read with `day.characteristic` or, if by date alone, `day.series`.

        It is called on a copy of the agent, and again on shorter histories, to check that it does not look ahead.
        """
        return {}

    def on_start(self, day: Day) -> None:
        """Called once, before the first `on_close`."""

    def on_constituents(self, change: ConstituentChange) -> None:
        """Called before `on_close` whenever the universe changes, and first with the whole of it."""

    def on_close(self, day: Day) -> Target:
        """Weights for the next open: a mapping, a Series, an array like `day.symbols`, `Only`, or None to hold."""
        raise AgentError(f"{self._name} does not define on_close(self, day)")

    def shadows(self) -> Shadows | None:
        """A meta-agent's children."""
        return None

    def save_state(self) -> dict[str, Any]:
        """What a paper account must remember. Override it, with `load_state`, for anything but plain data."""
        slots = [name for name, _ in inspect.getmembers_static(type(self), inspect.ismemberdescriptor)]
        state = vars(self) | {name: getattr(self, name) for name in slots if hasattr(self, name)}
        # Parameters come back from the account's recipe, so only what trading may have changed in them is saved.
        as_built = state.pop("_as_built", {})
        state.pop("_risk_rules", None)
        for name, value in attributes_of(self).items():
            if _is_definition(value) or (name in as_built and as_built[name] is value):
                state.pop(name, None)
            if isinstance(value, Enum):
                state[name] = value.name
        if inner := _wrapped(self):
            state["_wrapped"] = [agent.save_state() for agent in inner]
        return state

    def load_state(self, state: dict[str, Any]) -> None:
        parameters = attributes_of(self)
        for agent, inner in zip(_wrapped(self), state.pop("_wrapped", []), strict=True):
            agent.load_state(inner)
        for name in vars(self).keys() - state.keys() - parameters.keys() - {"_as_built", "_risk_rules"}:
            del vars(self)[name]  # `__init__` set it, and the agent has deleted it since.
        for name, value in state.items():
            built = parameters.get(name)
            object.__setattr__(self, name, type(built)[value] if isinstance(built, Enum) else value)


class Skippable(Agent):
    """One of our agents whose answer depends on the day alone, so that it need not be asked for one that would wait.

    A user's subclass may depend on more, and so is asked every day.
    """

    def _on_skipped_day(self, day: Day) -> None:
        """Do what cannot wait for the next rebalancing."""


def _leaves(value: Any) -> list[Any]:
    if isinstance(value, list | tuple | dict):
        return [leaf for item in (value.values() if isinstance(value, dict) else value) for leaf in _leaves(item)]
    return [value]


def _is_definition(value: Any) -> bool:
    return any(isinstance(leaf, Agent | Path | Enum) or callable(leaf) for leaf in _leaves(value))


def _wrapped(agent: Agent) -> list[Agent]:
    """The agents among its parameters that it may call itself. Its shadows run as copies, with states of their own."""
    inner = [leaf for leaf in _leaves(parameters_of(agent)) if isinstance(leaf, Agent)]
    shadows = agent.shadows() if inner else None
    return [child for child in inner if not (shadows and any(child is other for other in shadows.agents.values()))]


def parameter_model(agent_class: type[Agent]) -> type[pydantic.BaseModel]:
    if "_parameter_model" not in vars(agent_class):
        agent_class._parameter_model = _build_model(agent_class)
    return agent_class._parameter_model


def _build_model(agent_class: type[Agent]) -> type[pydantic.BaseModel]:
    try:
        hints = typing.get_type_hints(agent_class, include_extras=True)
    except NameError as error:
        raise AgentError(f"{agent_class.__name__}: a parameter's annotation cannot be read: {error}") from None
    fields: dict[str, Any] = {
        name: (hint, getattr(agent_class, name, ...))
        for name, hint in hints.items()
        if not name.startswith("_") and ClassVar not in (hint, typing.get_origin(hint))
    }
    fields |= {rule: (RISK_RULES[rule], None) for rule in risk_rules_of(agent_class)}
    config = pydantic.ConfigDict(
        extra="forbid", arbitrary_types_allowed=True, allow_inf_nan=False, protected_namespaces=()
    )
    return pydantic.create_model(agent_class.__name__, __config__=config, **fields)


def risk_rules_of(agent_class: type[Agent]) -> tuple[str, ...]:
    """Those of RISK_RULES for whose names the class has no use of its own."""
    if "_risk_rule_names" not in vars(agent_class):
        taken = {name for base in agent_class.__mro__ for name in (*vars(base), *inspect.get_annotations(base))}
        taken |= inspect.signature(agent_class.__init__).parameters.keys()
        agent_class._risk_rule_names = tuple(rule for rule in RISK_RULES if rule not in taken)
    return agent_class._risk_rule_names


def explain(error: pydantic.ValidationError, model: type[pydantic.BaseModel]) -> str:
    """One line for what pydantic spreads over many."""
    problems: dict[str, list[str]] = {}
    for problem in error.errors():
        name = str(problem["loc"][0]) if problem["loc"] else ""
        if problem["type"] == "extra_forbidden":
            return f"there is no {name!r}; choose from {', '.join(model.model_fields)}"
        if problem["type"] == "missing":
            return f"{name} is required"
        problems.setdefault(f"{name}={problem['input']!r:.200}", []).append(
            problem["msg"].removeprefix("Value error, ")
        )
    return "; ".join(f"{given}: {', or '.join(causes)}" for given, causes in problems.items())


def attributes_of(agent: Agent) -> dict[str, Any]:
    """The parameters that are attributes of the agent, which is all but the risk rules."""
    fields, others = parameter_model(type(agent)).model_fields, risk_rules_of(type(agent))
    return {name: vars(agent).get(name, field.get_default()) for name, field in fields.items() if name not in others}


def parameters_of(agent: Agent) -> dict[str, Any]:
    return attributes_of(agent) | dict.fromkeys(risk_rules_of(type(agent))) | vars(agent).get("_risk_rules", {})


def rules_of(agent: Agent) -> dict[str, Any]:
    """The trading rules that apply to an agent, apart from those that are switched off."""
    reserved = {rule: value for rule in RESERVED_RULES if (value := getattr(agent, rule)) != getattr(Agent, rule)}
    return reserved | vars(agent).get("_risk_rules", {})


def is_built_in(agent: Agent) -> bool:
    """Whether its class is one of ours, and not a user's subclass of one."""
    return type(agent).__module__.startswith("nextopen.")


def warmup_of(agent: Agent) -> int:
    declared = getattr(agent, "warmup", 0)
    return int(declared() if callable(declared) else declared)


def spec_of(agent: Agent) -> str:
    """The agent's name and the parameters that differ from their defaults, however it was built."""
    fields = parameter_model(type(agent)).model_fields
    texts = {name: text_of(value) for name, value in parameters_of(agent).items()}
    texts |= vars(agent).get("_spelled", {})  # A recipe makes paths absolute, and these are as they were typed.
    rules = (*RESERVED_RULES, *risk_rules_of(type(agent)))
    changed = [
        f"{name}={text}"
        for name, text in sorted(texts.items(), key=lambda item: (item[0] in rules, item[0]))
        if name not in fields
        or fields[name].is_required()
        or text != text_of(fields[name].get_default(call_default_factory=True))
    ]
    return agent._name + (":" + ",".join(changed) if changed else "")


def text_of(value: Any) -> str:
    """A value as a spec writes it. It never holds an address in memory, as the spec seeds the agent's generator."""
    if isinstance(value, Agent):
        return f"({spec})" if ":" in (spec := spec_of(value)) else spec
    if isinstance(value, bool) or value is None:
        return str(value).lower()
    if isinstance(value, float):
        return repr(float(value)).removesuffix(".0")
    if isinstance(value, list | tuple | set | frozenset):
        texts = [text_of(item) for item in value]
        return "+".join(sorted(texts) if isinstance(value, set | frozenset) else texts)
    if isinstance(value, Mapping):
        return "(" + "+".join(sorted(f"{key}={text_of(item)}" for key, item in value.items())) + ")"
    text = str(value)
    if not any(mark in text for mark in (" at 0x", "\n", " ... ")):
        return text
    with suppress(codec.UnsupportedValue):  # An array or a frame is too long to show, so a checksum stands for it.
        return f"{type(value).__name__}-{hashlib.sha256(codec.encode(value)).hexdigest()[:8]}"
    return getattr(value, "__name__", type(value).__name__)


def fresh_copy(agent: Agent) -> Agent:
    """A copy that shares nothing with the original, not even a list or a generator that stands on its class."""
    try:
        fresh = copy.deepcopy(agent)
        for name, value in attributes_of(agent).items():
            vars(fresh).setdefault(name, copy.deepcopy(value))  # Its `__init__` may not have called ours.
        for name, value in inspect.getmembers_static(type(agent)):
            is_code = callable(value) or hasattr(value, "__get__") or inspect.ismodule(value)
            if not (is_code or name.startswith(("__", "_abc_")) or name in vars(fresh)):
                with suppress(TypeError):  # A lock, say, is meant to be shared.
                    if (own := copy.deepcopy(value)) is not value:
                        vars(fresh)[name] = own
    except TypeError as error:
        raise AgentError(f"{agent!r} cannot be copied for the run ({error}): open such things in on_start") from None
    return fresh


def copy_for_run(agent: Agent) -> Agent:
    """A fresh copy that can tell, when its state is saved, which of its parameters are still as they were."""
    fresh, simple = fresh_copy(agent), (bool, int, float, str, type(None))
    vars(fresh)["_as_built"] = {name: value for name, value in attributes_of(fresh).items() if type(value) in simple}
    return fresh
