"""From whatever an agent answers to one array of weights."""

from __future__ import annotations

import numbers
import sys
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from nextopen.agents.base import Agent, Only, is_built_in
from nextopen.market.dataset import Floats
from nextopen.support.compiled import kernel
from nextopen.support.errors import AgentError

if TYPE_CHECKING:
    from nextopen.agents.context import Day

DUST = 1e-7  # A smaller weight is an optimiser's rounding. It would be ten cents in a million.
_FLOAT = np.dtype(np.float64)


def dust_of(agent: Agent) -> float:
    """The size below which its weights count as zero. Ours are exact, but for those that come from a user's file."""
    return 0.0 if is_built_in(agent) and agent._name != "weights" else DUST


def as_weights(answer: Any, day: Day, dust: float) -> Floats:
    """The caller's own array, aligned with `day.symbols`, with NaN for the assets that an `Only` leaves alone."""
    is_partial = isinstance(answer, Only)
    if is_partial and not hasattr(answer := answer.weights, "keys"):
        raise AgentError(f"Only takes a mapping or a Series by symbol, not a {type(answer).__name__}")
    weights = _aligned(answer, day)
    if (position := _drop_dust(weights, dust)) >= 0:
        shown = "NaN" if np.isnan(weights[position]) else "infinite"
        raise AgentError(f"the weight of {day.symbols[position]} is {shown}")
    if is_partial:
        weights[_aligned(dict.fromkeys(day.universe.position_of_symbol.keys() & answer.keys(), 1.0), day) == 0] = np.nan
    return weights


@kernel()
def _drop_dust(weights: Floats, dust: float) -> int:
    """Set dust to zero. Returns the place of the first weight that is not finite, or -1."""
    all_finite = True
    for place in range(len(weights)):
        all_finite &= abs(weights[place]) < np.inf
        weights[place] = 0.0 if abs(weights[place]) < dust else weights[place]
    if not all_finite:
        for place in range(len(weights)):
            if not np.isfinite(weights[place]):
                return place
    return -1


def _aligned(answer: Any, day: Day) -> Floats:
    symbols = day.symbols
    if type(answer) is np.ndarray and answer.dtype == _FLOAT and answer.shape == (len(symbols),):
        return answer.copy()
    if isinstance(answer, Mapping):
        return _by_symbol(tuple(answer), _numbers(list(answer.values()), answer), day)
    if (pandas := sys.modules.get("pandas")) and isinstance(answer, pandas.Series):
        if answer.index.is_(day.universe.index):
            return _numbers(answer.to_numpy(), symbols)
        labels = tuple(answer.index.tolist())
        return _by_symbol(labels, _numbers(answer.to_numpy(), labels), day, may_repeat=True)
    if not isinstance(answer, np.ndarray | list | tuple):
        raise AgentError(
            f"on_close must return a mapping, a Series, an array, Only or None, not a {type(answer).__name__}"
        )
    shape = answer.shape if isinstance(answer, np.ndarray) else (len(answer),)
    if shape != (len(symbols),):
        given = shape[0] if len(shape) == 1 else f"the shape {shape}"
        raise AgentError(f"an array needs one weight for each of the {len(symbols)} `day.symbols`, but has {given}")
    return _numbers(answer.filled(np.nan) if hasattr(answer, "filled") else answer, symbols)


def _numbers(values: Sequence[Any] | np.ndarray, symbols: Iterable[Any]) -> Floats:
    try:
        array = np.array(values)
        if array.dtype.kind in "fiub" and array.ndim == 1:
            return array.astype(_FLOAT, copy=False)
    except ValueError:
        pass  # Some are lists, as the loop will say.
    for symbol, value in zip(symbols, values, strict=True):
        if not isinstance(value, numbers.Number | np.bool_) or isinstance(value, complex):
            raise AgentError(f"the weight of {symbol} must be a number, not {value!r:.60}")
    return np.array([float(value) for value in values])


def _by_symbol(labels: tuple[Any, ...], values: Floats, day: Day, may_repeat: bool = False) -> Floats:
    if labels == day.symbols:
        return values
    if may_repeat and len(set(labels)) < len(labels):
        raise AgentError(f"{Counter(labels).most_common(1)[0][0]} has more than one weight")
    position_of, weights = day.universe.position_of_symbol, np.zeros(len(day.symbols))
    try:
        weights[np.fromiter(map(position_of.__getitem__, labels), np.intp, len(labels))] = values
    except KeyError:
        for label, value in zip(labels, values.tolist(), strict=True):
            if label in position_of:
                weights[position_of[label]] = value
            elif not abs(value) < DUST:
                advice = "" if isinstance(label, str) else ": label weights by symbol, or return an array"
                raise AgentError(f"weight {value:g} on {label!r}, which is not in `day.symbols`{advice}") from None
    return weights
