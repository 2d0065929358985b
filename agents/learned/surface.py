"""Learning the Gaussian-process map: run teams of chains until the answer stops depending on the seed."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from threading import Event

import numpy as np
from joblib import cpu_count

from nextopen.agents.learned.backtest import Backtest
from nextopen.agents.learned.base import Progress
from nextopen.agents.learned.diagnostics import Diagnostics
from nextopen.agents.learned.fits import Fit, GridMap
from nextopen.agents.learned.gp import GP
from nextopen.agents.learned.grid import LOG_RANGE, cell_of, equal_count_edges, map_weights
from nextopen.agents.learned.moves import Posterior
from nextopen.agents.learned.prior import Prior
from nextopen.agents.learned.tempering import Draw, Team
from nextopen.agents.learned.training import Training
from nextopen.agents.limits import cap_weights
from nextopen.market.dataset import Floats, Ints

CHAINS_A_TEAM = 16
DRAWS_A_STRIDE = 5  # between reports of progress
DRAWS_A_CHECK = 50
WATCHED_CELLS = 32  # R-hat covers this many cells of the most weight, and as many again spread over the grid
GAP_EVENINGS, GAP_SPLITS = 24, 24


def posterior_map(agent: GP, training: Training, seed: int, progress: Progress) -> Fit:
    history, target = training.history, training.objective.target(agent.target_mean, agent.target_sd)
    edges = [equal_count_edges(values, side) for values, side in zip(history.values.T, agent.sides(), strict=True)]
    cells = cell_of(history.values, edges)
    backtest = Backtest(history, cells, training.cost, agent.max_weight)
    prior = Prior(tuple(len(inner) + 1 for inner in edges), agent.k0_prior, agent.length_prior, agent.alpha_prior)
    posterior = Posterior(prior, lambda log_maps: training.score(backtest, log_maps), target.log_density)
    evenings = [cells for cells in np.split(cells, history.choice_bounds[1:-1]) if len(cells)]
    evenings = evenings[:: max(len(evenings) // GAP_EVENINGS, 1)]
    found = sample(posterior, agent, seed, partial(seed_gap, evenings, agent.max_weight), progress)

    reached, diagnostics = float(found.weights @ found.objective), found.diagnostics
    warnings = diagnostics.warnings(target, reached)
    if found.gap > 2 * agent.tolerated_gap() and not diagnostics.faults:
        warnings.append(f"Another seed would change the weights by about {found.gap:.2f} in all. Raise draws.")
    names = ["k0", *(f"{kind}_{feature}" for kind in ("length", "alpha") for feature in agent.features)]
    medians = np.quantile(found.log_hyperparameters, 0.5, axis=0, weights=found.weights, method="inverted_cdf")
    grid_map = GridMap(
        edges=[inner.tolist() for inner in edges],
        centres=[_medians(values, inner) for values, inner in zip(history.values.T, edges, strict=True)],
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
        **diagnostics.fields(target, reached, settled=found.gap < agent.tolerated_gap()),
    )


@dataclass(frozen=True)
class Sample:
    log_map: Floats
    log_map_sd: Floats
    log_hyperparameters: Floats  # a row for each draw of each chain
    objective: Floats
    weights: Floats  # of those draws; they sum to one
    diagnostics: Diagnostics
    gap: float
    evaluations: int
    ladders: list[list[float]]


def sample(
    posterior: Posterior, agent: GP, seed: int, gap_of: Callable[[Floats, Floats], float], progress: Progress
) -> Sample:
    """Draw until R-hat, the effective sample size and the gap between seeds are good, or the budget ends."""
    sizes = [len(part) for part in np.array_split(range(agent.chains), -(-agent.chains // CHAINS_A_TEAM))]

    ended = Event()

    def objective(log_maps: Floats) -> Floats:
        if ended.is_set():  # by Ctrl-C or another team's error, neither of which reaches this thread
            raise CancelledError
        return posterior.objective(log_maps)

    def start(chains: int, team_seed: np.random.SeedSequence) -> Team:
        return Team(replace(posterior, objective=objective), chains, agent.temperatures, team_seed)

    progress(0, agent.draws)
    # Threads are enough, as the kernel and LAPACK release the GIL.
    with ThreadPoolExecutor(min(len(sizes), cpu_count())) as pool, ExitStack() as on_exit:
        on_exit.callback(ended.set)
        teams, tally = list(pool.map(start, sizes, np.random.SeedSequence(seed).spawn(len(sizes)))), _Tally()
        rough = np.mean(list(pool.map(lambda team: team.burn_in(agent.burn_in // 2), teams)), axis=0)
        for team in teams:
            team.particles.emphasise(map_weights(rough, np.arange(len(rough))))
        list(pool.map(lambda team: team.burn_in(agent.burn_in - agent.burn_in // 2), teams))
        while True:
            stride = [range(min(DRAWS_A_STRIDE, agent.draws - tally.count))] * len(teams)
            for draws in zip(*pool.map(lambda team, count: [team.draw() for _ in count], teams, stride), strict=True):
                tally.add(Draw(*map(np.concatenate, zip(*draws, strict=True))))
            progress(tally.count, agent.draws)
            is_last = tally.count == agent.draws
            if not is_last and tally.count % DRAWS_A_CHECK:
                continue
            if (gap := gap_of(tally.sums[:, 0], tally.sums[:, 1])) < agent.tolerated_gap() or is_last:
                diagnostics = Diagnostics.of(np.array(tally.watched).T, agent, np.ravel(tally.weights))
                if is_last or not diagnostics.faults:
                    break

    total, first, second = tally.sums.sum(axis=0)
    watched, weights = np.concatenate(tally.watched), np.ravel(tally.weights)
    return Sample(
        first / total,
        np.sqrt(np.maximum(second / total - (first / total) ** 2, 0)),
        watched[:, 1 : 1 + posterior.prior.size - posterior.prior.cells],
        watched[:, 0],
        weights / weights.sum(),
        diagnostics,
        gap,
        sum(team.particles.evaluations for team in teams),
        [team.ladder.tolist() for team in teams],
    )


class _Tally:
    """Running sums for every cell, and whole chains for a few: all draws of a large grid would fill memory."""

    def __init__(self) -> None:
        self.count, self.sums = 0, np.zeros(1)
        self.weights: list[Floats] = []
        self.watched: list[Floats] = []  # chains by the objective, the hyperparameters and the watched cells

    def add(self, draw: Draw) -> None:
        if not self.count:
            level = draw.sums[:, 1].sum(axis=0)
            spread = np.linspace(0, len(level) - 1, WATCHED_CELLS).round().astype(int)
            self._cells = np.union1d(np.argsort(-level, kind="stable")[:WATCHED_CELLS], spread)
        self.count, self.sums = self.count + 1, self.sums + draw.sums
        self.weights.append(draw.weight)
        self.watched.append(np.column_stack([draw.objective, draw.log_hyperparameters, draw.log_map[:, self._cells]]))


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
