import csv
import re
import shutil
import subprocess
import sys

import empyrical
import numpy as np
import pandas as pd
import pytest
from markets import Script
from report_tools import HOSTILE, Idle, Once, Page, market_of
from typer.testing import CliRunner

import nextopen
from nextopen import NextopenError, paper
from nextopen.agents import GP, DwpBayes
from nextopen.agents.learned.fits import Fit
from nextopen.analysis.ranking import HeatMap
from nextopen.cli import app
from nextopen.reporting import page as pages
from nextopen.reporting.charts import Line, TimeChart, _extremes
from nextopen.reporting.sweeps import HeatMapCells

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning:nextopen", "error::UserWarning")


def test_the_page_shows_figures_worked_out_by_hand(tmp_path):
    prices = {"2020-11-27": 100, "2020-11-30": 100, "2020-12-31": 120, "2021-01-29": 90, "2021-11-27": 150}
    data = market_of(tmp_path / "data", {"A": prices, "B": dict.fromkeys(prices, 7)})
    nextopen.replay(data, {"mine": Once()}, cash=1001, benchmark="B", db=tmp_path / "runs.db")
    shutil.rmtree(data)  # the database is enough
    page = Page(nextopen.report("mine", tmp_path / "runs.db", tmp_path / "out.html"))

    # 1,001 buys 10 shares and pays a fee of 1, so equity is 1,001, 1,000, 1,200, 900 and 1,500.
    performance, drawdown, _, years, _, _, costs = page.rows_of("mine")
    assert performance[:3] == ["1,500.00", "49.85%", "49.9%"]
    assert performance[6:] == ["−25.0%", "1.99"]
    assert drawdown[:5] == ["−25.0%", "2020-12-31", "2021-01-29", "2021-11-27", "331"]
    assert years == ["19.9%", "25.0%"]
    assert costs[:3] == ["50.00%", "49.85%", "1"]
    assert page.rows_of("2020") == [[*[""] * 10, "−0.1%", "20.0%", "19.9%"]]
    assert page.rows_of("2021") == [["−25.0%", *[""] * 9, "66.7%", "", "25.0%"]]
    assert page.rows_of("A") == [
        ["499", "49.85%", ""],
        ["10.00", "150.00", "1,500", "100.00%"],
        ["long", "2020-11-30", "–", "499", "1"],
    ]
    assert page.rows_of("Benchmark: B")[0][1] == "0.00%"
    assert page.rows_of("cash") == [["1001"]]


def test_the_page_has_every_part_and_needs_nothing_else(ordinary):
    page = Page(ordinary)
    for words in (
        "synthetic data", "Wealth", "Drawdown", "Rolling Sharpe", "Yearly returns", "Monthly returns", "Turnover",
        "Wealth before costs", "Exposure", "Holdings", "Profit by symbol", "Notices", "Settings", "Costs take most",
        "The arms that it chose", "idiosyncratic", "Whom it followed",
    ):  # fmt: skip
        assert words in page.text
    addresses = [value for _, tag in page.tags for name, value in tag.items() if name.endswith(("src", "href"))]
    assert all(address.startswith(("#", "data:")) for address in addresses)


def test_memory_and_database_give_the_same_page(market, tmp_path):
    results = nextopen.replay(market, ["equal", "market"], end="2000-03-01")
    paths = results.report(tmp_path / "a.html"), results.save(tmp_path / "runs.db").report(tmp_path / "b.html")
    assert len({re.sub("<time.*</time>", "", path.read_text("utf-8")) for path in paths}) == 1


def test_the_statistics_frame_agrees_with_empyrical_on_the_exported_returns(stored):
    results = stored[0]
    returns, found = results.returns["meta"], results.statistics(risk_free=0.03).loc["meta"]
    assert isinstance(returns.index, pd.DatetimeIndex)
    benchmark = results.equity.query("run == 'meta'").set_index("date")["benchmark"].pct_change().iloc[1:]
    daily = 1.03 ** (1 / 252) - 1
    assert found["sharpe"] == pytest.approx(empyrical.sharpe_ratio(returns, daily))
    assert found["sortino"] == pytest.approx(empyrical.sortino_ratio(returns, daily))
    assert [found["alpha"], found["beta"]] == pytest.approx(empyrical.alpha_beta(returns, benchmark, daily))
    assert found["sharpe_difference"] == pytest.approx(found["sharpe"] - empyrical.sharpe_ratio(benchmark, daily))
    assert found["active_return"] == pytest.approx((returns - benchmark).mean() * 252)
    for name in ("sharpe", "sharpe_difference", "active_return"):
        assert found[f"{name}_low"] < found[name] < found[f"{name}_high"]


def test_names_stay_text(hostile):
    results, path = hostile
    for page, least, scripts in ((Page(path), 14, 3), (Page(results._repr_html_()), 3, 0)):
        assert page.text.count(HOSTILE) >= least
        assert "<b>data" in page.text
        assert page.count("script") == scripts
        assert not any("onerror" in attributes for _, attributes in page.tags)
    assert not {"<", ">", "$"} & set("".join(trace.name for trace in results.plot().data))


def test_names_stay_text_in_a_spreadsheet(hostile):
    query = ["sql", "select run, symbol from fills", "--format", "csv", "--db", str(hostile[1].with_name("runs.db"))]
    assert list(csv.reader(CliRunner().invoke(app, query).stdout.splitlines()))[1] == ["'" + HOSTILE] * 2


def test_chosen_runs_are_compared_over_shared_days_and_others_are_kept_apart(market, tmp_path):
    db, out = tmp_path / "runs.db", tmp_path / "out.html"
    nextopen.replay(market, "equal", name="early", end="2000-06-30", db=db)
    nextopen.replay(market, "equal", name="late", start="2000-05-01", end="2000-09-29", db=db)
    nextopen.replay(market, "equal", name="apart", start="2001-07-02", db=db)
    chosen = Page(nextopen.report(["early", "late", "apart"], db, out))
    assert "2 runs, 2000-05-01 to 2000-06-30" in chosen.text
    assert "apart, 2001-07-02" in chosen.text
    assert chosen.count("h1") == 2
    assert Page(nextopen.report(db=db, out=out)).count("h1") == 3
    frame = nextopen.load(["early", "late"], db).statistics()
    assert frame["volatility"]["early"] == pytest.approx(frame["volatility"]["late"], rel=0.01)


@pytest.mark.parametrize(
    ("agent", "options", "words"),
    [
        (Idle(), {"end": "2000-04-03"}, "nothing but cash"),
        ("equal", {"end": "2000-01-03"}, "2000-01-03 to 2000-01-03"),
        ("equal", {"end": "2000-01-04"}, "under a year"),
        ("equal", {"end": "2000-01-20", "keep": "equity"}, "kept only its equity"),
        ("ucb1", {"end": "2000-02-01"}, "Never had the history"),
        (Once(weight=-60), {"net_limit": 99}, "Insolvent"),
    ],
)
def test_runs_with_little_to_show_still_make_a_page(market, tmp_path, agent, options, words):
    page = Page(nextopen.replay(market, agent, **options).report(tmp_path / "out.html"))
    assert words in page.text
    assert not {"nan", "inf", "nan%", "inf%", "None"} & {cell for row in page.rows for cell in row}


def test_a_sweep_is_drawn_as_a_heat_map_and_not_point_by_point(market, tmp_path):
    db, grid = tmp_path / "runs.db", {"weight": [0.5, 1.0, -0.5], "note": [HOSTILE, "plain"]}
    sweep = nextopen.sweep(market, Once(), grid, name=HOSTILE, end="2000-12-29", db=db, jobs=1)
    page = Page(nextopen.report(db=db, out=tmp_path / "out.html"))
    sharpe = nextopen.replay(market, [Once(weight=w) for w in (-0.5, 0.5, 1)], end="2000-12-29").summary["sharpe"]
    assert page.rows_of("note") == [["-0.5", "0.5", "1"]]
    assert page.rows_of(HOSTILE) == page.rows_of("plain") == [[f"{s:.2f}".replace("-", "−") for s in sharpe]]
    assert sweep.verdict.conclusion in page.text
    assert "Walk-forward" in page.text
    assert page.count("details") == 0
    assert Page(nextopen.report(sweep, out=tmp_path / "out.html")).rows == page.rows
    for point in sweep.points:
        [row] = page.rows_of(point["run"])
        assert row[2:5] == [f"{point['deflated_sharpe']:.3f}", f"{point['deflated_alpha']:.3f}", "no"]


def test_a_long_axis_shares_cells():
    sharpe = np.arange(240.0)[None]
    sharpe[0, [0, 2, 3]] = np.nan
    cells = HeatMapCells.of(HeatMap("p", None, list(range(240)), [None], sharpe, []))
    np.testing.assert_array_equal(cells.sharpe[0][:3], [1, np.nan, 4.5])
    assert (cells.columns[:3], cells.low, cells.high) == (["0", "2", "4"], 1, 238.5)


def test_learned_agents_show_their_latest_fit_with_feature_names_as_text(tmp_path):
    data = nextopen.synthetic(10, 130)
    known = data.characteristics
    known.values[name := "<b>$x^$"] = known.values.pop("roa")
    quick = {"min_history": 60, "burn_in": 0, "chains": 4}
    agents = [DwpBayes(refit=40, draws=100, **quick), GP(features=("cap", name), cells=3, draws=10, **quick)]
    results = nextopen.replay(data, agents)
    page = Page(results.report(tmp_path / "out.html"))
    assert "Posterior of p" in page.text
    assert f"Learned map of cap and {name}" in page.text
    assert f"{name}, in cells" in page.text  # an axis's label
    assert "The latest of 2" in page.text
    assert str(Fit.from_json(results.fits["fit"][1])) in page.text


def test_a_paper_account_is_reported_with_its_late_decisions(tmp_path):
    db, folder = tmp_path / "runs.db", nextopen.write_dataset(nextopen.synthetic(6, 30), tmp_path / "data")
    for command in (["start", "mine", str(folder), "--agent", "equal", "--start", "2000-01-10"], ["run"]):
        assert CliRunner().invoke(app, ["paper", *command, "--db", str(db)]).exit_code == 0
    page = Page(nextopen.report(db=db, out=tmp_path / "out.html"))
    assert "mine, 2000-01-10 to 2000-02-11" in page.text
    assert "25 of its decisions were made late" in page.text


def test_a_ruined_run_does_not_flatten_the_others_but_is_shown_whole_when_alone():
    dates = np.arange("2020-01-01", "2020-01-04", dtype="datetime64[D]")
    steady, ruined = np.array([1, 0.9, 2]), Line("ruined", dates, np.array([1, 0.1, 1e-4]), 1)

    def limits(*lines):
        return TimeChart("Wealth", "", lines, "times", log=True, level=1).limits()

    assert limits(Line("steady", dates, steady, 0), ruined) == pytest.approx((0.6, 2.1))
    assert limits(Line("benchmark", dates, steady, None), ruined) is None


def test_losses_on_a_heat_map_have_another_colour_than_gains():
    cells = HeatMapCells.of(HeatMap("p", None, [0, 1, 2, 3], [None], np.array([[-2, -0.1, 0.1, 0.2]]), []))
    colours = [cells.shade(value).rpartition(",")[0] for value in cells.sharpe[0]]
    assert colours[0] == colours[1] != colours[2] == colours[3]


def test_runs_are_sorted_and_an_insolvent_one_is_never_the_best(tmp_path):
    dates = pd.bdate_range("2020-01-01", periods=40).strftime("%Y-%m-%d")
    prices = np.append(100 * np.cumprod(1.2 + 0.05 * (-1) ** np.arange(39)), 1)  # It soars, and then collapses.
    calm = 100 * np.cumprod(1.001 + 0.01 * (-1) ** np.arange(40))
    data = market_of(
        tmp_path / "data", {"A": dict(zip(dates, prices, strict=True)), "B": dict(zip(dates, calm, strict=True))}
    )
    plans = {"bad": {0: {"B": -1}}, "reckless": {day: {"A": 1.5} for day in range(40)}, "good": {0: {"B": 1}}}
    results = nextopen.replay(data, {name: Script(plan=plan) for name, plan in plans.items()})
    assert results.summary["sharpe"].idxmax() == "reckless"
    page = Page(results.report(tmp_path / "out.html"))
    assert [row[0] for row in page.rows[1:4]] == ["good", "bad", "recklessinsolvent"]
    assert page.rows[3][4] == "–"
    assert f"good has the best Sharpe ratio, {results.summary['sharpe']['good']:.2f}. Not significant" in page.text


def test_a_run_that_failed_early_is_last_however_well_it_began(market, tmp_path):
    def brief(day):
        return {} if day.history < 3 else {day.symbols[0]: 0.1} if day.history < 30 else 1 / 0

    with pytest.warns(RuntimeWarning):
        results = nextopen.replay(market, {"brief": brief, "cash": lambda day: None})
    assert [row[0] for row in Page(results.report(tmp_path / "out.html")).rows[1:3]] == ["cash", "brieffailed"]


def test_what_differs_is_stated_and_benchmarks_are_told_apart(market, tmp_path):
    db = tmp_path / "runs.db"
    nextopen.replay(market, "equal", name="one", db=db)
    nextopen.replay(nextopen.synthetic(15, 420, seed=1), "equal", name="two", cost_bps=25, keep="equity", db=db)
    page = Page(nextopen.report(["one", "two"], db, tmp_path / "out.html"))
    assert "the runs differ in data, cost_bps" in page.text and ["Run", "data", "cost_bps"] in page.rows
    assert [f"synthetic ({market.fingerprint[:8]})", "10"] in page.rows_of("one")
    assert all(page.rows_of(f"Benchmark: equal weights, no costs, for {name}") for name in ("one", "two"))


def test_start_and_end_narrow_the_figures(stored, tmp_path):
    wealth = stored[0].wealth["equal"]["2000-06-01":"2000-09-29"]
    page = Page(nextopen.report("equal", stored[1], tmp_path / "out.html", start="2000-06-01", end="2000-10-01"))
    assert "equal, 2000-06-01 to 2000-09-29" in page.text
    expected = [f"{wealth.iloc[-1]:,.2f}", f"{wealth.iloc[-1] / wealth.iloc[0] - 1:.2%}".replace("-", "−")]
    assert page.rows_of("equal")[0][:2] == expected
    figure = stored[0].plot(start="2000-06-01", end="2000-10-01")
    np.testing.assert_array_equal(next(one for one in figure.data if one.name == "equal").customdata, wealth)
    with pytest.raises(NextopenError, match="no day from 2030-01-01 to the end: these runs go from 2000-04-03"):
        stored[0].plot(start="2030-01-01")


def test_every_chart_can_be_plotted(stored):
    for name in ("drawdown", "rolling_sharpe", "before_costs", "turnover", "exposure", "largest_holding"):
        assert {"equal", "bandit", "meta"} <= {trace.name for trace in stored[0].plot(name).data}
    with pytest.raises(NextopenError, match="there are wealth, drawdown"):
        stored[0].plot("luck")


def test_a_page_that_would_be_too_large_shows_less(stored, ordinary, tmp_path, monkeypatch):
    monkeypatch.setattr(pages, "MAX_BYTES", ordinary.stat().st_size - 1000)
    smaller = nextopen.report(db=stored[1], out=tmp_path / "out.html")
    assert smaller.stat().st_size < pages.MAX_BYTES
    assert len(Page(smaller).rows) < len(Page(ordinary).rows) and "nextopen browse has them all" in Page(smaller).text


def test_live_accounts_come_first_with_their_troubles_orders_and_fills(live, tmp_path):
    db, today = live
    page = Page(nextopen.report(db=db, out=tmp_path / "out.html"))
    top = page.text[: page.text.index("Orders for the next open")]
    assert f"as of {today}" in top and "16 days ago" in top and "ZeroDivisionError" in top
    assert "Older runs and sweeps that are left out: 1." in page.text
    status = paper.status("healthy", db).loc["healthy"]
    assert page.rows_of("healthy")[0][1:3] == [str(today - 2), f"{status['equity']:,.2f}"]
    assert page.rows_of("stuck")[0][:2] == ["needs attention", str(today - 16)]
    order, fill = paper.orders("healthy", db).iloc[0], nextopen.load("healthy", db).fills.iloc[-1]
    assert f"{order['value']:,.2f}".replace("-", "−") in [row[-1] for row in page.rows_of(order["symbol"])]
    assert f"{fill['price']:,.2f}" in [row[1] for row in page.rows_of(fill["symbol"])]
    assert "Return a year" not in page.text


def test_a_stuck_account_does_not_cut_a_healthy_one_short(live, tmp_path):
    db, today = live
    results = nextopen.load(["stuck", "healthy"], db)
    assert results.summary["end"].to_dict() == {"stuck": str(today - 16), "healthy": str(today - 2)}
    [remark] = [remark for remark in results.remarks if str(today - 16) in remark]
    assert remark.startswith("stuck: ") and remark in Page(results.report(tmp_path / "out.html")).text


def test_a_shortened_line_keeps_its_ends_and_extremes():
    values = np.random.default_rng(0).normal(size=5001).cumsum()
    kept = _extremes(values, 100)
    assert len(kept) <= 202
    assert {0, 5000, values.argmin(), values.argmax()} <= set(kept)


def test_mistakes_are_refused_and_destroy_nothing(stored, tmp_path):
    db, out = stored[1], tmp_path / "out.html"
    (notes := tmp_path / "notes.html").write_text("mine")
    for arguments, cause in [
        ({"out": db}, "not a Nextopen report"),
        ({"out": notes}, "not a Nextopen report"),
        ({"out": tmp_path}, "not a Nextopen report"),
        ({"runs": "equal", "out": notes / "below.html"}, "cannot be written"),
        ({"runs": "absent"}, "no run 'absent'"),
        ({"runs": []}, "no runs"),
        ({"db": tmp_path / "absent.db"}, "no database"),
        ({"risk_free": 4}, "0.04 for 4%"),
    ]:
        with pytest.raises(NextopenError, match=cause):
            nextopen.report(**{"db": db, "out": out} | arguments)
    assert list(tmp_path.iterdir()) == [notes]
    assert notes.read_text() == "mine"
    assert len(nextopen.load(db=db).names) == 3


def test_the_command_writes_the_page_without_pandas(stored, tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "nextopen", "report", "equal", "--db", stored[1]]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert done.stdout == "Wrote report.html\n"
    assert "pandas" not in done.stderr
    assert "bandit" not in Page(tmp_path / "report.html").text
