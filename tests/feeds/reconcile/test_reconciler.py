"""Faulty vendor files are read back to the true total return or refused, and sound ones are always read."""

import io
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from vendor_faults import CONVENTIONS, FAULTS, QUOTES, history, trial, yahoo
from vendor_files import actions_of, bars_of, company, growth, true_growth

from nextopen import DataError, check_data, read_dataset, replay
from nextopen.feeds import read_history


def test_true_histories_come_back_or_are_refused():
    """scripts/vendor_trials.py runs many more."""
    trials = [trial(seed) for seed in range(330)]
    assert [found for found in trials if found.outcome == "wrong"] == []
    assert {found.fault for found in trials} == set(FAULTS)
    refused = Counter(found.fault for found in trials if found.outcome == "refused")
    assert "none" not in refused and refused.total() < 10


@pytest.mark.parametrize("convention", CONVENTIONS)
def test_cutting_a_file_short_changes_no_earlier_return(convention):
    rng = np.random.default_rng(len(convention))
    true = history(rng)
    write = CONVENTIONS[convention]
    whole = growth(read_dataset(write(true), symbol="X"), "X")
    events = np.flatnonzero((true.dividend > 0) | (true.split != 1))
    for days in {*(events[[0, 2, 3, -1]] + 1), 300}:
        cut = growth(read_dataset(write(true)[:days], symbol="X"), "X")
        np.testing.assert_allclose(cut, whole[: days - 1], atol=1e-9, rtol=0)
        # As the vendor would have served it on that day, before later actions rescaled it.
        served = growth(read_dataset(write(true[:days]), symbol="X"), "X")
        np.testing.assert_allclose(served, whole[: days - 1], atol=5e-5, rtol=0)


@pytest.mark.parametrize("left", [1 / 2, 1 / 3, 1 / 4, 1 / 5, 1 / 10, 1 / 20])
def test_a_crash_to_a_splits_ratio_is_neither_a_split_nor_a_fault(left):
    true = company(0, days=120, splits=(1, 1)).assign(dividend=0.0)
    true.iloc[80:, :2] *= left
    true.iloc[80:83, 2] *= [30, 10, 4]
    for frame in (true, true[QUOTES], true[["close"]], yahoo(true)):
        dataset = read_dataset(frame, symbol="X")
        assert dataset.actions is None
        np.testing.assert_allclose(growth(dataset, "X"), true_growth(true), rtol=1e-6)


def test_an_unlisted_split_that_the_volume_follows_is_refused():
    true = company(0, days=120, splits=(4, 1)).assign(volume=lambda true: 8400 * true.split.cumprod())
    with pytest.raises(DataError, match="as in a 4-for-1 split, but no split is listed"):
        read_dataset(true[QUOTES])
    assert check_data(true[QUOTES], read={"prices": "as-traded"})[0].kind == "unrecorded_split"


def table(header, *rows):
    """Rows of cells without their dates, which are weekdays from Monday 2024-06-03."""
    frame = pd.read_csv(io.StringIO("\n".join([header, *rows])))
    return frame.set_axis(pd.bdate_range("2024-06-03", periods=len(rows), name="Date"))


def final_equity(data, **read):
    return replay(data, ["hold"], cash=1000, cost_bps=0, read=read).wealth.iloc[-1, 0]


YAHOO = "Open,Close,Adj Close,Dividends,Stock Splits"
FUND = YAHOO + ",Capital Gains"
WORKED_BY_HAND = {
    "a gain inside the dividend": (1000, FUND, *["50,50,38,0,0,0"] * 3, "44,44,44,6,0,5.5"),
    "the same, mended": (1000, FUND, *["50,50,44,0,0,0"] * 3, "44,44,44,6,0,5.5"),
    "a gain beside the dividend": (1000, FUND, *["50,50,45,0,0,0"] * 3, "45,45,45,3,0,2"),
    "a dividend in pence": (1000, YAHOO, *["20,20,19.6,0,0"] * 3, "19.6,19.6,19.6,40,0"),
    "in pence, and adjusted by that": (1000.5, YAHOO, *["20,20,15,0,0"] * 3, "19.96,19.96,19.96,5,0"),
    "listed on two days running": (1000, YAHOO, *["50,50,46,0,0"] * 3, "48,48,46,2,0", "48,48,48,2,0"),
    "a consolidation with a payout": (
        1000,
        "open,close,adj_close,dividend,split",
        *["60,60,60,0,1"] * 3,
        "60,60,60,120,0.3333",
    ),
    "the same from Yahoo": (1025, YAHOO, *["80,80,20,0,0"] * 3, "20,20,20,60,0.25", "22,22,22,0,0"),
    "the same with no adjusted close": (1000, "open,close,dividend,split", *["30,30,0,1"] * 3, "30,30,10,0.75"),
    "a dividend for each old share": (1000, YAHOO, *["25,25,21,0,0"] * 3, "24,24,24,4,4"),
    "the same, and above a new share's price": (1000, YAHOO, *["50,50,43.5,0,0"] * 3, "43.5,43.5,43.5,65,10"),
    "the same as traded": (1000, "Open,Close,Dividends,Stock Splits", *["500,500,0,0"] * 3, "43.5,43.5,65,10"),
    "a misprint on a split's day": (1000, YAHOO, *["8,8,8,0,0"] * 3, "1.6,1.6,1.6,0,0.2", "8,8,8,0,0"),
    "a previous close": (1000, "open,close,pre_close", *["33,33,33"] * 3, "30,30,30", "15,15,15"),
    "cents, then rand": (1100, YAHOO, *["3000,3000,3000,0,0"] * 3, "30,30,30,0,0", "30,33,33,0,0"),
    "marks for no value": (1500, "Open,Close,Volume", "10,10,5", "10,10,-1", "0,0,0", "0,12,5", "15,15,5"),
}


@pytest.mark.parametrize("case", WORKED_BY_HAND)
def test_cases_worked_by_hand(case):
    equity, *lines = WORKED_BY_HAND[case]
    assert final_equity(table(*lines)) == pytest.approx(equity)


def test_a_large_dividend_that_nothing_bears_out_is_refused_by_row():
    frame = table("open,close,dividend", *["50,50,0"] * 3, "51,51,18", "51,51,0")
    with pytest.raises(DataError, match=r"row 5: X has a dividend of 18 .* the price does not fall by it"):
        read_dataset(frame, symbol="X")
    assert final_equity(frame, dividends="as-traded") == pytest.approx(1380)


def test_weekly_dividends_are_not_taken_for_repeats():
    true = company(0, days=100, splits=(1, 1)).assign(dividend=np.where(np.arange(100) % 5 == 2, 0.5, 0))
    for days in (9, 14, 100):
        assert len(actions_of(read_dataset(true[:days]))) == np.count_nonzero(true.dividend[:days])


def test_the_rounding_of_a_stated_percentage_makes_no_dividends():
    true = company(0)
    frame = true[["close"]].assign(pct_chg=(100 * (true_growth(true) - 1)).round(2))
    for days in (4, 30, 500):
        paid = [date for date, kind, _ in actions_of(read_dataset(frame[:days])) if kind == "dividend"]
        assert paid == true.index[:days][true.dividend[:days] > 0].astype(str).tolist()


def test_rows_missing_beside_a_previous_close_make_no_dividends():
    true = company(0, days=100, splits=(1, 1)).assign(dividend=0.0)
    frame = true[["close"]].assign(pre_close=true.close.shift())
    assert read_dataset(frame[np.arange(100) % 9 != 4]).actions is None


def test_whether_dividends_are_in_the_prices_is_decided_for_the_whole_source():
    trues = {f"S{seed}": company(seed, days=300) for seed in range(30)}
    for adjust in (False, True):
        frames = {symbol: yahoo(true, ["adj"], adjust).round(2) for symbol, true in trues.items()}
        paid = [kind for _, kind, _ in actions_of(read_dataset(frames))].count("dividend")
        assert paid == (0 if adjust else sum(np.count_nonzero(true.dividend) for true in trues.values()))


@pytest.mark.parametrize(("option", "equity"), [("adjusted", 1000), ("split-adjusted", 1002)])
def test_rounded_prices_that_could_be_either_are_refused_with_options_that_work(option, equity):
    frame = table("Open,Close,Dividends,Stock Splits", "50,51,0,0", "50,49,0,0", "50,51,0,0", "51,50,0.1,0")
    with pytest.raises(DataError, match=f"prices={option}"):
        read_dataset(frame)
    assert final_equity(frame, prices=option) == pytest.approx(equity)


def test_a_history_fetched_on_the_morning_of_a_split():
    dataset = read_history(table(YAHOO, "25,25,25,0,0", "25,26,26,0,0", ",,,0,4"), "X")
    assert (bars_of(dataset).close.tolist(), actions_of(dataset)) == ([100, 104], [("2024-06-05", "split", "4")])


def total_return(path):
    dataset = read_dataset(path)
    return growth(dataset, dataset.bars.symbol[-1]).prod()


def test_yahoos_real_faults_match_their_mended_twins_or_are_refused_by_row(real_data):
    outcomes = {}
    for file in (real_data / "awkward/yfinance_tests").glob("*.csv"):
        twin = file.with_stem(file.stem + "-fixed")
        if not twin.exists():
            assert total_return(file) > 0  # A sound file is never refused.
            continue
        try:
            assert total_return(file) == pytest.approx(total_return(twin), rel=1e-3), file.name
        except DataError as error:
            outcomes[file.name.partition("-")[0]] = str(error)
    assert set(outcomes) == {"AV", "SCR", "TENT"} and all(", row " in message for message in outcomes.values())


def test_a_faulty_adjusted_close_is_a_note_where_prices_and_actions_agree(real_data):
    dataset = read_dataset(folder := real_data / "awkward/quandl_wiki")
    assert list(dataset.about.left_out) == ["RIG", "PPG"]
    for symbol in ("AIG", "AXP", "CAT", "JCI", "NUE", "PG"):
        vendor = pd.read_csv(folder / f"{symbol}.csv.gz")
        listed = ((vendor.Close + vendor["Ex-Dividend"]) * vendor["Split Ratio"] / vendor.Close.shift()).prod()
        assert growth(dataset, symbol).prod() == pytest.approx(listed, rel=2e-3)


def test_other_awkward_files(real_data):
    awkward = real_data / "awkward"
    tushare = pd.read_csv(awkward / "tushare_600036.SH.csv")
    stated = (tushare.close / tushare.pre_close)[:-1].prod()
    assert total_return(awkward / "tushare_600036.SH.csv") == pytest.approx(stated, rel=1e-3)
    assert final_equity(awkward / "akshare_hist.csv") == pytest.approx(853, abs=0.5)
    spy = read_dataset(awkward / "lean/daily/spy.zip")
    assert growth(spy, "SPY")[1:].prod() * spy.bars.close[1] / spy.bars.open[1] == pytest.approx(6.17, rel=5e-3)
    assert len(read_dataset(awkward / "nse_bhavcopy").bars.symbol.used_names()) > 1700
    with pytest.raises(DataError, match="2014-06-09 as in a 7-for-1 split, but no split is listed"):
        read_dataset(awkward / "alphavantage_AAPL_daily.json")
