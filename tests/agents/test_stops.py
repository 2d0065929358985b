"""Entry prices, stops and `Only`, on cases worked by hand."""

import numpy as np
import pytest
from markets import Script, date, market, play, rows

import nextopen
from nextopen import Only

FREE = {"cash": 1000, "cost_bps": 0}
SIDES = pytest.mark.parametrize("side", [1, -1])


def last_positions(data, plan, **settings):
    *_, close = nextopen.Replay(data, {"run": Script(plan=plan)}, **FREE | settings)
    return close.accounts["run"].positions


def ruled(data, plan, settings=None, **rules):
    results = nextopen.replay(data, Script(plan=plan, **rules), **FREE | (settings or {}))
    assert not results.errors
    return results


@SIDES
def test_the_entry_price_is_the_average_cost_since_the_holding_was_flat(side):
    # 20 shares at 10, and 10 more at 16 once equity has moved by 120.
    data, equity = market({"A": [10, 10, 16, 16, 16]}), 1000 + side * 120
    plan = {0: {"A": side * 0.2}, 1: {"A": side * 480 / equity}}
    held = last_positions(data, plan).loc["A"]
    assert (held["quantity"], held["entry_price"], held["gain"]) == pytest.approx((side * 30, 12, side / 3))
    assert str(held["opened"].date()) == date(1)
    assert last_positions(data, plan | {2: {"A": side * 0.1}}).loc["A", "entry_price"] == pytest.approx(12)
    for again in ({2: {"A": -side * 0.1}}, {2: {}, 3: {"A": side * 0.1}}):
        held = last_positions(data, plan | again).loc["A"]
        assert (held["entry_price"], str(held["opened"].date())) == (16, date(max(again) + 1))


# A is bought at 100, rises to 120, and on day 3 has an action that leaves its holder as rich as before.
ACTIONS = {
    "split": ({"A": [30] * 2}, ("split", {"ratio": "4"}), {"A": 25}),
    "reverse split": ({"A": [1200] * 2}, ("split", {"ratio": "1/10"}), {"A": 1000}),
    "dividend": ({"A": [60] * 2}, ("dividend", {"amount": 60}), {"A": 100}),
    "rename": ({"B": [120] * 2}, ("rename", {"other": "B"}), {"B": 100}),
    "spinoff": ({"A": [72] * 2, "B": [24] * 2}, ("spinoff", {"ratio": "2", "other": "B"}), {"A": 60, "B": 20}),
    "stock merger": ({"B": [60] * 2}, ("merger", {"ratio": "2", "other": "B"}), {"B": 50}),
    "mixed merger": ({"B": [60] * 2}, ("merger", {"ratio": "1", "amount": 60, "other": "B"}), {"B": 50}),
    "cash merger": ({}, ("merger", {"amount": 120}), {}),
    "delisting": ({}, ("delist", {"amount": 120}), {}),
}


def through(name):
    after, (kind, terms), entry_prices = ACTIONS[name]
    prices = {"A": [100, 100, 120, *after.get("A", [])], "Z": [1] * 5}
    return market(
        prices | ({"B": [None] * 3 + after["B"]} if "B" in after else {}), [(3, "A", kind, terms)]
    ), entry_prices


@SIDES
@pytest.mark.parametrize("action", ACTIONS)
def test_an_action_keeps_the_gain_since_entry_and_trips_no_stop(action, side):
    data, entry_prices = through(action)
    held = last_positions(data, {0: {"A": side * 0.5}})
    assert held["entry_price"].to_dict() == pytest.approx(entry_prices)
    assert held["gain"].tolist() == pytest.approx([side * 0.2] * len(held))
    assert {str(day.date()) for day in held["opened"]} <= {date(1)}
    level = 0.01 if side > 0 else 0.21
    assert len(ruled(data, {0: {"A": side * 0.5}}, stop_loss=level, trailing_stop=level).fills) == 1


def test_shares_from_a_merger_are_averaged_with_those_already_held():
    data = market({"A": [100, 100, 120], "B": [30, 30, 60, 60]}, [(3, "A", "merger", {"ratio": "2", "other": "B"})])
    held = last_positions(data, {0: {"A": 0.5, "B": 0.3}}).loc["B"]
    assert (held["quantity"], held["entry_price"]) == pytest.approx((20, 40))  # 10 at 30, and 10 at 50.


@pytest.mark.parametrize(
    ("side", "prices", "rule", "sold"),
    [
        (1, [100, 100, 91, 90, (80, 85), 85], "stop_loss", (4, -5, 80)),
        (-1, [100, 100, 109, 110, (120, 115), 115], "stop_loss", (4, 5, 120)),
        (1, [100, 100, 150, 136, 135, 130], "trailing_stop", (5, -5, 130)),
        (-1, [100, 100, 50, 54, 55, 60], "trailing_stop", (5, 5, 60)),
    ],
)
def test_a_stop_is_judged_at_the_close_and_fills_at_the_next_open(side, prices, rule, sold):
    data = market({"A": prices, "B": [10, 10, 10.1, 10.2, 10.3, 10.4]})
    results = ruled(data, {0: {"A": side * 0.5, "B": 0.3}}, rebalance="monthly", **{rule: 0.1})
    assert rows(results.fills, "day", "quantity", "price", "reason")[2:] == [(*sold, rule.replace("_", " "))]


@SIDES
def test_a_stop_counts_a_loss_that_a_split_and_a_dividend_share_a_day_with(side):
    actions = [(2, "A", "split", {"ratio": "2"}), (2, "A", "dividend", {"amount": 5})]
    for price, fills in ((45 - side * 4.9, 1), (45 - side * 5, 2)):
        data = market({"A": [100, 100, price, price]}, actions)
        assert len(ruled(data, {0: {"A": side * 0.5}}, stop_loss=0.1).fills) == fills


@pytest.mark.parametrize(("rules", "back"), [({}, 4), ({"stop_days": 3}, 6), ({"rebalance": "weekly"}, 6)])
def test_a_stopped_asset_stays_out_until_the_next_rebalancing_or_for_a_stated_time(rules, back):
    data = market({"A": [100, 100, 80] + [80] * 5})
    fills = ruled(data, {day: {"A": 1} for day in range(8)}, stop_loss=0.1, **rules).fills
    assert rows(fills, "day", "reason") == [(1, "rebalance"), (3, "stop loss"), (back, "rebalance")]


def test_a_stop_waits_through_a_halt_even_if_the_price_comes_back():
    data = market({"A": [100, 100, 80, None, (np.nan, 100), 100], "B": [1] * 6})
    fills = ruled(data, {day: {"A": 1} for day in range(6)}, stop_loss=0.1).fills
    assert rows(fills, "day", "quantity", "reason") == [(1, 10, "rebalance"), (5, -10, "stop loss")]


def test_a_broker_without_entry_prices_cannot_be_given_stops():
    class Forgetful(nextopen.SimulatedBroker):
        def entries(self, roster):
            return None

    data = market({"A": [10, 10]})
    with pytest.warns(RuntimeWarning, match="stops need entry prices"):
        nextopen.replay(data, "equal:stop_loss=0.1", broker=Forgetful)
    assert last_positions(data, {0: {"A": 1}}, broker=Forgetful)["entry_price"].isna().all()


MOVING = {"A": [10, 10, 20, 20, 20], "B": [10, 10, 5, 5, 5], "C": [10, 10, 10, 10, 10]}


@SIDES
def test_only_trades_the_named_assets(side):
    start = {0: {"A": 0.2, "B": side * 0.2, "C": 0.2}}
    results = play(market(MOVING), start | {2: Only({"B": 0, "C": 0.1}), 3: Only({})}, **FREE)
    equity = 1200 - side * 100
    assert rows(results.fills, "day", "symbol", "quantity")[3:] == [(3, "B", -side * 20), (3, "C", equity / 100 - 20)]


@SIDES
@pytest.mark.parametrize("action", ACTIONS)
def test_only_leaves_a_holding_alone_through_an_action(action, side):
    plan = {0: {"A": side * 0.5}, 2: Only({"Z": 0.1}), 3: Only({"Z": 0})}
    assert rows(play(through(action)[0], plan, **FREE).fills, "day", "symbol") == [(1, "A"), (3, "Z"), (4, "Z")]


def test_only_lets_an_order_that_still_waits_stand():
    data = market({"A": [10, None, None, 10], "B": [10] * 4})
    fills = play(data, {0: {"A": 0.5}, 1: Only({"B": 0.2})}, **FREE).fills
    assert rows(fills, "day", "symbol", "quantity") == [(2, "B", 20), (3, "A", 50)]


def test_only_under_the_rules():
    data = market({symbol: [10] * 8 for symbol in "ABC"})
    plan = {0: {"A": 0.3, "B": 0.3, "C": 0.3}, 1: Only({"A": 0.9}), 2: Only({"B": -0.2})}

    def later(**rules):
        return rows(ruled(data, plan, **rules).fills, "day", "symbol", "quantity")[3:]

    assert later(rebalance="weekly") == [(6, "A", 60), (6, "B", -50)]
    assert later(max_weight=0.4, long_only=True) == [(2, "A", 10), (3, "B", -30)]
    assert later(max_gross=1) == [(2, "A", 10), (3, "B", -50)]
    assert later(speed=0.5, max_gross=3)[:3] == [(2, "A", 30), (3, "A", 15), (3, "B", -25)]
    assert later(band=0.55) == [(2, "A", 60)]


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (Only({"A": np.nan}), "the weight of A is NaN"),
        (Only({"Q": 0.1}), "'Q', which is not in"),
        (Only([0.1, 0, 0]), "Only takes a mapping"),
        (Only({"B": 1.5}), "net exposure is 2.4"),
    ],
)
def test_a_bad_partial_answer_stops_the_run(answer, cause):
    with pytest.warns(RuntimeWarning, match=cause):
        play(market(MOVING), {0: {"A": 0.9}, 1: answer}, **FREE)


def test_an_optimisers_dust_counts_as_zero():
    plan = {0: {"A": 0.5, "B": 1e-9, "C": -3e-8, "gone": 1e-12}}
    assert rows(play(market(MOVING), plan).fills, "symbol") == [("A",)]


class Annotated(nextopen.Agent):
    stop_loss: float = 0.01

    def on_close(self, day):
        day.log("own", self.stop_loss)
        return {"B": 1} if day.history == 0 else None


class Plain(nextopen.Agent):
    stop_loss = 0.01
    on_close = Annotated.on_close


class SetInInit(nextopen.Agent):
    on_close = Annotated.on_close

    def __init__(self):
        super().__init__()
        self.stop_loss = 0.01


class Argument(nextopen.Agent):
    on_close = Annotated.on_close

    def __init__(self, stop_loss=0.01):
        self.stop_loss = stop_loss


@pytest.mark.parametrize("agent", [Annotated(), Annotated(stop_loss=0.01), Plain(), SetInInit(), Argument(0.01)])
def test_an_agents_own_use_of_a_rules_name_keeps_its_meaning(agent):
    results = nextopen.replay(market(MOVING), agent)
    assert (len(results.fills), set(results.signals["value"])) == (1, {0.01})
    assert len(nextopen.replay(market(MOVING), nextopen.agents.with_parameters(agent, trailing_stop=0.1)).fills) == 2
    assert agent.save_state().get("stop_loss", 0.01) == 0.01
