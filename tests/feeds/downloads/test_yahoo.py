"""Downloads from Yahoo, through the real yfinance."""

import datetime
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import yfinance
from fakes import FakeServices, evening, new_york
from typer.testing import CliRunner

from nextopen import replay
from nextopen.cli import app
from nextopen.feeds import read_dataset, write_dataset
from nextopen.feeds.downloads import FetchError, refresh, sp500
from nextopen.feeds.downloads.fetching import fetch
from nextopen.feeds.downloads.frames import tables_of
from nextopen.market.calendar import sessions
from nextopen.market.dataset import About
from nextopen.market.synthetic import synthetic

DAYS = [str(day.date) for day in sessions(About(), datetime.date(2024, 2, 1), datetime.date(2024, 12, 31))]
FRIDAY, MONDAY, TUESDAY, WEDNESDAY, THURSDAY = "2024-03-01", "2024-03-04", "2024-03-05", "2024-03-06", "2024-03-07"
MEMBERS = "https://raw.githubusercontent.com/fja05680/sp500/master/sp500_ticker_start_end.csv"
CHANGES = "https://raw.githubusercontent.com/fja05680/sp500/master/sp500_changes_since_2019.csv"


class Desk:
    """A user with one folder, and the services as they stand on whichever day the user asks."""

    def __init__(self, services, folder):
        self.services, self.yahoo, self.folder = services, services.yahoo, folder

    def fetch(self, when, source="yahoo", **options):
        self.yahoo.now = evening(when) if isinstance(when, str) else when
        symbols = {"symbols": list(self.yahoo.stocks)} if source == "yahoo" else {}
        return fetch(source, self.folder, now=self.yahoo.now, **symbols | options)

    def refresh(self, when, **options):
        self.yahoo.now = evening(when) if isinstance(when, str) else when
        return refresh(self.folder, self.yahoo.now, **options)

    def table(self, name):
        return tables_of(read_dataset(self.folder))[name]

    def closes(self, symbol="AAA"):
        bars = self.table("bars").query("symbol == @symbol")
        return dict(zip(bars["date"].astype(str), bars["close"], strict=True))

    def actions(self):
        return [
            (str(a.date.date()), a.symbol, a.kind, a.ratio or a.other or a.amount)
            for a in self.table("actions").itertuples()
        ]

    def spells(self):
        return sorted((m.symbol, str(m.start)[:10], str(m.end)[:10]) for m in self.table("members").itertuples())

    def files(self):
        return {path.name: (path.read_bytes(), path.stat().st_ino) for path in self.folder.iterdir()}

    def equity(self, cash, start):
        """Of everything put into the index at the open after `start`, free of costs, and held."""
        return replay(self.folder, "hold", cash=cash, cost_bps=0, start=start).equity["equity"].tolist()


@pytest.fixture
def desk(tmp_path):
    with FakeServices() as services:
        yield Desk(services, tmp_path / "prices")


def rising(first=100, days=DAYS[:40]):
    return {day: first + number / 4 for number, day in enumerate(days)}


def test_dividends_are_paid_on_the_shares_of_their_day(desk):
    closes = {"2020-08-05": 440.25, "2020-08-06": (450, 455.61), "2020-08-07": 444.45, "2020-08-28": 499.23}
    desk.yahoo.add("AAPL", closes | {"2020-08-31": 129.04}, splits={"2020-08-31": 4}, dividends={"2020-08-07": 0.82})
    desk.fetch("2020-08-31", start="2020-08-01")
    shown = yfinance.Ticker("AAPL").history(start="2020-08-01", auto_adjust=False)
    assert (shown["Dividends"].max(), shown["Close"].iloc[-2]) == (0.205, pytest.approx(124.8075))

    assert desk.closes("AAPL")["2020-08-28"] == 499.23
    assert desk.table("bars")["volume"].tolist() == [1e6] * 5
    flows = replay(desk.folder, "hold", cash=45_000, cost_bps=0).cash_flows
    assert flows.query("kind == 'dividend'")["amount"].tolist() == [pytest.approx(82)]


def test_a_crash_and_a_price_of_zero_are_not_mistaken(desk):
    desk.yahoo.add("AAA", {FRIDAY: (4.0, 2.9), MONDAY: (3.9, 2.8), TUESDAY: (0, 2.7), WEDNESDAY: (2.7, 0)})
    assert desk.fetch(WEDNESDAY).skipped == {}
    np.testing.assert_array_equal(desk.table("bars")[["open", "close"]], [[4, 2.9], [3.9, 2.8], [np.nan, 2.7]])


def test_a_funds_capital_gains_are_paid_once(desk):
    closes = dict.fromkeys(DAYS[:20], 20) | {FRIDAY: 18, MONDAY: 16.75, TUESDAY: 15.5}
    desk.yahoo.add("FUND", closes, dividends={MONDAY: 1.25, TUESDAY: 0.25}, gains={MONDAY: 1, TUESDAY: 1, FRIDAY: 2})
    desk.fetch(TUESDAY)
    assert [action[3] for action in desk.actions()] == [2, 1.25, 1.25]


def test_a_split_and_a_dividend_on_one_day(desk):
    desk.yahoo.add("AAA", {FRIDAY: 100, MONDAY: 100, TUESDAY: 49.5}, splits={TUESDAY: 2}, dividends={TUESDAY: 0.5})
    desk.fetch(TUESDAY)
    assert desk.equity(10_000, FRIDAY) == pytest.approx([10_000] * 3)


@pytest.mark.parametrize("times_applied", [1, 0, 2])
def test_history_rescaled_after_a_split(desk, times_applied):
    closes = {FRIDAY: 100, MONDAY: 100, TUESDAY: 51}
    desk.yahoo.add("AAA", closes, splits={TUESDAY: 2}, times_applied={TUESDAY: times_applied})
    desk.fetch(MONDAY)
    result = desk.refresh(TUESDAY)
    assert desk.closes() == closes
    assert (result.revisions, result.late, result.added["bars"], result.added["actions"]) == ([], [], 1, 1)
    assert desk.equity(1000, FRIDAY) == pytest.approx([1000, 1000, 1020])


def test_a_split_that_is_applied_but_not_listed_is_learnt_from_the_rescaling(desk):
    closes = {FRIDAY: 100, MONDAY: 100, TUESDAY: 51, WEDNESDAY: 52}
    stock = desk.yahoo.add("AAA", closes, splits={TUESDAY: 2}, unlisted={TUESDAY})
    desk.fetch(MONDAY)
    assert desk.refresh(TUESDAY).revisions == []
    assert (desk.actions(), desk.equity(1000, FRIDAY)) == ([(TUESDAY, "AAA", "rescale", "2")], [1000, 1000, 1020])
    stock.unlisted.clear()
    result = desk.refresh(WEDNESDAY)
    assert (desk.closes(), desk.actions()) == (closes, [(TUESDAY, "AAA", "split", "2")])
    assert result.late == result.revisions == []


def test_a_split_that_the_vendor_loses_later_keeps_its_effect(desk):
    closes = {FRIDAY: 100, MONDAY: 100, TUESDAY: 51, WEDNESDAY: 52}
    stock = desk.yahoo.add("AAA", closes, splits={TUESDAY: 2}, dividends={MONDAY: 1}, unlisted={MONDAY})
    desk.fetch(TUESDAY)
    stock.unlisted = {TUESDAY}  # The dividend appears too, as 0.5 for each of the later shares.
    desk.refresh(WEDNESDAY)
    assert (desk.closes(), desk.actions()) == (
        closes,
        [(MONDAY, "AAA", "dividend", 1), (TUESDAY, "AAA", "rescale", "2")],
    )


def test_a_correction_is_taken_and_the_old_value_logged(desk):
    stock = desk.yahoo.add("AAA", {FRIDAY: 99, MONDAY: 100, TUESDAY: 102}, dividends={MONDAY: 0.5})
    desk.fetch(MONDAY)
    stock.bars[MONDAY], stock.dividends[MONDAY] = (100, 101, 1e6), 0.55
    expected = [f"{MONDAY} AAA: a close of 100 is now 101", f"{MONDAY} AAA: a dividend (0.5) is now a dividend (0.55)"]
    assert list(map(str, desk.refresh(TUESDAY).revisions)) == expected
    assert (desk.closes()[MONDAY], desk.closes()[TUESDAY], desk.actions()[0][3]) == (101, 102, 0.55)
    assert read_dataset(desk.folder).about.extra["fetch"]["revisions"] == expected
    assert not desk.refresh(TUESDAY).changed
    assert not desk.refresh(TUESDAY, revise=True).changed


def test_an_id_outlasts_a_longer_history(desk):
    stock = desk.yahoo.add("AAA", {MONDAY: 100, TUESDAY: 102})
    desk.fetch(TUESDAY)
    stock.bars = {FRIDAY: (99, 99, 1e6)} | stock.bars
    desk.refresh(TUESDAY)
    assert (min(desk.closes()), list(replay(desk.folder, "hold").symbols["asset"])) == (FRIDAY, [f"AAA@{MONDAY}"])


def test_late_actions_keep_their_ex_dates(desk):
    stock = desk.yahoo.add("AAA", {FRIDAY: 100, MONDAY: 99, TUESDAY: 50, WEDNESDAY: 51})
    desk.fetch(TUESDAY)
    stock.dividends[MONDAY], stock.splits[TUESDAY] = 1, 2
    result = desk.refresh(WEDNESDAY)
    assert sorted(desk.actions()) == [(MONDAY, "AAA", "dividend", 1), (TUESDAY, "AAA", "split", "2")]
    assert ({str(news.date) for news in result.late}, result.revisions) == ({MONDAY, TUESDAY}, [])


def test_a_dividend_whose_date_moves_is_not_paid_twice(desk):
    stock = desk.yahoo.add("AAA", rising(days=DAYS), dividends={MONDAY: 1})
    desk.fetch(MONDAY)
    stock.dividends = {THURSDAY: 1}
    assert f"on {THURSDAY}" in desk.refresh(THURSDAY).revisions[0].detail
    for day in ("2024-05-31", "2024-06-03", "2024-06-04", "2024-06-06"):  # the days asked for slide past both dates
        desk.refresh(day)
    assert desk.actions() == [(THURSDAY, "AAA", "dividend", 1)]


def test_an_unfinished_bar_is_never_stored(desk):
    desk.yahoo.add("AAA", {FRIDAY: 100, MONDAY: 100, TUESDAY: (100, 98)}, running={TUESDAY: 101})
    desk.fetch(MONDAY)
    before = desk.files()
    for time in ("14:00", "16:20"):
        assert not desk.refresh(new_york(TUESDAY, time)).changed
    assert desk.files() == before
    desk.refresh(TUESDAY)
    assert desk.equity(10_000, FRIDAY)[-1] == pytest.approx(9800)


def test_a_half_day_is_finished_early(desk):
    desk.yahoo.add("AAA", rising(days=DAYS))
    assert str(desk.fetch(new_york("2024-11-29", "13:30"), start="2024-11-01").last_date) == "2024-11-27"
    assert str(desk.refresh(new_york("2024-11-29", "16:00")).last_date) == "2024-11-29"


@pytest.mark.parametrize("todays_bar", [(50, 51), (None, None)])
def test_a_split_of_this_morning_does_not_rescale_a_first_fetch(desk, todays_bar):
    desk.yahoo.add("AAA", {FRIDAY: 100, MONDAY: 101, TUESDAY: todays_bar}, splits={TUESDAY: 2}, dividends={MONDAY: 1})
    desk.fetch(new_york(TUESDAY, "11:00"))
    assert (desk.closes(), desk.actions()) == ({FRIDAY: 100, MONDAY: 101}, [(MONDAY, "AAA", "dividend", 1)])


def test_a_bar_without_prices_waits_for_them(desk):
    for symbol in ("AAA", "BBB", "CCC"):
        desk.yahoo.add(symbol, rising())
    whole = {symbol: stock.bars[TUESDAY] for symbol, stock in desk.yahoo.stocks.items()}
    desk.fetch(MONDAY)
    for symbol in ("AAA", "BBB"):
        desk.yahoo.stocks[symbol].bars[TUESDAY] = (None, None, 5e6)
    result = desk.refresh(TUESDAY)
    assert (str(result.last_date), "1 of 3" in str(result)) == (MONDAY, True)
    desk.yahoo.stocks["BBB"].bars[TUESDAY] = whole["BBB"]
    assert (str(desk.refresh(TUESDAY).last_date), TUESDAY in desk.closes()) == (TUESDAY, False)
    desk.yahoo.stocks["AAA"].bars[TUESDAY] = whole["AAA"]
    assert [str(news) for news in desk.refresh(WEDNESDAY).late] == [f"{TUESDAY} AAA: a bar that was missing"]
    assert desk.closes() == desk.closes("CCC")


@pytest.mark.parametrize("outage", [404, 429, 503, "offline", "maintenance"])
def test_an_outage_changes_nothing_and_can_be_retried(desk, outage):
    for symbol in ("AAA", "BBB"):
        desk.yahoo.add(symbol, rising())
    desk.fetch(MONDAY)
    before, desk.yahoo.outage = desk.files(), outage
    with pytest.raises(FetchError):
        desk.refresh(TUESDAY)
    assert desk.files() == before
    desk.yahoo.outage = None
    assert (desk.refresh(TUESDAY).added["bars"], desk.actions()) == (2, [])
    assert yfinance.config.debug.hide_exceptions  # the user's own yfinance is as it was


def test_an_outage_that_begins_halfway_is_not_taken_for_delistings(desk):
    for symbol in ("AAA", "BBB", "CCC"):
        desk.yahoo.add(symbol, rising())
    desk.yahoo.failures = [None] * 4 + [404] * 100
    with pytest.raises(FetchError, match="stopped answering"):
        desk.fetch(MONDAY)
    assert not desk.folder.exists()


def test_five_hundred_empty_answers_delist_nothing(desk):
    desk.yahoo.outage = 404
    with pytest.raises(FetchError, match="first 50"):
        desk.fetch(MONDAY, symbols=[f"S{number}" for number in range(500)])
    desk.yahoo.outage = None
    for number in range(7):
        desk.yahoo.add(f"S{number}", rising(number + 1))
    desk.fetch(MONDAY)
    before, desk.yahoo.stocks = desk.files(), {"S0": desk.yahoo.stocks["S0"]}
    with pytest.raises(FetchError, match="6 of 7"):
        desk.refresh(TUESDAY)
    assert desk.files() == before


def test_rate_limits_and_dropped_connections_are_waited_out(desk):
    desk.yahoo.add("AAA", rising())
    desk.yahoo.failures = [429] * 4 + ["offline", 503, 503]
    assert str(desk.fetch(MONDAY).last_date) == MONDAY
    assert [wait for wait in desk.services.waits if wait > 1] == [15, 60, 10, 30]


def test_a_symbol_that_falls_silent_is_not_delisted(desk):
    desk.yahoo.add("AAA", rising())
    stock = desk.yahoo.add("BBB", rising(50))
    desk.fetch(MONDAY)
    del desk.yahoo.stocks["BBB"]
    assert list(desk.refresh(TUESDAY).skipped) == ["BBB"]
    assert (max(desk.closes("BBB")), desk.actions()) == (MONDAY, [])
    desk.yahoo.stocks["BBB"] = stock
    desk.refresh(WEDNESDAY)
    assert list(desk.closes("BBB")) == list(desk.closes("AAA"))


def test_a_new_symbol_with_a_silent_ones_history_is_a_rename(desk):
    desk.yahoo.add("OLD", rising())
    desk.yahoo.add("BBB", rising(50))
    desk.fetch(MONDAY)
    desk.yahoo.stocks["NEW"] = desk.yahoo.stocks.pop("OLD")
    assert "OLD became NEW" in str(desk.fetch(TUESDAY, symbols="NEW"))
    desk.yahoo.add("OLD", rising(7))  # somebody else takes the ticker
    desk.refresh(WEDNESDAY)
    assert desk.actions() == [(TUESDAY, "OLD", "rename", "NEW")]
    assert (list(desk.closes("NEW")), max(desk.closes("OLD"))) == ([TUESDAY, WEDNESDAY], MONDAY)


def test_fetching_again_asks_for_recent_days_and_keeps_earlier_symbols(desk):
    desk.yahoo.add("AAA", rising(days=DAYS))
    desk.yahoo.add("BRK-B", rising(300, DAYS))
    desk.fetch("2024-10-01", symbols="aaa", start="2024-03-01")
    desk.yahoo.asked.clear()
    desk.fetch("2024-10-02", symbols=["BRK.B"])
    assert desk.yahoo.asked == [("AAA", "2024-05-24"), ("BRK-B", "2024-01-21")]  # Each has a lead-in of 40 days.
    assert list(desk.closes("BRK.B")) == list(desk.closes("AAA"))
    with pytest.raises(FetchError, match="new folder"):
        desk.fetch("2024-10-02", start="2020-01-01")


def test_other_exchanges_and_currencies_are_not_mixed_in(desk):
    desk.yahoo.add("AAA", rising())
    desk.yahoo.add("RY.TO", rising(), zone="America/Toronto", currency="CAD")
    desk.yahoo.add("VOD.L", rising(), zone="Europe/London", currency="GBp")
    skipped = desk.fetch(MONDAY).skipped
    assert "CAD" in skipped["RY.TO"] and "--calendar" in skipped["VOD.L"]
    del desk.yahoo.stocks["AAA"]
    with pytest.raises(FetchError):
        desk.refresh(TUESDAY)
    desk.folder = desk.folder.with_name("london")
    assert str(desk.fetch(new_york(MONDAY, "13:00"), symbols="VOD.L", calendar="XLON").last_date) == MONDAY


@pytest.mark.parametrize("seed", range(2))
def test_fetching_in_steps_gives_the_prices_that_were_traded(desk, seed):
    rng, days = np.random.default_rng(seed), DAYS[:150]
    for symbol in ("AAA", "BBB"):
        ratios = rng.choice([2, 3, 1.5, 0.1, 7], 3, replace=False).tolist()
        splits = dict(zip(map(str, rng.choice(days[1:], 3)), ratios, strict=True))
        moves = np.exp(rng.normal(0, 0.02, len(days))) / [splits.get(day, 1) for day in days]
        dividends = {str(day): 0.01 * int(rng.integers(1, 20)) for day in rng.choice(days[1:], 4)}
        closes = dict(zip(days, (2000 * moves.cumprod()).round(2).tolist(), strict=True))
        desk.yahoo.add(symbol, closes, splits=splits, dividends=dividends)
    desk.fetch(days[0])
    for day in [*sorted(map(str, rng.choice(days, 6))), days[-1]]:
        result = desk.refresh(day)
        assert (result.revisions, result.late, result.skipped) == ([], [], {})
    for symbol, stock in desk.yahoo.stocks.items():
        assert desk.closes(symbol) == {day: bar[1] for day, bar in stock.bars.items()}
        found = {(day, kind): pd.eval(str(size)) for day, owner, kind, size in desk.actions() if owner == symbol}
        expected = {(day, "split"): ratio for day, ratio in stock.splits.items()}
        expected |= {(day, "dividend"): amount for day, amount in stock.dividends.items()}
        assert found == pytest.approx(expected, rel=1e-3)


def test_two_fetches_at_once_add_a_day_once(desk):
    desk.yahoo.add("AAA", rising(), dividends={TUESDAY: 1})
    desk.fetch(MONDAY)
    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(desk.refresh, [TUESDAY, TUESDAY]))
    assert sorted(result.added["bars"] for result in results) == [0, 1]
    assert len(desk.actions()) == 1


def members(desk, *rows):
    desk.services.pages[MEMBERS] = "\n".join(["ticker,start_date,end_date", *rows]).encode()


def test_the_sp500_with_its_membership(desk):
    for symbol in ("AAA", "BRK-B", "LEFT", "JOIN", "SPY"):
        desk.yahoo.add(symbol, rising(len(desk.yahoo.stocks) * 10 + 10))
    steady = ["AAA,1996-01-02,", "BRK.B,2010-02-16,", "DEAD,1996-01-02,2023-01-05", "ANCIENT,1996-01-02,1999-01-04"]
    desk.yahoo.add("REUSED", rising(90))
    steady.append("REUSED,1996-01-02,2010-01-04")
    members(desk, *steady, "LEFT,2001-01-02,")
    result = desk.fetch(MONDAY, "sp500", symbols="SPY")
    assert (result.symbols, list(result.skipped), "2 of the 5" in str(result)) == (4, ["DEAD", "REUSED"], True)

    members(desk, *steady, f"LEFT,2001-01-02,{THURSDAY}", f"JOIN,{THURSDAY},")  # announced
    desk.yahoo.asked.clear()
    assert desk.refresh(TUESDAY).late == []
    assert {symbol for symbol, _ in desk.yahoo.asked} == set(desk.yahoo.stocks) - {"REUSED"}
    announced = desk.spells()
    assert {("LEFT", "2001-01-02", THURSDAY), ("JOIN", THURSDAY, "NaT")} < set(announced)

    members(desk, *steady, "LEFT,2001-01-02,")  # a stale copy of the list
    assert (desk.refresh(WEDNESDAY).revisions, desk.spells()) == ([], announced)
    fills = replay(desk.folder, "equal", start=TUESDAY).fills
    assert set(fills["symbol"]) == {"AAA", "BRK.B", "LEFT"}

    desk.services.pages[MEMBERS] = "offline"
    result = desk.refresh(THURSDAY)
    assert (str(result.last_date), "left as it is" in str(result), desk.spells()) == (THURSDAY, True, announced)


def test_a_backdated_exit_and_a_rewritten_past_are_taken_and_reported(desk):
    for symbol in ("AAA", "BBB", "CCC"):
        desk.yahoo.add(symbol, rising(len(desk.yahoo.stocks) * 10 + 10))
    members(desk, "AAA,1996-01-02,", "BBB,1996-01-02,", "CCC,1996-01-02,2024-02-15")
    desk.fetch(TUESDAY, "sp500")
    members(desk, "AAA,1996-01-02,", f"BBB,1996-01-02,{MONDAY}", "CCC,1996-01-02,2024-02-20")
    result = desk.refresh(WEDNESDAY)
    assert [news.symbol for news in (*result.late, *result.revisions)] == ["BBB", "CCC"]
    assert [spell[2] for spell in desk.spells()] == ["NaT", MONDAY, "2024-02-20"]


def test_the_log_of_changes_carries_a_stale_list_of_members_on(desk):
    for symbol in ("AAA", "BBB", "CCC", "NA"):
        desk.yahoo.add(symbol, rising(len(desk.yahoo.stocks) * 10 + 10))
    members(desk, "AAA,1996-01-02,", "BBB,2024-02-05,", "CCC,1996-01-02,2024-02-05")
    log = ['2019-01-18,"AAA","BBB"', '2024-02-05,"BBB","CCC"', '2024-02-20,"NA,CCC","AAA"', '2024-02-23,"","CCC"']
    desk.services.pages[CHANGES] = "\n".join(["date,add,remove", *log]).encode()
    assert "no change after 2024-02-23, 10 days earlier" in str(desk.fetch(MONDAY, "sp500"))
    expected = [
        ("AAA", "1996-01-02", "2024-02-20"),
        ("BBB", "2024-02-05", "NaT"),
        ("CCC", "1996-01-02", "2024-02-05"),
        ("CCC", "2024-02-20", "2024-02-23"),
        ("NA", "2024-02-20", "NaT"),
    ]
    assert desk.spells() == expected
    for page in (404, b"<html>Moved</html>"):
        desk.services.pages[CHANGES] = page
        assert ("may be missing" in str(desk.refresh(TUESDAY)), desk.spells()) == (True, expected)


def test_the_recorded_log_of_changes_mends_ten_members(desk, real_data):
    desk.services.pages[MEMBERS] = (real_data / "vendor/sp500_ticker_start_end.csv").read_bytes()
    desk.services.pages[CHANGES] = (real_data / "awkward/sp500_changes_since_2019.csv").read_bytes()
    stale = pd.read_csv(real_data / "vendor/sp500_ticker_start_end.csv").query("end_date.isna()")
    spells = sp500._membership([])
    current = set(spells["symbol"][spells["end"].isna()])
    assert current - set(stale["ticker"]) == {"TTD", "XYZ", "PSKY", "IBKR", "APP", "HOOD", "EME", "SOLS", "Q", "FISV"}
    assert len(current) == len(stale)


def test_the_command(desk):
    desk.yahoo.add("AAA", rising())
    folder = str(desk.folder)
    first = CliRunner().invoke(app, ["data", "fetch", "yahoo", "AAA,TYPO", "--out", folder, "--start", MONDAY])
    assert f"1 symbol, {MONDAY} to {DAYS[39]}" in first.stdout and "Skipped TYPO" in first.stdout
    assert "Nothing new" in CliRunner().invoke(app, ["data", "fetch", folder]).stdout
    desk.yahoo.outage = 404
    failed = CliRunner().invoke(app, ["data", "fetch", folder])
    assert failed.exit_code == 1 and isinstance(failed.exception, FetchError)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"symbols": []}, "name the symbols"),
        ({"symbols": ["../v7/quote?x"]}, "not a ticker"),
        ({"start": "soon"}, "start"),
        ({"start": "2030-01-01"}, "last finished session"),
        ({"colour": "red"}, "not one of its options"),
    ],
)
def test_bad_options_are_refused_before_any_request(desk, options, message):
    desk.yahoo.add("AAA", rising())
    with pytest.raises(FetchError, match=message):
        desk.fetch(MONDAY, **options)
    assert (desk.yahoo.asked, desk.folder.exists()) == ([], False)


def test_another_dataset_is_never_overwritten(desk):
    desk.yahoo.add("AAA", rising())
    write_dataset(synthetic(5, 20), desk.folder)
    before = desk.files()
    with pytest.raises(FetchError, match="new folder"):
        desk.fetch(MONDAY)
    assert desk.files() == before


def test_a_missing_library_is_named(desk, monkeypatch):
    monkeypatch.setitem(sys.modules, "yfinance", None)
    with pytest.raises(FetchError, match=r"pip install .+\[fetch\]"):
        desk.fetch(MONDAY, symbols="AAA")


def test_refreshing_a_folder_that_was_not_fetched_loads_nothing_heavy(tmp_path):
    write_dataset(synthetic(5, 20), tmp_path / "data")
    code = (
        "import sys; from nextopen.feeds.downloads import refresh; assert refresh(sys.argv[1]) is None;"
        "assert refresh(sys.argv[1] + '/bars.parquet') is None; assert not {'pandas', 'httpx'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code, tmp_path / "data"]).returncode == 0
