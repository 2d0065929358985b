import datetime
import json
import subprocess
import sys
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from typer.testing import CliRunner

from nextopen.checking import check_data
from nextopen.cli import app
from nextopen.feeds import read_dataset, write_dataset
from nextopen.feeds.quality import audit, caveats, looks_like_split
from nextopen.market.dataset import About, ActionTable, BarTable, CharacteristicTable, Dataset, MemberTable, Text
from nextopen.market.market import Market
from nextopen.market.synthetic import synthetic


class Panel:
    """A clean little market in which to plant faults: a row for each weekday and a column for each symbol."""

    def __init__(self, days=300, symbols="ABCD", seed=0):
        rng, shape = np.random.default_rng(seed), (days, len(symbols))
        self.dates, self.symbols = np.busday_offset("2020-01-06", np.arange(days)), list(symbols)
        self.close = 50 * np.cumprod(1 + rng.normal(0, 0.01, shape), axis=0)
        self.open = self.close * (1 + rng.normal(0, 0.005, shape))
        self.volume = np.full(shape, 1e6)
        self.actions, self.members, self.facts = [], [], []

    def scale(self, where, factor):
        self.open[where] *= factor
        self.close[where] *= factor

    def act(self, day, symbol, kind, **terms):
        self.actions.append({"date": self.dates[day], "symbol": symbol, "kind": kind, **terms})

    def dataset(self):
        day, column = np.nonzero(~np.isnan(self.close))
        prices = (self.open[day, column], self.close[day, column])
        bars = BarTable(self.dates[day], Text(column, self.symbols), *prices, volume=self.volume[day, column])
        members = facts = None
        if self.members:
            symbols, starts, ends = zip(*self.members, strict=True)
            members = MemberTable(Text.of(symbols), np.array(starts, "M8[D]"), np.array(ends, "M8[D]"))
        if self.facts:
            days, symbols, shares = zip(*self.facts, strict=True)
            facts = CharacteristicTable(self.dates[list(days)], Text.of(symbols), {"shares": np.array(shares, float)})
        return Dataset(bars, ActionTable.of(self.actions), members, facts, About(calendar="24/5"))

    def findings(self):
        return {finding.kind: finding for finding in check_data(self.dataset())}

    def warnings(self):
        """Each kind of warning, with the day and the symbol of its cases."""
        days = {date: day for day, date in enumerate(self.dates.tolist())}
        return {
            kind: [(days.get(case.date), case.symbol) for case in finding.cases]
            for kind, finding in self.findings().items()
            if finding.severity == "warning"
        }

    def caveats(self, first=0, last=None, used=()):
        last = len(self.dates) - 1 if last is None else last
        return [finding.kind for finding in caveats(Market(self.dataset()), first, last, set(used))]


@pytest.mark.parametrize(
    ("move", "split"),
    [(0.5, 2), (0.51, 2), (0.1425, 7), (0.667, Fraction(3, 2)), (10.3, Fraction(1, 10)), (0.05, 20)]
    + [(move, None) for move in (1, 0.8, 0.58, 0.72, 1.5, 0.29, 0, -1, np.nan, np.inf)],
)
def test_looks_like_split(move, split):
    assert looks_like_split(move) == split


def test_clean_data_has_no_warning():
    assert Panel().warnings() == {}
    for seed in range(3):
        assert [finding for finding in audit(Market(synthetic(60, 800, seed))) if finding.severity == "warning"] == []


@pytest.mark.parametrize("ratio", ["2", "3/2", "7", "1/10"])
def test_a_split_must_be_in_both_the_prices_and_the_actions(ratio):
    panel = Panel()
    panel.scale(np.s_[100:, 1], 1 / float(Fraction(ratio)))
    assert panel.warnings() == {"unrecorded_split": [(100, "B")]}
    panel.act(100, "B", "split", ratio=ratio)
    assert panel.warnings() == {}
    panel.act(200, "C", "split", ratio=ratio)
    assert panel.warnings() == {"split_not_in_prices": [(200, "C")]}


def test_a_small_split_of_prices_that_were_adjusted_already():
    panel = Panel()
    panel.act(200, "C", "split", ratio="5/4")
    assert panel.warnings() == {"split_not_in_prices": [(200, "C")]}


def test_a_crash_is_not_a_split():
    panel = Panel()
    panel.scale(np.s_[100:, 0], 0.5)
    panel.volume[100, 0] *= 25  # overnight, on news
    panel.close[150:, 1] *= 0.5
    panel.open[151:, 1] *= 0.5  # during the day
    assert panel.warnings() == {}


def test_bad_prints():
    panel = Panel()
    panel.scale(np.s_[50, 0], 100)
    panel.open[70, 2] /= 2
    assert panel.warnings() == {"price_spike": [(50, "A")], "wild_open": [(70, "C")]}


def test_stale_missing_and_ended_prices():
    panel = Panel()
    panel.close[41:48, 0] = panel.open[41:48, 0] = panel.close[40, 0]
    panel.close[100:125, 1] = np.nan
    panel.close[200:, 2] = np.nan
    expected = {"stale_prices": [(41, "A")], "missing_prices": [(100, "B")], "ends_without_action": [(199, "C")]}
    assert panel.warnings() == expected
    assert "7 days" in panel.findings()["stale_prices"].cases[0].detail
    assert panel.findings()["missing_prices"].count == 25
    panel.act(200, "C", "delist")
    assert "ends_without_action" not in panel.warnings()
    assert panel.findings()["delisting_without_terms"].severity == "note"


def test_a_short_halt_is_only_a_note():
    panel = Panel()
    panel.close[100:103, 1] = panel.open[20, 0] = np.nan
    assert panel.warnings() == {}
    assert [panel.findings()[kind].count for kind in ("missing_prices", "missing_opens")] == [3, 1]


def test_days_that_the_feed_lost():
    panel = Panel()
    panel.close[30, 1:] = panel.close[100:115] = np.nan
    found = panel.warnings()
    assert (found["empty_days"], found["date_gaps"]) == ([(30, "")], [(115, "")])
    assert panel.findings()["off_calendar"].count == 15


def test_members_without_prices():
    panel = Panel()
    panel.members = [(symbol, "2020-01-06", None) for symbol in "ABCD"]
    assert panel.warnings() == {}
    panel.members += [("GONE", "2020-01-06", "2021-01-01"), ("LONG_AGO", "1999-01-01", "2005-01-01")]
    found = panel.findings()
    assert [case.symbol for case in found["members_without_data"].cases] == ["GONE"]
    assert [case.detail[:6] for case in found["member_coverage"].cases] == ["4 of 5", "4 of 4"]
    assert "80%" in found["member_coverage"].phrase
    assert (panel.caveats(), panel.caveats(first=270)) == (["member_coverage"], [])


def test_survivorship_is_suspected_when_nothing_ever_ends():
    panel = Panel(1300, [f"S{number}" for number in range(30)])
    assert "0 of 30 assets ever end" in panel.findings()["survivorship"].phrase
    assert panel.caveats() == ["survivorship"]
    for column, amount in enumerate((0, 1, 70, 70, 70)):
        panel.close[200 * (column + 1) :, column] = np.nan
        panel.act(200 * (column + 1), f"S{column}", "delist", amount=amount)
    assert panel.findings()["survivorship"].phrase == "5 of 30 assets ever end, 2 in failure"
    assert panel.caveats() == []


def test_share_counts():
    panel = Panel(800)
    counts = {(day, symbol): 1e8 for day in range(0, 800, 60) for symbol in "ABCD"}
    counts |= {(day, "A"): 1e5 for day in range(300, 800, 60)}  # in thousands from here on
    counts |= {(day, "B"): 4e8 for day in range(120, 800, 60)}  # after a split, as it should be
    panel.scale(np.s_[100:, 1], 1 / 4)
    panel.act(100, "B", "split", ratio="4")
    panel.facts = [(day, symbol, n) for (day, symbol), n in counts.items() if symbol != "C" or not 60 < day < 540]
    assert panel.warnings() == {"share_count_jump": [(300, "A")], "share_count_gap": [(60, "C")]}
    assert (panel.caveats(), panel.caveats(used={"cap"})) == ([], ["share_count_jump", "share_count_gap"])
    assert panel.caveats(first=600, used={"cap"}) == panel.caveats(last=250, used={"cap"}) == []


def test_characteristics_missing_by_year():
    panel = Panel(500)
    panel.facts = [(day, symbol, 1e8) for day in (0, 259) for symbol in "ABCD" if day or symbol != "D"]
    assert str(panel.dates[259]) == "2021-01-01"
    (case,) = panel.findings()["missing_characteristics"].cases
    assert (case.date.year, case.detail) == (2020, "missing for 25%")
    assert panel.caveats(used={"shares", "unknown"}) == ["missing_characteristics"]
    assert panel.caveats(first=259, used={"shares"}) == []


def test_caveats_keep_to_the_days_and_the_universe_of_a_replay():
    panel = Panel()
    panel.scale(np.s_[100:, 1], 0.5)
    assert panel.caveats(99, 100) == ["unrecorded_split"]
    assert panel.caveats(100, 200) == panel.caveats(0, 99) == []
    panel.members = [("A", "2020-01-06", None), ("B", "2020-01-06", panel.dates[100])]
    assert panel.caveats() == ["unrecorded_split"]  # it is sold at that very open
    panel.members[1] = ("B", "2020-01-06", panel.dates[99])
    assert panel.caveats() == []


def test_any_span_of_any_market_can_be_checked():
    rng = np.random.default_rng(0)
    for days in (1, 2, 3, 6, 70, 200):
        market = Market(synthetic(8, days, seed=days))
        assert all(finding.severity == "note" for finding in audit(market))
        for first, last in np.sort(rng.integers(days, size=(10, 2))).tolist():
            assert all(finding.count > 0 for finding in caveats(market, first, last, {"cap", "roa"}))


def test_caveats_need_no_pandas():
    code = (
        "import sys; from nextopen.feeds.quality import caveats; from nextopen.market.market import Market;"
        "from nextopen.market.synthetic import synthetic; caveats(Market(synthetic(20, 300)), 0, 299, {'cap'});"
        "sys.exit('pandas' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_the_command(tmp_path):
    panel = Panel()
    panel.symbols[1] = "=B"
    panel.scale(np.s_[100:, 1], 0.5)
    command = ["data", "check", str(write_dataset(panel.dataset(), tmp_path / "data"))]
    shown = CliRunner().invoke(app, command)
    assert shown.exit_code == 0
    assert "2020-05-25  =B" in shown.stdout and "like a 2-for-1 split" in shown.stdout and "1 warning" in shown.stdout
    assert CliRunner().invoke(app, [*command, "--strict"]).exit_code == 1
    first = json.loads(CliRunner().invoke(app, [*command, "--format", "json"]).stdout)[0]
    assert (first["kind"], first["date"], first["symbol"]) == ("unrecorded_split", "2020-05-25", "=B")
    assert ",'=B," in CliRunner().invoke(app, [*command, "--format", "csv"]).stdout


def test_real_splits_are_found_and_real_crashes_are_not(real_data):
    dataset = read_dataset(real_data / "sp500")
    found = {finding.kind: finding for finding in audit(Market(dataset))}
    assert "unrecorded_split" not in found and "stale_prices" not in found
    assert found["survivorship"].severity == "warning"

    actions = dataset.actions
    rows = np.flatnonzero(np.array(actions.kind.tolist()) == "split")
    splits = {(actions.date[row].item(), actions.symbol[row]) for row in rows}
    forgotten = Market(replace(dataset, actions=None))
    cases = next(finding.cases for finding in audit(forgotten) if finding.kind == "unrecorded_split")
    assert (datetime.date(2014, 6, 9), "AAPL") in splits & {case[:2] for case in cases}
    assert len(splits & {case[:2] for case in cases}) > 0.95 * len(splits)
