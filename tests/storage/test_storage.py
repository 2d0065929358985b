"""The database under kills, rivals, full disks and hostile queries."""

import os
import resource
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing

import pytest
from markets import table

import nextopen
from nextopen.storage import format

SLOW_AGENT = """
import time
from nextopen import Agent

class Slow(Agent):
    def on_close(self, day):
        time.sleep(0.01)
        return {symbol: 1 / len(day.symbols) for symbol in day.symbols}
"""


def command(*arguments, **options):
    # A shell starts its background jobs with SIGINT ignored, and their children inherit that.
    start = "import signal, nextopen.cli as cli; signal.signal(signal.SIGINT, signal.default_int_handler); cli.main()"
    return subprocess.Popen([sys.executable, "-c", start, *map(str, arguments)], text=True, **options)


@pytest.fixture
def db(tmp_path):
    nextopen.replay(nextopen.synthetic(10, 60), "equal", db=tmp_path / "runs.db")
    return tmp_path / "runs.db"


def statuses(db):
    return dict(nextopen.sql("SELECT run, status FROM runs", db=db).to_numpy())


def wait_for_rows(db, run):
    deadline = time.monotonic() + 60
    while nextopen.sql("SELECT 1 FROM equity WHERE run = ?", [run], db).empty:
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_repeating_a_command_adds_a_run_and_deleting_one_leaves_no_row(db):
    first = table(db, "fills", "equal")
    assert nextopen.replay(nextopen.synthetic(10, 60), ["equal", "equal"], db=db).names == ["equal#2", "equal#3"]
    with pytest.raises(nextopen.StorageError, match="no run 'nope'"):
        nextopen.delete_runs(["equal", "nope"], db)
    nextopen.delete_runs(["equal", "equal#3"], db)
    assert table(db, "fills", "equal#2").equals(first)
    with_runs = "SELECT t.name FROM sqlite_master t, pragma_table_info(t.name) c WHERE c.name = 'run_id'"
    for name in nextopen.sql(with_runs, db=db)["name"]:
        assert nextopen.sql(f"SELECT 1 FROM {name} WHERE run_id != 2", db=db).empty


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")  # Datasette has sqlite3 print them.
def test_median_and_stddev(db):
    prices = nextopen.sql("SELECT symbol, price FROM fills", db=db).groupby("symbol")["price"]
    query = "SELECT symbol, median(price) AS median, stddev(price) AS std FROM fills GROUP BY symbol"
    found = nextopen.sql(query, db=db).set_index("symbol")
    assert found.to_numpy(float) == pytest.approx(prices.agg(["median", "std"]).to_numpy(), nan_ok=True)
    few = "SELECT median(column1), stddev(column1), stddev(nullif(column1, 1)) FROM (VALUES (4), (NULL), (1))"
    assert nextopen.sql(few, db=db).iloc[0].tolist() == [2.5, pytest.approx(4.5**0.5), None]
    with pytest.raises(nextopen.StorageError, match="not text"):
        nextopen.sql("SELECT median(symbol) FROM fills", db=db)


def test_the_contracts_views_open_in_plain_sqlite(db):
    contract = {
        "runs": "run agent mode status parameters settings seed fingerprint version",
        "equity": "run date equity cash receivable fees turnover net_exposure gross_exposure benchmark",
        "fills": "run date symbol quantity price fee reason asset",
        "cash_flows": "run date symbol kind amount asset",
        "share_flows": "run date symbol kind quantity asset",
        "positions": "run date symbol quantity price value asset",
        "symbols": "asset symbol start end",
        "targets": "run date symbol weight asset decided_at late",
        "pnl": "run symbol pnl asset",
        "notices": "run date symbol kind detail asset",
        "signals": "run date symbol name value asset",
    }
    with closing(sqlite3.connect(db)) as connection:
        for view, columns in contract.items():
            assert set(columns.split()) <= {c[0] for c in connection.execute(f"SELECT * FROM {view}").description}


@pytest.mark.parametrize(
    ("where", "key"), [("date = '2000-01-05'", "day=?"), ("symbol = 'AAA'", "day=? AND listing=?")]
)
def test_one_day_or_symbol_is_looked_up_by_key(db, where, key):
    plan = nextopen.sql(f"EXPLAIN QUERY PLAN SELECT * FROM fills WHERE run = 'equal' AND {where}", db=db)["detail"]
    assert any(f"PRIMARY KEY (run_id=? AND {key})" in step for step in plan)


@pytest.mark.parametrize(
    "query",
    [
        "DELETE FROM runs",
        "DELETE FROM fills",
        "DROP VIEW fills",
        "CREATE TEMP TABLE t (x)",
        "WITH t AS (SELECT 1) UPDATE runs SET status = 'x'",
        "ATTACH '{folder}/other.db' AS other",
        "VACUUM INTO '{folder}/copy.db'",
        "PRAGMA query_only = 0",
        "PRAGMA journal_mode = DELETE",
        "SELECT 1; DELETE FROM runs",
    ],
)
@pytest.mark.parametrize("in_memory", [False, True])
def test_sql_is_read_only(db, query, in_memory):
    before = db.read_bytes()
    results = nextopen.replay(nextopen.synthetic(10, 60), "equal") if in_memory else nextopen.load(db=db)
    with pytest.raises(nextopen.StorageError):
        results.sql(query.format(folder=db.parent))
    assert db.read_bytes() == before
    assert [path.name for path in db.parent.glob("*.db")] == ["runs.db"]
    assert results.sql("SELECT status FROM runs")["status"].tolist() == ["finished"]


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_a_killed_replay_harms_nothing_and_never_shows_as_finished(db, how):
    (db.parent / "slow.py").write_text(SLOW_AGENT)
    earlier = table(db, "fills", "equal")
    process = command("replay", "--agent", db.parent / "slow.py:Slow", "--db", db, stderr=subprocess.PIPE)
    wait_for_rows(db, "Slow")  # a reader, while it writes
    nextopen.replay(nextopen.synthetic(10, 60), "hold", db=db)  # and a second writer
    assert statuses(db) == {"equal": "finished", "Slow": "running", "hold": "finished"}
    with pytest.raises(nextopen.StorageError, match="still running"):
        nextopen.delete_runs("Slow", db)
    process.send_signal(how)
    assert "Traceback" not in process.communicate()[1]
    assert process.returncode != 0
    assert "interrupted" in command("runs", "--db", db, stdout=subprocess.PIPE).communicate()[0]
    assert statuses(db)["Slow"] == "interrupted"
    assert table(db, "fills", "equal").equals(earlier)
    killed = nextopen.load("Slow", db)
    assert killed.pnl["pnl"].sum() == pytest.approx(killed.wealth["Slow"].iloc[-1] - 1e6)


def test_writers_that_start_together_on_a_new_file_take_turns(tmp_path):
    db = tmp_path / "new.db"
    processes = [command("replay", "--agent", "equal", "--db", db, stdout=subprocess.DEVNULL) for _ in range(3)]
    assert [process.wait() for process in processes] == [0, 0, 0]
    totals = nextopen.sql("SELECT run, count(*) AS n, sum(fee) AS fees FROM fills GROUP BY run", db=db)
    assert (len(totals), totals["n"].nunique(), totals["fees"].nunique()) == (3, 1, 1)


def test_a_full_disk_gives_a_message_and_loses_nothing(db):
    earlier, limit = table(db, "fills", "equal"), db.stat().st_size + 200_000
    process = command(
        "replay", "--agent", "equal", "--db", db, stderr=subprocess.PIPE,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit)),
    )  # fmt: skip
    message = process.communicate()[1]
    assert (process.returncode, "disk" in message, "Traceback" in message) == (1, True, False)
    assert table(db, "fills", "equal").equals(earlier)
    assert statuses(db).get("equal#2") != "finished"
    assert nextopen.sql("PRAGMA integrity_check", db=db).iloc[0, 0] == "ok"


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("PRAGMA user_version = 99", "newer Nextopen"),
        ("PRAGMA application_id = 0", "another program's"),
        (None, "not a database"),
    ],
)
def test_a_file_that_is_not_ours_to_touch_is_left_as_it_was(db, sql, message):
    if sql:
        with closing(sqlite3.connect(db)) as connection:
            connection.execute(sql)
    else:
        db.write_text("date,symbol\n" * 50)
    before = db.read_bytes()
    for use in (lambda: nextopen.replay(nextopen.synthetic(10, 60), "equal", db=db), lambda: nextopen.load(db=db)):
        with pytest.raises(nextopen.StorageError, match=message):
            use()
    assert db.read_bytes() == before


def test_a_database_that_another_program_has_locked(db, monkeypatch):
    monkeypatch.setattr(format, "WAIT_SECONDS", 0.1)
    with closing(sqlite3.connect(db)) as rival:
        rival.execute("BEGIN IMMEDIATE")
        with pytest.raises(nextopen.StorageError, match="locked by another program"):
            nextopen.replay(nextopen.synthetic(10, 60), "equal", db=db)
        assert statuses(db) == {"equal": "finished"}


def test_a_read_only_database_can_be_read_and_refuses_a_run(db, monkeypatch):
    db.chmod(0o444)
    if os.geteuid() == 0:  # whom permissions do not bind
        monkeypatch.setattr(os, "access", lambda path, mode: False)
    with pytest.raises(nextopen.StorageError, match="read-only"):
        nextopen.replay(nextopen.synthetic(10, 60), "equal", db=db)
    assert statuses(db) == {"equal": "finished"}


def test_reading_never_creates_a_database(tmp_path):
    with pytest.raises(nextopen.StorageError, match="no database at"):
        nextopen.sql("SELECT 1", db=tmp_path / "typo.db")
    assert not list(tmp_path.iterdir())


def test_a_sqlite_that_takes_few_variables(tmp_path, monkeypatch):
    def connect(*arguments, **options):
        connection = plain_connect(*arguments, **options)
        connection.setlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER, 999)  # As before version 3.32.
        return connection

    plain_connect, data = sqlite3.connect, nextopen.synthetic(400, 80)
    monkeypatch.setattr(sqlite3, "connect", connect)
    assert len(nextopen.replay(data, "equal", db=tmp_path / "runs.db").fills) == len(
        nextopen.replay(data, "equal").fills
    )
