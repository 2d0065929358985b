"""What a vendor publishes about a market on each evening."""

from __future__ import annotations

import random
from collections.abc import Callable
from dataclasses import dataclass, replace
from fractions import Fraction

from messy.markets import DAYS, QUIET_FROM, Action, Bar, Rows

Fault = Callable[[Rows], Rows]
FAULTS = ("misprint", "delay", "withdraw", "restate")  # Each of these is mended after a few days.
HABITS = ("rescale", "roll", "backfill", "rename")  # These are how a vendor always behaves.
WINDOW = 12


@dataclass
class Feed:
    """A vendor with some habits, and with faults that each last from one evening up to another."""

    truth: Rows
    habits: set[str]
    faults: list[tuple[int, int, Fault]]
    adjusts_dividends: bool
    lists_renames: bool
    backfill_day: int

    @classmethod
    def random(cls, truth: Rows, kinds: set[str], rng: random.Random) -> Feed:
        faults = [_fault(kind, truth, rng) for kind in FAULTS if kind in kinds for _ in range(rng.randint(1, 3))]
        return cls(truth, kinds & {*HABITS}, faults, rng.random() < 0.5, rng.random() < 0.5, rng.randrange(10, 25))

    def final(self) -> Rows:
        """The whole history without faults, on the vendor's last basis."""
        return self._adjusted(self.truth, DAYS - 1)

    def on(self, evening: int) -> Rows:
        truth = self.truth
        members = [(symbol, start, end if end and end <= evening + 1 else None) for symbol, start, end in truth.members]
        rows = Rows(
            [bar for bar in truth.bars if bar.day <= evening],
            [action for action in truth.actions if action.day <= evening],
            [spell for spell in members if spell[1] <= evening + 1],
        )
        for start, stop, fault in self.faults:
            rows = fault(rows) if start <= evening < stop else rows
        rows = self._adjusted(rows, evening)
        if "rename" in self.habits:
            rows = self._moved(rows)
        first = evening - WINDOW if "roll" in self.habits else 0
        first = max(first, 3) if "backfill" in self.habits and evening < self.backfill_day else first
        return replace(rows, bars=[bar for bar in rows.bars if bar.day >= first])

    def _adjusted(self, rows: Rows, evening: int) -> Rows:
        """Fold splits, and perhaps dividends, into all the earlier prices and terms."""
        if "rescale" not in self.habits:
            return rows
        folded = [a for a in rows.actions if a.kind == "split" or (a.kind == "dividend" and self.adjusts_dividends)]

        def step(action: Action) -> float:
            before = [bar.close for bar in self.truth.bars if bar.company == action.company and bar.day < action.day]
            if action.ratio:
                return 1 / float(action.ratio)
            return 1 - min((action.amount or 0) / before[-1], 0.5) if before else 1.0

        steps = [(action, step(action)) for action in folded]

        def factor(company: int, day: int) -> float:
            product = 1.0
            for action, size in steps:
                product *= size if action.company == company and action.day > day else 1.0
            return product

        bars = [
            replace(bar, open=bar.open * (k := factor(bar.company, bar.day)), close=bar.close * k) for bar in rows.bars
        ]
        actions = []
        for action in rows.actions:
            if action not in folded:
                own, other = factor(action.company, action.day), factor(action.other_company, action.day)
                ratio = action.ratio and float(action.ratio) * own / other
                actions.append(replace(action, amount=action.amount and action.amount * own, ratio=ratio))
        return replace(rows, bars=bars, actions=actions)

    def _moved(self, rows: Rows) -> Rows:
        """Show each company's whole history under the symbol of its latest bar."""
        latest = {bar.company: bar.symbol for bar in sorted(rows.bars, key=lambda bar: bar.day)}
        used_once = {symbol for symbol in latest.values() if list(latest.values()).count(symbol) == 1}
        latest = {company: symbol for company, symbol in latest.items() if symbol in used_once}
        actions = []
        for action in rows.actions:
            symbols = [bar.symbol for bar in rows.bars if bar.company == action.company and bar.day >= action.day]
            if action.kind == "rename" and action.other_company < 0 and action.company in latest and symbols:
                actions += [action] * self.lists_renames
            elif action.kind == "rename" or not symbols:
                actions.append(action)
            else:
                other = latest.get(action.other_company, action.other)
                actions.append(replace(action, symbol=latest.get(action.company, action.symbol), other=other))
        bars = [replace(bar, symbol=latest.get(bar.company, bar.symbol)) for bar in rows.bars]
        members = [(latest.get(int(symbol[1:]), symbol), start, end) for symbol, start, end in rows.members]
        return Rows(bars, actions, members)


def _fault(kind: str, truth: Rows, rng: random.Random) -> tuple[int, int, Fault]:
    """A fault about one bar or action. It appears on that day or a little later, and is mended within four more."""
    bar = rng.choice([bar for bar in truth.bars if 5 <= bar.day < QUIET_FROM - 4])
    action = rng.choice([action for action in truth.actions if 5 <= action.day < QUIET_FROM - 4] or [None])
    subject = action if action and kind in ("delay", "restate") and rng.random() < 0.7 else bar
    wrong: list[Bar | Action]
    if kind == "misprint":
        size, field = rng.choice([0.001, 0.1, 0.5, 2, 13, 100]), rng.choice(["open", "close", "both"])
        wrong = [
            replace(bar, **{name: getattr(bar, name) * size for name in ("open", "close") if field in (name, "both")})
        ]
    elif kind == "delay":
        wrong = []
    elif kind == "withdraw":
        terms = rng.choice([
            {"kind": "split", "ratio": Fraction(2)}, {"kind": "split", "ratio": Fraction(1, 10)}, {"kind": "delist"},
            {"kind": "dividend", "amount": bar.close / 5}, {"kind": "merger", "amount": bar.close * 1.5},
            {"kind": "rename", "other": f"W{bar.day}x{bar.company}", "other_company": bar.company},
        ])  # fmt: skip
        wrong = [bar, Action(bar.company, bar.day, bar.symbol, **terms)]
    elif isinstance(subject, Bar):
        wrong = [replace(bar, open=bar.open * rng.uniform(0.97, 1.03), close=bar.close * rng.uniform(0.97, 1.03))]
    elif subject.kind in ("split", "dividend") and rng.random() < 0.4:
        wrong = [replace(subject, day=subject.day + rng.choice([-1, 1]))]
    else:
        size = rng.choice([0.5, 1.01, 2])
        wrong = [
            replace(
                subject, amount=subject.amount and subject.amount * size, ratio=subject.ratio and subject.ratio * size
            )
        ]

    def fault(rows: Rows) -> Rows:
        if subject not in rows.bars and subject not in rows.actions:
            return rows
        bars = [row for row in (*rows.bars, *wrong) if isinstance(row, Bar) and (row != subject or row in wrong)]
        actions = [
            row for row in (*rows.actions, *wrong) if isinstance(row, Action) and (row != subject or row in wrong)
        ]
        return replace(rows, bars=list(dict.fromkeys(bars)), actions=list(dict.fromkeys(actions)))

    start = subject.day + rng.choice([0, 0, 0, 2])
    return start, start + rng.randint(1, 4), fault
