"""The files behind `deposits` and `holdings`, and runs that outlive them."""

import json
from pathlib import Path

import pandas as pd
import pytest
from markets import date, market

import nextopen
from nextopen import NextopenError, Settings

DEPOSITS = {"2024-01-02": 1500.5, "2024-02-15": -200.0}


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(setting, text, options=""):
    Path("a.csv").write_text(text)
    return getattr(Settings.of(**{setting: "a.csv" + options}), setting)


@pytest.mark.parametrize(
    "text",
    [
        "date,amount\n2024-02-15,-200\n\n2024-01-02,1000\n2024-01-02,500.5\n",
        'My transfers\n\nDate,Type,Amount ($)\n1/2/2024,Deposit,"$1,500.50"\n2/15/2024,Withdrawal,($200.00)\n',
        "Datum;Deposit\n02.01.2024;1.500,50\n15.02.2024;-200\n",
    ],
)
def test_deposits_as_people_write_them(text):
    assert read("deposits", text) == DEPOSITS


def test_holdings_add_up_their_lots_and_python_may_give_either_table():
    assert read("holdings", "Name,Ticker,Qty\nAlpha, A ,10\nBeta,NA,-3.5\nAlpha,A,5\n") == {"A": 15, "NA": -3.5}
    series = pd.Series(DEPOSITS, name="amount").rename(pd.Timestamp).rename_axis("date")
    assert Settings.of(deposits=series).deposits == Settings.of(deposits=series.reset_index()).deposits == DEPOSITS


def test_an_ambiguous_file_says_how_to_settle_it():
    text = "date,amount\n01/02/2024,5\n"
    with pytest.raises(NextopenError, match=r"row 2.* settle it with deposits=FILE:dates=day-first"):
        read("deposits", text)
    assert read("deposits", text, ":dates=day-first") == {"2024-02-01": 5}


@pytest.mark.parametrize(
    ("setting", "text", "message"),
    [
        ("deposits", "date,amount\n2024-01-02,5\n,7\n", "a.csv, row 3: the date is empty"),
        ("deposits", "date,amount\n2024-01-02,five\n2024-01-03,5\n", "row 2: amount 'five' is not a number"),
        ("deposits", "date,balance\n2024-01-02,5\n", "needs the columns `date` and `amount`"),
        ("deposits", "date,type,amount\n2024-01-02,Withdrawal,5\n", "row 2: .* must be negative"),
        ("deposits", "date,type,amount\n2024-01-02,Dividend,5\n", "row 2: 'Dividend' is no deposit"),
        ("deposits", "date,deposit,withdrawal\n2024-01-02,0,5\n", "'withdrawal' would be passed over"),
        ("holdings", "symbol,quantity\nA,5\nB,\n", "row 3: the quantity of B is empty"),
        ("holdings", "symbol,side,quantity\nA,Short,5\n", "row 2: .* must be negative"),
    ],
)
def test_a_table_that_would_be_misread_is_refused(setting, text, message):
    with pytest.raises(NextopenError, match=message):
        read(setting, text)


def test_a_run_is_repeated_without_its_files_and_compared_by_their_rows():
    nextopen.write_dataset(market({"A": [10, 11, 12, 9]}), "data")
    Path("held.csv").write_text("symbol,quantity\nA,7\n")
    for name, amount in (("one", 500), ("other", 600)):
        Path("in.csv").write_text(f"date,amount\n{date(1)},1\n{date(2)},{amount}\n")
        nextopen.replay("data", "equal", name=name, db="nextopen.db", deposits="in.csv", holdings="held.csv")
    Path("in.csv").unlink(), Path("held.csv").unlink()
    assert nextopen.rerun("one").same
    assert nextopen.diff_runs("one", "other").differences == [("deposits", date(2), "500", "600")]


def test_a_sweep_on_workers_ranks_time_weighted_excess_returns_and_notices_an_edited_file():
    data = nextopen.synthetic(6, 300, events=False)
    start, said = str(data.bars.date.min() + 14), []
    options = {"db": "nextopen.db", "cost_bps": 0, "cash_rate": "bill", "holdings": {"AAA": 9}, "start": start}

    def swept(amount, jobs):
        Path("in.csv").write_text(f"date,amount\n2000-06-01,{amount}\n")
        grid = {"deposits": "none,in.csv,-20000/monthly"}
        return nextopen.sweep(data, "equal", grid, jobs=jobs, keep="equity", say=said.append, **options)

    ranking = swept(9e6, 2).ranking
    alone = nextopen.replay(data, "equal", **options | {"db": None}).summary
    for figure in ("sharpe", "yearly_return", "max_drawdown"):
        assert ranking[figure].tolist() == pytest.approx([alone[figure]["equal"]] * 3)
    settings = nextopen.sql("SELECT settings FROM runs WHERE run LIKE '%in.csv'").iloc[0, 0]
    assert json.loads(settings)["deposits"] == {"2000-06-01": 9e6}
    swept(5, 1)
    assert "differs in its settings" in said[-1]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"date,amount\n2024-01-02,1,500.50\n", "a.csv, row 2: 3 cells, but the header has 2"),
        ("date,amount,note\n2024-01-02,5,Überweisung\n".encode("cp1252"), "deposits=FILE:encoding=cp1252"),
        (b"", "a.csv is empty"),
    ],
)
def test_a_file_that_cannot_be_read_is_not_taken_for_one_without_rows(content, cause):
    Path("a.csv").write_bytes(content)
    with pytest.raises(NextopenError, match=cause):
        Settings.of(deposits="a.csv")


def test_the_last_holding_is_no_footnote_and_a_column_can_be_named():
    assert read("holdings", "symbol,quantity\nA,5\nSUM,7\nTotal,12\n") == {"A": 5, "SUM": 7}
    with pytest.raises(NextopenError, match="row 3"):
        read("holdings", "symbol,quantity\nA,5\nMSFT\n")
    assert read("deposits", "Datum,Betrag\n2024-01-02,5\n", ":columns=Betrag:amount") == {"2024-01-02": 5}


def test_a_brokers_rows_for_cash_and_totals_are_no_holdings():
    rows = "Symbol,Quantity,Market Value\nA,5,$50\nCASH,2,$9\nCash & Cash Investments,--,$20\nAccount Total,--,$79\n"
    assert read("holdings", rows) == {"A": 5, "CASH": 2}
