"""Add a download's bars and actions to the stored ones, which stay as they are."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from nextopen.feeds.downloads.frames import Tables, for_each, frame_of, joined
from nextopen.feeds.downloads.results import FetchResult, Revision
from nextopen.market.dataset import ActionTable, parse_ratio

KEY = ["symbol", "date"]
NOISE = 1e-4  # vendors round, and undoing an adjustment magnifies that
RESCALED = 0.03  # closes that differ by this much for days on end were rescaled, not corrected
MOVED = pd.Timedelta(days=10)  # an action that vanishes as one of its kind appears this near has only been moved
LISTED_DAYS = 5  # of a symbol's revised or late bars; more than this become one line
SAME_COMPANY = 5  # closes that a new symbol must share with one that fell silent


def merge_prices(stored: Tables, new: Tables, total_return: bool, result: FetchResult) -> Tables:
    bars, actions = _follow_renames(stored, new)
    overlap = _overlap(stored["bars"], bars)
    if total_return:
        bars, overlap = _linked(bars, overlap)
    if not result.revised:
        held_back = _held_back(overlap, result)
        bars, actions, overlap = (rows[~rows["symbol"].isin(held_back)] for rows in (bars, actions, overlap))
    result.revisions += _revised_bars(overlap, "return" if total_return else "close")

    known = stored["bars"].groupby("symbol")["date"].agg(["min", "max"])
    # A symbol's first bar is part of its permanent id, so nothing goes before it.
    fresh = bars[~bars.index.isin(overlap.index) & ~(bars["date"] < for_each(bars, known["min"]))]
    if not result.revised:
        fresh = fresh[~((fresh["date"] < for_each(fresh, known["max"])) & _amid_rescaled(fresh, overlap))]
    late = fresh[fresh["symbol"].isin(known.index) & (fresh["date"] <= known["max"].max())]
    result.late += _by_symbol(late.assign(detail="a bar that was missing"))
    result.added["bars"] += len(fresh)
    kept = stored["bars"]
    if result.revised:
        kept, fresh = kept.drop(index=overlap["row"].tolist()), joined([bars.loc[overlap.index], fresh])
    merged = joined([kept, fresh]).sort_values(KEY, ignore_index=True) if len(fresh) else kept

    actions = actions[actions["symbol"].isin(merged["symbol"].unique())]
    spans = bars.groupby("symbol")["date"].agg(["min", "max"])
    return {"bars": merged, "actions": _merge_actions(stored, actions, spans, overlap, result)}


def _follow_renames(stored: Tables, new: Tables) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Vendors move a company's whole history to its new symbol. The dataset has that history under the old one."""
    bars, actions, old = new["bars"], new["actions"], stored["bars"]
    renames = stored["actions"][stored["actions"]["kind"] == "rename"]
    first_bars = old.groupby("symbol")["date"].min()
    begins = {row.other: row.date for row in rows_of(renames) if first_bars.get(row.other, row.date) >= row.date}
    told = joined([renames, actions[actions["kind"] == "rename"]])

    tails = old[~old["symbol"].isin(told["symbol"])].groupby("symbol").tail(SAME_COMPANY)
    last_bars = tails.groupby("symbol")["date"].max()
    silent = tails[~(for_each(tails, bars.groupby("symbol")["date"].max()) > for_each(tails, last_bars))]
    newcomers = bars[~bars["symbol"].isin(first_bars.index)]
    pairs = silent.merge(newcomers, on="date", suffixes=("", "_new"))
    pairs = pairs[np.isclose(pairs["close"], pairs["close_new"], rtol=NOISE)]
    for (symbol, successor), closes in pairs.groupby(["symbol", "symbol_new"])["close"]:
        if len(closes) == SAME_COMPANY and closes.nunique() > 1:
            later = newcomers["date"][(newcomers["symbol"] == successor) & (newcomers["date"] > last_bars[str(symbol)])]
            begins[successor] = later.min() if len(later) else bars["date"].max() + MOVED  # no bar of its own yet
            rename = {"date": begins[successor].date(), "symbol": symbol, "kind": "rename", "other": successor}
            actions = joined([actions, frame_of(ActionTable.of([rename] if len(later) else []))])
    starts = pd.Series(begins, dtype="datetime64[s]")
    return bars[~(bars["date"] < for_each(bars, starts))], actions[~(actions["date"] < for_each(actions, starts))]


def rows_of(frame: pd.DataFrame) -> Iterator[Any]:
    return frame.itertuples()


def _overlap(stored: pd.DataFrame, bars: pd.DataFrame) -> pd.DataFrame:
    """The downloaded bars that are stored already, with the stored prices and row beside them."""
    recent = stored[stored["date"] >= bars["date"].min()].reindex(columns=[*KEY, "open", "close"])
    both = bars.reindex(columns=[*KEY, "open", "close"]).reset_index(names="new_row")
    both = both.merge(recent.reset_index(names="row"), on=KEY, suffixes=("", "_stored")).set_index("new_row")
    off = (both["close"] / both["close_stored"] - 1).abs() > RESCALED
    earlier = off.groupby(both["symbol"])
    return both.assign(rescaled=off & earlier.shift(1, fill_value=True) & earlier.shift(2, fill_value=True))


def _linked(bars: pd.DataFrame, overlap: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Scale an index so that it carries on from the stored level. Only its returns can then be compared."""
    last = overlap.groupby("symbol").last()
    scale = for_each(bars, last["close_stored"] / last["close"]).fillna(1.0)
    bars = bars.assign(**{name: bars[name] * scale for name in ("open", "high", "low", "close") if name in bars})
    growth = overlap.groupby("symbol")[["close", "close_stored"]].pct_change() + 1
    return bars, overlap.assign(close=growth["close"], close_stored=growth["close_stored"], open=np.nan, rescaled=False)


def _held_back(overlap: pd.DataFrame, result: FetchResult) -> list[str]:
    """New bars could be on either side of a split that the vendor applied but does not list, so they have to wait."""
    latest = overlap.groupby("symbol").tail(1)
    for row in rows_of(latest[latest["rescaled"]]):
        result.skipped[row.symbol] = (
            f"the vendor's recent closes are {row.close / row.close_stored:.4g} times the stored ones, and no split "
            "that it lists explains that. New bars wait until it does; --revise takes its history as it stands"
        )
    return latest["symbol"][latest["rescaled"]].tolist()


def _amid_rescaled(rows: pd.DataFrame, overlap: pd.DataFrame) -> pd.Series:
    """Whether, just before each row, the vendor's prices are on another scale than the stored ones."""
    if not overlap["rescaled"].any():
        return pd.Series(False, rows.index)
    before = pd.merge_asof(
        rows[KEY].reset_index(names="position").sort_values("date"),
        overlap[[*KEY, "rescaled"]].sort_values("date"),
        on="date",
        by="symbol",
        allow_exact_matches=False,
    )
    return before.set_index("position")["rescaled"].eq(True).reindex(rows.index)


def _revised_bars(overlap: pd.DataFrame, what: str) -> list[Revision]:
    def differs(column: str) -> pd.Series:
        same = np.isclose(overlap[column], overlap[f"{column}_stored"], rtol=NOISE / 2, atol=0)
        return overlap[column].notna() & ~same

    def detail(row: Any) -> str:
        if what == "return":
            return f"a return of {row.close_stored - 1:.2%} is now {row.close - 1:.2%}"
        if row.in_close:
            return f"a close of {row.close_stored:.6g} is now {row.close:.6g}"
        return f"an open of {row.open_stored:.6g} is now {row.open:.6g}"

    revised = overlap.assign(in_close=differs("close"))[differs("close") | differs("open")]
    return _by_symbol(revised.assign(detail=[detail(row) for row in rows_of(revised)]))


def _by_symbol(rows: pd.DataFrame) -> list[Revision]:
    found = []
    for symbol, own in rows.groupby("symbol"):
        many = len(own) > LISTED_DAYS
        for row in rows_of(own.tail(1) if many else own):
            found.append(Revision(row.date.date(), str(symbol), row.detail + ", and earlier days likewise" * many))
    return found


def _merge_actions(
    stored: Tables, new: pd.DataFrame, spans: pd.DataFrame, overlap: pd.DataFrame, result: FetchResult
) -> pd.DataFrame:
    """`spans` has the first and last date of each symbol's downloaded bars: the vendor speaks for those days alone."""
    old, last_bars = stored["actions"], stored["bars"].groupby("symbol")["date"].max()
    before, after = _grouped(old), _grouped(new)
    first, last = for_each(old, spans["min"]), for_each(old, spans["max"])
    near = old[old["kind"].isin(["split", "dividend"]) & (old["date"] >= first - MOVED) & (old["date"] <= last)]
    unconfirmed = {key for key in _grouped(near) if key not in after}
    vanished = {key for key in unconfirmed if key[1] > spans["min"][key[0]]}
    doubtful = set(new.index[_amid_rescaled(new, overlap)])
    add, drop = list[int](), list[int]()

    def revise(key: tuple, detail: str, stored_rows: list[Any], new_rows: list[Any]) -> None:
        result.revisions.append(Revision(key[1].date(), key[0], detail))
        if result.revised:
            drop.extend(row.Index for row in stored_rows)
            add.extend(row.Index for row in new_rows)

    for key, rows in after.items():
        symbol, date, kind, _ = key
        if key in before:
            if not np.allclose(_size(rows), _size(before[key]), rtol=10 * NOISE, atol=0):
                revise(key, f"{_words(before[key])} is now {_words(rows)}", before[key], rows)
        elif was := _moved_from(key, unconfirmed if date <= last_bars.get(symbol, pd.NaT) else vanished):
            vanished.discard(was)
            unconfirmed.discard(was)
            revise(was, f"{_words(before[was])} is now {_words(rows)} on {date.date()}", before[was], rows)
        elif rows[0].Index in doubtful:
            revise(key, f"{_words(rows)} is now listed, but does not fit the stored prices", [], rows)
        else:
            add += [row.Index for row in rows]
            result.added["actions"] += len(rows)
            if symbol in last_bars and date <= last_bars.max():
                result.late.append(Revision(date.date(), symbol, _words(rows)))
            elif symbol in last_bars and kind == "rename":
                result.notes.append(f"{symbol} became {rows[0].other} on {date.date()}.")
    for key in sorted(vanished):
        revise(key, f"{_words(before[key])} is no longer listed", before[key], [])
    return joined([old.drop(index=drop), new.loc[add]])


def _moved_from(key: tuple, candidates: set[tuple]) -> tuple | None:
    symbol, date, kind, _ = key
    return min((was for was in candidates if was[::2] == (symbol, kind) and abs(was[1] - date) <= MOVED), default=None)


def _grouped(actions: pd.DataFrame) -> dict[tuple, list[Any]]:
    groups = defaultdict(list)
    for row in rows_of(actions):
        groups[row.symbol, row.date, row.kind, row.other].append(row)
    return dict(groups)


def _size(rows: list[Any]) -> tuple[float, float]:
    """The ratio and the amount. Several dividends of one day count as their sum."""
    return float(parse_ratio(rows[0].ratio) or 0), float(np.nansum([row.amount for row in rows]))


def _words(rows: list[Any]) -> str:
    first, amount = rows[0], _size(rows)[1]
    terms = [first.ratio, first.other, "" if np.isnan(first.amount) else f"{amount:.6g}"]
    return f"a {first.kind} ({' '.join(filter(None, terms)) or 'no terms'})"
