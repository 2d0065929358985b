"""When the past changes, the books are worked out again from the decisions on record."""

import subprocess
import sys
from pathlib import Path

import pytest
from fakes import FakeServices, evening
from markets import date, market, rows, table
from paper_tools import OTHERS, at, corrections, follow, notices, open_account, publish, wealth

import nextopen
from nextopen import paper


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch, without_workers):
    monkeypatch.chdir(tmp_path)


def test_any_feed_that_comes_right_leaves_the_books_of_a_replay():
    script = Path(__file__).parents[3] / "scripts" / "paper_feeds.py"
    done = subprocess.run([sys.executable, script, "--seeds", "3"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_a_misprinted_open_is_corrected_and_the_first_figures_are_kept():
    publish({"A": [100]})
    open_account()
    follow(({"A": [100, (0.1, 100), 100]}, []))
    decided = table("nextopen.db", "targets", "a")
    job = follow(({"A": [100, 100, 100, 100]}, []), clock=at("2024-02-01T12:00"))
    assert wealth() == [10_000] * 4
    first_figures = [10_000, 10_000_000, 10_000_000, 10_000]
    assert nextopen.sql("SELECT as_booked FROM equity")["as_booked"].tolist() == first_figures
    assert nextopen.load().equity["as_booked"].tolist() == first_figures
    cause = f"A on {date(1)}: an open of 0.1 is now 100"
    assert corrections().to_numpy().tolist() == [
        ["a", "2024-02-01T12:00:00+00:00", date(1), "A", cause, 10_000_000, 10_000, f"A@{date(0)}"]
    ]
    said = f"corrected from {date(1)}: {cause}. Equity of 10,000,000.00 is now 10,000.00"
    assert said in str(job) and paper.status()["corrections"]["a"] == [said]
    assert table("nextopen.db", "targets", "a").equals(decided)


def test_no_agent_is_asked_again():
    Path("counting.py").write_text(
        "from nextopen import Agent\n"
        "class Counting(Agent):\n"
        "    def on_close(self, day):\n"
        "        open('asked', 'a').write(f'{day.history} ')\n"
        "        day.log('seen', day.prices_array(1)[0, 0])\n"
        "        return {'A': 1}\n"
    )
    publish({"A": [100]})
    paper.start("a", "data", "counting.py")
    follow(({"A": [100, 100, 105]}, []), ({"A": [100, 100, 101, 101]}, []))
    assert (Path("asked").read_text(), len(corrections())) == ("0 1 2 3 ", 1)
    assert nextopen.load().signals["value"].tolist() == [100, 100, 105, 101]


def test_an_account_that_bad_data_made_insolvent_comes_back():
    publish({"A": [100]})
    open_account((0, "A", -0.5))
    assert follow(({"A": [100, 100, (100, 10_000), 100]}, [])).outcome == "insolvent"
    assert paper.run() == []
    job = follow(({"A": [100] * 5}, []))
    assert (job.outcome, job.days_booked, job.correction.equity_before) == ("booked", 2, -485_000)
    assert (wealth(), paper.status()["status"]["a"], notices("insolvent")) == ([10_000] * 5, "active", [])


def test_a_correction_can_end_an_account_and_another_can_restore_all_its_days():
    publish({"A": [100]})
    open_account((0, "A", -0.5), (3, "W", 1))
    assert follow(({"A": [100] * 5}, []), ({"A": [100, 100, 400, 100, 100]}, [])).outcome == "insolvent"
    assert (wealth(), paper.status()["last_day"]["a"]) == ([10_000, 10_000, -5000], date(2))
    follow(({"A": [100] * 6}, []))
    assert (wealth(), paper.status()["holdings"]["a"]) == ([10_000] * 6, {"W": 1000})


def test_a_change_that_touches_no_holding_says_nothing_and_mends_only_the_benchmark():
    publish({"A": [100]})
    open_account((0, "W", 1))
    job = follow(({"A": [100, 100, 110]}, []), ({"A": [100, 100, 105, 105]}, []))
    assert (job.detail, len(corrections()), len(nextopen.sql("SELECT * FROM first_equity_rows"))) == ("", 0, 0)
    assert nextopen.load().equity["benchmark"].tolist() == pytest.approx([10_000, 10_000, 10_100, 10_100])


SPLIT, DIVIDEND = {"ratio": "2"}, {"amount": 1}
CASH_AND_SHARES = {"amount": 70, "ratio": "5", "other": "W"}
NINE_AND_ONE = [(2, "A", "dividend", {"amount": amount}) for amount in (9, 1)]


@pytest.mark.parametrize(
    ("prices", "wrong", "right", "expected"),
    [
        ([100] * 5, [(2, "A", "split", SPLIT)], [], 10_000),
        ([100, 100, 50, 50, 50], [], [(2, "A", "split", SPLIT)], 10_000),
        ([100, 100, 50, 50, 50], [(2, "A", "split", {"ratio": "1/2"})], [(2, "A", "split", SPLIT)], 10_000),
        ([100, 100, 100, 50, 50], [(2, "A", "split", SPLIT)], [(3, "A", "split", SPLIT)], 10_000),
        ([100, 100, 99, 99, 99], [(2, "A", "dividend", {"amount": 50})], [(2, "A", "dividend", DIVIDEND)], 10_000),
        ([100, 100, 99, 99, 99], [], [(2, "A", "dividend", DIVIDEND)], 10_000),
        ([100, 100, 90, 90, 90], [(2, "A", "dividend", {"amount": 10})], NINE_AND_ONE, 10_000),
        ([100, 100, None, 100, 100], [(2, "A", "delist", {"amount": 0.5})], [], 10_000),
        ([100, 100], [(2, "A", "merger", {"amount": 1.1})], [(2, "A", "merger", {"amount": 110})], 11_000),
        ([100, 100], [(2, "A", "delist", {})], [(2, "A", "merger", CASH_AND_SHARES)], 12_000),
        ([100, 100], [], [(2, "A", "merger", {"amount": 130})], 13_000),
    ],
)  # fmt: skip
def test_an_action_that_is_wrong_late_or_withdrawn(prices, wrong, right, expected):
    publish({"A": [100]})
    open_account()
    follow(({"A": prices[:4], "W": [10] * 4}, wrong), ({"A": prices, "W": [10] * 5}, right))
    assert wealth() == [10_000] * 2 + [expected] * 3


@pytest.mark.parametrize("kind", ["merger", "rename"])
def test_a_late_ending_and_then_a_late_dividend_of_its_successor(kind):
    prices = {"A": [100, 100], "B": [100 if kind == "merger" else None] * 2 + [100, 95, 95, 95]}
    ending = (2, "A", kind, {"other": "B"} | ({"ratio": "1"} if kind == "merger" else {}))
    publish({"A": [100]})
    open_account()
    follow((prices, []), (prices, [ending]), (prices, [ending, (3, "B", "dividend", {"amount": 5})]))
    assert (wealth(), paper.status()["holdings"]["a"], paper.status()["cash"]["a"]) == ([10_000] * 6, {"B": 100}, 500)
    assert nextopen.load().symbols["asset"].nunique() == len(OTHERS) + (2 if kind == "merger" else 1)


def test_a_late_reverse_split_never_leaves_a_long_account_short():
    prices = {"A": [10, 10, 100, 100, 100]}
    publish({"A": [10]})
    open_account((0, "A", 1), (2, "A", 0.5))
    follow((prices, []), (prices, [(2, "A", "split", {"ratio": "1/10"})]))
    assert (wealth(), rows(nextopen.load().fills, "day", "quantity")) == ([10_000] * 5, [(1, 1000), (3, -50)])


def test_a_shadow_account_is_corrected_too():
    Path("follower.py").write_text(
        "from nextopen.agents import Agent, Hold, Shadows\n"
        "class Follower(Agent):\n"
        "    def shadows(self): return Shadows({'hold': Hold()})\n"
        "    def on_close(self, day): day.log('weight', day.children['hold'].target()[0])\n"
    )
    publish({"A": [10]})
    paper.start("a", "data", "follower.py")
    follow(({"A": [10, 10, 60]}, []), ({"A": [10, 10, 60, 60]}, [(2, "A", "split", {"ratio": "1/6"})]))
    assert nextopen.load().signals["value"].tolist() == pytest.approx([0.2, 0.2, 0.6, 0.2])


def test_an_account_that_was_left_out_of_a_run_learns_of_its_revisions_later():
    publish({"A": [100, 100]})
    open_account()
    paper.start("other", "data", "equal", stale_days=3)
    paper.run()
    for open_price in (80, 50):
        publish({"A": [100, (open_price, 100)]})
        paper.run("other")
    assert (paper.run("a")[0].correction.equity_after, len(nextopen.sql("SELECT * FROM dataset_rows"))) == (20_000, 1)


def test_many_restated_dividends_are_one_correction():
    prices = {f"S{number}": [100] * 25 for number in range(20)}

    def dividends(amount):
        return [(day, symbol, "dividend", {"amount": amount}) for symbol in prices for day in (5, 10, 24)]

    publish(prices, days=1)
    open_account(*((0, symbol, 0.05) for symbol in prices))
    follow((prices, dividends(0.2537)), (prices, dividends(0.25)))
    [(symbol, cause)] = corrections()[["symbol", "cause"]].to_numpy()
    assert (symbol, cause.endswith("and 57 more changes"), wealth()[-1]) == (None, True, 10_075)


def test_a_day_that_the_vendor_drops_takes_no_decision_with_it():
    publish({"A": [100] * 3})
    open_account((0, "W", 1), (2, "A", 1))
    paper.run()
    nextopen.write_dataset(
        market({"A": [100, 100, None, (100, 110)]} | {s: [10, 10, None, 10] for s in OTHERS}), "data"
    )
    paper.run()
    assert (wealth(), paper.status()["holdings"]["a"]) == ([10_000, 10_000, 11_000], {"A": 100})


def test_backdated_membership_applies_from_the_day_it_is_learnt():
    publish({"A": [100] * 3}, members=[("A", 0, None)])
    open_account()
    paper.run()
    publish({"A": [100] * 5}, members=[("A", 0, 1)])
    paper.run()
    assert rows(nextopen.load().fills, "day", "quantity", "reason")[1:] == [(4, -100, "index exit")]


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
    assert wealth() == pytest.approx([10_000, 10_000, 10_000 * 102 / 101, 10_000 * 104 / 101])
    assert "an open of 100 is now 101" in corrections()["cause"][0]
