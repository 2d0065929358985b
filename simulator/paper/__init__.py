"""Paper trading: the replay's one-day function, called once a day, with everything between days in the database."""

from importlib import import_module
from typing import Any

_MODULE_OF = {
    "start": "booking",
    "run": "booking",
    "stop": "overview",
    "status": "overview",
    "orders": "overview",
    "schedule": "scheduling",
}
__all__ = sorted(_MODULE_OF)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'nextopen.paper' has no attribute {name!r}")
    return getattr(import_module(f"nextopen.paper.{_MODULE_OF[name]}"), name)
