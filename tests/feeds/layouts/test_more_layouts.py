"""LEAN, Sharadar, Chinese and Indian files, CRSP's newer columns, and columns whose meaning is not known."""

import json
import re
import zipfile

import pandas as pd
import pytest
from vendor_files import actions_of, bars_of, growth

from nextopen import DataError, import_data, read_dataset, replay

DATES = ["2024-06-03", "2024-06-04", "2024-06-05", "2024-06-06", "2024-06-07"]


def saved(folder, name, *lines):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (folder / name).write_text("\n".join(lines) + "\n", "utf-8")
    return folder / name


def dated(*rows):
    return [f"{date},{row}" for date, row in zip(DATES, rows, strict=False)]


def final_equity(data, **read):
    return replay(data, ["hold"], cash=1000, cost_bps=0, read=read).wealth.iloc[-1, 0]


def advice_in(source):
    """The options that the refusal of a source suggests."""
    with pytest.raises(DataError) as refusal:
        read_dataset(source)
    return dict(re.findall(r"--read (\w+)=([^\s;]+)", str(refusal.value)))


FIELDS = dated("20,20,20.4,19.9,500,1000000,0.3", "20,19,20.1,18.8,700,1340000,-5", "19,16,19,15.9,900,1500000,-15.79")


def test_chinese_headers(tmp_path):
    dataset = read_dataset(saved(tmp_path, "000002.csv", "日期,开盘,收盘,最高,最低,成交量,成交额,涨跌幅", *FIELDS))
    assert (dataset.bars.symbol.names, dataset.bars.volume.tolist()) == (["000002"], [50_000, 70_000, 90_000])
    assert final_equity(dataset) == pytest.approx(800)


@pytest.mark.parametrize(
    "header", ["날짜,시가,종가,고가,저가,거래량,거래대금,등락률", "Date,Avaus,Loppu,Ylin,Alin,Vaihto,Arvo,Muutos"]
)
def test_headers_in_an_unknown_language_are_refused_until_they_are_named(tmp_path, header):
    file = saved(tmp_path, "X.csv", header, *FIELDS)
    assert "columns" in advice_in(file)
    assert final_equity(file, columns="{1}:open,{2}:close".format(*header.split(","))) == pytest.approx(800)


def test_assets_may_still_be_named_in_words(tmp_path):
    file = saved(tmp_path, "x.csv", "Date,Apple,Gold Bullion", *dated("190,2300", "191,2310", "189,2290"))
    assert read_dataset(file).bars.symbol.names == ["Apple", "Gold Bullion"]


def test_unknown_columns_become_characteristics_only_with_a_reason(tmp_path):
    prices = saved(tmp_path, "A.csv", "date,close", *dated(5, 6, 7))
    lines = ["date,ticker,Avaus,Loppu", *dated("A,20,20.1", "A,20.1,20.3", "A,20.3,20.2")]
    with pytest.raises(DataError, match="the meaning of the columns Avaus, Loppu is not known"):
        read_dataset([prices, saved(tmp_path, "more.csv", *lines)])
    assert list(read_dataset([prices, saved(tmp_path, "characteristics.csv", *lines)]).characteristics.values) == [
        "Avaus",
        "Loppu",
    ]
    plain = saved(tmp_path, "mine.csv", "date,symbol,momentum", *dated("A,0.2"))
    assert list(read_dataset([prices, plain]).characteristics.values) == ["momentum"]


def test_a_company_under_two_names_is_one_asset(tmp_path):
    rows = dated("WAS,40,40,0", "WAS,40,40,0", "NOW,40,50,0", "NOW,50,60,2")
    dataset = read_dataset(saved(tmp_path, "NOW.csv", "Date,Symbol,Open,Close,Stock Splits", *rows))
    assert bars_of(dataset, "WAS").close.tolist() == [80, 80]
    assert [action[:2] for action in actions_of(dataset)] == [(DATES[2], "rename"), (DATES[3], "split")]
    assert final_equity(dataset) == pytest.approx(1500)


def test_sharadars_actions(tmp_path):
    bars = dated("A,25,25,400,24,50", "A,25,25,400,24,50", "A,24,24,400,24,48", "A,24,24,400,24,24")
    others = dated(*["B,9,9,1,9,9"] * 5)
    saved(tmp_path, "SEP.csv", "date,ticker,open,close,volume,closeadj,closeunadj", *bars, *others)
    events = dated(
        "listed,A,A Inc,,N/A", "tickerchangefrom,A,A Inc,,Z", "dividend,A,A Inc,1,N/A", "split,A,A Inc,2,N/A"
    )
    more = [
        f"{DATES[3]},delisted,A,A Inc,912.5,N/A",
        f"{DATES[3]},acquisitionby,A,A Inc,912.5,B",
        f"{DATES[2]},split,Q,Q,3,",
    ]
    saved(tmp_path, "ACTIONS.csv", "date,action,ticker,name,value,contraticker", *events, *more)
    dataset = import_data(tmp_path, out=tmp_path / "out")
    assert dataset.characteristics is None
    assert actions_of(dataset)[:2] == [(DATES[2], "dividend", 2), (DATES[3], "split", "2")]
    assert [action[:2] for action in actions_of(dataset)[2:]] == [(DATES[4], "delist")]
    assert bars_of(dataset, "A")[["open", "volume"]].to_numpy().tolist() == [[50, 200], [50, 200], [48, 200], [24, 400]]
    assert final_equity(dataset) == pytest.approx(1000)


def test_leans_folders(tmp_path):
    market = tmp_path / "equity/usa"
    saved(market, "map_files/new.csv", "20240603,old,Q", "20240604,old,Q", "20501231,new,Q")
    saved(market, "factor_files/new.csv", "20240604,0.9,0.25,80", "20240605,0.9,1,20", "20501231,1,1,0")
    saved(market, "map_files/gone.csv", "20240603,gone,N", "20240605,gone,N")
    (market / "daily").mkdir()
    for ticker, first, prices in ("old", 3, [80, 80]), ("new", 5, [20, 18, 18]), ("gone", 3, [7, 7, 7]):
        rows = [f"2024060{first + day} 00:00" + f",{price}0000" * 4 + ",100" for day, price in enumerate(prices)]
        with zipfile.ZipFile(market / f"daily/{ticker}.zip", "w") as archive:
            archive.writestr(f"{ticker}.csv", "\n".join(rows))
    for source in (tmp_path, market, market / "daily"):
        dataset = read_dataset(source)
        assert bars_of(dataset).close.tolist() == [7, 7, 7, 20, 18, 18, 80, 80]
        assert [(date[-1], kind) for date, kind, _ in actions_of(dataset)] == [
            ("5", "split"),
            ("6", "delist"),
            ("6", "dividend"),
        ]
        assert final_equity(dataset) == pytest.approx(1000)


def test_alpha_vantages_json(tmp_path):
    days = {date: {"1. open": "8", "4. close": str(close)} for date, close in zip(DATES, (8, 9, 10), strict=False)}
    reply = {"Meta Data": {"1. Information": "Daily", "2. Symbol": "ZZ"}, "Time Series (Daily)": days}
    dataset = read_dataset(saved(tmp_path, "query.json", json.dumps(reply)))
    assert (dataset.bars.symbol.names, final_equity(dataset)) == (["ZZ"], pytest.approx(1250))


@pytest.mark.parametrize(
    "dates", [["1955-03-01", "2021-05-04"], ["1969-12-30", "1970-01-02"], ["1971-06-01", "1971-06-02"]]
)
def test_unix_times_of_any_year(tmp_path, dates):
    rows = [f"{pd.Timestamp(f'{date} 14:30').timestamp():.0f},5" for date in dates]
    assert read_dataset(saved(tmp_path, "X.csv", "time,close", *rows)).bars.date.astype(str).tolist() == dates


def test_a_symbols_bonds_are_not_its_shares(tmp_path):
    for day, series in (3, "EQ"), (4, "BE"):
        rows = [f"K,{name},{price},{price},0{day}-JUN-2024," for name, price in ((series, 70 + day), ("N4", 1010))]
        saved(tmp_path, f"cm0{day}JUN2024bhav.csv", "SYMBOL,SERIES,OPEN,CLOSE,TIMESTAMP,", *rows)
    assert read_dataset(tmp_path).bars.close.tolist() == [73, 74]
    assert read_dataset(tmp_path, table="N4").bars.close.tolist() == [1010, 1010]


def test_price_relatives_without_dates_are_read_by_following_the_advice(tmp_path):
    file = saved(tmp_path, "x.csv", "P,Q", "1.1,0.9", "0.95,1.0")
    assert growth(read_dataset(file, **advice_in(file)), "P").tolist() == pytest.approx([1.1, 0.95])


def test_a_workbook_named_csv(tmp_path):
    pd.DataFrame({"Date": DATES[:2], "Close": [3, 4]}).to_excel(tmp_path / "A.xlsx", index=False)
    assert read_dataset((tmp_path / "A.xlsx").rename(tmp_path / "A.csv")).bars.close.tolist() == [3, 4]


def test_a_spinoffs_ratio_is_for_each_share_after_that_days_split(tmp_path):
    saved(tmp_path, "bars.csv", "date,symbol,open,close", *dated("P,10,10", "P,10,10", "P,16,16"), f"{DATES[2]},C,8,8")
    saved(
        tmp_path,
        "actions.csv",
        "date,symbol,kind,ratio,other",
        f"{DATES[2]},P,spinoff,1/2,C",
        f"{DATES[2]},P,split,1/2,",
    )
    assert final_equity(tmp_path) == pytest.approx(50 * 16 + 25 * 8)


MONTHS = ["2020-01-31", "2020-02-28", "2020-03-31", "2020-04-30"]
STEADY = [f"9,{month},5,0,1,N" for month in MONTHS]


@pytest.mark.parametrize("price", ["", "19"])
@pytest.mark.parametrize("prefix", ["Mth", "Dly"])
@pytest.mark.parametrize("flagged", [True, False])
def test_a_return_that_includes_the_delisting_is_booked_once(tmp_path, prefix, price, flagged):
    header = f"PERMNO,{prefix}CalDt,{prefix}Prc,{prefix}Ret,{prefix}CumFacShr,{prefix}DelFlg"
    lines = [header, f"1,{MONTHS[0]},40,0,2,N", f"1,{MONTHS[1]},20,0,1,N", f"1,{MONTHS[2]},{price},-0.9,1,A", *STEADY]
    dataset = read_dataset(
        saved(tmp_path, "crsp.csv", *(line if flagged else line.rpartition(",")[0] for line in lines))
    )
    assert actions_of(dataset) == [(MONTHS[1], "split", "2"), (MONTHS[2], "delist", pytest.approx(2))]


def test_a_dropped_security_without_a_return_is_a_failure(tmp_path):
    lines = ["PERMNO,MthCalDt,MthPrc,MthRet,MthCumFacShr,MthDelFlg", *STEADY]
    lines += [
        f"{permno},{month},{rest}"
        for permno in (1, 2)
        for month, rest in zip(MONTHS, ["10,0,1,N", ",,1,M"], strict=False)
    ]
    exits = saved(
        tmp_path, "dels.csv", "PERMNO,DelistingDt,DelActionType,DelRet", "1,2020-02-10,GDR,", "2,2020-02-10,MER,0.2"
    )
    amounts = [amount for *_, amount in actions_of(read_dataset([saved(tmp_path, "crsp.csv", *lines), exits]))]
    assert amounts == pytest.approx([7, 12])


def test_legacy_monthly_volume_is_in_hundreds(tmp_path):
    for dates, volume in (MONTHS, 700), (DATES, 7):
        file = saved(tmp_path, "crsp.csv", "PERMNO,date,PRC,RET,VOL", *(f"1,{date},5,0,7" for date in dates))
        assert set(read_dataset(file).bars.volume) == {volume}
