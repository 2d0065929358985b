"""Grids, and running them: in one process, on several cores and on a Dask cluster."""

import csv
import gc
import importlib
import io
import itertools
import json
import os
import signal
import sqlite3
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

from nextopen import Agent, NextopenError, delete_runs, load_market, replay, synthetic, write_dataset
from nextopen.cli import app
from nextopen.sweeps import running
from nextopen.sweeps.axes import Axis
from nextopen.sweeps.result import delete_sweep, load_sweep
from nextopen.sweeps.running import sweep

VIEWS = ("equity", "fills", "positions", "cash_flows", "share_flows", "notices", "signals", "pnl", "sweep_points")
AGENT = """
import os
import time
from pathlib import Path

import numpy as np
from nextopen import Agent
from tilts import tilted


class Tilt(Agent):
    power: float
    file: Path | None = None

    def on_start(self, day):
        self.invested = float(self.file.read_text()) if self.file else 1.0
        while self.power == float(os.environ.get("WAIT_AT", "nan")):
            Path("waiting").write_text(str(os.getpid()))
            time.sleep(0.05)

    def on_close(self, day):
        if self.power == 13 and day.history == 30:
            raise ValueError("unlucky")
        day.log("draw", day.rng.random())
        return self.invested * tilted(day.rng.random(len(day.symbols)), self.power)
"""
GRID = {"power": [0, 1, 2, 3, 13, "much"], "cost_bps": [0, 25], "universe": ["members", "all"]}
SPEC = "tilt.py:Tilt:file=invested.txt"


@pytest.fixture(scope="module")
def market():
    return load_market(synthetic(12, 130))


@pytest.fixture
def home(tmp_path, monkeypatch):
    """A user's folder: an agent, a module that it imports and a file that it reads."""
    folder = tmp_path / "home"
    folder.mkdir()
    (folder / "tilt.py").write_text(AGENT)
    (folder / "tilts.py").write_text("def tilted(scores, power):\n    return scores**power / (scores**power).sum()\n")
    (folder / "invested.txt").write_text("0.9")
    monkeypatch.chdir(folder)
    return folder


def query(db, text):
    with closing(sqlite3.connect(db)) as connection:
        return connection.execute(text).fetchall()


def rows(db):
    found = {view: sorted(query(db, f"SELECT * FROM {view}"), key=repr) for view in VIEWS}
    names = [name for (name,) in query(db, "SELECT name FROM pragma_table_info('runs')")]
    same = ", ".join(name for name in names if name not in ("id", "created_at"))
    return found | {"runs": query(db, f"SELECT {same} FROM runs ORDER BY run"), "shown": repr(load_sweep(db=db))}


def wait_for(condition):
    deadline = time.monotonic() + 90
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        ("0:0.3:0.1", [0, 0.1, 0.2, 0.3]),
        ("1:-1:-1, 5,10:11", [1, 0, -1, 5, 10, 11]),
        ("1e2:3e2:1e2", [100, 200, 300]),
        ("none,True,daily,007", [None, True, "daily", "007"]),
        ("equal,(ucb1:speed=0.1,band=0.2),g.py:f", ["equal", "(ucb1:speed=0.1,band=0.2)", "g.py:f"]),
        (np.arange(2.0), [0, 1]),
        (0.5, [0.5]),
    ],
)
def test_values_of_an_axis(given, shown):
    assert Axis.of("x", given).shown == shown


class Seeded(Agent):
    seed: int = 0

    def on_close(self, day):
        return np.full(len(day.symbols), (1 + self.seed + 10 * day.seed) / 1000)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"grid": {"pp": [1]}}, "did you mean p"),
        ({"grid": {"p": []}}, "from 1 to 100,000"),
        ({"grid": {"p": "0:1:1e-20"}}, "from 1 to 100,000"),
        ({"grid": {"p": "1:0"}}, "never lead"),
        ({"grid": {"p": "0:1:0"}}, "never lead"),
        ({"grid": {"p": "1,,2"}}, "empty value"),
        ({"grid": {"p": "1,1.0"}}, "more than once"),
        ({"grid": {"p": range(1000)}, "seeds": 1000}, "1,000,000 points"),
        ({"grid": {"seed": [1]}, "seeds": 2}, "seed twice"),
        ({"grid": {"cost-bps": [1]}, "cost_bps": 2}, "both set and swept"),
        ({"grid": {"seed": [1]}, "agents": Seeded}, "agent.seed or settings.seed"),
        ({"agents": ["dwp", "dwp"]}, "more than once"),
        ({}, "nothing to sweep"),
        ({"windows": ["2000-02-01"]}, "a start and an end"),
        ({"windows": ["2030-01-01:"]}, "no trading day"),
        ({"windows": [":"], "start": "2000-02-01"}, "either windows"),
        ({"seeds": 2, "jobs": 0}, "jobs must be"),
        ({"seeds": 2, "name": "a\nb"}, "printable"),
        ({"seeds": 2, "prior_trials": -1}, "prior trials"),
    ],
)
def test_a_bad_grid_is_refused_before_anything_is_written(market, tmp_path, arguments, message):
    with pytest.raises(NextopenError, match=message):
        sweep(market, **{"agents": "dwp"} | arguments, db=tmp_path / "s.db")
    assert not list(tmp_path.iterdir())


def test_each_point_is_the_run_that_replay_gives(market, home):
    result = sweep(market, [SPEC, "equal"], {"power": [1, 2], "stale_days": [2, 60]}, seeds=2, start="2000-02-01")
    assert result.total == len(result.points) == (2 + 1) * 2 * 2  # `equal` has no power
    for point in result.points:
        given = dict(point["parameters"])
        spec = f"{SPEC},power={given.pop('power')}" if given.pop("agent") == "Tilt" else "equal"
        alone = replay(market, spec, start="2000-02-01", name=point["run"], **given)
        for view in ("equity", "fills", "notices", "pnl"):
            text = f"SELECT * FROM {view} WHERE run = ? ORDER BY 2, 3, 4"
            assert result.sql(text, [point["run"]]).equals(alone.sql(text, [point["run"]]))


def test_a_parameter_and_a_setting_of_one_name(market):
    result = sweep(market, Seeded, {"agent.seed": [1, 2]}, seeds=[3], jobs=1)
    stored = result.sql("SELECT seed, json_extract(parameters, '$.seed') AS own FROM runs ORDER BY own")
    assert stored.to_numpy().tolist() == [[3, 1], [3, 2]]


class Derived(Agent):
    share: float = 0.1

    def __init__(self, share=0.1):
        super().__init__(share=share)
        self.weight = self.share

    def on_close(self, day):
        return {day.symbols[0]: self.weight}


def test_what_an_init_derives_follows_the_grid(market):
    result = sweep(market, Derived(), {"share": [0.2, 0.8]}, jobs=1)
    held = result.sql("SELECT avg(net_exposure) AS held FROM equity GROUP BY run ORDER BY run")["held"]
    assert list(held) == pytest.approx([0.2, 0.8], abs=0.05)


def test_rows_do_not_depend_on_processes_or_grouping(market, home, monkeypatch):
    serial = sweep(market, SPEC, GRID, db="serial.db", jobs=1)
    assert [point["status"] for point in serial.points] == ["finished"] * 16 + ["failed"] * 8
    messages = {point["parameters"]["power"]: point["message"] for point in serial.points}
    assert "unlucky" in messages[13] and "valid number" in messages["much"]
    assert serial.verdict.trials == 20  # those that never started were not tried
    sweep(market, SPEC, GRID, db="forked.db", jobs=3)
    monkeypatch.setattr(running, "can_fork", lambda: False)
    sweep(market, SPEC, GRID, db="fresh.db", jobs=2)
    assert rows("serial.db") == rows("forked.db") == rows("fresh.db")


class Fragile(Agent):
    number: int = 0
    marker: str = ""

    def on_close(self, day):
        once = self.number == 9 and not os.path.exists(self.marker)
        if once:
            Path(self.marker).touch()
        if once or self.number == 4:
            os.kill(os.getpid(), signal.SIGKILL)
        return {day.symbols[0]: 0.5}


def test_only_the_point_that_kills_workers_fails(market, tmp_path):
    result = sweep(market, Fragile(marker=str(tmp_path / "died")), {"number": range(14)}, jobs=2)
    [failed] = [point for point in result.points if point["status"] != "finished"]
    assert len(result.points) == 14 and (tmp_path / "died").exists()
    assert failed["parameters"] == {"number": 4} and "died" in failed["message"]


class GlobalDice(Agent):
    def on_start(self, day):
        day.log("draw", np.random.random())
        time.sleep(0.1)  # Long enough for every worker to get a task.

    def on_close(self, day):
        return None


def test_workers_do_not_share_numpys_global_generator(market):
    np.random.random()
    result = sweep(market, GlobalDice, seeds=6, jobs=3, end="2000-01-10")
    assert result.sql("SELECT DISTINCT value FROM signals").shape == (6, 1)


STUCK = """
import os, re, sys
from pathlib import Path
import nextopen

class Stuck(nextopen.Agent):
    def on_close(self, day):
        Path(f"{os.getpid()}.pid").touch()
        re.match("(a*)*b", "a" * 99)  # It never returns, and never lets another thread run.

if __name__ == "__main__":
    if sys.argv[1] == "fresh":
        sys.modules["jax"] = None
    nextopen.sweep(nextopen.synthetic(5, 20), Stuck, seeds=2, jobs=2)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
@pytest.mark.parametrize("workers", ["forked", "fresh"])
def test_workers_stuck_in_compiled_code_end_with_a_killed_sweep(home, workers):
    def is_running(pid):
        with suppress(FileNotFoundError, ProcessLookupError):
            return "\nState:\tZ" not in Path(f"/proc/{pid}/status").read_text()

    Path("stuck.py").write_text(STUCK)
    with subprocess.Popen([sys.executable, "stuck.py", workers], env=os.environ | {"TMPDIR": str(home)}) as sweeping:
        try:
            wait_for(lambda: len(list(home.glob("*.pid"))) == 2)
        finally:
            sweeping.kill()
    wait_for(lambda: not any(is_running(file.stem) for file in home.glob("*.pid")))


def stop_at(count):
    def progress(done, total):
        if done >= count:
            raise KeyboardInterrupt

    return progress


def test_a_stopped_sweep_resumes_and_a_finished_one_is_left_alone(market, home):
    grid, said = {"power": range(8)}, []
    with pytest.raises(KeyboardInterrupt):
        sweep(market, SPEC, grid, db="s.db", jobs=2, progress=stop_at(2))
    early = query("s.db", "SELECT id, run FROM runs")
    assert 2 <= len(early) < 8 and f"Only {len(early)} of 8" in load_sweep(db="s.db").remarks[0]
    sweep(market, SPEC, {"power": "0:7"}, db="s.db", jobs=1, say=said.append)
    assert said == [f"Resuming Tilt: {len(early)} of 8 points are stored."]
    assert set(early) < set(query("s.db", "SELECT id, run FROM runs"))
    delete_runs("Tilt/power=3", "s.db")
    sweep(market, SPEC, grid, db="s.db")
    sweep(market, SPEC, grid, db="s.db", progress=stop_at(0))
    sweep(market, SPEC, grid, db="whole.db", jobs=1)
    assert rows("s.db") == rows("whole.db")


@pytest.mark.parametrize("change", ["data", "grid", "settings", "dates", "tilt.py", "tilts.py", "invested.txt"])
def test_a_sweep_never_resumes_onto_a_change(market, home, change):
    arguments, said = {"data": market, "agents": SPEC, "grid": {"power": [0, 1]}, "db": "s.db", "jobs": 1}, []
    with pytest.raises(KeyboardInterrupt):
        sweep(**arguments, progress=stop_at(1))
    changes = {
        "data": {"data": synthetic(12, 130, seed=1)},
        "grid": {"grid": {"power": [0, 2]}},
        "settings": {"cost_bps": 1},
        "dates": {"end": "2000-05-01"},
    }
    if change not in changes:
        Path(change).write_text(Path(change).read_text() + "\n")
        importlib.reload(sys.modules["tilts"])
    assert len(sweep(**arguments | changes.get(change, {}), say=said.append).points) == 2
    assert (change if change in changes else "agent code") in said[0]
    assert query("s.db", "SELECT sweep FROM sweeps ORDER BY id") == [("Tilt",), ("Tilt#2",)]
    assert len(load_sweep("Tilt", "s.db").points) == 1


def test_rows_from_a_module_that_outlived_its_file_are_not_resumed(market, home):
    (home / "stale.py").write_text("from nextopen.agents import Equal\n\nclass Stale(Equal):\n    pass\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(home)
        module, said = importlib.import_module("stale"), []
        sweep(market, module.Stale, seeds=1, db="s.db", jobs=1)
        (home / "stale.py").write_text((home / "stale.py").read_text().replace("pass", "speed = 0.5"))
        assert sweep(market, module.Stale, seeds=1, db="s.db", jobs=1, say=said.append).name == "Stale#2"
        assert "has changed since Python imported it" in said[0]
        for _ in range(2):
            assert sweep(market, importlib.reload(module).Stale, seeds=1, db="s.db", jobs=1).name == "Stale#3"


def test_an_agent_without_a_file_runs_but_never_resumes(market, tmp_path):
    class Typed(Seeded):
        pass

    for name in ("Typed", "Typed#2"):
        result = sweep(market, Typed, {"agent.seed": [1, 2]}, db=tmp_path / "s.db")
        assert result.name == name and [point["rank"] for point in result.points] == [1, 2]


def test_a_file_that_changes_midway_stops_the_sweep(market, home):
    def progress(done, total):
        if done:
            Path("invested.txt").write_text("0.25")

    with pytest.raises(NextopenError, match=r"invested\.txt changed"):
        sweep(market, SPEC, {"power": range(4)}, db="s.db", jobs=1, progress=progress)
    assert query("s.db", "SELECT count(*) FROM runs") == [(1,)]


def test_a_second_copy_is_refused_and_a_killed_sweep_resumes(market, home):
    write_dataset(market.dataset, "data")
    command = [sys.executable, "-m", "nextopen", "sweep", "data", "--agent", SPEC, "--grid", "power=0:7", "--jobs", "2"]
    with subprocess.Popen(command, env=os.environ | {"WAIT_AT": "7"}) as first:
        try:
            wait_for(lambda: Path("waiting").exists() and query("nextopen.db", "SELECT * FROM runs"))
            with pytest.raises(NextopenError, match="running in another process"):
                sweep("data", SPEC, {"power": "0:7"}, db="nextopen.db")
        finally:
            first.kill()
    assert query("nextopen.db", "SELECT DISTINCT status FROM runs") == [("finished",)]
    sweep("data", SPEC, {"power": "0:7"}, db="nextopen.db")
    sweep("data", SPEC, {"power": "0:7"}, db="whole.db", jobs=1)
    assert rows("nextopen.db") == rows("whole.db")


def test_memory_does_not_hold_the_points_rows(market):
    objects = []

    def progress(done, total):
        if 0 < done <= 2 or done == total:
            gc.collect()
            objects.append(sys.getallocatedblocks())

    sweep(market, "dwp", {"p": np.linspace(0, 1, 100)}, keep="equity", jobs=2, progress=progress)
    assert objects[-1] - objects[0] < 20_000  # each point's equity rows are 2,000 objects


def test_the_heat_map_averages_over_the_other_axes(market):
    result = sweep(market, "dwp", {"cost_bps": [0, 50], "p": [0, 1, "x", 2], "speed": [0.1, 0.5, 1]}, jobs=1)
    heat, table = result.heat_map(), result.ranking
    assert (heat.x, heat.y, heat.averaged) == ("p", "speed", ["cost_bps"])
    assert heat.sharpe[1, 2] == pytest.approx(table[(table["p"] == 2) & (table["speed"] == 0.5)]["sharpe"].mean())
    assert np.isnan(heat.sharpe).tolist() == [[False, False, False, True]] * 3  # Numbers come first, in order.


def command(*arguments):
    return CliRunner().invoke(app, ["sweep", *arguments], catch_exceptions=False)


def test_flags_and_a_file_describe_the_same_sweep(market, home, monkeypatch):
    write_dataset(market.dataset, "data")
    Path("grid.toml").write_text(
        'data = "data"\nagent = "tilt.py:Tilt"\nseeds = 2\nwindows = [[2000-01-03, 2000-03-31], "2000-04-01:"]\n'
        '[grid]\npower = [0.0, 1.0]\n[settings]\nkeep = "equity"\n'
    )
    windows = ["--window", ":2000-03-31", "--window", "2000-04-03:"]
    printed = command(
        "data", "--agent", "tilt.py", "--grid", "power=0,1", "--seeds", "2", *windows, "--set=keep=equity"
    )
    assert printed.stdout.count("Deflated Sharpe ratio") == 2 and "best of 8 trials" in printed.stdout
    assert query("nextopen.db", "SELECT count(*) FROM fills") == [(0,)]
    monkeypatch.chdir(home.parent)
    again = command("home/grid.toml", "--db", "home/nextopen.db")
    assert "8 of 8 points are stored" in again.stderr and again.stdout == printed.stdout
    shown = command("--show", "Tilt", "--db", "home/nextopen.db", "--format", "json")
    assert [row["rank"] for row in json.loads(shown.stdout)] == [1, 2, 3, 4] * 2
    delete_sweep("Tilt", "home/nextopen.db")
    assert query("home/nextopen.db", "SELECT * FROM (SELECT 1 FROM sweeps UNION SELECT 1 FROM equity_rows)") == []


@pytest.mark.parametrize(("text", "message"), [("agents = 1", "no 'agents'"), ("seeds = 1.5", "seeds"), ("[", "toml")])
def test_a_bad_file_is_named(home, text, message):
    Path("grid.toml").write_text(text)
    with pytest.raises(NextopenError, match=message):
        command("grid.toml")


def test_names_stay_text_and_a_sweep_of_failures_is_an_error(market, home):
    write_dataset(market.dataset, "data")
    printed = command("data", "--agent", "dwp", "--grid", "p==1+1,\x1b[2J", "--name", "=<b>", "--format", "csv")
    first = next(csv.DictReader(io.StringIO(printed.stdout)))
    assert (first["p"], first["run"], first["sharpe"]) == ("'=1+1", "'=<b>/p==1+1", "")
    assert printed.exit_code == 1 and "\x1b" not in printed.stderr


WORKER = """
import asyncio, sys
from distributed import Worker

def hide(event, arguments):
    if event in ("open", "os.listdir", "os.scandir") and str(arguments[0]).startswith(sys.argv[2]):
        raise FileNotFoundError(arguments[0])

sys.addaudithook(hide)

async def main():
    async with Worker(sys.argv[1], nthreads=2, host="127.0.0.1", dashboard_address="127.0.0.1:0", dashboard=False,
                      local_directory=".", memory_limit=0) as worker:
        await worker.finished()

asyncio.run(main())
"""


@pytest.fixture
def cluster(tmp_path, home):
    """A scheduler, and a function that starts a worker that cannot read `home`. All listen on loopback alone."""
    distributed = pytest.importorskip("distributed")
    with ExitStack() as stack:
        quiet = {"dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}, "silence_logs": 50}
        scheduler = distributed.LocalCluster(n_workers=0, host="127.0.0.1", **quiet)
        address = stack.enter_context(scheduler).scheduler_address

        def start(name, **env):
            (tmp_path / name).mkdir()
            arguments = [sys.executable, "-c", WORKER, address, str(home)]
            worker = subprocess.Popen(arguments, cwd=tmp_path / name, env=os.environ | env, stderr=subprocess.DEVNULL)
            stack.enter_context(worker)
            stack.callback(worker.kill)
            return worker

        yield scheduler, start


def test_a_cluster_with_no_shared_disk_that_loses_a_worker_gives_the_same_rows(market, cluster, tmp_path, monkeypatch):
    scheduler, start = cluster
    address, doomed = scheduler.scheduler_address, start("doomed", WAIT_AT="13")
    write_dataset(market.dataset, "data")
    sweep("data", SPEC, GRID, db="serial.db", jobs=1)
    wait_for(lambda: scheduler.scheduler.workers)

    with ThreadPoolExecutor(1) as thread:
        sweeping = thread.submit(sweep, "data", SPEC, GRID, db="dask.db", scheduler=address)
        try:
            wait_for(lambda: sweeping.done() or (tmp_path / "doomed" / "waiting").exists())
            assert 0 < len(wait_for(lambda: query("dask.db", "SELECT * FROM runs"))) < 24
        finally:
            steady = start("steady")  # it joins late, and is sent the data all the same
            doomed.kill()
        sweeping.result()
    assert rows("dask.db") == rows("serial.db")
    assert len(list(tmp_path.glob("doomed/**/tilts.py"))) == 1  # sent once, for all the points that it ran
    assert not list(tmp_path.glob("steady/**/tilts.py")) and not scheduler.scheduler.worker_plugins.keys() - {"shuffle"}

    Path("tilts.py").write_text("def tilted(scores, power):\n    return 0 * scores\n")
    importlib.reload(sys.modules["tilts"])
    assert sweep("data", SPEC, {"power": [1]}, scheduler=address).sql("SELECT * FROM fills").empty  # not the old module
    with pytest.raises(NextopenError, match="another process"):
        sweep("data", type("Typed", (Seeded,), {"__qualname__": "<typed>"}), seeds=2, scheduler=address)

    steady.kill()
    monkeypatch.setattr("nextopen.sweeps.cluster.SECONDS_WITHOUT_WORKERS", 0)
    wait_for(lambda: not scheduler.scheduler.workers)
    with pytest.raises(NextopenError, match="no worker"):
        sweep("data", "equal", seeds=2, scheduler=address)


def test_a_point_with_a_refused_setting_can_still_be_shown(tmp_path):
    results = sweep(synthetic(4, 20), "equal", {"borrow_fee": "-1,0"}, jobs=1).results()
    assert results.summary["status"].tolist() == ["finished", "failed"]
    assert "greater than or equal to 0" in results.report(tmp_path / "page.html").read_text("utf-8")


def test_imports_on_another_thread_fail_no_point(market, home):
    """A collection can begin inside any step that makes objects, and lets other threads run."""
    names = (f"imported_meanwhile_{number}" for number in itertools.count())
    added = []

    def import_one(phase, details):
        added.append(next(names))
        sys.modules[added[-1]] = sys

    thresholds = gc.get_threshold()
    gc.callbacks.append(import_one)
    gc.set_threshold(200)
    try:
        results = sweep(market, SPEC, {"power": [0, 1, 2]}, jobs=1).results()
    finally:
        gc.set_threshold(*thresholds)
        gc.callbacks.remove(import_one)
        for name in added:
            del sys.modules[name]
    assert added and results.summary["status"].tolist() == ["finished"] * 3
