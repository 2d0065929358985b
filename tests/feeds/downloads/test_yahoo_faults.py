"""What Yahoo gets wrong, and the real crashes that look like it, through a whole fetch."""

import datetime
import json

import numpy as np
import pandas as pd
import pytest
from fakes import FakeServices, evening
from vendor_files import actions_of, growth

import nextopen
from nextopen.market.calendar import sessions
from nextopen.market.dataset import About

DAYS = [str(day.date) for day in sessions(About(), datetime.date(2024, 1, 2), datetime.date(2024, 12, 31))]
EX = 40  # The day of each split, dividend and crash.


@pytest.fixture
def yahoo(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with FakeServices() as services:
        yield services.yahoo


def fetch(yahoo, day=EX + 30, **options):
    yahoo.now = evening(DAYS[day])
    symbols = [symbol for symbol in yahoo.stocks if "=" not in symbol]
    return nextopen.fetch("yahoo", "data", now=yahoo.now, **{"symbols": symbols} | options)


def add(yahoo, symbol, seed, overnight=1.0, volume=1.0, **faults):
    """A random walk whose price is multiplied by `overnight` at the open of EX. Returns its closes."""
    rng = np.random.default_rng(seed)
    moves = np.exp(rng.normal(0, [0.005, 0.015], (len(DAYS), 2)))
    moves[EX, 0] *= overnight
    prices = (rng.uniform(40, 200) * moves.cumprod()).round(2).reshape(-1, 2).tolist()
    volumes = 1e6 * rng.lognormal(0, 0.3, len(DAYS)) * np.where(np.arange(len(DAYS)) == EX, volume, 1)
    stock = yahoo.add(symbol, {}, **faults)
    for day, ratio in stock.splits.items():
        volumes[DAYS.index(day) :] *= ratio
    stock.bars = {day: (*pair, shares) for day, pair, shares in zip(DAYS, prices, volumes, strict=True)}
    return [close for _, close in prices]


def closes_of(dataset, symbol):
    return dataset.bars.close[np.array(dataset.bars.symbol.tolist()) == symbol].tolist()


def test_a_real_crash_is_no_split_and_no_reason_to_skip(yahoo):
    falls = [*np.linspace(0.6, 0.95, 8), 2 / 3, 3 / 4, 4 / 5, 9 / 10]
    cases = [(fall, volume) for fall in falls for volume in (1, 30)]
    true = {f"S{seed}": add(yahoo, f"S{seed}", seed, 1 - fall, volume) for seed, (fall, volume) in enumerate(cases)}
    for day in (EX - 1, EX, EX + 30):
        assert fetch(yahoo, day).skipped == {}
    dataset = nextopen.read_dataset("data")
    assert dataset.actions is None or not len(dataset.actions.date)
    assert {symbol: closes_of(dataset, symbol) for symbol in true} == {s: true[s][: EX + 31] for s in true}


@pytest.mark.parametrize("ratio", [4, 0.1])
def test_a_break_some_days_from_the_split_or_in_patches(yahoo, ratio):
    true = {}
    for seed, (offset, times) in enumerate((offset, times) for offset in (-8, -3, -1, 1, 5, 8) for times in (0, 2)):
        faults = {"times_applied": {DAYS[EX]: times}, "breaks": {DAYS[EX]: DAYS[EX + offset]}}
        true[f"S{seed}"] = add(yahoo, f"S{seed}", seed, 1 / ratio, splits={DAYS[EX]: ratio}, **faults)
    faults = {"times_applied": {DAYS[EX]: 0}, "patches": {DAYS[EX - 5], DAYS[EX - 2]}}
    true["PATCHY"] = add(yahoo, "PATCHY", 99, 1 / ratio, splits={DAYS[EX]: ratio}, **faults)
    result, dataset = fetch(yahoo), nextopen.read_dataset("data")
    assert result.skipped == {} and "were mended: S0, S1" in str(result)
    for symbol, closes in true.items():
        assert closes_of(dataset, symbol) == pytest.approx(closes[: EX + 31], rel=1e-6), symbol
        assert [action[1] for action in actions_of(dataset, symbol)] == ["split"]


def faulty_dividends(yahoo):
    """Each pays 1.60 for each share of its day."""
    day, paid = DAYS[EX], {"dividends": {DAYS[EX]: 1.6}, "seed": 1}
    fall = 1 - 1.6 / add(yahoo, "SOUND", seed=1)[EX - 1]
    add(yahoo, "SOUND", overnight=fall, **paid)
    add(yahoo, "TWICE", overnight=fall, listed_as={DAYS[EX + 1]: {"amount": 1.6}}, **paid)
    add(yahoo, "CENTS", overnight=fall, listed_as={day: {"amount": 160}}, **paid)
    add(yahoo, "SPLIT", overnight=(4 * fall - 3) / 4, splits={day: 4}, listed_as={day: {"amount": 6.4}}, **paid)
    add(yahoo, "EUROS", overnight=fall, listed_as={day: {"amount": 1.28, "currency": "EUR"}}, **paid)
    yahoo.add("EURUSD=X", {date: 1.25 if date < day else 2.0 for date in DAYS}, zone="Europe/London")


def test_a_dividend_is_paid_once_and_in_the_unit_of_the_price(yahoo):
    faulty_dividends(yahoo)
    assert "were mended: TWICE, CENTS, SPLIT." in str(fetch(yahoo))
    dataset = nextopen.read_dataset("data")
    for symbol in ("SOUND", "TWICE", "CENTS", "SPLIT", "EUROS"):
        paid = [(str(date)[:10], cash) for date, kind, cash in actions_of(dataset, symbol) if kind == "dividend"]
        assert paid == [(DAYS[EX], 1.6)], symbol


def test_pounds_become_pence_and_an_unknown_rate_is_named(yahoo):
    london = {"zone": "Europe/London", "currency": "GBp", "dividends": {DAYS[EX]: 2}, "overnight": 0.98}
    add(yahoo, "AAA.L", 1, listed_as={DAYS[EX]: {"amount": 0.02, "currency": "GBP"}}, **london)
    add(yahoo, "BBB.L", 1, listed_as={DAYS[EX]: {"amount": 9, "currency": "KZT"}}, **london)
    assert "no rate KZTGBP=X" in fetch(yahoo, calendar="XLON").skipped["BBB.L"]
    assert nextopen.read_dataset("data").actions.amount.tolist() == [2]


def test_what_was_mended_stays_so_as_the_days_asked_for_slide_past_it(yahoo):
    faulty_dividends(yahoo)
    faults = {"times_applied": {DAYS[EX]: 0}, "breaks": {DAYS[EX]: DAYS[EX + 5]}}
    add(yahoo, "LATE", 2, 0.25, splits={DAYS[EX]: 4}, **faults)
    fetch(yahoo, EX + 60)
    for day in (*range(EX + 61, EX + 68), EX + 88, EX + 90, EX + 92):
        result = fetch(yahoo, day)
        assert (result.revisions, result.late, result.skipped) == ([], [], {}), day


def test_yahoos_real_faults_give_the_mended_total_return_or_are_skipped(yahoo, real_data):
    true = {}
    for file in (real_data / "awkward/yfinance_tests").glob("*.csv"):
        symbol, frame = file.name.partition("-")[0], pd.read_csv(file, index_col=0).sort_index()
        if not file.stem.endswith("fixed"):
            yahoo.add_saved(symbol, frame)
        if file.stem.endswith(("fixed", "no-bad-divs")):
            frame = frame.dropna(subset="Close")
            cash = frame["Dividends"]  # A fund's capital gains are in these.
            true[symbol] = ((frame["Close"] + cash) / frame["Close"].shift()).prod()
    result = nextopen.fetch("yahoo", "data", symbols=list(true), now=evening("2026-06-01"))
    assert set(result.skipped) == {"AV", "SCR", "TENT"}
    dataset = nextopen.read_dataset("data")
    found = {symbol: growth(dataset, symbol).prod() for symbol in true.keys() - result.skipped.keys()}
    assert found == pytest.approx({symbol: true[symbol] for symbol in found}, rel=5e-3)


def test_recorded_replies(yahoo, real_data):
    for file in (real_data / "awkward/yahoo_chart_replies").iterdir():
        [chart] = json.loads(file.read_text())["chart"]["result"]
        yahoo.recorded[chart["meta"]["symbol"]] = chart
    result = nextopen.fetch("yahoo", "data", symbols=["AAPL", "OCDO.L", "BTC-USD"], start="2020-01-01")
    assert ["--calendar" in result.skipped[symbol] for symbol in ("OCDO.L", "BTC-USD")] == [True, True]
    dataset = nextopen.read_dataset("data")
    assert (dataset.bars.close[0], actions_of(dataset, "AAPL")[-1][1:]) == (129.04, ("dividend", 0.205))
