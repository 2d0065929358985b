"""The reconciler: from one source's prices and listed actions to prices as traded, with each action counted once.

It weighs all the evidence at hand: the listed actions, the vendor's total return (from an adjusted close, a previous
close or a stated return), the volume, and the bars around. docs/data.md gives the rules.
"""

from __future__ import annotations

from itertools import pairwise

import numpy as np

from nextopen.feeds.faults import Faults
from nextopen.feeds.options import Options
from nextopen.feeds.reconcile import conventions, dividends, splits
from nextopen.feeds.reconcile.adjust import action_rows, bar_of, ratios, ticks
from nextopen.feeds.reconcile.histories import IN_HUNDREDTHS, Histories
from nextopen.feeds.reconcile.implied import find_steps
from nextopen.feeds.reconcile.opens import settle_opens
from nextopen.feeds.rows import TEXT, Rows, sort, stack
from nextopen.market.dataset import NAT, Basis, Ints
from nextopen.market.moves import CLEAR, LEFT_OVER, PriceMoves

IN_PRICES = "dividends in the prices already, so not paid again"
Listed = dict[str, tuple[Ints, Ints]]  # For splits and for dividends: their rows among the actions, and their bars.


def reconcile(bars: Rows, actions: Rows, options: Options, faults: Faults, notes: list[str]) -> tuple[Rows, Basis]:
    """Bring sorted, distinct `bars` to prices as traded, in place. Returns the actions to book, and the basis.

    A symbol whose evidence has no certain reading gets an entry in `faults`.
    """
    unclosed = np.flatnonzero(np.isnan(bars["close"]))
    bars["close"][unclosed] = bars.get("open")[unclosed] if len(unclosed) else []
    histories = Histories(bars, options, faults)
    listed = _place(histories, actions)
    as_listed = {"split": histories.split[listed["split"][1]], "dividend": histories.dividend[listed["dividend"][1]]}
    lists_actions = "dividend" in bars or "split" in bars or any(len(at) for _, at in listed.values())
    _settle(histories, actions, listed, lists_actions)
    bars["close"][unclosed] = np.nan

    evidence = (
        "the adjusted close" if "adj_close" in bars else "the previous close" if "prev_close" in bars else "the returns"
    )
    found = [f"{what.format(evidence)}: {count:,}" for what, count in histories.counts.items() if count]
    if not found and any(len(at) for _, at in listed.values()):
        found = ["prices are as traded, with the actions listed"]
    plain = "with no split or dividend to go by, prices are taken to be adjusted and to give the total return"
    notes.append(f"{bars.origin.file}: {'; '.join(found) or plain}.")
    return _booked(histories, actions, listed, as_listed), _basis(histories, lists_actions)


def _place(histories: Histories, actions: Rows) -> Listed:
    """Put each listed split and dividend on its bar."""
    listed = {kind: bar_of(histories.bars, actions, kind) for kind in ("split", "dividend")}
    for kind, column, combine in (("split", histories.split, np.multiply), ("dividend", histories.dividend, np.add)):
        rows, at = listed[kind]
        values = ratios(actions, rows) if kind == "split" else np.nan_to_num(actions.get("amount")[rows]).clip(0)
        _, once = np.unique(at + 1j * values, return_index=True)  # Each pair of a bar and a value counts once.
        combine.at(column, at[once], values[once])
    return listed


def _settle(histories: Histories, actions: Rows, listed: Listed, lists_actions: bool) -> None:
    """The steps in order. Splits come first, as a dividend can be judged only against prices on the right scale."""
    bars, options = histories.bars, histories.options
    split_bars, paid = (np.unique(at) for _, at in listed.values())
    split_bars, paid = split_bars[histories.split[split_bars] != 1], paid[histories.dividend[paid] > 0]
    stepped = paid[:0] if options.prices == "adjusted" else find_steps(histories, np.union1d(split_bars, paid))
    histories.marked = np.union1d(paid, stepped) if len(paid) else stepped
    for at in split_bars if options.dividends == "split-adjusted" else ():
        histories.dividend[histories.moves.span(at).start : at] *= histories.split[at]
    dividends.settle_absurd(histories, paid)

    is_rounded = bool(ticks(histories.close, histories.bounds).min() >= 1e-3)
    if splits.settle_splits(histories, split_bars):
        _undo_later_splits(histories, actions)
    _check_continuous(histories, actions)
    if options.prices != "as-traded":
        knows_splits = bool(options.prices or len(split_bars) or "split" in bars or "adj_close" in bars)
        splits.settle_jumps(histories, knows_splits)
    # An adjusted close that says nothing of the dividends leaves them to be judged as if there were none.
    if len(paid) and not (np.abs(histories.step[histories.marked]) > histories.slack[histories.marked]).any():
        found = not options.prices and conventions.dividends_are_in_prices(histories, paid, is_rounded)
        if found or options.prices == "adjusted":
            histories.counts[IN_PRICES] += len(paid)
            histories.dividend[paid] = histories.counts[IN_HUNDREDTHS] = 0
        elif not options.dividends:
            conventions.rebase_dividends(histories, paid)
    dividends.settle_timing(histories)
    splits.recover_splits(histories)
    if options.prices != "as-traded" and "open" in bars:
        settle_opens(histories)
    dividends.settle_dividends(histories, lists_actions)


def _undo_later_splits(histories: Histories, actions: Rows) -> None:
    """Yahoo rescales a history on the morning of a split, which it lists in a last row that has no prices yet."""
    bars, symbols, files = histories.bars, actions.get("symbol", TEXT), actions.origin.files
    spans = {bars["symbol"][stop - 1]: slice(start, stop) for start, stop in pairwise(histories.bounds.tolist())}
    rows = np.flatnonzero(actions["kind"].equals("split"))
    for row, ratio in zip(rows.tolist(), ratios(actions, rows).tolist(), strict=True):
        own = spans.get(symbols[row])
        if own and actions["date"][row] > bars["date"][own.stop - 1] and files and files[row] in bars.files():
            histories.rescale(own, ratio, is_split=True)


def _check_continuous(histories: Histories, actions: Rows) -> None:
    """A factor reaches back through one symbol's bars, so it would break a history that changes symbol."""
    if "other" in actions and "id" not in histories.bars:
        undone = {histories.bars["symbol"][at] for at, _ in histories.undone}
        cause = "the prices of `other` are split-adjusted, which cannot be undone across this action"
        actions.refuse(actions["other"].is_in(undone), f"{cause}: give prices as traded")


def _booked(histories: Histories, actions: Rows, listed: Listed, as_listed: dict[str, np.ndarray]) -> Rows:
    """The listed rows that still hold, and new rows for the rest."""
    kept, parts = np.ones(len(actions), np.bool_), []
    bars = histories.bars.only("date", "symbol", "id")
    for kind, values, none in (("split", histories.split, 1), ("dividend", histories.dividend, 0)):
        (rows, at), added = listed[kind], values != none
        kept[rows] = values[at] == as_listed[kind]
        added[at] &= ~kept[rows]
        if kind == "dividend" and "pay_date" in actions:
            bars["pay_date"] = np.full(len(bars), NAT)
            bars["pay_date"][at] = np.maximum(actions["pay_date"][rows], bars["date"][at])
        parts.append(action_rows(bars, kind, added, values))
    return stack([actions.take(kept), *parts])


def _basis(histories: Histories, lists_actions: bool) -> Basis:
    """Judged by the layout as well as by what was found, so that it holds for the rows that are yet to come."""
    bars, stated = histories.bars, histories.options.prices
    is_bare = not (histories.has_total_return or stated or len(histories.marked))
    if stated == "adjusted" or histories.counts[IN_PRICES] or (is_bare and (histories.is_yahoo or not lists_actions)):
        return "adjusted"
    unlisted = histories.has_total_return and not ("dividend" in bars and "split" in bars)
    changed = any(count for what, count in histories.counts.items() if "passed over" not in what)
    return "recovered" if histories.is_yahoo or stated == "split-adjusted" or unlisted or changed else "as-traded"


def hides_splits(bars: Rows, actions: Rows, notes: list[str]) -> bool:
    """Whether prices that are said to be as traded run on through over a tenth of their splits."""
    if not actions["kind"].equals("split").any():
        return False
    bars = sort(bars.only("date", "symbol", "id", "open", "close"))
    (rows, at), (paying, paid) = bar_of(bars, actions, "split"), bar_of(bars, actions, "dividend")
    cash = np.bincount(paid, np.nan_to_num(actions.get("amount")[paying]), len(bars))[at]
    size, moves = np.log(ratios(actions, rows)), PriceMoves(bars.columns.get("open"), bars["close"], None, ())
    level = np.abs(np.log((moves.first_price(at) + cash) / bars["close"][at - 1])) < LEFT_OVER * np.abs(size)
    # A spin-off may well undo what a reverse split does to the price.
    level &= (np.abs(size) >= CLEAR) & ~np.isin(at, bar_of(bars, actions, "spinoff")[1])
    if 0 < level.sum() <= len(at) / 10:  # So few are more likely faults of their own rows than a way of adjusting.
        some = ", ".join(f"{bars.holder[row]} on {bars['date'][row]}" for row in at[level][:5])
        notes.append(f"{actions.origin.file}: kept {level.sum()} of {len(at)} splits though prices stay level: {some}.")
    return bool(level.sum() > len(at) / 10)
