"""Refuse malformed rows by file, row and cause. Checks that need to know who is who live with that code."""

from __future__ import annotations

import numpy as np

from nextopen.market.dataset import (
    ACTION_KINDS,
    ActionTable,
    BarTable,
    Bools,
    CharacteristicTable,
    Dataset,
    Floats,
    MemberTable,
    Origin,
    Text,
    parse_ratio,
)
from nextopen.support.errors import DataError

MAX_BARS = 200_000_000
MAX_ASSETS = 200_000


def check_dataset(dataset: Dataset) -> None:
    _check_bars(dataset.bars)
    if dataset.actions is not None:
        check_actions(dataset.actions)
    if dataset.members is not None:
        _check_members(dataset.members)
    if dataset.characteristics is not None:
        _check_characteristics(dataset.characteristics)
    if (series := dataset.series) is not None:
        _refuse(series.origin, np.isnat(series.date), "the date is empty")
        for name, values in series.values.items():
            _refuse(series.origin, np.isinf(values), f"{name} is infinite")


def _refuse(origin: Origin, bad: Bools, cause: str, values: Text | np.ndarray | None = None) -> None:
    if bad.any():
        row = int(bad.argmax())
        raise origin.error(row, cause if values is None else cause.format(values[row]))


def _unnamed(symbol: Text, ids: Text | None) -> Bools:
    return symbol.equals("") if ids is None else symbol.equals("") & ids.equals("")


def _all_positive(values: Floats) -> bool:
    """A quick way past the usual column, which has no gap and no fault."""
    return bool(values.min(initial=1) > 0 and values.max(initial=1) < np.inf)


def _check_bars(bars: BarTable) -> None:
    origin = bars.origin
    if len(bars.date) > MAX_BARS or len(bars.symbol.names) > MAX_ASSETS:
        raise DataError(f"{origin.file}: the limit is {MAX_BARS:,} bars and {MAX_ASSETS:,} symbols")
    _refuse(origin, np.isnat(bars.date), "the date is empty")
    _refuse(origin, bars.symbol.equals(""), "the symbol is empty")
    if bars.id is not None:
        _refuse(origin, bars.id.equals(""), "the id is empty")
    for name in ("open", "high", "low", "close"):
        if (prices := getattr(bars, name)) is not None and not _all_positive(prices):
            bad = (prices <= 0) | (prices == np.inf)
            _refuse(origin, bad, f"{name} is {{:g}}, but a price must be finite and above zero", prices)
    if bars.volume is not None and not _all_positive(bars.volume):
        bad = (bars.volume < 0) | (bars.volume == np.inf)
        _refuse(origin, bad, "volume is {:g}, but it must be finite and not negative", bars.volume)
    if np.isnan(bars.close[:1]).all() and np.isnan(bars.close).all():
        raise DataError(f"{origin.file}: there are no closing prices")


def check_actions(actions: ActionTable) -> None:
    origin = actions.origin

    def of_kind(*kinds: str) -> Bools:
        return actions.kind.is_in(kinds)

    _refuse(origin, np.isnat(actions.date), "the date is empty")
    _refuse(origin, _unnamed(actions.symbol, actions.id), "the symbol is empty")
    _refuse(origin, ~of_kind(*ACTION_KINDS), f"kind {{!r}} is none of {', '.join(ACTION_KINDS)}", actions.kind)
    no_ratio, no_other = actions.ratio.equals(""), actions.other.equals("")
    no_amount = np.isnan(actions.amount)
    bad_ratio = actions.ratio.where(lambda text: parse_ratio(text) is None) & ~no_ratio
    bad_ratio &= of_kind("split", "rescale", "spinoff", "merger")
    _refuse(origin, bad_ratio, "ratio {!r} is not a number above zero, such as 7, 1.5 or 1/10", actions.ratio)
    _refuse(origin, of_kind("split", "rescale", "spinoff") & no_ratio, "a {} needs a ratio", actions.kind)
    _refuse(origin, of_kind("rename", "spinoff") & no_other, "a {} needs the symbol in `other`", actions.kind)
    _refuse(origin, of_kind("dividend") & no_amount, "a dividend needs an amount")
    _refuse(origin, of_kind("merger") & no_amount & no_ratio, "a merger needs an amount, a ratio or both")
    _refuse(origin, of_kind("merger") & ~no_ratio & no_other, "a merger for shares needs the symbol in `other`")
    bad_amount = (actions.amount < 0) | (actions.amount == np.inf)
    _refuse(origin, bad_amount, "amount is {:g}, but it must be finite and not negative", actions.amount)
    _refuse(origin, actions.pay_date < actions.date, "pay_date {} is before the ex-date", actions.pay_date)


def _check_members(members: MemberTable) -> None:
    _refuse(members.origin, _unnamed(members.symbol, members.id), "the symbol is empty")
    _refuse(members.origin, np.isnat(members.start), "start is empty")
    _refuse(members.origin, members.end < members.start, "end {} is before the start", members.end)


def _check_characteristics(table: CharacteristicTable) -> None:
    _refuse(table.origin, _unnamed(table.symbol, table.id), "the symbol is empty")
    for name in sorted(table.labels.keys() & table.values.keys())[:1]:
        raise DataError(f"{table.origin.file}: {name} is text in some rows and a number in others")
    for name, values in table.values.items():
        _refuse(table.origin, np.isnat(table.date) & ~np.isnan(values), "the date is empty")
        _refuse(table.origin, np.isinf(values), f"{name} is infinite")
        if name in ("shares", "cap"):
            _refuse(table.origin, values <= 0, f"{name} is {{:g}}, but it must be above zero", values)
