"""Plain functions as agents."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Hashable
from functools import lru_cache
from typing import TYPE_CHECKING, Any, ClassVar

from nextopen.agents.base import Agent, Skippable, Target
from nextopen.support.errors import AgentError

if TYPE_CHECKING:
    from nextopen.agents.context import Day


class FunctionAgent(Skippable):
    """Answers with `function(day, **parameters)`. The function must remember nothing from one call to the next."""

    _function: ClassVar[Callable[..., Any]]
    _keywords: ClassVar[tuple[str, ...]]

    def on_close(self, day: Day) -> Target:
        function = vars(type(self))["_function"]
        return function(day, **{name: vars(self)[name] for name in self._keywords})


def class_of_function(function: Callable[..., Target]) -> type[Agent]:
    """An agent's class, whose parameters are the function's after the first."""
    # A callable object, such as a dataclass, may not be hashable.
    return _class_of(function) if isinstance(function, Hashable) else _class_of.__wrapped__(function)


@lru_cache(256)
def _class_of(function: Callable[..., Target]) -> type[Agent]:
    name = getattr(function, "__name__", type(function).__name__).strip("<>")
    if not (parameters := list(inspect.signature(function).parameters.values())):
        raise AgentError(f"{name} must take the day as its first argument")
    own = [one for one in parameters[1:] if one.kind in (one.POSITIONAL_OR_KEYWORD, one.KEYWORD_ONLY)]
    members = {
        "__module__": getattr(function, "__module__", __name__),
        "__doc__": function.__doc__,
        "__annotations__": {one.name: Any if one.annotation is one.empty else one.annotation for one in own},
        "_function": function,
        "_keywords": tuple(one.name for one in own),
    }
    return type(
        name, (FunctionAgent,), members | {one.name: one.default for one in own if one.default is not one.empty}
    )
