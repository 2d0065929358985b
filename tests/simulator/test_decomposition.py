"""The master equation: against formulas worked out apart from it, and with one friction at a time."""

import json
import subprocess
import sys

import numpy as np
import pytest
from markets import market

import nextopen
from nextopen import AgentError, DataError, decompose

FRICTIONS = ["dividends", "share_issues", "index_changes", "timing", "rules", "costs"]
PRICES = 100 * np.exp(np.random.default_rng(0).normal(0, 0.01, (500, 6)).cumsum(axis=0))
SHARES = np.array([1, 2, 4, 8, 16, 32.0])
MU = PRICES * SHARES / (PRICES @ SHARES)[:, None]
EX_DIVIDEND = np.array([[100.0] * 6, *[[93.7] + [100.0] * 5] * 3])


def frictionless(prices=PRICES, opens=False, reports=(), **tables):
    """A market in which the broker trades at the close at which it was told to, unless it has opens."""
    counts = [(0, symbol, {"shares": count}) for symbol, count in zip("ABCDEF", SHARES, strict=True)]
    columns = dict(zip("ABCDEF", prices.T.tolist(), strict=True))
    data = market(columns, characteristics=[*counts, *reports], opens=opens, **tables)
    return nextopen.load_market(data, closes_only_fill="previous-close")


def entropy(mu):
    return -(mu * np.log(mu)).sum(axis=-1)


@pytest.mark.parametrize("p", [-2, 0.5, 3])
def test_it_closes_for_dwp_with_the_drift_worked_out_apart(p):
    terms = decompose(frictionless(), f"dwp:p={p}", cost_bps=0)
    pi, growth = (MU**p / (MU**p).sum(axis=1, keepdims=True))[:-1], PRICES[1:] / PRICES[:-1]
    G = (MU**p).sum(axis=1) ** (1 / p)
    drift = np.log((pi * growth).sum(axis=1)) - np.log((pi * growth**p).sum(axis=1)) / p  # arithmetic less power mean
    assert terms["generating_function"].to_numpy() == pytest.approx(np.log(G / G[0]), abs=1e-12)
    assert terms["drift"].to_numpy()[1:] == pytest.approx(drift.cumsum(), abs=1e-12)
    assert terms["total"].to_numpy()[1:] == pytest.approx(np.log(G / G[0])[1:] + drift.cumsum(), abs=1e-10)
    assert abs(terms[FRICTIONS].to_numpy()).max() < 1e-10

    # In continuous time the drift is (1 - p) times the excess growth rate: equation 9.
    logs = np.log(growth)
    excess_growth = ((pi * logs**2).sum(axis=1) - (pi * logs).sum(axis=1) ** 2) / 2
    assert terms["drift"].iloc[-1] == pytest.approx((1 - p) * excess_growth.sum(), rel=0.01)


def test_it_closes_for_entropy():
    end = decompose(frictionless(), "entropy", cost_bps=0).iloc[-1]
    cross_entropy = -(MU[1:] * np.log(MU[:-1])).sum(axis=1)
    drift = np.log(cross_entropy / entropy(MU[1:])).sum()
    assert (end["drift"], end["total"]) == pytest.approx((drift, np.log(entropy(MU[-1]) / entropy(MU[0])) + drift))


def halved(day, column):
    prices = PRICES[:40].copy()
    prices[day:, column] /= 2
    return prices


@pytest.mark.parametrize(
    ("term", "tables", "agent", "cost_bps"),
    [
        ("dividends", {"prices": EX_DIVIDEND, "actions": [(1, "A", "dividend", {"amount": 6.3})]}, "dwp", 0),
        ("share_issues", {"reports": [(9, "A", {"shares": 5})]}, "dwp", 0),
        ("index_changes", {"members": [(symbol, 0, 9 if symbol == "B" else None) for symbol in "ABCDEF"]}, "dwp", 0),
        ("timing", {"opens": True}, "dwp", 0),
        ("rules", {}, "dwp:max_weight=0.2", 0),
        ("costs", {}, "dwp", 50),
        (None, {"prices": halved(9, 0), "actions": [(9, "A", "split", {"ratio": 2})]}, "dwp", 0),
    ],
)
def test_each_friction_lands_in_its_own_term(term, tables, agent, cost_bps):
    terms = decompose(frictionless(**{"prices": PRICES[:40]} | tables), agent, cost_bps=cost_bps)
    assert [name for name in FRICTIONS if abs(terms[name]).max() > 1e-9] == ([term] if term else [])
    assert terms.drop(columns="total").sum(axis=1).to_numpy() == pytest.approx(terms["total"].to_numpy(), abs=1e-12)


def test_a_dividend_and_a_share_issue_by_hand():
    data = frictionless(
        EX_DIVIDEND, actions=[(1, "A", "dividend", {"amount": 6.3})], reports=[(3, "F", {"shares": 64})]
    )
    end = decompose(data, "equal", cost_bps=0).iloc[-1]
    assert end["total"] == pytest.approx(0, abs=1e-12)  # the price fell by just the dividend
    assert end["dividends"] == pytest.approx(-np.log((1 - 0.063 / 6) / (1 - 0.063 / 63)))
    assert end["share_issues"] == pytest.approx(-(np.log(2) / 6 - np.log(94.937 / 62.937)))


def test_an_eventful_market_adds_up_to_real_replays():
    data = nextopen.load_market(nextopen.synthetic(20, 300, turnover=0.5))
    terms = decompose(data, "dwp:p=-1")
    wealth = nextopen.replay(data, ["dwp:p=-1", "market"]).wealth
    assert terms.drop(columns="total").sum(axis=1).tolist() == pytest.approx(
        np.log(wealth.iloc[:, 0] / wealth.iloc[:, 1]).tolist(), abs=1e-10
    )
    assert terms["drift"].diff().min() >= 0


def test_what_cannot_be_split_is_refused():
    with pytest.raises(AgentError, match="hold has no generating function"):
        decompose(frictionless(), "hold")
    with pytest.raises(DataError, match="fewer than two assets have a known cap on 2024-01-01"):
        decompose(market({"A": [1, 2]}, characteristics=[(0, "A", {"shares": 1})]), "dwp")


def test_the_command(tmp_path):
    nextopen.write_dataset(data := frictionless(PRICES[:40]).dataset, tmp_path / "data")
    command = [
        sys.executable,
        "-m",
        "nextopen",
        "decompose",
        tmp_path / "data",
        "--agent",
        "entropy",
        "--format",
        "json",
    ]
    rows = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert {row["term"]: row["log_return"] for row in rows} == pytest.approx(dict(decompose(data, "entropy").iloc[-1]))
