"""Live data is messy: it comes unfinished, late, restated or not at all."""

import datetime
import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from fakes import FakeServices, evening
from markets import date, market, rows, take

import nextopen
from nextopen import paper

OTHERS = {symbol: [10] * 99 for symbol in "WXYZ"}


def at(moment):
    return lambda: datetime.datetime.fromisoformat(moment + "Z")


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def publish(prices, actions=(), days=None, **tables):
    """Asset A and friends, beside four that never move."""
    days = days or max(map(len, prices.values()))
    nextopen.write_dataset(
        market({name: bars[:days] for name, bars in (prices | OTHERS).items()}, actions, **tables), "data"
    )


def open_account(*targets):
    """With 10,000 and no costs. Targets are (day, symbol, weight)."""
    lines = [f"{date(day)},{symbol},{weight}\n" for day, symbol, weight in targets or [(0, "A", 1)]]
    Path("targets.csv").write_text("date,symbol,weight\n" + "".join(lines))
    paper.start("a", "data", "weights:file=targets.csv", start=date(0), cash=10_000, cost_bps=0, stale_days=3)


def wealth():
    results = nextopen.load()
    assert results.pnl["pnl"].sum() == pytest.approx(results.wealth["a"].iloc[-1] - 10_000)
    return results.wealth["a"].round(6).tolist()


def notices(kind):
    found = nextopen.load().notices.fillna("")
    return rows(found[found["kind"] == kind], "day", "symbol")


def write_new_york(*days, written="2027-01-01T00:00"):
    Path("data").mkdir(exist_ok=True)
    Path("data/bars.csv").write_text(
        "date,symbol,open,close\n" + "".join(f"{day},A,100,{close}\n" for day, close in days)
    )
    os.utime("data/bars.csv", (at(written)().timestamp(),) * 2)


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


def test_restated_prices_leave_the_books_alone_and_get_one_notice():
    publish({"A": [100, 100, 100]})
    open_account()
    paper.run()
    for prices in ([100, 101, 100, 100], [100, 101, 100, 100, 100]):
        publish({"A": prices})
        paper.run()
    assert (wealth(), notices("restated")) == ([10_000] * 5, [(3, "A")])


def test_history_rescaled_for_a_split_is_no_loss():
    publish({"A": [100, 100]})
    open_account()
    paper.run()
    publish({"A": [50, 50, 51]}, [(2, "A", "split", {"ratio": "2"})])
    paper.run()
    assert wealth() == [10_000, 10_000, 10_200]


def test_a_late_dividend_is_paid_once_on_the_shares_held_at_its_ex_date():
    prices = [100, 100, 99, 99, 99, 99]
    publish({"A": prices[:4]})
    open_account((0, "A", 1), (1, "W", 1))
    paper.run()
    for days in (5, 6):
        publish({"A": prices[:days]}, [(2, "A", "dividend", {"amount": 1}), (3, "A", "dividend", {"amount": 0.01})])
        paper.run()
    assert rows(nextopen.load().cash_flows, "day", "kind", "amount")[1:] == [(4, "dividend", 100)]
    assert (wealth()[3:], notices("late action")) == ([9900, 10_000, 10_000], [(4, "A")])


@pytest.mark.parametrize("together", [False, True])
def test_an_unreported_split_is_noticed_and_made_good_when_it_arrives(together):
    prices = [100, 100, 50, 49, 49, 49]
    actions = [(2, "A", "split", {"ratio": "2"}), (3, "A", "dividend", {"amount": 1})]
    publish({"A": prices[:4]}, [] if together else actions[1:])
    open_account()
    paper.run()
    assert notices("possible split") == [(2, "A")]
    for days in (5, 6):
        publish({"A": prices[:days]}, actions)
        paper.run()
    assert wealth()[2:] == [5000, 4900 if together else 5000, 10_000, 10_000]


@pytest.mark.parametrize("silent_days", [1, 4])
def test_late_merger_terms_replace_the_last_price_even_after_an_assumed_delisting(silent_days):
    publish({"A": [100, 100]}, days=2 + silent_days)
    open_account()
    paper.run()
    publish({"A": [100, 100]}, [(2, "A", "merger", {"amount": 70, "ratio": "5", "other": "W"})], days=3 + silent_days)
    paper.run()
    assert (wealth()[-2:], paper.status()["holdings"]["a"]) == ([10_000, 12_000], {"W": 500})


def test_a_late_spin_off_is_received():
    prices = {"A": [100, 100, 90, 90], "C": [None, None, 40, 40]}
    publish(prices, days=3)
    open_account()
    paper.run()
    publish(prices, [(2, "A", "spinoff", {"ratio": "1/4", "other": "C"})])
    paper.run()
    assert wealth()[2:] == [9000, 10_000]


@pytest.mark.parametrize(("day", "amount"), [(1, 1), (2, 1.5), (3, 1), (4, 1)])
def test_a_dividend_whose_date_or_amount_changes_is_not_paid_again(day, amount):
    publish({"A": [100] * 3}, [(2, "A", "dividend", {"amount": 1})])
    open_account()
    paper.run()
    for days in (4, 5, 6):
        publish({"A": [100] * days}, [(day, "A", "dividend", {"amount": amount})])
        paper.run()
    assert rows(nextopen.load().cash_flows, "day", "amount")[1:] == [(2, 100)]
    assert 1 <= len(notices("restated")) <= 2


def test_backdated_membership_applies_from_the_day_it_is_learnt():
    publish({"A": [100] * 3}, members=[("A", 0, None)])
    open_account()
    paper.run()
    publish({"A": [100] * 5}, members=[("A", 0, 1)])
    paper.run()
    assert rows(nextopen.load().fills, "day", "quantity", "reason")[1:] == [(4, -100, "index exit")]


def test_ids_survive_new_tickers_with_history_and_a_longer_past():
    publish({"M": [100] * 3})
    open_account((0, "M", 1))
    paper.run()
    for days in (5, 6):
        flat = {symbol: [10] * (days + 1) for symbol in ("A", *OTHERS)}
        longer = market(flat | {"M": [100] * days + [100 + days]})
        dates = np.busday_offset(longer.bars.date, -1)
        nextopen.write_dataset(replace(longer, bars=replace(longer.bars, date=dates)), "data")
        paper.run()
    results = nextopen.load()
    assert (wealth()[-1], len(results.fills)) == (10_600, 1)
    assert set(results.positions["asset"]) == set(results.fills["asset"]) == {f"M@{date(0)}"}
    assert results.symbols["symbol"].tolist().count("M") == 1


def test_a_late_rename_joins_the_two_histories():
    prices = {"A": [100, 100], "B": [None, None, 110, 120]}
    publish(prices, days=3)
    open_account()
    paper.run()
    publish(prices, [(2, "A", "rename", {"other": "B"})])
    paper.run()
    assert (wealth(), paper.status()["holdings"]["a"]) == ([10_000, 10_000, 10_000, 12_000], {"B": 100})


def test_a_holding_that_vanishes_from_the_data_is_not_sold_unasked():
    publish({"A": [100, 100]})
    open_account()
    paper.run()
    publish({"W": [10] * 3})
    Path("targets.csv").write_text(f"date,symbol,weight\n{date(0)},W,0\n")
    assert "lost all of A" in paper.run()[0].detail
    paper.run(accept=[date(2)])
    assert (wealth(), notices("assumed delisting")) == ([10_000] * 3, [(2, "A")])


def test_broken_data_fails_the_run_and_leaves_the_account_as_it_was():
    write_new_york(("2025-03-03", 100))
    paper.start("a", "data", "hold")
    write_new_york(("2025-03-03", 100), ("2025-03-04", -1))
    [job] = paper.run()
    assert (job.outcome, "bars.csv, row 3" in job.detail, paper.status()["status"]["a"]) == ("failed", True, "active")
    write_new_york(("2025-03-03", 100), ("2025-03-04", 100))
    assert paper.run()[0].days_booked == 1


def test_a_fetched_dataset_is_refreshed_and_an_outage_delists_nothing():
    days = {"2024-03-01": 100, "2024-03-04": 100, "2024-03-05": 51, "2024-03-06": 52}
    with FakeServices() as services:
        yahoo = services.yahoo

        def run_on(day):
            yahoo.now = evening(day)
            return paper.run(clock=lambda: yahoo.now)[0]

        yahoo.add("A", days, splits={"2024-03-05": 2})
        yahoo.now = evening("2024-03-01")
        nextopen.fetch("yahoo", "data", symbols=["A"], now=yahoo.now)
        paper.start("a", "data", "hold", cash=10_000, cost_bps=0, clock=lambda: yahoo.now)
        assert run_on("2024-03-04").days_booked == 1
        yahoo.outage = 404
        job = run_on("2024-03-05")
        assert (job.outcome, job.days_booked, paper.status()["holdings"]["a"]) == ("failed", 0, {"A": 100})
        yahoo.outage = None
        yahoo.add("A", days | {"2024-03-04": 101}, splits={"2024-03-05": 2})
        assert run_on("2024-03-05").days_booked == run_on("2024-03-06").days_booked == 1
    assert wealth() == [10_000, 10_000, 10_200, 10_400]
    assert len(notices("restated")) == 1


def test_a_restated_dividend_does_not_swallow_the_next_one():
    publish({"A": [100] * 3}, [(2, "A", "dividend", {"amount": 0.5})])
    open_account()
    paper.run()
    for days in (4, 5, 6):
        publish({"A": [100] * days}, [(2, "A", "dividend", {"amount": 0.51}), (5, "A", "dividend", {"amount": 2})])
        paper.run()
    assert rows(nextopen.load().cash_flows, "day", "amount")[1:] == [(2, 50), (5, 200)]


def test_terms_that_come_later_replace_a_delisting_that_had_none():
    publish({"A": [100, 100]}, [(2, "A", "delist", {})], days=4)
    open_account()
    paper.run()
    for days in (5, 6):
        publish({"A": [100, 100]}, [(2, "A", "merger", {"amount": 150})], days=days)
        paper.run()
    assert wealth()[3:] == [10_000, 15_000, 15_000]


def test_shares_from_a_split_learnt_after_a_merger_get_its_terms():
    actions = [(3, "A", "merger", {"amount": 50}), (2, "A", "split", {"ratio": "2"})]
    publish({"A": [100, 100, 50]}, actions[:1], days=5)
    open_account()
    paper.run()
    publish({"A": [100, 100, 50]}, actions, days=6)
    paper.run()
    assert wealth()[4:] == [5000, 10_000]


def test_profit_survives_an_asset_that_leaves_the_data_and_returns():
    prices = [100, (100, 110), 110, 110, 110, 110, (110, 121)]
    publish({"A": prices[:3]})
    open_account((0, "A", 1), (1, "W", 0), (5, "A", 1))
    paper.run()
    targets = Path("targets.csv").read_text()
    Path("targets.csv").write_text(f"date,symbol,weight\n{date(0)},W,0\n")
    publish({"W": [10] * 4})
    paper.run()
    Path("targets.csv").write_text(targets)
    publish({"A": prices})
    paper.run()
    assert (wealth()[-1], rows(nextopen.load().pnl, "symbol", "pnl")) == (12_100, [("A", 2100)])


def test_late_merger_shares_get_what_the_buyer_has_done_since():
    prices = {"A": [100, 100], "B": [100, 100, 100, 50, 49, 49, 49]}
    actions = [(3, "B", "split", {"ratio": "2"}), (4, "B", "dividend", {"amount": 1})]
    publish(prices, actions, days=5)
    open_account()
    paper.run()
    publish(prices, [*actions, (2, "A", "merger", {"ratio": "1", "other": "B"})])
    paper.run()
    assert (wealth()[-1], paper.status()["holdings"]["a"], paper.status()["cash"]["a"]) == (10_000, {"B": 200}, 200)


def test_a_split_that_turns_out_to_be_a_spin_off_is_not_booked_as_both():
    prices = {"A": [100, 100, 80, 80], "C": [None, None, 20, 20]}
    publish(prices, [(2, "A", "split", {"ratio": "1.25"})], days=3)
    open_account()
    paper.run()
    publish(prices, [(2, "A", "spinoff", {"ratio": "1", "other": "C"})])
    paper.run()
    assert (wealth(), notices("restated")) == ([10_000] * 4, [(3, "A")])


def test_two_days_of_stray_rows_are_both_a_closure():
    nextopen.write_dataset(market({"A": [100] * 7} | {s: [10, 10, None, None, 10, 10, 10] for s in "XYZ"}), "data")
    open_account()
    assert paper.run()[0].days_booked == 4


def test_a_feed_that_keeps_only_recent_days():
    data = market({"A": [100] * 20} | {"W": [10] * 20}, [(day, "A", "dividend", {"amount": 1}) for day in (2, 9, 16)])
    for day in range(20):
        recent = (data.bars.date <= np.datetime64(date(day))) & (data.bars.date >= np.datetime64(date(day - 7)))
        nextopen.write_dataset(replace(data, bars=take(data.bars, recent)), "data")
        paper.run() if day else open_account()
    assert (wealth()[-1], notices("restated"), len(nextopen.load().symbols)) == (10_300, [], 2)


def test_shares_bought_under_a_new_symbol_join_the_old_holding_when_the_rename_is_learnt():
    prices = {"A": [100, 100], "B": [None, None, 100, 100, 100]}
    publish(prices, days=4)
    open_account((0, "A", 0.5), (2, "B", 0.5))
    paper.run()
    publish(prices, [(2, "A", "rename", {"other": "B"})])
    paper.run()
    assert (wealth()[-1], notices("assumed delisting")) == (10_000, [])
    assert rows(nextopen.load().fills, "day", "quantity")[-1] == (4, -100)  # A's sale had been waiting for an open
