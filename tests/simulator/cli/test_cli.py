"""The command line as a user meets it."""

import csv
import io
import json
import subprocess
import sys

import pytest

import nextopen
from nextopen.agents.config.loading import BUILT_IN
from nextopen.cli import LazyGroup
from nextopen.cli.demo import RUNS


@pytest.fixture
def run(tmp_path):
    def run(*arguments, **options):
        command = [sys.executable, "-m", "nextopen", *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, **options)

    return run


def test_replay_then_ask_list_show_and_delete(run, tmp_path):
    options = [
        "--start",
        "2005-01-03",
        "--cash",
        "5000",
        "--cost-bps",
        "20",
        "--set",
        "whole-shares=true",
        "--name",
        "x",
    ]
    done = run("replay", "synthetic", "--agent", "equal", "--agent", "dwp:p=-0.5", *options)
    expected = nextopen.replay("synthetic", "equal", start="2005-01-03", cash=5000, cost_bps=20, whole_shares=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert f"{expected.summary['final_equity']['equal']:,.2f}" in done.stdout
    assert "synthetic" in done.stdout and "synthetic" in run("runs").stdout

    query = "select run, count(*) as n from fills where run = 'x/equal'"
    assert json.loads(run("sql", query, "--format", "json").stdout) == [{"run": "x/equal", "n": len(expected.fills)}]
    assert run("sql", "-", "--format", "csv", input=query).stdout == f"run,n\nx/equal,{len(expected.fills)}\n"
    assert '"whole_shares":true' in run("runs", "show", "x/equal").stdout
    assert run("runs", "delete", "x/equal").returncode == 0
    assert nextopen.load(db=tmp_path / "nextopen.db").names == ["x/dwp:p=-0.5"]


def test_names_stay_text_in_spreadsheets_and_terminals(run, tmp_path):
    name = '=cmd|"<b>[red]",x'
    nextopen.replay(nextopen.synthetic(5, 9), "equal", name=name, db=tmp_path / "nextopen.db")
    query = "select run, -1.5, char(27) || '[2J' from runs"
    assert list(csv.reader(io.StringIO(run("sql", query, "--format", "csv").stdout)))[1][:2] == ["'" + name, "-1.5"]
    shown = run("sql", query).stdout
    assert name in shown and "\x1b" not in shown


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["replay", "nowhere", "--agent", "equal"], "nowhere"),
        (["replay", "--agent", "eqal"], "did you mean equal"),
        (["replay", "--agent", "equal", "--set", "slippage"], "KEY=VALUE"),
        (["replay", "--agent", "equal", "--db", "no/such/folder/x.db"], "cannot be opened"),
        (["replay", "nowhere", "--agent", "equal", "--read", "hindsight=1"], "hindsight"),
        (["sql", "select 1"], "no database at"),
        (["runs", "delete", "x"], "no database at"),
    ],
)
def test_expected_failures_give_one_message(run, arguments, message, tmp_path):
    done = run(*arguments)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
    assert message in done.stderr
    assert not list(tmp_path.iterdir())


def test_a_failed_agent_fails_the_command_but_the_others_are_shown(run, tmp_path):
    (tmp_path / "agents.py").write_text(
        "from nextopen import Agent\nclass Percent(Agent):\n"
        "    def on_close(self, day):\n        return {day.symbols[0]: 100}\n"
    )
    done = run("replay", "--agent", "agents.py:Percent", "--agent", "equal", "--start", "2005-01-03")
    assert (done.returncode, "finished" in done.stdout) == (1, True)
    assert done.stderr.startswith("Error: Percent failed on 2005-01-03: net exposure is 100")


@pytest.mark.parametrize(
    ("arguments", "unwanted"),
    [
        (["--help"], "numpy rich sqlalchemy"),
        (["sql", "select 1"], "numpy rich sqlalchemy"),
        (["runs"], "numpy rich sqlalchemy"),
        (["replay", "data", "--agent", "equal"], "pandas matplotlib scipy.stats exchange_calendars"),
    ],
)
def test_a_command_imports_only_what_it_needs(tmp_path, arguments, unwanted):
    data = nextopen.write_dataset(nextopen.synthetic(5, 9, events=False), tmp_path / "data")
    nextopen.replay(data, "equal", db=tmp_path / "nextopen.db")
    command = [sys.executable, "-X", "importtime", "-m", "nextopen", *arguments]
    log = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, check=True).stderr
    assert not {line.rpartition("|")[2].strip() for line in log.splitlines()} & set(unwanted.split())


@pytest.mark.parametrize("command", LazyGroup.summaries)
def test_every_command_has_help(run, command):
    assert f"Usage: nextopen {command}" in run(command, "--help").stdout


def test_every_public_name_loads():
    assert all(getattr(nextopen, name).__doc__ for name in nextopen.__all__)


def test_the_demo_runs_every_agent_and_writes_its_report(run, tmp_path):
    assert {spec.partition(":")[0] for spec in RUNS} == set(BUILT_IN) - {"weights"}
    done = run("demo", "--db", "demo.db")
    assert done.returncode == 0, done.stderr
    assert set(nextopen.sql("SELECT DISTINCT run FROM fills", db=tmp_path / "demo.db")["run"]) == set(RUNS)
    assert "Costs take most" in done.stdout
    assert "synthetic" in (tmp_path / "demo.html").read_text(encoding="utf-8")
