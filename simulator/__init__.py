"""Nextopen: decide at the close, fill at the next open, ask SQL. Names load when first used, so start-up is quick."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

_HOMES = {
    "agents.base": ("Agent",),
    "agents.learned.fits": ("Fit",),
    "attribution": ("decompose",),
    "brokers.base": ("Broker", "Ledger", "Statement"),
    "brokers.simulated": ("SimulatedBroker",),
    "checking": ("check_data",),
    "fitting": ("fit", "load_fit"),
    "inputs": ("load_market",),
    "market.audit": ("Finding",),
    "market.errors": ("AgentError", "DataError", "NextopenError", "StorageError"),
    "market.events": ("ConstituentChange",),
    "market.files": ("import_data", "read_dataset", "write_dataset"),
    "market.sources": ("FetchError", "FetchResult", "refresh"),
    "market.sources.base": ("Download", "Request", "Source"),
    "market.sources.fetching": ("fetch",),
    "market.synthetic": ("synthetic",),
    "market.view": ("Day",),
    "replaying": ("Replay", "replay"),
    "reporting": ("report",),
    "results": ("Results", "delete_runs", "load", "sql"),
    "settings": ("Settings",),
    "sweeps.ranking": ("Sweep", "load_sweep"),
    "sweeps.running": ("delete_sweep", "sweep"),
}
_MODULE_OF = {name: module for module, names in _HOMES.items() for name in names}
__all__ = sorted(_MODULE_OF)


def __getattr__(name: str) -> Any:
    if name in ("agents", "paper", "statistics"):
        return import_module(f"nextopen.{name}")
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'nextopen' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"nextopen.{_MODULE_OF[name]}"), name)
    return value


def __dir__() -> list[str]:
    return [*__all__, "__version__", "agents", "paper", "statistics"]


if TYPE_CHECKING:  # so that editors and type checkers know the two names that every program uses
    from nextopen.agents.base import Agent as Agent
    from nextopen.replaying import replay as replay
