"""The event loop as agents and Python users meet it."""

import re

import numpy as np
import pandas as pd
import pytest
from markets import VIEWS, Script, date, market, play

import nextopen
from nextopen import Agent

FLAT = market({"A": [10] * 5, "B": [20] * 5, "OUT": [5] * 5}, members=[("A", 0, None), ("B", 0, 3)])


def test_equal_weights_on_the_sp500_match_an_independent_ledger(real_data):
    wealth = nextopen.replay(real_data / "sp500", "equal", start="2005-01-03").wealth["equal"]
    expected = {"2005-01-04": 983_523.07, "2008-12-31": 911_330.92, "2016-12-30": 3_521_633.53}
    assert {day: round(wealth[day], 2) for day in expected} == expected


@pytest.mark.parametrize("answer", [{"B": 0.5}, pd.Series({"B": 0.5}), np.array([0, 0.5]), [0, 0.5]])
def test_every_form_of_answer_means_the_same(answer):
    assert play(FLAT, {0: answer}, cost_bps=0).fills[["symbol", "quantity"]].iloc[0].tolist() == ["B", 25_000]


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        ({"A": np.nan}, "the weight of A is NaN"),
        ({"B": np.inf}, "the weight of B is infinite"),
        ({"OUT": 0.1}, "OUT"),
        ({"A": 60, "B": 40}, "net exposure is 100"),
        ({"A": -2.1}, "net exposure is -2.1"),
        ({"A": 50, "B": -50}, "gross exposure is 100"),
        (np.ones(3), "3"),
    ],
)
def test_bad_weights_stop_that_run_alone(answer, cause):
    with pytest.warns(RuntimeWarning, match=rf"Script.* failed on {date(1)}: .*{cause}"):
        results = nextopen.replay(FLAT, [Script(plan={1: answer}), "equal"])
    assert results.summary["status"].tolist() == ["failed", "finished"]
    assert results.wealth["equal"].equals(nextopen.replay(FLAT, "equal").wealth["equal"])


def test_an_exception_is_reported_with_its_line_and_kept():
    class Clumsy(Agent):
        def on_close(self, day):
            return {"A": 1 / (2 - day.history) / 4}

    with pytest.warns(
        RuntimeWarning, match=r"Clumsy failed on 2024-01-03: ZeroDivisionError.*test_replay.py, line \d+"
    ):
        results = nextopen.replay(FLAT, Clumsy)
    assert isinstance(results.errors["Clumsy"], ZeroDivisionError)


def test_a_misuse_of_the_day_is_blamed_on_the_agents_line():
    class Careless(Agent):
        def on_close(self, day):
            day.log("nothing", None)

    with pytest.warns(RuntimeWarning, match=r"TypeError.*test_replay.py, line \d+"):
        nextopen.replay(FLAT, Careless)


def test_an_agent_hears_of_constituents_before_the_close_and_runs_on_a_fresh_copy():
    class Listener(Agent):
        heard = []  # noqa: RUF012 (even this must not be shared)

        def on_start(self, day):
            self.heard.append("start")

        def on_constituents(self, change):
            self.heard.append((change.added, change.removed))

        def on_close(self, day):
            self.heard.append(day.history)

    listener = Listener()
    for _ in range(2):
        *_, close = nextopen.Replay(FLAT, listener, start=date(1), end=date(3))
        assert close.accounts["Listener"].agent.heard == ["start", (("A", "B"), ()), 1, ((), ("B",)), 2, 3]
    assert listener.heard == []


def test_parameters_are_validated_and_rule_names_reserved():
    class Tuned(Agent):
        top: int = 3

    assert repr(Tuned(top="5", speed=0.5)) == "Tuned:top=5,speed=0.5"
    for parameters, message in (({"top": "x"}, "top='x'"), ({"tpo": 1}, "no 'tpo'"), ({"speed": 2}, "speed=2")):
        with pytest.raises(nextopen.AgentError, match=message):
            Tuned(**parameters)
    with pytest.raises(nextopen.AgentError, match="reserved"):
        type("Clash", (Agent,), {"__annotations__": {"band": int}})


def test_warm_up_holds_cash_and_runs_are_compared_once_all_trade():
    class Slow(Agent):
        warmup = 2

        def on_close(self, day):
            return {"A": 1}

    results = nextopen.replay(market({"A": [1, (1, 2), 4, 4, 5]}), [Slow, "equal"], cost_bps=0)
    assert results.wealth["Slow"].tolist() == [1e6, 1e6, 1e6, 1e6, 1.25e6]
    assert results.notices["kind"].tolist() == ["warm-up"]
    assert set(results.summary["start"]) == {date(2)}
    assert results.summary["yearly_return"].nunique() == 1


def test_the_generator_depends_on_the_seed_and_the_spec():
    class Dice(Agent):
        sides: int = 6

        def on_close(self, day):
            day.log("draw", day.rng.random())

    def draw(agent, seed):
        return nextopen.replay(FLAT, agent, seed=seed).signals["value"][0]

    assert draw(Dice(), 1) == draw(Dice(sides=6), 1)
    assert len({draw(Dice(), 1), draw(Dice(), 2), draw(Dice(sides=8), 1)}) == 3


def test_signals_keep_numbers_as_numbers_and_text_as_text():
    class Talker(Agent):
        def on_close(self, day):
            day.log("number", np.int64(3), "OUT")
            day.log_all({"text": "007"})

    rows = nextopen.replay(FLAT, Talker, end=date(0)).sql(
        "SELECT ifnull(symbol, '-'), value, typeof(value) FROM signals"
    )
    assert rows.to_numpy().tolist() == [["OUT", 3.0, "real"], ["-", "007", "text"]]


def test_stepping_shows_each_close_and_ends_where_a_replay_does(tmp_path):
    with nextopen.Replay(FLAT, "equal", cash=1000, cost_bps=0, db=tmp_path / "runs.db") as replay:
        first, second = replay.step().accounts["equal"], replay.step().accounts["equal"]
        assert (first.cash, first.target.to_dict(), first.fills.empty) == (1000, {"A": 0.5, "B": 0.5}, True)
        assert second.fills["quantity"].to_dict() == second.positions["quantity"].to_dict() == {"A": 50, "B": 25}
        assert (len(replay.results.equity), replay.results.runs["status"][0]) == (2, "running")
        results = replay.run()
    pd.testing.assert_frame_equal(results.positions, nextopen.replay(FLAT, "equal", cash=1000, cost_bps=0).positions)


@pytest.mark.parametrize("stored", [False, True])
def test_results_taken_in_mid_run_agree_with_themselves_later(tmp_path, stored):
    replay = nextopen.Replay(FLAT, "equal", db=tmp_path / "runs.db" if stored else None)
    replay.step(), replay.step()
    early = replay.results
    assert len(early.sql("SELECT * FROM equity")) == 2
    replay.run()
    days, status = (5, "finished") if stored else (2, "running")
    assert len(early.equity) == len(early.wealth) == len(early.sql("SELECT * FROM equity")) == days
    assert early.summary["end"]["equal"] == early.runs["last_day"][0] == str(early.positions["date"].max().date())
    assert early.summary["status"]["equal"] == early.runs["status"][0] == status


@pytest.mark.parametrize("price", [1.5, 900])
def test_a_short_run_prints_no_yearly_return_of_thirty_digits(price, capsys):
    results = play(market({"A": [1, (1, 0.9), price]}), {0: {"A": 1}}, cost_bps=0)
    print(results)
    for text in (capsys.readouterr().out, repr(results), re.sub("<img.*>", "", results._repr_html_())):
        assert f"Too short to give a yearly return. It made {price - 1:,.1%} in all." in text
        assert not re.search(r"inf|\de\+|[\d,]{16}", text)


def test_a_replay_closed_early_is_interrupted(tmp_path):
    with nextopen.Replay(FLAT, "equal", db=tmp_path / "runs.db") as replay:
        replay.step()
    assert nextopen.load(db=tmp_path / "runs.db").runs["status"].tolist() == ["interrupted"]


def test_frames_are_the_same_from_memory_from_a_database_and_from_sql(tmp_path):
    arguments = nextopen.synthetic(15, 140), ["equal", "thompson:agents=equal+hold"]
    memory = nextopen.replay(*arguments, targets=True)
    stored, saved = nextopen.replay(*arguments, targets=True, db=tmp_path / "a.db"), memory.save(tmp_path / "b.db")

    def ordered(frame):
        frame = frame.assign(date=frame["date"].astype(str)).astype(object).where(frame.notna(), None)
        return sorted(map(repr, frame.to_dict("records")))

    for view in (*VIEWS, "signals", "targets"):
        expected = getattr(memory, view)
        by_sql = memory.sql(f"SELECT * FROM {view}")[expected.columns]
        assert ordered(expected) == ordered(getattr(stored, view)) == ordered(getattr(saved, view)) == ordered(by_sql)
    pd.testing.assert_frame_equal(memory.summary, stored.summary)
    pd.testing.assert_frame_equal(memory.pnl, stored.pnl)


def test_return_before_costs_and_the_break_even_cost_agree_with_replays_at_those_costs():
    data, agent = nextopen.synthetic(15, 500, drift=0.3, events=False), "min-variance"
    summary = nextopen.replay(data, agent).summary.iloc[0]
    free = nextopen.replay(data, agent, cost_bps=0).summary.iloc[0]
    assert summary["before_costs"] == pytest.approx(free["yearly_return"], abs=1e-9)
    even = nextopen.replay(data, agent, cost_bps=summary["break_even_bps"]).summary.iloc[0]
    assert even["final_equity"] == pytest.approx(1e6, rel=0.01)
    assert any("speed" in remark for remark in nextopen.replay(data, agent, cost_bps=summary["break_even_bps"]).remarks)


def test_the_benchmark_is_the_universe_free_of_costs_or_a_symbol():
    data = market({"A": [10, 11], "B": [10, 13], "F": [10, 9]}, members=[("A", 0, None), ("B", 0, None)])
    assert play(data, {}).equity["benchmark"].tolist() == pytest.approx([1e6, 1.2e6])
    assert play(data, {}, benchmark="F").equity["benchmark"].tolist() == pytest.approx([1e6, 0.9e6])


def test_another_broker_can_be_plugged_in():
    class Frugal(nextopen.SimulatedBroker):
        def submit(self, weights, universe):
            super().submit(weights / 2, universe)

    assert nextopen.replay(FLAT, "equal", broker=Frugal).equity["net_exposure"][1] == pytest.approx(0.5)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"start": "2031-01-01"}, "no trading day"),
        ({"start": "01/02/2024"}, "must be a date"),
        ({"cost": 1}, "no 'cost'"),
        ({"cash": -1}, "cash=-1"),
        ({"benchmark": "SPY"}, "benchmark"),
        ({"also": "SPY"}, "no such symbol"),
        ({"name": " "}, "name"),
    ],
)
def test_bad_arguments_are_refused_before_anything_is_written(tmp_path, arguments, message):
    with pytest.raises(nextopen.NextopenError, match=message):
        nextopen.replay(FLAT, "equal", db=tmp_path / "runs.db", **arguments)
    assert not list(tmp_path.iterdir())


def test_an_agent_with_its_own_constructor_is_named_after_its_arguments():
    class Own(Agent):
        def __init__(self, weight=0.5):
            self.share = weight

        def on_close(self, day):
            return {"A": self.share}

    assert nextopen.replay(FLAT, [Own(), Own(0.3), Own(weight=0.9)]).names == [
        "Own",
        "Own:weight=0.3",
        "Own:weight=0.9",
    ]


def test_a_day_that_an_agent_keeps_goes_on_showing_its_own_account():
    class Keeping(nextopen.Agent):
        first = None

        def on_close(self, day):
            self.first = self.first or day
            day.log_all({"equity": self.first.equity, "weight": self.first.weights["A"]})
            return {"A": 1}

    signals = nextopen.replay(market({"A": [100, 100, 200]}), Keeping, cash=1000).signals
    assert signals["value"].tolist() == [1000, 0] * 3


def test_arrays_that_differ_give_different_specs_and_seeds():
    class Drawing(nextopen.Agent):
        values: np.ndarray

        def on_close(self, day):
            day.log("draw", day.rng.random())

    arrays = [np.eye(2), 2 * np.eye(2), np.arange(2000.0), np.where(np.arange(2000) == 1000, 0.0, np.arange(2000))]
    results = nextopen.replay(market({"A": [1]}), [Drawing(values=array) for array in arrays])
    assert (
        results.runs["agent"].nunique()
        == results.runs["parameters"].nunique()
        == results.signals["value"].nunique()
        == 4
    )
