"""Symbols that a new copy uses differently: a history that has moved to a new symbol, or is another company's."""

from __future__ import annotations

from collections.abc import Callable, Container
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nextopen.feeds.reconcile.merging.basis import LARGEST_ROUNDING, usual_split_near
from nextopen.feeds.reconcile.merging.changes import Changes
from nextopen.feeds.reconcile.merging.pairs import EARLIEST, NO_END, Pairs
from nextopen.market.dataset import (
    DAY,
    ENDINGS,
    ActionTable,
    Bools,
    Dataset,
    Dates,
    Floats,
    Ints,
    MemberTable,
    Text,
    parse_ratio,
)
from nextopen.market.tables import Table, concatenate, take

SHARED_CLOSES = 10  # How many of a silent symbol's last closes are looked for under a new symbol.
LATELY = 60  # A symbol that has been silent for more trading days than this is not expected back under another.
FAR_OFF = 0.05  # Closes that differ by more than this, on nearly every day, may be those of another company.


class Move(NamedTuple):
    """The new copy has, under `successor`, the days before `date` that are stored under `symbol`."""

    symbol: str
    successor: str
    date: np.datetime64
    is_rename: bool = True  # Whether the stored history needs a rename on that date.


def follow_moved_histories(stored: Dataset, new: Dataset, pairs: Pairs, changes: Changes) -> tuple[Dataset, Pairs]:
    """Vendors move a company's whole history to its new symbol. Put it back, and list the rename."""
    known = {(row.symbol, row.successor) for row in _renames(stored)}
    done: set[Move] = set()

    def pending(find: Callable[[Dataset, Dataset, Pairs], list[Move]]) -> list[Move]:
        return [move for move in find(stored, new, pairs) if move not in done]

    # A history may have moved twice, so the latest move is undone first, and this goes on until no more are found.
    while moves := pending(_postponed_renames) or pending(_listed_moves) or pending(_unlisted_moves):
        for move in sorted(moves, key=lambda move: move.date, reverse=True):
            new = _moved_back(new, move)
            if move.is_rename and move[:2] not in known:
                changes.notes.append(f"{move.symbol} became {move.successor} on {move.date}.")
        done.update(moves)
        pairs = Pairs(stored.bars, new.bars)
    return new, pairs


def _renames(dataset: Dataset) -> list[Move]:
    if (actions := dataset.actions) is None:
        return []
    rows = np.flatnonzero(actions.kind.equals("rename"))
    return [Move(actions.symbol[row], actions.other[row], actions.date[row]) for row in rows]


def _postponed_renames(stored: Dataset, new: Dataset, pairs: Pairs) -> list[Move]:
    """The renames that the new copy dates after some stored bars of the new symbol.

    The stored date stays. So the whole history goes to the new symbol, from where `_listed_moves` puts it back.
    """
    dates, moves = {move[:2]: move.date for move in _renames(stored)}, []
    for move in _renames(new):
        before, after = pairs.owner_number.get(move.symbol), pairs.owner_number.get(move.successor)
        if before is not None and after is not None and move[:2] in dates:
            stored_day, day = np.searchsorted(pairs.dates, [dates[move[:2]], move.date])
            if (
                stored_day <= pairs.stored.first[after] < day <= pairs.new.first[after]
                and pairs.new.first[before] < day
            ):
                moves.append(Move(move.successor, move.symbol, move.date, is_rename=False))
    return moves


def _listed_moves(stored: Dataset, new: Dataset, pairs: Pairs) -> list[Move]:
    """The renames around which the two copies put the earlier days under different symbols."""
    old, fresh, moves = pairs.stored, pairs.new, []
    for move in {move[:2]: move for move in _renames(new) + _renames(stored)}.values():
        before, after = pairs.owner_number.get(move.symbol), pairs.owner_number.get(move.successor)
        if before is None or after is None:
            continue
        day = int(np.searchsorted(pairs.dates, move.date))
        if old.first[before] < day <= old.first[after] and fresh.first[after] < day:
            # If the old symbol still has those days, the early bars of the new one may be another company's.
            is_left = fresh.rows(before, np.array([day - 1]))[0] >= 0
            moves += [move] * bool(not is_left or _same_closes(stored, new, pairs, before, np.array([after]), day)[0])
        elif old.first[before] < day <= min(old.first[after], fresh.first[before]):
            # The new copy has no bars to date the rename by, so the stored ones do.
            is_listed_otherwise = any(other.symbol == move.symbol and other != move for other in _renames(new))
            moves += [move] * (_is_named_early(new, move) or is_listed_otherwise)
        elif old.first[after] < day <= old.first[before] and fresh.first[before] < day:
            # It is the stored copy that has the history moved, and that stays.
            is_same = _same_closes(stored, new, pairs, after, np.array([before]), day)[0]
            moves += [Move(move.successor, move.symbol, move.date, is_rename=False)] * bool(is_same)
    return moves


def _names_early(table: Table, column: str, move: Move) -> Bools:
    """The rows that use the successor's symbol before it had it. An index spell goes by its start."""
    dates = table.start if isinstance(table, MemberTable) else table.date
    return getattr(table, column).equals(move.successor) & (dates < move.date)


def _is_named_early(new: Dataset, move: Move) -> bool:
    columns = [(new.actions, "symbol"), (new.actions, "other"), (new.members, "symbol")]
    return any(_names_early(table, column, move).any() for table, column in columns if table)  # type: ignore[type-var]


def _unlisted_moves(stored: Dataset, new: Dataset, pairs: Pairs) -> list[Move]:
    """A rename that nobody has listed shows as a new symbol with the history of one that has fallen silent."""
    old, fresh, moves = pairs.stored, pairs.new, []
    candidates = np.flatnonzero((fresh.first < old.first) & (fresh.first <= old.last_day))
    endings = [_ending_dates(dataset, pairs.owner_number) for dataset in (stored, new) if len(candidates)]
    for silent in np.flatnonzero((old.last >= max(old.last_day - LATELY, 0)) & (fresh.last <= old.last)).tolist():
        symbol, last = pairs.owners[silent], int(old.last[silent])
        free = candidates[(old.first[candidates] > last) & (fresh.first[candidates] <= last)]
        if not len(free) or any(date > pairs.dates[last] for dates in endings for date in dates.get(symbol, ())):
            continue
        for successor in free[_same_closes(stored, new, pairs, silent, free, last + 1)][:1].tolist():
            dates = pairs.dates[fresh.days[fresh.rows_of(successor)]]
            later = dates[dates > max(pairs.dates[last], _last_takeover_by(symbol, new))]
            moves.append(Move(symbol, pairs.owners[successor], np.append(later, NO_END)[0], is_rename=len(later) > 0))
            candidates = candidates[candidates != successor]
    return moves


def _last_takeover_by(symbol: str, dataset: Dataset) -> np.datetime64:
    """A company that paid for another in shares of this symbol still had the symbol then."""
    if (actions := dataset.actions) is None:
        return EARLIEST
    return np.append(actions.date[actions.kind.equals("merger") & actions.other.equals(symbol)], EARLIEST).max()


def _rows_through_renames(stored: Dataset, pairs: Pairs, owner: int) -> Ints:
    """An owner's stored rows, by date. If it is too new to be recognised, those of its earlier symbols come first."""
    rows, symbol = pairs.stored.rows_of(owner), pairs.owners[owner]
    if not 0 < len(rows) < SHARED_CLOSES:
        return rows
    for move in sorted(_renames(stored), key=lambda move: move.date, reverse=True):
        if move.successor == symbol and move.symbol in pairs.owner_number and len(rows) < SHARED_CLOSES:
            earlier, symbol = pairs.stored.rows_of(pairs.owner_number[move.symbol]), move.symbol
            is_before = stored.bars.date[earlier] < min(move.date, stored.bars.date[rows[0]])
            rows = np.concatenate([earlier[is_before], rows])
    return rows


def _same_closes(stored: Dataset, new: Dataset, pairs: Pairs, owner: int, candidates: Ints, stop: int) -> Bools:
    """Whether each candidate's new closes are, perhaps rescaled, the owner's last stored ones before the day `stop`."""
    rows = _rows_through_renames(stored, pairs, owner)
    days = pairs.stored.days[rows]
    rows = rows[(pairs.new.first[candidates].min() <= days) & (days < stop) & ~np.isnan(stored.bars.close[rows])]
    if not len(rows := rows[-SHARED_CLOSES:]):
        return np.zeros(len(candidates), bool)
    closes, theirs = stored.bars.close[rows], pairs.new.rows(candidates[:, None], pairs.stored.days[rows])
    ratios = np.where(theirs >= 0, new.bars.close[theirs], np.nan) / closes
    # Moves in common prove it on any basis, even if a misprint or a step of the basis spoils some of them.
    moves, wobbles = abs(np.diff(np.log(closes))), abs(np.diff(np.log(ratios), axis=1))
    is_alike = (wobbles < moves / 20).sum(axis=1) >= max(3, 0.55 * len(moves))
    # Less evidence will do if the owner has also left the copy, as it then must have gone somewhere.
    has_left = pairs.new.rows(owner, pairs.stored.days[rows[-1:]])[0] < 0
    is_exact = (wobbles < moves * 1e-5).any(axis=1) | ((abs(ratios - 1) < 1e-4).mean(axis=1) > 0.5)
    return is_alike | (is_exact & has_left)


def _ending_dates(dataset: Dataset, traded: Container[str] | None = None) -> dict[str, list[np.datetime64]]:
    """When each symbol became free. With `traded`, a rename counts only if its new symbol is among those."""
    found: dict[str, list[np.datetime64]] = {}
    if (actions := dataset.actions) is not None:
        for row in np.flatnonzero(actions.kind.is_in(ENDINGS)):
            if traded is None or actions.kind[row] != "rename" or actions.other[row] in traded:
                found.setdefault(actions.symbol[row], []).append(actions.date[row])
    return found


def _moved_back(new: Dataset, move: Move) -> Dataset:
    def relabelled(table: Table, column: str = "symbol") -> Table:
        text: Text = getattr(table, column)
        names = list(dict.fromkeys([*text.names, move.symbol]))
        codes = np.where(_names_early(table, column, move), names.index(move.symbol), text.codes)
        return replace(table, **{column: Text(codes, names)})  # type: ignore[arg-type]

    # What the old symbol has on the days that move back is a leftover, or a newcomer's.
    start = np.append(new.bars.date[new.bars.symbol.equals(move.successor)], move.date).min()
    new = _without_days(new, move.symbol, start, move.date)
    actions = ActionTable.of([]) if new.actions is None else relabelled(relabelled(new.actions), "other")
    if move.is_rename:  # The rename keeps the date that it has here, whichever the new copy gives it.
        is_same = actions.kind.equals("rename")
        is_same &= actions.symbol.equals(move.symbol)
        # A history that has moved twice leaves no bar under the symbol in between.
        is_in_between = ~actions.other.is_in(new.bars.symbol.used_names()) & (actions.date >= start)
        is_same &= actions.other.is_in(move[:2]) | is_in_between
        rename = {"date": move.date, "symbol": move.symbol, "kind": "rename", "other": move.successor}
        actions = concatenate([take(actions, ~is_same), ActionTable.of([rename])])
    members = new.members and relabelled(new.members)
    characteristics = new.characteristics and relabelled(new.characteristics)
    return replace(new, bars=relabelled(new.bars), actions=actions, members=members, characteristics=characteristics)


def _without_days(new: Dataset, symbol: str, start: np.datetime64, stop: np.datetime64) -> Dataset:
    """Drop a symbol's bars, splits and dividends from `start` up to `stop`."""
    bars, actions = new.bars, new.actions
    dropped = bars.symbol.equals(symbol) & (start <= bars.date) & (bars.date < stop)
    if not dropped.any():
        return new
    if actions is not None:
        own = actions.symbol.equals(symbol)
        own &= actions.kind.is_in(("split", "dividend"))
        actions = take(actions, ~(own & (start <= actions.date) & (actions.date <= stop)))
    return replace(new, bars=take(bars, ~dropped, with_origin=False), actions=actions)


def drop_other_companies(stored: Dataset, new: Dataset, pairs: Pairs, changes: Changes) -> tuple[Dataset, Pairs]:
    """When a symbol is reused, vendors replace its history with the newcomer's. That is no correction of the past.

    The stored company keeps its days. If nothing says how it ended, it is delisted on the newcomer's first new day.
    """
    with np.errstate(invalid="ignore"):
        moves = new.bars.close[pairs.new_row] / stored.bars.close
    far_off = (pairs.new_row >= 0) & ((moves > 1 + FAR_OFF) | (moves < 1 - FAR_OFF))
    suspects = np.flatnonzero(np.bincount(pairs.stored.owners[far_off]) >= 3).tolist()
    if not suspects:
        return new, pairs
    given, endings, listed_endings = new, _ending_dates(stored), _ending_dates(new)
    for owner in suspects:
        symbol, rows = pairs.owners[owner], pairs.stored.rows_of(owner)
        ends = sorted(endings.get(symbol, []))
        for start, stop in zip([EARLIEST, *ends], [*ends, NO_END], strict=True):
            own = rows[(start <= stored.bars.date[rows]) & (stored.bars.date[rows] < stop)]
            both = own[(pairs.new_row[own] >= 0) & ~np.isnan(moves[own])]
            # The copy may show the stored prices as they were first seen, or as they have been rescaled since.
            bases, is_index = (1.0, _known_basis(stored, symbol, stored.bars.date[both])), new.about.basis == "index"
            closes, ratios = stored.bars.close[both], moves[both]
            if len(both) < 3 or not all(_unrelated(closes * basis, ratios / basis, is_index) for basis in bases):
                continue
            last = stored.bars.date[own[-1]]
            later = [date for date in given.bars.date[pairs.new.rows_of(owner)] if date > last]
            if stop == NO_END:
                stop = min((date for date in listed_endings.get(symbol, ()) if date > last), default=NO_END)
            if stop == NO_END and later:
                stop, delisting = later[0], ActionTable.of([{"date": later[0], "symbol": symbol, "kind": "delist"}])
                new = replace(new, actions=concatenate([new.actions or ActionTable.of([]), delisting]))
                changes.notes.append(f"{symbol} has another company's history, so the stored one ends on {stop}.")
            new = _without_days(new, symbol, start, last + DAY if stop == NO_END else stop)
    return new, pairs if new is given else Pairs(stored.bars, new.bars)


def _known_basis(stored: Dataset, symbol: str, dates: Dates) -> Floats:
    """The factor by which the stored `rescale` actions say that the source has multiplied each date's price."""
    factors = np.ones(len(dates))
    if (actions := stored.actions) is not None:
        for row in np.flatnonzero(actions.kind.equals("rescale") & actions.symbol.equals(symbol)):
            factors[dates < actions.date[row]] /= float(parse_ratio(actions.ratio[row]) or 1)
    return factors


def _unrelated(closes: Floats, ratios: Floats, is_index: bool) -> bool:
    """Whether new closes, given as ratios to the stored ones, are neither a correction nor a rescaling of them."""
    logs = np.log(ratios)
    if np.mean(abs(logs) > FAR_OFF) < 0.8:
        return False
    if usual_move := np.median(moves := abs(np.diff(np.log(closes)))):
        wobbles = abs(np.diff(logs))
        if np.mean(wobbles < moves / 100) > 1 / 3:  # Shared moves prove it the same, however often it was rescaled.
            return False
        return len(wobbles) >= 4 and bool(np.median(wobbles) > max(usual_move / 2, LARGEST_ROUNDING))
    # Prices that never move fit any rescaling, so its size is the only evidence.
    return not (is_index or 0.8 < ratios[-1] < 1 or usual_split_near(1 / ratios[-1], 0.06))
