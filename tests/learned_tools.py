"""What the tests of the learned agents share."""

import numpy as np

import nextopen
from nextopen.agents.learned.features import Features
from nextopen.agents.learned.grid import cell_of, equal_count_edges, map_weights
from nextopen.agents.learned.scoring.backtest import Backtest, Trading
from nextopen.agents.learned.scoring.data import read_training_data
from nextopen.market.view import MarketView

QUICK = {"cells": 4, "chains": 4, "burn_in": 0, "draws": 10, "min_history": 50}


def small_is_good(size, roa):
    return 0.8 * (0.5 - size)


def last_view(data):
    return MarketView(data, len(data) - 1, data.universe(len(data) - 1), {})


def wealth(data, agent, **options):
    results = nextopen.replay(data, agent, keep="equity", **options)
    return results.wealth.iloc[:, 0].to_numpy() / 1e6


class Mapped(nextopen.Agent):
    __module__ = "nextopen.agents"  # As with the learned agents themselves, its tiny weights are no dust.
    features: list
    edges: list
    log_map: np.ndarray
    exposure: object = None

    def on_close(self, day):
        values = Features(self.features, 40, 20).today(day)
        known, weights = ~np.isnan(values).any(axis=1), np.zeros(len(values))
        if known.any():
            weights[known] = map_weights(self.log_map, cell_of(values[known], self.edges), self.exposure)
        return weights


def trained_and_replayed(data, names, side, spread, days, cost_bps=10, borrow_fee=0.0, **rules):
    """Daily wealth of a random map, by the training kernel and by the broker."""
    history = read_training_data(last_view(data), Features(names, 40, 20), days)
    edges = [equal_count_edges(values, side) for values in history.values.T]
    log_map = np.random.default_rng(3).normal(0, spread, side ** len(names))
    trading = Trading(cost=cost_bps / 1e4, borrow_fee=borrow_fee, **rules)
    backtest = Backtest(history, cell_of(history.values, edges), trading)
    trained = np.cumprod(1 + backtest.returns(log_map))
    at_opens = next(backtest.batches(log_map[None], at_closes=False))
    np.testing.assert_allclose(np.prod(1 + at_opens.astype(float)), trained[-1], rtol=1e-5)
    agent = Mapped(features=names, edges=edges, log_map=log_map, **rules)
    replayed = wealth(data, agent, start=history.evenings[0], cost_bps=cost_bps, borrow_fee=borrow_fee)
    return trained, replayed[1:], history.years
