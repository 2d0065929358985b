"""From a vendor's prices to prices as traded, with every split and dividend counted once."""

from __future__ import annotations

from collections import Counter
from itertools import pairwise

import numpy as np

from nextopen.feeds.layouts.tables import action_rows
from nextopen.feeds.options import Options
from nextopen.feeds.reconcile.adjust import later_splits
from nextopen.feeds.reconcile.implied import reconcile
from nextopen.feeds.reconcile.opens import APART, check_sorted, factor_for_opens
from nextopen.feeds.reconcile.splits import bar_of, check_no_splits, falls, ratios, times_shown
from nextopen.feeds.rows import NAT, Rows, changes, distinct, latest, sort, stack, where
from nextopen.market.dataset import Basis, Floats

PRICES = ("open", "high", "low", "close")


class Restorer:
    """Undoes a vendor's adjustments in one table of bars. `split` and `dividend` hold a value for each bar."""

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
        bars = self.bars
        before = [self.split[self.listed["split"][1]], self.dividend[self.listed["dividend"][1]]]
        factor, trusted = self._undo_splits(), self.options.prices == "as-traded"
        unchecked = []  # assets with dividends, and no adjusted close to check them against
        for asset in self.assets:
            adjusted = bars["adj_close"][asset] if "adj_close" in bars and not self.total_return else None
            level = None if adjusted is None else np.log(adjusted / bars["close"][asset])
            # An adjusted close that merely copies the close tells nothing.
            if adjusted is not None and level is not None and (np.abs(level + np.log(factor[asset])) > 1e-6).any():
                self._reconcile(asset, adjusted, level)
            elif self.dividend[asset].any() and self._keeps_dividends(asset, has_copy=adjusted is not None):
                unchecked.append(asset)
            if "open" in bars and not trusted:
                self._rescale_opens(asset)
        if not self.options.dividends:
            self._rebase_dividends(unchecked, factor)
        if not (self.options.prices or self.total_return or "adj_close" in bars or (self.split != 1).any()):
            check_no_splits(bars)
        if not trusted:
            check_sorted(bars)
        self._explain(notes)
        return bars, self._revised_actions(*before)

    def basis(self) -> Basis:
        """Judged by the layout as well as by what was found, so that it holds for the rows that are yet to come."""
        bars, has_adjusted = self.bars, "adj_close" in self.bars
        lists_actions = "dividend" in bars or "split" in bars or len(self.actions) > 0
        if self.total_return or self.counts["dividends in the prices already, so not paid again"]:
            return "adjusted"
        if not (has_adjusted or self.options.prices or self.dividend.any()) and (self.is_yahoo or not lists_actions):
            return "adjusted"
        is_scaled = self.is_yahoo or self.options.prices == "split-adjusted"
        unlisted = has_adjusted and not ("dividend" in bars and "split" in bars)
        return "recovered" if is_scaled or unlisted or any(self.counts.values()) else "as-traded"

    def _undo_splits(self) -> Floats:
        """Scale prices, volumes and dividends back to the shares of their own day, and return the factor."""
        bars, at = self.bars, np.flatnonzero(self.split != 1)
        if self.options.prices or self.total_return:
            shown = np.full(len(at), float(self.options.prices == "as-traded"))
        else:
            fall = falls(bars, at) - np.log1p(np.minimum(self.dividend[at] / bars["close"][at], 0.1))
            shown = times_shown(bars, at, self.split[at], fall, 0 if self.is_yahoo else None)
        if not self.is_yahoo and (inverted := shown == -1).any():
            self.split[at[inverted]], shown[inverted] = 1 / self.split[at[inverted]], 1
            self.counts["splits written upside down, turned over"] += int(inverted.sum())
        self.counts["splits that prices were adjusted for, undone"] += int((shown != 1).sum())
        if self.options.dividends == "split-adjusted":
            for asset in self.assets:
                self.dividend[asset] *= later_splits(self.split[asset])
        if (shown == 1).all():
            return np.broadcast_to(1.0, len(bars))
        factor = np.ones(len(bars))
        factor[at] = self.split[at] ** (1 - shown)
        for asset in self.assets:
            if (factor[asset] != 1).any():
                factor[asset] = later_splits(factor[asset])
                self._check_continuous(asset)
        for role in filter(bars.__contains__, (*PRICES, "volume")):
            bars[role] = bars[role] / factor if role == "volume" else bars[role] * factor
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

    def _keeps_dividends(self, asset: slice, has_copy: bool) -> bool:
        if self.total_return or (not self.options.prices and self._includes_dividends(asset, has_copy)):
            self.counts["dividends in the prices already, so not paid again"] += int((self.dividend[asset] > 0).sum())
            self.dividend[asset] = 0
        return bool(self.dividend[asset].any())

    def _rebase_dividends(self, assets: list[slice], factor: Floats) -> None:
        """As traded, a regular dividend falls by the ratio of a split. If it does not, it is on another basis.

        Some companies do keep theirs through a split, so the evidence of the whole table is taken together.
        """
        found = []  # the logarithms of the dividend's fall and of the split, and the split's row
        for asset in assets:
            dividend, split = self.dividend[asset], self.split[asset]
            paid, splits = np.flatnonzero(dividend), np.flatnonzero(split != 1)
            for at, start, stop in zip(splits, [0, *splits], [*splits[1:], len(split)], strict=False):
                before, after = paid[(start <= paid) & (paid < at)][-3:], paid[(at <= paid) & (paid < stop)][:3]
                if len(before) and len(after):
                    fall = np.log(np.median(dividend[before]) / np.median(dividend[after]))
                    found.append((fall, np.log(split[at]), asset.start + at))
        fall, size, rows = np.array(found).reshape(-1, 3).T
        if size @ size < 1:  # one or two splits of two for one prove nothing
            return
        times = fall @ size / (size @ size)
        restated = abs(times) < 0.15 and (factor == 1).all()
        if not restated and not (abs(times - 2) < 0.4 and (factor != 1).any()):
            return
        if (size.clip(0) if restated else size) @ size < 3.5:  # a reverse split often comes with a cut
            row = int(rows[np.abs(size).argmax()])
            cause = f"the dividend of {self.bars.holder[row]} does not follow the price through this split"
            advice = "settle it with --read dividends=as-traded or dividends=split-adjusted"
            raise self.bars.origin.error(row, f"{cause}: {advice}")
        for asset in assets:
            scale = later_splits(self.split[asset]) if restated else 1 / factor[asset]
            moved = int((self.dividend[asset] * (scale - 1) != 0).sum())
            self.counts["dividends put on the basis of the shares of their day"] += moved
            self.dividend[asset] *= scale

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
        bars = self.bars
        ratio = bars["open"][asset] / bars["close"][asset]
        ratio = ratio[ratio > 0]
        if not len(ratio) or (abs(ratio.mean() - 1) < 0.005 and 1 / APART < ratio.min() <= ratio.max() < APART):
            return
        later = later_splits(self.split[asset])
        adjusted = [bars["close"][asset] / bars["adj_close"][asset]] if "adj_close" in bars else []
        factor = factor_for_opens(bars["open"][asset], bars["close"][asset], [later, 1 / later, *adjusted])
        if factor is not None:
            for role in filter(bars.__contains__, PRICES[:3]):
                bars[role][asset] *= factor
            self.counts["symbols whose opens were adjusted unlike their closes, put right"] += 1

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
            (rows, at), added = self.listed[kind], new != none
            kept[rows] = new[at] == old
            added[at] &= ~kept[rows]
            if kind == "dividend" and "pay_date" in self.actions:
                bars["pay_date"] = np.full(len(bars), NAT)
                bars["pay_date"][at] = np.maximum(self.actions["pay_date"][rows], bars["date"][at])
            parts.append(action_rows(bars, kind, added, new))
        return stack([self.actions.take(kept), *parts])
