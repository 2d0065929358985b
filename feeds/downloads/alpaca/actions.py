"""From Alpaca's records of corporate actions to a dataset's."""

from __future__ import annotations

import datetime
from collections import defaultdict
from collections.abc import Iterator, Mapping
from fractions import Fraction
from typing import Any, NamedTuple

Records = Mapping[str, list[dict[str, Any]]]  # A reply's records, under the plural of their type.

# The first kinds leave a company as it is, so only recent ones are asked for again. The others change who is who.
ROUTINE_TYPES = ("cash_dividend", "stock_dividend", "forward_split", "reverse_split", "rights_distribution")
IDENTITY_TYPES = (
    "name_change", "spin_off", "cash_merger", "stock_merger", "stock_and_cash_merger", "unit_split", "redemption",
    "worthless_removal",
)  # fmt: skip
UNBOOKED = "rights"  # The kind of an action that a dataset has no row for.


class ListedAction(NamedTuple):
    """One row of a dataset's `actions`, under the ticker of its day."""

    date: datetime.date
    symbol: str
    kind: str
    ratio: Fraction | None = None
    amount: float | None = None
    other: str | None = None
    pay_date: datetime.date | None = None


def read_actions(records: Records) -> set[ListedAction]:
    """A record that is listed twice counts once. One day's splits make one action, and so do its dividends."""
    distinct = {
        (action, record.get("special"))
        for kind, own in records.items()
        for record in own
        for action in _actions_in(kind, record)
    }
    alike = defaultdict(list)
    for action, _ in distinct:
        is_combined = action.kind in ("split", "dividend")
        alike[action._replace(ratio=None, amount=None) if is_combined else action].append(action)
    found = set()
    for first, *others in alike.values():
        for other in others:
            if first.ratio and other.ratio and first.kind == "split":
                first = first._replace(ratio=first.ratio * other.ratio)
            elif first.amount and other.amount and first.kind == "dividend":
                first = first._replace(amount=round(first.amount + other.amount, 10))
        found.add(first)
    return found


def _actions_in(kind: str, record: dict[str, Any]) -> Iterator[ListedAction]:
    def ratio(new: str, old: str) -> Fraction:
        return Fraction(str(record[new])) / Fraction(str(record[old]))

    date = datetime.date.fromisoformat(record.get("ex_date") or record.get("effective_date") or record["process_date"])
    match kind:
        case "cash_dividends":
            # A large dividend is paid before its ex-date.
            paid = (
                max(datetime.date.fromisoformat(record["payable_date"]), date) if record.get("payable_date") else None
            )
            yield ListedAction(date, record["symbol"], "dividend", amount=record["rate"], pay_date=paid)
        case "stock_dividends":
            yield ListedAction(date, record["symbol"], "split", 1 + Fraction(str(record["rate"])))
        case "forward_splits" | "reverse_splits":
            yield ListedAction(date, record["symbol"], "split", ratio("new_rate", "old_rate"))
        case "rights_distributions":
            yield ListedAction(date, record["source_symbol"], UNBOOKED)
        case "name_changes" if record["old_symbol"] != record["new_symbol"]:
            yield ListedAction(date, record["old_symbol"], "rename", other=record["new_symbol"])
        case "spin_offs":
            shares = ratio("new_rate", "source_rate")
            yield ListedAction(date, record["source_symbol"], "spinoff", shares, other=record["new_symbol"])
        case "cash_mergers":
            yield ListedAction(date, record["acquiree_symbol"], "merger", amount=record["rate"])
        case "stock_mergers" | "stock_and_cash_mergers":
            shares, cash = ratio("acquirer_rate", "acquiree_rate"), record.get("cash_rate")
            yield from _exchange(date, record["acquiree_symbol"], record["acquirer_symbol"], shares, cash)
        case "unit_splits":  # A unit comes apart into shares and warrants.
            warrants = ratio("alternate_rate", "old_rate")
            yield ListedAction(date, record["old_symbol"], "spinoff", warrants, other=record["alternate_symbol"])
            yield from _exchange(date, record["old_symbol"], record["new_symbol"], ratio("new_rate", "old_rate"), None)
        case "redemptions" | "worthless_removals":
            yield ListedAction(date, record["symbol"], "delist", amount=record.get("rate", 0.0))


def _exchange(date: datetime.date, old: str, new: str, shares: Fraction, cash: float | None) -> Iterator[ListedAction]:
    """If the new shares keep the ticker, as under a new holding company, the asset goes on."""
    if old != new:
        yield ListedAction(date, old, "merger", shares or None, cash, new if shares else None)
        return
    if shares != 1:
        yield ListedAction(date, old, "split", shares)
    if cash:
        yield ListedAction(date, old, "dividend", amount=float(cash / shares))
