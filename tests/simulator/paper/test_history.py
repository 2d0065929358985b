"""A feed may roll, be backfilled, rescaled or renamed, and the agent still sees one growing history."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from markets import date
from messy.vendors import LAYOUTS, vendors_file
from paper_tools import OTHERS, corrections, follow, notices, open_account, publish, wealth

import nextopen
from nextopen import paper
from nextopen.storage.database import Database


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch, without_workers):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_rescaled_history_is_a_split_or_a_dividend_and_rewrites_nothing(layout):
    days, splits, dividends = pd.bdate_range("2024-07-08", periods=30), np.ones(30), np.zeros(30)
    splits[[23, 27]], dividends[[21, 25]] = (4, 0.1), (4, 0.5)
    opens, closes, price = np.empty(30), np.empty(30), 200
    for day, move in enumerate(np.random.default_rng(0).normal(0, 0.004, 30)):
        opens[day] = price = round(price / splits[day] - dividends[day], 2)
        closes[day] = price = round(price * (1 + move), 2)
    for count in range(20, 31):
        columns = (column[:count] for column in (days, opens, closes, splits, dividends))
        vendors_file(layout, *columns).to_csv("ACME.csv", index=False, float_format="%.6f")
        if count == 20:
            paper.start("a", "ACME.csv", "hold")
        else:
            assert [(job.outcome, job.detail) for job in paper.run()] == [("booked", "")]
    ours = nextopen.load()
    np.testing.assert_allclose(
        ours.wealth["a"], nextopen.replay("ACME.csv", "hold", start=days[19]).wealth["hold"], 1e-6
    )
    assert (ours.positions["price"].iloc[-1], ours.fills["price"].iloc[0]) == (closes[-1], opens[20])
    assert nextopen.sql("SELECT * FROM first_equity_rows").empty
    assert ours.share_flows["kind"].tolist().count("split") == 2


def test_a_file_of_the_last_few_returns():
    days = pd.bdate_range("2024-06-24", "2024-07-12").drop(pd.Timestamp("2024-07-04"))
    for count in range(3, len(days) + 1):
        pd.DataFrame({"date": days[count - 3 : count], "symbol": "A", "return": 0.01}).to_csv("r.csv", index=False)
        if count == 3:
            paper.start("a", "r.csv", "hold", cost_bps=0, cash=10_000, closes_only_fill="previous-close")
        paper.run()
    assert wealth() == pytest.approx(10_000 * 1.01 ** np.arange(len(days) - 2))
    assert corrections().empty and nextopen.load().share_flows.empty


REMEMBERING = """
from nextopen import Agent
class Remembering(Agent):
    def on_start(self, day): self.ids, self.days = day.ids, 0
    def on_close(self, day):
        assert day.ids[: len(self.ids)] == self.ids
        assert (day.prices_array(self.days + 1)[:, 0] > 0).all()
        self.days += 1
        return {1: {"W": 1.0}, 3: {day.symbols[0]: 1.0}}.get(self.days)
"""


@pytest.mark.parametrize("rule", ["speed=0.5", "rebalance=weekly"])
@pytest.mark.parametrize("habit", ["rolls", "backfills", "backfills one", "renames", "renames and lists it"])
def test_ids_rules_and_history_stay_as_they_were(habit, rule):
    Path("remembering.py").write_text(REMEMBERING)
    rising = [100 + day for day in range(17)]
    for day in range(5, 17, 2):
        moved = habit.startswith("renames") and day > 7
        prices = {"B" if moved else "A": rising} | {"Z": [10] * 17}
        since = day - 4 if habit == "rolls" else 0 if day > 7 and habit.startswith("backfills") else 3
        if habit == "backfills one" and not since:
            prices = {name: [None] * 3 + bars[3:] for name, bars in (prices | OTHERS).items()} | {"Z": [10] * 17}
        publish(prices, [(8, "A", "rename", {"other": "B"})] * (moved and "lists" in habit), day + 1, since)
        paper.start("a", "data", f"remembering.py:{rule}", cost_bps=0) if day == 5 else None
        assert paper.run()[0].outcome != "failed"
    results = nextopen.load()
    assert results.equity["net_exposure"].iloc[-1] == pytest.approx(1)
    assert results.positions.sort_values("value")["asset"].iloc[-1] == f"A@{date(1 if habit == 'rolls' else 3)}"
    assert corrections().empty


def test_the_terms_of_a_merger_that_come_after_its_bars_have_rolled_away():
    for day in range(12):
        publish({"A": [100] * 3}, [(3, "A", "merger", {"amount": 130})] * (day > 9), day + 1, max(day - 4, 0))
        paper.run() if day else open_account()
    assert (wealth(), notices("assumed delisting")) == ([10_000] * 3 + [13_000] * 9, [])


@pytest.mark.parametrize("revise", [False, True])
def test_a_symbol_whose_history_is_replaced_is_another_company_unless_the_user_says_otherwise(revise):
    rng = np.random.default_rng(0)
    ours, theirs = (list((start * np.exp(rng.normal(0, 0.02, 12).cumsum())).round(2)) for start in (100, 7))
    publish({"A": ours[:8]})
    open_account()
    paper.run()
    publish({"A": theirs[:9]})
    [job] = paper.run(revise=revise)
    assert ("another company has the symbol" in job.detail) != revise
    publish({"A": theirs})
    paper.run()
    growth = theirs[-1] / theirs[1] if revise else ours[7] / ours[1]
    assert (wealth()[-1], nextopen.load().symbols["symbol"].tolist().count("A")) == (
        pytest.approx(10_000 * growth),
        2 - revise,
    )


def test_a_spun_off_share_that_has_not_traded_yet_is_worth_nothing_until_it_does():
    spin_off = [(2, "A", "spinoff", {"ratio": "1/4", "other": "C"})]
    publish({"A": [100, 100, 90]}, spin_off)
    open_account()
    assert paper.run()[0].outcome == "booked"
    follow(({"A": [100, 100, 90, 90], "C": [None, None, None, 40]}, spin_off))
    assert wealth() == [10_000, 10_000, 9000, 10_000]


def test_a_feed_that_contradicts_its_own_past_can_be_taken_as_it_stands():
    publish({"A": [100] * 3, "B": [50] * 3})
    open_account()
    paper.run()
    publish({"A": [100] * 2, "B": [None, None, 110, 110]}, [(2, "A", "rename", {"other": "B"})])
    [job] = paper.run()
    assert (job.outcome, "paper run --revise" in job.detail) == ("failed", True)
    paper.run(revise=True)
    assert wealth() == [10_000, 10_000, 11_000, 11_000]


def test_eight_real_stocks_through_two_splits(real_data):
    script = Path(__file__).parents[3] / "scripts" / "paper_vendors.py"
    command = [sys.executable, script, real_data / "sp500", "--start", "2014-06-05", "--end", "2014-06-10"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_an_order_to_sell_a_parent_still_covers_its_spin_off_after_a_restart():
    spin_off = [(2, "A", "spinoff", {"ratio": "1/4", "other": "C"})]
    prices = {"A": [100, 100, 90, 90, 90, 90], "C": [None, None, None, None, 40, 80]}
    publish({"A": [100]})
    open_account((0, "A", 1), (1, "A", 0))
    follow(*(({name: own[:days] for name, own in prices.items()}, spin_off * (days > 2)) for days in range(2, 7)))
    assert wealth() == [10_000, 10_000, 9000, 9000, 10_000, 10_000]


def test_a_short_history_that_was_rescaled_twice_is_still_the_same_company():
    true = np.array([100, 102, 99, 101, 103, 101.5, 102])
    publish({"A": list(true[:2])})
    open_account()
    for days, scale in ((3, 1 / 7), (4, 1 / 7), (5, 0.9 / 7), (6, 0.9 / 7), (7, 0.9 / 7)):
        publish({"A": list(true[:days] * scale)})
        paper.run()
    assert wealth()[-1] == pytest.approx(10_000)


def test_an_account_that_failed_is_still_open_and_cannot_be_deleted():
    publish({"A": [100]})
    open_account()
    shutil.rmtree("data")
    assert paper.run()[0].outcome == "failed"
    with Database("nextopen.db") as database, pytest.raises(nextopen.NextopenError, match="paper stop"):
        database.delete_runs(["a"])


def test_an_unlisted_rename_comes_after_a_takeover_paid_under_the_old_symbol():
    closes = [100, 103, 98, 101, 104, 100, 102, 110]
    publish({"A": [50], "B": closes[:1]})
    open_account()
    follow(({"A": [50] * 5, "B": closes[:5]}, []))
    follow(({"A": [50] * 6, "C": closes}, [(6, "A", "merger", {"ratio": "1/2", "other": "B"})]))
    assert wealth()[-1] == 11_000


def test_a_rename_that_is_listed_after_its_days_have_left_the_feed_keeps_the_date_that_was_booked():
    closes = [100, 103, 98, 101, 104, 100, 102, 105, 107, 110]
    publish({"A": closes[:1]})
    open_account()
    follow(({"A": closes[:5]}, []), ({"B": closes[:8]}, []))
    publish({"B": closes}, [(6, "A", "rename", {"other": "B"})], since=7)
    assert paper.run()[0].outcome == "booked"
    assert wealth()[-1] == pytest.approx(10_000 * 110 / 103)


@pytest.mark.parametrize("listed_at_first", [0, 1, 2])
def test_a_history_that_moved_twice_between_two_runs_is_followed(listed_at_first):
    closes = [100, 103, 98, 101, 104, 100, 102, 105, 107, 110]
    renames = [(5, "A", "rename", {"other": "B"}), (6, "B", "rename", {"other": "C"})]
    publish({"A": closes[:1]})
    open_account()
    follow(({"A": closes[:5]}, []), ({"C": closes[:8]}, renames[:listed_at_first]), ({"C": closes[:9]}, renames))
    publish({"C": closes}, renames, since=7)
    assert paper.run()[0].outcome == "booked"
    assert wealth()[-1] == pytest.approx(10_000 * 110 / 103)


def test_a_history_moves_again_after_a_rename_that_was_booked_before_it_was_listed():
    closes = [100, 103, 98, 101, 104, 100, 102, 105, 107, 110]
    renames = [(6, "A", "rename", {"other": "B"}), (9, "B", "rename", {"other": "C"})]
    publish({"A": closes[:1]})
    open_account()
    follow(({"A": closes[:5]}, []), ({"B": closes[:8]}, []))
    publish({"C": closes}, renames)
    assert paper.run()[0].outcome == "booked"
    assert wealth()[-1] == pytest.approx(10_000 * 110 / 103)


@pytest.mark.parametrize("since", [0, 5, 6, 8])
@pytest.mark.parametrize("listed", [6, 7])
def test_a_rename_may_be_listed_later_than_it_was_inferred_with_the_history_put_back(listed, since):
    closes = [100, 103, 98, 101, 104, 100, 102, 105, 107, 110]
    publish({"A": closes[:1]})
    open_account()
    follow(({"A": closes[:5]}, []), ({"B": closes[:8]}, []))
    bars = {"A": closes[:listed], "B": [None] * listed + closes[listed:]}
    publish(bars, [(listed, "A", "rename", {"other": "B"})], since=since)
    assert [(job.outcome, job.correction) for job in paper.run()] == [("booked", None)]
    assert wealth()[1:] == pytest.approx(10_000 * np.array(closes[1:]) / 103)


def test_a_short_history_that_is_rescaled_nearly_every_day_is_not_taken_for_another_companys():
    worth = np.array([100, 103, 98, 101, 104, 100, 102, 105, 107, 110])
    shares = np.array([1, 1, 1, 3, 6, 0.6, 1.2, 1.2, 1.2, 1.2])  # What one share has become.
    publish({"A": [100]})
    open_account()
    follow(*(({"A": list(worth[: day + 1] / shares[day])}, []) for day in range(1, 10)))
    assert wealth()[1:] == pytest.approx(10_000 * worth[1:] / 103)
    assert corrections().empty


def test_taking_contradictory_data_as_it_stands_keeps_the_decisions_about_a_history_that_moved():
    held, other = [100, 103, 98, 101, 104, 100, 102, 105, 107, 110], [50, 52, 49, 53, 51, 54, 50, 55, 52, 56]
    publish({"A": held[:1], "P": other[:1]})
    open_account()
    follow(({"A": held[:5], "P": other[:5]}, []), ({"B": held[:8], "Q": other[:8]}, []))
    # The vendor now says that Q came from another company, on a day when the stored Q was trading already.
    bars = {"B": held, "P": other, "R": [20] * 6, "Q": [None] * 6 + [20] * 4}
    publish(bars, [(6, "R", "rename", {"other": "Q"})])
    assert "--revise" in paper.run()[0].detail
    assert paper.run(revise=True)[0].outcome == "booked"
    assert wealth()[-1] == pytest.approx(10_000 * 110 / 103)
