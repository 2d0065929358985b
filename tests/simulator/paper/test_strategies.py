"""Every view and rule of an agent gives the same on paper, in a replay, and in a replay of fewer days."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from markets import cut, table
from paper_tools import follow, publish

import nextopen
from nextopen import paper

AGENTS = """
import numpy as np
from nextopen import Agent, Only

def curious(day):
    day.log("entry", day.positions["entry_price"])
    day.log("opened", day.positions["opened"].astype(str))
    day.log("filled", day.fills["quantity"])
    day.log("sector", day.characteristic("sector"))
    day.log("range", (day.highs(3).max() - day.lows(3).min()))
    day.log_all({"cash": day.cash, "actions": day.actions.to_csv(), "vix": day.series("vix", 5).mean()})
    day.log_all({"due": day.rebalancing, "past": day.past().prices.count().sum()})
    return Only({day.symbols[day.history % len(day.symbols)]: (day.history % 5 - 1) / 40})

def fickle(day):
    best = day.returns(3).sum().nlargest(3).index
    return dict.fromkeys(best, 0.3) if day.history < 40 or day.history % 7 == 0 else None

class Trend(Agent):
    def on_history(self, history):
        calm = history.series["vix"] < history.series["vix"].rolling(10).mean()
        return {"trend": history.prices / history.highs.rolling(10).max(), "calm": calm}

    def on_close(self, day):
        trend = day.characteristic("trend").dropna()
        return (trend - trend.median()).clip(-0.05, 0.05) * (2 + day.series("calm").item())
"""
SPECS = {
    "views": "agents.py:curious:rebalance=3",
    "skipping": "agents.py:fickle:rebalance=weekly",
    "signals": "agents.py:Trend:stop_loss=0.02,trailing_stop=0.03,stop_days=4,rebalance=weekly",
    "sized": "hold:target_volatility=0.08,band=0.005",
    "auto": "agents.py:fickle:speed=auto,stop_loss=0.05",
}
BOOKS = ("equity", "fills", "cash_flows", "share_flows", "signals", "notices")
DATA = nextopen.synthetic(12, 110, seed=1)
DAYS = np.unique(DATA.bars.date).astype(str)


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("agents.py").write_text(AGENTS)


def assert_same(name, one, other, last):
    for view in BOOKS:
        rows = (table("nextopen.db", view, f"{run}/{name}", f"date <= '{last}'") for run in (one, other))
        pd.testing.assert_frame_equal(*rows, check_exact=True)


def test_paper_and_a_replay_of_cut_data_give_the_replays_rows(without_workers):
    terms = {"start": DAYS[20], "volume_cap": 0.01, "cash": 1e7}
    nextopen.replay(DATA, SPECS, name="whole", db="nextopen.db", debug=True, **terms)
    nextopen.replay(cut(DATA, DAYS[70]), SPECS, name="cut", db="nextopen.db", **terms)
    nextopen.write_dataset(cut(DATA, DAYS[20]), "data")
    for name, spec in SPECS.items():
        paper.start(f"paper/{name}", "data", spec, **terms)
    for day in [*DAYS[21:55], *DAYS[55::6]]:
        nextopen.write_dataset(cut(DATA, day), "data")
        assert {job.outcome for job in paper.run(accept=list(DAYS))} == {"booked"}
    for name in SPECS:
        assert_same(name, "whole", "cut", DAYS[70])
        assert_same(name, "whole", "paper", DAYS[-1])
    assert {"stop loss", "trailing stop"} <= set(table("nextopen.db", "fills", "paper/signals")["reason"])


def test_a_correction_keeps_the_reason_of_a_stop_and_mends_entry_prices():

    publish({"A": [100], "B": [50]})
    paper.start("a", "data", "hold:stop_loss=0.1", cost_bps=0)
    follow(({"A": [100, 100, 85, 85], "B": [50, 50, 50, 50]}, []))
    follow(({"A": [100, 100, 85, 84, 84, 84], "B": [50, (54, 50), 50, 50, 48.5, 48.5]}, []))
    sold = nextopen.sql("SELECT symbol, price, reason FROM fills WHERE quantity < 0 ORDER BY date")
    assert sold.to_numpy().tolist() == [["A", 84, "stop loss"], ["B", 48.5, "stop loss"]]
