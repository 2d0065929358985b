"""`paper edit` loses nothing that it was not asked to change, and says what it did change."""

import os
from pathlib import Path

import pytest
from paper_tools import open_account, publish, write_new_york

from nextopen import paper

MIRROR = """
from nextopen import Mirror, RealAccount


class Idle(Mirror):
    def account(self):
        return RealAccount(id="idle", equity=1000, positions={})

    def send(self, id, symbol, quantity):
        raise AssertionError("every decision here is too late to send")

    def look_up(self, id):
        return None
"""


@pytest.fixture(autouse=True)
def in_project(tmp_path, monkeypatch):
    (tmp_path / "old").mkdir()
    monkeypatch.chdir(tmp_path / "old")


def test_an_account_that_is_moved_and_then_edited_still_finds_its_mirror(tmp_path):
    publish({"A": [100]})
    open_account()
    Path("idle.py").write_text(MIRROR)
    assert not paper.mirror("a", "idle.py:Idle").problem
    os.chdir(tmp_path)
    os.chdir(Path("old").rename("new"))
    paper.edit("a", agent="hold")
    publish({"A": [100, 100]})
    [job] = paper.run()
    assert (job.outcome, job.mirror.problem) == ("booked", "")


def test_an_edit_says_that_the_old_reading_options_are_gone():
    write_new_york(("2024-03-14", 100))
    paper.start("a", "data", "hold", read={"prices": "adjusted"})
    [said] = paper.edit("a", data="data/bars.csv")
    assert said.endswith(f"data (read with prices=adjusted), and is now {Path('data/bars.csv').absolute()}")
