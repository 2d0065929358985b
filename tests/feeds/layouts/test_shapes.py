"""Tables of every shape and container give the same dataset."""

import io
import json
import zipfile

import numpy as np
import pandas as pd
import pytest
from vendor_files import actions_of, bars_of, company, growth, split_adjusted

from nextopen import DataError, read_dataset, replay
from nextopen.feeds import import_data, read_table, read_weights
from nextopen.feeds.names import symbol_in

FRAMES = {name: company(seed).iloc[:30, :3] for seed, name in enumerate(["0050", "LOW", "NA", "OPEN", "SYM"])}
LONG = pd.concat(FRAMES, names=["symbol"]).reset_index()
WIDE = LONG.pivot(index="date", columns="symbol")
EXPECTED = LONG.assign(date=LONG.date.astype(str))[["date", "symbol", "open", "close", "volume"]]


def saved(folder, name, text):
    (folder / name).parent.mkdir(exist_ok=True)
    (folder / name).write_text(text)
    return folder / name


def per_symbol(folder, pattern="{}.csv"):
    return [saved(folder, pattern.format(name), frame.to_csv()) for name, frame in FRAMES.items()]


def zipped(folder):
    with zipfile.ZipFile(folder / "all.zip", "w") as archive:
        for name, frame in FRAMES.items():
            archive.writestr(f"export/{name}.csv", frame.to_csv())
        archive.writestr("export/README.txt", "Prices.")
        archive.writestr("__MACOSX/export/._NA.csv", "\0")
    return folder / "all.zip"


def workbook(folder, sheets, **how):
    with pd.ExcelWriter(folder / "book.xlsx") as book:
        for name, frame in sheets.items():
            frame.to_excel(book, sheet_name=name, **how)
    return folder / "book.xlsx"


def parquet(folder, frame):
    frame.to_parquet(folder / "table.parquet")
    return folder / "table.parquet"


LAYOUTS = {
    "long frame": lambda folder: LONG,
    "indexed frame": lambda folder: LONG.set_index(["symbol", "date"]),
    "frames by symbol": lambda folder: FRAMES,
    "frames by table": lambda folder: {"bars": LONG, "actions": None},
    "frames by field": lambda folder: {field: WIDE[field] for field in ("open", "close", "volume")},
    "two levels": lambda folder: WIDE,
    "two levels, symbols first": lambda folder: WIDE.swaplevel(axis=1),
    "two header rows": lambda folder: saved(folder, "x.csv", WIDE.to_csv()),
    "two header rows, symbols first": lambda folder: saved(folder, "x.csv", WIDE.swaplevel(axis=1).to_csv()),
    "joined headers": lambda folder: WIDE.set_axis([f"{s}.{f.title()}" for f, s in WIDE.columns], axis=1),
    "empty rows without end": lambda folder: saved(folder, "x.csv", LONG.to_csv() + ",,,,,\n" * 10**6),
    "numbered rows": lambda folder: saved(folder, "x.csv", LONG.to_csv()),
    "row ids": lambda folder: saved(folder, "x.csv", LONG.rename_axis("id").to_csv()),
    "several files": per_symbol,
    "a folder": lambda folder: per_symbol(folder, "{}_daily_2015.csv") and folder,
    "a folder each": lambda folder: per_symbol(folder, "{}/prices.csv") and folder,
    "a file a field": lambda folder: [
        saved(folder, f"{f}s.csv", WIDE[f].to_csv()) for f in ("open", "close", "volume")
    ],
    "a file a day": lambda folder: [
        saved(folder, f"{d:%Y%m%d}.csv", rows.to_csv()) for d, rows in LONG.groupby("date")
    ],
    "zip": zipped,
    "sheet a symbol": lambda folder: workbook(folder, FRAMES),
    "sheet with margins": lambda folder: workbook(folder, {"Prices": LONG}, index=False, startrow=3, startcol=2),
    "merged cells": lambda folder: workbook(folder, {"Prices": WIDE}),
    "parquet": lambda folder: parquet(folder, LONG.astype({"symbol": "category", "volume": int})),
    "parquet, two levels": lambda folder: parquet(folder, WIDE),
    "records": lambda folder: saved(folder, "x.json", json.dumps(EXPECTED.to_dict("records"))),
    "unseen names": lambda folder: LONG.set_axis(["<TICKER>", "Trade Date", "PX_OPEN", "4. close", "Vol."], axis=1),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts_agree(tmp_path, layout):
    pd.testing.assert_frame_equal(bars_of(read_dataset(LAYOUTS[layout](tmp_path))), EXPECTED)


@pytest.mark.parametrize("frame", [WIDE["close"], WIDE["close"].T, WIDE["close"].rename_axis(None)])
def test_a_wide_table_of_closes(tmp_path, frame):
    for source in (frame, saved(tmp_path, "mine.csv", frame.to_csv())):
        pd.testing.assert_frame_equal(bars_of(read_dataset(source)), EXPECTED[["date", "symbol", "close"]])


def test_reading_leaves_the_users_frame_alone():
    frame = company(0).assign(open=lambda true: true.open.round(0))
    before = frame.copy()
    read_dataset(frame, prices="split-adjusted")
    pd.testing.assert_frame_equal(frame, before)


@pytest.mark.parametrize(
    ("label", "symbol"),
    [
        *[(name, "AAPL") for name in ("aapl.us", "stooq_aapl_us_d", "AAPL (1)", "symbol=AAPL/data", "my_AAPL_2020")],
        *[(name, name) for name in ("BRK.B", "BRK-B", "BF_B", "0050.TW", "2002", "D", "DATA")],
        ("AAPL-history", "AAPL"),
    ],
)
def test_the_symbol_in_a_name(label, symbol):
    assert symbol_in(label) == symbol


def test_options_override_guesses(tmp_path):
    file = saved(tmp_path, "x.txt", "150105 9 10 11\n150106 9 12 13\n")
    options = {"header": "Day,Close,Opened,Settle", "columns": "Settle:close,Opened:open", "dates": "%y%m%d"}
    bars = bars_of(read_dataset(file, symbol="CL", **options))
    assert bars.to_numpy().tolist() == [["2015-01-05", "CL", 10, 11], ["2015-01-06", "CL", 12, 13]]
    for wrong, message in ({"dates": "eu"}, "day-first"), ({"colour": 1}, "no reading option"), ({"lag": "x"}, "lag=x"):
        with pytest.raises(DataError, match=message):
            read_dataset(file, **wrong)


def test_files_without_opens_do_not_mix_with_others():
    with pytest.raises(DataError, match="B has no opens"):
        read_dataset({"A": FRAMES["NA"], "B": FRAMES["LOW"][["close"]]})


RETURNS = WIDE["close"].pct_change()


@pytest.mark.parametrize(
    ("frame", "options"),
    [
        (RETURNS, {}),
        (RETURNS.iloc[1:] * 100, {}),
        (RETURNS.iloc[1:].map("{:.10%}".format), {}),
        (np.log1p(RETURNS), {"values": "log"}),
        (RETURNS + 1, {"values": "gross"}),
        (RETURNS.stack().rename("Return").reset_index(), {}),
    ],
)
def test_no_return_is_lost(frame, options):
    dataset = read_dataset(frame, **options)
    assert dataset.bars.open is None
    np.testing.assert_allclose(growth(dataset, "NA") - 1, RETURNS["NA"].iloc[1:], atol=1e-11)
    assert str(dataset.bars.date.min()) == "2015-01-05"


@pytest.mark.parametrize("frame", [RETURNS + 1, RETURNS.clip(-0.05) * 18])
def test_returns_in_an_unclear_unit_are_refused(frame):
    with pytest.raises(DataError, match="--read values="):
        read_dataset(frame)


FRENCH = """This file was created using the 202001 CRSP database.
Missing data are indicated by -99.99 or -999.

  Average Value Weighted Returns -- Monthly
,Farms,Ships ,Other
199912,   0.10, -99.99,   0.02
200001,  -0.05,   0.08,-100.00

  Average Equal Weighted Returns -- Monthly
,Farms,Ships ,Other
199912,  10.00,  -999,   1.00
200001,  oops,   4.00,   1.00

  Number of Firms in Portfolios
,Farms,Ships ,Other
199912,   3,   0,   9

Copyright 2020 Somebody, and others
"""


def test_stacked_tables_of_percentages(tmp_path):
    dataset = read_dataset(file := saved(tmp_path, "industries.CSV", FRENCH))
    assert bars_of(dataset, "Farms").close.to_dict() == pytest.approx(
        {"1999-11-30": 100, "1999-12-31": 100.1, "2000-01-31": 100.1 * 0.9995}
    )
    assert bars_of(dataset, "Ships").close.to_dict() == pytest.approx({"1999-12-31": 100, "2000-01-31": 100.08})
    assert actions_of(dataset) == [("2000-01-31", "delist", 0)]
    assert "French" in dataset.about.source
    for table, message in ("equal", "row 12: Farms ' +oops'"), ("firms", "no returns"), ("daily", "holds the tables"):
        with pytest.raises(DataError, match=message):
            read_dataset(file, table=table)


def test_the_french_librarys_files(real_data):
    files = [file for file in (real_data / "french").iterdir() if "sharpe" not in file.name]
    firsts = {file.name[:2]: growth(data := read_dataset(file), data.bars.symbol[0]).iloc[0] for file in files}
    assert firsts == pytest.approx({"10": 1.0002, "48": 1.0237, "49": 0.9996, "F-": 1.001})


def spells(table):
    return sorted(zip(table.symbol.tolist(), table.start.astype(str), table.end.astype(str), strict=True))


@pytest.mark.parametrize(
    "text",
    [
        "Ticker,Start Date,End Date\nLOW,2015-01-05,2015-01-20\nNA,2015-01-05\nSYM,2015-01-20,present\n",
        "ticker,from,thru\nLOW,2015-01-05,2015-01-19\nNA,2015-01-05,2015-12-31\nSYM,2015-01-20,2015-12-31\n",
        'date,tickers\n2015-01-20,"NA,SYM"\n2015-01-05,"LOW, NA"\n',
        "date,symbol\n2015-01-05,LOW\n2015-01-05,NA\n2015-01-20,NA\n2015-01-20,SYM\n",
        "date,LOW,NA,SYM\n2015-01-05,1,1,0\n2015-01-06,1,1,0\n2015-01-20,0,1,1\n",
        'date,added,removed\n2015-01-05,"LOW,NA",\n2015-01-20,SYM,LOW\n',
        "date,symbol,action\n2015-01-05,LOW,add\n2015-01-05,NA,add\n2015-01-20,LOW,remove\n2015-01-20,SYM,add\n",
    ],
)
@pytest.mark.parametrize("name", ["index.csv", "members.csv"])
def test_membership_in_every_shape(tmp_path, text, name):
    members = read_dataset([LONG, saved(tmp_path, name, text)]).members
    assert spells(members) == [
        ("LOW", "2015-01-05", "2015-01-20"),
        ("NA", "2015-01-05", "NaT"),
        ("SYM", "2015-01-20", "NaT"),
    ]


def test_overlapping_spells_are_refused_before_anything_is_written(tmp_path):
    text = "Members\n\nsymbol,start,end\nNA,2015-01-01,2015-12-31\n\nNA,2015-03-01,2015-06-01\nLOW,2015-01-01,\n"
    with pytest.raises(DataError, match=r"index.csv, row 6: .*overlaps .*row 4"):
        import_data(LONG, saved(tmp_path, "index.csv", text), out=tmp_path / "out")
    assert [path.name for path in tmp_path.iterdir()] == ["index.csv"]


def test_characteristics_are_dated_when_they_became_known(tmp_path):
    text = (
        "gvkey,datadate,tic,rdq,conm,niq,atq,cshoq\n"
        "001,20140930,NA,20141105,Na Corp,5,100,2.5\n001,20141231,NA,,Na Corp,6,200,2.5\n"
    )
    table = read_dataset([LONG, saved(tmp_path, "fundq.csv", text)]).characteristics
    assert table.date.astype(str).tolist() == ["2014-11-06", "2015-04-01"]
    assert (table.values["roa"].tolist(), table.values["shares"].tolist()) == ([0.05, 0.03], [2.5e6] * 2)
    own = read_table(saved(tmp_path, "x.csv", "date,symbol,close,PE,type\n2015-01-05,NA,1,,3\n"), "characteristics")
    assert list(own.values) == ["close", "PE", "type"]


LEGACY = """PERMNO,date,TICKER,PAYDT,DLSTCD,DISTCD,DIVAMT,FACPR,DLRET,PRC,RET,SHROUT,OPENPRC
1,20200102,OLD,,,,,,,100,C,1000,100
1,20200103,OLD,,,,,,,-100,0.0,1000,100
1,20200106,NEW,20200120,,1232,1,0,,49.5,0.0,2000,49.5
1,20200106,NEW,,,5523,0,1,,49.5,0.0,2000,49.5
1,20200107,NEW,,,,,,,,B,2000,
1,20200108,NEW,,100,,,,A,54.45,0.1,2000,50
2,20200102,BUY,,,,,,,20,0.01,500,20
2,20200103,BUY,,,,,,,20,0.0,500,20
2,20200106,BUY,,233,,,,0.25,20,0.0,500,20
3,20200102,,,,,,,,10,-66,100,10
3,20200103,,,,,,,,10,0.0,100,10
3,20200106,,,552,,,,S,,-99,100,
4,20200107,OLD,,,,,,,5,C,100,5
4,20200108,OLD,,,,,,,5,0.0,100,5
"""
CIZ = """PERMNO,Ticker,DlyCalDt,DlyPrc,DlyOpen,DlyRet,DlyFacPrc,DlyDelFlg,DlyCap,ShrOut
1,OLD,2020-01-02,100,100,,1,N,100000,1000
1,OLD,2020-01-03,100,100,0,1,N,100000,1000
1,NEW,2020-01-06,49.5,49.5,0,2,N,99000,2000
1,NEW,2020-01-08,54.45,50,0.1,1,N,108900,2000
2,BUY,2020-01-02,20,20,0.01,1,N,10000,500
2,BUY,2020-01-03,20,20,0,1,N,10000,500
2,BUY,2020-01-06,20,20,0,1,N,10000,500
2,,2020-01-07,25,,0.25,1,Y,,
3,,2020-01-02,10,10,,1,N,1000,100
3,,2020-01-03,10,10,0,1,N,1000,100
3,,2020-01-06,,,-0.3,1,Y,,
4,OLD,2020-01-07,5,5,,1,N,500,100
4,OLD,2020-01-08,5,5,0,1,N,500,100
"""


def without(text, *columns):
    return pd.read_csv(io.StringIO(text), dtype=str).drop(columns=list(columns)).to_csv(index=False)


@pytest.mark.parametrize(
    "text", [LEGACY, CIZ, without(LEGACY, "RET"), without(LEGACY, "DISTCD", "DIVAMT", "FACPR", "PAYDT").lower()]
)
def test_crsp_exports(tmp_path, text):
    members = saved(
        tmp_path,
        "dsp500list.csv",
        "permno,start,ending\n1,20200102,20200108\n2,20200102,20200106\n3,20200102,20200106\n",
    )
    dataset = import_data(saved(tmp_path, "crsp.csv", text), members, out=tmp_path / "out")
    assert actions_of(dataset) == [
        ("2020-01-06", "delist", 7.0),
        ("2020-01-06", "dividend", 0.5),
        ("2020-01-06", "split", "2"),
        ("2020-01-07", "delist", 25.0),
    ]
    assert dataset.characteristics.values["shares"][:2].tolist() == [1e6, 2e6]
    results = replay(tmp_path / "out", ["hold"], cash=3000, cost_bps=0)
    assert results.sql("select equity from equity order by date").equity.iloc[-1] == pytest.approx(
        (20 * 54.45 + 10) + 1250 + 700
    )


def test_crsp_returns_across_rows_left_out_make_no_action(tmp_path):
    text = "permno,date,prc,ret\n1,20200102,10,0\n1,20200103,11,0.1\n1,20200601,5,0.01\n1,20200602,5,0\n"
    assert read_dataset(saved(tmp_path, "crsp.csv", text)).actions is None


def test_crsp_delistings_from_their_own_file(tmp_path):
    prices = saved(tmp_path, "dsf.csv", without(LEGACY, "DLSTCD", "DLRET"))
    exits = saved(
        tmp_path, "dsedelist.csv", "permno,dlstdt,dlstcd,dlret\n3,20200103,574,\n2,20300103,233,0.1\n9,20200103,233,0\n"
    )
    actions = actions_of(read_dataset([prices, exits], delisting_return="-0.55"))
    assert [action for action in actions if action[1] == "delist"] == [("2020-01-06", "delist", pytest.approx(4.5))]


def test_weights_may_be_wide(tmp_path):
    table = read_weights(saved(tmp_path, "w.csv", "date,LOW,NA\n2015-01-05,60%,40%\n2015-01-06,,100%\n"))
    assert (table.symbol.tolist(), table.weight.tolist()) == (["LOW", "NA", "NA"], [0.6, 0.4, 1.0])


def test_importing_again_into_the_source_folder_reads_the_sources(tmp_path):
    first, *_ = per_symbol(tmp_path)
    import_data(tmp_path, out=tmp_path / "dataset")
    first.unlink()
    assert set(import_data(tmp_path, out=tmp_path / "dataset").bars.symbol.names) == set(FRAMES) - {"0050"}


def test_a_vendors_file_added_to_a_dataset_is_still_restored(tmp_path):
    import_data(LONG, out=tmp_path / "dataset")
    true = company(0)
    dataset = import_data(tmp_path / "dataset", {"X": split_adjusted(true)}, out=tmp_path / "dataset")
    np.testing.assert_allclose(bars_of(dataset, "X").close, true.close)


def test_a_table_that_a_file_of_returns_lacks_is_refused(tmp_path):
    file = tmp_path / "industries.csv"
    file.write_text("Average Value Weighted Returns -- Daily\n,Agric,Food\n20240304,1.50,0.50\n20240305,2.50,0.50\n")
    with pytest.raises(DataError, match="only one table, so there is no 'equal'"):
        read_dataset(file, table="equal")
    assert read_dataset(file, table="value").bars.close.tolist() == read_dataset(file).bars.close.tolist()
