"""However a vendor adjusted its prices, each split and dividend counts once."""

import io

import numpy as np
import pandas as pd
import pytest
from vendor_files import (
    actions_of,
    adjusted_close,
    bars_of,
    company,
    growth,
    later,
    split_adjusted,
    true_growth,
    yfinance,
)

from nextopen import DataError, read_dataset, replay
from nextopen.feeds.reconcile.adjust import later_splits, ratio_text


def closes_only_adjusted(true):
    return true[["open", "close", "volume"]].assign(adj_close=adjusted_close(true).round(6))


def lost_split(true, times):
    """Yahoo's history with its first split applied `times` times."""
    frame, day = yfinance(true), np.flatnonzero(true.split != 1)[0]
    prices = frame.columns.isin(["Open", "Close", "Adj Close", "Dividends"])
    frame.iloc[:day, prices] *= true.split.iloc[day] ** (1 - times)
    return frame


RECOVERABLE = {
    "as traded": lambda true: true,
    "with an adjusted close": lambda true: true.assign(adj_close=adjusted_close(true).round(4)),
    "adjusted close for splits only": lambda true: true.assign(adj_close=split_adjusted(true).close),
    "split-adjusted": split_adjusted,
    "yfinance": yfinance,
    "split listed but not applied": lambda true: lost_split(true, 0),
    "split applied twice": lambda true: lost_split(true, 2),
    "adjusted close alone tells the actions": closes_only_adjusted,
    "splits upside down": lambda true: true.assign(split=1 / true.split),
    "splits as text": lambda true: true.assign(split=[f"{s * 10:g}:10" if s != 1 else "" for s in true.split]),
    "restated dividends": lambda true: true.assign(
        dividend=split_adjusted(true).dividend, adj_close=adjusted_close(true)
    ),
    "no dividend column": lambda true: true.drop(columns="dividend").assign(adj_close=adjusted_close(true)),
    "no split column": lambda true: true.drop(columns="split").assign(adj_close=adjusted_close(true)),
    "adjusted opens": lambda true: closes_only_adjusted(true).assign(open=split_adjusted(true).open),
    "fully adjusted opens": lambda true: closes_only_adjusted(true).assign(
        open=true.open * adjusted_close(true) / true.close
    ),
    "total returns": lambda true: true[["open", "close"]].assign(total_return=(true_growth(true) - 1).round(6)),
    "a factor to multiply by": lambda true: true[["open", "close"]].assign(
        adj_factor=adjusted_close(true) / true.close
    ),
    "a factor to divide by": lambda true: true[["open", "close"]].assign(adj_factor=true.close / adjusted_close(true)),
    "a factor on the day": lambda true: true.drop(columns="split").assign(adj_factor=1 / true.split),
    "three closes": lambda true: split_adjusted(true)[["open", "close"]].assign(
        closeadj=adjusted_close(true), closeunadj=true.close
    ),
    "Compustat": lambda true: pd.DataFrame(
        {"prcod": true.open, "prccd": true.close, "ajexdi": later(true.split), "div": true.dividend * true.split}
    ).rename_axis("datadate"),
    "splits dated late": lambda true: true.assign(split=true.split.shift(6, fill_value=1)),
    "splits dated early and upside down": lambda true: true.assign(split=1 / true.split.shift(-3, fill_value=1)),
    "dividends in another currency": lambda true: true.assign(
        adj_close=adjusted_close(true), dividend=true.dividend * 3.3
    ),
    "a slip in the adjusted close": lambda true: true.assign(
        adj_close=adjusted_close(true) * np.where(np.arange(500) < 9, 1.05, 1)
    ),
    "a previous close": lambda true: true[["open", "close"]].assign(
        pre_close=(true.close / true_growth(true)).round(2)
    ),
    "log returns": lambda true: true[["open", "close"]].assign(total_return=np.log(true_growth(true)).round(6)),
    "newest first": lambda true: true[::-1],
    "every row twice": lambda true: pd.concat([true, true]),
}


@pytest.mark.parametrize("layout", RECOVERABLE)
def test_every_layout_gives_back_the_history_as_traded(layout):
    for seed in range(4):
        true = company(seed)
        dataset = read_dataset(RECOVERABLE[layout](true), symbol="X")
        bars = bars_of(dataset, "X")
        np.testing.assert_allclose(bars[["open", "close"]], true[["open", "close"]], rtol=1e-5)
        np.testing.assert_allclose(growth(dataset, "X"), true_growth(true), atol=4e-4)
        kinds = [kind for _, kind, _ in actions_of(dataset)]
        assert (kinds.count("split"), kinds.count("dividend")) == (2, np.count_nonzero(true.dividend))


@pytest.mark.parametrize(
    "vendor",
    [
        lambda true: yfinance(true, auto_adjust=True),
        lambda true: yfinance(true, auto_adjust=True).round(2),
        lambda true: yfinance(true, auto_adjust=True).rename(columns={"Stock Splits": "split"}),
        lambda true: true.drop(columns="close").assign(adj_close=adjusted_close(true)),
    ],
)
def test_dividends_listed_beside_fully_adjusted_prices_are_not_paid_again(vendor):
    true = company(1, splits=(2, 3))
    dataset = read_dataset(vendor(true), symbol="X")
    assert [kind for _, kind, _ in actions_of(dataset)] == ["split", "split"]
    assert growth(dataset, "X").prod() == pytest.approx(true_growth(true).prod(), rel=2e-3)


def test_yahoo_prices_without_their_adjusted_close_still_pay_dividends():
    true = company(2)
    dataset = read_dataset(yfinance(true).drop(columns="Adj Close"), symbol="X")
    np.testing.assert_allclose(growth(dataset, "X"), true_growth(true), atol=1e-6)


def test_a_coarsely_rounded_adjusted_close_loses_no_return():
    true = company(5, days=2000, splits=(2, 7))
    adjusted = (adjusted_close(true) / 40).round(2)
    for frame in (true, true[["open", "close"]]):
        dataset = read_dataset(frame.assign(adj_close=adjusted), symbol="X")
        assert growth(dataset, "X").prod() == pytest.approx(true_growth(true).prod(), rel=5e-3)


@pytest.mark.parametrize("prices", [lambda true: true, split_adjusted])
def test_actions_from_files_of_their_own(tmp_path, prices):
    true = company(3)
    vendor = prices(true)
    vendor[["open", "close"]].assign(adj_close=adjusted_close(true)).to_csv(tmp_path / "X.csv")
    vendor.dividend[vendor.dividend > 0].to_csv(tmp_path / "X_dividends.csv")
    vendor.split[vendor.split != 1].rename("ratio").to_csv(tmp_path / "X_splits.csv")
    dataset = read_dataset(tmp_path)
    np.testing.assert_allclose(bars_of(dataset).close, true.close)
    np.testing.assert_allclose(growth(dataset, "X"), true_growth(true))


def test_the_datasets_own_tables_are_believed_unless_an_option_says_otherwise():
    true = company(0)
    actions = true.split[true.split != 1].rename("ratio").to_frame().assign(symbol="X", kind="split")
    tables = {"bars": split_adjusted(true)[["open", "close"]].assign(symbol="X"), "actions": actions}
    np.testing.assert_array_equal(read_dataset(tables).bars.close, tables["bars"].close)
    np.testing.assert_allclose(read_dataset(tables, prices="split-adjusted").bars.close, true.close)


def test_one_small_split_on_a_level_price_proves_nothing():
    frame = table("date,open,close,split\n2024-01-02,100,100,1\n2024-01-03,99,99,1.25")
    with pytest.raises(DataError, match="--read prices=as-traded or prices=split-adjusted"):
        read_dataset(frame)
    assert read_dataset(frame.assign(adj_close=[80, 99])).bars.close.tolist() == [100, 99]


def test_a_dividend_that_does_not_follow_a_split_is_believed_doubted_or_put_right_by_the_evidence():
    def steady(splits):
        return company(0, splits=splits).assign(dividend=lambda true: (true.dividend > 0) * 1.0)

    def amounts(*sources, **options):
        return {amount for _, kind, amount in actions_of(read_dataset(*sources, **options), "A") if kind == "dividend"}

    assert amounts({"A": steady((2, 1.5))}) == {1}
    assert amounts({"A": steady((2, 3))} | {name: company(1, splits=(2, 3)) for name in "BCD"}) == {1}
    with pytest.raises(DataError, match="settle it with --read dividends="):
        read_dataset(steady((2, 3)))
    assert amounts({"A": steady((2, 3))}, dividends="split-adjusted") >= {6, 1}


def test_dividends_as_traded_beside_adjusted_prices_are_put_right():
    true = company(0, splits=(2, 7))
    dataset = read_dataset(split_adjusted(true).assign(dividend=true.dividend), symbol="X")
    np.testing.assert_allclose(growth(dataset, "X"), true_growth(true))


def test_dividends_restated_through_a_large_split_are_put_right():
    true = company(0, splits=(2, 7))
    dataset = read_dataset(true.assign(dividend=split_adjusted(true).dividend), symbol="X")
    np.testing.assert_allclose(growth(dataset, "X"), true_growth(true))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda true: true[["open", "close"]], "as in a 7-for-1 split, but no split is listed"),
        (lambda true: true.assign(split=true.index), "row 2: split .* is not a ratio"),
        (lambda true: true.assign(split=1e-320), "beyond belief"),
        (lambda true: true.assign(split=true.split.replace({2: 20, 7: 70})), "X has a split of .0 on .* price moves"),
        (lambda true: true.assign(open=true.open / 3), "different scales"),
        (
            lambda true: closes_only_adjusted(true).assign(
                adj_close=adjusted_close(true) * np.where(np.arange(500) < 9, 1.05, 1)
            ),
            "no action can",
        ),
        (lambda true: true.assign(dividend=-true.dividend), "row 42: a dividend is negative"),
    ],
)
def test_contradictions_with_no_certain_answer_are_refused(spoil, message):
    with pytest.raises(DataError, match=message):
        read_dataset(spoil(company(0, splits=(2, 7))), symbol="X")


def test_a_single_adjusted_open_is_put_right():
    true = company(0, splits=(2, 7))
    day = np.flatnonzero(true.split != 1)[0]
    frame = true.iloc[day - 1 : day + 30].copy()
    frame["open"] /= later(frame.split)
    np.testing.assert_allclose(read_dataset(frame, symbol="X").bars.open, true.open.iloc[day - 1 : day + 30])


def test_a_crash_is_not_a_split():
    true = company(0)[["open", "close"]].iloc[:100]
    true.iloc[50:] /= 2
    dataset = read_dataset(true.assign(adj_close=true.close * 0.9), symbol="X")
    assert dataset.actions is None
    assert growth(dataset, "X").min() < 0.55


def table(text):
    return pd.read_csv(io.StringIO(text))


def books(data, **read):
    results = replay(data, ["hold"], cash=10_000, cost_bps=0, read=read)
    return results.sql("select equity from equity order by date").equity.tolist(), results


@pytest.mark.parametrize(
    "text",
    [
        "date,open,close,dividend,split\n2024-01-02,100,100,0,1\n2024-01-03,100,100,0,1\n2024-01-04,49.5,49.5,0.5,2",
        "Date,Open,Close,Dividends,Stock Splits\n"
        "2024-01-02,50,50,0,0\n2024-01-03,50,50,0,0\n2024-01-04,49.5,49.5,0.5,2",
        "Date,Open,Close,Adj Close\n2024-01-02,100,100,49.5\n2024-01-03,100,100,49.5\n2024-01-04,49.5,49.5,49.5",
        # The vendor left the day's own split out of the dividend.
        "Date,Open,Close,Adj Close,Dividends,Stock Splits\n"
        "2024-01-02,50,50,49.5,0,0\n2024-01-03,50,50,49.5,0,0\n2024-01-04,49.5,49.5,49.5,1,2",
    ],
)
def test_a_split_and_a_dividend_on_one_day_leave_equity_alone(text):
    assert actions_of(read_dataset(table(text))) == [("2024-01-04", "dividend", 0.5), ("2024-01-04", "split", "2")]
    assert books(table(text))[0] == pytest.approx([10_000] * 3)


def test_a_restated_dividend_is_paid_as_it_was_declared():
    frame = table(
        "Date,Open,Close,Adj Close,Dividends,Stock Splits\n"
        "2020-08-05,25,25,24.795,0,0\n2020-08-06,25,25,24.795,0,0\n2020-08-07,24.795,24.795,24.795,0.205,0\n"
        "2020-08-28,25,25,25,0,0\n2020-08-31,25,25,25,0,4\n"
    )
    flows = books(frame)[1].sql("select amount from cash_flows where kind = 'dividend'")
    assert flows.amount.tolist() == pytest.approx([82.0])  # on 100 shares, bought at 100


def test_split_arithmetic():
    assert later_splits(np.array([0, 2, np.nan, 7, 1])).tolist() == [14, 7, 7, 1, 1]
    spelled = {0.142857: "1/7", 0.1429: "1/7", 1.5: "3/2", 1.281: "1.281", 0.3333: "1/3", 1.05: "21/20", 7.0: "7"}
    assert {ratio: ratio_text(ratio) for ratio in spelled} == spelled


@pytest.mark.parametrize(
    ("file", "date", "adjusted"),
    [
        ("quandl_wiki_AAPL.csv", "Date", "Adj. Close"),
        ("alphavantage_daily_adjusted_AAPL.csv", "timestamp", "adjusted_close"),
        ("tiingo_datareader_AAPL.csv", "date", "adjClose"),
        ("yahoo_pre2017_AAPL.csv", "Date", "Adj Close"),
        ("yahoo_2017_layout_AAPL.csv", "Date", "Adj Close"),
        ("yfinance_history_EWG.csv", "Datetime", "Adj Close"),
        ("stooq_aapl_us_d.csv", "Date", "Close"),
    ],
)
def test_total_return_matches_the_vendor(real_data, file, date, adjusted):
    vendor = pd.read_csv(real_data / "vendor" / file).sort_values(date)[adjusted].to_numpy()
    ours = growth(read_dataset(real_data / "vendor" / file), "EWG" if "EWG" in file else "AAPL")
    np.testing.assert_allclose(ours.cumprod(), vendor[1:] / vendor[0], rtol=0.005)


@pytest.mark.parametrize("pattern", ["quandl*", "alphavantage_daily*", "yahoo_2017*", "stooq*", "nasdaq*", "zipline*"])
def test_apples_split_is_neither_gain_nor_loss(real_data, pattern):
    dataset = read_dataset(next((real_data / "vendor").glob(pattern)))
    assert growth(dataset, "AAPL")["2014-06-09"] == pytest.approx(7 * 93.70 / 645.57, abs=1e-4)
    bars = bars_of(dataset, "AAPL")
    assert (bars.open / bars.close)["2014-06-06"] == pytest.approx(649.90 / 645.57, abs=1e-4)


def test_the_other_vendor_files(real_data):
    vendor = real_data / "vendor"
    zipline = read_dataset(vendor / "zipline_csvdir")
    assert bars_of(zipline, "AAPL").close["2014-06-06"] == pytest.approx(645.57)
    assert ("2014-05-08", "dividend", pytest.approx(3.29)) in actions_of(zipline, "AAPL")
    patterns = ("yfinance_multi*", "sp500_*", "sec_*")
    mixed = read_dataset([file for pattern in patterns for file in vendor.glob(pattern)])
    assert bars_of(mixed).groupby("symbol").size().to_dict() == {"AAPL": 717, "GOOGL": 717, "TSLA": 717}
    assert len(mixed.members.start) == 1230
    assert set(mixed.characteristics.symbol.tolist()) == {"SNOW", "LPA"}
    with pytest.raises(DataError, match="error reply"):
        read_dataset(vendor / "alphavantage_error_saved_as_csv.csv")
