"""A listed split is booked only where the prices show it, judged without a later day's data."""

import numpy as np
import pytest
from markets import cut, date, market

from nextopen import check_data, replay

# The prices, the day on which a split is listed with its ratio, and a holder's equity on each day.
CASES = {
    "adjusted already": ([50] * 6, 3, "2", [100] * 6),
    "a reverse split": ([50] * 6, 3, "1/10", [100] * 6),
    "a small one": ([50] * 6, 4, "1.05", [100] * 6),
    "dated early": ([50, 50, 50, 50, 25, 25], 2, "2", [100] * 6),
    "dated late": ([50, 50, 25, 25, 25, 25], 4, "2", [100, 100, 50, 50, 100, 100]),
    "upside down": ([50, 50, 50, 25, 25, 25], 3, "1/2", [100] * 6),
    "during a halt": ([50, 50, None, None, 50, 50], 2, "2", [100] * 6),
    "shown, on a good day": ([50, 50, 50, 30, 30, 30], 3, "2", [100, 100, 100, 120, 120, 120]),
    "shown, with a crash": ([50, 50, 50, 10, 10, 10], 3, "2", [100, 100, 100, 40, 40, 40]),
}


def equity(data):
    return replay(data, "hold", cash=200, cost_bps=0).wealth.iloc[:, 0].to_numpy() - 100


@pytest.mark.parametrize("case", CASES)
def test_no_false_gain_or_loss_and_no_look_ahead(case):
    prices, day, ratio, expected = CASES[case]
    data = market({"A": prices, "B": [7] * 6}, [(day, "A", "split", {"ratio": ratio})])
    whole = equity(data)
    np.testing.assert_allclose(whole, expected)
    for last in range(1, 5):
        np.testing.assert_array_equal(equity(cut(data, date(last))), whole[: last + 1])


def test_a_split_that_is_listed_twice_is_booked_once_and_reported():
    data = market({"A": [50, 50, 25, 25, 25], "B": [7] * 5}, [(day, "A", "split", {"ratio": "2"}) for day in (2, 3)])
    np.testing.assert_allclose(equity(data), 100)
    (case,) = next(finding.cases for finding in check_data(data) if finding.kind == "split_not_in_prices")
    assert str(case.date) == date(3)
