"""The online map: a posterior that follows new data."""

from itertools import count

import numpy as np
import pandas as pd
import pytest
from learned_tools import QUICK, small_is_good, wealth
from markets import cut
from scipy import stats

import nextopen
from nextopen import AgentError, Fit, fit
from nextopen.agents import GP
from nextopen.agents.learned.sampling.chains import sample
from nextopen.agents.learned.sampling.following import FollowedPosterior, follow
from nextopen.agents.learned.sampling.moves import Posterior
from nextopen.agents.learned.sampling.prior import Prior
from nextopen.agents.learned.scoring.objective import ObjectiveTarget

SMALL = {"cells": 5, "chains": 16, "draws": 50, "max_weight": 0.1}


def fits_of(results, run):
    return [Fit.from_json(text) for text in results.fits.query("run == @run")["fit"]]


def test_following_a_peak_that_moves_agrees_with_importance_sampling():
    prior, options = Prior((5,)), GP(chains=16, draws=200).chain_options()

    def posterior(share):
        """At first a good map favours the first cell, and in the end the last."""

        def objective(log_maps):
            weights = np.exp(log_maps - log_maps.max(axis=1, keepdims=True))
            return weights @ [1 - share, 0, 0, 0, share] / weights.sum(axis=1)

        return Posterior(prior, objective, ObjectiveTarget(0.45, 0.03).log_density)

    points = np.random.default_rng(0).standard_normal((200_000, prior.size))
    log_maps = posterior(0).identified(prior.log_maps(points, prior.roots(points)))
    followed = FollowedPosterior.after_fit(*sample(posterior(0), options, 0, lambda *_: 1.0, lambda *_: None, True))
    first = followed.log_map
    for step, share in enumerate(np.linspace(0, 1, 21)[1:]):
        found, followed = follow(followed, posterior(share), options, np.random.SeedSequence(step), lambda *_: 1.0)
        assert found.evaluations < 0.1 * followed.fit_evaluations
        if step in (1, 5, 19):
            weights = stats.gamma.pdf(posterior(share).objective(log_maps), 225, scale=0.002)
            assert found.log_map == pytest.approx(weights @ log_maps / weights.sum(), abs=0.12)
    assert first[0] - found.log_map[0] > 1


@pytest.mark.parametrize("objective", ["excess", "sharpe"])
def test_a_day_counts_half_after_the_half_life(objective, tmp_path):
    data = nextopen.load_market(nextopen.synthetic(20, 200, events=False, drift=1, effect=small_is_good))
    found = fit(data, GP(**QUICK, update="monthly", half_life=30, objective=objective))
    ours = wealth(data, GP(file=found.save(tmp_path / "map.json"), in_sample=True))
    memory = 0.5 ** (np.arange(199)[::-1] / 30)
    years = memory @ np.diff(data.dates).astype(int) / 365.25
    if objective == "sharpe":
        returns = ours[1:] / ours[:-1] - 1
        ratio = np.average(returns, weights=memory) / np.sqrt(np.cov(returns, aweights=memory))
        assert found.reached == pytest.approx(ratio * np.sqrt(memory.sum() / years), rel=1e-3)
    else:
        remembered, equal = (np.exp(memory @ np.diff(np.log(curve))) for curve in (ours, wealth(data, "equal")))
        assert found.reached == pytest.approx(remembered - equal, abs=1e-4)
        assert (found.target_asked or found.target_mean) == pytest.approx(equal * (1.135**years - 1), rel=1e-4)


def test_it_follows_an_effect_that_reverses_and_the_report_shows_it(tmp_path):
    day = count()
    data = nextopen.synthetic(60, 1200, events=False, effect=lambda *x: small_is_good(*x) * np.sign(600 - next(day)))
    data = nextopen.load_market(data)
    agents = {"online": GP(**SMALL, update="monthly", half_life=126), "once": GP(**SMALL), "equal": "equal"}
    results = nextopen.replay(data, agents, start=data.dates[600])
    final, fits = results.wealth.iloc[-1], fits_of(results, "online")
    assert final["online"] > final["equal"] > final["once"]
    assert fits[0].map.log_map[0] > fits[0].map.log_map[-1] and fits[-1].map.log_map[0] < fits[-1].map.log_map[-1]
    assert [one.end.day <= 3 for one in fits[1:]] == [True] * 28
    assert sum(one.updates > 0 for one in fits) > 24
    assert results.report(tmp_path / "report.html").read_text("utf-8").count("<h3>How the map of cap has moved") == 1


def test_without_forgetting_it_stays_with_a_fresh_fit_for_a_tenth_of_the_work():
    data = nextopen.load_market(nextopen.synthetic(30, 640, events=False, effect=small_is_good))
    agent, online = GP(**SMALL), GP(**SMALL, update="monthly", half_life=None)
    results = nextopen.replay(data, {"online": online}, start=data.dates[505], targets=True)
    first, *updates = fits_of(results, "online")
    assert [one.updates for one in updates] == list(range(1, 7))
    assert max(one.evaluations for one in updates) < first.evaluations / 10
    fresh = nextopen.replay(data, {"fresh": agent}, start=updates[-1].end, targets=True)
    ours, theirs = (run.targets.set_index(["date", "symbol"])["weight"] for run in (results, fresh))
    gap = (ours - theirs).dropna().abs().groupby("date").sum().mean()
    assert gap < 2 * fits_of(fresh, "fresh")[0].seed_gap  # A seed gap is a mean, which one pair may well exceed.
    assert abs(np.subtract(first.map.log_map, updates[-1].map.log_map)).max() > 0.1


def test_it_sees_no_future_and_a_refit_starts_again_from_the_prior():
    data = nextopen.synthetic(20, 330, seed=1, effect=small_is_good)
    agent = {"online": GP(**QUICK, features="cap+roa", update="monthly", refit="yearly")}
    whole, short = (nextopen.replay(days, agent, start="2000-09-01") for days in (data, cut(data, "2001-02-15")))
    for view in ("fits", "fills"):
        known = getattr(whole, view).query("date <= '2001-02-15'").reset_index(drop=True)
        pd.testing.assert_frame_equal(known, getattr(short, view), check_exact=True)
    assert [one.updates for one in fits_of(whole, "online")][:6] == [0, 1, 2, 3, 0, 1]


def test_a_saved_fit_cannot_be_updated(tmp_path):
    data = nextopen.synthetic(10, 80, events=False)
    found = fit(data, GP(**QUICK, update="monthly"))
    with pytest.warns(RuntimeWarning):
        results = nextopen.replay(data, GP(file=found.save(tmp_path / "map.json"), update="monthly"), start=found.end)
    with pytest.raises(AgentError, match="update=monthly is for training"):
        raise next(iter(results.errors.values()))
