"""A seeded, made-up market in which everything happens and, unless one is planted, nobody has an edge.

The market has a fixed number of seats. When a company is bought or delisted, a new listing or a spin-off takes its
seat, so the arrays that describe the listed companies never change shape.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable
from fractions import Fraction
from itertools import count, product
from string import ascii_uppercase
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nextopen.market.checks import MAX_BARS
from nextopen.market.dataset import (
    NAT,
    About,
    ActionTable,
    BarTable,
    CharacteristicTable,
    Dataset,
    Floats,
    Ints,
    MemberTable,
    SeriesTable,
    Text,
)
from nextopen.support.errors import DataError

Effect = Callable[[Floats, Floats], ArrayLike]

MAX_DAYS = 65_000
FIRST_DATE = np.datetime64("2000-01-03")
YEAR, QUARTER = 252, 63
SECTOR_NAMES = ("energy", "materials", "industry", "consumer", "health", "finance", "technology", "utilities")
SECTORS = len(SECTOR_NAMES)
SESSIONS = np.array([[0.25], [0.75]])  # the night's and the day's shares of a day's mean and variance

# How companies leave, as shares of the turnover; and what else befalls one, in times a year.
EXITS = {"cash": 0.35, "stock": 0.2, "mixed": 0.15, "terms": 0.1, "wipe-out": 0.1, "no terms": 0.1}
INCIDENTS = {"rename": 0.02, "halt": 0.05, "no open": 0.05, "index exit": 0.04}
# Chance alone would leave a small market without the rarer events, so each is also staged once in these days.
STAGED_DAYS = range(10, 120)


def synthetic(
    assets: int = 100,
    days: int = 1260,
    seed: int = 0,
    *,
    drift: float = 0.07,
    turnover: float = 0.05,
    events: bool = True,
    effect: Effect | None = None,
) -> Dataset:
    """A market of `assets` listed companies, nine in ten of them in its index, over `days` weekdays.

    drift: every asset's expected total return, as 252 times the daily mean.
    turnover: the share of companies that leave, and are replaced, in a year.
    events: False (or fewer than five assets) gives a plain panel, with no action, halt, new listing or index.
    effect: plants an edge. Given each asset's size rank (0 for the smallest, 1 for the largest) and `roa` at the
        previous close, it answers with each one's extra yearly return.

    With more `days` and the same other arguments, the market goes on from where the shorter one ended.
    """
    if assets < 1 or not 1 <= days <= MAX_DAYS or assets * days > MAX_BARS:
        raise DataError(
            f"A synthetic market needs at least 1 asset, 1 to {MAX_DAYS:,} days and at most {MAX_BARS:,} bars, "
            f"not {assets:,} assets over {days:,} days."
        )
    if seed < 0:
        raise DataError(f"The seed must be 0 or more, not {seed}.")
    if not (-1 <= drift <= 1 and 0 <= turnover <= 2):
        raise DataError(
            f"drift (-1 to 1) and turnover (0 to 2) are yearly fractions, such as 0.05, not {drift} and {turnover}."
        )
    world = _World(assets, days, seed, drift, turnover, events and assets >= 5, effect)
    for day in range(days):
        world.run_day(day)
    return world.dataset()


class _World:
    """The companies in their seats, and the rows that they have produced so far."""

    def __init__(
        self, seats: int, days: int, seed: int, drift: float, turnover: float, events: bool, effect: Effect | None
    ) -> None:
        self.rng = np.random.default_rng(seed)
        self.range_rng = np.random.default_rng([seed, 1])  # Highs and lows have their own, and so change no price.
        self.seats, self.drift, self.turnover, self.events, self.effect = seats, drift, turnover, events, effect
        self.source = f"synthetic market, seed {seed}"
        self.dates = np.busday_offset(FIRST_DATE, np.arange(days))
        self.day = 0
        self.storminess = 0.0  # the log of the factors' volatility, which wanders so that rough days cluster

        self.price, self.shares, self.roa, self.beta, self.noise, self.payout = np.zeros((6, seats))
        self.known_cap = np.zeros(seats)  # as of the last close; `price` moves on unseen during a halt
        self.symbol, self.sector, self.report_day = np.zeros((3, seats), np.int32)
        # The day on which a halted company trades again, and the last on which it has news and so gets no other.
        self.resumes, self.busy_until = np.zeros((2, seats), np.int64)
        self.lacks_open, self.reports = np.zeros((2, seats), bool)

        self.names: list[str] = []
        self.unused = ("".join(letters) for size in count(3) for letters in product(ascii_uppercase, repeat=size))
        self.given_up: list[tuple[int, int]] = []  # (day, symbol) of renames, for later listings to reuse

        self.bar_counts: list[int] = []
        self.bar_total = 0
        self.bar_symbol = np.empty(seats * days, np.int32)
        self.bar_open, self.bar_high, self.bar_low, self.bar_close, self.bar_volume = np.empty((5, seats * days))
        self.stormy_days = np.empty(days)  # Each day's `storminess`.
        self.actions: list[dict[str, Any]] = []
        self.filings: list[tuple[Ints, Floats, Floats, Ints]] = []  # Each day's symbols, shares, roa and sectors.
        self.spells: list[tuple[int, int, int]] = []  # (symbol, start, end) of those that have ended
        self.members: dict[int, tuple[int, int]] = {}  # seat: (symbol, start)

        for seat in range(seats):
            self.list_company(seat, typical_cap=5e9)
        self.rates = {kind: share * turnover for kind, share in EXITS.items()} | INCIDENTS
        staged = [*(kind for kind, rate in self.rates.items() if rate), "split", "reverse split"]
        self.staged = defaultdict(list, {int(self.rng.integers(2, STAGED_DAYS.start)): ["rename"]})
        for kind in staged:
            self.staged[int(self.rng.choice(STAGED_DAYS))].append(kind)

    def run_day(self, day: int) -> None:
        self.day = day
        mean = self.expected_returns()
        due = self.report_day == day % QUARTER
        if day:
            self.roa[due] = np.round(0.005 + 0.9 * self.roa[due] + self.rng.normal(0, 0.025, due.sum()), 4)
            self.reports |= due
        if self.events:
            if day:
                self.draw_events()
                for seat in np.flatnonzero(due & (self.busy_until < day)).tolist():
                    self.hold_board_meeting(seat)
            self.fill_index()
        self.trade(mean)
        new = self.reports
        self.filings.append((self.symbol[new], self.shares[new], self.roa[new], self.sector[new]))
        self.reports[:] = self.lacks_open[:] = False

    # Prices

    def expected_returns(self) -> Floats | float:
        """Today's mean return of an asset that survives the day, which makes up for the risk of a wipe-out."""
        risk = 0.0
        if self.events and self.turnover:
            staged = (self.day in STAGED_DAYS) / (len(STAGED_DAYS) * self.seats)
            risk = self.rates["wipe-out"] / YEAR + staged
        yearly: Any = self.drift
        if self.effect and self.day:
            rank = self.known_cap.argsort().argsort() / max(self.seats - 1, 1)
            yearly = yearly + np.asarray(self.effect(rank, self.roa.copy()), np.float64)
            if not (np.abs(yearly) <= 25).all():
                raise DataError("A planted effect must give finite yearly returns as fractions, such as 0.05.")
        return (1 + yearly / YEAR) / (1 - risk) - 1

    def trade(self, mean: Floats | float) -> None:
        rng = self.rng
        self.storminess = 0.98 * self.storminess + rng.normal(0, 0.06)
        # Student's t with 4 degrees of freedom has fat tails, and a variance of 2.
        factors = rng.standard_t(4, (2, 1 + SECTORS)) * math.exp(self.storminess)
        own = rng.standard_t(4, (2, self.seats))
        shock = 0.14 * self.beta * factors[:, :1] + 0.08 * factors[:, 1 + self.sector] + self.noise * own
        # Clipping both tails alike keeps prices positive and the mean at zero.
        growth = (1 + np.clip(shock * np.sqrt(SESSIONS / (2 * YEAR)), -0.5, 0.5)) * (1 + mean) ** SESSIONS
        opens = self.quoted(self.price * growth[0])
        self.price = self.quoted(opens * growth[1])
        beyond = 1 + self.range_rng.random((2, self.seats)) * self.noise / math.sqrt(YEAR)
        highs = self.quoted(np.maximum(opens, self.price) * beyond[0])
        lows = self.quoted(np.minimum(opens, self.price) / beyond[1])
        self.stormy_days[self.day] = self.storminess
        opens[self.lacks_open] = np.nan
        volume = np.ceil(self.shares * (0.003 + 0.002 * np.abs(own[1]) + 0.002 * rng.random(self.seats)))

        trading = self.resumes <= self.day
        np.multiply(self.price, self.shares, out=self.known_cap, where=trading)
        self.bar_counts.append(int(np.count_nonzero(trading)))
        rows = slice(self.bar_total, self.bar_total + self.bar_counts[-1])
        self.bar_total = rows.stop
        self.bar_symbol[rows], self.bar_volume[rows] = self.symbol[trading], volume[trading]
        self.bar_open[rows], self.bar_close[rows] = opens[trading], self.price[trading]
        self.bar_high[rows], self.bar_low[rows] = highs[trading], lows[trading]

    def quoted(self, prices: Floats) -> Floats:
        # Only splits keep prices in a range where four decimals are enough.
        return np.maximum(prices.round(4), 1e-4) if self.events else prices

    # Companies

    def list_company(self, seat: int, typical_cap: float) -> None:
        """Put a new company in a seat."""
        rng = self.rng
        reusable = self.given_up and self.given_up[0][0] < self.day
        self.symbol[seat] = self.given_up.pop(0)[1] if reusable else self.new_symbol()
        self.price[seat] = round(rng.lognormal(math.log(40), 0.6), 2)
        self.shares[seat] = math.ceil(typical_cap * rng.lognormal(0, 1.1) / self.price[seat])
        self.known_cap[seat] = self.price[seat] * self.shares[seat]
        self.roa[seat] = round(rng.normal(0.05, 0.06), 4)
        self.beta[seat], self.noise[seat] = rng.uniform(0.6, 1.4), rng.uniform(0.15, 0.35)
        self.payout[seat] = rng.uniform(0.002, 0.01) if rng.random() < 0.7 else 0
        self.sector[seat], self.report_day[seat] = rng.integers(SECTORS), rng.integers(QUARTER)
        self.busy_until[seat] = self.day
        self.reports[seat] = True

    def new_symbol(self) -> int:
        self.names.append(next(self.unused))
        return len(self.names) - 1

    def pick(self, among: list[int] | None = None) -> int | None:
        """A random seat that had a close yesterday and has no other news today."""
        free = np.flatnonzero(self.busy_until < self.day)
        if among is not None:
            free = np.intersect1d(free, among)
        if len(free) < 2:  # someone must trade every day
            return None
        seat = int(self.rng.choice(free))
        self.busy_until[seat] = self.day
        return seat

    def draw_events(self) -> None:
        """Draw today's events. Whom they strike is pure chance, so none can be foreseen."""
        times = self.rng.poisson([rate * self.seats / YEAR for rate in self.rates.values()]).tolist()
        drawn = [kind for kind, number in zip(self.rates, times, strict=True) for _ in range(number)]
        staged = self.staged.pop(self.day, [])
        for kind in staged + drawn:
            seat = self.pick(list(self.members) if kind == "index exit" else None)
            if seat is None:
                return
            if kind in EXITS:
                self.leave(seat, kind)
                self.fill_seat(seat, spin_off=kind == "cash" and (kind in staged or self.rng.random() < 0.4))
            elif kind == "rename":
                new = self.new_symbol()
                self.add_action(seat, "rename", other=self.names[new])
                self.given_up.append((self.day, int(self.symbol[seat])))
                self.symbol[seat] = new
            elif kind == "halt":
                self.resumes[seat] = self.busy_until[seat] = self.day + self.rng.integers(1, 6)
            elif kind == "no open":
                self.lacks_open[seat] = True
            elif kind == "index exit":
                self.end_spell(seat)
            else:
                self.split(seat, "3/2" if kind == "split" else "1/3")

    def add_action(self, seat: int, kind: str, **terms: object) -> None:
        symbol = self.names[self.symbol[seat]]
        self.actions.append({"date": self.dates[self.day], "symbol": symbol, "kind": kind, **terms})

    def hold_board_meeting(self, seat: int) -> None:
        """Once a quarter a company brings its price back into range, and pays its dividend."""
        if self.price[seat] > 250:
            self.split(seat, ("2", "3", "1.5", "7")[len(self.actions) % 4])
        elif self.price[seat] < 3:
            self.split(seat, "1/10")
        if amount := round(float(self.price[seat] * self.payout[seat]), 4):
            paid = None if seat % 4 == 0 else self.dates[self.day] + np.timedelta64(14, "D")
            self.add_action(seat, "dividend", amount=amount, pay_date=paid)
            self.price[seat] -= amount

    def split(self, seat: int, ratio: str) -> None:
        self.add_action(seat, "split", ratio=ratio)
        self.price[seat] /= float(Fraction(ratio))
        self.shares[seat] *= float(Fraction(ratio))

    def leave(self, seat: int, how: str) -> None:
        """End a company. Except in a wipe-out, its holders get what it was worth at its last close."""
        worth = float(self.price[seat])
        self.end_spell(seat)
        if how in ("terms", "wipe-out", "no terms"):
            self.add_action(seat, "delist", amount={"terms": worth, "wipe-out": 0.0}.get(how))
        elif how == "cash" or (buyer := self.pick()) is None:
            self.add_action(seat, "merger", amount=worth)
        else:
            cash = round(worth * 0.4, 2) if how == "mixed" else 0.0
            ratio = (worth - cash) / float(self.price[buyer])
            self.add_action(seat, "merger", amount=cash or None, ratio=ratio, other=self.names[self.symbol[buyer]])
            self.shares[buyer] += round(ratio * self.shares[seat])
            self.reports[buyer] = True

    def fill_seat(self, seat: int, spin_off: bool) -> None:
        """Fill an empty seat with a new listing, or with a part of another company."""
        self.list_company(seat, typical_cap=float(np.median(self.known_cap)))
        if spin_off and (parent := self.pick()) is not None:
            per_child = int(self.rng.integers(2, 6))  # shares of the parent that earn one of the child
            self.price[seat] = self.price[parent] * self.rng.uniform(0.1, 0.3) * per_child
            self.price[parent] -= self.price[seat] / per_child
            self.shares[seat] = math.ceil(self.shares[parent] / per_child)
            self.add_action(parent, "spinoff", ratio=f"1/{per_child}", other=self.names[self.symbol[seat]])

    # The index

    def end_spell(self, seat: int) -> None:
        if seat in self.members:
            self.spells.append((*self.members.pop(seat), self.day))

    def fill_index(self) -> None:
        """Give vacancies to the largest outsiders, but to none with news today: it may be the one that just left."""
        if vacancies := self.seats - math.ceil(self.seats / 10) - len(self.members):
            eligible = (self.busy_until < self.day) | (self.day == 0)
            eligible[list(self.members)] = False
            outsiders = np.flatnonzero(eligible)
            for seat in outsiders[np.argsort(-self.known_cap[outsiders])[:vacancies]].tolist():
                self.members[seat] = (int(self.symbol[seat]), self.day)

    def dataset(self) -> Dataset:
        rows = slice(self.bar_total)
        bars = BarTable(
            np.repeat(self.dates, self.bar_counts),
            Text(self.bar_symbol[rows], self.names),
            self.bar_open[rows],
            self.bar_close[rows],
            self.bar_high[rows],
            self.bar_low[rows],
            self.bar_volume[rows],
        )
        symbols, shares, roa, sectors = map(np.concatenate, zip(*self.filings, strict=True))
        filed = np.repeat(self.dates, [len(filing[0]) for filing in self.filings])
        numbers, labels = {"shares": shares, "roa": roa}, {"sector": Text(sectors, SECTOR_NAMES)}
        characteristics = CharacteristicTable(filed, Text(symbols, self.names), numbers, labels=labels)
        bill_rate = 0.03 + 0.02 * np.sin(np.arange(len(self.dates)) / YEAR)
        series = SeriesTable(self.dates, {"vix": (14 * np.exp(self.stormy_days)).round(2), "bill": bill_rate.round(4)})
        about = About(name="synthetic", source=self.source, calendar="24/5", synthetic=True)
        if not self.events:
            return Dataset(bars, None, None, characteristics, about, series)
        symbol, start, end = np.array(self.spells + [(*spell, -1) for spell in self.members.values()]).T
        ends = np.where(end < 0, NAT, self.dates[end])
        members = MemberTable(Text(symbol, self.names), self.dates[start], ends)
        return Dataset(bars, ActionTable.of(self.actions), members, characteristics, about, series)
