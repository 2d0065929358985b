"""Regression on factors, against planted answers and the textbook's sums."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from report_tools import Page
from typer.testing import CliRunner

import nextopen
from nextopen.analysis.factors import Factor, regress
from nextopen.analysis.user_tables import read_factors
from nextopen.cli import app
from nextopen.market.dataset import SeriesTable

DATES = np.busday_offset("2020-01-01", np.arange(601))


@pytest.fixture(scope="module")
def planted():
    """Factors' returns, and a run's that load 1.2 and -0.4 on them, with an alpha of 2 bps a day and sticky noise."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(0.0003, 0.01, (600, 2)), pd.DatetimeIndex(DATES[1:]), ["Mkt-RF", "SMB"])
    noise = np.convolve(rng.normal(0, 0.001, 602), [1, 0.5, 0.25], "valid")
    return frame.assign(RF=0.0001), frame.to_numpy() @ [1.2, -0.4] + 0.0001 + 0.0002 + noise


def test_the_figures_are_those_of_the_textbook(planted):
    frame, returns = planted
    found = regress(DATES, returns, read_factors(frame))
    X, y = np.column_stack([np.ones(600), frame[["Mkt-RF", "SMB"]]]), returns - 0.0001
    hat = np.linalg.pinv(X)
    residuals, apart = y - X @ hat @ y, np.abs(np.subtract.outer(np.arange(600), np.arange(600)))
    errors = np.sqrt(np.diag(hat @ (np.outer(residuals, residuals) * (1 - apart / 6).clip(min=0)) @ hat.T))  # 5 lags.
    assert [found.alpha / 252, *found.betas.values()] == pytest.approx(hat @ y)
    assert [found.alpha_error / 252, *(one.error for one in found.loadings)] == pytest.approx(errors)
    assert found.betas == pytest.approx({"Mkt-RF": 1.2, "SMB": -0.4}, abs=0.02)
    assert abs(found.alpha - 0.0504) < 2 * found.alpha_error
    assert found.table["yearly"].sum() == pytest.approx(y.mean() * 252)
    assert (found.count, found.r_squared) == (600, pytest.approx(1 - residuals.var() / y.var()))


@pytest.mark.parametrize("dated", ["ME", "MS", "BME"])
def test_monthly_factors_meet_a_daily_run_month_by_month(planted, dated):
    frame, _ = planted
    monthly = (1 + frame[["SMB"]]).resample(dated).prod().iloc[1:-1] - 1
    if dated == "BME":
        monthly = monthly.set_axis(monthly.index.strftime("%Y%m").astype(int).rename("date"))
    found = regress(DATES, frame["SMB"].to_numpy(), read_factors(monthly))
    assert (found.betas["SMB"], found.alpha, found.periods) == pytest.approx((1, 0, 12), abs=1e-9)


def test_a_day_that_only_the_factor_has_is_joined_to_the_next(planted):
    factor = Factor("f", DATES[1:], planted[0]["SMB"].to_numpy())
    kept = np.delete(np.arange(601), [50, 51, 300])
    wealth = np.cumprod(np.append(1, 1 + factor.returns))[kept]
    found = regress(DATES[kept], wealth[1:] / wealth[:-1] - 1, [factor])
    assert (found.betas["f"], found.r_squared, found.count) == pytest.approx((1, 1, 597))


def test_a_gap_in_a_factor_is_left_out(planted):
    returns, kept = planted[0]["SMB"].to_numpy(), np.delete(np.arange(600), range(100, 200))
    found = regress(DATES, returns, [Factor("f", DATES[1:][kept], returns[kept])])
    assert (found.betas["f"], found.r_squared, found.count) == pytest.approx((1, 1, 499))


def test_a_file_in_percent_gives_what_its_frame_does(planted, tmp_path):
    frame, returns = planted
    rows = (100 * frame).set_axis(frame.index.strftime("%Y%m%d")).to_csv()
    (file := tmp_path / "factors.csv").write_text(f"Some words about the file.\n\n{rows}\nCopyright\n")
    assert regress(DATES, returns, read_factors(file)).rows()[0] == pytest.approx(
        regress(DATES, returns, read_factors(frame)).rows()[0]
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda frame: frame.shift(2000, "D"), "shares 0 returns"),
        (lambda frame: frame.assign(twin=2 * frame["SMB"]), "a mix of the others"),
        (lambda frame: 100 * (1 + frame).cumprod().add_prefix("fund "), "look like prices"),
        (lambda frame: pd.concat([frame, frame.iloc[[3]]]), "2020-01-07 has a row already"),
    ],
)
def test_unusable_factors_are_refused_with_the_cause(planted, change, message):
    with pytest.raises(nextopen.DataError, match=message):
        regress(DATES, planted[1], read_factors(change(planted[0])))


def test_the_sp500_loads_on_frenchs_market_factor(real_data):
    results = nextopen.replay(real_data / "sp500", "market", start="2012-01-03", keep="equity")
    files = [
        real_data / "french" / name
        for name in ("F-F_Research_Data_Factors_daily_CSV.zip", "F-F_Momentum_Factor_daily.csv")
    ]
    found = results.regress(files)["market"]
    assert list(found.betas) == ["Mkt-RF", "SMB", "HML", "Mom"] and found.r_squared > 0.98
    assert found.betas["Mkt-RF"] == pytest.approx(1, abs=0.05) and found.betas["SMB"] < 0


def test_the_datas_own_series_serve_as_factors_everywhere(tmp_path):
    data, db = nextopen.synthetic(8, 120, events=False), tmp_path / "runs.db"
    frame = nextopen.replay(data, ["market", "dwp:p=-1"], cost_bps=0).returns.set_axis(["Mkt-RF", "SMB"], axis=1)
    frame = frame.assign(RF=0.0001).iloc[:-10]  # The factors end before the run does, and must not be carried on.
    values = {name: frame[name].to_numpy() for name in frame} | {"vix": np.full(len(frame), 15.0)}
    results = nextopen.replay(replace(data, series=SeriesTable(frame.index.to_numpy("M8[D]"), values)), "equal", db=db)
    expected = results.regress(frame)["equal"]
    assert results.regress()["equal"] == expected and expected.count == 109
    assert list(results.regress("SMB")["equal"].betas) == ["SMB"]
    printed = CliRunner().invoke(app, ["attribution", "equal", "--factors", "Mkt-RF+SMB", "--db", str(db)]).stdout
    assert expected.conclusion in printed and expected.conclusion in Page(results.report(tmp_path / "out.html")).text
    for name, cause in (("vix", "does not hold returns"), ("HML", "neither a file nor a series")):
        with pytest.raises(nextopen.DataError, match=cause):
            results.regress(name)
