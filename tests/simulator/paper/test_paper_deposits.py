"""Deposits, opening holdings, rates and costs by size in paper accounts."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from markets import VIEWS, cut, date, market, rows, table
from own_broker import FlatFeeBroker
from paper_tools import OTHERS, corrections, follow, open_account, publish
from typer.testing import CliRunner

import nextopen
from nextopen import NextopenError, paper
from nextopen.cli.paper import app
from nextopen.market.dataset import SeriesTable
from nextopen.paper.mirroring.simulated import read_simulated
from nextopen.storage.accounts import read_accounts
from nextopen.storage.reader import reading


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def column(name):
    return nextopen.load("a").equity[name].round(6).tolist()


def test_a_deposit_comes_at_the_next_open_and_a_correction_books_it_again():
    publish({"A": [100]})
    open_account((0, "A", 1), (1, "A", 1))
    follow(({"A": [100, 100]}, []))
    assert CliRunner().invoke(app, ["deposit", "a", "5500"]).exit_code == 0
    assert f"To be booked: a deposit of 5,500.00, from {date(2)}." in CliRunner().invoke(app, ["status"]).output
    assert rows(paper.orders(), "symbol", "order") == [("A", 55)]
    follow(({"A": [100, 100, 110]}, []))
    assert (column("equity"), column("wealth")) == ([10_000, 10_000, 16_500], [10_000, 10_000, 11_000])
    assert paper.status()["return"]["a"] == pytest.approx(0.1) and nextopen.rerun("a").same

    follow(({"A": [100, 100, (100, 110), 110]}, []))
    assert (column("equity")[2:], column("wealth")[2:], len(corrections())) == ([17_050] * 2, [11_000] * 2, 1)
    assert rows(nextopen.sql("SELECT * FROM deposits"), "day", "amount") == [(2, 5500)]


def test_a_withdrawal_shows_in_the_orders_and_leaves_a_mirrors_weights_alone():
    publish({"A": [100]})
    open_account()
    follow(({"A": [100, 100]}, []))
    assert CliRunner().invoke(app, ["deposit", "a", "-4000"]).exit_code == 0
    assert rows(paper.orders(), "symbol", "order") == [("A", -40)]
    with reading("nextopen.db") as connection:
        assert read_simulated(connection, read_accounts(connection)[0], "nextopen.db").weight("A") == pytest.approx(1)
    follow(({"A": [100] * 3}, []))
    assert rows(nextopen.load("a").fills, "quantity", "reason")[-1] == (-40, "withdrawal")


def test_a_deposit_that_cannot_be_booked_is_refused():
    publish({"A": [100]})
    open_account()
    paper.start("own", "data", "hold", broker=FlatFeeBroker)
    paper.deposit("a", -6000)
    for name, amount, when, message in [
        ("a", -6000, None, "has 4,000.00, so 6,000.00 cannot be withdrawn"),
        ("a", float("nan"), None, "must be a number"),
        ("a", 5, date(0), f"must be {date(1)} or later"),
        ("own", 5, None, "does not implement deposits"),
    ]:
        with pytest.raises(NextopenError, match=message):
            paper.deposit(name, amount, date=when)
    paper.stop("a")
    with pytest.raises(NextopenError, match="a is stopped"):
        paper.deposit("a", 5)
    assert len(nextopen.sql("SELECT * FROM deposits")) == 1


def test_edited_files_change_nothing_even_in_a_correction():
    Path("in.csv").write_text(f"date,amount\n{date(1)},500\n{date(3)},70\n")
    Path("held.csv").write_text("symbol,quantity\nA,10\n")
    publish({"A": [100]})
    Path("keep.py").write_text("def keep(day):\n    return None\n")
    paper.start("a", "data", "keep.py:keep", cash=0, deposits="in.csv", holdings="held.csv")
    follow(({"A": [100, 100]}, []))
    Path("in.csv").write_text(f"date,amount\n{date(1)},9\n")
    Path("held.csv").unlink()
    follow(({"A": [80, 100, 100, 100]}, []))
    assert (column("equity"), column("wealth")) == ([800, 1500, 1500, 1570], [800, 1000, 1000, 1000])
    assert (column("benchmark")[0], rows(nextopen.load("a").trades, "symbol", "pnl")) == (800, [("A", 200)])

    paper.edit("a", agent="equal:speed=auto")  # Its shadows are new, and have no cash but for the holdings.
    assert follow(({"A": [80, 100, 100, 100, 100]}, [])).outcome == "booked"
    assert follow(({"A": [81, 100, 100, 100, 100, 100]}, [])).outcome == "booked"


def test_fills_by_hand_add_to_the_opening_holdings():
    publish({"A": [100]})
    open_account(holdings={"A": 10})
    follow(({"A": [100, 100]}, []))
    Path("fills.csv").write_text(f"date,symbol,quantity,price\n{date(1)},A,100,100\n")
    paper.fills("a", "fills.csv")
    assert rows(nextopen.sql("SELECT * FROM mirror_holdings"), "quantity", "gap") == [(110, 0)]


def test_a_rate_that_is_published_late_corrects_the_accounts_that_follow_it():
    def publish_with(days, rates):
        series = SeriesTable(np.array([date(day) for day in range(len(rates))], "M8[D]"), {"r": np.array(rates)})
        nextopen.write_dataset(replace(market({name: [10] * days for name in OTHERS}), series=series), "data")

    publish_with(1, [0.0])
    open_account((0, "W", 0), cash_rate="r")
    paper.start("fixed", "data", "hold")
    for days, rates in ((3, [0.0]), (4, [0.0, 0.365])):
        publish_with(days, rates)
        paper.run()
    assert column("financing") == [0, 0, 10, 10.01]
    assert rows(corrections(), "run", "cause") == [("a", f"the series r on {date(1)}: 0 is now 0.365")]


def test_an_account_equals_a_replay_and_its_orders_are_what_gets_booked():
    data = nextopen.synthetic(8, 48, 2, events=False)
    last_closes = pd.Series(data.bars.close).groupby(data.bars.symbol.codes).shift().to_numpy()
    data = replace(data, bars=replace(data.bars, open=last_closes))
    days = np.unique(data.bars.date)[5:]
    settings = {"cash": 5e5, "holdings": {"AAA": 500}, "deposits": "-30000/weekly", "cash_rate": "bill"}
    settings |= {"min_fee": 4, "fee_per_share": 0.01, "impact": 3, "start": days[0], "db": "nextopen.db"}
    nextopen.write_dataset(cut(data, days[0]), "data")
    paper.start("a", "data", "equal:speed=auto,rebalance=3", **settings)
    for day in days[13:26]:
        nextopen.write_dataset(cut(data, day), "data")
        expected = paper.orders().query("order != 0").set_index("symbol")["order"].sort_index()
        [job] = paper.run()
        if job.days_booked == 1:  # Every asset opens at its last close, as the preview assumes.
            booked = table("nextopen.db", "fills", "a", f"date = '{day}'").set_index("symbol")["quantity"].sort_index()
            assert booked.to_dict() == pytest.approx(expected.to_dict(), rel=1e-6)
    nextopen.replay("data", "equal:speed=auto,rebalance=3", name="b", **settings)
    for view in (*VIEWS, "trades"):
        pd.testing.assert_frame_equal(*(table("nextopen.db", view, run) for run in "ab"), check_exact=view != "trades")
    assert "withdrawal" in set(nextopen.load("a").fills["reason"])
    assert nextopen.load().statistics().T.drop_duplicates().nunique(axis=1).max() == 1


def test_a_withdrawal_leaves_enough_for_those_on_record_for_later():
    publish({"A": [100]})
    open_account()
    paper.deposit("a", -6000, date=date(5))
    with pytest.raises(NextopenError, match=r"has 4,000.00, so 5,000.00 cannot be withdrawn"):
        paper.deposit("a", -5000)
    paper.deposit("a", 1000, date=date(5))
    paper.deposit("a", -5000)
