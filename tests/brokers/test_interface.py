"""Replays and paper accounts need nothing from a broker but its interface."""

from pathlib import Path

import own_broker
from markets import date, market, rows
from own_broker import FlatFeeBroker
from paper_tools import follow, publish, wealth

import nextopen
from nextopen import paper

ACTIONS = [(2, "A", "split", {"ratio": "2"}), (3, "A", "dividend", {"amount": 1})]


def test_a_users_broker_is_recorded_and_its_shadows_are_simulated():
    before = FlatFeeBroker.opened
    data = market({"A": [100, 100, 55, 54]}, ACTIONS)
    results = nextopen.replay(data, "thompson:agents=hold+equal,rebalance=monthly", broker=FlatFeeBroker, cash=1000)
    assert (results.wealth.iloc[:, 0].tolist(), FlatFeeBroker.opened - before) == ([1000, 999, 1099, 1099], 1)
    assert results.runs["broker"].tolist() == ["own_broker.py:FlatFeeBroker"]
    assert nextopen.replay(data, "hold").runs["broker"].tolist() == ["SimulatedBroker"]


def test_a_paper_account_restarts_previews_and_corrects_through_the_interface(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("targets.csv").write_text(f"date,symbol,weight\n{date(0)},A,1\n")
    publish({"A": [100]})
    paper.start("a", "data", "weights:file=targets.csv", broker=own_broker.FlatFeeBroker, cash=10_000)
    assert rows(paper.orders(), "symbol", "order") == [("A", 100)]
    follow(({"A": [100, 100]}, []), ({"A": [100, 100, 55]}, []), ({"A": [100, 100, 55, 54], "0": [1] * 4}, ACTIONS))
    assert (wealth(), paper.status()["holdings"]["a"]) == ([10_000, 9999, 10_999, 10_999], {"A": 200})
    assert nextopen.sql("SELECT equity_before, equity_after FROM corrections").to_numpy().tolist() == [[5499, 10_999]]
