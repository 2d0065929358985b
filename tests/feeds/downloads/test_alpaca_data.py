"""`data fetch alpaca`, through the real SDK."""

import datetime
import os

import pytest
from fake_alpaca import KEY, SECRET, FakeAlpaca
from fakes import evening, new_york
from typer.testing import CliRunner

import nextopen
from nextopen.cli import app
from nextopen.feeds.downloads.frames import tables_of
from nextopen.market.calendar import sessions
from nextopen.market.dataset import About

DAYS = [str(day.date) for day in sessions(About(), datetime.date(2024, 3, 4), datetime.date(2024, 12, 31))]


@pytest.fixture
def alpaca(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with FakeAlpaca() as fake:
        yield fake


def bars(alpaca, ticker, *closes, first=0):
    alpaca.add_bars(ticker, dict(zip(DAYS[first:], closes, strict=False)))


def fetch(alpaca, day, *symbols, folder="data", **options):
    alpaca.today = DAYS[day]
    return nextopen.fetch("alpaca", folder, symbols=symbols, now=evening(DAYS[day]), **options)


def held(folder="data"):
    return nextopen.replay(folder, "hold", cash=1000, cost_bps=0)


def table(name, folder="data"):
    return tables_of(nextopen.read_dataset(folder))[name].sort_values(["date", "symbol"], ignore_index=True)


def eventful(alpaca):
    """One holding through every kind of action, at fair prices. Other companies have its tickers before and after."""
    bars(alpaca, "OLD", 100, 100, 50, 49, 39)
    alpaca.add_action("forward_splits", DAYS[2], symbol="OLD", old_rate=1, new_rate=2)
    alpaca.add_action("cash_dividends", DAYS[3], symbol="OLD", rate=1, payable_date=DAYS[9])
    alpaca.add_action("spin_offs", DAYS[4], source_symbol="OLD", source_rate=3, new_symbol="KID", new_rate=1)
    bars(alpaca, "KID", *[30] * 6, first=4)
    alpaca.add_action("cash_mergers", DAYS[9], acquiree_symbol="KID", rate=30)  # It still trades on that day.
    alpaca.add_action("name_changes", DAYS[5], old_symbol="OLD", new_symbol="NEW")
    bars(alpaca, "NEW", 7, 7)
    alpaca.add_action("cash_dividends", DAYS[1], symbol="NEW", rate=3)
    alpaca.add_action("name_changes", DAYS[2], old_symbol="NEW", new_symbol="ETF")
    bars(alpaca, "NEW", 39, 390, 300, first=5)
    alpaca.add_action("reverse_splits", DAYS[6], symbol="NEW", old_rate=10, new_rate=1)
    alpaca.add_action("stock_dividends", DAYS[7], symbol="NEW", rate=0.3)
    terms = {"acquiree_rate": 2, "acquirer_rate": 5, "cash_rate": 50}
    alpaca.add_action("stock_and_cash_mergers", DAYS[8], acquiree_symbol="NEW", acquirer_symbol="BIG", **terms)
    bars(alpaca, "BIG", *[100] * 12)
    bars(alpaca, "OLD", 3, 3, first=10)


@pytest.mark.parametrize("page_size", [4, 10_000])
def test_a_company_is_followed_through_every_kind_of_action(alpaca, page_size):
    eventful(alpaca)
    alpaca.page_size = page_size
    assert fetch(alpaca, 11, "NEW").skipped == {}
    assert table("bars").groupby("symbol").size().to_dict() == {"BIG": 4, "KID": 6, "NEW": 3, "OLD": 5}
    results = held()
    assert results.equity["equity"].tolist() == pytest.approx([1000] * 12)
    paid = results.cash_flows.query("kind == 'dividend'")
    assert (paid["date"].astype(str).tolist(), paid["amount"].tolist()) == ([DAYS[9]], [pytest.approx(20)])


def test_fetching_each_evening_gives_what_one_fetch_does(alpaca):
    eventful(alpaca)
    fetch(alpaca, 0, "OLD")
    for day in range(1, 12):
        alpaca.today = DAYS[day]
        result = nextopen.refresh("data", evening(DAYS[day]))
        assert (result.revisions, result.skipped) == ([], {})
    fetch(alpaca, 11, "NEW", folder="once")
    for name in ("bars", "actions"):
        assert table(name).equals(table(name, "once"))


def test_an_update_asks_only_for_recent_bars_and_leaves_an_open_session_out(alpaca):
    bars(alpaca, "BRK.B", *range(100, 250))
    fetch(alpaca, 120, "brk-b")
    alpaca.requests.clear()
    alpaca.today = DAYS[122]
    assert str(nextopen.refresh("data", new_york(DAYS[122], "12:00")).last_date) == DAYS[121]
    assert alpaca.requests[0][2]["start"][:10] == str(datetime.date.fromisoformat(DAYS[120]) - datetime.timedelta(90))


def test_more_actions_than_the_sdks_silent_limit(alpaca):
    symbols = [f"A{letter}" for letter in "ABCDEFGHIJK"]
    for symbol in symbols:
        bars(alpaca, symbol, *[10] * 101)
        for day in DAYS[1:101]:
            alpaca.add_action("cash_dividends", day, symbol=symbol, rate=0.01)
    assert fetch(alpaca, 100, *symbols).added["actions"] == 1100


def test_repeated_records_count_once_and_a_special_dividend_adds_up(alpaca):
    bars(alpaca, "AAA", 100, 100, 98, 80)
    for special in (False, False, True):
        alpaca.add_action("cash_dividends", DAYS[2], symbol="AAA", rate=1, special=special)
    alpaca.add_action("cash_dividends", DAYS[3], symbol="AAA", rate=18, payable_date=DAYS[2])
    alpaca.add_action("name_changes", DAYS[2], old_symbol="AAA", new_symbol="AAA")
    fetch(alpaca, 3, "AAA")
    assert held().equity["equity"].tolist() == pytest.approx([1000] * 4)


def test_a_wipe_out_that_is_listed_months_later_and_shares_with_no_prices(alpaca):
    bars(alpaca, "SAFE", *[10] * 80)
    alpaca.add_action("spin_offs", DAYS[3], source_symbol="SAFE", source_rate=1, new_symbol="123CVR019", new_rate=1)
    alpaca.add_action("rights_distributions", DAYS[4], source_symbol="SAFE", new_symbol="SAFE.RT", rate=1)
    bars(alpaca, "BUST", 10, 10, 5)
    alpaca.add_action("worthless_removals", DAYS[70], symbol="BUST")
    bars(alpaca, "SOLD", 10, 10, 10)
    terms = {"acquiree_rate": 1, "acquirer_rate": 1, "acquirer_symbol": "ABROAD"}
    alpaca.add_action("stock_mergers", DAYS[3], acquiree_symbol="SOLD", **terms)
    result = fetch(alpaca, 79, "SAFE", "BUST", "SOLD", "TYPO")
    assert (list(result.skipped), len(result.notes)) == (["TYPO"], 3)
    assert held().equity["equity"].iloc[-1] == pytest.approx(2000 / 3)


def test_failures_are_waited_out_or_named(alpaca):
    bars(alpaca, "AAA", 10, 11, 12)
    mishaps = [429, 429, "dropped", 504]
    alpaca.mishap = lambda *request: mishaps.pop(0) if mishaps else None
    assert (fetch(alpaca, 1, "AAA").symbols, alpaca.waits) == (1, [15, 60, 10, 30])
    alpaca.has_sip = False
    with pytest.raises(nextopen.FetchError, match="--option feed=iex"):
        fetch(alpaca, 2, "AAA", folder="other")
    command = ["data", "fetch", "alpaca", "AAA", "--out", "other", "--option", "feed=iex"]
    assert "1 symbol" in CliRunner().invoke(app, command).stdout
    with pytest.raises(nextopen.FetchError, match="not the ticker of a US share"):
        fetch(alpaca, 2, "^GSPC")
    for secret, message in (("wrong", "does not accept the keys"), (f"{SECRET}\nmore", "set APCA"), ("", "set APCA")):
        os.environ["APCA_API_SECRET_KEY"] = secret  # The fake puts the environment back.
        with pytest.raises(nextopen.FetchError, match=message):
            fetch(alpaca, 2, "AAA")
    with open("data/dataset.toml") as manifest:
        assert KEY not in manifest.read()
