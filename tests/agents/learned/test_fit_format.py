"""Fits that the first release stored, in a file, in the `fits` view and in a paper account's state."""

import json
import shutil

import numpy as np
import pytest
from conftest import ROOT

import nextopen
from nextopen import AgentError, Fit
from nextopen.agents import GP, DwpGrid

RELEASED = ROOT / "tests" / "fixtures" / "v1"


def assert_upgraded(text):
    stored, now = json.loads(text), Fit.from_json(text).model_dump(mode="json")
    assert (stored.pop("version"), now["version"]) == (1, 2)
    assert {name: now[name] for name in stored} == stored
    assert now["spans"] == [[stored["start"], stored["end"]]]
    assert (now["rebalance"], now["speed"], now["exposure"], now["half_life"]) == ("daily", 1, None, None)


def test_a_file_keeps_every_field_and_is_saved_again_in_format_2(tmp_path):
    assert_upgraded((RELEASED / "fit.json").read_text())
    fit = nextopen.load_fit(RELEASED / "fit.json")
    assert nextopen.load_fit(fit.save(tmp_path / "again.json")) == fit


def test_the_fits_view_keeps_every_field(tmp_path):
    texts = nextopen.sql("SELECT fit FROM fits", db=shutil.copy(RELEASED / "runs.db", tmp_path))["fit"]
    assert len(texts) == 2
    for text in texts:
        assert_upgraded(text)


def test_warnings_of_format_1_get_their_labels():
    stored = json.loads((RELEASED / "fit.json").read_text())
    warnings = ["p = -8 is at the edge of its range.", "The map put 99% in one asset. max_weight limits that."]
    assert Fit.from_json(json.dumps(stored | {"warnings": warnings})).labels == ["p-at-edge", "concentrated"]
    with pytest.raises(AgentError, match="damaged: warnings"):
        Fit.from_json(json.dumps(stored | {"warnings": 7}))


@pytest.mark.parametrize(
    ("learner", "stored", "expected"),
    [
        (DwpGrid, {"p": -1.0}, [0.8, 0.2]),
        (GP, {"p": None, "edges": [np.array([-1.0])], "log_map": np.log([1.0, 3.0])}, [0.25, 0.75]),
        (GP, {}, [0.5, 0.5]),  # It found no fit.
    ],
)
def test_a_paper_accounts_map_loads_from_either_format(learner, stored, expected):
    policy = {"features": ["cap"], "momentum_days": 252, "volatility_days": 63, "max_weight": None} | stored
    state = {"_policy": policy, "_days_to_wait": -3, "_period": 0, "_lacking": ()}
    for _ in range(2):
        (agent := learner()).load_state(state)
        assert agent._policy.weights(np.log([[0.2], [0.8]])) == pytest.approx(expected)
        state = agent.save_state()
        assert state["_policy"]["version"] == 2
