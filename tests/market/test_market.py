"""Identity, the universe, what agents see, and the refusal of malformed data."""

from dataclasses import replace

import numpy as np
import pytest
from markets import date, market, play, rows, take

import nextopen
from nextopen.market.dataset import Text


def views(data, **settings):
    return [close.market for close in nextopen.Replay(data, "equal", **settings)]


def test_the_universe_is_tomorrows_members_that_have_had_a_close():
    prices = {"OLD": [1, 1, None, 1, 1], "NEW": [None, None, 1, 1, 1], "JOINS": [1] * 5, "OUT": [1] * 5}
    data = market(prices, members=[("OLD", 0, 4), ("NEW", 0, None), ("JOINS", 2, None), ("NODATA", 0, None)])
    assert [" ".join(view.symbols) for view in views(data)] == [
        "OLD", "JOINS OLD", "JOINS OLD NEW", "JOINS NEW", "JOINS NEW",
    ]  # fmt: skip
    assert views(data, also="OUT")[0].symbols == ("OLD", "OUT")
    assert views(data, universe="all")[0].symbols == ("JOINS", "OLD", "OUT")


def test_after_the_last_bar_tomorrow_comes_from_the_calendar():
    data = market({"A": [1] * 5, "B": [1] * 5, "C": [1] * 5}, members=[("A", 0, 5), ("B", 0, 6), ("C", 5, None)])
    assert views(data)[-1].symbols == ("B", "C")  # on Friday, for Monday


def test_a_rename_written_as_two_spells_causes_no_trade():
    prices, actions = {"FB": [1, 1], "META": [None, None, 1, 1]}, [(2, "FB", "rename", {"other": "META"})]
    assert len(play(market(prices, actions, [("FB", 0, 2), ("META", 2, None)]), {0: {"FB": 1}}).fills) == 1


def test_two_assets_can_swap_symbols():
    actions = [(2, "A", "rename", {"other": "B"}), (2, "B", "rename", {"other": "A"})]
    prices = views(market({"A": [1, 1, 9], "B": [9, 9, 1]}, actions))[-1].prices(3)
    assert prices.to_dict("list") == {"B": [1, 1, 1], "A": [9, 9, 9]}


def test_a_buyer_can_take_its_targets_symbol():
    actions = [(2, "SBC", "rename", {"other": "T"}), (2, "T", "merger", {"ratio": "0.5", "other": "T"})]
    results = play(market({"SBC": [20, 20], "T": [10, 10, 20]}, actions), {0: {"T": 1}}, cash=1000, cost_bps=0)
    assert rows(results.positions, "symbol", "asset", "value") == [("T", f"SBC@{date(0)}", 1000)]


def test_a_symbol_that_returns_after_a_long_silence_is_a_new_asset_and_still_a_member():
    data = market({"A": [1, 1, None, None, None, 9, 9], "B": [1] * 7}, members=[("A", 0, None)])
    assert [view.ids for view in views(data, stale_days=3)][3:6] == [[f"A@{date(0)}"], [], [f"A@{date(5)}"]]
    assert views(data, stale_days=4)[5].returns(1)["A"].tolist() == [8]


def test_an_id_settles_identity_with_no_rename_row():
    data = market({"OLD": [1, 1, 7], "NEW": [None, None, 1]})
    data = replace(data, bars=replace(data.bars, id=Text.of(["10", "10", "20", "10"])))
    view = views(data)[-1]
    assert (view.symbols, view.ids, view.prices(3)["NEW"].tolist()) == (("NEW", "OLD"), ["10", "20"], [1, 1, 1])


def test_share_classes_under_one_symbol_get_a_name_each():
    data = market({"A": [1, 1], "B": [5, 5]})
    data = replace(data, bars=replace(data.bars, symbol=Text.of(["BRK"] * 4), id=Text.of("1122")))
    assert views(data)[0].symbols == ("BRK~1", "BRK~2")


def test_returns_are_total_returns_and_nan_where_unknown():
    actions = [
        (1, "A", "split", {"ratio": "2"}),
        (1, "A", "dividend", {"amount": 1}),
        (4, "A", "spinoff", {"ratio": "1/2", "other": "C"}),
    ]
    view = views(market({"A": [100, 54, None, 27, 20], "B": [1] * 5, "C": [None] * 4 + [14]}, actions))[-1]
    np.testing.assert_allclose(view.returns(6)["A"], [np.nan, np.nan, 0.1, np.nan, -0.5, 0], atol=1e-15)
    np.testing.assert_allclose(view.prices(5)["A"], [40 / 1.1, 40, np.nan, 20, 20])


def test_characteristics_hold_until_replaced_or_too_old_and_shares_follow_splits():
    known = [(0, "A", {"shares": 100, "roa": 0.1}), (3, "A", {"roa": 0.2})]
    data = market({"A": [10, 10, 5, 5, 5]}, [(2, "A", "split", {"ratio": "2"})], characteristics=known)
    seen = [
        [view.characteristic(name)["A"] for name in ("shares", "cap", "roa")]
        for view in views(data, characteristic_days=3)
    ]
    np.testing.assert_equal(
        seen, [[100, 1000, 0.1], [100, 1000, 0.1], [200, 1000, 0.1], [200, 1000, 0.2], [np.nan, np.nan, 0.2]]
    )


def test_an_agent_cannot_spoil_the_view_or_reach_the_future():
    view = views(market({"A": [1, 2, 3], "LATER": [None, None, 1]}))[1]
    view.returns_array(2)[:] = 9
    assert view.returns_array(1).tolist() == [[1]]
    with pytest.raises(ValueError, match="read-only"):
        view.assets[0] = 1
    for peek in (lambda: view.earlier(-1), lambda: view.returns_array(-1), lambda: view.returns_array(1, [1])):
        with pytest.raises(nextopen.AgentError):
            peek()


def test_an_action_on_a_holiday_applies_on_the_next_trading_day():
    data = market({"A": [10, 10, None, 5]}, [(2, "A", "split", {"ratio": "2"})])
    assert rows(play(data, {0: {"A": 1}}, cash=1000, cost_bps=0).share_flows, "day", "quantity") == [(3, 100)]


def test_rows_that_repeat_exactly_count_once():
    data = market({"A": [10, 10, 9]}, [(2, "A", "dividend", {"amount": 1})] * 2)
    data = replace(data, bars=take(data.bars, np.array([0, 1, 1, 2])))
    assert play(data, {0: {"A": 1}}, cash=1000, cost_bps=0).wealth["run"].tolist() == [1000] * 3


def test_the_fingerprint_changes_with_any_value():
    def fingerprint(price=3, amount=1, end=None, roa=0.1):
        actions, known = [(1, "A", "dividend", {"amount": amount})], [(0, "A", {"roa": roa})]
        return nextopen.load_market(
            market({"A": [2, price, 4]}, actions, [("A", 0, end)], characteristics=known)
        ).fingerprint

    changed = [fingerprint(price=3.01), fingerprint(amount=0.5), fingerprint(end=2), fingerprint(roa=0.2)]
    assert len({fingerprint(), fingerprint(), *changed}) == 5


BARS = "date,symbol,open,close\n2024-01-02,NA,1,1\n2024-01-02,0050,2,2\n2024-01-03,NA,1,1\n2024-01-03,0050,2,2\n"
ACTIONS = "date,symbol,kind,ratio,amount,other,pay_date\n"


def folder(tmp_path, **tables):
    (data := tmp_path / "data").mkdir()
    for name, text in ({"bars": BARS} | tables).items():
        (data / f"{name}.csv").write_text(text)
    return data


def test_symbols_that_look_like_other_things_survive(tmp_path):
    results = nextopen.replay(folder(tmp_path), "equal", db=tmp_path / "runs.db")
    assert results.sql("SELECT symbol FROM fills ORDER BY 1")["symbol"].tolist() == ["0050", "NA"]


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({"bars": "date,symbol,open\n2024-01-02,A,1\n"}, r"bars.csv.*close"),
        ({"bars": BARS + "2024-01-04,NA,1,0\n"}, r"bars.csv, row 6: close is 0"),
        ({"bars": BARS + "2024-01-04,NA,-1,1\n"}, r"bars.csv, row 6: open is -1"),
        ({"bars": BARS + "2024-01-02,NA,1,3\n"}, r"bars.csv, row 6: a duplicate bar for NA .* row 2"),
        ({"members": "symbol,start,end\nNA,2024-01-02,\nNA,2024-01-03,\n"}, r"members.csv, row 3: .*overlaps row 2"),
        ({"members": "symbol,start,end\nNA,2024-01-03,2024-01-02\n"}, r"members.csv, row 2: end .* before"),
        ({"actions": ACTIONS + "2024-01-03,XX,split,2,,,\n"}, r"actions.csv, row 2: .*'XX', an unknown symbol"),
        ({"actions": ACTIONS + "2024-01-03,NA,spinoff,2,,XX,\n"}, r"actions.csv, row 2: .*'XX', an unknown symbol"),
        ({"actions": ACTIONS + "2024-01-03,NA,bonus,2,,,\n"}, r"actions.csv, row 2: kind 'bonus'"),
        ({"actions": ACTIONS + "2024-01-03,NA,split,0,,,\n"}, r"actions.csv, row 2: ratio '0'"),
        ({"actions": ACTIONS + "2024-01-03,NA,split,,,,\n"}, r"actions.csv, row 2: a split needs a ratio"),
        ({"actions": ACTIONS + "2024-01-03,NA,dividend,,-1,,\n"}, r"actions.csv, row 2: amount is -1"),
        ({"actions": ACTIONS + "2024-01-03,NA,dividend,,1,,2024-01-01\n"}, r"row 2: pay_date .* before"),
        (
            {"actions": ACTIONS + "2024-01-03,NA,split,2,,,\n2024-01-03,NA,split,3,,,\n"},
            r"row 3: .*conflicts with row 2",
        ),
        ({"actions": ACTIONS + "2024-01-03,NA,rename,,,0050,\n"}, r"row 2: NA cannot be renamed to 0050"),
        ({"characteristics": "date,symbol,roa\n2024-01-02,NA,1\n2024-01-02,NA,2\n"}, r"row 3: .*conflicts with row 2"),
        ({"characteristics": "date,symbol,shares\n2024-01-02,NA,0\n"}, r"characteristics.csv, row 2: shares is 0"),
    ],
)
def test_malformed_data_is_refused_before_anything_is_written(tmp_path, tables, message):
    with pytest.raises(nextopen.DataError, match=message):
        nextopen.replay(folder(tmp_path, **tables), "equal", db=tmp_path / "runs.db")
    assert [path.name for path in tmp_path.iterdir()] == ["data"]


def test_a_dividend_under_a_symbol_given_up_earlier_is_refused_rather_than_lost():
    actions = [(1, "A", "rename", {"other": "B"}), (2, "A", "dividend", {"amount": 1})]
    with pytest.raises(nextopen.DataError, match="row 3: no asset is called A"):
        nextopen.load_market(market({"A": [5], "B": [None, 5, 5]}, actions))


def monthly(data):
    """Only every twentieth day's bars."""
    return replace(data, bars=take(data.bars, np.busday_count(date(0), data.bars.date) % 20 == 0))


def test_actions_between_two_bars_apply_in_the_order_of_their_dates():
    actions = [(25, "A", "merger", {"ratio": "1", "other": "B"}), (30, "B", "split", {"ratio": "2"})]
    results = play(monthly(market({"A": [10] * 25, "B": [10] * 30 + [5] * 11}, actions)), {0: {"A": 1}}, cost_bps=0)
    assert results.equity["equity"].tolist() == results.equity["benchmark"].tolist() == [1e6] * 3


def test_two_renames_between_two_bars():
    actions = [(30, "X", "rename", {"other": "C"}), (25, "A", "rename", {"other": "X"})]
    results = play(monthly(market({"A": [10] * 25, "C": [None] * 30 + [20] * 11}, actions)), {0: {"A": 1}}, cost_bps=0)
    assert results.equity["equity"].iloc[-1] == 2e6


def test_opens_that_begin_later_do_not_change_the_days_before():
    data = market({"A": [(np.nan, 10), (np.nan, 12), (15, 20)], "B": [(np.nan, 1)] * 3})
    results = play(data, {0: {"A": 0.5}, 1: {"B": 0.5}}, closes_only_fill="previous-close")
    assert rows(results.fills, "day", "symbol", "price") == [(1, "A", 10), (2, "A", 15)]
    later = play(data, {}, start=date(1), closes_only_fill="previous-close")
    assert (results.runs["labels"][0], later.runs["labels"][0]) == ("closes-only", "")


def test_an_id_that_lists_again_has_two_spells_and_one_profit():
    data = market({"A": [10, (10, 11), None, None, 20, (20, 22)], "B": [1] * 6})
    data = replace(data, bars=replace(data.bars, id=data.bars.symbol))
    results = play(data, {0: {"A": 1}, 4: {"A": 1}}, cash=1000, cost_bps=0, stale_days=2)
    assert rows(results.pnl, "asset", "pnl") == [("A", 210)]
    assert sorted(results.symbols["asset"]) == ["A", "A", "B"]


def test_the_benchmark_does_not_dodge_a_wipe_out_on_the_day_of_an_index_exit():
    data = market({"A": [1, 1], "B": [1] * 3}, [(2, "A", "delist", {"amount": 0})], [("A", 0, 2), ("B", 0, None)])
    equity = nextopen.replay(data, "equal", cost_bps=0).equity
    assert equity["benchmark"].tolist() == equity["equity"].tolist() == [1e6, 1e6, 5e5]


def test_with_ids_a_rename_during_a_halt_still_counts():
    actions = [(2, "A", "rename", {"other": "B"}), (3, "B", "dividend", {"amount": 1})]
    data = market({"A": [10, 10], "B": [None] * 4 + [9], "C": [1] * 5}, actions)
    data = replace(data, bars=replace(data.bars, id=Text.of("11122222")))
    assert play(data, {0: {"A": 1}}, cost_bps=0).wealth["run"].tolist() == [1e6] * 5


@pytest.mark.parametrize(("parent", "child"), ["AB", "BA"])
def test_shares_from_a_spin_off_miss_the_childs_own_of_that_day(parent, child):
    actions = [(2, parent, "spinoff", {"ratio": 1, "other": child}), (2, child, "spinoff", {"ratio": 1, "other": "C"})]
    data = market({parent: [10, 10, 8], child: [3, 3, 2], "C": [None, None, 1]}, actions)
    assert play(data, {0: {parent: 1}}, cost_bps=0).wealth["run"].tolist() == [1e6] * 3


def test_without_opens_an_order_does_not_fill_at_the_close_before_a_halt():
    data = market({"A": [50, None, 10, 10], "B": [1] * 4}, opens=False)
    assert rows(play(data, {1: {"A": 1}}, closes_only_fill="previous-close").fills, "day", "price") == [(3, 10)]


def test_symbols_answers_for_each_dataset_and_goes_with_its_last_run(tmp_path):
    db = tmp_path / "runs.db"
    datasets = {
        "bought": market({"A": [1, 1], "B": [1] * 4}, [(2, "A", "merger", {"amount": 1})]),
        "renamed": market({"A": [1] * 4, "B": [1] * 3, "Z": [None] * 3 + [1]}, [(3, "B", "rename", {"other": "Z"})]),
    }
    for name, data in [*datasets.items(), ("again", datasets["bought"])]:
        nextopen.replay(data, "equal", name=name, db=db, keep="equity" if name == "renamed" else "all")
    query = 'SELECT symbol, "end" FROM symbols JOIN runs USING (dataset_id) WHERE run = ? ORDER BY symbol'
    ends = {run: nextopen.sql(query, [run], db).fillna("").to_numpy().tolist() for run in ("bought", "renamed")}
    assert ends == {"bought": [["A", date(2)], ["B", ""]], "renamed": [["A", ""], ["B", date(3)], ["Z", ""]]}
    for runs, left in ((["bought"], 5), (["renamed"], 2), (["again"], 0)):
        nextopen.delete_runs(runs, db)
        assert len(nextopen.sql("SELECT * FROM listings", db=db)) == left


def test_a_rename_whose_history_was_moved_is_no_fault_if_another_company_once_had_the_old_symbol():
    actions = [(2, "A", "delist", {"amount": 10}), (4, "A", "rename", {"other": "B"})]
    data = market({"A": [10, 10], "B": [None, None, None, 20, 20], "C": [5] * 5}, actions)
    assert nextopen.load_market(data).universe(4).symbols == ("C", "B")
