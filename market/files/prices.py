"""From a vendor's prices to prices as traded, with every split and dividend counted once."""

from __future__ import annotations

from collections import Counter
from itertools import pairwise

import numpy as np

from nextopen.market.dataset import Bools, Floats
from nextopen.market.files.adjust import later_splits
from nextopen.market.files.arrow import NAT
from nextopen.market.files.implied import reconcile
from nextopen.market.files.options import Options
from nextopen.market.files.rows import Rows, changes, distinct, latest, sort, stack, where
from nextopen.market.files.splits import bar_of, falls, ratios, times_shown
from nextopen.market.files.tables import action_rows

PRICES = ("open", "high", "low", "close")


class Restorer:
    """Works on one table of bars, with `split` and `dividend` as a value for each bar."""

    def __init__(self, bars: Rows, actions: Rows, options: Options, total_return: bool) -> None:
        for role in ("close", "adj_close"):
            if role in bars:
                bars.refuse(bars[role] <= 0, f"{role} is zero or less, but a price must be above zero")
        self.bars = bars = distinct(sort(bars), (*PRICES, "volume", "adj_close", "dividend", "split"))
        self.actions, self.options, self.total_return = actions, options, total_return or options.prices == "adjusted"
        self.is_yahoo = bars.headers.get("split") == "stocksplits"
        self.assets = [slice(*ends) for ends in pairwise([*np.flatnonzero(changes(bars.holder.codes)), len(bars)])]
        self.counts: Counter[str] = Counter()
        self.split, self.dividend = np.ones(len(bars)), np.zeros(len(bars))
        self.listed = {kind: bar_of(bars, actions, kind) for kind in ("split", "dividend")}
        for kind, column, combine in (("split", self.split, np.multiply), ("dividend", self.dividend, np.add)):
            rows, at = self.listed[kind]
            values = ratios(actions, rows) if kind == "split" else np.nan_to_num(actions.get("amount")[rows]).clip(0)
            _, once = np.unique(at + 1j * values, return_index=True)  # a row may be repeated
            combine.at(column, at[once], values[once])

    def restore(self, notes: list[str]) -> tuple[Rows, Rows]:
        bars, before = self.bars, (self.split.copy(), self.dividend.copy())
        apart = off_scale(bars, 3)
        factor = self._undo_splits(use_open=not apart.any())
        for asset in self.assets:
            adjusted = bars["adj_close"][asset] if "adj_close" in bars and not self.total_return else None
            level = None if adjusted is None else np.log(adjusted / bars["close"][asset])
            # An adjusted close that merely copies the close tells nothing.
            if adjusted is not None and level is not None and (np.abs(level + np.log(factor[asset])) > 1e-6).any():
                self._reconcile(asset, adjusted, level)
            elif self.dividend[asset].any():
                self._settle_dividends(asset, factor[asset], has_copy=adjusted is not None)
            if apart[asset].any():
                self._rescale_opens(asset)
        if self.options.prices != "as-traded":
            check_scale(bars, 3)
        self._explain(notes)
        return bars, self._revised_actions(*before)

    def _undo_splits(self, use_open: bool) -> Floats:
        """Scale prices, volumes and dividends back to the shares of their own day, and return the factor."""
        bars, at = self.bars, np.flatnonzero(self.split != 1)
        factor, hidden = np.ones(len(bars)), np.ones(len(bars))
        if self.options.prices or self.total_return:
            shown = np.full(len(at), float(self.options.prices == "as-traded"))
        else:
            fall = falls(bars, at, use_open) - np.log1p(np.minimum(self.dividend[at] / bars["close"][at], 0.1))
            shown = times_shown(bars, at, self.split[at], fall, 0 if self.is_yahoo else None)
        if not self.is_yahoo and (inverted := shown == -1).any():
            self.split[at[inverted]], shown[inverted] = 1 / self.split[at[inverted]], 1
            self.counts["splits written upside down, turned over"] += int(inverted.sum())
        hidden[at] = self.split[at] ** (1 - shown)
        self.counts["splits that prices were adjusted for, undone"] += int((shown != 1).sum())
        for asset in self.assets:
            if (hidden[asset] != 1).any():
                factor[asset] = later_splits(hidden[asset])
                self._check_continuous(asset)
            if self.options.dividends == "split-adjusted":
                self.dividend[asset] *= later_splits(self.split[asset])
        if (shown != 1).any():
            for role in filter(bars.__contains__, PRICES):
                bars[role] = bars[role] * factor
            if "volume" in bars:
                bars["volume"] = bars["volume"] / factor
            if not self.options.dividends:
                self.dividend *= factor
        return factor

    def _check_continuous(self, asset: slice) -> None:
        """A factor reaches back through one symbol's bars, so it would break a history that changes symbol."""
        if "other" in self.actions and "id" not in self.bars:
            symbol = self.bars["symbol"][asset.start]
            cause = f"prices of {symbol} are split-adjusted, which cannot be undone across this action"
            self.actions.refuse(where(self.actions["other"], symbol.__eq__), f"{cause}: give prices as traded")

    def _reconcile(self, asset: slice, adjusted: Floats, level: Floats) -> None:
        close = self.bars["close"][asset]
        if np.isnan(close).any():
            close = np.nan_to_num(close[latest(~np.isnan(close))], nan=1.0)

        def refuse(at: int, cause: str) -> Exception:
            row = asset.start + at
            return self.bars.origin.error(row, f"{self.bars.holder[row]} on {self.bars['date'][row]}: {cause}")

        reconcile(close, adjusted, level, self.split[asset], self.dividend[asset], refuse, self.counts)

    def _settle_dividends(self, asset: slice, factor: Floats, has_copy: bool) -> None:
        """With no adjusted close to check against: are the dividends in the prices already, or on another basis?"""
        dividend, split = self.dividend[asset], self.split[asset]
        if self.total_return or (not self.options.prices and self._includes_dividends(asset, has_copy)):
            self.counts["dividends in the prices already, so not paid again"] += np.count_nonzero(dividend)
            dividend[:] = 0
            return
        paid, splits = np.flatnonzero(dividend), np.flatnonzero(split >= 2)
        splits = splits[(paid[0] < splits) & (splits <= paid[-1])]
        if self.options.dividends or not len(splits):
            return
        # As traded, a regular dividend falls by the ratio of the split between two payments.
        after, later = np.searchsorted(paid, splits), later_splits(split)
        times = np.log(dividend[paid[after - 1]] / dividend[paid[after]]) / np.log(
            later[paid[after - 1]] / later[paid[after]]
        )
        if (np.abs(times - 2) < 0.3).all() and (factor != 1).any():
            dividend /= factor
        elif (np.abs(times) < 0.15).all() and (factor == 1).all():
            if split[splits].prod() < 3:
                row = asset.start + splits[0]
                cause = f"the dividend of {self.bars.holder[row]} stays the same through this split, as if restated"
                raise self.bars.origin.error(
                    row, f"{cause}: settle it with --read dividends=as-traded or dividends=split-adjusted"
                )
            dividend *= later
        else:
            return
        self.counts["dividends put on the basis of the shares of their day"] += int((later[paid] != 1).sum())

    def _includes_dividends(self, asset: slice, has_copy: bool) -> bool:
        close, paid = self.bars["close"][asset], np.flatnonzero(self.dividend[asset])
        earlier, since = close[max(paid[-1] - 40, 0) : paid[-1]], close[paid[-1] :]
        # Traded prices are whole cents, and stop being so at the first adjustment, going back.
        cents = [np.mean(np.abs(part - part.round(2)) < 2e-7 * part + 1e-5) for part in (earlier, since)]
        if len(earlier) >= 5 and len(since) >= 5 and cents[0] < 0.2 and cents[1] > 0.8:
            return True
        if not self.is_yahoo or (cents[0] > 0.8 and (earlier != earlier.round(2)).any()):
            return False
        # yfinance leaves out Adj Close when it adjusts in full. Prices that clearly drop on ex-dates say otherwise.
        bars = np.arange(asset.start + 1, asset.stop)
        moves = falls(self.bars, bars) - np.log(self.split[bars])
        usual = np.delete(moves, paid - 1)
        noise = max(1.5 * np.nanmedian(np.abs(usual)) if np.isfinite(usual).any() else 0, 0.002)
        fall, expected = moves[paid - 1], np.log1p(self.dividend[asset][paid] / close[paid])
        evidence = np.nansum(fall**2 - (fall - expected) ** 2) / (2 * noise**2)  # a log likelihood ratio
        return bool(evidence < (-5 if has_copy else 5))

    def _rescale_opens(self, asset: slice) -> None:
        """Where opens and closes differ by a factor that the file itself gives, put the adjusted ones right."""
        bars, later = self.bars, later_splits(self.split[asset])
        gap = np.log(bars["close"][asset] / bars["open"][asset])
        choices = [(PRICES[:3], later, 1), (PRICES[:3], 1 / later, 1), (("close",), later, -1)]
        if "adj_close" in bars:
            choices.append((PRICES[:3], bars["close"][asset] / bars["adj_close"][asset], 1))
        misfits = [np.nan_to_num(np.nanmean(np.abs(gap - sign * np.log(k))), nan=np.inf) for _, k, sign in choices]
        if "adj_close" in bars:
            misfits[3] *= 1.001  # when it is the same factor, the splits give it without rounding
        best = int(np.argmin(misfits))
        if misfits[best] < 0.1 and best in (0, 3) and self.options.prices != "as-traded":
            for role in filter(bars.__contains__, PRICES[:3]):
                bars[role][asset] *= choices[best][1]
            self.counts["symbols with adjusted opens beside closes as traded, put right"] += 1

    def _explain(self, notes: list[str]) -> None:
        found = [f"{what}: {count:,}" for what, count in self.counts.items() if count]
        if not found and ((self.split != 1).any() or self.dividend.any()):
            found = ["prices are as traded, with the actions listed"]
        plain = "with no split or dividend to go by, prices are taken to be adjusted and to give the total return"
        notes.append(f"{self.bars.origin.file}: {'; '.join(found) or plain}.")

    def _revised_actions(self, split: Floats, dividend: Floats) -> Rows:
        kept, parts = np.ones(len(self.actions), np.bool_), []
        bars = self.bars.only("date", "symbol", "id")
        for kind, old, new, none in (("split", split, self.split, 1), ("dividend", dividend, self.dividend, 0)):
            (rows, at), revised = self.listed[kind], old != new
            kept[rows[revised[at]]] = False
            if kind == "dividend" and "pay_date" in self.actions:
                bars["pay_date"] = np.full(len(bars), NAT)
                bars["pay_date"][at] = np.maximum(self.actions["pay_date"][rows], bars["date"][at])
            parts.append(action_rows(bars, kind, revised & (new != none), new))
        return stack([self.actions.take(kept), *parts])


def off_scale(bars: Rows, run: int) -> Bools:
    """The last bar of each `run` whose opens are far from their own close and from the one before, to the same side."""
    off = np.zeros(len(bars), np.bool_)
    if "open" not in bars:
        return off
    opens, closes, holders = bars["open"], bars["close"], bars.holder.codes
    ratio = opens / closes
    tests = [(np.flatnonzero(ratio > 1.2), 1, run), (np.flatnonzero(ratio < 1 / 1.2), -1, run)]
    for rows, side, length in tests:
        if len(rows) < length:
            continue
        rows = rows[np.lexsort((bars["date"][rows], holders[rows]))]
        early, late = rows[: 1 - length], rows[length - 1 :]
        together = (holders[early] == holders[late]) & (
            bars["date"][late] - bars["date"][early] <= np.timedelta64(2 * length + 1, "D")
        )
        # In a crash the next open follows the close down.
        together &= (opens[late] / closes[rows[length - 2 : -1]]) ** side > 1.2
        together &= np.abs(np.log(ratio[late] / ratio[early])) < 0.15
        off[late[together]] = True
    return off


def check_scale(bars: Rows, run: int) -> None:
    if (off := off_scale(bars, run)).any():
        row = off.argmax()
        prices = (
            f"{bars.holder[row]} opens at {bars['open'][row]:g} and closes at {bars['close'][row]:g}, day after day"
        )
        advice = "leave the opens out with --read columns=open:ignore, or insist with prices=as-traded"
        raise bars.origin.error(row, f"{prices}, so the open and the close are on different scales: {advice}")
