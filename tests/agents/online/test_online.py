"""The standard rivals, against their definitions worked out another way, and against the OLPS toolbox's output."""

import numpy as np
import pandas as pd
import pytest
from agent_tools import factor_returns, market_of, run, signal, targets
from markets import cut
from scipy import integrate, optimize

import nextopen
from nextopen.agents.online.simplex import minimise_quadratic, project

RIVALS = ["eg", "pamr", "olmar", "ons", "universal"]
PUBLISHED = {"closes_only_fill": "previous-close"}


def on_simplex(loss, count):
    """The minimum of a function over long-only weights, by a general solver."""
    whole = {"type": "eq", "fun": lambda w: w.sum() - 1}
    start, bounds = np.full(count, 1 / count), [(0, 1)] * count
    return optimize.minimize(loss, start, bounds=bounds, constraints=whole, method="SLSQP", tol=1e-15).x


def nearest(point):
    shift = optimize.brentq(lambda s: np.maximum(point - s, 0).sum() - 1, point.max() - 2, point.max(), xtol=1e-14)
    return np.maximum(point - shift, 0)


def reverting(b, x, change):
    d = x - x.mean()
    return nearest(b + change / (d @ d) * d)


def olmar(b, past, epsilon=10, window=5):
    prices = np.vstack([np.ones((window, len(b))), past.cumprod(axis=0)])
    predicted = prices[-window:].mean(axis=0) / prices[-1]
    return reverting(b, predicted, max(0, epsilon - b @ predicted))


def eg(b, past, eta=0.05):
    b = b * np.exp(eta * past[-1] / (b @ past[-1]))
    return b / b.sum()


def targets_by(update, relatives):
    rows = [np.full(relatives.shape[1], 1 / relatives.shape[1])]
    for day in range(1, len(relatives) + 1):
        rows.append(update(rows[-1], relatives[:day]))
    return np.array(rows)


@pytest.mark.parametrize(
    ("agent", "update"),
    [
        ("eg", eg),
        ("eg:eta=20", lambda b, past: eg(b, past, 20)),
        ("pamr", lambda b, past: reverting(b, past[-1], min(0, 0.5 - b @ past[-1]))),
        ("pamr:epsilon=1", lambda b, past: reverting(b, past[-1], min(0, 1 - b @ past[-1]))),
        ("olmar", olmar),
        ("olmar:epsilon=1.001,window=3", lambda b, past: olmar(b, past, 1.001, 3)),
    ],
)
def test_each_target_follows_its_formula(agent, update):
    returns = factor_returns(40, 6)
    ordered = targets(run(market_of(returns), agent)).to_numpy()
    assert ordered == pytest.approx(targets_by(update, 1 + returns), abs=1e-8)


@pytest.mark.parametrize(("delta", "beta"), [(0.125, 1), (3, 0.2)])
def test_ons_is_the_newton_step_projected_in_the_norm_of_its_matrix(delta, beta):
    returns = 5 * factor_returns(30, 5)
    ordered = targets(run(market_of(returns), f"ons:delta={delta},beta={beta}")).to_numpy()
    gradients = (1 + returns) / (ordered[:-1] * (1 + returns)).sum(axis=1, keepdims=True)
    for day in range(1, 31):
        A = np.eye(5) + gradients[:day].T @ gradients[:day]
        step = delta * np.linalg.solve(A, (1 + 1 / beta) * gradients[:day].sum(axis=0))
        expected = on_simplex(lambda w, A=A, step=step: (w - step) @ A @ (w - step) / A.max(), 5)
        assert ordered[day] == pytest.approx(expected, abs=1e-4)
    assert (ordered == 0).any()  # So the projection had work to do.


def test_universal_earns_the_mean_wealth_of_all_constant_rebalanced_portfolios():
    returns = np.column_stack([np.zeros(12), np.tile([1.0, -0.5], 6) + 0.1])  # Cover's example, with a drift

    def wealth(share):
        return (1 + returns @ [1 - share, share]).prod()

    mean_wealth = integrate.quad(wealth, 0, 1)[0]
    results = run(market_of(returns), "universal:samples=200000", **PUBLISHED)
    assert results.wealth.iloc[-1, 0] / 1e6 == pytest.approx(mean_wealth, rel=0.003)
    share = integrate.quad(lambda share: share * wealth(share), 0, 1)[0] / mean_wealth
    assert targets(results).iloc[-1, 1] == pytest.approx(share, abs=0.003)


@pytest.mark.parametrize("seed", range(20))
def test_the_projections_meet_the_conditions_for_a_minimum(seed):
    rng = np.random.default_rng(seed)
    count = rng.integers(1, 40)
    point = rng.normal(0, 10.0 ** rng.integers(-2, 3), count).round(1 + seed % 3)  # Rounding makes ties.
    assert project(point) == pytest.approx(nearest(point), abs=1e-10)
    factors = rng.normal(size=(count, 3))
    A = factors @ factors.T + 0.01 * np.eye(count)
    weights = minimise_quadratic(A, point, project(rng.normal(size=count)))
    gradient = A @ weights - point
    assert weights.min() >= 0 and weights.sum() == pytest.approx(1)
    assert gradient[weights > 0] == pytest.approx(gradient.min(), abs=1e-7)


def joining_and_leaving(returns):
    """Prices of A to D, and an index that C joins on day 10 and B leaves on day 20."""
    dates = pd.bdate_range("2024-01-01", periods=len(returns))
    members = {"symbol": [*"ABCD"], "start": dates[[0, 0, 10, 0]], "end": [pd.NaT, dates[20], pd.NaT, pd.NaT]}
    bars = pd.DataFrame(100 * (1 + returns).cumprod(axis=0), dates.rename("date"), pd.Index([*"ABCD"], name="symbol"))
    return {"bars": bars.stack().rename("close").reset_index(), "members": pd.DataFrame(members)}


def test_a_newcomer_gets_an_equal_share_and_the_others_keep_their_proportions():
    returns = np.zeros((30, 4))
    returns[1] = [0.1, 0.0, 0.0, -0.1]  # The only move.
    ordered = targets(run(joining_and_leaving(returns), "eg:eta=5"))
    a, b, d = np.exp([0.5, 0, -0.5]) / np.exp([0.5, 0, -0.5]).sum()
    assert ordered.iloc[8].tolist() == pytest.approx([a, b, 0, d])
    joined = np.array([0.75 * a, 0.75 * b, 0.25, 0.75 * d])
    assert ordered.iloc[9].tolist() == pytest.approx(joined)
    assert ordered.iloc[19].tolist() == pytest.approx(joined * [1, 0, 1, 1] / (1 - joined[1]))


def test_ons_treats_a_newcomer_as_having_grown_with_the_portfolio():
    returns = 3 * factor_returns(30, 4)
    ordered = targets(run(joining_and_leaving(returns), "ons")).to_numpy()
    held = ordered[:-1].copy()
    held[8] = [0.75, 0.75, 0, 0.75] * held[8] + [0, 0, 0.25, 0]
    held[18] *= np.array([1, 0, 1, 1]) / (1 - held[18, 1])
    gradients = (1 + returns[1:]) / (held * (1 + returns[1:])).sum(axis=1, keepdims=True)
    gradients[:8, 2] = 1
    gradients = gradients[:, [0, 2, 3]]
    A = np.eye(3) + gradients.T @ gradients
    step = np.linalg.solve(A, gradients.sum(axis=0) / 4)
    assert ordered[-1, [0, 2, 3]] == pytest.approx(on_simplex(lambda w: (w - step) @ A @ (w - step), 3), abs=1e-5)


def test_they_stay_fully_invested_through_every_event_and_see_no_future():
    data = nextopen.synthetic(20, 160, seed=1, turnover=1.0)
    agents = [*RIVALS, f"thompson:agents={'+'.join(RIVALS)}"]
    whole = run(data, agents, cost_bps=10)
    totals = whole.targets.groupby(["run", "date"], observed=True)["weight"].sum()
    assert totals.tolist() == pytest.approx([1] * 6 * 160) and whole.targets["weight"].min() >= 0
    assert set(signal(whole, "followed")) == set(RIVALS)
    known = whole.fills.query("date <= '2000-05-01'").reset_index(drop=True)
    short = run(cut(data, "2000-05-01"), agents, cost_bps=10).fills
    pd.testing.assert_frame_equal(known, short, check_exact=True, check_categorical=False)


@pytest.mark.parametrize("agent", RIVALS)
def test_one_asset_flat_prices_and_a_wild_misprint(agent):
    assert targets(run(market_of(factor_returns(9, 1)), agent)).to_numpy() == pytest.approx(1)
    flat = targets(run(market_of(np.full((9, 4), 0.01)), agent))
    assert flat.to_numpy() == pytest.approx(0.25, abs=0.02 if agent == "universal" else 1e-9)
    returns = factor_returns(9, 4)
    returns[3:5, 0] = [1e9, 1e-9 - 1]
    ordered = targets(run(market_of(returns), agent, cash=1e12))
    assert ordered.sum(axis=1).to_numpy() == pytest.approx(1)


@pytest.fixture(params=["djia", "nyse-o"])
def olps(request, real_data):
    """A dataset's price relatives, and the toolbox's final wealth on it by algorithm."""
    answers = pd.read_csv(real_data / "olps" / "final_wealth.csv").query("dataset == @request.param")
    relatives = pd.read_csv(real_data / "olps" / f"{request.param}.csv").to_numpy()
    return relatives, answers.set_index("algorithm")["final_wealth"]


def test_final_wealth_is_the_olps_toolboxs(olps):
    relatives, answers = olps
    agents = {"ubah": "hold", "ucrp": "equal", "eg": "eg", "pamr": "pamr"}
    wealth = run(market_of(relatives - 1), agents, keep="equity", **PUBLISHED).wealth.iloc[-1] / 1e6
    assert wealth[list(agents)].tolist() == pytest.approx(answers[list(agents)].tolist(), rel=1e-8)


def test_olmar_differs_from_the_toolbox_only_by_its_first_days(olps):
    relatives, answers = olps

    def as_the_toolbox(b, past):
        """It skips the first update, and until the sixth it predicts that today's relatives will repeat."""
        if len(past) > 5:
            return olmar(b, past[-5:])
        return b if len(past) == 1 else reverting(b, past[-1], max(0, 10 - b @ past[-1]))

    def wealth(update):
        return (targets_by(update, relatives)[:-1] * relatives).sum(axis=1).prod()

    assert wealth(as_the_toolbox) == pytest.approx(answers["olmar1"], rel=1e-6)
    ours = run(market_of(relatives - 1), "olmar", keep="equity", **PUBLISHED).wealth.iloc[-1, 0] / 1e6
    assert ours == pytest.approx(wealth(lambda b, past: olmar(b, past[-5:])), rel=1e-6)
