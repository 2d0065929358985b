"""What an agent sees beyond prices: ranges, series, labels, its account and the day's events."""

from dataclasses import replace

import numpy as np
import pytest
from markets import date, market

import nextopen
from nextopen import AgentError, DataError
from nextopen.feeds.reconcile.merging.merge import merge
from nextopen.market.dataset import CharacteristicTable, SeriesTable, Text


def seen(data, look, answer=None, **settings):
    """What `look` makes of each day. The days are kept, and looked at only when the run is over."""
    days = []
    nextopen.replay(data, lambda day: days.append(day) or answer, debug=True, **settings)
    return [look(day) for day in days]


def labels(*rows):
    dates, symbols, sectors = zip(*rows, strict=True)
    dates = np.array([None if day is None else date(day) for day in dates], "M8[D]")
    return CharacteristicTable(dates, Text.of(symbols), {}, labels={"sector": Text.of(sectors)})


def series(**values):
    return SeriesTable(
        np.array([key[1:].replace("_", "-") for key in values], "M8[D]"), {"vix": np.array([*values.values()], float)}
    )


def test_highs_and_lows_are_adjusted_like_prices():
    data = market({"A": [20, 10]}, [(1, "A", "split", {"ratio": "2"})])
    data = replace(data, bars=replace(data.bars, high=np.array([22.0, 12]), low=np.array([18.0, 8])))
    ranges = seen(data, lambda day: [day.highs(2)["A"].tolist()[-1 - day.history :], day.lows_array(1).item()])
    assert ranges == [[[22], 18], [[11, 12], 8]]


def test_a_series_is_known_from_its_date_on_and_cannot_be_traded():
    data = replace(
        market({"A": [1] * 7}), series=series(_2024_01_02=12, _2024_01_03=np.nan, _2024_01_06=30, _2024_02_01=99)
    )
    np.testing.assert_equal(seen(data, lambda day: day.series("vix", 1).item()), [np.nan, 12, 12, 12, 12, 30, 30])
    np.testing.assert_equal(seen(data, lambda day: day.series_array("vix", 4))[2], [np.nan, np.nan, 12, 12])
    assert set(nextopen.replay(data, "equal").fills["symbol"]) == {"A"}
    with pytest.raises(AgentError, match=r"no series 'VIX' \(it has: vix\)"):
        seen(data, lambda day: day.series("VIX"))
    twice = SeriesTable(np.array([date(0)] * 2, "M8[D]"), {"vix": np.array([1.0, 2])})
    with pytest.raises(DataError, match="series, row 3: a duplicate vix"):
        nextopen.load_market(replace(data, series=twice))


def test_a_label_holds_until_it_is_replaced_and_follows_a_rename():
    prices = {"A": [1, 1], "N": [None, None, 1, 1], "B": [1] * 4, "C": [1] * 4}
    data = market(prices, [(2, "A", "rename", {"other": "N"})])
    data = replace(
        data, characteristics=labels((None, "A", "oil"), (1, "B", "bank"), (3, "B", "tech"), (9, "C", "late"))
    )
    sectors = seen(data, lambda day: day.characteristic("sector").dropna().to_dict(), characteristic_days=0)
    assert sectors == [{"A": "oil"}, {"A": "oil", "B": "bank"}, {"N": "oil", "B": "bank"}, {"N": "oil", "B": "tech"}]
    assert seen(data, lambda day: day.characteristic_history("sector", 4)[:, 1].tolist())[3] == [
        None,
        "bank",
        "bank",
        "tech",
    ]
    with pytest.raises(DataError, match="row 3: a duplicate sector for B"):
        seen(replace(data, characteristics=labels((None, "B", "x"), (None, "B", "y"))), print)


def test_merging_keeps_old_labels_and_values_and_adds_only_what_is_new():
    stored = market({"A": [1] * 4})
    stored = replace(
        stored, characteristics=labels((None, "A", "a"), (1, "A", "b")), series=series(_2024_01_01=1, _2024_01_02=2)
    )
    rows = labels((None, "A", "z"), (2, "A", "b"), (3, "A", "c"), (4, "A", "b"))
    new = replace(stored, characteristics=rows, series=series(_2024_01_02=5, _2024_01_03=6))
    merged, changes = merge(stored, new, complete=True)
    assert sorted(merged.characteristics.labels["sector"].tolist()) == ["b", "b", "c", "z"]
    assert seen(merged, lambda day: (day.characteristic("sector").item(), day.series("vix").item())) == [
        ("z", 1), ("b", 5), ("b", 6), ("c", 6),
    ]  # fmt: skip
    assert [(change.symbol, change.detail) for change in changes.past] == [("vix", "2 is now 5")]
    assert not +merge(merged, new, complete=True)[1].added


@pytest.mark.parametrize("keep", ["all", "equity"])
def test_the_account_and_the_days_events(keep):
    actions = [
        (2, "A", "split", {"ratio": "2"}),
        (2, "A", "dividend", {"amount": 1}),
        (2, "B", "merger", {"amount": 9}),
    ]
    data = market({"A": [10, 10, 4], "B": [5, 5]}, actions)

    def look(day):
        return day.cash, day.positions["quantity"].to_dict(), day.fills["quantity"].to_dict(), day.actions

    before, bought, after = seen(data, look, nextopen.Only({}) and {"A": 0.5}, cash=1000, cost_bps=0, keep=keep)
    assert (before[:3], len(before[3])) == ((1000, {}, {}), 0)
    assert bought[:3] == (500, {"A": 50}, {"A": 50})
    assert after[:3] == (500, {"A": 125}, {"A": 25})
    assert after[3].fillna(0).to_records().tolist() == [
        ("A", "split", 2, 0, 0),
        ("A", "dividend", 0, 1, 0),
        ("B", "merger", 0, 9, 0),
    ]


def test_a_series_is_logged_by_symbol():
    results = nextopen.replay(market({"A": [1, 2], "B": [None, 1]}), lambda day: day.log("r", day.returns(1).iloc[0]))
    assert results.signals[["symbol", "name", "value"]].to_numpy().tolist() == [["A", "r", 1]]


def test_an_error_in_a_notebook_quotes_the_line_and_debug_raises_it():
    import linecache

    source, cell = "def mine(day):\n    return day.prices(2)['nope']\n", "/nowhere/ipykernel_1/2.py"
    linecache.cache[cell] = (len(source), None, source.splitlines(keepends=True), cell)
    exec(compile(source, cell, "exec"), namespace := {"__name__": "__main__"})
    with pytest.warns(RuntimeWarning, match=r"KeyError: 'nope' \(mine, line 2: `return day.prices"):
        nextopen.replay(market({"A": [1]}), namespace["mine"])
    with pytest.raises(KeyError) as raised:
        nextopen.replay(market({"A": [1]}), namespace["mine"], debug=True)
    assert "mine" in [entry.name for entry in raised.traceback]
    with pytest.warns(RuntimeWarning, match=r"at least 1 day.*test_views.py, line \d+"):
        nextopen.replay(market({"A": [1]}), lambda day: day.prices(0))
