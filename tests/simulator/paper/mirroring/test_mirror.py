"""A mirror at Alpaca, through the real SDK."""

import json
import os
import socket
import threading
from pathlib import Path

import mirror_faults
import pandas as pd
import pytest
from fake_alpaca import KEY, SECRET, FakeAlpaca
from fakes import evening, new_york
from report_tools import Page
from typer.testing import CliRunner

import nextopen
from nextopen import NextopenError, paper
from nextopen.brokers.mirrors import alpaca as alpaca_mirror
from nextopen.cli import app
from nextopen.feeds.downloads.alpaca import connection
from nextopen.paper.scheduling import Scheduler

DAYS = pd.bdate_range("2024-03-04", periods=15).strftime("%Y-%m-%d").tolist()
AGENT = """
import json
from pathlib import Path
from nextopen import Agent, Only

class Told(Agent):
    def on_close(self, day):
        return json.loads(Path("answer.json").read_text())

class ToldOnly(Told):
    def on_close(self, day):
        return Only(super().on_close(day))
"""


class Desk:
    """An account of 10,000 whose agent answers as it is told, a broker with 100,000, and the days as they pass."""

    def __init__(self, alpaca):
        self.alpaca, self.day, self.bars = alpaca, -1, {}
        alpaca.prices = {"AAA": 100.0, "BBB": 50.0, "BRK.B": 400.0}
        Path("told.py").write_text(AGENT)

    def clock(self):
        return self.now

    def session(self, answer=None, real_opens=(), share_filled=lambda order: 1, **moved):
        """Prices stay, unless they are given as a close or as (open, close)."""
        self.day += 1
        bars = {s: bar if isinstance(bar, tuple) else (bar, bar) for s, bar in (self.alpaca.prices | moved).items()}
        opens, closes = ({symbol: bar[side] for symbol, bar in bars.items()} for side in (0, 1))
        self.alpaca.trade(DAYS[self.day], opens | dict(real_opens), closes, share_filled)
        self.bars |= {(DAYS[self.day], symbol.replace(".", "-")): bar for symbol, bar in bars.items()}
        self.now = evening(DAYS[self.day])
        Path("answer.json").write_text(json.dumps(answer))
        self.publish()

    def publish(self):
        lines = (f"{date},{symbol},{bar[0]},{bar[1]}\n" for (date, symbol), bar in self.bars.items())
        Path("bars.csv").write_text("date,symbol,open,close\n" + "".join(lines))

    def open(self, answer, agent="told.py:Told", **settings):
        self.session(answer)
        paper.start("a", "bars.csv", agent, clock=self.clock, **{"cash": 10_000, "cost_bps": 0} | settings)

    def mirror(self, name="a", **options):
        return paper.mirror(name, "alpaca", clock=self.clock, **options)

    def run(self, **options):
        return paper.run(clock=self.clock, **options)[0]

    def evening(self, answer=None, **session):
        """Returns the orders that are then queued at the broker."""
        self.session(answer, **session)
        job = self.run()
        assert (job.outcome, job.mirror.problem) == ("booked", "")
        return self.alpaca.queued()


@pytest.fixture
def desk(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with FakeAlpaca() as alpaca:
        yield Desk(alpaca)


def ask(query):
    return [tuple(row) for row in nextopen.sql(query).itertuples(index=False)]


def test_real_fills_stand_beside_simulated_ones(desk):
    desk.open({"AAA": 0.5, "BRK-B": 0.25}, cost_bps=10)
    assert str(desk.mirror()) == "a's mirror: sent 2 orders"
    assert desk.alpaca.queued() == {"AAA": 500, "BRK.B": 62.5}
    assert desk.run().mirror.sent == 0
    desk.evening(real_opens={"AAA": 100.2, "BRK.B": 399.6})
    assert ask("SELECT date, symbol, quantity, price, simulated_price, round(bps, 6), asset FROM mirror_fills") == [
        (DAYS[1], "AAA", 500, 100.2, 100, 20, f"AAA@{DAYS[0]}"),
        (DAYS[1], "BRK-B", 62.5, 399.6, 400, -10, f"BRK-B@{DAYS[0]}"),
    ]
    assert ask("SELECT status, filled, round(bps) FROM mirror_orders") == [("filled", 500, 20), ("filled", 62.5, -10)]
    expected = "real prices were 10.0 bps worse than simulated ones, and fees were 0.0 bps against 10.0"
    assert expected in CliRunner().invoke(app, ["paper", "status"]).stdout
    assert expected in paper.status().loc["a", "mirror"]
    page = Page(nextopen.report(nextopen.load(), "page.html"))
    assert expected in page.text and ["AAA", "500.00", "49.96", "0.04%"] in page.rows


def test_sent_orders_and_real_fills_outlast_a_correction(desk):
    desk.open({"AAA": 1})
    desk.mirror()
    desk.evening()
    facts = "SELECT order_id, quantity, filled, price FROM mirror_orders"
    before = ask(facts)
    desk.bars[DAYS[1], "AAA"] = (80.0, 100.0)
    desk.publish()
    assert desk.run().correction
    assert (ask(facts), ask("SELECT price, simulated_price, bps FROM mirror_fills")) == (before, [(100, 80, 2500)])


def test_a_hold_sends_nothing_unless_the_mirror_is_behind(desk):
    desk.open({"AAA": 0.5, "BBB": 0.4})
    desk.mirror()
    most_of_bbb = {"share_filled": lambda order: 0.95 if order["symbol"] == "BBB" else 1}
    assert desk.evening(**most_of_bbb) == {"BBB": 41}  # 759 of 800 were filled.
    assert ask("SELECT symbol, wanted, filled, reason FROM mirror_misses") == [("BBB", 800, 759, "expired")]
    assert desk.evening() == {}
    desk.alpaca.cash += 5000  # Rebalancing would now trade.
    assert desk.evening(AAA=110) == {}
    desk.alpaca.positions["AAA"] /= 2  # This is what a split does that the broker has not applied.
    desk.alpaca.cash += 250 * 110 - 5000
    assert desk.evening() == {"AAA": pytest.approx(250)}


def test_an_asset_that_is_left_alone_gets_no_order(desk):
    desk.open({"AAA": 0.5, "BBB": 0.4}, agent="told.py:Told:band=0.05")
    desk.mirror()
    desk.evening()
    desk.alpaca.cash += 2000
    assert desk.evening({"AAA": 0.52, "BBB": 0.2}) == {"BBB": -392}
    assert ask("SELECT kind FROM decisions")[-1] == ("partial",)


def test_an_answer_for_only_some_assets_trades_only_those(desk):
    desk.open({"AAA": 0.5, "BBB": 0.4}, agent="told.py:ToldOnly")
    desk.mirror()
    desk.alpaca.cash += 2000
    assert desk.evening({"BBB": 0}) == {"BBB": -800}


def test_a_mirror_that_begins_during_a_hold_buys_what_the_book_has(desk):
    desk.open({"AAA": 0.5})
    desk.session()
    desk.run()
    desk.mirror()
    assert desk.alpaca.queued() == {"AAA": 500}


def test_no_order_crosses_zero_and_shorts_are_whole(desk):
    desk.open({"BRK-B": 0.101, "AAA": 0.1005})
    desk.alpaca.whole_only = {"AAA"}
    desk.mirror()
    assert desk.evening({"BRK-B": -0.101}) == {"AAA": -100, "BRK.B": -25.25}
    assert desk.evening() == {"BRK.B": -25}
    assert desk.evening() == {}


def test_an_account_without_margin_gets_there_in_steps(desk):
    desk.alpaca.multiplier = 1
    desk.open({"AAA": 1})
    desk.mirror()
    desk.evening({"BBB": 1})
    for _ in range(4):
        desk.evening()
    assert desk.alpaca.held() == {"BBB": pytest.approx(2000, rel=1e-4)}
    assert ask("SELECT * FROM mirror_orders WHERE status = 'rejected'") == []


def test_a_late_decision_is_never_sent_and_is_made_up_for(desk):
    desk.open({"AAA": 0.5})
    desk.mirror()
    desk.session({"AAA": 0.55})
    desk.now = new_york(DAYS[2], "09:30")
    assert ("too late" in desk.run().mirror.note, desk.alpaca.queued()) == (True, {})
    assert desk.evening() == {"AAA": 50}
    assert ask("SELECT date, symbol, reason FROM mirror_misses") == [(DAYS[2], "AAA", "the decision was not sent")]


def test_orders_stop_when_the_open_comes(desk):
    def the_bell_rings(method, path):
        desk.now = new_york(DAYS[1], "09:30") if method == "POST" else desk.now

    desk.open({"AAA": 0.5, "BBB": 0.5})
    desk.alpaca.mishap = the_bell_rings
    assert [order.status for order in desk.mirror().orders] == ["open", "not sent"]


def test_nothing_is_sent_while_the_data_is_in_doubt(desk):
    desk.session()
    desk.session()
    desk.session({"AAA": 1}, AAA=10.0)
    paper.start("a", "bars.csv", "told.py:Told", clock=desk.clock)
    assert f"--accept {DAYS[2]}" in desk.mirror().problem
    Path("bars.csv").write_text("nonsense")
    assert "left the account failed" in desk.run(accept=[DAYS[2]]).mirror.problem
    assert desk.alpaca.queued() == {}
    desk.publish()
    assert (desk.run(accept=[DAYS[2]]).mirror.problem, desk.alpaca.queued()) == ("", {"AAA": 10_000})


def test_a_dry_run_sends_and_stores_nothing(desk):
    desk.open({"AAA": 0.5})
    before = Path("nextopen.db").read_bytes()
    assert [(order.symbol, order.quantity) for order in desk.mirror(dry_run=True).orders] == [("AAA", 500)]
    shown = CliRunner().invoke(app, ["paper", "mirror", "a", "alpaca", "--dry-run"]).stdout
    assert "500" in shown and f"the open of {DAYS[1]} has passed" in shown
    assert ({method for method, *_ in desk.alpaca.requests}, Path("nextopen.db").read_bytes()) == ({"GET"}, before)


def test_a_504_after_acceptance_and_a_rejection(desk):
    desk.open({"AAA": 0.9, "BBB": 0.05})
    desk.alpaca.multiplier = 1  # So the second try is refused for its size, and not for its id.
    mishaps = ["late 504", None, "rejected"]
    desk.alpaca.mishap = lambda method, path: mishaps.pop(0) if method == "POST" and mishaps else None
    assert [order.status for order in desk.mirror().orders] == ["open", "rejected"]
    assert (len(desk.alpaca.orders), desk.evening()) == (1, {"BBB": 100})
    assert "not authorized" in ask("SELECT reason FROM mirror_misses")[0][0]
    stored = b"".join(file.read_bytes() for file in Path().glob("nextopen.db*") if file.is_file())
    assert KEY.encode() not in stored and SECRET.encode() not in stored


def test_an_account_with_other_things_must_be_taken_over(desk):
    desk.open({"AAA": 0.5})
    desk.alpaca.positions["BBB"] += 7
    with pytest.raises(NextopenError, match=r"\(BBB\).*--take-over"):
        desk.mirror()
    assert (desk.run().mirror, desk.alpaca.orders) == (None, [])
    desk.mirror(take_over=True)
    assert desk.alpaca.queued() == {"AAA": 501.75, "BBB": -7}


def test_what_somebody_else_buys_later_is_not_sold(desk):
    desk.open({"AAA": 0.5})
    desk.mirror()
    desk.session({"AAA": 0.6})
    desk.alpaca.positions["BBB"] += 7
    assert ("(BBB)" in desk.run().mirror.problem, desk.alpaca.queued()) == (True, {})


def test_two_mirrors_cannot_share_an_account(desk):
    desk.open({"AAA": 0.5})
    desk.mirror()
    for db in ("nextopen.db", "other.db"):
        paper.start("b", "bars.csv", "told.py:Told", clock=desk.clock, db=db)
    with pytest.raises(NextopenError, match="a is already mirrored"):
        desk.mirror("b", take_over=True)
    with pytest.raises(NextopenError, match="another paper account is mirrored"):
        desk.mirror("b", db="other.db")
    assert desk.mirror("b", db="other.db", take_over=True).sent == 0  # The first one's order is still open.
    desk.session({"AAA": 0.7})
    assert desk.run(db="other.db").mirror.sent == 1
    assert ("another paper account" in desk.run().mirror.problem, desk.alpaca.queued()) == (True, {"AAA": 200})


def test_a_stopped_mirror_still_reads_its_fills_back(desk):
    desk.open({"AAA": 0.5})
    desk.mirror()
    assert CliRunner().invoke(app, ["paper", "mirror", "a", "--stop"]).exit_code == 0
    assert (desk.evening({"AAA": 1}), ask("SELECT quantity FROM mirror_fills")) == ({}, [(500,)])
    desk.alpaca.requests.clear()
    assert (desk.run().mirror, desk.alpaca.requests) == (None, [])
    assert (desk.mirror().sent, desk.alpaca.queued()) == (1, {"AAA": 500})


def test_an_account_that_was_reset_is_not_traded_until_it_is_named_again(desk):
    desk.open({"AAA": 0.5})
    desk.mirror()
    desk.alpaca.id, desk.alpaca.orders = "00000000-0000-4000-8000-000000000000", []
    assert "another account" in desk.run().mirror.problem
    desk.session()
    desk.run()
    assert (desk.mirror().problem, desk.alpaca.queued()) == ("", {"AAA": 500})


def test_open_orders_beyond_one_page_are_seen(desk, monkeypatch):
    monkeypatch.setattr(alpaca_mirror, "PAGE", 2)
    desk.open({"AAA": 0.5})
    for number, symbol in enumerate(["AAA", *["BBB"] * 4]):
        order = {"symbol": symbol, "qty": "1", "side": "buy", "type": "market", "time_in_force": "day"}
        desk.alpaca.accept(order | {"client_order_id": f"by-hand-{number}"})
    assert [order.detail for order in desk.mirror(take_over=True).orders] == ["another order for it is still open"]


OWN_BROKER = """
import json
from pathlib import Path
from nextopen import Mirror, RealAccount, RealOrder

class Slow(Mirror):
    def account(self):
        return RealAccount("mine", float(Path("equity.txt").read_text()), {})

    def send(self, id, symbol, quantity):
        with open("sent.txt", "a") as file:
            print(symbol, quantity, file=file)
        return self.look_up(id)

    def look_up(self, id):
        return RealOrder(id, "?", is_open=True)
"""


def test_a_users_own_broker_gets_no_second_order_while_one_is_open(desk):
    Path("slow.py").write_text(OWN_BROKER)
    Path("equity.txt").write_text("1050")
    desk.open({"AAA": 0.5})
    paper.mirror("a", "slow.py:Slow", clock=desk.clock)
    desk.evening({"AAA": 0.5, "BBB": 0.5})
    assert Path("sent.txt").read_text().splitlines() == ["AAA 5.0", "BBB 10.0"]
    Path("equity.txt").write_text("much")
    desk.session()
    job = desk.run()
    assert (job.outcome, "slow.py, line 8" in job.mirror.problem) == ("booked", True)


def test_a_broker_that_hangs_holds_up_no_booking(desk):
    desk.open({"AAA": 0.5})
    desk.mirror()
    desk.session({"AAA": 0.6})
    seen, released = [], threading.Event()

    def hang(method, path):
        with nextopen.storage.database.Database("nextopen.db") as database, database.lock("paper").acquire(0):
            seen.append(ask("SELECT last_day FROM runs"))
        return released.wait

    desk.alpaca.mishap = hang
    job = desk.run(time_limit=0.03)
    released.set()
    assert (job.outcome, seen, "took more than" in job.mirror.problem) == ("booked", [[(DAYS[1],)]], True)
    assert "the mirror failed: it took more than" in str(paper.status().loc["a", "problems"])


def test_a_request_times_out(desk, monkeypatch):
    monkeypatch.setattr(connection, "TIMEOUT", 0.02)
    desk.open({"AAA": 0.5})
    released = threading.Event()
    desk.alpaca.mishap = lambda method, path: released.wait
    with pytest.raises(NextopenError, match="Timeout"):
        desk.mirror()
    released.set()


def test_the_schedule_tries_a_failed_mirror_again(desk):
    desk.open({"AAA": 0.5})
    desk.mirror()
    desk.session({"AAA": 0.6})
    desk.alpaca.mishap = lambda method, path: 503
    scheduler = Scheduler(clock=desk.clock, work=desk.run)
    scheduler.tick()
    assert CliRunner().invoke(app, ["paper", "run", "--until", DAYS[1]]).exit_code == 3
    desk.alpaca.mishap, desk.now = lambda method, path: None, new_york(DAYS[1], "19:06")
    scheduler.tick()
    assert (desk.alpaca.queued(), "mirror" in str(paper.status().loc["a", "problems"])) == ({"AAA": 100}, False)


@pytest.mark.parametrize(
    "address", ["https://broker.invalid", "http://127.0.0.1.invalid:80", "http://127.0.0.1:80@broker.invalid", "x"]
)
def test_no_other_address_can_be_named(desk, monkeypatch, address):
    desk.open({"AAA": 0.5})
    os.environ["NEXTOPEN_ALPACA_URL"] = address  # The fake puts the environment back.
    monkeypatch.setattr(socket, "getaddrinfo", lambda *place, **options: pytest.fail("it looked a host up"))
    with pytest.raises(NextopenError, match="only name a stand-in"):
        desk.mirror()


def test_the_default_is_the_paper_endpoint(desk):
    del os.environ["NEXTOPEN_ALPACA_URL"]
    assert alpaca_mirror.AlpacaMirror()._client._base_url == "https://paper-api.alpaca.markets"  # It sends nothing.


def test_kills_at_random_moments_double_no_order(tmp_path):
    seen, widest_gap = mirror_faults.trial(tmp_path, kills=9, seed=1)
    assert sum(count for what, count in seen.items() if what.startswith("killed")) == 9
    assert widest_gap < 1e-4
