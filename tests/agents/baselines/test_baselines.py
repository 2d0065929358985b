import dataclasses
import subprocess
import sys
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from agent_tools import Script, days_of, factor_returns, market_of, run, targets

import nextopen
from nextopen.agents import Dwp, Entropy, Equal, Generated, MarketWeighted, Weights
from nextopen.market.dataset import ActionTable, CharacteristicTable, MemberTable, Text
from nextopen.support.errors import DataError

MU = np.array([0.5, 0.3, 0.2])
SYMBOLS = ["A", "B", "NA", "0050"]


def dates(*texts):
    return np.array(texts, "datetime64[D]")


def flat(days=12, **tables):
    return market_of(np.zeros((days, 4)), SYMBOLS, **tables)


def sized():
    shares = CharacteristicTable(dates(*["2024-01-01"] * 3), Text.of(SYMBOLS[:3]), {"shares": 1e6 * MU})
    return flat(3, characteristics=shares)


@pytest.mark.parametrize(
    ("spec", "score"),
    [
        ("market", MU),
        ("dwp:p=0", np.ones(3)),
        ("dwp:p=-1", 1 / MU),
        ("dwp:p=-5000", np.array([0, 0, 1])),
        ("entropy", -MU * np.log(MU)),
    ],
)
def test_weights_from_market_values(spec, score):
    results = run(sized(), spec)
    ordered = targets(results).reindex(columns=SYMBOLS, fill_value=0)
    assert ordered.iloc[-1].tolist() == pytest.approx([*(score / score.sum()), 0])
    assert results.notices[["symbol", "kind"]].to_numpy().tolist() == [["0050", "no cap"]]


@pytest.mark.parametrize("agent", [Equal(), MarketWeighted(), Entropy(), *(Dwp(p=p) for p in (-8, 0, 1e-9, 0.5, 3))])
def test_each_generating_function_generates_its_agents_weights(agent):
    class Numerical(Generated):
        def generating_function(self, mu):
            return agent.generating_function(mu)

    mu = np.random.default_rng(0).dirichlet(np.ones(30))
    assert Numerical().weights_at(mu) == pytest.approx(agent.weights_at(mu), abs=1e-8)


def test_the_generating_function_can_be_replaced():
    def quadratic(mu):
        return 1 - (mu**2).sum() / 2

    class Subclass(Entropy):
        def generating_function(self, mu):
            return quadratic(mu)

    expected = MU * ((2 - MU) / quadratic(MU) - 1)  # equation 7, by hand
    for agent in (Entropy(function=quadratic), Subclass()):
        assert targets(run(sized(), agent)).iloc[0].tolist() == pytest.approx(expected)
    with pytest.warns(RuntimeWarning, match="must be positive"):
        nextopen.replay(sized(), Entropy(function=lambda mu: -1))


def test_hold_buys_once():
    returns = factor_returns(20, 3)
    results = run(market_of(returns), "hold")
    assert len(results.fills) == 3
    assert results.wealth.iloc[-1, 0] == pytest.approx(1e6 * (1 + returns).prod(axis=0).mean())


@pytest.mark.parametrize(("assets", "shrinkage"), [(8, None), (8, 0.3), (20, None), (50, None), (50, 0.3), (50, 1)])
def test_min_variance(assets, shrinkage):
    returns = factor_returns(20, assets)
    centred = returns - returns.mean(axis=0)
    sample = centred.T @ centred / 20
    prior = np.trace(sample) / assets * np.eye(assets)
    noise = sum(((np.outer(day, day) - sample) ** 2).sum() for day in centred) / 20**2
    share = shrinkage or (0 if assets < 20 else noise / ((sample - prior) ** 2).sum())
    expected = np.linalg.solve((1 - share) * sample + share * prior, np.ones(assets))
    ordered = targets(run(market_of(returns), f"min-variance:window=20,shrinkage={shrinkage}"))
    assert ordered.iloc[0].to_numpy() == pytest.approx(expected / expected.sum())


def test_the_baselines_import_neither_pandas_nor_scipy():
    code = (
        "import sys; from nextopen.agents import build_agent, rules;"
        "[build_agent(name) for name in ('equal', 'hold', 'market', 'dwp', 'entropy')];"
        "sys.exit(' '.join({'pandas', 'scipy', 'numba'} & set(sys.modules)) or 0)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.fixture
def weights(tmp_path):
    def write(*rows, **rules):
        file = tmp_path / "weights.csv"
        file.write_text("\n".join(["date,symbol,weight", *rows, ""]))
        return Weights(file=file, **rules)

    return write


def test_a_weights_file_is_followed_on_its_days_and_held_between(weights):
    agent = weights("2024-01-05,0050,-0.2", "2024-01-02,A,0.5", "2024-01-02,NA,0.25", "2024-01-02,A,0.5")
    results = run(flat(), agent)
    assert days_of(results.fills["date"]) == ["01-03", "01-08"]
    assert targets(results).to_dict("list") == {"0050": [0, -0.2], "A": [0.5, 0], "NA": [0.25, 0]}
    assert results.notices.empty


def test_weights_of_a_weekend_are_used_at_the_next_close_and_those_from_before_the_start_are_not(weights):
    agent = weights("2023-12-01,NA,1", "2024-01-02,A,1", "2024-01-06,B,1", "2024-01-20,NA,1")
    results = run(flat(), agent, start="2024-01-04")
    assert targets(results).idxmax(axis=1).tolist() == ["B"]
    assert (days_of(results.targets["date"]), days_of(results.notices["date"])) == (["01-08"], ["01-04", "01-08"])


def test_a_symbol_means_its_owner_on_the_rows_date(weights):
    returns = np.zeros((8, 3))
    returns[4:, 0] = returns[:4, 1] = np.nan  # OLD becomes NEW on Monday the 8th
    market = market_of(returns, ["OLD", "NEW", "B"])
    bars = market.bars
    keep = (bars.symbol.codes != 1) | (bars.date > bars.date[0])
    bars = dataclasses.replace(bars, date=bars.date[keep], symbol=bars.symbol.take(keep), close=bars.close[keep])
    rename = ActionTable.of([{"date": "2024-01-08", "symbol": "OLD", "kind": "rename", "other": "NEW"}])
    results = run(dataclasses.replace(market, bars=bars, actions=rename), weights("2024-01-06,OLD,1"))
    assert results.fills["symbol"].tolist() == ["NEW"]


def test_weight_outside_the_universe_stays_in_cash_but_a_typo_stops_the_run(weights):
    market = flat(members=MemberTable(Text.of(["A"]), dates("2024-01-01"), dates("NaT")))
    results = run(market, weights("2024-01-02,A,0.5", "2024-01-02,B,0.5", "2024-01-02,GONE,0"))
    assert results.equity["cash"].iloc[-1] == 500_000
    assert results.notices[["symbol", "kind"]].to_numpy().tolist() == [["B", "outside universe"]]
    with pytest.warns(RuntimeWarning, match=r"weights.csv, row 3: the data has no symbol '050': did you mean 0050"):
        nextopen.replay(market, weights("2024-01-02,A,0.5", "2024-01-02,050,0.5"))


def test_letter_case_does_not_matter_unless_it_makes_two_weights(weights):
    assert targets(run(flat(), weights("2024-01-02,a,0.5", "2024-01-02,A,0.5"))).to_dict("list") == {"A": [0.5]}
    with pytest.warns(RuntimeWarning, match="row 3: A already has another weight"):
        nextopen.replay(flat(), weights("2024-01-02,a,0.5", "2024-01-02,A,0.2"))


def test_a_parameter_settles_an_ambiguous_file(weights):
    with pytest.raises(DataError, match="dates=day-first"):
        weights("02/01/2024,A,1")
    assert days_of(run(flat(), weights("02/01/2024,A,1", dates="day-first")).targets["date"]) == ["01-02"]


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (["2024-01-02,A,0.5", "2024-01-02,A,0.4"], "row 3: A already has another weight on 2024-01-02"),
        (["2024-01-02,A,0.5", "2024-01-02,B,"], "row 3"),
        (["2024-01-02,A,inf"], "row 2"),
        (["2024-01-02,,1"], "row 2"),
        ([], "no weights"),
    ],
)
def test_a_bad_weights_file_is_refused_at_once(weights, rows, cause):
    with pytest.raises(DataError, match=cause):
        weights(*rows)


class Answer(nextopen.Agent):
    given: object

    def on_close(self, day):
        return self.given(day) if callable(self.given) else self.given


@pytest.mark.parametrize(
    "answer",
    [
        {"B": 0.25, "A": 0.5},
        {"A": Decimal("0.5"), "B": np.float32(0.25), "ELSEWHERE": 0},
        pd.Series({"B": 0.25, "A": 0.5}),
        pd.Series({"B": 0.25, "A": 0.5, "NA": 0}, dtype="Float64"),
        lambda day: day.weights * 0 + [0, 0.5, 0.25, 0],
        lambda day: (day.weights * 0 + [0, 0.5, 0.25, 0]).sort_values(),
        lambda day: (day.weights * 0 + [0, 0.5, 0.25, 0]).iloc[::-1],
        lambda day: dict(zip(day.symbols, [0, 0.5, 0.25, 0], strict=True)),
        [0, 0.5, 0.25, 0],
        np.array([0, 0.25, 0.5, 0], np.float32)[::-1],
    ],
)
def test_every_form_of_answer(answer):
    assert targets(run(flat(1), Answer(given=answer))).to_dict("list") == {"A": [0.5, 0.5], "B": [0.25, 0.25]}


def test_an_empty_answer_sells_everything():
    assert run(flat(2), Script(answers={0: {"A": 1}, 1: {}})).equity["cash"].tolist() == [1e6, 0, 1e6]


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        ([0.5, 0.5], "each of the 4 `day.symbols`, but has 2"),
        (np.zeros((4, 1)), r"shape \(4, 1\)"),
        ({"A": "0.5"}, "weight of A must be a number, not '0.5'"),
        ({"A": 0.5, "B": None}, "weight of B must be a number"),
        ({"A": [0.5, 0.1], "B": 0.5}, "weight of A must be a number"),
        ({"A": 1j}, "must be a number"),
        ({"ELSEWHERE": 0.5}, "'ELSEWHERE', which is not in `day.symbols`"),
        (pd.Series([0.25] * 4), "label weights by symbol"),
        (pd.Series([0.5, 0.5], ["A", "A"]), "A has more than one weight"),
        (pd.Series({"A": None, "B": 1}, dtype="Float64"), "weight of A"),
        (np.ma.masked_equal([0.5, 0.5, 0.0, 0.0], 0.5), "is NaN"),
        (pd.DataFrame({"A": [1.0]}), "not a DataFrame"),
        ("A", "not a str"),
    ],
)
def test_a_wrong_answer_stops_the_run_with_its_cause(answer, cause):
    with pytest.warns(RuntimeWarning, match=cause):
        nextopen.replay(flat(1), Answer(given=answer))
