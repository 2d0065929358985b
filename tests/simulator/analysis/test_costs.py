"""Borrow fees and interest count as costs, and interest earned does not hide them."""

import numpy as np
import pytest
from markets import market, play

import nextopen


def test_costs_worked_by_hand():
    """Short 500,000 for two nights at 3.65% costs 50 a night, while the cash of 1,500,000 earns 300 a night."""
    results = play(market({"A": [10, 10, 10]}), {0: {"A": -0.5}}, cost_bps=0, borrow_fee=0.0365, cash_rate=0.073)
    summary = results.summary.loc["run"]
    assert (summary["fees"], summary["carry"], summary["costs"]) == pytest.approx((0, 100, 100))
    assert summary["total_before_costs"] - summary["total_return"] == pytest.approx(100 / 1e6, rel=1e-3)


class LeveredLongShort(nextopen.Agent):
    def on_close(self, day):
        weights = np.full(len(day.symbols), (0.15, 0.3)[day.history // 50 % 2])  # In credit, and then in debt.
        weights[:2] = -0.3
        return weights


def test_before_costs_is_the_replay_without_them():
    data, paid = nextopen.synthetic(10, 300, events=False), {"borrow_fee": 0.05, "debt_rate": 0.08, "slippage_bps": 3}
    results = nextopen.replay(data, LeveredLongShort, cash_rate=0.02, **paid)
    flows, summary = results.cash_flows.query("kind in ('interest', 'borrow fee')"), results.summary.iloc[0]
    assert (flows["amount"] > 0).any() and flows.query("amount < 0")["kind"].nunique() == 2
    assert summary["carry"] == pytest.approx(-flows["amount"].clip(upper=0).sum())
    free = nextopen.replay(data, LeveredLongShort, cash_rate=0.02, cost_bps=0).summary.iloc[0]
    assert summary["before_costs"] == pytest.approx(free["yearly_return"], abs=2e-4)
    assert summary["before_costs"] > summary["yearly_return"] + 0.04
