"""Prices beside total returns, as CRSP has them. What the return holds beyond the price is a split or a dividend."""

from __future__ import annotations

import numpy as np

from nextopen.feeds.layouts.returns import without_codes
from nextopen.feeds.layouts.tables import action_rows
from nextopen.feeds.options import Options
from nextopen.feeds.reconcile.adjust import split_in, tick
from nextopen.feeds.rows import TEXT, Rows, changes, codes_in, distinct, is_empty, keys, latest, sort, where
from nextopen.market.dataset import Bools, Dates, Floats, Text

_OWN_HEADERS = {"prc", "dlyprc", "mthprc", "permno", "prccd"}  # the last is Compustat's


def is_crsp(rows: Rows) -> bool:
    return not _OWN_HEADERS.isdisjoint(rows.headers.values())


def return_unit(rows: Rows) -> float | None:
    """1 or 0.01, if on most days the returns are the change in the close, and so add to it on the others."""
    rows = sort(rows.only("date", "symbol", "id", "close", "return"))
    change = rows["close"][1:] / rows["close"][:-1] - 1
    for unit in (1, 100):
        gaps = np.abs(rows["return"][1:] / unit - change)[change != 0]
        if (gaps < 2e-4).sum() > np.isfinite(gaps).sum() / 2:
            return 1 / unit
    return None


def tidy(rows: Rows) -> Rows:
    """Without the codes for missing values, and with each security's ticker on every row."""
    rows = sort(rows)
    for role in filter(rows.__contains__, ("open", "high", "low", "close")):
        rows[role] = np.where(rows[role] == 0, np.nan, np.abs(rows[role]))  # a negative price is a mid quote
    for role in filter(rows.__contains__, ("return", "delisting_return")):
        rows[role] = without_codes(rows[role])
    if "volume" in rows:
        rows["volume"] = np.where(rows["volume"] < 0, np.nan, rows["volume"])
    if "cap" in rows and "close" in rows and rows.headers["cap"].endswith("cap") and rows.headers["cap"] != "cap":
        counted = (rows["cap"] / rows["close"]).round(-3)  # sources disagree on the unit of the new share counts
        given = rows.get("shares")
        rows["shares"] = np.where(
            np.abs(given / counted - 1) < 0.01,
            given,
            np.where(np.abs(given / counted / 1e3 - 1) < 0.01, given / 1e3, counted),
        )
    if "id" in rows:
        ids, symbols = rows["id"], rows.get("symbol", TEXT)
        source = latest(~is_empty(symbols) | changes(ids.codes))
        names = Text.of([*symbols.names, *ids.names])
        codes = np.where(is_empty(symbols)[source], ids.codes + len(symbols.names), symbols.codes[source])
        rows["symbol"] = Text(names.codes[codes], names.names)
    return rows


def _next_day(days: Dates, dates: Dates) -> Dates:
    return np.append(days, np.busday_offset(days[-1], 1, "backward"))[np.searchsorted(days, dates, "right")]


def delistings(bars: Rows, rows: Rows, options: Options, notes: list[str]) -> Rows:
    """What a share was worth once delisted: its last close, grown by the delisting return."""
    code, result = rows.get("delisting_code"), without_codes(rows.get("delisting_return"))
    if "delisting_flag" in rows:
        flagged = where(rows["delisting_flag"], "Y".__eq__)
        code, result = np.where(flagged, 200, code), np.where(flagged, rows.get("return"), result)
    failed = np.isnan(result) & (code >= 500) & (code < 600)
    result = np.where(failed, options.delisting_return, result)
    owners = codes_in(rows.holder, bars.holder.names)
    ended = np.flatnonzero(((code >= 200) | (np.isnan(code) & ~np.isnan(result))) & (owners >= 0))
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
        rows["pay_date"] = np.where(pay_dates >= rows["date"], pay_dates, np.datetime64("NaT", "D"))

    # A return reaches back to the last price, unless rows were left out of the file in between.
    spacing = np.diff(rows["date"], prepend=rows["date"][:1]).astype(int)
    skipped = (np.diff(np.searchsorted(days, rows["date"]), prepend=0) > 1) | (spacing > 7 + 1.5 * np.median(spacing))
    priced = ~np.isnan(rows["close"]) & ~where(rows.get("delisting_flag", TEXT), "Y".__eq__)
    bars = rows.take(priced)
    follows = ~changes(bars.holder.codes)
    close, returns = bars["close"], bars.get("return")
    step = np.where(follows & ~changes(np.cumsum(skipped)[priced]), (1 + returns) * np.roll(close, 1) / close, np.nan)
    bars.refuse(step <= 0, "the return is -100% or less, yet there is a price")
    noise = 1e-5 + min(tick(returns), 1e-4) + (0 if is_crsp(rows) else tick(close)) / close

    ratio = stated_ratio[priced]
    if "cumulative_factor" in bars:
        factors = bars["cumulative_factor"]
        factors = factors[latest((factors > 0) | ~follows)]
        ratio = np.roll(factors, 1) / factors
        ratio[np.abs(ratio - 1) < 1e-6] = 1
    ratio = np.where(follows & (ratio > 0) & np.isfinite(ratio), ratio, 1.0)
    if not {"cumulative_factor", "factor"} & set(bars.columns):
        for at in np.flatnonzero(np.abs(step - 1) > 0.13):
            ratio[at] = split_in(step[at], noise[at])
    # No dividend is negative: what is left of a fall is fewer shares.
    ratio = np.where(step / ratio < 1 - noise - 2e-5, step, ratio)
    implied, stated = close * (step / ratio - 1), stated_cash[priced] / ratio
    cash = np.where(np.abs(implied - stated) > noise * close, implied.round(6), stated) * follows
    notes.append(f"{rows.origin.file}: prices are as traded; splits and dividends are set to give each total return.")
    _fill_opens(bars, np.where(follows, np.roll(close, 1) / ratio - cash, np.nan), notes)
    return bars, [action_rows(bars, "split", ratio != 1, ratio), action_rows(bars, "dividend", cash > 0, cash)]


def _stated(rows: Rows, starts: np.ndarray) -> tuple[Floats, Floats, Dates | None]:
    """Each day's split, cash and pay date. A day has a row for each of its distributions."""
    code, cash, factor = rows.get("distribution"), np.nan_to_num(rows.get("dividend")), rows.get("factor")
    cash = np.where(code >= 2000, 0, cash + np.nan_to_num(rows.get("capital_gain")))
    factor = np.nan_to_num(factor + (rows.headers.get("factor") != "dlyfacprc"), nan=1.0)
    new: Bools = changes(np.nan_to_num(code)) | changes(cash) | changes(factor)
    new[starts] = True
    pay_dates = None
    if "pay_date" in rows:
        pay_dates = np.fmax.reduceat(np.where(cash > 0, rows["pay_date"], np.datetime64("NaT", "D")), starts)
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
