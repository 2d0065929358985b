"""What must hold on any market, tried on seeded random ones."""

import os
import subprocess
import sys
from collections import defaultdict
from dataclasses import replace
from fractions import Fraction
from importlib import import_module

import numpy as np
import pandas as pd
import pytest
from markets import VIEWS, cut, market, play, take
from scipy.optimize import brentq

import nextopen
from nextopen.market.dataset import Text

SETTINGS = [
    {},
    {"whole_shares": True, "size_at": "close", "slippage_bps": 5, "min_trade": 500},
    {"volume_cap": 0.002, "borrow_fee": 0.02, "cash_rate": 0.01, "debt_rate": 0.05, "stale_days": 3},
    {"min_fee": 5, "fee_per_share": 0.01, "impact": 1, "deposits": "-9000/weekly", "cash_rate": "bill"},
    {"deposits": "300000/monthly", "holdings": {"AAA": 900.5, "AAB": -70}, "cash": 0, "whole_shares": True},
]


class Restless(nextopen.Agent):
    """Long and short at random, and often holding."""

    def on_close(self, day):
        if day.rng.random() < 0.3:
            return None
        return day.rng.normal(1, 2, len(day.symbols)) * (day.rng.random(len(day.symbols)) < 0.8) / len(day.symbols) / 2


class Contrarian(nextopen.Agent):
    """Uses everything in the view, and neither order nor spelling."""

    def on_close(self, day):
        score = day.returns(5).sum() + day.characteristic("roa").fillna(0) + np.log(day.prices(9).mean()) / 50
        score = (score + np.log(day.volumes(9).mean() / day.characteristic("cap")) / 99).dropna()
        return (1 - 5 * (score - score.mean())) / len(score)


@pytest.mark.parametrize("seed", range(24))
def test_actions_at_fair_prices_leave_equity_unchanged(seed):
    rng = np.random.default_rng(seed)
    ratio, share = Fraction(*rng.integers(1, 12, 2).tolist()), Fraction(1, int(rng.integers(2, 9)))
    price, other, amount = rng.uniform(50, 99), rng.uniform(1, 5), rng.uniform(0, 1)
    after = price / ratio - amount - share * other
    actions = [
        (2, "A", "rename", {"other": "N"}),
        (2, "N", "split", {"ratio": str(ratio)}),
        (2, "N", "dividend", {"amount": amount, "pay_date": "2024-03-01"}),
        (2, "N", "spinoff", {"ratio": str(share), "other": "C"}),
        (2, "M", "merger", {"ratio": str(share), "other": "N", "amount": 600 - share * after}),
        (2, "D", "delist", {"amount": 7}),
    ]
    halted = seed % 3 == 0
    prices = {"A": [price] * 2, "N": [None, None, None if halted else after, after], "C": [None, None, other, other]}
    data = market(prices | {"M": [600, 600], "D": [7, 7]}, [actions[k] for k in rng.permutation(6)])
    weights = dict(zip("AMD", rng.uniform(-0.6, 0.6, 3), strict=True))
    results = play(data, {0: weights}, cost_bps=0, whole_shares=seed % 2 == 0)
    np.testing.assert_allclose(results.equity["equity"], 1e6, rtol=1e-13)
    assert len(results.share_flows) >= 4


@pytest.mark.parametrize("settings", SETTINGS)
@pytest.mark.parametrize("seed", range(3))
def test_cash_shares_and_profit_reconcile_in_sql(seed, settings, tmp_path, monkeypatch):
    monkeypatch.setattr(import_module("nextopen.replay"), "ROWS_A_BATCH", 500)
    results = nextopen.replay(nextopen.synthetic(20, 250, seed), Restless(), db=tmp_path / "runs.db", **settings)
    assert results.summary["status"].tolist() == ["finished"]

    def worst(query):
        return results.sql(f"SELECT max(abs(gap)) FROM ({query})").iloc[0, 0]

    cash = """SELECT cash - (SELECT total(amount) FROM cash_flows WHERE date <= e.date)
              + (SELECT total(quantity * price + fee) FROM fills WHERE date <= e.date) AS gap FROM equity e"""
    shares = """SELECT sum(quantity) AS gap FROM (SELECT DISTINCT date AS day FROM positions), (
                  SELECT date, asset, quantity, 0 AS held FROM fills UNION ALL
                  SELECT date, asset, quantity, 0 FROM share_flows UNION ALL
                  SELECT date, asset, -quantity, 1 FROM positions)
                WHERE date = day OR (date < day AND NOT held) GROUP BY day, asset"""
    value = (
        "SELECT equity - cash - receivable - sum(value) AS gap FROM positions JOIN equity USING (date) GROUP BY date"
    )
    profit = """SELECT sum(pnl) + (SELECT sum(amount) FROM cash_flows WHERE kind = 'deposit')
                - (SELECT equity FROM equity ORDER BY date DESC LIMIT 1) AS gap FROM pnl"""
    assert max(map(worst, (cash, shares, value, profit))) < 1e-6
    month_ends = results.sql("SELECT max(date) AS date FROM equity GROUP BY substr(date, 1, 7)")
    assert set(results.sql("SELECT date FROM positions")["date"]) == set(month_ends["date"])


@pytest.mark.parametrize("settings", SETTINGS)
@pytest.mark.parametrize("seed", range(3))
def test_the_future_changes_no_earlier_row(seed, settings):
    data, agents = nextopen.synthetic(15, 140, seed), [Restless(), Contrarian()]
    whole = nextopen.replay(data, agents, **settings)
    eventful = data.actions.date[[kind != "dividend" for kind in data.actions.kind.tolist()]]
    for day in np.random.default_rng(seed).choice(eventful, 2):
        for last in (np.busday_offset(day, -1), day):
            short = nextopen.replay(cut(data, last), agents, **settings)
            for view in set(VIEWS) - {"positions"}:
                expected = getattr(whole, view)
                expected = expected[expected["date"] <= last].reset_index(drop=True)
                pd.testing.assert_frame_equal(getattr(short, view), expected, check_exact=True, check_dtype=False)


@pytest.mark.parametrize("seed", range(3))
def test_row_order_and_company_change_no_bit(seed):
    data, rng = nextopen.synthetic(15, 140, seed), np.random.default_rng(seed)
    tables = {name: getattr(data, name) for name in ("bars", "actions", "members", "characteristics")}
    shuffled = replace(data, **{name: take(rows, rng.permutation(len(rows.symbol))) for name, rows in tables.items()})
    alone = nextopen.replay(data, Restless())
    together = nextopen.replay(shuffled, [Contrarian(), "equal", Restless()])
    assert alone.runs["fingerprint"][0] == together.runs["fingerprint"][0]
    for view in VIEWS:
        mine = getattr(together, view).query("run == 'Restless'").reset_index(drop=True)
        pd.testing.assert_frame_equal(mine, getattr(alone, view), check_exact=True, check_dtype=False)


@pytest.mark.parametrize("seed", range(3))
def test_spelling_does_not_matter(seed):
    def respelt(table, *columns):
        names = {column: [name[::-1] for name in getattr(table, column).names] for column in columns}
        return replace(table, **{column: Text(getattr(table, column).codes, names[column]) for column in columns})

    data = nextopen.synthetic(15, 140, seed)
    tables = {name: respelt(getattr(data, name), "symbol") for name in ("bars", "members", "characteristics")}
    other = replace(data, actions=respelt(data.actions, "symbol", "other"), **tables)
    np.testing.assert_allclose(*(nextopen.replay(each, Contrarian()).wealth for each in (data, other)), rtol=1e-11)


def test_the_hash_seed_does_not_matter():
    program = (
        "import nextopen, hashlib; r = nextopen.replay(nextopen.synthetic(15, 140), 'thompson:agents=equal+market');"
        "print(hashlib.md5(r.store.columns('fills', 0)['quantity']).hexdigest(), r.store.runs[0].fingerprint)"
    )
    outputs = {
        subprocess.check_output([sys.executable, "-c", program], env=os.environ | {"PYTHONHASHSEED": s}) for s in "12"
    }
    assert len(outputs) == 1


def plain_ledger(data, targets):
    """The contract's trading day again, with dictionaries and a root finder, for an agent that answers every day."""
    bars, actions = defaultdict(dict), defaultdict(list)
    for day, symbol, *prices in zip(
        data.bars.date, data.bars.symbol.tolist(), data.bars.open, data.bars.close, strict=True
    ):
        bars[str(day)][symbol] = prices
    for row in range(len(data.actions.date)):
        actions[str(data.actions.date[row])].append(row)
    cash, shares, price, unpaid, target, curve = 1e6, defaultdict(float), {}, [], {}, []
    for day in sorted(bars):
        opens = {symbol: bar[0] for symbol, bar in bars[day].items() if bar[0] > 0}
        invested, table = sum(target.values()), data.actions
        for kind in ("rename", "split", "dividend", "spinoff", "merger", "delist"):
            for row in (row for row in actions[day] if table.kind[row] == kind):
                symbol, other, amount = table.symbol[row], table.other[row], table.amount[row]
                ratio = float(Fraction(table.ratio[row] or 0))
                if kind == "rename":
                    for book in (shares, price, target):
                        book[other] = book.pop(symbol, 0)
                elif kind == "split":
                    shares[symbol], price[symbol] = shares[symbol] * ratio, price[symbol] / ratio
                elif kind == "dividend":
                    unpaid.append((str(table.pay_date[row]).replace("NaT", day), shares[symbol] * amount))
                    price[symbol] -= amount
                elif kind == "spinoff":
                    shares[other] += shares[symbol] * ratio
                    price[symbol] -= ratio * opens[other]
                else:
                    if ratio:
                        shares[other] += shares[symbol] * ratio
                    unknown = price[symbol] if kind == "delist" else 0
                    cash += shares.pop(symbol, 0) * (unknown if np.isnan(amount) else amount)
                    target.pop(symbol, None)
        cash += sum(amount for due, amount in unpaid if due <= day)
        unpaid = [(due, amount) for due, amount in unpaid if due > day]
        price |= opens
        owed = sum(amount for _, amount in unpaid)
        value = cash + owed + sum(count * price[symbol] for symbol, count in shares.items() if count)
        weights = np.array([target.get(symbol, 0) for symbol in opens])
        held = np.array([shares[symbol] * opens[symbol] for symbol in opens])

        def cash_after(goal, cash=cash, held=held):
            return cash - (goal - held).sum() - 0.001 * np.abs(goal - held).sum()

        equity = brentq(lambda e, w=weights, h=held, v=value: e + 0.001 * np.abs(w * e - h).sum() - v, 0, 2 * value)
        longs, shorts, floor = (
            weights.clip(min=0) * equity,
            weights.clip(max=0) * equity,
            min(0, (1 - invested) * equity),
        )
        factor = 1
        if cash_after(longs + shorts) < floor - 1e-7:
            factor = brentq(lambda s, a=longs, b=shorts, f=floor, g=cash_after: g(s * a + b) - f, 0, 1, xtol=1e-15)
        cash = cash_after(factor * longs + shorts)
        shares |= {symbol: goal / opens[symbol] for symbol, goal in zip(opens, factor * longs + shorts, strict=True)}
        price |= {symbol: bar[1] for symbol, bar in bars[day].items()}
        curve.append(cash + owed + sum(count * price[symbol] for symbol, count in shares.items() if count))
        target = dict(targets[day])
    return curve


@pytest.mark.parametrize("seed", range(4))
def test_the_books_agree_with_a_plain_ledger(seed):
    class Invested(nextopen.Agent):
        def on_close(self, day):
            tilts = day.rng.normal(0, 0.1, len(day.symbols))
            return tilts - tilts.mean() + day.rng.choice([0.9, 1, 1.2]) / len(tilts)

    data = nextopen.synthetic(20, 200, seed)
    closes = list(nextopen.Replay(data, {"run": Invested()}))
    targets = {str(close.date): close.accounts["run"].target for close in closes}
    np.testing.assert_allclose(
        [close.accounts["run"].equity for close in closes], plain_ledger(data, targets), atol=1e-4, rtol=0
    )
