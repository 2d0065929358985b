from collections import defaultdict
from fractions import Fraction
from itertools import pairwise

import numpy as np
import pytest
from typer.testing import CliRunner

from nextopen import load_market, replay
from nextopen.cli.data_synth import app
from nextopen.feeds import read_dataset
from nextopen.market.synthetic import synthetic
from nextopen.support.errors import DataError


def by_date(dates, *columns):
    days = defaultdict(list)
    for date, *row in zip(dates.tolist(), *(column.tolist() for column in columns), strict=True):
        days[date].append(row)
    return days


def total_returns(data):
    """(date, symbol, kinds of action, total return) from one close to the next, worked out from the tables alone."""
    bars, table = data.bars, data.actions
    closes = {date: dict(rows) for date, rows in by_date(bars.date, bars.symbol, bars.close).items()}
    actions = by_date(table.date, table.symbol, table.kind, table.ratio, table.amount, table.other)
    for yesterday, today in pairwise(closes):
        for symbol, before in closes[yesterday].items():
            mine = [row[1:] for row in actions[today] if row[0] == symbol]
            now, shares, extra = symbol, 1.0, 0.0
            for kind, ratio, amount, other in mine:
                ratio = float(Fraction(ratio or 0))
                if kind == "rename":
                    now = other
                elif kind == "split":
                    shares *= ratio
                else:
                    cash = amount if amount == amount else before * (kind == "delist")
                    extra += shares * (cash + (ratio * closes[today][other] if other else 0))
                    if kind in ("merger", "delist"):
                        assert symbol not in closes[today]
                        shares = 0
            if not shares or now in closes[today]:
                yield today, symbol, mine, (shares * closes[today].get(now, 0) + extra) / before - 1


@pytest.mark.parametrize("seed", range(8))
def test_everything_happens_even_in_a_small_market(seed):
    data = synthetic(20, 300, seed)
    table, bars = data.actions, data.bars
    kind, ratio = np.array(table.kind.tolist()), np.array([float(Fraction(r or 0)) for r in table.ratio.tolist()])
    cash, paid_later = table.amount > 0, ~np.isnat(table.pay_date)
    wanted = {
        "split": [ratio > 1, ratio < 1],
        "dividend": [paid_later, ~paid_later],
        "spinoff": [ratio > 0],
        "merger": [cash & (ratio == 0), ~cash & (ratio > 0), cash & (ratio > 0)],
        "delist": [cash, table.amount == 0, np.isnan(table.amount)],
    }
    assert all((variant & (kind == name)).any() for name, variants in wanted.items() for variant in variants)
    renames = np.flatnonzero(kind == "rename")
    assert any((bars.date[bars.symbol.codes == bars.symbol.names.index(table.symbol[row])] > table.date[row]).any()
               for row in renames)  # fmt: skip
    assert np.isnan(bars.open).any()
    assert 20 * 300 - 50 < len(bars.date) < 20 * 300  # halts
    assert (data.members.start > bars.date[0]).any()
    assert data.about.synthetic


@pytest.mark.parametrize("seed", range(12))
def test_even_a_crowded_history_replays_with_no_complaint_about_the_data(seed):
    market = load_market(synthetic((5, 6, 30)[seed % 3], 400, seed, turnover=2.0 if seed < 6 else 0.05))
    results = replay(market, "market")
    assert results.summary["status"].tolist() == ["finished"]
    assert "no cap" not in set(results.notices["kind"])


def test_actions_happen_at_fair_prices():
    moves = defaultdict(list)
    for _, _, actions, move in total_returns(synthetic(100, 600, turnover=1.5)):
        for kind, _, amount, _ in actions:
            moves["wipe-out" if amount == 0 else kind].append(move)
    assert set(moves.pop("wipe-out")) == {-1}
    assert len(moves) == 6
    for kind, returns in moves.items():  # no more than an ordinary day's move
        assert abs(np.mean(returns)) < 4 * 0.02 / len(returns) ** 0.5, kind
        assert np.abs(returns).max() < 0.2, kind


def test_survivors_earn_what_wipe_outs_lose(monkeypatch):
    # Without price shocks, the drift and the wipe-outs are all that is left.
    class Calm(np.random.Generator):
        def standard_t(self, df, size):
            return np.zeros(size)

    monkeypatch.setattr(np.random, "default_rng", lambda seed: Calm(np.random.PCG64(seed)))
    returns = np.array([row[3] for row in total_returns(synthetic(200, 750, turnover=2.0))])
    assert 252 * returns[returns > -1].mean() == pytest.approx(0.07 + 0.2, abs=0.005)
    assert 252 * returns.mean() == pytest.approx(0.07, abs=0.05)  # the count of wipe-outs is itself random


def panel(**options):
    data = synthetic(400, 1500, events=False, **options)
    close = data.bars.close.reshape(1500, 400)
    known = data.characteristics
    values = {name: np.full(close.shape, np.nan) for name in known.values}
    day = np.searchsorted(np.unique(data.bars.date), known.date)
    for name, table in values.items():
        table[day, known.symbol.codes] = known.values[name]
        for row in range(1, 1500):
            table[row] = np.where(np.isnan(table[row]), table[row - 1], table[row])
    return close[1:] / close[:-1] - 1, (close * values["shares"])[:-1], values["roa"][:-1]


def spread(returns, signal):
    """The yearly return of the top half by `signal` less the bottom half's, and its standard error."""
    daily = 2 * (returns * np.sign(signal - np.median(signal, axis=1, keepdims=True))).mean(axis=1)
    return 252 * daily.mean(), 252 * daily.std() / len(daily) ** 0.5


def test_neither_size_nor_roa_nor_the_past_gives_an_edge():
    returns, cap, roa = panel()
    for mean, error in (spread(returns, cap), spread(returns, roa), spread(returns[1:], returns[:-1])):
        assert abs(mean) < 3 * error


def test_a_planted_effect_pays_what_it_says():
    returns, cap, roa = panel(effect=lambda size, roa: 0.2 * (size < 0.5) + 0.1 * (roa > np.median(roa)))
    assert spread(returns, cap)[0] == pytest.approx(-0.2, abs=0.035)
    assert spread(returns, roa)[0] == pytest.approx(0.1, abs=0.035)


def test_returns_share_a_factor_and_have_fat_tails():
    returns = panel()[0]
    assert 0.15 < np.corrcoef(returns.T).mean() < 0.5
    assert np.mean((returns / returns.std(axis=0)) ** 4) > 5


def test_a_longer_market_extends_a_shorter_one_and_seeds_differ():
    short, long = synthetic(20, 90, seed=1), synthetic(20, 200, seed=1)
    bars, actions = len(short.bars.date), len(short.actions.date)
    np.testing.assert_array_equal(short.bars.close, long.bars.close[:bars])
    assert short.actions.symbol.tolist() == long.actions.symbol.tolist()[:actions]
    assert not np.array_equal(short.bars.close[:100], synthetic(20, 90, seed=2).bars.close[:100])


@pytest.mark.parametrize(
    "options",
    [
        {"assets": 0},
        {"days": 0},
        {"assets": 10**6, "days": 10**4},
        {"seed": -1},
        {"drift": 7},
        {"turnover": float("nan")},
        {"effect": lambda size, roa: size * np.nan},
    ],
)
def test_senseless_arguments_are_refused(options):
    with pytest.raises(DataError):
        synthetic(**options)


def test_the_command_writes_the_same_market_labelled_synthetic(tmp_path):
    done = CliRunner().invoke(app, [str(tmp_path / "market"), "--assets", "12", "--days", "50", "--seed", "3"])
    assert done.exit_code == 0
    written = read_dataset(tmp_path / "market")
    assert written.about.synthetic
    np.testing.assert_array_equal(written.bars.close, synthetic(12, 50, 3).bars.close)
