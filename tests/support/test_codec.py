"""An agent's state comes back exactly, or is refused by name."""

import datetime
import random
from collections import Counter, OrderedDict, defaultdict, deque, namedtuple
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from zoneinfo import ZoneInfo

import exchange_calendars
import numpy as np
import pandas as pd
import pytest

from nextopen import AgentError
from nextopen.support.codec import decode, encode, encode_checked

DAYS = pd.bdate_range("2024-01-01", periods=2, name="date")


@pytest.mark.parametrize(
    "value",
    [
        [None, True, 2**80, 0.1 + 0.2, float("nan"), -float("inf"), -0.0, "line\nbreak", b"\x00\n", 1j],
        {1: (2, [3]), ("a", 1): {4}, "same": frozenset("x"), None: ["same", 0], "empty": ((), [], {})},
        [deque([1, 2], 3), defaultdict(list, a=[1]), Counter("aab"), OrderedDict(b=1, a=2), range(1, 9, 2)],
        [
            datetime.date(2024, 2, 29),
            datetime.datetime(2024, 1, 1, 9, tzinfo=ZoneInfo("Asia/Tokyo")),
            datetime.timedelta(1, 2),
        ],
        [Decimal("1.10"), Fraction(1, 3), Path("a/b"), np.float32(0.1), np.float64(2), np.bool_(1), np.str_("NA")],
        [np.arange(6.0).reshape(2, 3), np.empty((0, 4)), np.array(["a", "bc"]), np.array([{}, None]), DAYS.to_numpy()],
        [pd.Timestamp("2024-01-01 09:30", tz="America/New_York"), pd.Timestamp("2024-01-01"), pd.NaT, pd.NA],
        [pd.Timedelta(days=1), pd.Period("2024-03", "M"), DAYS, pd.Index(["a"]), pd.Series([1.5], ["A"], name="w")],
    ],
)
def test_plain_data_keeps_its_value_and_type(value):
    assert repr(decode(encode(value))) == repr(value)


@pytest.mark.parametrize(
    "frame",
    [
        pd.DataFrame(),
        pd.DataFrame(np.eye(2), DAYS, pd.Index(["A", "B"], dtype=object, name="symbol")),
        pd.DataFrame({"n": [1, 2], "text": ["a", None], "day": DAYS.tz_localize("UTC"), "list": [[1], 2]}),
        pd.DataFrame({"kind": pd.Categorical(["x", "y"]), "count": pd.array([1, None], "Int64")}),
        pd.DataFrame({"x": [1.0, 2.0]}, pd.MultiIndex.from_arrays([DAYS, ["A", "B"]])),
    ],
)
def test_frames(frame):
    pd.testing.assert_frame_equal(decode(encode(frame)), frame, check_exact=True)


def test_generators_go_on_where_they_were():
    generators = [np.random.default_rng(1), np.random.Generator(np.random.MT19937(1)), random.Random(1)]
    generators.append(np.random.RandomState(1))
    assert [copy.random() for copy in decode(encode(generators))] == [generator.random() for generator in generators]


def test_sharing_and_layout_survive():
    shared, columns = [1], np.arange(6.0).reshape(2, 3).T
    first, second, array = decode(encode([shared, {"again": shared}, columns]))
    assert first is second["again"]
    assert (array.flags.f_contiguous, array.flags.writeable, array.tolist()) == (True, True, columns.tolist())


@pytest.mark.parametrize("value", [lambda: 0, object(), namedtuple("Pair", "a")(1), defaultdict(lambda: 1), iter([])])
def test_anything_else_is_refused_by_name(value):
    with pytest.raises(AgentError, match=rf"\['model'\] holds a {type(value).__name__}"):
        encode({"fine": 1, "model": [value]})


def test_exchange_sessions_a_time_with_a_zone_and_an_empty_string_come_back():
    sessions = exchange_calendars.get_calendar("XNYS", start="2024-01-01", end="2024-01-31").sessions
    others = [datetime.time(9, 30, tzinfo=ZoneInfo("America/New_York")), np.str_("")]
    back = decode(encode_checked([sessions, *others]))
    assert back[0].equals(sessions) and repr(back[1:]) == repr(others)


def test_a_value_that_cannot_be_read_back_is_refused():
    with pytest.raises(AgentError, match="cannot be read back"):
        encode_checked(pd.Timestamp("2024-01-01", tz=datetime.timezone(datetime.timedelta(hours=1), "Mine")))
