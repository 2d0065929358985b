"""The points of a sweep. Each is worked out from its number, so a large grid takes no more memory than a small one."""

from __future__ import annotations

import math
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from functools import partial
from itertools import accumulate, islice, product
from pathlib import PurePath
from types import FunctionType
from typing import Any

from nextopen.agents.base import Agent, parameters_of, spec_of, text_of
from nextopen.agents.config.loading import as_class
from nextopen.agents.config.specs import build_agent, construct, with_parameters
from nextopen.deposits import deposits_from, holdings_from
from nextopen.market.market import MarketRules
from nextopen.settings import Settings
from nextopen.support.errors import AgentError, NextopenError, did_you_mean
from nextopen.sweeps.axes import MAX_POINTS, Axis

_MARKET_RULES = [field.name for field in fields(MarketRules)]
_READERS: dict[str, Callable[[Any], object]] = {"deposits": deposits_from, "holdings": holdings_from}
_ONE_AGENT = (str, PurePath, Agent, type, FunctionType, partial)


@dataclass(frozen=True)
class Point:
    """One combination of a grid's values."""

    number: int  # Counted from 1.
    scenario: int  # Points of one scenario have the same settings and days, so they can share a task.
    parameters: dict[str, Any]  # Its place on each axis, as shown.
    template: Agent  # Its agent as the user gave it.
    changes: dict[str, Any]  # The parameters that the grid gives that agent.
    settings: dict[str, Any]
    days: range

    @property
    def label(self) -> str:
        text = ",".join(f"{name}={text_of(value)}" for name, value in self.parameters.items())
        return text if text.isprintable() else repr(text)[1:-1]

    def agent(self) -> Agent:
        return with_parameters(self.template, **self.changes) if self.changes else self.template


class SweptAgent:
    """An agent, and the axes that it has a parameter for."""

    def __init__(self, name: str, template: Agent, axes: Sequence[Axis]) -> None:
        self.name, self.template = name, template
        self.variants = [template]  # Between them, these name every file that any of its points uses.
        own = parameters_of(template)
        self.axes = [self._read_once(axis) for axis in axes if axis.key in own]
        self.size = math.prod(len(axis.values) for axis in self.axes)

    def _read_once(self, axis: Axis) -> Axis:
        """Text such as `mine.py:function` is loaded now, so that editing the file cannot change later points."""
        values = list(axis.values)
        for place, shown in enumerate(axis.shown):
            if isinstance(shown, str):
                with suppress(AgentError):  # Its points will fail later, and say why.
                    self.variants.append(with_parameters(self.template, **{axis.key: values[place]}))
                    value = parameters_of(self.variants[-1])[axis.key]
                    values[place] = values[place] if isinstance(value, str) else value
        return replace(axis, values=values)


class Grid:
    """Every combination of a scenario (settings and days) with an agent and its parameters."""

    def __init__(
        self, agents: Any, axes: Sequence[Axis], dates: Axis | range, settings: Settings, fixed: set[str]
    ) -> None:
        """`fixed` names the settings that the user gave a single value, which therefore cannot be swept."""
        self.settings, self._days = settings, dates
        parameter_axes = [axis for axis in axes if not _is_setting(axis)]
        templates = _templates(agents, parameter_axes)
        parameters = {name for template in templates.values() for name in parameters_of(template)}
        _check_names(axes, parameters, {name.replace("-", "_") for name in fixed})
        self.agents = [SweptAgent(name, template, parameter_axes) for name, template in templates.items()]

        # A setting needs its prefix only if an agent has a parameter of the same name.
        axes = [axis if axis.key in parameters else replace(axis, name=axis.key) for axis in axes]
        setting_axes = [_with_files_read(axis) for axis in axes if _is_setting(axis)]
        date_axes = [dates] if isinstance(dates, Axis) else []
        # Settings that need the market to be built again come first, so that they change least often.
        self._scenario_axes = sorted(setting_axes, key=lambda axis: axis.key not in _MARKET_RULES) + date_axes
        self.tables = {axis.key: axis.values for axis in setting_axes if axis.key in _READERS}  # The files' rows.
        self.axes = {"agent": list(templates)} if len(templates) > 1 else {}  # The values of each, as shown.
        self.axes |= {axis.name: axis.shown for axis in [*axes, *date_axes]}
        if not self.axes:
            raise NextopenError("there is nothing to sweep: give a grid, seeds, windows or several agents")

        # Where each agent's points begin within a scenario. The last entry is the number of points in one.
        self._starts = list(accumulate((swept.size for swept in self.agents), initial=0))
        self.size = self._starts[-1] * math.prod(len(axis.values) for axis in self._scenario_axes)
        if self.size > MAX_POINTS:
            raise NextopenError(f"this grid has {self.size:,} points, and the limit is {MAX_POINTS:,}")

    def point(self, number: int) -> Point:
        """Points are numbered scenario by scenario, and within each agent by agent."""
        scenario, within = divmod(number - 1, self._starts[-1])
        position = bisect_right(self._starts, within) - 1
        swept = self.agents[position]
        own, shared = _places(swept.axes, within - self._starts[position]), _places(self._scenario_axes, scenario)
        changes = {axis.key: axis.values[place] for axis, place in own}
        settings = self.settings.model_dump(exclude_unset=True)
        settings |= {axis.key: None if axis.shown[place] is None else axis.values[place] for axis, place in shared}
        days = settings.pop("dates", self._days)
        shown = {"agent": swept.name} | {axis.name: axis.shown[place] for axis, place in own + shared}
        parameters = {name: shown[name] for name in self.axes if name in shown}
        return Point(number, scenario, parameters, swept.template, changes, settings, days)


def _places(axes: Sequence[Axis], index: int) -> list[tuple[Axis, int]]:
    """The place on each axis of the combination numbered `index`. The last axis changes fastest."""
    places = []
    for axis in reversed(axes):
        index, place = divmod(index, len(axis.values))
        places.append((axis, place))
    return places


def _with_files_read(axis: Axis) -> Axis:
    """Files of deposits or holdings are read now, so that editing one cannot change later points."""
    if (read := _READERS.get(axis.key)) is None:
        return axis
    pairs = zip(axis.values, axis.shown, strict=True)
    try:
        return replace(axis, values=[None if shown is None else read(value) for value, shown in pairs])
    except ValueError as error:
        raise NextopenError(f"{axis.key}: {error}") from None


def _is_setting(axis: Axis) -> bool:
    return axis.key in Settings.model_fields and not axis.name.startswith("agent.")


def _templates(agents: Any, axes: Sequence[Axis]) -> dict[str, Agent]:
    """The agents before the grid changes them, by the name that each has on the axis `agent`."""
    if isinstance(agents, Mapping):
        named = [(str(name), _template(spec, axes)) for name, spec in agents.items()]
    else:
        built = [_template(spec, axes) for spec in ([agents] if isinstance(agents, _ONE_AGENT) else agents)]
        counts = Counter(agent._name for agent in built)
        named = [(agent._name if counts[agent._name] == 1 else spec_of(agent), agent) for agent in built]
    Axis.of("agent", [name for name, _ in named])  # This refuses no agents, too many, and repeats.
    return dict(named)


def _template(spec: Any, axes: Sequence[Axis]) -> Agent:
    """A required parameter may be left to the grid, whose first values then stand in."""
    try:
        return build_agent(spec)
    except AgentError as error:
        if not isinstance(spec, _ONE_AGENT) or "required" not in str(error):
            raise
        for values in islice(product(*(axis.values for axis in axes)), 1000):
            changes = {axis.key: value for axis, value in zip(axes, values, strict=True)}
            with suppress(AgentError):
                if cls := as_class(spec):
                    return construct(cls, changes)
                return build_agent({"agent": str(spec)} | changes)  # type: ignore[arg-type]
        raise


def _check_names(axes: Sequence[Axis], parameters: set[str], fixed: set[str]) -> None:
    swept = Counter((axis.key, _is_setting(axis)) for axis in axes)
    for axis in axes:
        name, key = axis.name, axis.key
        if swept[key, _is_setting(axis)] > 1:
            raise NextopenError(f"the grid has {key} twice")
        if not _is_setting(axis) and (key not in parameters or name.startswith("settings.")):
            advice = did_you_mean(key, [*parameters, *Settings.model_fields])
            raise NextopenError(f"{name!r} is neither a parameter of the agent nor a setting{advice}")
        if name in ("agent", "dates"):
            raise NextopenError(f"an axis cannot be called {name}: write agent.{name}")
        if _is_setting(axis) and name in parameters:
            raise NextopenError(f"{name} is both a parameter and a setting: write agent.{name} or settings.{name}")
        if _is_setting(axis) and key in fixed:
            raise NextopenError(f"{key} is both set and swept: give it once")
