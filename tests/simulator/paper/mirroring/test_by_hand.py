"""`paper fills`, on exports laid out as brokers' are."""

from pathlib import Path

import pytest
from markets import date
from paper_tools import follow, open_account, publish
from typer.testing import CliRunner

import nextopen
from nextopen import DataError, paper
from nextopen.cli import app
from nextopen.feeds.statements import read_trades

# Each has a purchase of 50 AAA at 100.10 on 15 March with a fee of 1, and a sale of 1,200 BBB at 9.99 on the 18th.
EXPORTS = {
    "plain": "date,symbol,quantity,price,fee\n2024-03-15,AAA,50,100.10,1\n2024-03-18,BBB,-1200,9.99,\n",
    "schwab": """"Transactions  for account XXXX-0000 as of 03/20/2024 10:00:00 ET"
"Date","Action","Symbol","Description","Quantity","Price","Fees & Comm","Amount"
"03/19/2024","Qualified Dividend","AAA","BUY MORE INC","","","","$12.00"
"03/19/2024","Reinvest Dividend","AAA","BUY MORE INC","","","","$12.00"
"03/19/2024 as of 03/18/2024","Sell Short","BBB","B CORP","1,200","$9.99","","$11,988.00"
"03/15/2024","Buy","AAA","BUY MORE INC","50","$100.10","$1.00","-$5,006.00"
"03/14/2024","MoneyLink Transfer","","Tfr BANK","","","","$20,000.00"
Transactions Total,"","","","","","","$26,982.00"
""",
    "fidelity": """

Run Date,Action,Symbol,Description,Type,Quantity,Price ($),Commission ($),Fees ($),Amount ($),Settlement Date
 03/18/2024, YOU SOLD B CORP (BBB) (Cash), BBB, B CORP,Cash,-1200,9.99,,,11988,03/20/2024
 03/17/2024, SHORT-TERM CAP GAIN B CORP (BBB) (Cash), BBB, B CORP,Cash,0.000,,,,3,
 03/15/2024, YOU BOUGHT A INC (AAA) (Cash), AAA, A INC,Cash,50,100.1,0.75,0.25,-5006,03/19/2024


"The figures above are for your own use, and are not advice."
"Date downloaded 03/20/2024 10:00 am"
""",
    "robinhood": """\
"Activity Date","Process Date","Settle Date","Instrument","Description","Trans Code","Quantity","Price","Amount","Fee"
"3/19/2024","3/19/2024","3/19/2024","AAA","A Inc
CUSIP: 000000000","SPL","50S","","",""
"3/18/2024","3/18/2024","3/20/2024","BBB","B Corp
CUSIP: 000000001","Sell","1200","$9.99","$11,988.00",""
"3/18/2024","3/18/2024","3/19/2024","AAA","AAA 4/19/2024 Call $110.00","BTO","1","$1.20","($120.00)",""
"3/15/2024","3/15/2024","3/19/2024","AAA","A Inc
CUSIP: 000000000","Buy","50","$100.10","($5,005.00)","$1.00"
""",
    "interactive brokers": """"ClientAccountID","Symbol","DateTime","Quantity","TradePrice","IBCommission","Buy/Sell"
"U0","AAA","20240315;093001","50","100.1","-1","BUY"
"U0","BBB","20240318;093002","-1200","9.99","0","SELL"
""",
    "orders": """symbol,side,qty,filled_qty,filled_avg_price,status,filled_at,commission
AAA,buy,80,50,100.1,expired,2024-03-15T13:30:01.5Z,1
AAA,buy,30,0,,canceled,,0
BBB,sell,1200,1200,9.99,filled,2024-03-18T13:30:01Z,0
""",
    "statuses": """Time;Ticker;Type;Shares;Price;Fees;Status
15.03.2024 15:30;AAA;Market buy;50;100,10;1,00;Filled
15.03.2024 15:31;AAA;Limit buy;50;90,00;0;Cancelled
18.03.2024 15:30;BBB;Market sell;1.200;9,99;0;Filled
""",
}


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def trades_in(text, **read):
    Path("export.csv").write_text(text)
    return sorted((str(trade.date), *trade[1:]) for table in read_trades("export.csv", read)[0] for trade in table)


@pytest.mark.parametrize("broker", EXPORTS)
def test_each_layout_gives_the_same_trades(broker):
    assert trades_in(EXPORTS[broker]) == [("2024-03-15", "AAA", 50, 100.1, 1), ("2024-03-18", "BBB", -1200, 9.99, 0)]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("date,symbol,Stück,price\n2024-03-15,AAA,5,10", "columns=HEADER:quantity"),
        ("date,symbol,Art,quantity,price\n2024-03-15,AAA,Verkauf,5,10", "purchases from sales.*Verkauf"),
        ("date,symbol,side,quantity,price\n2024-03-15,AAA,buy,5,10\n2024-03-15,AAA,buy,5,", "row 3: the price"),
        ("date,symbol,side,quantity,price\n2024-03-15,AAA,buy,5,10\n2024-03-15,AAA,buy,five,1", "row 3: quantity"),
        ("date,symbol,quantity,price\n03/04/2024,AAA,5,10", "dates=month-first"),
        ("date,symbol,quantity,price\n2024-03-15,AAA,1,200,10", "row 2: 5 cells"),
    ],
)
def test_what_is_unclear_is_refused(rows, message):
    with pytest.raises(DataError, match=message):
        trades_in(rows)


def test_rows_that_are_no_trades_are_named():
    Path("export.csv").write_text(EXPORTS["schwab"].replace('"Buy"', '"Ｂｕｙ "'))
    assert set(read_trades("export.csv", {})[1]) - {""} == {
        "Qualified Dividend",
        "Reinvest Dividend",
        "MoneyLink Transfer",
    }


def test_a_reinvested_dividend_is_a_purchase():
    found = trades_in("date,action,symbol,quantity,price\n2024-03-19,Reinvest Shares,AAA,0.12,100")
    assert found == [("2024-03-19", "AAA", 0.12, 100, 0)]


def test_the_advice_works():
    found = trades_in("date,symbol,Stück,price\n03/04/2024,AAA,5,10", columns="Stück:quantity", dates="month-first")
    assert found == [("2024-03-04", "AAA", 5, 10, 0)]


def export(*trades):
    lines = (f"{date(day)},{symbol},{shares},{price},1\n" for day, symbol, shares, price in trades)
    Path("export.csv").write_text("date,symbol,quantity,price,fee\n" + "".join(lines))
    return paper.fills("a", "export.csv")


def test_fills_are_compared_and_never_added_twice():
    prices = {"A": [100, 100, 100, 50], "B-B": [50] * 4, "C": [10] * 4}
    publish(prices, days=1)
    open_account((0, "A", 0.5), (0, "B-B", 0.3), (0, "C", 0.1))
    follow(({name: bars[:3] for name, bars in prices.items()}, ()))
    trades = [(1, "A", 25, 100.1), (1, "A", 25, 100.1), (1, "BB", 30, 49.9), (0, "A", 9, 1), (1, "ELSE", 1, 1)]
    assert str(export(*trades)) == (
        "a: added 3 fills; passed over 1 from before the start; passed over 1 in symbols that the data lacks (ELSE)."
    )
    assert "added 0 fills; 3 known" in CliRunner().invoke(app, ["paper", "fills", "a", "export.csv"]).stdout
    assert nextopen.sql("SELECT round(bps, 6) AS bps FROM mirror_fills")["bps"].tolist() == [10, 10, -20]
    misses = nextopen.sql("SELECT symbol, wanted, filled FROM mirror_misses ORDER BY 1")
    assert misses.values.tolist() == [["B-B", 60, 30], ["C", 100, 0]]
    assert export(*trades[1:], (2, "B.B", 30, 50)).added == 1

    follow((prices, [(3, "A", "split", {"ratio": "2"})]))
    holdings = nextopen.sql(f"SELECT symbol, quantity, gap FROM mirror_holdings WHERE date = '{date(3)}' ORDER BY 1")
    assert holdings.values.tolist() == [["A", 100, 0], ["B-B", 60, 0], ["C", 0, -0.1]]
    summary = paper.status().loc["a", "mirror"]
    assert "3.1 bps worse" in summary and "differed by 10.00% of equity, most in C" in summary
