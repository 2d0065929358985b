"""A run records what made it, so that it can be compared with another and repeated."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from markets import cut
from own_broker import FlatFeeBroker
from typer.testing import CliRunner

import nextopen
from nextopen import NextopenError, paper
from nextopen.cli import app

AGENT = """
from pathlib import Path
import scipy
from nextopen import Agent
from sizes import SIZE

Path("loaded").touch()


class Mine(Agent):
    first: int = 0

    def on_close(self, day):
        return {day.symbols[self.first]: SIZE if day.history >= 10 else 0.5}
"""
DATA = nextopen.synthetic(4, 30, events=False)
DATES = np.unique(DATA.bars.date).astype(str)


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    (folder := tmp_path / "project").mkdir()
    monkeypatch.chdir(folder)
    nextopen.write_dataset(DATA, "data")
    Path("mine.py").write_text(AGENT)
    Path("sizes.py").write_text("SIZE = 0.5\n")
    nextopen.replay("data", "mine.py", name="old", db="nextopen.db")


def command(*arguments):
    return CliRunner().invoke(app, ["runs", *arguments], catch_exceptions=False)


def edit():
    Path("mine.py").write_text(AGENT.replace("SIZE if", "SIZE / 2 if"))


def test_a_run_records_its_source_its_data_and_its_libraries():
    sources = nextopen.sql("SELECT path, text FROM sources WHERE run = 'old'")
    assert dict(sources.to_numpy()) == {
        str(Path(name).absolute()): Path(name).read_text() for name in ("mine.py", "sizes.py")
    }
    [made] = nextopen.sql("SELECT * FROM provenance").itertuples()
    assert json.loads(made.paths) == [str(Path("data").absolute())]
    assert json.loads(made.libraries)["numpy"] == np.__version__
    nextopen.delete_runs("old")
    assert nextopen.sql("SELECT * FROM source_rows").empty


def test_diff_shows_the_edit_and_the_day_on_which_the_books_part():
    edit()
    nextopen.replay("data", "mine.py", name="new", db="nextopen.db")
    found = nextopen.diff_runs("old", "new")
    assert [(one.kind, one.name) for one in found.differences] == [("file", "mine.py")]
    assert found.parted_on == DATES[11] and not found.same  # Decided on day 10, and filled the next morning.
    printed = command("diff", "old", "new").stdout
    assert "+        return {day.symbols[self.first]: SIZE / 2 if" in printed and "Shares traded that day" in printed


def test_diff_names_parameters_settings_and_data():
    other = nextopen.write_dataset(nextopen.synthetic(4, 30, seed=1, events=False), "other")
    nextopen.replay(other, "mine.py:Mine:first=1", name="new", cost_bps=5, db="nextopen.db")
    found = {(one.kind, one.name): one[2:] for one in nextopen.diff_runs("old", "new").differences}
    assert (found["parameter", "first"], found["setting", "cost_bps"]) == (("0", "1"), ("10.0", "5.0"))
    assert {("data", "paths"), ("data", "fingerprint")} < found.keys()


def test_a_rerun_comes_out_the_same_and_stores_nothing_also_after_the_project_moves(monkeypatch):
    monkeypatch.chdir(Path.cwd().rename(Path.cwd().with_name("moved")))
    done = command("rerun", "old")
    assert done.exit_code == 0 and "came out the same" in done.stdout and "to the last bit" in done.stdout
    assert nextopen.load().names == ["old"]


def test_a_rerun_says_that_the_code_has_changed_and_the_stored_code_gives_the_old_result():
    edit()
    done = command("rerun", "old")
    assert done.exit_code == 1 and "The code has changed" in done.stdout and f"part on {DATES[11]}" in done.stdout
    assert command("rerun", "old", "--write-source", "then").exit_code == 0
    assert Path("then/mine.py").read_text() == AGENT
    assert nextopen.rerun("old", code="then").same
    with pytest.raises(NextopenError, match="exists, with other content"):
        nextopen.write_source("old", ".")


def test_stored_source_is_never_run_and_never_written_outside_its_folder():
    Path("mine.py").unlink(), Path("loaded").unlink()
    with pytest.raises(NextopenError, match=r"mine\.py is gone.*--write-source"):
        nextopen.rerun("old")
    nextopen.diff_runs("old", "old"), nextopen.write_source("old", "then"), nextopen.report()
    assert not Path("loaded").exists()
    with closing(sqlite3.connect("nextopen.db")) as connection, connection:
        connection.execute("UPDATE provenance_rows SET files = replace(files, 'sizes.py', '../up.py')")
    with pytest.raises(NextopenError, match="would lie outside"):
        nextopen.write_source("old", "again")
    assert not Path("again").exists() and not Path("up.py").exists()


def test_changed_data_is_named():
    nextopen.write_dataset(nextopen.synthetic(4, 30, seed=1, events=False), "data")
    found = nextopen.rerun("old")
    assert not found.same and [(one.kind, one.name) for one in found.differences] == [("data", "fingerprint")]


def test_every_kind_of_run_can_be_repeated():
    db, loaded = "nextopen.db", nextopen.load_market("data", universe="all")
    nextopen.replay(loaded, "thompson:agents=equal+hold", name="meta", seed=3, start=DATES[4], keep="equity").save()
    nextopen.replay("data", "equal", name="broker", broker=FlatFeeBroker, db=db)
    nextopen.sweep("data", "mine.py", {"first": [0, 1]}, db=db, jobs=1)
    paper.start("live", "data", "mine.py", start=DATES[20])
    paper.run()
    assert [run for run in ("meta", "broker", "Mine/first=1", "live") if not nextopen.rerun(run).same] == []


def test_a_paper_account_records_each_change_of_its_code():
    nextopen.write_dataset(cut(DATA, DATES[15]), "feed")
    paper.start("live", "feed", "mine.py", start=DATES[12])
    paper.run()
    edit()
    nextopen.write_dataset(DATA, "feed")
    paper.run()
    history = nextopen.sql("SELECT since, text FROM sources WHERE run = 'live' AND path LIKE '%mine.py' ORDER BY since")
    assert history.to_numpy().tolist() == [[DATES[12], AGENT], [DATES[16], Path("mine.py").read_text()]]


class Costly(nextopen.Agent):
    built = 0

    def __init__(self, share=0.5):
        Costly.built += 1
        self.share = share

    def on_close(self, day):
        return {day.symbols[0]: self.share}


def test_recording_an_agent_does_not_build_it_again():
    agents, before = {"plain": Costly(), "given": Costly(0.2)}, Costly.built
    nextopen.replay("data", agents, db="nextopen.db")
    assert Costly.built == before
    assert nextopen.rerun("plain").same
    with pytest.raises(NextopenError, match="its share is not a parameter"):
        nextopen.rerun("given")


def test_what_cannot_be_repeated_says_why():
    class Local(nextopen.Agent):
        def on_close(self, day):
            return None

    nextopen.replay("data", Local, db="nextopen.db")
    nextopen.replay(DATA, "equal", db="nextopen.db")
    shutil.copy(Path(__file__).parents[1] / "fixtures" / "v1" / "runs.db", "v1.db")
    for run, db, cause in [
        ("Local", "nextopen.db", "top of a .py file"),
        ("equal", "nextopen.db", "--data"),
        ("meta", "v1.db", "0.1"),
    ]:
        with pytest.raises(NextopenError, match=cause):
            nextopen.rerun(run, db)
    assert "class Local" in "".join(nextopen.sql("SELECT text FROM sources WHERE run = 'Local'")["text"])
    assert nextopen.rerun("equal", data="data").same
    assert "from Nextopen 0.1" in repr(nextopen.diff_runs("meta", "fitted", "v1.db"))


def test_a_setting_that_an_older_run_lacks_differs_only_if_it_is_not_the_default():
    shutil.copytree(Path(__file__).parents[1] / "fixtures" / "v1", ".", dirs_exist_ok=True)
    nextopen.replay("dataset", "equal", name="new", start="2000-04-03", min_fee=2, db="runs.db")
    found = nextopen.diff_runs("fitted", "new", "runs.db").differences
    settings = {name: (one, other) for kind, name, one, other in found if kind == "setting"}
    assert settings.keys() == {"min_fee", "closes_only_fill"} and settings["min_fee"] == ("0.0", "2.0")
    page = nextopen.report(["fitted", "new"], "runs.db").read_text("utf-8")
    assert "the runs differ in Nextopen, min_fee, closes_only_fill<" in page


def test_stored_source_is_written_in_the_encoding_that_it_declares():
    source = "# coding: latin-1\ndef euros(day):\n    return {day.symbols[0]: len('\xe9') / 2}\n".encode("latin-1")
    Path("latin.py").write_bytes(source)
    nextopen.replay(DATA, "latin.py:euros", name="latin", db="nextopen.db")
    assert [file.read_bytes() for file in nextopen.write_source("latin", "then")] == [source]
