"""Accounts that nobody watches: hangs, crashes, moved folders, edits and tomorrow's orders."""

import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from markets import date, market, rows
from paper_tools import follow, notices, open_account, publish, wealth

import nextopen
from nextopen import paper


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def command(*arguments, cwd="."):
    done = subprocess.run(
        [sys.executable, "-m", "nextopen", "paper", *arguments], cwd=cwd, capture_output=True, text=True
    )
    return done.returncode, done.stdout + done.stderr


def write_agent(body, file="mine.py", name="Mine"):
    lines = ["import os, time", "from nextopen import Agent", f"class {name}(Agent):", "    days = 0"]
    Path(file).write_text(
        "\n".join([*lines, "    def on_close(self, day):", "        self.days += 1", f"        {body}\n"])
    )


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("time.sleep(1e6 * (day.history > 1))", "took more than 0.02 minutes"),
        ("day.history > 1 and os._exit(7)", "exit code 7"),
    ],
)
def test_a_hang_or_a_crash_holds_up_no_other_account(body, cause, monkeypatch):
    monkeypatch.setattr("nextopen.paper.workers.QUIET_SECONDS", 0.1)
    write_agent(f"{body} or None" if "exit" not in body else body)
    publish({"A": [100] * 4})
    for name, agent in (("frail", "mine.py"), ("sound", "equal")):
        paper.start(name, "data", agent, start=date(0))
    booked_at = []
    frail, sound = paper.run(time_limit=0.02, progress=lambda *_: booked_at.append(time.monotonic()))
    assert (frail.outcome, frail.days_booked, cause in frail.detail, sound.last_day) == ("failed", 1, True, date(3))
    assert "exit" in body or time.monotonic() - booked_at[-1] > 0.3  # The other did not wait for the limit.
    assert "paper edit frail --agent" in paper.status()["problems"]["frail"][0]
    write_agent("return None")
    assert paper.run()[0].last_day == date(3)


def test_the_schedule_reports_a_hang():
    write_agent("time.sleep(1e6 * (day.history > 0))")
    publish({"A": [100] * 3})
    paper.start("a", "data", "mine.py", start=date(0))
    options = ["--time-limit", "0.03", "--on-failure", 'echo "$NEXTOPEN_SUMMARY" > said; mv said alert']
    with subprocess.Popen(
        [sys.executable, "-m", "nextopen", "paper", "schedule", *options], stderr=subprocess.DEVNULL
    ) as schedule:
        deadline = time.monotonic() + 60
        while not Path("alert").exists() and time.monotonic() < deadline:
            time.sleep(0.05)
        schedule.terminate()
    assert "took more than 0.03 minutes" in Path("alert").read_text()


@pytest.mark.parametrize("keep_old", [True, False])
def test_a_project_folder_can_be_copied_or_moved(keep_old, monkeypatch):
    Path("old/books").mkdir(parents=True)
    monkeypatch.chdir("old")
    write_agent("day.log('days', self.days)")
    publish({"A": [100] * 2})
    paper.start("a", "data", "mine.py", db="books/a.db")
    monkeypatch.chdir("..")
    (shutil.copytree if keep_old else shutil.move)("old", "new")
    monkeypatch.chdir("new")
    publish({"A": [100] * 3})
    assert paper.run(db="books/a.db")[0].days_booked == 1
    write_agent("day.log('days', -self.days)")
    publish({"A": [100] * 4})
    paper.run(db="books/a.db")
    results = nextopen.load(db="books/a.db")
    assert (results.signals["value"].tolist(), rows(results.notices, "day", "kind")) == (
        [1, 2, -3],
        [(3, "agent changed")],
    )
    assert paper.status(db="books/a.db")["data"]["a"] == str(Path("data").resolve())


def test_a_database_that_moves_alone_still_finds_its_data():
    publish({"A": [100] * 3})
    open_account()
    Path("elsewhere").mkdir()
    shutil.move("nextopen.db", "elsewhere")
    assert paper.run(db="elsewhere/nextopen.db")[0].days_booked == 2


def test_missing_data_names_the_path_and_the_advice_gets_past_it():
    publish({"A": [100] * 2})
    open_account()
    paper.start("b", "data", "equal", stale_days=3)
    paper.run()
    publish({"A": [100, 100, 110]}, since=1)
    shutil.move("data", "other")
    code, said = command("run", "a")
    assert (code, str(Path("data").absolute()) in said, "nextopen paper edit a --data PATH" in said) == (1, True, True)
    assert command("edit", "a", "--data", "nowhere")[0] == 1
    assert command("edit", "a", "--data", "other")[0] == 0
    assert [job.outcome for job in paper.run()] == ["booked", "failed"]
    results = nextopen.load("a")
    assert (results.wealth["a"].tolist(), results.notices["kind"].tolist()) == ([10_000, 10_000, 11_000], ["edited"])
    paper.stop("b")
    nextopen.delete_runs("b")
    assert rows(nextopen.load("a").fills, "symbol", "asset") == [("A", f"A@{date(0)}")]


@pytest.mark.parametrize(("name", "days"), [("Mine", [1, 2, 3]), ("Other", [1, 2, 1])])
def test_another_file_keeps_the_state_only_of_the_same_agent(name, days):
    write_agent("day.log('days', self.days); return {'A': 1} if self.days == 1 else None")
    write_agent("day.log('days', self.days)", "better.py", name)
    publish({"A": [100] * 3})
    paper.start("a", "data", "mine.py", start=date(0), cash=10_000, cost_bps=0)
    paper.run(until=date(1))
    Path("mine.py").unlink()
    [said] = paper.edit("a", agent="better.py")
    paper.run()
    results = nextopen.load()
    assert (results.signals["value"].tolist(), paper.status()["holdings"]["a"]) == (days, {"A": 100})
    assert (results.runs["agent"][0], results.notices["detail"].tolist()) == (name, [said])


def test_a_meta_agent_that_takes_over_has_shadows_that_can_be_corrected():
    publish({"A": [100] * 2})
    open_account()
    paper.run()
    paper.edit("a", agent="thompson:agents=equal+hold")
    job = follow(({"A": [100] * 4}, []), ({"A": [100, (50, 100), 100, 100, 100]}, []))
    assert (job.outcome, wealth()) == ("booked", [10_000] + [20_000] * 4)


@pytest.mark.parametrize("settings", [{"volume_cap": 0.02}, {"whole_shares": True, "min_trade": 30}, {}])
def test_orders_sized_at_the_close_are_what_gets_booked(settings):
    rng, days = np.random.default_rng(0), [date(day) for day in range(30)]
    prices = {symbol: list(map(tuple, rng.uniform(49, 51, (30, 2)))) for symbol in "ABCDEF"}
    data = market(prices, volume=1)
    data.bars.volume[:] = rng.uniform(1e5, 1e6, 180)
    nextopen.write_dataset(data, "data")
    write_agent("return day.rng.dirichlet([50] * len(day.symbols)) * 0.9")
    cash = 1e9 if "volume_cap" in settings else 10_000
    paper.start("a", "data", "mine.py", start=days[20], size_at="close", cash=cash, **settings)
    for day in days[21:]:
        orders = paper.orders().query("order != 0").set_index("symbol")["order"]
        paper.run(until=day)
        fills = nextopen.sql("SELECT * FROM fills WHERE date = ?", [day]).set_index("symbol")["quantity"]
        assert len(fills) and fills.to_dict() == pytest.approx(orders.to_dict(), rel=1e-6)
    assert bool(notices("volume cap")) == ("volume_cap" in settings)
