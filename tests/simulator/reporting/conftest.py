import datetime
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from markets import cut
from report_tools import HOSTILE, Broken, Once, market_of

import nextopen
from nextopen import paper
from nextopen.market.dataset import About


@pytest.fixture(scope="session")
def market():
    return nextopen.load_market(nextopen.synthetic(15, 420))


@pytest.fixture(scope="session")
def stored(market, tmp_path_factory):
    db = tmp_path_factory.mktemp("report") / "runs.db"
    agents = {"equal": "equal", "bandit": "ucb1:window=40", "meta": "thompson:agents=equal+market"}
    return nextopen.replay(market, agents, start="2000-04-03", db=db), db


@pytest.fixture(scope="session")
def ordinary(stored):
    return nextopen.report(db=stored[1], out=stored[1].with_name("report.html"))


@pytest.fixture(scope="session")
def hostile(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hostile")
    dates = pd.bdate_range("2020-01-01", periods=30).strftime("%Y-%m-%d")
    gap = {date: 10 + k % 3 for k, date in enumerate(dates) if k != 5}
    data = market_of(folder / "<b>data", {HOSTILE: gap, "Z": dict.fromkeys(dates, 5)})
    with pytest.warns(RuntimeWarning, match="failed"):
        agents = {HOSTILE: Once(note=HOSTILE), "broken": Broken()}
        results = nextopen.replay(data, agents, db=folder / "runs.db", benchmark=HOSTILE)
    return results, results.report(folder / "report.html")


@pytest.fixture(scope="session")
def live(tmp_path_factory):
    """A database with a healthy account, one that is 16 days behind, one that has failed, and then 17 replays."""
    folder, today = tmp_path_factory.mktemp("live"), np.datetime64(datetime.datetime.now(datetime.UTC).date())
    db, data = folder / "runs.db", nextopen.synthetic(6, 40, events=False)
    dates = today - 41 + np.unique(data.bars.date, return_inverse=True)[1]
    data = replace(data, bars=replace(data.bars, date=dates), characteristics=None, about=About(calendar="24/7"))
    current, stale = nextopen.write_dataset(data, folder / "current"), folder / "stale"
    nextopen.write_dataset(cut(data, today - 16), stale)
    (folder / "fragile.py").write_text(
        "from nextopen import Agent\nclass Fragile(Agent):\n    def on_close(self, day):\n"
        "        return {day.symbols[0]: 1 / (day.history < 30)}\n"
    )
    accounts = {"healthy": (current, "equal"), "stuck": (stale, "equal"), "broken": (current, f"{folder}/fragile.py")}
    for name, (source, agent) in accounts.items():
        paper.start(name, source, agent, start=today - 20, db=db)
    paper.run(["healthy", "broken"], db=db, clock=lambda: datetime.datetime.now(datetime.UTC))
    paper.run("stuck", db=db, until=today - 16)
    nextopen.replay(current, [f"hold:speed={k / 20}" for k in range(1, 18)], db=db)
    return db, today
