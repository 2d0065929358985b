"""Follow each asset through a run's fills and flows, to find its round trips and the days on which it was held.

This gives the rows behind the views `trades`, `holdings` and `daily_pnl`. It reads only what a broker wrote to its
ledger, so it works for any broker.

A *stretch* is some days in a row on which one listing was held and only fills changed its shares. It never crosses a
month's end, so a day's holding is the stretch's opening quantity plus a few fills. A stretch that ends flat includes
the day on which the holding was closed.
"""

from __future__ import annotations

import math
from collections import defaultdict
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from nextopen.market.dataset import Bools, Floats, Ints
from nextopen.storage.batches import (
    BY_ACTION,
    BY_FILL,
    STILL_OPEN,
    STRETCH_COLUMNS,
    TRADE_COLUMNS,
    Batch,
    BulkRows,
    Columns,
)
from nextopen.support.compiled import kernel, part

# A split is recorded as a change in shares, which rounds. A holding below this share of its largest size is flat.
ROUNDING = 1e-13
LEAST_MONEY = 1e-6
NO_DAY = NOBODY = -1  # In place of a day, and of an asset.
NO_FILL = -(10**6)  # In days since 1970, so it is before any day.

# What one batch hands to the next about an asset. It is stored, so this layout is part of the database's format.
POSITION = np.dtype(
    [
        ("quantity", "<f8"),
        ("largest", "<f8"),  # The most shares since there were none.
        ("value", "<f8"),  # At the end of its last stretch.
        ("side", "<i4"),  # 1 for long, -1 for short and 0 for flat. The other fields are about the open trade.
        ("opened", "<i4"),  # In days since 1970.
        ("first_listing", "<i4"),  # The stored id of the listing that it was opened in.
        ("cash", "<f8"),  # Taken out of the asset, less put in.
        ("fees", "<f8"),
    ]
)
_STRETCH = np.dtype([("first", "i8"), ("last_fill", "i8"), ("quantity", "f8")])

Record: TypeAlias = Any  # An element of a structured array, whose fields numba reads as attributes.
Records: TypeAlias = np.ndarray


class Moves(NamedTuple):
    """Changes to holdings, in order of day, as columns."""

    day: Ints
    asset: Ints
    listing: Ints  # Its stored id.
    quantity: Floats
    cash: Floats  # Received, after the fee.
    fee: Floats
    ending: int  # How a trade ends if one of these closes it.


class Actions(NamedTuple):
    """All that changed holdings other than by a fill, netted to one move for each day and asset."""

    moves: Moves
    successor: Ints  # In a merger, the asset that the shares become; otherwise NOBODY.
    starts_stretch: Bools  # The shares or the symbol changed.


class _Found(NamedTuple):
    """Rows that begin with a day and an asset, and go on with STRETCH_COLUMNS or TRADE_COLUMNS.

    The kernels fill them from the top, and keep the number of rows of each in `counts`.
    """

    stretches: Floats
    trades: Floats
    counts: Ints


class _Prices(NamedTuple):
    """What the kernels need of the market: an asset's price on a day is `last[base[asset] + day]`."""

    epoch_days: Ints
    base: Ints
    last: Floats


def trace(
    batch: Batch, filled: BulkRows, positions: np.ndarray, listing_ids: Ints, with_open: bool = True
) -> tuple[Columns, Columns]:
    """A batch's stretches and trades, in no order. `positions` has a POSITION for each asset, and is updated.

    `with_open` adds the trades that are open on the batch's last day.
    """
    market, first = batch.market, batch.first_day
    ends_stretches = np.diff([*market.months[first : batch.last_day + 1], -1]) != 0
    actions, fills = _actions(batch, listing_ids), _fills(batch, filled, listing_ids)
    most = len(actions.moves.day) + len(fills.day) + len(positions)
    most_stretches = most + len(positions) * int(ends_stretches.sum())
    found = _Found(np.empty((most_stretches, 7)), np.empty((most, 8)), np.zeros(2, np.int64))
    prices = _Prices(market.dates.view(np.int64), market.daily.base, market.daily.last)
    _trace(positions, np.zeros(len(positions), _STRETCH), first, ends_stretches, actions, fills, prices, found)
    stretches = np.concatenate([found.stretches[: found.counts[0]], _financed_days(batch)])
    trades = found.trades[: found.counts[1]]
    trades = trades if with_open else trades[trades[:, 2] != STILL_OPEN]
    return _columns(batch, stretches, STRETCH_COLUMNS), _columns(batch, trades, TRADE_COLUMNS)


def _financed_days(batch: Batch) -> Floats:
    """A stretch with no asset for each day of interest or borrow fees, which gives that day its row in `daily_pnl`."""
    days = {day for day, asset, kind, _ in batch.rows["cash_flows"] if asset == NOBODY and kind != "deposit"}
    return np.array([(day, NOBODY, batch.market.epoch_days[day], NO_FILL, 0, 0, np.nan) for day in days]).reshape(-1, 7)


def _columns(batch: Batch, rows: Floats, kinds: dict[str, type]) -> Columns:
    days = rows[:, 0].astype(np.int64)
    place = {"day": batch.dates.view(np.int64)[days], "listing": batch.listings(rows[:, 1], days)}
    return place | {name: rows[:, 2 + k].astype(kind) for k, (name, kind) in enumerate(kinds.items())}


def _fills(batch: Batch, filled: BulkRows, listing_ids: Ints) -> Moves:
    days, listings, values = filled
    assets = np.array([listing.asset for listing in batch.assets.listings], np.int64)[listings]
    quantity, price, fee = (np.ascontiguousarray(values[:, k]) for k in range(3))
    return Moves(days, assets, listing_ids[listings], quantity, -(quantity * price + fee), fee, BY_FILL)


def _actions(batch: Batch, listing_ids: Ints) -> Actions:
    shares: dict[tuple[int, int], float] = defaultdict(float)
    cash: dict[tuple[int, int], list[float]] = defaultdict(list)
    for day, asset, _, quantity in batch.rows["share_flows"]:
        shares[day, asset] += quantity
    for day, asset, _, amount in (*batch.rows["cash_flows"], *batch.rows["accruals"]):
        if asset != NOBODY:
            cash[day, asset].append(amount)
    # A merger's accruals come in pairs: the value that leaves the old asset, and then the same entering the new one.
    mergers = [(day, asset) for day, asset, kind, _ in batch.rows["accruals"] if kind == "merger"]
    successors = {
        old: new[1]
        for old, new in zip(mergers[::2], mergers[1::2], strict=False)
        if shares.get(old, 0) * shares.get(new, 0) < 0
    }
    own_days = range(batch.first_day, batch.last_day + 1)
    renamed = {(listing.start, listing.asset) for listing in batch.assets.listings if listing.start in own_days}
    totals = {key: total for key, amounts in cash.items() if (total := math.fsum(amounts))}
    keys = sorted({*shares, *totals, *renamed}, key=lambda key: (key[0], key not in successors, key[1]))
    days, assets = (np.array([key[k] for key in keys], np.int64) for k in range(2))
    quantities, amounts = (np.array([moved.get(key, 0.0) for key in keys], np.float64) for moved in (shares, totals))
    return Actions(
        Moves(
            days, assets, listing_ids[batch.listings(assets, days)], quantities, amounts, np.zeros(len(keys)), BY_ACTION
        ),
        np.array([successors.get(key, NOBODY) for key in keys], np.int64),
        np.array([key in shares or key in renamed for key in keys], bool),
    )


@kernel(nogil=True, error_model="numpy")
def _trace(
    positions: Records,
    stretches: Records,
    first: int,
    ends_stretches: Bools,
    actions: Actions,
    fills: Moves,
    prices: _Prices,
    found: _Found,
) -> None:
    moves, last = actions.moves, first + len(ends_stretches) - 1
    action = fill = 0
    for day in range(first, last + 1):
        today, first_action, first_fill = prices.epoch_days[day], action, fill
        if day == first or ends_stretches[day - first - 1]:
            for asset in range(len(positions)):
                _begin(stretches[asset], positions[asset], day if positions[asset].side else NO_DAY)

        while action < len(moves.day) and moves.day[action] == day:
            asset, successor = moves.asset[action], actions.successor[action]
            position, stretch = positions[asset], stretches[asset]
            if position.side or moves.quantity[action] or moves.cash[action]:
                if actions.starts_stretch[action] and NO_DAY < stretch.first < day:
                    _end(stretch, position, asset, day - 1, prices, found)
                if position.side and successor != NOBODY and not positions[successor].side:
                    _hand_over(position, positions[successor], moves.quantity[action], moves.cash[action])
                else:
                    _move(position, moves, action, today, found)
                if stretch.first in (NO_DAY, day):
                    _begin(stretch, position, day)
            action += 1

        while fill < len(fills.day) and fills.day[fill] == day:
            position, stretch = positions[fills.asset[fill]], stretches[fills.asset[fill]]
            if stretch.first == NO_DAY:
                _begin(stretch, position, day)
            stretch.last_fill = today
            if position.side * (position.quantity + fills.quantity[fill]) > ROUNDING * position.largest:
                _add(position, fills.quantity[fill], fills.cash[fill], fills.fee[fill])  # Most fills only resize.
            else:
                _move(position, fills, fill, today, found)
            fill += 1

        for moved in (moves.asset[first_action:action], fills.asset[first_fill:fill]):
            for asset in moved:
                if stretches[asset].first != NO_DAY and not positions[asset].side:
                    _end(stretches[asset], positions[asset], asset, day, prices, found)
        if ends_stretches[day - first]:
            for asset in range(len(positions)):
                if stretches[asset].first != NO_DAY:
                    _end(stretches[asset], positions[asset], asset, day, prices, found)

    for asset in range(len(positions)):
        if positions[asset].side:
            _add_trade(positions[asset], last, asset, STILL_OPEN, positions[asset].value, found)


@part
def _begin(stretch: Record, position: Record, day: int) -> None:
    stretch.first, stretch.quantity, stretch.last_fill = day, position.quantity, NO_FILL


@part
def _end(stretch: Record, position: Record, asset: int, day: int, prices: _Prices, found: _Found) -> None:
    price = prices.last[prices.base[asset] + day] if position.side else np.nan
    row = found.stretches[found.counts[0]]
    row[0], row[1], row[2], row[3] = stretch.first, asset, prices.epoch_days[day], stretch.last_fill
    row[4], row[5], row[6] = stretch.quantity, position.value, price
    found.counts[0] += 1
    stretch.first, position.value = NO_DAY, position.quantity * price if position.side else 0.0


@part
def _move(position: Record, moves: Moves, k: int, today: int, found: _Found) -> None:
    """Apply a move to the open trade. One that crosses zero is shared between two trades, by their shares."""
    before, cash, fee = position.quantity, moves.cash[k], moves.fee[k]
    _add(position, moves.quantity[k], 0.0, 0.0)
    side = 0 if abs(position.quantity) <= ROUNDING * position.largest else 1 if position.quantity > 0 else -1
    if side and side == -position.side:
        closing = abs(before / moves.quantity[k])
        _add(position, 0.0, closing * cash, closing * fee)
        _close(position, moves, k, found)
        cash, fee = cash - closing * cash, fee - closing * fee
    _add(position, 0.0, cash, fee)
    # Money from an asset that is not held, such as shares received and paid out on one morning, is a trade of a day.
    if not position.side and (side or abs(position.cash) > LEAST_MONEY):
        position.side, position.opened, position.first_listing = side if side else 1, today, moves.listing[k]
    if position.side and not side:
        _close(position, moves, k, found)


@part
def _add(position: Record, quantity: float, cash: float, fee: float) -> None:
    position.quantity += quantity
    position.largest = max(position.largest, abs(position.quantity)) if position.quantity else 0.0
    position.cash += cash
    position.fees += fee


@part
def _hand_over(position: Record, successor: Record, quantity: float, cash: float) -> None:
    """In a merger into an asset that is not held, the trade goes on in that asset."""
    successor.side, successor.opened, successor.first_listing = position.side, position.opened, position.first_listing
    successor.cash += position.cash + cash
    successor.fees += position.fees
    _add(position, quantity, 0.0, 0.0)
    position.side, position.cash, position.fees = 0, 0.0, 0.0


@part
def _close(position: Record, moves: Moves, k: int, found: _Found) -> None:
    _add_trade(position, moves.day[k], moves.asset[k], moves.ending, 0.0, found)
    position.side, position.cash, position.fees = 0, 0.0, 0.0


@part
def _add_trade(position: Record, day: int, asset: int, ending: int, value: float, found: _Found) -> None:
    row = found.trades[found.counts[1]]
    row[0], row[1], row[2], row[3] = day, asset, ending, position.side
    row[4], row[5], row[6], row[7] = position.opened, position.first_listing, position.cash + value, position.fees
    found.counts[1] += 1
