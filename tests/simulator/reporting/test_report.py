import csv
import os
import re
import shutil
import subprocess
import sys
from html.parser import HTMLParser

import empyrical
import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import nextopen
from nextopen import Agent, NextopenError
from nextopen.agents import GP, DwpBayes
from nextopen.agents.learned.fits import Fit
from nextopen.analysis.ranking import HeatMap
from nextopen.cli import app
from nextopen.reporting.charts import Line, _extremes, house_style, wealth_chart
from nextopen.reporting.sweeps import HeatMapCells

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning:nextopen", "error::UserWarning")

HOSTILE = "=<script>window.hit=1</script>\"'><img src=x onerror=window.hit=1>&amp;$\\frac$"


class Page(HTMLParser):
    """A report's elements, its text and the cells of its tables' rows."""

    def __init__(self, html):
        super().__init__()
        self.tags, self.text, self.rows, self._in_cell = [], "", [], False
        self.feed(html if isinstance(html, str) else html.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))
        if tag == "tr":
            self.rows.append([])
        if tag in ("td", "th"):
            self.rows[-1].append("")
            self._in_cell = True

    def handle_endtag(self, tag):
        self._in_cell &= tag not in ("td", "th")

    def handle_data(self, data):
        self.text += data
        if self._in_cell:
            self.rows[-1][-1] += data.strip()

    def count(self, tag):
        return sum(name == tag for name, _ in self.tags)

    def rows_of(self, first):
        return [row[1:] for row in self.rows if row[0] == first]


def market_of(folder, prices):
    """A dataset from {symbol: {date: price}}, which opens and closes at that price."""
    folder.mkdir()
    with (folder / "bars.csv").open("w", newline="") as file:
        rows = [(date, symbol, price, price) for symbol, days in prices.items() for date, price in days.items()]
        csv.writer(file).writerows([("date", "symbol", "open", "close"), *rows])
    return folder


class Once(Agent):
    weight: float = 1.0
    note: str = ""

    def on_close(self, day):
        if not day.weights.any():
            day.log("followed", self.note)
            return {day.symbols[0]: self.weight}
        day.log("followed", "other")
        day.log("systematic_arm", self.note)


class Broken(Agent):
    def on_close(self, day):
        raise ValueError(HOSTILE)


class Idle(Agent):
    def on_close(self, day):
        return None


@pytest.fixture(scope="module")
def market():
    return nextopen.load_market(nextopen.synthetic(15, 420))


@pytest.fixture(scope="module")
def stored(market, tmp_path_factory):
    db = tmp_path_factory.mktemp("report") / "runs.db"
    agents = {"equal": "equal", "bandit": "ucb1:window=40", "meta": "thompson:agents=equal+market"}
    return nextopen.replay(market, agents, start="2000-04-03", db=db), db


@pytest.fixture(scope="module")
def ordinary(stored):
    return nextopen.report(db=stored[1], out=stored[1].with_name("report.html"))


@pytest.fixture(scope="module")
def hostile(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hostile")
    dates = pd.bdate_range("2020-01-01", periods=30).strftime("%Y-%m-%d")
    gap = {date: 10 + k % 3 for k, date in enumerate(dates) if k != 5}
    data = market_of(folder / "<b>data", {HOSTILE: gap, "Z": dict.fromkeys(dates, 5)})
    with pytest.warns(RuntimeWarning, match="failed"):
        agents = {HOSTILE: Once(note=HOSTILE), "broken": Broken()}
        results = nextopen.replay(data, agents, db=folder / "runs.db", benchmark=HOSTILE)
    return results, results.report(folder / "report.html")


def test_the_page_shows_figures_worked_out_by_hand(tmp_path):
    prices = {"2020-11-27": 100, "2020-11-30": 100, "2020-12-31": 120, "2021-01-29": 90, "2021-11-27": 150}
    data = market_of(tmp_path / "data", {"A": prices, "B": dict.fromkeys(prices, 7)})
    nextopen.replay(data, {"mine": Once()}, cash=1001, benchmark="B", db=tmp_path / "runs.db")
    shutil.rmtree(data)  # the database is enough
    page = Page(nextopen.report("mine", tmp_path / "runs.db", tmp_path / "out.html"))

    # 1,001 buys 10 shares and pays a fee of 1, so equity is 1,001, 1,000, 1,200, 900 and 1,500.
    performance, years, _, _, costs = page.rows_of("mine")
    assert performance[:3] == ["1,500.00", "49.85%", "49.9%"]
    assert performance[6:] == ["−25.0%", "1.99"]
    assert years == ["19.9%", "25.0%"]
    assert costs[:3] == ["50.00%", "49.85%", "1"]
    assert page.rows_of("2020") == [[*[""] * 10, "−0.1%", "20.0%", "19.9%"]]
    assert page.rows_of("2021") == [["−25.0%", *[""] * 9, "66.7%", "", "25.0%"]]
    assert page.rows_of("A") == [["1,500", "100.00%", ""], ["499", ""]]
    assert page.rows_of("Benchmark: B")[0][1] == "0.00%"
    assert page.rows_of("cash") == [["1001"]]


def test_the_page_has_every_part_and_needs_nothing_else(ordinary):
    page = Page(ordinary)
    for words in (
        "synthetic data", "Wealth", "Drawdown", "Rolling Sharpe", "Yearly returns", "Monthly returns", "Turnover",
        "Wealth before costs", "Exposure", "Top holdings", "contributors", "Notices", "Settings", "Costs take most",
        "The arms that it chose", "idiosyncratic", "Whom it followed",
    ):  # fmt: skip
        assert words in page.text
    addresses = [value for _, tag in page.tags for name, value in tag.items() if name.endswith(("src", "href"))]
    assert all(address.startswith(("#", "data:")) for address in addresses)
    assert page.count("script") == 0


def test_memory_and_database_give_the_same_page(market, tmp_path):
    results = nextopen.replay(market, ["equal", "market"], end="2000-03-01")
    assert (
        results.report(tmp_path / "a.html").read_text()
        == results.save(tmp_path / "runs.db").report(tmp_path / "b.html").read_text()
    )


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
    for page, least in ((Page(path), 14), (Page(results._repr_html_()), 3)):
        assert page.text.count(HOSTILE) >= least
        assert "<b>data" in page.text
        assert page.count("script") == 0
        assert not any("onerror" in attributes for _, attributes in page.tags)
    assert len(Page(path).rows_of(HOSTILE)) == 7  # as a run in five tables, a holding and a contributor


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
    db, grid = tmp_path / "runs.db", {"weight": [-0.5, 0.5, 1.0], "note": [HOSTILE, "plain"]}
    sweep = nextopen.sweep(market, Once(), grid, name=HOSTILE, end="2000-12-29", db=db, jobs=1)
    page = Page(nextopen.report(db=db, out=tmp_path / "out.html"))
    sharpe = nextopen.replay(market, [Once(weight=w) for w in grid["weight"]], end="2000-12-29").summary["sharpe"]
    assert page.rows_of("note") == [["-0.5", "0.5", "1"]]
    assert page.rows_of(HOSTILE) == page.rows_of("plain") == [[f"{s:.2f}".replace("-", "−") for s in sharpe]]
    assert sweep.verdict.conclusion in page.text
    assert "Walk-forward" in page.text
    assert page.count("script") == page.count("details") == 0
    assert Page(nextopen.report(sweep, out=tmp_path / "out.html")).text == page.text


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
    assert "paper, active" in page.text
    assert "25 of its decisions were made late" in page.text


def test_a_ruined_run_does_not_flatten_the_others_but_is_shown_whole_when_alone():
    dates = np.arange("2020-01-01", "2020-01-04", dtype="datetime64[D]")
    steady, ruined = Line(dates, np.array([1, 0.9, 2]), 0), Line(dates, np.array([1, 0.1, 1e-4]), 1)

    def lowest_label(*lines):
        with house_style():
            return min(map(float, re.findall(r">([\d.]+)×<", wealth_chart(lines))))

    assert 0.5 < lowest_label(steady, ruined) < 1
    assert lowest_label(ruined, Line(dates, steady.values, None)) == 1e-4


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


@pytest.fixture(scope="module")
def browser():
    webdriver = pytest.importorskip("selenium.webdriver")
    chromium, driver = shutil.which("chromium") or shutil.which("chromium-browser"), shutil.which("chromedriver")
    if not (chromium and driver):
        pytest.skip("needs chromium and chromedriver on PATH")
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    quiet = ("gpu", "quic", "background-networking", "component-update", "sync")
    for flag in ("--headless", "--no-first-run", *(f"--disable-{name}" for name in quiet)):
        options.add_argument(flag)
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as browser:
        yield browser


def visit(browser, path, width):
    screen = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
    browser.get(path.as_uri())
    browser.execute_script("document.querySelectorAll('details').forEach(part => part.open = true)")


@pytest.mark.parametrize("width", [1280, 800, 360])
def test_a_browser_fits_the_page_to_the_screen_with_legible_charts(browser, ordinary, hostile, width):
    for path in (ordinary, hostile[1]):
        visit(browser, path, width)
        assert browser.execute_script("return document.documentElement.scrollWidth") <= width
        heights = browser.execute_script(
            "return [...document.querySelectorAll('svg text')].map(text => text.getBoundingClientRect().height)"
        )
        assert sum(height > 0 for height in heights) > 40
        assert min(height for height in heights if height) >= 10
        assert browser.execute_script("return [window.hit, performance.getEntriesByType('resource')]") == [None, []]
        assert browser.get_log("browser") == []


def test_a_click_on_a_name_hides_that_run_in_a_browser(browser, ordinary):
    def shown(run):
        return sum(line.is_displayed() for line in browser.find_elements("css selector", f".line.{run}"))

    visit(browser, ordinary, 1280)
    assert shown("run-1") >= 7
    browser.find_element("css selector", ".legend .run-1").click()
    assert shown("run-1") == 0
    assert shown("run-0") >= 5
