"""A small random market with every kind of corporate action, as plain rows."""

from __future__ import annotations

import itertools
import math
import random
from dataclasses import dataclass, field
from fractions import Fraction

import numpy as np

from nextopen.market.dataset import About, ActionTable, BarTable, Dataset, MemberTable, Text

DAYS = 34
QUIET_FROM = DAYS - 5  # Nothing happens in the last days, so that every wait has time to end.
SPLITS = [Fraction(2), Fraction(3), Fraction(7), Fraction(3, 2), Fraction(1, 10), Fraction(1, 4)]


def date(day: int) -> str:
    """Weekdays, across the end of a month."""
    return str(np.busday_offset("2024-01-08", day))


@dataclass(frozen=True)
class Bar:
    """One day of one company."""

    company: int
    day: int
    symbol: str
    open: float
    close: float
    volume: float


@dataclass(frozen=True)
class Action:
    """A row of `actions`, which also says which companies it is about."""

    company: int
    day: int
    symbol: str
    kind: str
    ratio: Fraction | float | None = None
    amount: float | None = None
    other: str = ""
    other_company: int = -1
    pay_day: int | None = None


@dataclass
class Rows:
    """A market, or one evening's account of it."""

    bars: list[Bar] = field(default_factory=list)
    actions: list[Action] = field(default_factory=list)
    members: list[tuple[str, int, int | None]] = field(default_factory=list)

    def dataset(self) -> Dataset:
        bars = BarTable(
            np.array([date(bar.day) for bar in self.bars], "datetime64[D]"),
            Text.of(bar.symbol for bar in self.bars),
            np.array([bar.open for bar in self.bars]),
            np.array([bar.close for bar in self.bars]),
            volume=np.array([bar.volume for bar in self.bars]),
        )
        actions = [vars(a) | {"date": date(a.day), "pay_date": a.pay_day and date(a.pay_day)} for a in self.actions]
        members = MemberTable(
            Text.of(symbol for symbol, _, _ in self.members),
            np.array([date(start) for _, start, _ in self.members], "datetime64[D]"),
            np.array([end and date(end) for _, _, end in self.members], "datetime64[D]"),
        )
        return Dataset(bars, ActionTable.of(actions), members if self.members else None, about=About(calendar="24/5"))


def random_market(rng: random.Random) -> Rows:
    rows, numbers, freed = Rows(), itertools.count(), list[str]()
    symbols: dict[int, str] = {}
    prices: dict[int, float] = {}
    halted_until: dict[int, int] = {}
    has_index = rng.random() < 0.3

    def list_company(day: int, price: float, symbol: str = "") -> int:
        company = next(numbers)
        symbols[company], prices[company] = symbol or f"S{company}", price
        if has_index and not symbol and (day == 0 or rng.random() < 0.5):
            rows.members.append((symbols[company], day, rng.choice([None, None, None, rng.randrange(day + 8, 60)])))
        return company

    for _ in range(7):
        list_company(0, rng.uniform(10, 200))
    for day in range(DAYS):
        # Companies 0 and 1 never end or halt, so that every day has bars and every merger a buyer.
        if day > 0 and rng.random() < 0.06 and day < QUIET_FROM:
            list_company(day, rng.uniform(10, 200), freed.pop() if freed and not has_index else "")
        for company in [company for company in symbols if company in {bar.company for bar in rows.bars}]:
            if day >= QUIET_FROM or rng.random() > 0.11:
                continue
            symbol, price = symbols[company], prices[company]
            kinds = ["split", "split", "dividend", "dividend", "dividend", "spinoff", "rename"]
            kind = rng.choice(kinds + ["merger", "delist", "halt"] * (company > 1))
            terms: dict = {}
            if kind == "split":
                terms = {"ratio": rng.choice(SPLITS)}
                prices[company] /= terms["ratio"]
            elif kind == "dividend":
                terms = {"amount": price * rng.uniform(0.005, 0.05), "pay_day": rng.choice([None, day + 3])}
                prices[company] -= terms["amount"]
            elif kind == "spinoff":
                child = list_company(day, price * 0.4)
                halted_until[child] = day + rng.choice([0, 0, 2])
                terms = {"ratio": Fraction(1, 2), "other": symbols[child], "other_company": child}
                prices[company] *= 0.8
            elif kind == "rename":
                symbols[company] = f"R{next(numbers)}"
                terms = {"other": symbols[company]}
            elif kind == "halt":
                halted_until[company] = day + rng.randint(1, 2)
                continue
            else:
                terms = {"amount": rng.choice([price * rng.uniform(0.5, 1.4), None if kind == "delist" else price])}
                if kind == "merger" and rng.random() < 0.6:
                    buyer = rng.choice([0, 1])
                    terms = {"amount": price * 0.3, "ratio": price * 0.8 / prices[buyer], "other": symbols[buyer]}
                    terms["other_company"] = buyer
                freed.append(symbols.pop(company))
            rows.actions.append(Action(company, day, symbol, kind, **terms))
        for company, symbol in symbols.items():
            opening = prices[company] * math.exp(rng.gauss(0, 0.005))
            prices[company] = opening * math.exp(rng.gauss(0, 0.015))
            if halted_until.get(company, 0) <= day:
                rows.bars.append(Bar(company, day, symbol, opening, prices[company], rng.uniform(1e4, 1e5)))
    return rows
