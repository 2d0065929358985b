"""A new copy against a stored one."""

import random

import pytest
from markets import market
from messy.feeds import HABITS, Feed
from messy.markets import DAYS, random_market

from nextopen.feeds.reconcile.merging.merge import merge
from nextopen.market.market import Market


@pytest.mark.parametrize("seed", range(8))
def test_a_feed_without_faults_never_restates_an_action(seed):
    """Each revision makes every account work its books out again, so neither rounding nor old news may cause one."""
    rng = random.Random(seed)
    feed, stored = Feed.random(random_market(rng), {*HABITS} - {"rename"}, rng), None
    for evening in range(4, DAYS):
        stored, changes = merge(stored, feed.on(evening).dataset(), complete=True, stale_days=6)
        assert not [change for change in changes.past if change.subject == "actions" and not change.is_addition]
    assert not merge(stored, feed.on(DAYS - 1).dataset(), complete=True, stale_days=6)[1].past


def test_the_ending_of_a_company_without_bars_is_never_news():
    copy = market({"A": [10, 11, 12]}, [(1, "GONE", "delist", {})])
    stored, _ = merge(None, copy, complete=True)
    changes = merge(stored, copy, complete=True)[1]
    assert not changes.past and not changes.added.total()


def test_a_history_that_moves_twice_in_two_days_is_known_by_all_of_its_past_despite_a_split():
    closes = [100, 103, 98, 101, 104, 100, 102, 105]
    stored = None
    for copy in ({"A": closes[:6]}, {"B": closes[:7]}, {"C": [close / 4 for close in closes]}):
        stored, changes = merge(stored, market(copy), complete=True)
    assert stored.bars.symbol.tolist() == [*"AAAAAABC"] and not changes.past
    assert sorted(stored.actions.kind.tolist()) == ["rename", "rename", "rescale"]


def test_a_member_that_was_renamed_before_the_first_bar_stays_in_the_universe():
    renames = [(1, "A", "rename", {"other": "B"}), (2, "B", "rename", {"other": "C"})]
    copy = market({"C": [None] * 3 + [10, 11], "X": [None] * 3 + [5, 6]}, renames, members=[("A", 0, None)])
    first, _ = merge(None, copy, complete=True)
    second, changes = merge(first, copy, complete=True)
    assert Market(first).universe(0).symbols == Market(second).universe(0).symbols == ("C",) and not changes.past
