"""Series and labels, from the files in which people get them."""

from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

import nextopen
from nextopen import DataError
from nextopen.cli import app

DAYS = ("2024-01-02", "2024-01-03", "2024-05-01")
PRICES = "date,symbol,close\n" + "".join(f"{day},{symbol},10\n" for day in DAYS for symbol in ("AA", "BB"))


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("px.csv").write_text(PRICES)


def imported(name, text, *options, prices=("px.csv",)):
    """The history of a dataset that was imported with this file, and stored, and imported once more."""
    Path(name).write_text(text)
    done = CliRunner().invoke(app, ["data", "import", *prices, *options, name, "--out", "data"], catch_exceptions=False)
    assert done.exit_code == 0, done.output
    nextopen.import_data("data", out="again")
    market = nextopen.load_market("again")
    assert market.fingerprint == nextopen.load_market("data").fingerprint
    assert market.history().symbols.tolist() == ["AA", "BB"]
    return market.history()


@pytest.mark.parametrize(
    ("name", "text", "options"),
    [
        ("VIXCLS.csv", "VIXCLS,observation_date\n13.2,2024-01-02\n15,2024-01-04\n", []),
        ("VIXCLS.csv", "observation_date,VIXCLS\n2024-01-01,\n2024-01-02,13.2\n2024-01-03,\n2024-01-04,15\n", []),
        ("VIXCLS.csv", "DATE,VIXCLS\n2024-01-01,.\n2024-01-02,13.2\n2024-01-03,.\n2024-01-04,15\n", []),
        ("series.csv", "Date;VIXCLS\n02.01.2024;13,2\n14.01.2024;15\n;\n", []),
        ("mine.csv", "Fear\nday,VIXCLS\n2024-01-04,15\n2024-01-02,13.2\n", ["--series"]),
        ("^VIXCLS.csv", "Date,Open,High,Low,Close\n2024-01-02,1,20,1,13.2\n2024-01-04,1,20,1,15\n", ["--series"]),
    ],
)
def test_a_series_is_carried_forward_and_is_no_asset(name, text, options):
    assert imported(name, text, *options).series.to_dict("list") == {"VIXCLS": [13.2, 13.2, 15]}


def test_freds_monthly_figure_is_not_known_on_the_day_that_it_is_dated():
    text = "observation_date,TB3MS\n2023-12-01,5\n2024-01-01,4\n2024-02-01,3\n"
    np.testing.assert_equal(imported("a.csv", text).series["TB3MS"].to_numpy(), [np.nan, np.nan, 4])
    assert imported("a.csv", text, "--read", "lag=1").series["TB3MS_yearly"].tolist() == [0.05, 0.05, 0.03]


def test_frenchs_factors_become_fractions_and_the_bill_rate_a_yearly_one():
    text = "This file was created by CMPT_ME_BEME_RETS\n\n,Mkt-RF,SMB,RF\n"
    text += "20240102, -1.50, -99.99, 0.020\n20240103, 2.00, 0.50, 0.020\n"
    series = imported("F-F_daily.CSV", text).series
    np.testing.assert_allclose(
        series[["Mkt-RF", "SMB", "RF_yearly"]][:2], [[-0.015, np.nan, 0.0504], [0.02, 0.005, 0.0504]]
    )


def test_freds_weekly_figure_is_known_a_week_later():
    text = "Observation Date,NFCI\n2023-12-20,1\n2023-12-27,2\n2024-01-03,3\n"
    assert imported("a.csv", text).series["NFCI"].tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("header", "cells", "expected"),
    [
        ("date,Mkt-RF,RF,vix", "2,0.02,13", {"Mkt-RF": 0.02, "RF": 0.0002, "RF_yearly": 0.0504, "vix": 13}),
        ("date,Mkt-RF,RF", "0.02,0.0002", {"Mkt-RF": 0.02, "RF": 0.0002, "RF_yearly": 0.0504}),
        ("Made using the 202401 CRSP database.\n\n,Mom", "0.5", {"Mom": 0.005}),
        (",Mom", "150", {"Mom": 1.5}),  # It is not divided again when the stored table is read.
        ("date,rf", "1.2", {"rf": 1.2}),
    ],
)
def test_which_series_are_frenchs_and_in_percent(header, cells, expected):
    series = imported("series.csv", f"{header}\n2024-01-02,{cells}\n2024-01-03,{cells}\n").series
    assert series.iloc[0].to_dict() == pytest.approx(expected)


def test_tickers_that_are_also_factors_stay_assets():
    Path("banks.csv").write_text("date,CMA,RF\n2024-01-02,55,19\n2024-01-03,54,18\n")
    assert nextopen.read_dataset(["px.csv", "banks.csv"]).bars.symbol.used_names() == {"AA", "BB", "CMA", "RF"}


def test_frenchs_own_files(real_data):
    for name in ("F-F_Research_Data_Factors_daily_CSV.zip", "F-F_Research_Data_5_Factors_2x3_daily.csv"):
        series = nextopen.read_dataset(["px.csv", real_data / "french" / name]).series
        in_2007 = series.date.astype("M8[Y]") == np.datetime64("2007")
        assert series.values["RF_yearly"][in_2007].mean() == pytest.approx(0.046, abs=0.003)


def test_a_download_from_fred_is_still_an_asset_when_there_is_no_other():
    Path("SP500.csv").write_text("observation_date,SP500\n2024-01-02,4700\n2024-01-03,4710\n")
    assert nextopen.read_dataset("SP500.csv").bars.symbol.tolist() == ["SP500"] * 2


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("date,name,value\n2024-01-02,vix,1\n", "column 'name' holds text"),
        ("date,vix\n2024-01-02,1\n2024-01-02,2\n", "row 3: a duplicate vix on 2024-01-02 conflicts with row 2"),
        ("date,vix\n2024-01-02,1\n,2\n", "row 3: the date is empty"),
        ("date,Mkt-RF,RF\n,2,0.1\n,3,0.1\n", "row 2: the date is empty"),
        ("date,vix\n", "row 1: the series have no values"),
    ],
)
def test_a_bad_series_is_refused(text, cause):
    with pytest.raises(DataError, match=cause):
        imported("series.csv", text)
    assert not Path("data").exists()


@pytest.mark.parametrize(
    ("name", "text", "sectors"),
    [
        ("sectors.csv", "Ticker,Sector\nAA,Energy\nbb, NA \nZZ,Other\n", [["Energy"] * 3, ["NA"] * 3]),
        ("firms.csv", "Symbol,Security,Sector,CIK\nAA,A Co,Energy,1\nBB,B Co,,2\n", [["Energy"] * 3, [None] * 3]),
        ("sectors.csv", "Symbol,Sector,Date added\nAA,Energy,2024-05-01\n", [["Energy"] * 3, [None] * 3]),
        ("firms.csv", "Firms\nFirm,Ticker,Sector\nA Co,AA,Other\nB Co,BB,Low\n", [["Other"] * 3, ["Low"] * 3]),
        ("codes.csv", "symbol,sector\nAA,10\nBB,45\n", [["sector 10"] * 3, ["sector 45"] * 3]),
        (
            "characteristics.csv",
            "date,symbol,roa,sector\n2020-01-01,AA,0.1,Oil\n2024-01-03,AA,,Gas\n2024-01-03,BB,0.2,\n",
            [["Oil", "Gas", "Gas"], [None] * 3],
        ),
        ("members.csv", "symbol,start,sector\nAA,2024-01-03,Oil\nBB,2020-01-01,Gas\n", [["Oil"] * 3, ["Gas"] * 3]),
        (
            "members.csv",
            "symbol,start,end,sector\nAA,2024-05-01,,Gas\nAA,2020-01-01,2021-01-01,Oil\nBB,2020-01-01,,Gas\n",
            [["Oil", "Oil", "Gas"], ["Gas"] * 3],
        ),
    ],
)
def test_labels(name, text, sectors):
    assert imported(name, text).characteristic("sector").T.to_numpy().tolist() == sectors


def test_labels_beside_the_prices_are_kept_where_they_change():
    rows = zip(PRICES.splitlines(), ["Sector", "Oil", "Bank", "Oil", "Bank", "Gas", "Bank"], strict=True)
    history = imported("all.csv", "".join(f"{row},{sector}\n" for row, sector in rows), prices=())
    assert history.characteristic("sector").T.to_numpy().tolist() == [["Oil", "Oil", "Gas"], ["Bank"] * 3]
    assert len(nextopen.read_dataset("data").characteristics.date) == 3


def test_labels_that_conflict_are_refused_by_the_import():
    Path("sectors.csv").write_text("symbol,sector\nAA,Oil\nAA,Gas\n")
    with pytest.raises(DataError, match=r"sectors.csv, row 3: a duplicate sector for AA conflicts with row 2"):
        nextopen.import_data("px.csv", "sectors.csv", out="data")
