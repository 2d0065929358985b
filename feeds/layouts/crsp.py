"""Prices beside total returns, as CRSP has them. What the return holds beyond the price is a split or a dividend."""

from __future__ import annotations

import numpy as np

from nextopen.feeds.layouts.returns import without_codes
from nextopen.feeds.names import PRICES
from nextopen.feeds.options import Options
from nextopen.feeds.reconcile.adjust import LARGE_STEP, action_rows, split_in, ticks
from nextopen.feeds.rows import TEXT, Rows, changes, codes_in, distinct, is_empty, keys, latest, sort, stack
from nextopen.market.dataset import DAY, NAT, Bools, Dates, Floats, Text

_OWN_HEADERS = {"prc", "dlyprc", "mthprc", "permno", "prccd"}  # The last is Compustat's.
_NEW_RETURNS = ("dlyret", "mthret")  # These include the delisting return.
MERGED, DROPPED = 200, 500  # The first legacy code of any delisting, and the first of a hundred that are for cause.
_EXIT_CODES = {"MER": MERGED, "GEX": 300, "GLI": 400, "GDR": DROPPED}  # The legacy code for each `DelActionType`.


def is_crsp(rows: Rows) -> bool:
    return not _OWN_HEADERS.isdisjoint(rows.headers.values())


def is_exit(rows: Rows) -> Bools:
    """The rows whose return includes a delisting, so that they are no bars."""
    return rows.get("delisting_flag", TEXT).where(lambda flag: flag not in ("", "N"))


def tidy(rows: Rows) -> Rows:
    """Without the codes for missing values, and with each security's ticker on every row."""
    rows = sort(rows)
    for role in rows.present(PRICES):
        rows[role] = np.where(rows[role] == 0, np.nan, np.abs(rows[role]))  # a negative price is a mid quote
    for role in rows.present(("return", "delisting_return")):
        rows[role] = without_codes(rows[role])
    if "volume" in rows:
        rows["volume"] = np.where(rows["volume"] < 0, np.nan, rows["volume"])
        is_legacy = rows.headers["volume"] == "vol" and len(rows) > 1
        if is_legacy and np.diff(np.unique(rows["date"])).min(initial=99) > 20 * DAY:
            rows["volume"] *= 100  # The legacy monthly file counts in hundreds.
    if rows.headers.get("return") in _NEW_RETURNS and "delisting_flag" not in rows and "close" in rows:
        rows["delisting_flag"] = Text(_unflagged_exits(rows).astype(np.int32), ["N", "Y"])
    if "cap" in rows and "close" in rows and rows.headers["cap"].endswith("cap") and rows.headers["cap"] != "cap":
        # Sources disagree on the unit of CIZ's share counts, so the market value settles it.
        given, counted = rows.get("shares"), (rows["cap"] / rows["close"]).round(-3)
        fits = [np.abs(given / counted / unit - 1) < 0.01 for unit in (1, 1e3)]
        rows["shares"] = np.select(fits, [given, given / 1e3], counted)
    if "id" in rows:  # A row without a ticker takes the last one or, before any, the id.
        ids, symbols = rows["id"], rows.get("symbol", TEXT)
        source = latest(~is_empty(symbols) | changes(ids.codes))
        names = Text.of([*symbols.names, *ids.names])
        codes = np.where(is_empty(symbols)[source], ids.codes + len(symbols.names), symbols.codes[source])
        rows["symbol"] = Text(names.codes[codes], names.names)
    return rows


def _unflagged_exits(rows: Rows) -> Bools:
    """A security's last row is its delisting if it has a return but no price or, before the end, a loss beyond it."""
    starts, close = changes(rows.holder.codes), rows["close"]
    beyond = (1 + rows["return"] < 0.99 * close / np.roll(close, 1)) & (rows["date"] < rows["date"].max())
    return np.roll(starts, -1) & ~starts & ~np.isnan(rows["return"]) & (np.isnan(close) | beyond)


def _next_day(days: Dates, dates: Dates) -> Dates:
    return np.append(days, np.busday_offset(days[-1], 1, "backward"))[np.searchsorted(days, dates, "right")]


def _exits(rows: Rows) -> Rows:
    """The delistings in a table of bars or of their own, each with its legacy code and its return."""
    kinds = rows.get("delisting_kind", TEXT)
    code = np.array([_EXIT_CODES.get(name.upper(), np.nan) for name in kinds.names])[kinds.codes]
    result = without_codes(rows.get("delisting_return"))
    if "delisting_flag" in rows:  # A `DelActionType` may stand on each of the security's rows.
        code = np.where(is_exit(rows), np.nan_to_num(code, nan=MERGED), np.nan)
        result = np.where(is_exit(rows), np.where(np.isnan(rows.get("return")), result, rows.get("return")), np.nan)
    exits = rows.only("date", "symbol", "id")
    exits["code"], exits["result"] = rows.columns.get("delisting_code", code), result
    return exits.take((exits["code"] >= MERGED) | (np.isnan(exits["code"]) & ~np.isnan(result)))


def delistings(bars: Rows, tables: list[Rows], options: Options, notes: list[str]) -> Rows:
    """What a share was worth once delisted: its last close, grown by the delisting return."""
    rows = stack([_exits(table) for table in tables])
    # Where two tables give one delisting, take the first with a return, or else the one that tells a failure.
    no_return = np.isnan(rows["result"])
    order = np.lexsort((no_return & ~(rows["code"] >= DROPPED), no_return, rows.holder.codes))
    rows = rows.take(order[changes(rows.holder.codes[order])]) if len(tables) > 1 else rows
    code, result = rows["code"], rows["result"]
    failed = np.isnan(result) & (code >= DROPPED) & (code < DROPPED + 100)
    result = np.where(failed, options.delisting_return, result)
    owners = codes_in(rows.holder, bars.holder.names)
    ended = np.flatnonzero(owners >= 0)
    last = np.searchsorted(keys(bars.holder.codes, bars["date"]), keys(owners[ended], rows["date"][ended]), "right") - 1
    days = np.unique(bars["date"])
    held = (
        (bars.holder.codes[last] == owners[ended])
        & (bars["date"][last] <= rows["date"][ended])
        & (rows["date"][ended] <= _next_day(days, days[-1:]))
    )
    ended, last = ended[held], last[held]
    rows = rows.take(ended)
    rows.refuse(result[ended] < -1, "the delisting return is below -100%")
    rows["date"] = np.maximum(rows["date"], _next_day(days, bars["date"][last]))
    rows["symbol"] = bars["symbol"].take(last)
    if assumed := failed[ended].sum():
        fate = f"assumed {options.delisting_return:.0%}"
        notes.append(f"{rows.origin.file}: failures without a delisting return, {fate}: {assumed:,}.")
    return action_rows(rows, "delist", np.ones(len(rows), np.bool_), bars["close"][last] * (1 + result[ended]))


def actions_in_returns(rows: Rows, notes: list[str]) -> tuple[Rows, list[Rows]]:
    """The bars, and the splits and dividends with which they earn exactly their returns."""
    rows, days = sort(rows), np.unique(rows["date"])
    starts = np.flatnonzero(changes(rows.holder.codes) | changes(rows["date"]))
    stated_ratio, stated_cash, pay_dates = _stated(rows, starts)
    rows = distinct(rows, ("close", "return"))
    if pay_dates is not None:
        rows["pay_date"] = np.where(pay_dates >= rows["date"], pay_dates, NAT)

    # A return reaches back to the last price, unless rows were left out of the file in between.
    spacing = np.diff(rows["date"], prepend=rows["date"][:1]).astype(int)
    skipped = (np.diff(np.searchsorted(days, rows["date"]), prepend=0) > 1) | (spacing > 7 + 1.5 * np.median(spacing))
    priced = ~np.isnan(rows["close"]) & ~is_exit(rows)
    bars = rows.take(priced)
    follows = ~changes(bars.holder.codes)
    close, returns = bars["close"], bars.get("return")
    # The shares that a holder must have at the close, for each one of the day before, to have earned the return.
    step = np.where(follows & ~changes(np.cumsum(skipped)[priced]), (1 + returns) * np.roll(close, 1) / close, np.nan)
    bars.refuse(step <= 0, "the return is -100% or less, yet there is a price")
    noise = 1e-5 + min(ticks(returns, np.array([0, len(bars)]))[0], 1e-4) if len(bars) else 0

    ratio = _splits(bars, stated_ratio[priced], step, noise)
    implied, stated = close * (step / ratio - 1), stated_cash[priced] / ratio
    cash = np.where(np.abs(implied - stated) > noise * close, implied.round(6), stated) * follows
    notes.append(f"{rows.origin.file}: prices are as traded; splits and dividends are set to give each total return.")
    _fill_opens(bars, np.where(follows, np.roll(close, 1) / ratio - cash, np.nan), notes)
    return bars, [action_rows(bars, "split", ratio != 1, ratio), action_rows(bars, "dividend", cash > 0, cash)]


def _splits(bars: Rows, stated: Floats, step: Floats, noise: float) -> Floats:
    """Each bar's split: from the cumulative factor, from the day's own, or else from the size of its step."""
    ratio, follows = stated, ~changes(bars.holder.codes)
    if "cumulative_factor" in bars:
        factors = bars["cumulative_factor"]
        factors = factors[latest((factors > 0) | ~follows)]
        ratio = np.roll(factors, 1) / factors
        ratio[np.abs(ratio - 1) < 1e-6] = 1
    ratio = np.where(follows & (ratio > 0) & np.isfinite(ratio), ratio, 1.0)
    if not bars.present(("cumulative_factor", "factor")):
        for at in np.flatnonzero(np.abs(step - 1) > LARGE_STEP):
            ratio[at] = split_in(step[at], noise)
    # No dividend is negative: what is left of a fall is fewer shares.
    return np.where(step / ratio < 1 - noise - 2e-5, step, ratio)


def _stated(rows: Rows, starts: np.ndarray) -> tuple[Floats, Floats, Dates | None]:
    """Each day's split, cash and pay date. A day has a row for each of its distributions."""
    code, cash, factor = rows.get("distribution"), np.nan_to_num(rows.get("dividend")), rows.get("factor")
    # A distribution whose code is 2000 or more is no ordinary dividend.
    cash = np.where(code >= 2000, 0, cash + np.nan_to_num(rows.get("capital_gain")))
    # FACPR is the number of new shares for each old one, where CIZ's factor counts the old one too.
    factor = np.nan_to_num(factor + (not rows.headers.get("factor", "").endswith("facprc")), nan=1.0)
    new: Bools = changes(np.nan_to_num(code)) | changes(cash) | changes(factor)
    new[starts] = True
    pay_dates = None
    if "pay_date" in rows:
        pay_dates = np.fmax.reduceat(np.where(cash > 0, rows["pay_date"], NAT), starts)
    return np.multiply.reduceat(np.where(new, factor, 1), starts), np.add.reduceat(cash * new, starts), pay_dates


def _fill_opens(bars: Rows, previous: Floats, notes: list[str]) -> None:
    """CRSP has no opens at all from 1962 to 1992, and nothing could be traded without them."""
    if "open" in bars and not np.isnan(bars["open"]).all():
        lacking = ~np.isin(bars["date"], bars["date"][~np.isnan(bars["open"])])
        if (days := len(np.unique(bars["date"][lacking]))) > 20:
            bars["open"] = np.where(lacking & (previous > 0), previous, bars["open"])
            notes.append(
                f"{bars.origin.file}: {days:,} days have no opens and trade at the last close, which is optimistic."
            )
