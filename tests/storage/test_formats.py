"""What users stored with any release opens whole. The fixtures are never regenerated."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import nextopen
from nextopen import paper

RELEASED = sorted((Path(__file__).parents[1] / "fixtures").glob("v*"))

FROM_FORMAT_2 = pytest.mark.parametrize("stored", RELEASED[1:], ids=lambda folder: folder.name, indirect=True)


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
    jobs = paper.run(db="runs.db")
    assert len(jobs) >= 2 and {(job.outcome, job.correction) for job in jobs} == {("booked", None)}
    results = nextopen.load(["paper meta", "meta"], "runs.db")
    np.testing.assert_allclose(results.wealth["paper meta"], results.wealth["meta"], rtol=1e-9)
    assert not results.notices["kind"].isin(["restated", "late action"]).any()


@FROM_FORMAT_2
def test_an_account_keeps_its_money_and_its_correction_and_can_be_corrected_again():
    def saver():
        return nextopen.load("paper saver", "runs.db")

    equity = saver().equity.set_index("date")
    assert equity.index[equity["as_booked"] != equity["equity"]].astype(str).tolist() == ["2000-04-12"]
    assert equity["deposit"].sum() == 2000 + 4 * 500
    assert paper.status("paper saver", "runs.db")["pending_deposits"].item() == [("2000-05-10", -1500)]

    right = nextopen.read_dataset("dataset")
    error = np.where(right.bars.date == np.datetime64("2000-04-20"), 0.99, 1.0)
    wrong = replace(right, bars=replace(right.bars, close=right.bars.close * error, low=right.bars.low * error))
    for data in (wrong, right):
        nextopen.write_dataset(data, "dataset")
        [job] = paper.run("paper saver", until="2000-05-01", db="runs.db")
        assert job.correction.date == "2000-04-20"
    np.testing.assert_allclose(saver().equity["equity"], equity["equity"], rtol=1e-9)

    paper.run("paper saver", db="runs.db")
    assert saver().equity.set_index("date")["deposit"]["2000-05-10"] == -1500
    assert nextopen.rerun("paper saver", "runs.db").parted_on is None


@FROM_FORMAT_2
def test_series_labels_and_recipes_are_still_understood():
    assert nextopen.rerun("fitted", "runs.db").parted_on is None
    stored, again = nextopen.load("meta", "runs.db"), nextopen.replay("dataset", "equal", start="2000-04-03")
    assert stored.attribution("sector")["pnl"].sum() == pytest.approx(stored.pnl["pnl"].sum())
    for view, columns in (("series", "date, name, value"), ("labels", "asset, name, label, start")):
        query = f"SELECT {columns} FROM {view} WHERE run IN ('meta', 'equal') ORDER BY 1, 2"
        assert len(stored.sql(query)) and stored.sql(query).equals(again.sql(query))
