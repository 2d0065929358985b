"""Profit by side, by symbol and by label."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from markets import cut, date, market, play
from report_tools import Page
from typer.testing import CliRunner

import nextopen
from nextopen.cli import app
from nextopen.market.dataset import CharacteristicTable, Text

# It is long 50 A and short 20 B. On day 3, A opens at 14, where it turns into a short of 30, and closes at 15.
DATA = market(
    {"A": [10, 10, 12, (14, 15), 13], "B": [10, 10, 11, None, None], "C": [None, None, None, 11, 7]},
    [(3, "B", "rename", {"other": "C"})],
)
PLAN = {0: {"A": 0.5, "B": -0.2}, 2: {"A": -420 / 1180, "B": -220 / 1180}}


@pytest.fixture
def results(tmp_path):
    return play(DATA, PLAN, cash=1000, cost_bps=0, db=tmp_path / "runs.db")


def profits(frame):
    return dict(zip(frame.iloc[:, 1], frame["pnl"].round(6), strict=True))


def test_by_side_and_symbol_worked_by_hand(results):
    assert profits(results.attribution()) == {"long": 200, "short": 30 + 60}
    assert profits(results.attribution("symbol")) == {"A": 230, "C": 60}
    part = results.attribution(start=date(2), end=date(3))
    assert profits(part) == {"long": 100, "short": -30}
    assert part["contribution"].sum() == pytest.approx(1150 / 1080 - 1)


def test_labels_come_from_a_mapping_a_series_or_a_file_and_follow_renames(results, tmp_path):
    (file := tmp_path / "sectors.csv").write_text("Name;Ticker;Sector\nBee;B;Energy\nAy;A;\n")
    series = pd.Series({"B": "Energy", "A": np.nan}, name="sector")
    for frame in (
        results.attribution(labels={"B": "Energy"}),
        results.attribution(labels=series),
        results.attribution("sector", file),
    ):
        assert profits(frame) == {"(no label)": 230, "Energy": 60}
    with pytest.raises(nextopen.DataError, match="one of: Name, Sector"):
        results.attribution(labels=file)
    arguments = ["attribution", "run", "--by", "sector", "--labels", str(file), "--format", "json"]
    printed = CliRunner().invoke(app, [*arguments, "--db", str(tmp_path / "runs.db")]).stdout
    assert json.loads(printed)[1] == {
        "run": "run",
        "Sector": "Energy",
        "pnl": pytest.approx(60),
        "contribution": pytest.approx(0.06),
    }
    page = Page(results.report(tmp_path / "out.html", labels=file, by="sector"))
    assert page.rows_of("Energy") == [["60", "6.00%", ""]] and page.rows_of("short") == [["90", "9.00%", ""]]
    assert ["long", date(1), date(3), "200", "0"] in page.rows_of("A")


def test_the_datas_labels_follow_a_change_of_sector(tmp_path):
    """A made 100 by day 2, and 130 after it."""
    days = np.array([date(1), date(3), "NaT"], "datetime64[D]")
    table = CharacteristicTable(days, Text.of("AAB"), {}, labels={"sector": Text.of(["Old", "New", "Other"])})
    results = play(replace(DATA, characteristics=table), PLAN, cash=1000, cost_bps=0, db=tmp_path / "runs.db")
    assert profits(results.attribution("sector")) == {"New": 130, "Old": 100, "Other": 60}
    assert profits(results.attribution("sector", start=date(3))) == {"New": 60, "Other": 80}
    assert Page(results.report(tmp_path / "out.html")).rows_of("New") == [["130", "13.00%", ""]]
    spans = results.sql("SELECT label, start, end FROM labels WHERE asset LIKE 'A%' ORDER BY start").fillna("")
    assert spans.to_numpy().tolist() == [["Old", date(1), date(3)], ["New", date(3), ""]]
    with pytest.raises(nextopen.NextopenError, match=r"by side, symbol, sector\. For 'size'"):
        results.attribution("size")


def test_a_paper_accounts_labels_and_series_grow_with_its_feed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = nextopen.synthetic(8, 40, events=False)
    nextopen.write_dataset(cut(data, "2000-01-14"), "data")
    nextopen.paper.start("live", "data", "equal", start="2000-01-03")
    nextopen.write_dataset(data, "data")
    nextopen.paper.run()
    account, replayed = nextopen.load("live"), nextopen.replay(data, "equal", name="live")
    assert profits(account.attribution("sector")) == profits(replayed.attribution("sector"))
    assert (
        account.sql("SELECT value FROM series WHERE name = 'vix'")["value"].tolist()
        == data.series.values["vix"].tolist()
    )


class Restless(nextopen.Agent):
    def on_close(self, day):
        return day.rng.normal(0, 0.1, len(day.symbols)) * (day.rng.random(len(day.symbols)) < 0.7)


@pytest.mark.parametrize("by", ["side", "symbol", "sector"])
def test_two_halves_from_the_daily_rows_make_the_whole_from_the_stored_sums(by):
    results = nextopen.replay(nextopen.synthetic(12, 200, 2, turnover=1), Restless, borrow_fee=0.02)
    whole, *halves = (
        results.attribution(by, **span).set_index(by)["pnl"]
        for span in ({}, {"end": "2000-05-15"}, {"start": "2000-05-15"})
    )
    assert halves[0].add(halves[1], fill_value=0).to_dict() == pytest.approx(whole.to_dict())
    assert whole.sum() == pytest.approx(results.wealth.iloc[-1, 0] - 1e6) and whole["(financing)"] < 0
