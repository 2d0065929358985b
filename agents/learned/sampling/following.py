"""Following the posterior as new data changes it.

The chains go on from where they stood, and earlier draws are weighted to fit the new posterior. While that sample is
too thin, the chains add fresh draws, within a budget.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from nextopen.agents.learned.sampling.chains import ChainOptions, SeedGap, Summary, threads_for, watched_cells
from nextopen.agents.learned.sampling.diagnostics import Diagnostics
from nextopen.agents.learned.sampling.draws import MAX_KEPT_VALUES, Draws
from nextopen.agents.learned.sampling.moves import Posterior
from nextopen.agents.learned.sampling.smc import systematic
from nextopen.agents.learned.sampling.tempering import ChainGroup, GroupState
from nextopen.agents.learned.scoring.objective import NoPositiveObjective
from nextopen.market.dataset import Floats

# As shares of the evaluations that the fit from the prior took:
BUDGET = 0.08  # An update makes as many sweeps as it can with this many.
KEPT = 0.025  # This many draws are kept. Each takes one evaluation in every update.

SETTLING_SWEEPS = 2  # The chains make these in every update, to reach the new posterior before they give draws.
SPENT = 0.02  # A cohort whose effective sample size is below this share of its draws is dropped.
DRAWS_A_JOB = 1024  # Kept draws are scored on several threads, this many at a time.
FEWEST_DRAWS = 4  # R-hat needs this many from each chain.


@dataclass(frozen=True)
class FollowedPosterior:
    """Where the sampling of a changing posterior stands: its chains, and the draws that are still worth keeping."""

    groups: list[GroupState]
    draws: Draws
    log_map: Floats  # the posterior's mean
    fit_evaluations: int
    updates: int = 0

    @classmethod
    def after_fit(cls, found: Summary, groups: list[ChainGroup]) -> FollowedPosterior:
        draws = _draws_of(groups, cohort=0, most=_room(found.evaluations, len(found.log_map)))
        return cls([group.state() for group in groups], draws, found.log_map, found.evaluations)

    def as_data(self) -> dict[str, Any]:
        """Plain data and arrays, which a paper account can keep."""
        return vars(self) | {"groups": [group._asdict() for group in self.groups], "draws": dict(vars(self.draws))}

    @classmethod
    def from_data(cls, data: dict[str, Any]) -> FollowedPosterior:
        groups = [GroupState(**group) for group in data["groups"]]
        return cls(groups, Draws(**data["draws"]), data["log_map"], data["fit_evaluations"], data["updates"])


def follow(
    before: FollowedPosterior,
    posterior: Posterior,
    options: ChainOptions,
    seed: np.random.SeedSequence,
    gap_of: SeedGap,
) -> tuple[Summary, FollowedPosterior] | None:
    """None if the posterior has changed so much that the chains have lost it."""
    emphasis, updates = posterior.emphasis(before.log_map), before.updates + 1
    with threads_for(posterior, len(before.groups)) as (pool, posterior):

        def settle(state: GroupState, group_seed: np.random.SeedSequence) -> ChainGroup:
            group = ChainGroup.resume(posterior, state, emphasis, group_seed)
            for _ in range(SETTLING_SWEEPS):
                group.tune(group.sweep)
            return group

        def objective(draws: Draws) -> Floats:
            parts = np.split(draws.log_maps, range(DRAWS_A_JOB, len(draws), DRAWS_A_JOB))
            return np.concatenate(list(pool.map(lambda part: posterior.objective(part.astype(float)), parts)))

        try:
            groups = list(pool.map(settle, before.groups, seed.spawn(len(before.groups))))
        except NoPositiveObjective:
            return None
        draws, values = before.draws, objective(before.draws)
        found = _summarise(draws, values, posterior, groups, options, gap_of)
        if found is None or found.gap > options.tolerance or found.diagnostics.faults:
            a_sweep = sum(group.particles.evaluations for group in groups) / SETTLING_SWEEPS
            affordable = int((BUDGET * before.fit_evaluations - len(draws)) / a_sweep) - SETTLING_SWEEPS
            list(pool.map(lambda group: [group.draw(keep=True) for _ in range(max(affordable, 2))], groups))
            fresh = _draws_of(groups, cohort=updates)
            draws, values = Draws.join([draws, fresh]), np.r_[values, objective(fresh)]
            found = _summarise(draws, values, posterior, groups, options, gap_of)
    if found is None:
        return None
    worth = np.bincount(draws.cohort, draws.weights(posterior.log_likelihoods(values)))
    is_useful = (worth >= SPENT * np.bincount(draws.cohort))[draws.cohort] | (draws.cohort == draws.cohort[-1])
    kept = draws[is_useful][-_room(before.fit_evaluations, len(found.log_map)) :]
    return found, FollowedPosterior(
        [group.state() for group in groups], kept, found.log_map, before.fit_evaluations, updates
    )


def _room(fit_evaluations: int, cells: int) -> int:
    """How many draws to keep."""
    return min(round(KEPT * fit_evaluations), MAX_KEPT_VALUES // cells)


def _draws_of(groups: list[ChainGroup], cohort: int, most: int | None = None) -> Draws:
    """The sweeps that the groups have kept, in order of time. If they hold too many draws, some at even steps."""
    first_chains = np.cumsum([0, *(group.chains for group in groups[:-1])]).tolist()
    by_group = [group.kept_draws(first, cohort) for group, first in zip(groups, first_chains, strict=True)]
    sweeps = [Draws.join(parts) for parts in zip(*by_group, strict=True)]
    count = len(sweeps) if most is None else np.clip(most // len(sweeps[0]), 1, len(sweeps))
    return Draws.join([sweeps[place] for place in np.linspace(len(sweeps) - 1, 0, count).round().astype(int)[::-1]])


def _summarise(
    draws: Draws, values: Floats, posterior: Posterior, groups: list[ChainGroup], options: ChainOptions, gap_of: SeedGap
) -> Summary | None:
    """`values` are the draws' objectives. None if some chain has no draw of any weight."""
    weights = draws.weights(posterior.log_likelihoods(values))
    by_chain = [np.flatnonzero(draws.chain == chain) for chain in range(options.chains)]
    totals = np.array([[weights[rows].sum()] for rows in by_chain])
    if not totals.all():
        return None
    sums = np.array([weights[rows] @ draws.log_maps[rows] for rows in by_chain])
    mean, total = sums.sum(axis=0) / totals.sum(), totals.sum()

    # For the diagnostics, each chain's draws are resampled in order of time, to as many as they are worth.
    count = max(round(total / options.chains), FEWEST_DRAWS)
    chains = np.array([rows[systematic(weights[rows], count, offset=0.5)] for rows in by_chain])
    watched = values[chains], draws.log_hyperparameters[chains], draws.log_maps[:, watched_cells(mean)][chains]
    return Summary(
        log_map=mean,
        log_map_sd=np.sqrt(weights @ (draws.log_maps - mean) ** 2 / total),
        log_hyperparameters=draws.log_hyperparameters.astype(float),
        objective=np.maximum(values, 0),
        weights=weights / total,
        diagnostics=Diagnostics.of(np.dstack(watched).transpose(2, 0, 1), options.thresholds),
        gap=gap_of(totals, sums),
        evaluations=len(draws) + sum(group.particles.evaluations for group in groups),
        ladders=[group.ladder.tolist() for group in groups],
    )
