"""Learning the Gaussian-process map: lay a grid over the training data, sample the posterior and write the fit."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from nextopen.agents.learned.fit_format import GridMap
from nextopen.agents.learned.fits import Fit
from nextopen.agents.learned.grid import LOG_RANGE, cell_of, equal_count_edges, map_weights
from nextopen.agents.learned.sampling.chains import ChainOptions, sample
from nextopen.agents.learned.sampling.moves import Posterior
from nextopen.agents.learned.sampling.prior import Prior
from nextopen.agents.learned.scoring.backtest import Backtest
from nextopen.agents.learned.scoring.objective import Target
from nextopen.agents.learned.training import Progress, Training
from nextopen.agents.limits import cap_weights
from nextopen.market.dataset import Floats, Ints

GAP_EVENINGS, GAP_SPLITS = 24, 24  # The seed gap is a mean over this many evenings, and ways to halve the chains.


def posterior_map(
    training: Training, prior: Prior, target: Target, options: ChainOptions, seed: int, progress: Progress
) -> Fit:
    """The grid has the shape of `prior`, or fewer cells along a feature whose values tie."""
    data, max_weight = training.data, training.plan.max_weight
    edges = [equal_count_edges(values, side) for values, side in zip(data.values.T, prior.shape, strict=True)]
    cells = cell_of(data.values, edges)
    backtest = Backtest(data, cells, training.plan.cost, max_weight)
    prior = replace(prior, shape=tuple(len(inner) + 1 for inner in edges))
    posterior = Posterior(prior, lambda log_maps: training.score(backtest, log_maps), target.log_density)
    evenings = [cells for cells in np.split(cells, data.candidate_bounds[1:-1]) if len(cells)]
    evenings = evenings[:: max(len(evenings) // GAP_EVENINGS, 1)]
    found = sample(posterior, options, seed, partial(seed_gap, evenings, max_weight), progress)

    reached, diagnostics = float(found.weights @ found.objective), found.diagnostics
    warnings = diagnostics.warnings(target, reached)
    if found.gap > 2 * options.tolerance and not diagnostics.faults:
        warnings["seed-dependent"] = (
            f"Another seed would change the weights by about {found.gap:.2f} in all. Raise draws."
        )
    names = ["k0", *(f"{kind}_{feature}" for kind in ("length", "alpha") for feature in training.plan.features.names)]
    medians = np.quantile(found.log_hyperparameters, 0.5, axis=0, weights=found.weights, method="inverted_cdf")
    grid_map = GridMap(
        edges=[inner.tolist() for inner in edges],
        centres=[_medians(values, inner) for values, inner in zip(data.values.T, edges, strict=True)],
        log_map=found.log_map.tolist(),
        log_map_sd=found.log_map_sd.tolist(),
        hyperparameters=dict(zip(names, np.exp(medians), strict=True)),
        temperatures=found.ladders,
    )
    return training.fit(
        backtest.returns(found.log_map),
        np.maximum(found.log_map - found.log_map.max(), -LOG_RANGE)[cells],
        warnings,
        kind="gp",
        seed=seed,
        map=grid_map,
        seed_gap=found.gap,
        evaluations=found.evaluations,
        **diagnostics.fields(target, reached, settled=found.gap < options.tolerance),
    )


def seed_gap(evenings: list[Ints], max_weight: float | None, totals: Floats, sums: Floats) -> float:
    """The expected sum of absolute differences, on an average evening, between the weights of two such samples.

    Each chain's mean log map is its row of `sums` over its row of `totals`.
    """

    def weights(log_map: Floats) -> Floats:
        return np.concatenate([cap_weights(map_weights(log_map, cells), max_weight or 1.0) for cells in evenings])

    rng, gaps = np.random.default_rng(0), []
    for _ in range(GAP_SPLITS):
        halves = np.array_split(rng.permutation(len(sums)), 2)
        one, other = (sums[half].sum(axis=0) / totals[half].sum(axis=0) for half in halves)
        gaps.append(abs(weights(one) - weights(other)).sum() / len(evenings))
    return float(np.mean(gaps) / np.sqrt(2))  # a whole sample has half the variance of half of it


def _medians(values: Floats, edges: Floats) -> list[float]:
    ordered = np.sort(values)
    return [float(cell[len(cell) // 2]) for cell in np.split(ordered, np.searchsorted(ordered, edges))]
