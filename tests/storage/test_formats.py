"""What users stored with any release opens whole. The fixtures are never regenerated."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import nextopen
from nextopen import paper

RELEASED = sorted((Path(__file__).parents[1] / "fixtures").glob("v*"))


@pytest.fixture(params=RELEASED, ids=lambda folder: folder.name, autouse=True)
def stored(request, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(request.param, tmp_path / "copy"))


def test_every_row_of_the_database_is_there():
    for view, count in json.loads(Path("rows.json").read_text()).items():
        assert len(nextopen.sql(f"SELECT * FROM {view}", db="runs.db")) == count
    assert len(nextopen.load_sweep("grid", "runs.db").points) == 2
    assert "paper learned" in nextopen.report(["meta", "paper learned"], "runs.db").read_text("utf-8")


def test_the_dataset_and_the_fit_give_the_stored_run_again():
    again = nextopen.replay("dataset", "gp:file=fit.json", start="2000-04-03", db="runs.db")
    np.testing.assert_allclose(again.wealth, nextopen.load("fitted", "runs.db").wealth, rtol=1e-9)


def test_paper_accounts_go_on():
    assert [job.outcome for job in paper.run(db="runs.db")] == ["booked", "booked"]
    results = nextopen.load(["paper meta", "meta"], "runs.db")
    np.testing.assert_allclose(results.wealth["paper meta"], results.wealth["meta"], rtol=1e-9)
    assert not results.notices["kind"].isin(["restated", "late action"]).any()
