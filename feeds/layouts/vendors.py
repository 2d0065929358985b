"""Vendors' habits in a table of prices, undone so that every source reaches the reconciler in one form."""

from __future__ import annotations

import numpy as np

from nextopen.feeds.faults import Faults
from nextopen.feeds.names import BESIDE_CLOSE, PRICES, UNADJUSTED
from nextopen.feeds.options import Options
from nextopen.feeds.rows import Rows, changes, is_empty, sort
from nextopen.market.dataset import NAT, Text
from nextopen.market.moves import CLEAR

SHARE_SERIES = ("EQ", "BE", "BZ", "SM", "ST", "SZ")  # India's segments for ordinary shares, between which they move
NO_VOLUME = (-1, -99, -999)


def without_marks(rows: Rows, faults: Faults) -> Rows:
    """Empty the cells that vendors fill for lack of a value, and record those that no market can have."""
    quotes = [role for role in PRICES if role in rows]
    low = [role for role in (*quotes, "adj_close", "prev_close") if role in rows and not np.fmin.reduce(rows[role]) > 0]
    if "close" in low:
        zeros = np.logical_and.reduce([~(np.abs(rows[role]) > 0) for role in quotes])
        if quotes == ["close"]:  # A close of zero that no price follows may be a wipe-out.
            last = np.full(len(rows.holder.names), np.iinfo(np.int64).min)
            np.maximum.at(last, rows.holder.codes[~zeros], rows["date"].view(np.int64)[~zeros])
            zeros &= (rows["date"].view(np.int64) < last[rows.holder.codes]) | np.isnat(last.view(NAT.dtype))[
                rows.holder.codes
            ]
        rows["close"][zeros] = np.nan
    for role in low:
        if role != "close":
            # An adjusted close below zero is a vendor's slip, and the listed dividends can do without it.
            rows[role][rows[role] <= 0 if role == "adj_close" and "dividend" in rows else rows[role] == 0] = np.nan
        faults.add_where(rows, rows[role] <= 0, f"{role} is zero or less, but a price must be above zero")
    if "volume" in rows and np.fmin.reduce(rows["volume"]) < 0:
        rows["volume"][np.isin(rows["volume"], NO_VOLUME)] = np.nan
        faults.add_where(rows, rows["volume"] < 0, "the volume is negative")
    for role in rows.present(("dividend", "capital_gain", "split")):
        faults.add_where(rows, rows[role] < 0, f"a {role.replace('_', ' ')} is negative")
    return faults.sound(rows)


def one_series(rows: Rows, options: Options, notes: list[str]) -> Rows:
    """An Indian exchange lists a company's bonds and warrants under its symbol, each as another series."""
    wanted = rows["series"].is_in(options.table.upper().split(",") if options.table else SHARE_SERIES)
    if not wanted.any() or wanted.all():
        return rows
    others = ", ".join(sorted(set(rows["series"].take(~wanted).tolist()))[:5])
    notes.append(
        f"{rows.origin.file}: left out {(~wanted).sum():,} rows of series such as {others} (--read table=SERIES)."
    )
    return rows.take(wanted)


def in_shares(rows: Rows) -> None:
    """Chinese vendors count volume in lots of 100."""
    if "turnover" in rows:
        priced = np.flatnonzero(rows["volume"] * rows["turnover"] * rows["close"] > 0)[-1000:]
        shares = rows["turnover"][priced] / rows["close"][priced] / rows["volume"][priced]
        is_lots = len(priced) and 30 < np.median(shares) < 300
    else:
        is_lots = (rows.headers.get("symbol"), rows.headers.get("volume")) == ("tscode", "vol")
    rows["volume"] = rows["volume"] * 100 if is_lots else rows["volume"]


def renames(bars: Rows) -> Rows:
    """A `rename` wherever an asset's sorted bars change symbol."""
    at = np.flatnonzero(changes(bars["symbol"].codes) & ~changes(bars.holder.codes))
    actions = bars.only("date").take(at)
    actions["symbol"], actions["other"] = bars["symbol"].take(at - 1), bars["symbol"].take(at)
    actions["kind"] = Text.repeated("rename", len(at))
    return actions


def with_adjusted_close(rows: Rows, options: Options, notes: list[str]) -> Rows:
    """With the vendor's total return as `adj_close`, or as `close` if the table has no other."""
    if "close" not in rows:
        rows["close"] = rows.columns.pop("adj_close")
        if "open" in rows and "adj_open" not in rows:
            notes.append(f"{rows.origin.file}: only the close is adjusted, so the opens were left out.")
        for role in BESIDE_CLOSE:
            rows.columns.pop(role, None)
        rows.columns |= {"open": rows["adj_open"]} if "adj_open" in rows else {}
    elif "adj_factor" in rows and "adj_close" not in rows:
        return _with_factor(sort(rows))
    elif "scaled_close" in rows and rows.headers["close"] in UNADJUSTED.split():
        # All but the unadjusted close is in today's shares.
        factor = rows["close"] / rows["scaled_close"]
        rows.columns.setdefault("adj_close", rows["scaled_close"])
        if "dividend" in rows and not options.dividends:
            rows["dividend"] = (rows["dividend"] * factor).round(5)
        if rows.headers.get("volume") == "volume":
            rows["volume"] = (rows["volume"] / factor).round()
    if "adj_close" in rows and is_empty(rows["adj_close"][:1]).all() and is_empty(rows["adj_close"]).all():
        del rows.columns["adj_close"]
    return rows


def _with_factor(rows: Rows) -> Rows:
    """Vendors multiply or divide by their factor, or give it on the day of a split alone."""
    factor, same = rows["adj_factor"], ~changes(rows.holder.codes)
    rows.refuse(factor <= 0, "the adjustment factor must be above zero")
    lone = (factor != 1) & (np.roll(factor, 1) == 1) & (np.roll(factor, -1) == 1) & same & np.roll(same, -1)
    if lone.sum() > (factor != 1).sum() / 2:
        # Tokyo's stands on the last day before the split.
        at, moves = np.flatnonzero(lone), np.abs(np.diff(np.log(rows["close"])))
        early = np.nansum(moves[at]) > 3 * np.nansum(moves[at - 1]) + CLEAR * len(at)
        rows["split"] = rows.columns.get("split", np.where(same, np.roll(factor, 1), 1) if early else factor)
        return rows
    # The right way round, its steps cancel those of the price.
    together = np.nansum((np.diff(np.log(factor)) * np.diff(np.log(rows["close"])))[same[1:]])
    falling = (np.diff(factor)[same[1:]] < 0).sum() > (np.diff(factor)[same[1:]] > 0).sum()
    divides = together > 0 if abs(together) > 0.02 else falling
    rows["adj_close"] = rows["close"] / factor if divides else rows["close"] * factor
    return rows
