"""Runs groups of chains, on several cores, until the answer stops depending on the seed."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from threading import Event
from typing import TypeAlias

import numpy as np
from joblib import cpu_count

from nextopen.agents.learned.sampling.diagnostics import Diagnostics, Thresholds
from nextopen.agents.learned.sampling.moves import Posterior
from nextopen.agents.learned.sampling.tempering import ChainGroup, SweepResult
from nextopen.market.dataset import Floats, Ints

# The seed gap, from each chain's total weight and its weighted sum of log maps.
SeedGap: TypeAlias = Callable[[Floats, Floats], float]

CHAINS_A_GROUP = 16
DRAWS_A_STRIDE = 5  # Progress is reported after this many draws.
DRAWS_A_CHECK = 50
WATCHED_CELLS = 32  # R-hat covers this many cells of the most weight, and as many again spread over the grid.


@dataclass(frozen=True, kw_only=True)
class ChainOptions:
    """How many chains to run, and when to stop. These are the parameters of `gp` with the same names."""

    chains: int
    temperatures: int
    burn_in: int
    draws: int
    thresholds: Thresholds
    tolerance: float


@dataclass(frozen=True)
class Summary:
    """What a sample says about the posterior, and how far to trust it."""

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
    posterior: Posterior,
    options: ChainOptions,
    seed: int,
    gap_of: SeedGap,
    progress: Callable[[int, int], None],
    keep_draws: bool = False,
) -> tuple[Summary, list[ChainGroup]]:
    """Draw until R-hat, the effective sample size and the gap between seeds are good, or the budget ends.

    Also returns the groups of chains. With `keep_draws`, they hold draws for following the posterior later.
    """
    sizes = [len(part) for part in np.array_split(range(options.chains), -(-options.chains // CHAINS_A_GROUP))]

    def start(chains: int, group_seed: np.random.SeedSequence) -> ChainGroup:
        return ChainGroup.from_prior(posterior, chains, options.temperatures, group_seed)

    with threads_for(posterior, len(sizes)) as (pool, posterior):
        groups, running = list(pool.map(start, sizes, np.random.SeedSequence(seed).spawn(len(sizes)))), _RunningSums()
        rough = np.mean(list(pool.map(lambda group: group.burn_in(options.burn_in // 2), groups)), axis=0)
        for group in groups:
            group.particles.emphasise(posterior.emphasis(rough))
        list(pool.map(lambda group: group.burn_in(options.burn_in - options.burn_in // 2), groups))
        while True:
            stride = partial(_sweeps, count=min(DRAWS_A_STRIDE, options.draws - running.count), keep=keep_draws)
            for draws in zip(*pool.map(stride, groups), strict=True):
                running.add(SweepResult(*map(np.concatenate, zip(*draws, strict=True))))
            progress(running.count, options.draws)
            is_last = running.count == options.draws
            if not is_last and running.count % DRAWS_A_CHECK:
                continue
            if (gap := gap_of(running.sums[:, 0], running.sums[:, 1])) < options.tolerance or is_last:
                diagnostics = Diagnostics.of(np.array(running.watched).T, options.thresholds, np.ravel(running.weights))
                if is_last or not diagnostics.faults:
                    break

    total, first, second = running.sums.sum(axis=0)
    watched, weights = np.concatenate(running.watched), np.ravel(running.weights)
    summary = Summary(
        log_map=first / total,
        log_map_sd=np.sqrt(np.maximum(second / total - (first / total) ** 2, 0)),
        log_hyperparameters=watched[:, 1 : 1 + posterior.prior.size - posterior.prior.cells],
        objective=watched[:, 0],
        weights=weights / weights.sum(),
        diagnostics=diagnostics,
        gap=gap,
        evaluations=sum(group.particles.evaluations for group in groups),
        ladders=[group.ladder.tolist() for group in groups],
    )
    return summary, groups


def _sweeps(group: ChainGroup, count: int, keep: bool) -> list[SweepResult]:
    return [group.draw(keep) for _ in range(count)]


@contextmanager
def threads_for(posterior: Posterior, jobs: int) -> Iterator[tuple[ThreadPoolExecutor, Posterior]]:
    """A pool, and the posterior for its threads to use. Threads are enough, as the kernel and LAPACK release the GIL.

    Neither Ctrl-C nor another thread's error reaches a thread by itself, so this posterior stops it.
    """
    ended = Event()

    def objective(log_maps: Floats) -> Floats:
        if ended.is_set():
            raise CancelledError
        return posterior.objective(log_maps)

    with ThreadPoolExecutor(min(jobs, cpu_count())) as pool:
        try:
            yield pool, replace(posterior, objective=objective)
        finally:
            ended.set()


def watched_cells(log_map: Floats) -> Ints:
    spread = np.linspace(0, len(log_map) - 1, WATCHED_CELLS).round().astype(int)
    return np.union1d(np.argsort(-log_map, kind="stable")[:WATCHED_CELLS], spread)


class _RunningSums:
    """Sums of the draws in every cell, and whole chains for a few cells. Keeping all of them would fill memory."""

    def __init__(self) -> None:
        self.count, self.sums = 0, np.zeros(1)
        self.weights: list[Floats] = []
        self.watched: list[Floats] = []  # chains by the objective, the hyperparameters and the watched cells

    def add(self, draw: SweepResult) -> None:
        if not self.count:
            self._cells = watched_cells(draw.sums[:, 1].sum(axis=0))
        self.count, self.sums = self.count + 1, self.sums + draw.sums
        self.weights.append(draw.weight)
        self.watched.append(np.column_stack([draw.objective, draw.log_hyperparameters, draw.log_map[:, self._cells]]))
