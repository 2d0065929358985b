import math

import empyrical
import numpy as np
import pytest
from scipy import stats as scipy_stats

from nextopen.analysis import statistics as stats
from nextopen.market.moments import psr_z

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def weekdays(count, start="2021-01-04"):
    return np.busday_offset(start, np.arange(count))


def sample(seed, count=756):
    rng = np.random.default_rng(seed)
    benchmark = 0.0003 + 0.008 * rng.standard_t(4, count)
    return 0.0002 + 1.2 * benchmark + rng.normal(0, 0.006, count), benchmark


def wealth(returns):
    return 100 * np.cumprod(np.r_[1, 1 + returns])


@pytest.mark.parametrize(("equity", "worst"), [([100, 90, 75], -0.25), ([50, 55, 52, 60, 54], -0.10)])
def test_drawdown_counts_the_first_day_and_invents_nothing(equity, worst):
    assert stats.max_drawdown(np.array(equity, float)) == pytest.approx(worst)


def test_doubling_in_a_calendar_year_is_100_percent_however_many_sessions_it_had():
    dates = weekdays(261)
    assert dates[-1] - dates[0] == np.timedelta64(364, "D")
    dates = np.r_[dates[:252], np.datetime64("2022-01-04")]
    assert stats.yearly_return(dates, np.linspace(100, 200, 253)) == pytest.approx(1.0, abs=1e-12)


def test_years_follow_the_calendar_through_leap_days():
    dates = np.array(["2019-06-30", "2023-06-30"], "datetime64[D]")
    assert stats.yearly_return(dates, np.array([1.0, 16.0])) == pytest.approx(1.0)


def test_a_yearly_risk_free_rate_compounds_down_to_a_session():
    assert stats.excess(np.zeros(1), 252, 0.05)[0] == pytest.approx(-0.0001936, abs=5e-8)


@pytest.mark.parametrize(
    ("dates", "periods"),
    [
        *((weekdays(count, start), 252) for count in (1, 2, 3, 7, 130, 3000) for start in ("2021-01-04", "2021-01-08")),
        (np.arange("2020-01-01", "2021-01-01", dtype="datetime64[D]"), 365),
        (np.arange("2020-01-03", "2020-06-01", 7, dtype="datetime64[D]"), 52),
        (np.arange("2020-01", "2024-01", dtype="datetime64[M]").astype("datetime64[D]") - np.timedelta64(1, "D"), 12),
        (np.array(["2021-01-29", "2021-02-26"], "datetime64[D]"), 12),
        (np.arange("2000-01", "2020-01", 3, dtype="datetime64[M]").astype("datetime64[D]"), 4),
        (np.busday_offset("1930-01-02", np.arange(2000), weekmask="1111110"), pytest.approx(313, abs=0.5)),
    ],
)
def test_periods_follow_the_spacing_of_the_data(dates, periods):
    assert stats.periods_per_year(dates) == periods


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("risk_free", [0.0, 0.04])
def test_the_usual_ratios_agree_with_empyrical(seed, risk_free):
    returns, benchmark = sample(seed)
    equity = wealth(returns)
    # Three calendar years of 252 returns each, as empyrical takes every year to be.
    dates = np.datetime64("2021-01-04") + np.linspace(0, 1095, len(equity)).astype(int)
    daily = (1 + risk_free) ** (1 / 252) - 1
    pairs = [
        (stats.simple_returns(equity), returns),
        (stats.yearly_return(dates, equity), empyrical.cagr(returns)),
        (stats.volatility(returns, 252), empyrical.annual_volatility(returns)),
        (stats.sharpe(returns, 252, risk_free), empyrical.sharpe_ratio(returns, daily)),
        (stats.sortino(returns, 252, risk_free), empyrical.sortino_ratio(returns, daily)),
        (stats.max_drawdown(equity), empyrical.max_drawdown(returns)),
        (stats.calmar(dates, equity), empyrical.calmar_ratio(returns)),
        (stats.alpha_beta(returns, benchmark, 252, risk_free), empyrical.alpha_beta(returns, benchmark, daily)),
        (stats.information_ratio(returns, benchmark, 252), empyrical.excess_sharpe(returns, benchmark) * 252**0.5),
        (stats.rolling_sharpe(returns, 60, 252, risk_free)[59:], empyrical.roll_sharpe_ratio(returns - daily, 60)),
        (stats.skew_kurtosis(returns), (scipy_stats.skew(returns), scipy_stats.kurtosis(returns, fisher=False))),
    ]
    for ours, theirs in pairs:
        np.testing.assert_allclose(ours, theirs, rtol=1e-9, atol=1e-14)


@pytest.mark.parametrize("equity", [[100.0], [100.0, 101.0], [100.0] * 50, 100 * 1.0001 ** np.arange(50)])
def test_ratios_are_undefined_when_returns_do_not_vary(equity):
    equity = np.array(equity)
    returns = stats.simple_returns(equity)
    undefined = [
        stats.sharpe(returns, 252),
        stats.sortino(returns, 252),
        stats.calmar(weekdays(len(equity)), equity),
        stats.information_ratio(returns, returns, 252),
        stats.probabilistic_sharpe(returns, 252),
        *stats.alpha_beta(returns, returns, 252),
        *stats.sharpe_interval(returns, 252),
        *stats.sharpe_difference_interval(returns, returns, 252),
        *stats.rolling_sharpe(returns, 10, 252),
    ]
    assert np.isnan(undefined).all()
    assert stats.max_drawdown(equity) == 0


def test_ruin_is_a_total_loss_and_nothing_after_it_counts():
    equity = np.array([1000.0, 999.0, -501.0])
    assert stats.yearly_return(weekdays(3), equity) == -1
    assert stats.max_drawdown(equity) == pytest.approx(-1.501)
    assert stats.simple_returns(np.array([100.0, 50, 0, 0, 20])).tolist() == [-0.5, -1]


def test_calendar_returns_run_from_the_last_close_of_the_period_before():
    dates = np.array(["2020-11-30", "2020-12-15", "2020-12-31", "2021-01-29", "2021-03-01"], "datetime64[D]")
    equity = np.array([100.0, 500, 110, 55, 66])
    months = {str(month): value for month, value in stats.calendar_returns(dates, equity, "M").items()}
    assert months == pytest.approx({"2020-12-01": 0.1, "2021-01-01": -0.5, "2021-03-01": 0.2})
    assert list(stats.calendar_returns(dates, equity, "Y").values()) == pytest.approx([0.1, -0.4])
    assert stats.calendar_returns(dates[:1], equity[:1], "Y") == {}


def test_the_probabilistic_sharpe_ratio_worked_by_hand():
    # 0.1 * sqrt(100) / sqrt(1 + 1 * 0.2 + (9 - 1) / 4 * 0.04)
    assert psr_z(0.2, 0.1, 101, -1.0, 9.0) == pytest.approx(1 / math.sqrt(1.28))
    returns = np.tile([0.03, -0.01], 8)  # mean 0.01, no skew, kurtosis 1
    z = 0.01 / (0.02 * math.sqrt(16 / 15)) * math.sqrt(15)
    assert stats.probabilistic_sharpe(returns, 12) == pytest.approx(scipy_stats.norm.cdf(z))
    assert stats.probabilistic_sharpe(returns, 12, above=stats.sharpe(returns, 12)) == pytest.approx(0.5)


def test_the_bootstrap_matches_the_textbook_interval_for_independent_returns():
    returns = np.random.default_rng(1).normal(0.0005, 0.01, 2520)
    middle, half = stats.sharpe(returns, 252), 1.96 / math.sqrt(10)
    assert stats.sharpe_interval(returns, 252) == pytest.approx((middle - half, middle + half), abs=0.08)
    middle, half = returns.mean() * 252, 1.96 * 0.01 * math.sqrt(252 / 10)
    interval = stats.active_return_interval(returns, np.zeros(2520), 252)
    assert interval == pytest.approx((middle - half, middle + half), abs=0.015)


def test_blocks_widen_the_interval_when_returns_persist():
    rng = np.random.default_rng(2)
    sticky = np.repeat(rng.normal(0, 0.01, 630), 4)
    assert np.ptp(stats.sharpe_interval(sticky, 252)) > 1.7 * np.ptp(
        stats.sharpe_interval(rng.permutation(sticky), 252)
    )


def test_the_interval_for_a_difference_cancels_shared_luck_and_covers_the_truth():
    rng = np.random.default_rng(3)
    covered = []
    for _ in range(150):
        ours, theirs = rng.normal(0.0004, 0.01, 500) + rng.normal(0, 0.001, (2, 500))
        low, high = stats.sharpe_difference_interval(ours, theirs, 252, level=0.9)
        assert high - low < 0.6  # either ratio alone has an interval over 2 wide
        covered.append(low < 0 < high)
    assert 0.82 < np.mean(covered) < 0.96
