"""Kill a mirror at random moments while its broker misbehaves. No order may be doubled, and holdings must converge.

The broker is the tests' fake of Alpaca, on a loopback port. It answers with 429s, with 504s and dropped connections
after it has accepted an order, and with rejections, and it fills some orders only in part.
"""

from __future__ import annotations

import argparse
import datetime
import logging
import math
import os
import random
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import pandas as pd

import nextopen
from nextopen import paper
from nextopen.market.calendar import sessions
from nextopen.market.dataset import About
from nextopen.support.processes import CONTEXT

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from fake_alpaca import FakeAlpaca

SYMBOLS = ("AAA", "BBB", "BRK.B", "DDD", "EEE", "FFF")
KILLS_A_DAY, CALM_DAYS = 3, 4


class Trial:
    """A long and short account that holds on some days, and its mirror."""

    def __init__(self, folder: Path, alpaca: FakeAlpaca, kills: int, seed: int) -> None:
        self.folder, self.db, self.alpaca, self.rng = folder, folder / "runs.db", alpaca, random.Random(seed)
        first, rng = datetime.date(2024, 1, 2), self.rng
        self.days = sessions(About(), first, first + datetime.timedelta(days=3 * kills + 30))
        self.stormy_days, self.seen = math.ceil(kills / KILLS_A_DAY), Counter[str]()
        self.bars: list[tuple[datetime.date, str, float, float]] = []
        alpaca.prices, alpaca.whole_only = {symbol: rng.uniform(10, 200) for symbol in SYMBOLS}, {"FFF"}
        self.targets = {
            day.date: {symbol: rng.choice([0, 0.05, 0.1, 0.15, -0.05]) for symbol in SYMBOLS}
            for number, day in enumerate(self.days[: self.stormy_days + 1])
            if number in (0, self.stormy_days) or rng.random() < 0.75
        }
        rows = [(date, *pair) for date, weights in self.targets.items() for pair in weights.items()]
        pd.DataFrame(rows, columns=["date", "symbol", "weight"]).to_csv(folder / "weights.csv", index=False)

    def clock(self) -> datetime.datetime:
        return self.today.close + datetime.timedelta(hours=3)

    def session(self, number: int, is_calm: bool) -> None:
        """Prices stand still on calm days, so that the weights at the end can be compared with the target."""

        def moved(prices: dict[str, float]) -> dict[str, float]:
            return {
                s: price if is_calm else round(price * self.rng.uniform(0.98, 1.02), 2) for s, price in prices.items()
            }

        def share_filled(order: object) -> float:
            share = 1 if is_calm or self.rng.random() < 0.75 else self.rng.choice([0, 0.3, 0.9])
            self.seen["orders filled in part or not at all"] += share != 1
            return share

        self.today, queued = self.days[number], [order for order in self.alpaca.orders if order["status"] == "accepted"]
        if len({order["symbol"] for order in queued}) < len(queued):
            sys.exit(f"An order was doubled for {self.today.date}: {queued}")
        opens = moved(self.alpaca.prices)
        self.alpaca.trade(self.today.date, opens, closes := moved(opens), share_filled)
        self.bars += [(self.today.date, symbol, opens[symbol], closes[symbol]) for symbol in SYMBOLS]
        pd.DataFrame(self.bars, columns=["date", "symbol", "open", "close"]).to_csv(
            self.folder / "bars.csv", index=False
        )

    def run(self) -> None:
        paper.run(db=self.db, clock=self.clock)

    def mishap(self, method: str, path: str) -> str | int | None:
        kinds: list[str | int] = [429, "late 504", "dropped", *["rejected"] * (method == "POST")]
        if self.rng.random() < (0.3 if method == "POST" else 0.1):
            kind = self.rng.choice(kinds)
            self.seen[f"{kind} ({method})"] += 1
            return kind
        return None

    def kill(self) -> bool:
        """Kill one run as the broker takes one of its requests, or soon after. Returns whether it was still alive."""
        process = CONTEXT.Process(target=self.run)  # type: ignore[attr-defined]
        last_request, delay = self.rng.randrange(12), self.rng.choice([0, self.rng.uniform(0, 0.02)])
        before, posts = len(self.alpaca.requests), len(self.alpaca.orders)

        def mishap(method: str, path: str) -> object:
            if not delay and len(self.alpaca.requests) - before == last_request:
                return lambda: (process.kill(), time.sleep(0.05))
            return self.mishap(method, path)

        self.alpaca.mishap = mishap
        process.start()
        while process.is_alive() and len(self.alpaca.requests) - before < last_request:
            time.sleep(0.001)
        time.sleep(delay if last_request else self.rng.uniform(0, 0.1))
        process.join(0 if delay or not last_request else 1)
        process.kill()
        process.join()
        if process.exitcode:
            phase = "after an order" if len(self.alpaca.orders) > posts else "before any order"
            self.seen[f"killed {phase if len(self.alpaca.requests) > before else 'before any request'}"] += 1
        return bool(process.exitcode)

    def check(self) -> float:
        """Returns the widest gap between a real weight and its target, beyond one whole share."""
        recorded = nextopen.sql("SELECT symbol, sum(quantity) AS shares FROM mirror_fills GROUP BY 1", db=self.db)
        held, prices, equity = self.alpaca.held(), self.alpaca.prices, self.alpaca.equity
        if any(abs(held.get(row.symbol, 0) - row.shares) > 1e-6 for row in recorded.itertuples()):
            sys.exit(f"The recorded fills do not add up to the positions:\n{recorded}\n{held}")
        stored = nextopen.sql(
            "SELECT order_id FROM mirror_orders WHERE status IN ('filled', 'partial', 'missed')", db=self.db
        )
        if sorted(stored["order_id"]) != sorted(order["client_order_id"] for order in self.alpaca.orders):
            sys.exit("The broker's orders are not those on record.")
        gaps = []
        for symbol, weight in self.targets[max(self.targets)].items():
            rounding = prices[symbol] if weight < 0 or symbol in self.alpaca.whole_only else 0
            gaps.append(max(abs(held.get(symbol, 0) * prices[symbol] - weight * equity) - rounding, 0) / equity)
        return max(gaps)


def trial(folder: Path, kills: int, seed: int) -> tuple[Counter[str], float]:
    """What went wrong on purpose, and the widest gap in weight at the end."""
    with FakeAlpaca() as alpaca:
        case, done = Trial(folder, alpaca, kills, seed), 0
        case.session(0, is_calm=True)
        agent = f"weights:file={folder / 'weights.csv'}"
        paper.start("a", folder / "bars.csv", agent, cost_bps=0, db=case.db, clock=case.clock)
        paper.mirror("a", "alpaca", db=case.db, clock=case.clock)
        for number in range(1, case.stormy_days + 1):
            case.session(number, is_calm=False)
            while done < min(number * KILLS_A_DAY, kills):
                done += case.kill()
            alpaca.mishap = case.mishap
            if case.rng.random() < 0.8:  # On other evenings, nobody runs it again before the open.
                case.run()
        alpaca.mishap = lambda method, path: None
        for number in range(case.stormy_days + 1, case.stormy_days + 1 + CALM_DAYS):
            case.session(number, is_calm=True)
            case.run()
        case.seen["orders accepted"] = len(alpaca.orders)
        return case.seen, case.check()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=os.getpid())
    options = parser.parse_args()
    logging.getLogger("nextopen.fetch").disabled = True
    with tempfile.TemporaryDirectory() as folder:
        seen, gap = trial(Path(folder), options.kills, options.seed)
    print(*(f"{count:5} {what}" for what, count in sorted(seen.items())), sep="\n")
    print(f"Seed {options.seed}: no order was doubled, and the widest gap in weight at the end is {gap:.1e}.")
    sys.exit(gap > 1e-4)


if __name__ == "__main__":
    main()
