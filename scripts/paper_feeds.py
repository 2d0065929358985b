"""Whatever a feed did on the way, once it is right an account equals a replay of its recorded targets.

Each seed makes a random market, a feed with some faults and habits, and four accounts that follow it day by day.

    python scripts/paper_feeds.py --seeds 500
"""

from __future__ import annotations

import argparse
import datetime
import random
import sys
import tempfile
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
from messy.agents import Repeating, RepeatingBroker
from messy.feeds import FAULTS, HABITS, Feed
from messy.markets import DAYS, Rows, date, random_market

import nextopen
from nextopen import paper
from nextopen.market.dataset import Dataset, SeriesTable

FIRST_DAY, ACCOUNTS, TOLERANCE = 4, 4, 1e-9
WHIMSICAL = f"{Path(__file__).parent / 'messy' / 'agents.py'}:Whimsical"
RULES = (
    "",
    "",
    ",speed=0.4",
    ",band=0.03",
    ",rebalance=weekly",
    ",max_weight=0.2",
    ",rebalance=weekly,stop_loss=0.02,trailing_stop=0.03",
    ",long_only=true,speed=0.5,band=0.01",
)
RECONCILED = {
    "cash": """SELECT cash - (SELECT total(amount) FROM cash_flows WHERE run = :run)
                  + (SELECT total(quantity * price + fee) FROM fills WHERE run = :run)
               FROM equity WHERE run = :run ORDER BY date DESC LIMIT 1""",
    "shares": """SELECT total(abs(gap)) FROM (SELECT sum(quantity) / max(abs(quantity)) * 1e6 AS gap FROM (
                     SELECT asset, quantity FROM fills WHERE run = :run
                     UNION ALL SELECT asset, quantity FROM share_flows WHERE run = :run
                     UNION ALL SELECT asset, -quantity FROM positions JOIN runs USING (run)
                               WHERE run = :run AND date = last_day) GROUP BY asset)""",
    "holdings": """SELECT max(abs(equity - cash - receivable
                       - (SELECT total(value) FROM holdings h WHERE h.run = e.run AND h.date = e.date)))
                   FROM equity e WHERE run = :run""",
    "daily_pnl": """SELECT max(abs(change - (SELECT total(pnl) FROM daily_pnl d WHERE run = :run AND d.date = e.date)))
                    FROM (SELECT date, coalesce(equity - lag(equity) OVER (ORDER BY date) - deposit, 0) AS change
                          FROM equity WHERE run = :run) e""",
    "trades": """SELECT (SELECT total(pnl) FROM trades WHERE run = :run) - total(pnl)
                 FROM pnl WHERE run = :run AND asset IS NOT NULL""",
    "prices": """SELECT total(abs(h.price / p.close - 1)) * 1e6 FROM holdings h JOIN prices p USING (run, date, asset)
                 WHERE run = :run""",
    "pnl": """SELECT equity - (SELECT total(pnl) FROM pnl WHERE run = :run)
                  - (SELECT total(amount) FROM cash_flows WHERE run = :run AND kind = 'deposit')
              FROM equity WHERE run = :run ORDER BY date DESC LIMIT 1""",
}


def random_account(rng: random.Random, kinds: set[str]) -> tuple[str, dict[str, Any]]:
    agent = f"{WHIMSICAL}:shorts={rng.random() < 0.5},activity={rng.choice([1, 0.3])}{rng.choice(RULES)}"
    agent = rng.choice([agent] * 6 + ["hold", "thompson:agents=equal+hold"])
    options: list[dict[str, Any]] = [{"slippage_bps": 5}, {"size_at": "close"}, {"min_trade": 5000}]
    options += [{"borrow_fee": 0.05, "cash_rate": 0.02, "debt_rate": 0.06}]
    if "rescale" not in kinds:  # These depend on what counts as one share, which the final data would not tell.
        # A cap also depends on early volumes, which a feed that rolls may never show.
        options += [{"whole_shares": True}, {} if "roll" in kinds else {"volume_cap": 0.1}]
    return agent, {name: value for option in options if rng.random() < 0.25 for name, value in option.items()}


def random_money(rng: random.Random, kinds: set[str], truth: Rows) -> dict[str, Any]:
    """Deposits, rates, opening holdings and costs by size. With a table of deposits, more come by hand."""
    options: list[dict[str, Any]] = [{"min_fee": 40}, {"cash_rate": "rate", "debt_rate": "rate"}]
    options += [{"deposits": rng.choice(["50000/weekly", "-90000/weekly", "-2000000/monthly"])}]
    options += [{"deposits": {date(rng.randrange(DAYS)): rng.uniform(-3e5, 1e6) for _ in range(4)}}]
    if "rescale" not in kinds:
        owned = [bar for bar in truth.bars if bar.day == FIRST_DAY and bar.company < 2]
        options += [{"holdings": {bar.symbol: rng.uniform(-1e5, 5e5) / bar.close for bar in owned}}]
        options += [{"fee_per_share": 0.02}, {} if "roll" in kinds else {"impact": 1}]
    return {name: value for option in options if rng.random() < 0.3 for name, value in option.items()}


def with_rate(rows: Rows, evening: int) -> Dataset:
    """The data with a yearly rate that is published two days late, and at first a little wrong."""
    days = np.arange(DAYS if evening == DAYS - 1 else evening - 1)
    rates = 0.03 + 0.02 * np.sin(days) + 0.01 * (days == evening - 2) * (evening < DAYS - 1)
    return replace(
        rows.dataset(), series=SeriesTable(np.array(list(map(date, days)), "datetime64[D]"), {"rate": rates})
    )


def recorded(name: str, db: Path, truth: Rows) -> dict[str, Any]:
    """An account's targets, each with the symbols that its asset may have in the final data."""
    day_of = {date(day): day for day in range(DAYS)}

    def symbol_now(key: str, day: int) -> str:
        symbol, _, first = key.partition("@")
        named = [(row.day, row.company) for row in truth.bars if row.symbol == symbol]
        named += [
            (a.day, a.other_company if a.kind == "spinoff" else a.company)
            for a in truth.actions
            if a.other == symbol and a.kind != "merger"
        ]
        named += [(row.day, row.company) for row in truth.actions if row.symbol == symbol]
        company = min(named, key=lambda row: abs(row[0] - day_of[first]), default=(0, -1))[1]
        renames = [a for a in truth.actions if a.company == company and a.kind == "rename"]
        ended = any(a.company == company and a.kind in ("merger", "delist") and a.day <= day for a in truth.actions)
        return (
            ""
            if ended
            else ([renames[0].symbol if renames else symbol] + [a.other for a in renames if a.day <= day])[-1]
        )

    kinds = nextopen.sql("SELECT date, kind FROM decisions WHERE run = ? AND kind != 'hold'", [name], db)
    record: dict[str, Any] = {day: ([], kind != "partial") for day, kind in kinds.to_numpy()}
    targets = nextopen.sql("SELECT date, symbol, asset, weight, left_alone FROM targets WHERE run = ?", [name], db)
    for day, symbol, key, weight, left_alone in targets.to_numpy():
        if not left_alone:
            record[day][0].append(([symbol, symbol_now(key, day_of[day])], weight))
    return record


def trial(seed: int, folder: Path, kinds: set[str] | None = None) -> tuple[Counter[str], list[str]]:
    """Returns what happened along the way, and anything that is wrong at the end."""
    rng, db, data = random.Random(seed), folder / "nextopen.db", folder / "data"
    every = (*FAULTS, *HABITS)
    kinds = kinds or set(rng.sample(every, rng.choice([1, 2, 4, len(every)])))
    feed, tally, problems = Feed.random(random_market(rng), kinds, rng), Counter[str](), []
    accounts = {f"account {number}": random_account(rng, kinds) for number in range(ACCOUNTS)}
    owner = random.Random(-seed - 1)
    for _, settings in accounts.values():
        settings |= random_money(owner, kinds, feed.truth)
    by_hand = [name for name, (_, settings) in accounts.items() if isinstance(settings.get("deposits"), dict)]
    for day in range(FIRST_DAY, DAYS):
        now = datetime.datetime.fromisoformat(date(day)).replace(tzinfo=datetime.UTC) + datetime.timedelta(hours=27)
        nextopen.write_dataset(with_rate(feed.on(day), day), data)
        for name, (agent, settings) in accounts.items() if day == FIRST_DAY else ():
            try:
                paper.start(name, data, agent, start=date(day), db=db, clock=lambda n=now: n, stale_days=6, **settings)
            except nextopen.DataError as error:
                # A first copy may list an action for a halted stock and none of its bars, or pay for a merger in a
                # symbol whose history it has moved. Either could be a typo, and nothing stored says otherwise.
                if not any(cause in str(error) for cause in ("an unknown symbol with no bars", "cannot be renamed")):
                    raise
                return Counter({"first copies refused": 1}), []
            tally["accounts"] += 1
        for job in paper.run(db=db, clock=lambda now=now: now) if rng.random() < 0.9 or day == DAYS - 1 else ():
            tally[job.outcome] += 1
            tally["corrections"] += bool(job.correction)
            if job.outcome != "insolvent" and job.last_day != date(day) and "nextopen paper" not in job.detail:
                problems.append(f"{job.run} is behind on {date(day)}, with no way out: {job}")
        for name in by_hand:
            if owner.random() < 0.1:
                with suppress(nextopen.NextopenError):  # The account may be insolvent, or have less than this.
                    when = str(paper.deposit(name, amount := owner.uniform(-2e5, 3e5), db=db))
                    deposits = accounts[name][1]["deposits"]
                    deposits[when] = deposits.get(when, 0.0) + amount
                    tally["deposits"] += 1
    final = nextopen.load_market(with_rate(feed.final(), DAYS - 1), stale_days=6)
    for name, (_, settings) in accounts.items():
        agent = Repeating(record=recorded(name, db, feed.truth))
        with patch("nextopen.agents.targets.DUST", 0.0):  # Under a `speed`, a recorded weight can be as small as dust.
            replayed = nextopen.replay(
                final, agent, start=date(FIRST_DAY), broker=RepeatingBroker, net_limit=1e9, **settings
            )
        ours, theirs = (
            results.equity[["equity", "cash", "wealth"]].to_numpy() for results in (nextopen.load(name, db), replayed)
        )
        if ours.shape != theirs.shape:
            problems.append(
                f"{name} stalled after {len(ours)} of {len(theirs)} days: {paper.status(name, db)['problems'].iloc[0]}"
            )
        elif (gaps := abs(ours - theirs).max(axis=1) / abs(theirs[:, 2])).max() > TOLERANCE:
            problems.append(
                f"{name} drifted by {gaps.max():.3g}, from {date(FIRST_DAY + int(np.argmax(gaps > TOLERANCE)))}"
            )
        for what, query in RECONCILED.items():
            if abs(gap := nextopen.sql(query, {"run": name}, db).iloc[0, 0]) > 1e6 * TOLERANCE:
                problems.append(f"{name}: {what} does not reconcile, by {gap:.3g}")
    return tally, [f"seed {seed} ({', '.join(sorted(kinds))}): {problem}" for problem in problems]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seeds", type=int, default=500)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--only", nargs="+", choices=[*FAULTS, *HABITS], help="what every feed does")
    options, tally, failures = parser.parse_args(), Counter[str](), 0
    for seed in range(options.first, options.first + options.seeds):
        with tempfile.TemporaryDirectory() as folder:
            happened, problems = trial(seed, Path(folder), set(options.only or ()))
        tally, failures = tally + happened, failures + len(problems)
        print(*problems, sep="\n", end="\n" * bool(problems), flush=True)
    accounts = tally.pop("accounts", 0)
    print(f"{accounts:,} accounts, {failures} problems. Jobs: {dict(tally)}")
    sys.exit(bool(failures) or not accounts)


if __name__ == "__main__":
    main()
