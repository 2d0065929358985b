"""Running an agent's `on_history`, once for all the runs that would get the same signals."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from nextopen.agents.base import Agent, fresh_copy
from nextopen.agents.config.recipes import same
from nextopen.agents.lookahead import SignalTable, refuse_look_ahead
from nextopen.market.history import History, Signals
from nextopen.market.market import Market
from nextopen.support.errors import AgentError

CACHE_BYTES = 2**30


class _Computed(NamedTuple):
    """Signals, and all that they were computed from."""

    market: Market
    agent: Agent
    attributes_read: set[str]
    signals: Signals

    def serves(self, agent: Agent, market: Market) -> bool:
        if market is not self.market or type(agent) is not type(self.agent):
            return False
        ours, theirs = vars(self.agent), vars(agent)
        names = ours.keys() | theirs.keys() if "__dict__" in self.attributes_read else self.attributes_read
        return all(same(ours.get(name), theirs.get(name)) for name in names)


class SignalCache:
    """The latest signals. Agents of one class share them if they agree in every attribute that `on_history` read."""

    def __init__(self) -> None:
        self._computed: list[_Computed] = []

    def signals_of(self, agent: Agent, market: Market) -> Signals:
        """`agent` must be as its user gave it, without any state."""
        found = next((computed for computed in self._computed if computed.serves(agent, market)), None)
        if found is None:
            self._computed.append(found := _compute(agent, market))
            while self._size() > CACHE_BYTES:
                del self._computed[0]
        return found.signals

    def _size(self) -> int:
        return sum(values.nbytes for one in self._computed for values in one.signals.by_asset.values())


def has_signals(agent: Agent) -> bool:
    return type(agent).on_history is not Agent.on_history


def _compute(agent: Agent, market: Market) -> _Computed:
    attributes_read: set[str] = set()
    characteristics_used: set[str] = set()

    def spy(self: Agent, name: str) -> Any:
        attributes_read.add(name)
        return type(agent).__getattribute__(self, name)

    watched_class = type(type(agent).__name__, (type(agent),), {"__getattribute__": spy, "__slots__": ()})

    def tables_up_to(last_day: int) -> dict[str, SignalTable]:
        # Each call has its own copy, so that nothing learnt from the whole history can reach another, or `on_close`.
        copy, history = fresh_copy(agent), History(market.panel, last_day, len(market) - 1, characteristics_used.add)
        copy.__class__ = watched_class
        if not isinstance(frames := copy.on_history(history), Mapping):
            raise AgentError(f"on_history must return a dict of frames, not a {type(frames).__name__}")
        return {name: _table(name, frame, history) for name, frame in frames.items()}

    whole = tables_up_to(len(market) - 1)
    refuse_look_ahead(whole, tables_up_to, market)
    by_asset = {name: market.daily.flattened(table.values) for name, table in whole.items() if table.values.ndim == 2}
    by_day = {name: table.values.copy() for name, table in whole.items() if table.values.ndim == 1}
    return _Computed(market, agent, attributes_read, Signals(by_asset, by_day, frozenset(characteristics_used)))


def _table(name: str, frame: Any, history: History) -> SignalTable:
    """One of the things that `on_history` returned, with a row for every day and, unless a series, every asset."""
    import pandas as pd

    if isinstance(frame, pd.DataFrame | pd.Series):
        for axis, labels, known in zip(
            ("index", "columns"), frame.axes, (history.dates, history.symbols), strict=False
        ):
            if not labels.equals(known):
                _check_labels(name, axis, labels, known)
                frame = frame.reindex(**{axis: known})  # type: ignore[arg-type]
        types = set(frame.dtypes) if isinstance(frame, pd.DataFrame) else {frame.dtype}
    else:
        types = {(frame := np.asarray(frame)).dtype}
    shape = len(history.dates), len(history.assets)
    if frame.shape not in (shape, shape[:1]):
        raise AgentError(f"on_history: {name} has the shape {frame.shape}, but the history has {shape}")
    try:
        values = (
            frame.astype(float, copy=False) if isinstance(frame, np.ndarray) else frame.to_numpy(float, na_value=np.nan)
        )
    except (TypeError, ValueError):
        raise AgentError(f"on_history: {name} must hold numbers, or true and false") from None
    return SignalTable(np.ascontiguousarray(values.T), np.float32 if np.dtype(np.float32) in types else np.float64)


def _check_labels(name: str, axis: str, labels: Any, known: Any) -> None:
    if labels.has_duplicates:
        raise AgentError(f"on_history: {name} has {labels[labels.duplicated()][0]} twice in its {axis}")
    if len(strays := labels[~labels.isin(known)]):
        what = 'a trading day: use .reindex(history.dates, method="ffill")' if axis == "index" else "in history.symbols"
        raise AgentError(f"on_history: {name} has {strays[0]} in its {axis}, which is not {what}")
