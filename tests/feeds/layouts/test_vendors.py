"""The headers and habits of particular vendors, each checked against a history that is known."""

import json

import numpy as np
import pandas as pd
import pytest
from vendor_files import actions_of, adjusted_close, bars_of, company, growth, later, split_adjusted, true_growth

from nextopen import DataError, import_data, read_dataset, replay
from nextopen.feeds import read_weights
from nextopen.feeds.names import symbol_in

TRUE = company(0, splits=(4, 0.1))
SCALED, ADJUSTED = split_adjusted(TRUE), adjusted_close(TRUE)
QUOTES = TRUE[["open", "close"]]
SPLITS, DIVIDENDS = TRUE.split[TRUE.split != 1], TRUE.dividend[TRUE.dividend > 0]


def columns(named):
    return pd.DataFrame(named, TRUE.index)


AS_TRADED = {
    "Norgate, total return": columns({"Close": ADJUSTED, "Unadjusted Close": TRUE.close}),
    "Norgate, capital": SCALED[["open", "close", "dividend"]].assign(closeunadj=TRUE.close),
    "IEX": columns({"close": SCALED.close, "uOpen": TRUE.open, "uClose": TRUE.close, "fClose": ADJUSTED}),
    "Bloomberg": columns({"PX_LAST": TRUE.close, "TOT_RETURN_INDEX_GROSS_DVDS": ADJUSTED}),
    "French": columns({"Clôture": TRUE.close, "Cloture ajustée": ADJUSTED}),
    "in brackets": columns({"Close": TRUE.close, "Close (adj.)": ADJUSTED}),
    "Compustat": columns(
        {"prccd": TRUE.close, "ajexdi": later(TRUE.split), "trfd": true_growth(TRUE).cumprod() / SCALED.close}
    ).assign(trfd=lambda frame: frame.trfd.fillna(1 / SCALED.close)),
    "Tokyo": TRUE.drop(columns="split").assign(AdjustmentFactor=1 / TRUE.split.shift(-1, fill_value=1)),
    "restated dividends, unlisted splits": QUOTES.assign(dividend=SCALED.dividend, adj_close=ADJUSTED),
    "Polygon": [
        QUOTES.assign(ticker="X"),
        pd.DataFrame(
            {
                "id": ["E1", "E2"],
                "ticker": "X",
                "split_from": (1 / SPLITS).clip(lower=1),
                "split_to": SPLITS.clip(lower=1),
            }
        ).rename_axis("execution_date"),
        pd.DataFrame({"Type": "Cash", "Cash Amount": DIVIDENDS}).rename_axis("Ex/EFF Date"),
    ],
    "values": {"X": QUOTES, "splits": SPLITS.to_frame("factor").assign(ticker="X")}
    | {"dividends": DIVIDENDS.to_frame("value").assign(ticker="X")},
}


@pytest.mark.parametrize("vendor", AS_TRADED)
def test_the_history_as_traded_comes_back(tmp_path, vendor):
    dataset = import_data(AS_TRADED[vendor], out=tmp_path / "out", symbol="X")
    np.testing.assert_allclose(bars_of(dataset).close, TRUE.close)
    np.testing.assert_allclose(growth(dataset, "X"), true_growth(TRUE), atol=4e-4)


@pytest.mark.parametrize(
    ("header", "role", "values"),
    [
        ("Dividends Paid", "dividend", TRUE.dividend),
        ("Split multiple", "split", TRUE.split),
        ("Price, fully adjusted", "adj_close", ADJUSTED),
    ],
)
def test_an_unknown_column_that_bears_on_return_is_not_passed_over(header, role, values):
    frame = TRUE.drop(columns=role, errors="ignore").assign(**{header: values, "Dividend Yield": 0.03})
    with pytest.raises(DataError, match=f"may be the {role}"):
        read_dataset(frame)
    dataset = read_dataset(frame, symbol="X", columns={header: role})
    np.testing.assert_allclose(growth(dataset, "X"), true_growth(TRUE), atol=4e-4)


@pytest.mark.parametrize(
    "returns", [(true_growth(TRUE) - 1).to_frame("return"), QUOTES.assign(ret=true_growth(TRUE) - 1, permno="X")]
)
def test_actions_are_not_added_to_total_returns(returns):
    dataset = read_dataset([returns, SPLITS.to_frame(), DIVIDENDS.to_frame()], symbol="X")
    np.testing.assert_allclose(growth(dataset, "X"), true_growth(TRUE), atol=1e-6)


ONE_ASSET = pd.DataFrame({"Avaus": SCALED.open, "Ylin": SCALED.open.clip(SCALED.close) * 1.004}).assign(
    Alin=SCALED.open.clip(upper=SCALED.close), Loppu=SCALED.close
)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (company(0, splits=(0.1, 1))[["open", "close"]], "as in a 1-for-10 split, but no split is listed"),
        (ONE_ASSET, "look like one asset's open, high, low and close"),
        (pd.concat([QUOTES.assign(Papier="A"), QUOTES.mul(2).assign(Papier="B")]), "columns=HEADER:symbol"),
        ({"X": SCALED[["close"]], "splits": SPLITS.to_frame("x").assign(ticker="X")}, "columns=HEADER:split"),
    ],
)
def test_what_would_be_misread_is_refused(source, message):
    with pytest.raises(DataError, match=message):
        read_dataset(source)


def test_wild_days_in_one_week_are_not_opens_on_another_scale():
    prices = {"open": [9, 9.5, 7.4, 7.2, 5.2, 7.4], "close": [9, 7.3, 6.7, 5.2, 5, 5.9]}
    frame = pd.DataFrame(prices, pd.bdate_range("2024-03-04", periods=6))
    assert read_dataset(frame).bars.open.tolist() == prices["open"]


ROWS = "2024-03-04,10,{0}2024-03-05,20\n2024-03-05,11,{0}2024-03-06,21\n"


@pytest.mark.parametrize(
    "text",
    [
        "A,,,B,\nDate,PX_LAST,,Date,PX_LAST\n" + ROWS.format(","),
        ",A,,B\nDate,PX_LAST,Date,PX_LAST\n" + ROWS.format(""),
        "Date,A,Date,B\n" + ROWS.format(""),
        ",A,B\n,Last Price,Last Price\nDates,PX_LAST,PX_LAST\n2024-03-04,10,\n2024-03-05,11,20\n2024-03-06,,21\n",
        "Code,A,B\nCURRENCY,U$,U$\n2024-03-04,10,\n2024-03-05,11,20\n2024-03-06,,21\n",
    ],
)
def test_symbols_side_by_side_keep_their_own_dates(tmp_path, text):
    (tmp_path / "x.csv").write_text(text)
    assert bars_of(read_dataset(tmp_path / "x.csv")).to_numpy().tolist() == [
        ["2024-03-04", "A", 10],
        ["2024-03-05", "A", 11],
        ["2024-03-05", "B", 20],
        ["2024-03-06", "B", 21],
    ]


def test_where_the_symbol_is_found(tmp_path):
    names = ["Download Data - STOCK_US_XNAS_AAPL", "AAPL - Sheet1", "NASDAQ_AAPL, 1D"]
    assert set(map(symbol_in, names)) == {"AAPL"}
    (tmp_path / "reply.json").write_text(json.dumps({"symbol": "A", "rows": [{"date": "2024-03-04", "close": 1}]}))
    (tmp_path / "B.csv").write_text("Date,Value\n2024-03-04,2\n")
    (tmp_path / "C.csv").write_text("")
    unnamed = pd.concat(dict.fromkeys("DG", pd.DataFrame({"close": [3]}, pd.to_datetime(["2024-03-04"]))))
    one_id = pd.DataFrame({"date": "2024-03-04", "id": "PRICES", "ticker": ["E", "F"], "close": [4, 5]})
    dataset = import_data(tmp_path, unnamed, one_id, out=tmp_path / "out")
    assert bars_of(dataset).set_index("symbol").close.to_dict() == {"A": 1, "B": 2, "D": 3, "E": 4, "F": 5, "G": 3}
    assert any("C.csv: empty" in note for note in dataset.about.notes)


def test_a_short_side_makes_a_weight_negative():
    frame = pd.DataFrame({"date": "2024-03-04", "symbol": list("ABC"), "side": ["Long", "Short", "short"]})
    assert read_weights(frame.assign(weight=[0.6, 0.3, -0.1])).weight.tolist() == [0.6, -0.3, -0.1]


def own_tables(prices):
    """The dataset format, with the true splits of each symbol."""
    bars = pd.concat({symbol: frame[["open", "close"]] for symbol, frame in prices.items()}, names=["symbol"])
    actions = pd.concat(dict.fromkeys(prices, SPLITS.to_frame("ratio")), names=["symbol"])
    return {"bars": bars, "actions": actions.assign(kind="split")}


def test_adjusted_bars_in_the_dataset_format_are_flagged_by_a_replay_and_mended_by_an_import(tmp_path):
    tables = own_tables({"A": SCALED, "B": TRUE})
    assert "2 splits that the prices do not show" in replay(tables, ["hold"]).sql("select caveats from runs").caveats[0]
    dataset = import_data(tables, out=tmp_path / "out")
    np.testing.assert_allclose(bars_of(dataset).close, [*TRUE.close] * 2)
    insisted = import_data(tables, out=tmp_path / "out", prices="as-traded")
    np.testing.assert_array_equal(bars_of(insisted, "A").close, SCALED.close)


def test_an_import_names_and_keeps_a_few_level_splits_among_many(tmp_path):
    dataset = import_data(own_tables({"A": SCALED} | dict.fromkeys("BCDEFGHIJKL", TRUE)), out=tmp_path / "out")
    np.testing.assert_array_equal(bars_of(dataset, "A").close, SCALED.close)
    assert len(actions_of(dataset)) == 24
    assert "kept 2 of 24 splits" in dataset.about.notes[-1]
