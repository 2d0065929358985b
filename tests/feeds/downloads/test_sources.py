"""The SEC and the French library through the real httpx, and sources that users write."""

import datetime
import gzip
import io
import json
import math
import zipfile

import numpy as np
import pandas as pd
import pydantic
import pytest
from fakes import FakeServices, evening
from typer.testing import CliRunner

from nextopen import replay
from nextopen.cli import app
from nextopen.feeds import read_dataset, write_dataset
from nextopen.feeds.downloads import FetchError, base, refresh
from nextopen.feeds.downloads.base import Download, Source
from nextopen.feeds.downloads.edgar import is_common_share
from nextopen.feeds.downloads.fetching import fetch
from nextopen.feeds.downloads.frames import tables_of
from nextopen.feeds.layouts.edgar_facts import facts_table, read_filings
from nextopen.market.market import Market
from nextopen.support.errors import DataError

CONTACT = "Research desk desk@example.com"
TICKERS = "https://www.sec.gov/files/company_tickers.json"
INDUSTRIES = "https://mba.tuck.dartmouth.edu/pages/faculty/ken.french/ftp/48_Industry_Portfolios_daily_CSV.zip"
DAYS = np.arange("2023-01-03", "2024-09-01", dtype="datetime64[D]")
DAYS = [str(day) for day in DAYS[np.is_busday(DAYS)]]
COVER, INCOME, ASSETS = "dei:EntityCommonStockSharesOutstanding", "us-gaap:NetIncomeLoss", "us-gaap:Assets"


@pytest.fixture
def services():
    with FakeServices() as fake:
        yield fake


def reply(*facts, form="10-Q"):
    """From rows of (filed, tag, period, value), where a period is `end` or `start/end`."""
    found = {}
    for filed, tag, period, value in facts:
        (taxonomy, name), (start, _, end) = tag.split(":"), period.rpartition("/")
        units = found.setdefault(taxonomy, {}).setdefault(name, {"units": {}})["units"]
        row = {"end": end, "val": value, "form": form, "filed": filed} | ({"start": start} if start else {})
        units.setdefault("shares" if "Shares" in name else "USD", []).append(row)
    return {"cik": 1, "entityName": "A company", "facts": found}


ANNUAL = [
    ("2023-02-15", COVER, "2023-02-10", 10e6),
    ("2023-02-15", INCOME, "2022-01-01/2022-12-31", 100),
    ("2023-02-15", ASSETS, "2022-12-31", 1000),
]
HALF_YEAR = [
    ("2023-08-01", COVER, "2023-07-20", 11e6),
    ("2023-08-01", INCOME, "2023-01-01/2023-06-30", 70),
    ("2023-08-01", INCOME, "2023-04-01/2023-06-30", 45),
    ("2023-08-01", INCOME, "2022-01-01/2022-06-30", 40),
    ("2023-08-01", ASSETS, "2023-06-30", 2000),
    ("2023-08-01", ASSETS, "2022-12-31", 1000),
]
RESTATED = [
    ("2024-02-15", INCOME, "2022-01-01/2022-12-31", -500),
    ("2024-02-15", INCOME, "2023-01-01/2023-12-31", 30),
    ("2024-02-15", ASSETS, "2023-12-31", 1500),
]


def test_filings_are_known_the_next_day_and_restatements_do_not_reach_back():
    table = facts_table(reply(*ANNUAL, *HALF_YEAR, *RESTATED), "AAA")
    assert table.date.astype(str).tolist() == ["2023-02-16", "2023-08-02", "2024-02-16"]
    assert table.values["roa"].tolist() == [100 / 1000, (70 + 100 - 40) / 2000, 30 / 1500]
    np.testing.assert_array_equal(table.values["shares"], [10e6, 11e6, np.nan])


def test_placeholders_and_old_counts_are_passed_over():
    filed, balance = "2023-02-15", "us-gaap:CommonStockSharesOutstanding"
    average = (filed, "us-gaap:WeightedAverageNumberOfSharesOutstandingBasic", "2022-01-01/2022-12-31", 5e6)
    (filing,) = read_filings(reply((filed, COVER, "2010-01-01", 9e6), (filed, balance, "2022-12-31", 100), average))
    assert filing.shares == 5e6


@pytest.mark.parametrize("junk", [None, [], {"facts": 3}, reply(("never", COVER, "2023-01-01", 1))])
def test_other_json_is_refused(junk):
    with pytest.raises(DataError, match="not an SEC companyfacts reply"):
        read_filings(junk)


def test_real_replies_and_that_later_filings_change_no_earlier_row(real_data):
    snow = json.loads((real_data / "vendor" / "sec_companyfacts_SNOW.json").read_text())
    filings = read_filings(snow)
    income = [row for row in snow["facts"]["us-gaap"]["NetIncomeLoss"]["units"]["USD"] if row["end"] >= "2024-05"]
    quarters = {
        row["end"]: row["val"] for row in income if (pd.Timestamp(row["end"]) - pd.Timestamp(row["start"])).days < 100
    }
    longer = {row["end"]: row["val"] for row in income if row["start"] == "2024-02-01"}
    twelve_months = sum(quarters.values()) + longer["2025-01-31"] - longer["2024-10-31"]
    assets = snow["facts"]["us-gaap"]["Assets"]["units"]["USD"][-1]["val"]
    assert filings[-1].roa == pytest.approx(twelve_months / assets)
    for tags in snow["facts"].values():
        for rows in (rows for tag in tags.values() for rows in tag["units"].values()):
            rows[:] = [row for row in rows if row["filed"] < "2023"]
    assert read_filings(snow) == [filing for filing in filings if filing.known.year < 2023]
    ifrs = read_filings(json.loads((real_data / "vendor" / "sec_companyfacts_LPA_ifrs.json").read_text()))
    assert ifrs[0].roa > 0 > ifrs[1].roa and not math.isnan(ifrs[0].shares)


def file_with_the_sec(services, **companies):
    """Tickers that are given one reply share a company."""
    numbers = {id(facts): number for number, facts in enumerate(companies.values(), 1)}
    rows = ({"cik_str": numbers[id(facts)], "ticker": ticker.replace("_", "-")} for ticker, facts in companies.items())
    services.pages[TICKERS] = {str(number): row for number, row in enumerate(rows)}
    for facts in companies.values():
        services.pages[f"https://data.sec.gov/api/xbrl/companyfacts/CIK{numbers[id(facts)]:010d}.json"] = facts


def fetch_both(services, folder, day):
    now = services.yahoo.now = evening(day)
    fetch("yahoo", folder, symbols=[symbol.replace("-", ".") for symbol in services.yahoo.stocks], now=now)
    return fetch("edgar", folder, contact=CONTACT, now=now)


def last_caps(folder):
    market = Market(read_dataset(folder))
    roster = market.listed(len(market) - 1)
    return dict(zip(roster.symbols, market.characteristics["cap"][roster.slots + len(market) - 1], strict=True))


def test_market_weights_run_on_free_data(services, tmp_path):
    services.yahoo.add("AAA", dict.fromkeys(DAYS, 30.0))
    services.yahoo.add("BBB", dict.fromkeys(DAYS, 10.0))
    services.yahoo.add("FUND", dict.fromkeys(DAYS, 400.0))
    file_with_the_sec(services, AAA=reply(*ANNUAL), BBB=reply(*ANNUAL))
    assert list(fetch_both(services, tmp_path / "data", "2023-06-01").skipped) == ["FUND"]
    assert {request.headers["User-Agent"] for request in services.requests} == {CONTACT}
    fills = replay(tmp_path / "data", "market", cost_bps=0, end="2023-02-17").fills
    assert set(fills["date"].astype(str)) == {"2023-02-17"}
    assert (fills["quantity"] * fills["price"]).tolist() == pytest.approx([750_000, 250_000])


def test_counts_that_would_give_a_wrong_cap(services, tmp_path):
    split = {day: 100.0 if day < "2023-07-25" else 50.0 for day in DAYS}
    services.yahoo.add("SPLIT", split, splits={"2023-07-25": 2})  # between the count and its filing
    for symbol, price in {"TWIN-A": 10.0, "TWIN-C": 10.0, "DEAR-A": 9000.0, "DEAR-B": 6.0, "ADR": 10.0}.items():
        services.yahoo.add(symbol, dict.fromkeys(DAYS, price))
    services.yahoo.add("UNITS", dict.fromkeys(DAYS, 10.0), volume=50e6)
    twins, unequal, *others = (reply(*ANNUAL, *HALF_YEAR) for _ in range(4))
    classes = {"TWIN_A": twins, "TWIN_C": twins, "DEAR_A": unequal, "DEAR_B": unequal}
    file_with_the_sec(services, SPLIT=others[0], UNITS=others[1], ADR=reply(*ANNUAL, form="20-F"), **classes)
    skipped = fetch_both(services, tmp_path / "data", "2023-09-01").skipped
    caps = {symbol: cap for symbol, cap in last_caps(tmp_path / "data").items() if not math.isnan(cap)}
    assert caps == {"SPLIT": 11e6 * 100, "TWIN.A": 55e6, "TWIN.C": 55e6}
    assert set(skipped) == {"DEAR.A", "DEAR.B", "ADR", "UNITS"}


def test_a_refresh_adds_new_filings_and_outlasts_the_sec(services, tmp_path):
    folder = tmp_path / "data"

    def refresh_on(day):
        services.yahoo.now = evening(day)
        services.requests.clear()
        return refresh(folder, services.yahoo.now)

    services.yahoo.add("AAA", dict.fromkeys(DAYS, 30.0))
    file_with_the_sec(services, AAA=reply(*ANNUAL))
    fetch_both(services, folder, "2023-03-01")
    refresh_on("2023-03-02")
    assert len(services.requests) == 1  # no report is due yet
    services.pages[TICKERS] = 429
    result = refresh_on("2023-08-02")
    assert (str(result.last_date), "ten minutes" in str(result), len(services.requests)) == ("2023-08-02", True, 1)
    file_with_the_sec(services, AAA=reply(*ANNUAL, *HALF_YEAR))
    result = refresh_on("2023-08-03")
    assert (result.added["characteristics"], result.revisions, last_caps(folder)) == (1, [], {"AAA": 330e6})


def test_only_reports_count_and_nothing_else_delays_the_next(services, tmp_path):
    facts = reply(*ANNUAL)
    income = facts["facts"]["us-gaap"]["NetIncomeLoss"]["units"]["USD"]
    income.append(income[0] | {"form": "10-K/A", "filed": "2023-04-18"})
    income.append(income[0] | {"form": "DEF 14A", "filed": "2023-04-20", "val": 0.1})  # It is in thousands.
    services.yahoo.add("AAA", dict.fromkeys(DAYS, 30.0))
    file_with_the_sec(services, AAA=facts)
    fetch_both(services, tmp_path / "data", "2023-04-24")
    for start, end, value in (("2023-01-01", "2023-03-31", 50), ("2022-01-01", "2022-03-31", 20)):
        income.append({"start": start, "end": end, "val": value, "form": "10-Q", "filed": "2023-04-25"})
    assets = facts["facts"]["us-gaap"]["Assets"]["units"]["USD"]
    assets.append({"end": "2023-03-31", "val": 1000, "form": "10-Q", "filed": "2023-04-25"})
    services.yahoo.now = evening("2023-04-26")
    refresh(tmp_path / "data", services.yahoo.now)
    table = tables_of(read_dataset(tmp_path / "data"))["characteristics"].sort_values("date")
    assert table["roa"].tolist() == [0.1, 0.1, (50 + 100 - 20) / 1000]


def test_the_recorded_replies_of_the_sec(services, tmp_path, real_data):
    def recorded(name):
        return json.loads(gzip.decompress((real_data / "awkward" / name).read_bytes()))

    alphabet = recorded("sec_companyfacts_GOOGL.json.gz")
    assert {filing.form for filing in read_filings(alphabet)} == {"10-K", "10-Q"}
    services.pages[TICKERS] = recorded("sec_company_tickers.json.gz")
    for number, facts in ((1652044, alphabet), (19617, reply(*ANNUAL))):
        services.pages[f"https://data.sec.gov/api/xbrl/companyfacts/CIK{number:010d}.json"] = facts
    for symbol, price in {"GOOGL": 100.0, "GOOG": 100.0, "JPM": 150.0, "AMJB": 25.0, "JPM-PC": 140.0}.items():
        services.yahoo.add(symbol, dict.fromkeys(DAYS[:60], price))
    now = services.yahoo.now = evening(DAYS[59])
    fetch("yahoo", tmp_path / "data", symbols=list(services.yahoo.stocks), now=now)
    assert set(fetch("edgar", tmp_path / "data", contact=CONTACT, now=now).skipped) == {"AMJB", "JPM-PC"}
    caps = last_caps(tmp_path / "data")
    assert (caps["JPM"], caps["GOOG"] + caps["GOOGL"]) == (1.5e9, pytest.approx(100 * 12.849e9))


@pytest.mark.parametrize(
    ("main", "classes", "others"),
    [
        ("BANK", "BANK", "BANK-PC BANK-WT NOTE BANKP BANKW BANKZ BANKF"),
        ("AB-B", "AB-B AB-A", "AB-P XY-A"),
        ("ABCDL", "ABCDL ABCD", "ABC"),
        ("ABCDK", "ABCDA ABCDB", "ABCDP"),
        ("ABC", "ABC-B", "ABCA ABCB"),
        ("AB-PA", "", "AB-PA AB-PB"),
    ],
)
def test_notes_and_preferred_shares_are_no_share_classes(main, classes, others):
    assert [ticker for ticker in f"{classes} {others}".split() if is_common_share(ticker, main)] == classes.split()


def test_the_sec_adds_to_an_imported_dataset(services, tmp_path, monkeypatch):
    folder = tmp_path / "data"
    with pytest.raises(FetchError, match="prices first"):
        fetch("edgar", folder, contact=CONTACT)
    bars = pd.DataFrame({"date": DAYS, "symbol": "AAA", "open": 30.0, "close": 30.0})
    own = pd.DataFrame({"date": ["2023-02-16"], "symbol": "AAA", "shares": 12e6, "beta": 1.1})
    write_dataset(read_dataset({"bars": bars, "characteristics": own}), folder)
    file_with_the_sec(services, AAA=reply(*ANNUAL))
    for contact in (None, "nobody", "a@example.com\r\nCookie: x"):
        with pytest.raises(FetchError, match="e-mail"):
            fetch("edgar", folder, contact=contact)
    assert services.requests == []
    monkeypatch.setenv("NEXTOPEN_SEC_CONTACT", CONTACT)
    assert "shares of 1.2e+07 is now 1e+07" in str(fetch("edgar", folder))
    known = Market(read_dataset(folder)).characteristics
    assert [known[name][-1] for name in ("shares", "beta", "roa")] == [10e6, 1.1, 0.1]
    assert "example.com" not in (folder / "dataset.toml").read_text()


def industries(*returns):
    rows = [f"2024030{day},{value:7.2f},   0.50" for day, value in enumerate(returns, 4)]
    equal = [f"2024030{day},   9.00,   9.00" for day in range(4, 4 + len(returns))]
    lines = [
        "This file was created using the 202403 CRSP database.",
        "Missing data are indicated by -99.99 or -999.",
        "",
    ]
    lines += ["  Average Value Weighted Returns -- Daily", ",Agric,Food ", *rows, ""]
    lines += ["  Average Equal Weighted Returns -- Daily", ",Agric,Food ", *equal, "", "Copyright 2024"]
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.writestr("48_Industry_Portfolios_Daily.csv", "\r\n".join(lines))
    return content.getvalue()


def returns_of(folder, symbol="Agric"):
    closes = tables_of(read_dataset(folder))["bars"].query("symbol == @symbol")["close"]
    return (100 * closes.pct_change()).dropna().round(6).tolist()


def test_a_rebuilt_french_history_corrects_the_stored_one(services, tmp_path):
    folder = tmp_path / "data"
    services.pages[INDUSTRIES] = [503, "offline", industries(1, 2)]
    fetch("french", folder)
    assert (returns_of(folder), services.waits) == ([1, 2], [2, 5])
    services.pages[INDUSTRIES] = industries(8, 2, 3)
    assert str(refresh(folder).revisions[0]) == "2024-03-04 Agric: a close of 101 is now 108"
    assert returns_of(folder) == [8, 2, 3]
    assert not refresh(folder).changed


def test_french_tables_and_failures(services, tmp_path):
    services.pages[INDUSTRIES] = industries(1, 2)
    command = ["data", "fetch", "french", "48_Industry_Portfolios_daily_CSV.zip", "--out", str(tmp_path / "equal")]
    assert CliRunner().invoke(app, [*command, "--table", "equal"]).exit_code == 0
    assert returns_of(tmp_path / "equal") == [9, 9]
    for page in (404, 500, "offline", b"<html>Moved</html>", b"", industries(1)[:80]):
        services.pages[INDUSTRIES] = page
        with pytest.raises(FetchError):
            refresh(tmp_path / "equal")
    assert returns_of(tmp_path / "equal") == [9, 9]
    with pytest.raises(FetchError, match="file"):
        fetch("french", tmp_path / "other", file="../../index.html")


def test_a_table_cannot_be_chosen_from_a_french_file_with_only_one(services, tmp_path):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.writestr(
            "x.csv", "Made from equal parts.\r\n\r\n,Agric,Food\r\n20240304,1.50,0.50\r\n20240305,2.50,0.50"
        )
    services.pages[INDUSTRIES] = content.getvalue()
    with pytest.raises(FetchError, match=r"only one table.*leave out --table"):
        fetch("french", tmp_path / "data", table="equal")
    assert fetch("french", tmp_path / "data").symbols == 2


OWN_SOURCE = """
import pandas as pd
from nextopen.feeds.downloads.base import Source

class Desk(Source):
    price: float = 10

    def download(self, request):
        dates = pd.bdate_range(request.since("AAA"), "2024-03-08")
        return pd.DataFrame({"date": dates, "symbol": "AAA", "open": 1 / self.price, "close": 1 / self.price})
"""


def test_a_source_in_a_file_is_found_again_only_where_the_user_says(tmp_path, monkeypatch):
    (file := tmp_path / "desk.py").write_text(OWN_SOURCE)
    folder = tmp_path / "data"
    with pytest.raises(FetchError, match=r"desk.py, line 10: ZeroDivisionError"):
        fetch(f"{file}:Desk", folder, start="2024-03-01", price=0)
    assert (
        str(fetch(f"{file}:Desk", folder, start="2024-03-01", price="4", now=evening("2024-03-05")).last_date)
        == "2024-03-05"
    )
    assert "desk.py" not in (folder / "dataset.toml").read_text()
    del base.defined["desk"]  # as in another process
    file.write_text(OWN_SOURCE + "\n")
    with pytest.raises(FetchError, match="NEXTOPEN_SOURCES"):
        refresh(folder)
    monkeypatch.setenv("NEXTOPEN_SOURCES", str(file))
    assert refresh(folder).added["bars"] == 3
    assert set(read_dataset(folder).bars.close) == {0.25}


def test_a_new_day_that_contradicts_the_stored_ones_is_refused(tmp_path):
    class Contrary(Source):
        def download(self, request):
            bars = pd.DataFrame({"date": DAYS[:3] * 2, "symbol": list("AAABBB"), "open": 10.0, "close": 10.0})
            rows = [(DAYS[1], "A", "merger"), (DAYS[2], "B", "dividend"), (DAYS[2], "A", "dividend")]
            actions = pd.DataFrame(rows, columns=["date", "symbol", "kind"]).assign(amount=1.0)
            return Download(bars.drop([1, 2]), actions=actions)

    fetch(Contrary, tmp_path / "data", now=evening(DAYS[1]))
    with pytest.raises(FetchError, match="no asset is called A"):
        refresh(tmp_path / "data", evening(DAYS[2]))


def test_a_source_cannot_pass_for_a_built_in_one(tmp_path):
    class French(Source):
        pass

    with pytest.raises(FetchError, match="built-in"):
        fetch(French(), tmp_path / "data")


def test_a_source_may_bring_every_table_and_its_secrets_are_not_stored(tmp_path):
    class Vendor(Source):
        key: pydantic.SecretStr = pydantic.SecretStr("")
        overlap: bool = False

        def download(self, request):
            bars = pd.DataFrame({"date": DAYS[:5] * 2, "symbol": list("AAAAABBBBB"), "open": 10.0, "close": 10.0})
            return Download(
                bars[:-2],
                actions=pd.DataFrame({"date": [DAYS[3]], "symbol": "B", "kind": "merger", "amount": 12.0}),
                members=pd.DataFrame({"symbol": ["A", "A" if self.overlap else "B"], "start": DAYS[:2], "end": None}),
                characteristics=pd.DataFrame({"date": DAYS[0], "symbol": ["A", "B"], "beta": [0.5, 2.0]}),
            )

    with pytest.raises(FetchError, match="overlaps"):
        fetch(Vendor(overlap=True), tmp_path / "data")
    result = fetch(Vendor(key="hunter2"), tmp_path / "data")
    assert result.added == {"bars": 8, "actions": 1, "members": 2, "characteristics": 2}
    assert "hunter2" not in (tmp_path / "data" / "dataset.toml").read_text()
    again = refresh(tmp_path / "data")
    assert (again.changed, again.revisions, again.skipped) == (False, [], {})
    with pytest.raises(FetchError, match="time zone"):
        refresh(tmp_path / "data", datetime.datetime(2024, 1, 1))


def test_a_fetch_names_the_symbols_that_the_reader_left_out_and_keeps_series(tmp_path):
    class Patchy(Source):
        def download(self, request):
            closes = {"A": [10, 11], "B": [10, 11], "C": [10, 11], "D": [10, -11]}
            frames = {symbol: pd.DataFrame({"Date": DAYS[:2], "Close": own}) for symbol, own in closes.items()}
            return frames | {"series": pd.DataFrame({"date": DAYS[:2], "vix": [13.0, 14.0]})}

    result = fetch(Patchy, tmp_path / "data")
    assert list(result.skipped) == ["D"] and "a price must be above zero" in result.skipped["D"]
    assert read_dataset(tmp_path / "data").series.values["vix"].tolist() == [13, 14]
    assert not refresh(tmp_path / "data").changed
