"""A day that is unfinished, incomplete or suspect waits, says how to go on, and never waits for ever."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from markets import date, market
from paper_tools import OTHERS, at, follow, notices, open_account, publish, wealth, write_new_york

import nextopen
from nextopen import paper


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch, without_workers):
    monkeypatch.chdir(tmp_path)


def test_an_unfinished_bar_is_never_booked_even_if_the_file_is_not_updated():
    write_new_york(("2025-03-03", 100), ("2025-03-04", 101), written="2025-03-04T19:00")
    assert paper.start("a", "data", "hold", cash=10_000, cost_bps=0, clock=at("2025-03-04T19:00")).day == 3
    for now, reason in (
        ("2025-03-04T19:00", "not final until 2025-03-04 22:00"),
        ("2025-03-04T23:00", "before the close"),
    ):
        [job] = paper.run(clock=at(now))
        assert (job.outcome, job.days_booked, reason in job.detail) == ("waiting", 0, True)
    write_new_york(("2025-03-03", 100), ("2025-03-04", 98), written="2025-03-04T22:00")
    paper.run(clock=at("2025-03-04T23:00"))
    assert wealth() == [10_000, 9800]


def test_a_catch_up_books_days_in_order_and_marks_decisions_made_after_their_open():
    write_new_york(*((f"2025-03-0{day}", 100) for day in (3, 4, 5, 6)))
    paper.start("a", "data", "equal", clock=at("2025-03-03T22:00"))
    paper.run(clock=at("2025-03-06T23:00"))
    assert nextopen.sql("SELECT late FROM targets ORDER BY date")["late"].tolist() == [0, 1, 1, 0]
    assert nextopen.sql("SELECT max(decided_at) FROM targets").iloc[0, 0] == "2025-03-06T23:00:00+00:00"


def test_a_closure_that_the_calendar_knows_is_simply_no_day():
    write_new_york(("2025-01-08", 100), ("2025-01-10", 100))
    paper.start("a", "data", "hold", clock=at("2025-01-08T22:00"))
    paper.run(clock=at("2025-01-10T22:00"))
    assert (nextopen.sql("SELECT date FROM fills")["date"].tolist(), notices("closure")) == (["2025-01-10"], [])


@pytest.mark.parametrize("declared", [False, True])
def test_an_unplanned_closure_delays_an_account_but_does_not_stall_it(declared):
    write_new_york(("2025-03-03", 100))
    paper.start("a", "data", "hold", clock=at("2025-03-03T22:00"))
    assert "no bars for 2025-03-04" in paper.run(clock=at("2025-03-04T22:00"))[0].detail
    write_new_york(("2025-03-03", 100), ("2025-03-05", 100))
    assert "skips 2025-03-04" in paper.run(clock=at("2025-03-05T22:00"))[0].detail
    if declared:
        Path("data/dataset.toml").write_text('format = 1\nclosures = ["2025-03-04"]\n')
    assert paper.run(clock=at("2025-03-05T22:00" if declared else "2025-03-06T22:00"))[0].last_day == "2025-03-05"
    assert len(notices("closure")) == (not declared)


@pytest.mark.parametrize("then", ["filled in", "accepted", "passed over"])
def test_a_mostly_empty_day_waits(then):
    def publish_with_gap(days):
        data = market(
            {"A": [100, 100, 110, 120, 120, 120][:days]} | {s: [10, 10, None, 10, 10, 10][:days] for s in "XYZ"}
        )
        nextopen.write_dataset(data, "data")

    publish_with_gap(3)
    open_account()
    [job] = paper.run()
    assert (job.outcome, job.last_day, "3 of 4 assets" in job.detail) == ("waiting", date(1), True)
    if then == "filled in":
        publish({"A": [100, 100, 110]})
    elif then == "passed over":
        publish_with_gap(6)
    paper.run(accept=[date(2)] if then == "accepted" else [])
    assert wealth()[2:] == ([12_000] * 3 if then == "passed over" else [11_000])


def test_two_days_of_stray_rows_are_both_a_closure():
    nextopen.write_dataset(market({"A": [100] * 7} | {s: [10, 10, None, None, 10, 10, 10] for s in "XYZ"}), "data")
    open_account()
    assert paper.run()[0].days_booked == 4


def test_broken_data_fails_the_run_and_leaves_the_account_as_it_was():
    write_new_york(("2025-03-03", 100))
    paper.start("a", "data", "hold")
    write_new_york(("2025-03-03", 100), ("2025-03-04", -1))
    [job] = paper.run()
    assert (job.outcome, "bars.csv, row 3" in job.detail, paper.status()["status"]["a"]) == ("failed", True, "active")
    write_new_york(("2025-03-03", 100), ("2025-03-04", 100))
    assert paper.run()[0].days_booked == 1


def test_a_closure_is_taken_back_when_its_bars_come():
    prices = {"A": [100, 100, 110, 120, 120, 120]}
    nextopen.write_dataset(market(prices | {symbol: [10, 10, None, 10, 10, 10] for symbol in OTHERS}), "data")
    open_account()
    paper.run()
    assert follow((prices, [])).days_booked == 0
    assert wealth() == [10_000, 10_000, 11_000, 12_000, 12_000, 12_000]


def test_a_feed_that_loses_most_symbols_for_good_is_booked_after_three_days():
    outcomes = []
    for days in range(2, 7):
        nextopen.write_dataset(market({"A": [100] * days} | {symbol: [10, 10] for symbol in OTHERS}), "data")
        open_account(stale_days=60) if days == 2 else None
        outcomes.append(paper.run()[0].last_day)
    assert outcomes == [date(1)] * 4 + [date(5)]


def test_each_file_is_final_by_its_own_time():
    def write(symbol, closes, written):
        days = [f"2025-03-0{3 + day},100,{close}\n" for day, close in enumerate(closes)]
        Path(f"data/{symbol}.csv").write_text("Date,Open,Close\n" + "".join(days))
        os.utime(f"data/{symbol}.csv", (at(written)().timestamp(),) * 2)

    Path("data").mkdir()
    for symbol in "AB":
        write(symbol, [100], "2025-03-03T22:00")
    paper.start("a", "data", "hold", cash=10_000, cost_bps=0, clock=at("2025-03-03T23:00"))
    write("A", [100, 93], "2025-03-04T17:00")
    write("B", [100, 100], "2025-03-04T22:00")
    [job] = paper.run(clock=at("2025-03-04T23:00"))
    assert (job.outcome, "A.csv was last written at 2025-03-04 17:00" in job.detail) == ("waiting", True)
    write("B", [100, 100, 100], "2025-03-05T22:00")  # A is never written again, so it counts as halted.
    assert paper.run(clock=at("2025-03-06T01:00"))[0].last_day == "2025-03-05"
    assert wealth() == [10_000] * 3


def test_bars_on_every_day_of_the_week_are_final_at_midnight():
    def write(days, now):
        pd.DataFrame({"Date": pd.date_range("2024-07-01", periods=days), "Open": 5, "Close": 5}).to_csv(
            "BTC.csv", index=False
        )
        os.utime("BTC.csv", (at(now)().timestamp(),) * 2)
        return at(now)

    paper.start("a", "BTC.csv", "hold", clock=write(8, "2024-07-09T02:00"))
    assert "not final until 2024-07-10 01:00" in paper.run(clock=write(9, "2024-07-09T22:30"))[0].detail
    assert paper.run(clock=write(9, "2024-07-10T01:10"))[0].last_day == "2024-07-09"


@pytest.mark.parametrize(
    ("then", "last_day", "final"),
    [
        ([100], 2, 10_000),
        ([50, 50], 3, 5000),
        ("accept", 2, 5000),
        ([50, 100], 1, 10_000),
        ([50, 100, 100, 100], 5, 10_000),
    ],
    ids=["mended", "borne out", "accepted", "a spike", "a spike that stays"],
)
def test_a_suspect_bar_waits(then, last_day, final):
    publish({"A": [100, 100, 50]})
    open_account()
    [job] = paper.run()
    assert (job.outcome, job.last_day) == ("waiting", date(1))
    assert all(part in job.detail for part in ("A: 100 to 50", str(Path("data").absolute()), f"--accept {date(2)}"))
    assert job.detail in paper.status()["problems"]["a"][0]
    if then != "accept":
        publish({"A": [100, 100, *then]})
    assert paper.run(accept=[date(2)] * (then == "accept"))[0].last_day == date(last_day)
    assert wealth()[-1] == final
    assert ((2, "A") in notices("suspect bar")) == (last_day > 1 and then != [100])


@pytest.mark.parametrize(("targets", "waits"), [([(0, "W", 1)], False), ([(0, "W", 1), (2, "A", 1)], True)])
def test_only_assets_that_are_held_or_wanted_can_hold_a_day_up(targets, waits):
    publish({"A": [100, 100, 50]})
    open_account(*targets)
    assert (paper.run()[0].outcome == "waiting") == waits


def test_a_crash_on_heavy_volume_is_news_here_as_it_is_in_data_check():
    data = market({"A": [100 + day % 3 for day in range(25)] + [50]} | {"W": [10] * 26}, volume=1000)
    data.bars.volume[25] = 50_000
    nextopen.write_dataset(data, "data")
    open_account()
    assert paper.run()[0].last_day == date(25)
    assert notices("suspect bar") == []
    assert "unrecorded_split" not in {finding.kind for finding in nextopen.check_data("data")}


def test_a_holding_that_vanishes_from_the_data_waits_a_day_and_is_then_a_halt():
    publish({"A": [100, 100]})
    open_account()
    paper.run()
    publish({"W": [10] * 3})
    assert "A: the data has lost all of its bars" in paper.run()[0].detail
    publish({"W": [10] * 6})
    paper.run()
    assert (wealth(), notices("assumed delisting")) == ([10_000] * 6, [(4, "A")])


def test_an_account_without_enough_history_keeps_saying_so_until_it_has_it():
    prices = {symbol: list(100 + np.random.default_rng(seed).normal(size=14)) for seed, symbol in enumerate("AB")}
    said = []
    for day in range(3, 9):
        publish(prices, days=day + 1, since=day - 3)
        if day == 3:
            paper.start("a", "data", "min-variance:window=7")
        said.append((paper.run(until=date(day))[0].detail, paper.status()["problems"]["a"][0]))
    assert said[:4] == [
        (f"holds cash until there are 7 daily returns; there are {count}",) * 2 for count in range(3, 7)
    ]
    assert (said[-1][0], len(nextopen.load().fills)) == ("", 2)


def test_caveats_follow_the_data():
    def caveats():
        return " ".join(paper.status()["caveats"]["a"])

    publish({"A": [100, 100]})
    open_account((0, "W", 1))
    assert "split" not in caveats()
    follow(({"A": [100, 100, 50, 50]}, []))
    assert "unrecorded split" in caveats()
    follow(({"A": [100, 100, 50, 50, 50]}, [(2, "A", "split", {"ratio": "2"})]))
    assert "split" not in caveats()
