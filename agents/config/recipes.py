"""How to build an agent again in another process and another folder, as data that JSON can hold.

A recipe has a `version`, a place, and the `parameters` that are paths or not defaults. A place is a built-in or
installed `name`, a `file` and a `member` of it, or a `module` and a `member`, with the `folder` that it is imported
from if it is not installed. Every `file`, `folder` and `path` is absolute.
"""

from __future__ import annotations

import datetime
import enum
import json
import re
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePath
from typing import Any

import numpy as np
import pydantic

from nextopen.agents.base import Agent, parameter_model, parameters_of, text_of
from nextopen.agents.config.loading import BUILT_IN, installed_agents, is_agent, named_class
from nextopen.agents.config.specs import construct
from nextopen.support.blame import is_users
from nextopen.support.errors import AgentError
from nextopen.support.usercode import import_root, imported_files, load_file, load_module, member

VERSION = 1
_COLLECTIONS = {kind.__name__: kind for kind in (tuple, set, frozenset)}


def recipe_of(agent: Agent) -> dict[str, Any]:
    """Describe an agent as its user gave it, before any run has added state."""
    fields = parameter_model(type(agent)).model_fields
    values = parameters_of(agent)
    given = {
        name: value
        for name, value in values.items()
        if isinstance(value, PurePath) or not _same(value, fields[name].get_default(call_default_factory=True))
    }
    try:
        parameters = {name: _encode(value) for name, value in given.items()}
        recipe = {"version": VERSION, **_place_of(type(agent)), "parameters": parameters}
        _check_nothing_is_lost(agent, given)
    except AgentError as error:
        raise AgentError(f"{agent!r} cannot be built again in another process: {error}") from None
    # The spec seeds the generator, so paths must go on reading as they were typed.
    spelled = {name: text_of(given[name]) for name in given if any(_entries(parameters[name], "path"))}
    return recipe | {"spelled": spelled | vars(agent).get("_spelled", {})}


def from_recipe(recipe: Mapping[str, Any]) -> Agent:
    if recipe.get("version") != VERSION:
        raise AgentError(f"this agent was saved in format {recipe.get('version')}, not {VERSION}: upgrade Nextopen")
    if not is_agent(cls := _find(recipe)):
        raise AgentError(f"{recipe.get('file') or recipe.get('module')}: {recipe['member']} is no longer an agent")
    agent = construct(cls, {name: _decode(value) for name, value in recipe["parameters"].items()})
    if recipe["spelled"]:
        vars(agent)["_spelled"] = dict(recipe["spelled"])
    return agent


def files_of(agent: Agent) -> list[Path]:
    """The user's own files that an agent depends on: source, the neighbours that it imports, and `Path` parameters."""
    recipe = recipe_of(agent)
    files = {Path(entry["path"]) for entry in _entries(recipe, "path") if Path(entry["path"]).is_file()}
    for place in _entries(recipe, "member"):
        if "file" in place:
            files.update(imported_files(Path(place["file"]), Path(place["file"]).parent))
        elif "folder" in place:
            parts = place["module"].split(".")
            for module in (load_module(".".join(parts[: depth + 1])) for depth in range(len(parts))):
                if module.__file__:
                    files.update(imported_files(Path(module.__file__).resolve(), Path(place["folder"])))
    return sorted(files)


def _check_nothing_is_lost(agent: Agent, given: dict[str, Any]) -> None:
    rebuilt = construct(type(agent), given)
    for name in sorted(vars(agent).keys() - parameters_of(agent).keys() - {"_spelled"}):
        if not hasattr(rebuilt, name) or not _same(vars(agent)[name], getattr(rebuilt, name)):
            raise AgentError(f"its {name} is not a parameter. Declare it on the class, as in `{name}: int = 1`")


def _same(one: Any, other: Any) -> bool:
    if one is other:
        return True
    if type(one) is not type(other):
        return isinstance(one, int | float) and isinstance(other, int | float) and one == other
    if isinstance(one, Mapping):
        return list(one) == list(other) and all(_same(one[key], other[key]) for key in one)
    if isinstance(one, list | tuple):
        return len(one) == len(other) and all(map(_same, one, other))
    if isinstance(one, np.ndarray | float):
        return np.array_equal(one, other, equal_nan=np.asarray(one).dtype.kind == "f")
    if hasattr(one, "equals"):  # a frame
        return one.equals(other)
    if type(one).__eq__ is object.__eq__:  # an agent, a model or a function: all that can be told is what it holds
        return getattr(one, "__code__", None) is getattr(other, "__code__", None) and _same(
            getattr(one, "__dict__", None), getattr(other, "__dict__", None)
        )
    equal = one == other
    return bool(equal.all() if hasattr(equal, "all") else equal)


def _place_of(thing: Any) -> dict[str, str]:
    name, module = getattr(thing, "__qualname__", "<"), sys.modules.get(getattr(thing, "__module__", ""))
    if "<" in name or module is None or hasattr(thing, "__func__"):
        raise AgentError(f"define {getattr(thing, '__name__', thing)} with `def` or `class` at the top of a .py file")
    address = f"{module.__name__}:{name}"
    if is_agent(thing):
        if module.__name__.startswith("nextopen.") and BUILT_IN.get(thing._name) == name:
            return {"name": thing._name}
        if names := [key for key, place in installed_agents().items() if place == address]:
            return {"name": names[0]}

    file = Path(getattr(module, "__file__", None) or "").absolute()
    if module.__name__ == "__main__":
        if not file.is_file():
            raise AgentError(f"{name} was typed in a notebook or at a prompt. Put it in a .py file and import it")
        if not re.search(rb"^if\s+__name__\s*==\s*.__main__", file.read_bytes(), re.MULTILINE):
            raise AgentError(
                f"loading {name} would run all of {file} again. "
                'Put the rest under `if __name__ == "__main__":`, or move it to a file of its own'
            )
    elif not is_users(file):
        return {"module": module.__name__, "member": name}
    elif module.__package__:
        return {"module": module.__name__, "member": name, "folder": str(import_root(module))}
    return {"file": str(file.resolve()), "member": name}


def _find(place: Mapping[str, Any]) -> Any:
    if "name" in place:
        return named_class(place["name"])
    if "file" in place:
        return member(load_file(Path(place["file"])), place["member"])
    return member(load_module(place["module"], Path(place["folder"]) if "folder" in place else None), place["member"])


def _encode(value: Any) -> Any:
    """JSON's own values stay as they are; any other becomes an object whose one key says what it was."""
    if isinstance(value, enum.Enum):
        return _encode(value.value)
    if isinstance(value, np.generic):
        return _encode(value.item())
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, Agent):
        return {"agent": recipe_of(value)}
    if isinstance(value, PurePath):
        return {"path": str(Path(value).expanduser().absolute())}
    if isinstance(value, datetime.date):
        return {"datetime" if isinstance(value, datetime.datetime) else "date": value.isoformat()}
    if isinstance(value, list):
        return [_encode(item) for item in value]
    if isinstance(value, tuple):
        return {"tuple": [_encode(item) for item in value]}
    if isinstance(value, set | frozenset):
        return {type(value).__name__: sorted(map(_encode, value), key=json.dumps)}
    if isinstance(value, Mapping | pydantic.BaseModel):
        return {"dict": [[_encode(key), _encode(item)] for key, item in dict(value).items()]}
    if isinstance(value, np.ndarray) and value.dtype.kind in "biufU":
        return {"array": [value.dtype.str, value.tolist()]}
    if callable(value):
        return {"function": _place_of(value)}
    raise AgentError(f"a {type(value).__name__} cannot be stored. Keep it in a file and make the parameter a Path")


def _decode(value: Any) -> Any:
    if isinstance(value, list):
        return [_decode(item) for item in value]
    if not isinstance(value, dict):
        return value
    [(kind, content)] = value.items()
    if kind in _COLLECTIONS:
        return _COLLECTIONS[kind](_decode(content))
    decoders: dict[str, Any] = {
        "agent": from_recipe,
        "path": Path,
        "date": datetime.date.fromisoformat,
        "datetime": datetime.datetime.fromisoformat,
        "dict": lambda pairs: dict(_decode(pairs)),
        "array": lambda array: np.array(array[1], array[0]),
        "function": _find,
    }
    return decoders[kind](content)


def _entries(value: Any, key: str) -> Iterator[dict[str, Any]]:
    """Every encoded value or place that has `key`, however deep."""
    if isinstance(value, list):
        for item in value:
            yield from _entries(item, key)
    elif isinstance(value, dict):
        if key in value:
            yield value
        inner = value["parameters"].values() if "parameters" in value else value.values()
        yield from _entries(list(inner), key)
