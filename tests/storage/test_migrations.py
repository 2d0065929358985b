"""A database of format 1 is read without being written, and migrated whole or not at all."""

import datetime
import resource
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from markets import table, take

import nextopen
from nextopen import paper
from nextopen.storage.database import Database
from nextopen.support.usercode import load_file

FIXTURES = Path(__file__).parents[1] / "fixtures" / "v1"
META = "thompson:agents=equal+hold+(ucb1:window=20,long_only=true,speed=0.1),after_costs=true,band=0.01,speed=0.5"


@pytest.fixture(autouse=True)
def copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FIXTURES, tmp_path / "copy"))


def plain(db, query):
    with closing(sqlite3.connect(db)) as connection:
        return connection.execute(query).fetchall()


def public_rows(db):
    """As plain SQLite shows them."""
    with closing(sqlite3.connect(db)) as connection:
        views = [name for (name,) in connection.execute("SELECT name FROM sqlite_master WHERE type = 'view'")]
        return {view: pd.read_sql(f"SELECT * FROM {view}", connection) for view in [*views, "runs"]}


def assert_has_rows(db, expected):
    for view, rows in expected.items():
        found = nextopen.sql(f"SELECT * FROM {view}", db=db)[list(rows.columns)]
        assert sorted(map(repr, found.to_numpy().tolist())) == sorted(map(repr, rows.to_numpy().tolist())), view


def test_a_migrated_database_has_the_tables_of_a_new_one():
    def layout(db):
        Database(db).close()
        columns = """SELECT t.name, c.cid, c.name, c.type, c.dflt_value, c.pk
                     FROM sqlite_master t, pragma_table_info(t.name) c WHERE t.name != 'sqlite_stat4' ORDER BY 1, 2"""
        indexes = "SELECT name, tbl_name FROM sqlite_master WHERE type = 'index' ORDER BY 1"
        others = "SELECT * FROM sqlite_stat1 ORDER BY 1, 2", "PRAGMA user_version"
        return [plain(db, query) for query in (columns, indexes, *others)]

    assert layout("runs.db") == layout("new.db")


@pytest.mark.parametrize("db", ["runs.db", "accounts/runs.db"])
def test_every_row_is_read_before_the_migration_and_after_it(db):
    expected, content = public_rows(db), Path(db).read_bytes()
    assert_has_rows(db, expected)
    results = nextopen.load(db=db)
    assert results.equity["as_booked"].equals(results.equity["equity"]) and len(results.targets)
    assert len(paper.status(db=db)) and len(paper.orders(db=db))
    assert nextopen.sql("SELECT * FROM corrections", db=db).empty
    assert Path(db).read_bytes() == content
    Database(db).close()
    assert plain(db, "PRAGMA user_version") == [(2,)]
    assert_has_rows(db, expected)


def test_a_view_of_the_users_own_is_kept():
    plain("runs.db", "CREATE VIEW mine AS SELECT count(*) AS fills FROM fills")
    before = nextopen.sql("SELECT * FROM mine", db="runs.db")
    Database("runs.db").close()
    assert nextopen.sql("SELECT * FROM mine", db="runs.db").equals(before)


@pytest.mark.parametrize("trouble", ["killed", "disk full"])
def test_a_migration_that_cannot_finish_leaves_the_old_file_whole(trouble):
    expected = public_rows("runs.db")
    code = "import os; from nextopen.storage import database, upgrading\n"
    code += "upgrading.create_views = lambda _: os._exit(9)\n" * (trouble == "killed") + "database.Database('runs.db')"
    limit = 100_000 if trouble == "disk full" else resource.RLIM_INFINITY
    done = subprocess.run(
        [sys.executable, "-B", "-c", code],
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit)),
    )
    assert done.returncode == 9 if trouble == "killed" else "disk" in done.stderr
    assert plain("runs.db", "SELECT * FROM pragma_user_version, pragma_integrity_check") == [(1, "ok")]
    assert all(rows.equals(expected[view]) for view, rows in public_rows("runs.db").items())


def replay_of_the_accounts(data="../dataset"):
    module = load_file(Path("stateful.py"))
    since, notes = datetime.date(2000, 1, 5), Path("stateful.py")
    stateful = module.Stateful(memory=0.8, since=since, sizes=(4, 6), notes=notes, shape=module.tilt)
    agents = {"stateful": stateful, "meta": META, "fitted": "gp:file=../fit.json", "unreadable": module.Unreadable}
    return nextopen.replay(data, agents, start="2000-04-03")


def test_accounts_go_on_as_a_replay_would(monkeypatch):
    monkeypatch.chdir("accounts")
    before = public_rows("runs.db")
    assert [(job.outcome, job.detail) for job in paper.run(db="runs.db")] == [("booked", "")] * 4
    ours, replayed = nextopen.load(db="runs.db"), replay_of_the_accounts()
    for view in ("equity", "fills", "cash_flows", "share_flows", "positions"):
        rows, key = [getattr(results, view) for results in (ours, replayed)], ["run", "date"]
        rows = [frame.sort_values([*key, *frame.columns.difference(key)], ignore_index=True) for frame in rows]
        pd.testing.assert_frame_equal(*rows, rtol=1e-9, check_like=True)
        kept = before[view].query("date <= '2000-04-30'") if view == "positions" else before[view]
        assert len(kept.merge(nextopen.sql(f"SELECT * FROM {view}", db="runs.db"))) == len(kept)
    for name in ours.names:
        assert table("runs.db", "pnl", name)["pnl"].sum() == pytest.approx(ours.wealth[name].iloc[-1] - 1e6)
    assert len(ours.symbols) == len(replayed.symbols)


def test_days_that_the_release_booked_can_be_corrected(monkeypatch):
    monkeypatch.chdir("accounts")
    data = nextopen.read_dataset("../dataset")
    opens = np.where(data.bars.date == np.datetime64("2000-04-04"), 1.01, 1) * data.bars.open
    nextopen.write_dataset(replace(data, bars=replace(data.bars, open=opens)), "../dataset")
    [job] = paper.run("fitted", db="runs.db")
    assert "after an upgrade" in job.correction.cause
    np.testing.assert_allclose(
        nextopen.load("fitted", "runs.db").wealth["fitted"], replay_of_the_accounts().wealth["fitted"], 1e-9
    )


def test_an_account_goes_on_from_its_saved_state_if_the_feed_has_lost_its_past(monkeypatch):
    monkeypatch.chdir("accounts")
    data, before = nextopen.read_dataset("../dataset"), table("runs.db", "equity", "fitted")
    lost = paper.status("fitted", "runs.db")["holdings"]["fitted"].popitem()[0]
    recent = (data.bars.date >= np.datetime64("2000-04-28")) & (np.array(data.bars.symbol.tolist()) != lost)
    nextopen.write_dataset(replace(data, bars=take(data.bars, recent), members=None), "../dataset")
    [job] = paper.run("fitted", until="2000-05-10", db="runs.db")
    assert (job.detail, job.outcome, job.days_booked) == ("", "booked", 5)
    assert table("runs.db", "equity", "fitted")[: len(before)].equals(before)
    assert lost in paper.status("fitted", "runs.db")["holdings"]["fitted"]
    results = nextopen.load("fitted", "runs.db")
    assert results.pnl["pnl"].sum() == pytest.approx(results.wealth["fitted"].iloc[-1] - 1e6)
    assert results.fills.groupby("symbol")["asset"].nunique().max() == 1
