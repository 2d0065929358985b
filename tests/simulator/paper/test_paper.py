"""Paper trading books what a replay would, exactly once."""

import datetime
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from markets import cut, table

import nextopen
from nextopen import paper
from nextopen.agents.config.loading import BUILT_IN

STATEFUL = """
from collections import defaultdict, deque
import numpy as np
import pandas as pd
from nextopen import Agent

class Stateful(Agent):
    memory: float = 0.9

    def on_start(self, day):
        self.trend, self.recent, self.joined = pd.Series(dtype=float), deque(maxlen=3), defaultdict(int)

    def on_constituents(self, change):
        for symbol in change.added + change.removed:
            self.joined[symbol] += 1

    def on_close(self, day):
        self.trend = self.memory * self.trend.reindex(day.symbols).fillna(0) + day.returns(1).iloc[0].fillna(0)
        self.recent.append(day.rng.random(2))
        if np.mean(self.recent) < 0.45:
            return None
        return (1 + 20 * self.trend) / (len(day.symbols) + sum(self.joined.values()) / 10)
"""
LEARNING = "min_history=50,years=0.3,refit=20"
SPECS = {
    "dwp": "dwp:p=-0.5",
    "weights": "weights:file=targets.csv",
    "min-variance": "min-variance:window=30",
    "ucb1": "ucb1:window=30,long_only=true,speed=0.1,band=0.002",
    "pw-ucb1": "pw-ucb1:window=30,max_gross=3",
    "max-psr": "max-psr:window=30,max_gross=3,rebalance=weekly",
    "thompson": "thompson:agents=equal+hold+(ucb1:window=30,max_gross=2),after_costs=true",
    "dwp-grid": f"dwp-grid:{LEARNING}",
    "dwp-bayes": f"dwp-bayes:{LEARNING},burn_in=200,draws=500",
    "gp": f"gp:{LEARNING},cells=4,chains=4,burn_in=0,draws=10",
}
BOOKS = ("equity", "fills", "cash_flows", "share_flows", "positions", "pnl", "signals", "fits")


def nextopen_command(*arguments, **options):
    command = [sys.executable, "-m", "nextopen", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, **options)


def assert_same_books(db, account, run):
    for view in BOOKS:
        pd.testing.assert_frame_equal(table(db, view, account), table(db, view, run), check_exact=True)
    targets = (table(db, "targets", name).drop(columns=["decided_at", "late"]) for name in (account, run))
    pd.testing.assert_frame_equal(*targets, check_exact=True)


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("stateful.py").write_text(STATEFUL)
    return tmp_path


def test_one_process_a_day_on_a_growing_dataset_is_a_replay_bit_for_bit(here):
    data = nextopen.synthetic(20, 130, seed=1)
    days = np.unique(data.bars.date).astype(str)[89:119]
    during = (data.actions.date > days[0].astype("M8[D]")) & (data.actions.date <= days[-1].astype("M8[D]"))
    assert {"split", "dividend", "delist", "merger", "spinoff"} <= set(data.actions.kind.take(during).tolist())
    assert np.isin(data.members.end.astype(str), days[1:]).any()
    first, second = nextopen.load_market(data).universe(89).symbols[:2]
    Path("targets.csv").write_text(f"date,symbol,weight\n{days[0]},{first},0.5\n{days[9]},{second},-0.5\n")
    specs = {name: SPECS.get(name, name) for name in BUILT_IN} | {"stateful": "stateful.py:Stateful"}
    specs["online"] = "gp:min_history=50,cells=4,chains=4,burn_in=0,draws=10,update=monthly,long_short=true,speed=0.5"

    nextopen.write_dataset(cut(data, days[0]), "data")
    for name, spec in specs.items():
        paper.start(name, "data", spec, seed=7)
    for number, day in enumerate(days[1:]):
        nextopen.write_dataset(cut(data, day), "data")
        if number % 7:  # This too books in a new process, which knows only what the database holds.
            said = "\n".join(map(str, paper.run()))
        else:
            done = nextopen_command("paper", "run", "--db", here / "nextopen.db", cwd="/")
            assert done.returncode == 0, done.stderr
            said = done.stdout
        assert said.count(f"booked 1 day to {day}") == len(specs), said

    nextopen.replay(data, specs, start=days[0], end=days[-1], seed=7, targets=True, name="r", db="nextopen.db")
    for name in specs:
        assert len(table("nextopen.db", "fills", name)) > 0
        assert_same_books("nextopen.db", name, f"r/{name}")
    assert len(table("nextopen.db", "fits", "gp")) > 1
    assert '"updates": 1' in "".join(table("nextopen.db", "fits", "online")["fit"])
    assert nextopen.sql("SELECT * FROM notices WHERE kind IN ('restated', 'late action', 'closure')").empty


def test_every_kind_of_action_and_setting_across_restarts(here, without_workers):
    accounts = {
        "plain": {},
        "strict": {"whole_shares": True, "size_at": "close", "volume_cap": 0.002, "cash_rate": 0.03, "stale_days": 3},
    }
    data = nextopen.synthetic(12, 125, seed=1)
    days = np.unique(data.bars.date).astype(str)
    nextopen.write_dataset(cut(data, days[0]), "data")
    for name, settings in accounts.items():
        paper.start(name, "data", "stateful.py:Stateful", **settings)
    for day in days[1:]:
        nextopen.write_dataset(cut(data, day), "data")
        paper.run()
    for name, settings in accounts.items():
        replay = f"{name} replay"
        nextopen.replay(data, "stateful.py:Stateful", name=replay, targets=True, db="nextopen.db", **settings)
        assert_same_books("nextopen.db", name, replay)
        assert table("nextopen.db", "notices", name).equals(table("nextopen.db", "notices", replay))


def test_kills_overlaps_and_a_full_disk_lose_and_double_nothing():
    script = Path(__file__).parents[3] / "scripts" / "paper_faults.py"
    done = subprocess.run([sys.executable, script, "--kills", "8"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture
def data(here):
    return nextopen.write_dataset(nextopen.synthetic(8, 30), "data")


def test_until_stops_early_and_a_repeat_books_nothing(data):
    assert paper.start("a", data, "equal", start="2000-01-08") == datetime.date(2000, 1, 10)
    assert [(job.outcome, job.days_booked) for job in paper.run(until="2000-01-13")] == [("booked", 3)]
    assert [(job.outcome, job.days_booked) for job in paper.run(until="2000-01-13")] == [("up to date", 0)]
    assert nextopen.sql("SELECT outcome, days_booked FROM jobs").to_numpy().tolist() == [
        ["booked", 3],
        ["up to date", 0],
    ]
    assert "days ago" in paper.status()["problems"]["a"][0]
    with pytest.raises(nextopen.StorageError, match="already a run"):
        paper.start("a", data, "hold")
    paper.stop("a")
    assert (paper.run(), paper.status()["status"]["a"], len(nextopen.load().equity)) == ([], "stopped", 4)


def test_run_and_schedule_fail_on_a_missing_database_without_making_one(tmp_path):
    for verb in ("run", "schedule"):
        done = nextopen_command("paper", verb, cwd=tmp_path)
        assert (done.returncode, "no database at" in done.stderr, os.listdir(tmp_path)) == (1, True, [])


def test_state_that_cannot_be_saved_is_refused_on_the_first_day_and_hooks_mend_it(data):
    source = """
from nextopen import Agent
class Model:
    def __init__(self, count): self.count = count
class Opaque(Agent):
    def on_start(self, day): self.model = Model(0)
    def on_close(self, day):
        self.model.count += 1
        day.log("count", self.model.count)
"""
    Path("opaque.py").write_text(source)
    with pytest.raises(nextopen.AgentError, match=r"self\['model'\] holds a Model"):
        paper.start("a", data, "opaque.py:Opaque", start="2000-01-03")
    hooks = """
    def save_state(self): return {"count": self.model.count}
    def load_state(self, state): self.model = Model(state["count"])
"""
    Path("opaque.py").write_text(source + hooks)
    paper.start("a", data, "opaque.py:Opaque", start="2000-01-03")
    paper.run(until="2000-01-05")
    assert nextopen.load().signals["value"].tolist() == [1, 2, 3]


def test_a_failed_account_leaves_the_others_running_and_goes_on_once_mended(data, monkeypatch):
    Path("stateful.py").write_text(
        STATEFUL.replace("        if np.mean", "        1 / (day.history - 5)\n        if np.mean")
    )
    for name, agent in (("frail", "stateful.py:Stateful"), ("sturdy", "equal")):
        paper.start(name, data, agent, start="2000-01-03")
    assert [(job.outcome, job.days_booked) for job in paper.run()] == [("failed", 4), ("booked", 29)]
    assert "ZeroDivisionError" in paper.status()["problems"]["frail"][0]

    Path("stateful.py").write_text(STATEFUL)
    monkeypatch.setattr("nextopen.paper.account.__version__", "99.0")
    paper.run()
    assert paper.status()["status"].tolist() == ["active", "active"]
    changes = nextopen.sql("SELECT date, kind FROM notices WHERE kind LIKE '%changed'").to_numpy().tolist()
    assert changes == [["2000-01-10", "agent changed"], ["2000-01-10", "version changed"]]
    nextopen.replay(data, "stateful.py:Stateful", name="replay", targets=True, db="nextopen.db")
    assert_same_books("nextopen.db", "frail", "replay")


def test_orders_are_the_fills_if_nothing_moves_overnight(here):
    bars = "date,symbol,open,close\n2024-01-02,=A,100,100\n2024-01-02,B,50,50\n"
    Path("data").mkdir()
    Path("data/bars.csv").write_text(bars)
    paper.start("a", "data", "equal", cash=10_000, whole_shares=True)
    assert nextopen_command("paper", "orders", "--format", "csv").stdout.splitlines() == [
        "run,decided,symbol,weight,held,order,price,value",
        "a,2024-01-02,'=A,0.5,0.0,49.0,100.0,4900.0",
        "a,2024-01-02,B,0.5,0.0,99.0,50.0,4950.0",
    ]
    Path("data/bars.csv").write_text(bars + bars.partition("\n")[2].replace("01-02", "01-03"))
    paper.run()
    assert paper.status()["holdings"]["a"] == {"=A": 49, "B": 99}
    assert "9,990.15" in nextopen_command("paper", "status").stdout


def test_state_on_the_class_or_in_slots_is_neither_shared_nor_reset(data):
    source = """
from collections import deque
import logging
import numpy as np
from nextopen import Agent
class Odd(Agent):
    __slots__ = ("count",)
    seen, dice, log = deque(maxlen=9), np.random.default_rng(0), logging.getLogger("odd")
    def on_start(self, day): self.count = 0
    def on_close(self, day):
        self.seen.append(self.dice.random())
        self.count += 1
        return {day.symbols[0]: sum(self.seen) / self.count}
"""
    Path("odd.py").write_text(source)
    paper.start("paper", data, "odd.py:Odd", start="2000-01-03")
    paper.run()
    nextopen.replay(data, "odd.py:Odd", name="replay", targets=True, db="nextopen.db")
    assert_same_books("nextopen.db", "paper", "replay")


def test_a_wrapped_agent_an_enum_and_a_deleted_attribute_are_remembered_and_a_new_default_applies(data):
    source = """
from enum import Enum
from nextopen import Agent
Mood = Enum("Mood", "CALM BOLD")
class Ramp(Agent):
    days = 0
    def on_close(self, day):
        self.days += 1
        return self.days
class Outer(Agent):
    inner: Agent = Ramp()
    mood: Mood = Mood.CALM
    scale: int = 1
    def __init__(self, **given):
        super().__init__(**given)
        self.fresh = True
    def on_close(self, day):
        day.log("seen", f"{self.inner.on_close(day) * self.scale} {self.mood.name} {vars(self).pop('fresh', False)}")
        self.mood = Mood.BOLD
"""
    Path("outer.py").write_text(source)
    paper.start("a", data, "outer.py:Outer", start="2000-01-03")
    paper.run(until="2000-01-04")
    Path("outer.py").write_text(source.replace("int = 1", "int = 10"))
    paper.run(until="2000-01-05")
    assert nextopen.load().signals["value"].tolist() == ["1 CALM True", "2 BOLD False", "30 BOLD False"]
