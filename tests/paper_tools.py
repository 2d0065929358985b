"""A small hand-made feed, and an account that follows it."""

import datetime
import os
from pathlib import Path

import pytest
from markets import date, market, rows

import nextopen
from nextopen import paper

OTHERS = {symbol: [10] * 99 for symbol in "WXYZ"}


def at(moment):
    return lambda: datetime.datetime.fromisoformat(moment + "Z")


def publish(prices, actions=(), days=None, since=0, **tables):
    """Asset A and friends, beside four that never move. Bars before the day `since` are left out."""
    days = days or max(map(len, prices.values()))
    shown = {name: [None] * since + bars[since:days] for name, bars in (prices | OTHERS).items()}
    nextopen.write_dataset(market(shown, actions, **tables), "data")


def open_account(*targets, **settings):
    """With 10,000 and no costs. Targets are (day, symbol, weight)."""
    lines = [f"{date(day)},{symbol},{weight}\n" for day, symbol, weight in targets or [(0, "A", 1)]]
    Path("targets.csv").write_text("date,symbol,weight\n" + "".join(lines))
    paper.start(
        "a",
        "data",
        "weights:file=targets.csv",
        start=date(0),
        **{"cash": 10_000, "cost_bps": 0, "stale_days": 3} | settings,
    )


def wealth():
    results = nextopen.load()
    assert results.pnl["pnl"].sum() == pytest.approx(results.wealth["a"].iloc[-1] - 10_000)
    return results.wealth["a"].round(6).tolist()


def notices(kind):
    found = nextopen.load().notices.fillna("")
    return rows(found[found["kind"] == kind], "day", "symbol")


def write_new_york(*days, written="2027-01-01T00:00"):
    Path("data").mkdir(exist_ok=True)
    Path("data/bars.csv").write_text(
        "date,symbol,open,close\n" + "".join(f"{day},A,100,{close}\n" for day, close in days)
    )
    os.utime("data/bars.csv", (at(written)().timestamp(),) * 2)


def corrections():
    return nextopen.sql("SELECT * FROM corrections")


def follow(*evenings, **options):
    """Publish each (prices, actions) in turn and book it, vouching for every day so that nothing waits."""
    for prices, actions in evenings:
        publish(prices, actions)
        jobs = paper.run(accept=[date(day) for day in range(30)], **options)
    return jobs[0]
