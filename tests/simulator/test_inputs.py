"""What the public functions make of their shared arguments."""

import json
import typing

import pytest
from markets import market

import nextopen
from nextopen.arguments import SettingsKeywords

DATA = market({"A": [10, 11, 12, 11, 13, 12, 14], "OUT": [5, 6, 5, 7, 6, 8, 7]}, members=[("A", 0, None)])


def traded(results):
    return set(results.fills["symbol"])


def test_the_typed_keywords_are_the_settings():
    written = {name: hint.__forward_arg__ for name, hint in SettingsKeywords.__annotations__.items()}
    take_more = ("also", "deposits", "holdings")  # These also take text, such as "SPY+TLT", or a table.
    assert written.keys() == nextopen.Settings.model_fields.keys()
    for name, field in nextopen.Settings.model_fields.items():
        assert name in take_more or eval(written[name], vars(typing)) == field.annotation


def test_a_loaded_market_keeps_its_settings_unless_they_are_overridden():
    loaded = nextopen.load_market(DATA, universe="all")
    results = nextopen.replay(loaded, "equal", stale_days=5)
    assert traded(results) == {"A", "OUT"}
    assert json.loads(results.runs["settings"][0])["universe"] == "all"
    assert traded(nextopen.replay(loaded, "equal", universe="members")) == {"A"}
    assert nextopen.load_market(loaded) is loaded


def test_a_sweep_inherits_a_loaded_markets_settings_and_may_sweep_them():
    loaded = nextopen.load_market(DATA, universe="all")
    assert traded(nextopen.sweep(loaded, "equal", seeds=1, jobs=1).results()) == {"A", "OUT"}
    swept = nextopen.sweep(loaded, "equal", {"universe": ["members", "all"]}, jobs=1).results()
    assert swept.fills.groupby("run")["symbol"].nunique().to_dict() == {
        "equal/universe=members": 1,
        "equal/universe=all": 2,
    }
    with pytest.raises(nextopen.NextopenError, match="both set and swept"):
        nextopen.sweep(loaded, "equal", {"universe": ["members"]}, universe="all")


def test_a_replays_market_serves_another_replay_under_other_settings():
    first = nextopen.Replay(DATA, "equal")
    assert traded(first.run()) == {"A"}
    assert traded(nextopen.replay(first.market, "equal", universe="all")) == {"A", "OUT"}
