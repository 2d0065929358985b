"""How to build an agent again in another process, and perhaps in another folder.

A recipe is the agent's class, as a `Reference`, and the parameters that are paths or are not defaults, in the format of
`support.codec`. Every path in it is absolute.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Mapping
from pathlib import Path, PurePath
from typing import Any

import numpy as np
import pydantic

from nextopen.agents.base import Agent, parameter_model, parameters_of, text_of
from nextopen.agents.config.loading import BUILT_IN, as_class, installed_agents, is_agent, named_class
from nextopen.agents.config.specs import construct
from nextopen.support import codec
from nextopen.support.errors import AgentError
from nextopen.support.references import Locate, Reference, files_behind, reference_to, resolve
from nextopen.support.usercode import FILE_MODULES


def recipe_of(agent: Agent) -> bytes:
    """Describe an agent as its user gave it, before any run has added state."""
    return _RecipeWriter().encode(agent)


def files_of(agent: Agent) -> list[Path]:
    """The user's own files that an agent depends on: source, the neighbours that it imports, and `Path` parameters."""
    writer = _RecipeWriter()
    writer.encode(agent)
    return writer.files()


def quick_recipe_of(agent: Agent) -> tuple[bytes, Callable[[], list[Path]]]:
    """A recipe for the record, and a function that gives the files behind it.

    It does not test the recipe by calling an agent's own `__init__`, which may be slow or have effects.
    """
    writer = _RecipeWriter(quick=True)
    return writer.encode(agent), writer.files


def from_recipe(recipe: bytes, locate: Locate = Path) -> Agent:
    """`locate` gives the present place of each path in the recipe."""

    def agent(reference: Reference, parameters: dict[str, Any], spelled: dict[str, str]) -> Agent:
        if not (cls := named_class(reference["name"]) if "name" in reference else as_class(resolve(reference, locate))):
            raise AgentError(f"{reference.get('file') or reference['module']}: {reference['member']} is not an agent")
        built = construct(cls, parameters)
        if spelled:
            vars(built)["_spelled"] = spelled
        return built

    builders: dict[str, Callable[..., Any]] = {
        "agent": agent,
        "function": lambda reference: (
            named_class(reference["name"]) if "name" in reference else resolve(reference, locate)
        ),
        "file": locate,
        "plain": lambda value: value,
    }
    return codec.decode(recipe, builders)


class _RecipeWriter:
    """Encodes one agent, and notes the code and the files that it refers to."""

    def __init__(self, quick: bool = False) -> None:
        self.quick = quick
        self.references: list[Reference] = []
        self.paths: list[Path] = []

    def files(self) -> list[Path]:
        sources = (file for reference in self.references for file in files_behind(reference))
        return sorted({*sources, *filter(Path.is_file, self.paths)})

    def encode(self, agent: Agent) -> bytes:
        try:
            return codec.encode(agent, split=self._split)
        except codec.UnsupportedValue as error:
            cause = f"a {error.kind.__name__} cannot be stored. Keep it in a file and make the parameter a Path"
        except AgentError as error:
            cause = str(error)
        raise AgentError(f"{agent!r} cannot be built again in another process: {cause}")

    def _split(self, value: Any) -> list[Any] | None:
        if isinstance(value, Agent):
            return [
                "agent",
                self._reference(vars(type(value)).get("_function", type(value))),
                *_given_parameters(value, self.quick),
            ]
        if isinstance(value, PurePath):
            self.paths.append(Path(value).expanduser().absolute())
            return ["file", str(self.paths[-1])]
        # Validation turns these back into the parameter's own type.
        if isinstance(value, enum.Enum):
            return ["plain", value.value]
        if isinstance(value, Mapping | pydantic.BaseModel) and type(value) is not dict:
            return ["plain", dict(value)]
        if isinstance(value, tuple) and type(value) is not tuple:
            return ["plain", tuple(value)]
        return ["function", self._reference(value)] if callable(value) else None

    def _reference(self, thing: Any) -> Reference:
        if is_agent(thing):
            if thing.__module__.startswith("nextopen.") and BUILT_IN.get(thing._name) == thing.__qualname__:
                return {"name": thing._name}
            # Looking through the installed packages is slow, and a file that was loaded by its path is in none.
            is_unlisted = self.quick or thing.__module__.startswith(FILE_MODULES)
            for name, place in ({} if is_unlisted else installed_agents()).items():
                if place == f"{thing.__module__}:{thing.__qualname__}":
                    return {"name": name}
        self.references.append(reference_to(thing))
        return self.references[-1]


def _given_parameters(agent: Agent, quick: bool) -> tuple[dict[str, Any], dict[str, str]]:
    """The parameters to store, and the text of those that name files."""
    fields = parameter_model(type(agent)).model_fields
    given = {
        name: value
        for name, value in parameters_of(agent).items()
        if isinstance(value, PurePath) or not same(value, fields[name].get_default(call_default_factory=True))
    }
    if not quick or type(agent).__init__ is Agent.__init__:
        _check_nothing_is_lost(agent, given)
    elif arguments := sorted(vars(agent).get("_spelled", {}).keys() - fields.keys()):
        raise AgentError(
            f"its {arguments[0]} is not a parameter. Declare it on the class, as in `{arguments[0]}: int = 1`"
        )
    # The spec seeds the generator, so paths must go on reading as they were typed.
    spelled = {name: text_of(value) for name, value in given.items() if _names_files(value)}
    return given, spelled | vars(agent).get("_spelled", {})


def _names_files(value: Any) -> bool:
    writer = _RecipeWriter(quick=True)
    codec.encode(value, split=writer._split)
    return bool(writer.paths)


def _check_nothing_is_lost(agent: Agent, given: dict[str, Any]) -> None:
    rebuilt = construct(type(agent), given)
    for name in sorted(vars(agent).keys() - parameters_of(agent).keys() - {"_spelled"}):
        if not hasattr(rebuilt, name) or not same(vars(agent)[name], getattr(rebuilt, name)):
            raise AgentError(f"its {name} is not a parameter. Declare it on the class, as in `{name}: int = 1`")


def same(one: Any, other: Any) -> bool:
    """Whether two values of a parameter are equal, be they numbers, arrays, frames or functions."""
    if one is other:
        return True
    if type(one) is not type(other):
        return isinstance(one, int | float) and isinstance(other, int | float) and one == other
    if isinstance(one, Mapping):
        return list(one) == list(other) and all(same(one[key], other[key]) for key in one)
    if isinstance(one, list | tuple):
        return len(one) == len(other) and all(map(same, one, other))
    if isinstance(one, np.ndarray | float):
        return np.array_equal(one, other, equal_nan=np.asarray(one).dtype.kind == "f")
    if hasattr(one, "equals"):  # a frame
        return one.equals(other)
    if type(one).__eq__ is object.__eq__:  # an agent, a model or a function: all that can be told is what it holds
        return getattr(one, "__code__", None) is getattr(other, "__code__", None) and same(
            getattr(one, "__dict__", None), getattr(other, "__dict__", None)
        )
    equal = one == other
    return bool(equal.all() if hasattr(equal, "all") else equal)
