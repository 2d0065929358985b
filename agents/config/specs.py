"""From `name:key=value`, `file.py:Class` or a TOML file to an agent."""

from __future__ import annotations

import inspect
import os
import re
import tomllib
import types
import typing
from collections.abc import Callable, Collection, Mapping
from pathlib import Path, PurePath
from typing import Annotated, Any, Literal

from nextopen.agents.base import RESERVED_RULES, Agent, fresh_copy, parameter_model, parameters_of, risk_rules_of
from nextopen.agents.config.loading import agent_class, as_class, named_class
from nextopen.support.blame import blamed_on
from nextopen.support.errors import AgentError
from nextopen.support.usercode import load_file, load_module, member

MAX_SPEC_LENGTH = 100_000
MAX_NESTING = 10

_FILE = re.compile(r"(?P<path>.*?\.(?:py|toml))(?::(?P<rest>.*))?", re.DOTALL)
# A comma only separates where a key follows, and a plus never inside 1e+20, so most values need no quotes.
_COMMA = re.compile(r",(?=\s*[A-Za-z_][\w-]*\s*=)")
_PLUS = re.compile(r"(?<![\d.][eE])\+|\+(?!\d)")


def build_agent(spec: str | Path | Agent | type[Agent] | Callable[..., object]) -> Agent:
    """The agent that a spec describes: `name`, `name:key=value,...`, `file.py:Class[:key=value,...]` or `file.toml`."""
    return _SpecReader().agent(spec)


def class_of(spec: str) -> type[Agent]:
    """A spec's class, which needs none of its required parameters."""
    target, _ = _SpecReader().find(spec)
    return type(target) if isinstance(target, Agent) else target


def with_parameters(agent: Agent, /, **changes: Any) -> Agent:
    """A new agent like this one but for some parameters, given as values or as they are written in a spec."""
    changed, changes = fresh_copy(agent), _SpecReader().parameters(type(agent), changes)
    values = parameters_of(changed) | changes
    if changes.keys() <= {*RESERVED_RULES, *risk_rules_of(type(agent))}:
        Agent.__init__(changed, **values)
    else:  # An `__init__` of its own may work something out from them.
        own = {name: vars(changed)[name] for name in inspect.signature(type(agent)).parameters if name in vars(changed)}
        vars(changed).update(vars(construct(type(agent), own | values)))
    if spelled := vars(changed).pop("_spelled", None):
        vars(changed)["_spelled"] = {name: text for name, text in spelled.items() if name not in changes}
    return changed


def construct(cls: type[Agent], values: dict[str, Any]) -> Agent:
    """Call an agent's class. One with an `__init__` of its own takes the trading rules all the same."""
    with blamed_on(cls._name):
        if _takes_any_keyword(cls):
            return cls(**values)
        own = inspect.signature(cls).parameters
        agent = cls(**{name: value for name, value in values.items() if name in own})
        Agent.__init__(agent, **parameters_of(agent) | {name: values[name] for name in values if name not in own})
        return agent


def _takes_any_keyword(cls: type[Agent]) -> bool:
    return any(parameter.kind is parameter.VAR_KEYWORD for parameter in inspect.signature(cls).parameters.values())


class _SpecReader:
    """Reads specs whose paths are relative to one folder."""

    def __init__(self, folder: Path = Path(), depth: int = 0) -> None:
        if depth > MAX_NESTING:
            raise AgentError(f"agents may be nested {MAX_NESTING} deep at most: does a TOML file name itself?")
        self.folder, self.depth = folder, depth

    def agent(self, spec: Any, changes: Mapping[str, Any] | None = None) -> Agent:
        if isinstance(spec, Agent):
            return spec
        if cls := as_class(spec):
            return construct(cls, {})
        if isinstance(spec, Mapping):
            if not isinstance(spec.get("agent"), str):
                raise AgentError('each table must name its agent, as in agent = "ucb1"')
            return self.agent(spec["agent"], {name: value for name, value in spec.items() if name != "agent"})
        if not isinstance(spec, str | PurePath):
            raise AgentError(f"an agent is a spec such as 'equal', an Agent, its class or a function, not {spec!r:.60}")
        if len(text := _unwrap(str(spec).strip(), "()")) > MAX_SPEC_LENGTH:
            raise AgentError(f"a spec may have {MAX_SPEC_LENGTH:,} characters at most")

        target, rest = self.find(text)
        given = {**_pairs(rest), **(changes or {})}
        if isinstance(target, Agent):
            return with_parameters(target, **self.parameters(type(target), given))
        return construct(target, self.parameters(target, given))

    def find(self, spec: str) -> tuple[type[Agent] | Agent, str]:
        """The class that a spec starts with, or the agent in its TOML file, and the text of its parameters."""
        file = _FILE.fullmatch(spec)
        # In `entropy:function=g.py:G` the file is only a parameter.
        if not file or (":" in file["path"] and not os.path.isfile(self._path(file["path"]))):
            name, _, rest = spec.partition(":")
            return named_class(name.strip()), rest
        path, rest = self._path(file["path"]), file["rest"] or ""
        if path.suffix == ".toml":
            return self._toml(path), rest
        name, _, parameters = rest.partition(":")
        name, parameters = ("", rest) if "=" in name else (name, parameters)
        return agent_class(load_file(path), name.strip()), parameters

    def _toml(self, path: Path) -> Agent:
        try:
            table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
            return _SpecReader(path.parent, self.depth + 1).agent(table)
        except OSError as error:
            raise AgentError(f"{path}: {error.strerror}") from None
        except (ValueError, AgentError) as error:
            raise AgentError(f"{path}: {str(error).removeprefix(f'{path}: ')}") from None

    def parameters(self, cls: type[Agent], given: Mapping[str, Any]) -> dict[str, Any]:
        hints = {name: field.annotation for name, field in parameter_model(cls).model_fields.items()}
        values = {name.replace("-", "_"): value for name, value in given.items()}
        return {name: self.value(value, hints.get(name, Any)) for name, value in values.items()}

    def value(self, given: Any, hint: Any) -> Any:
        """Give a value the shape that its annotation asks for. Plain numbers and dates are left to validation."""
        options = _union_members(hint)
        if isinstance(given, str):
            if (unquoted := _unwrap(given, '""', "''")) != given:
                return self._path(unquoted) if _member_of_kind(options, PurePath) else unquoted
            for word in [None] * (type(None) in options) + _words(options):
                if given.lower() == str(word).lower():
                    return word

        mapping, sequence = _member_of_kind(options, Mapping), _member_of_kind(options, Collection)
        if mapping and isinstance(given, str | Mapping):
            items = _pairs(_unwrap(given, "()"), _PLUS) if isinstance(given, str) else given
            return {key: self.value(item, (typing.get_args(mapping) or [Any])[-1]) for key, item in items.items()}
        if sequence and isinstance(given, str | list | tuple):
            parts = _split(given, _PLUS) if isinstance(given, str) else given
            hints = [item for item in typing.get_args(sequence) if item is not ...] or [Any]
            if len(parts) != 1 or not isinstance(given, str) or len(set(options) - {type(None)}) == 1:
                return [self.value(part, hints[min(place, len(hints) - 1)]) for place, part in enumerate(parts)]
        if _member_of_kind(options, Agent) and given is not None:
            return _SpecReader(self.folder, self.depth + 1).agent(given)
        if not isinstance(given, str):
            return given
        if _member_of_kind(options, Callable) and ":" in given:
            place, _, name = given.rpartition(":")
            return member(load_file(self._path(place)) if place.endswith(".py") else load_module(place), name)
        if _member_of_kind(options, PurePath) and str not in options:
            return self._path(given)
        return _guess(given) if Any in options or (str in options and {int, float, bool} & set(options)) else given

    def _path(self, text: str) -> Path:
        return self.folder / os.path.expanduser(text)


def _union_members(hint: Any) -> list[Any]:
    """The members of a union, without their constraints."""
    if typing.get_origin(hint) is Annotated:
        return _union_members(typing.get_args(hint)[0])
    if typing.get_origin(hint) in (typing.Union, types.UnionType):
        return [option for inner in typing.get_args(hint) for option in _union_members(inner)]
    return [hint]


def _member_of_kind(options: list[Any], kind: Any) -> Any:
    """The first of a union's members that is of some kind."""
    for option in options:
        origin = typing.get_origin(option) or option
        if isinstance(origin, type) and issubclass(origin, kind) and not issubclass(origin, str | bytes):
            return option
    return None


def _words(options: list[Any]) -> list[Any]:
    """The values of the `Literal`s among a union's members."""
    return [word for option in options if typing.get_origin(option) is Literal for word in typing.get_args(option)]


def _guess(text: str) -> Any:
    """A value without a telling annotation is a number, a flag or None if it looks like one. `007` stays text."""
    if re.fullmatch(r"-?(0|[1-9]\d{0,30})", text):
        return int(text)
    if re.fullmatch(r"-?(\d+\.\d*|\.\d+|\d+(?=[eE]))([eE][-+]?\d+)?", text):
        return float(text)
    return {"true": True, "false": False, "none": None}.get(text.lower(), text)


def _unwrap(text: str, *pairs: str) -> str:
    return text[1:-1] if len(text) > 1 and text[0] + text[-1] in pairs else text


def _pairs(text: str, separator: re.Pattern[str] = _COMMA) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for part in _split(text, separator):
        key, equals, value = (piece.strip() for piece in part.partition("="))
        if not key or not equals:
            raise AgentError(f"{part!r} should be key=value")
        if key in pairs:
            raise AgentError(f"{key} is given twice in {text!r}")
        pairs[key] = value
    return pairs


def _split(text: str, separator: re.Pattern[str]) -> list[str]:
    """Split outside brackets and quotes. Those only count where a value starts, so that a path may hold any."""
    parts, start, depth, quoted_until = [], 0, 0, -1
    for position, character in enumerate(text):
        starts_value = position == start or text[position - 1] in "=+"
        if position <= quoted_until:
            continue
        if character in "\"'" and starts_value:
            quoted_until = text.find(character, position + 1)
        elif character == "(" and (depth or starts_value):
            depth += 1
        elif character == ")" and depth:
            depth -= 1
        elif not depth and separator.match(text, position):
            parts.append(text[start:position].strip())
            start = position + 1
    if depth:
        raise AgentError(f"a bracket is not closed in {text!r}")
    return [*parts, text[start:].strip()] if text.strip() else []
