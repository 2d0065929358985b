"""Learning the Gaussian-process map: lay a grid over the training data, sample the posterior and write the fit."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from nextopen.agents.learned.fit_format import GridMap
from nextopen.agents.learned.fits import Fit
from nextopen.agents.learned.grid import cell_of, equal_count_edges, map_weights
from nextopen.agents.learned.sampling.chains import ChainOptions, Summary, sample
from nextopen.agents.learned.sampling.following import FollowedPosterior, follow
from nextopen.agents.learned.sampling.moves import Posterior
from nextopen.agents.learned.sampling.prior import Prior
from nextopen.agents.learned.sampling.reach import Reach
from nextopen.agents.learned.sampling.tempering import ChainGroup
from nextopen.agents.learned.scoring.backtest import Backtest
from nextopen.agents.learned.scoring.objective import ObjectiveTarget
from nextopen.agents.learned.training import Progress, Training
from nextopen.agents.limits import limit_weight
from nextopen.market.dataset import Floats

# Where an online map stood after its last fit or update, as plain data that a paper account can keep.
OnlineState: TypeAlias = dict[str, Any]

GAP_EVENINGS, GAP_SPLITS = 24, 24  # The seed gap is a mean over this many evenings, and ways to halve the chains.


@dataclass(frozen=True, kw_only=True)
class MapOptions:
    """The model of `gp`, and how to sample it."""

    prior: Prior  # A feature whose values tie gets fewer cells than its shape asks for.
    target: ObjectiveTarget
    lower_target: bool
    chains: ChainOptions
    seed: int


class MapLearner:
    """The posterior of the map on one set of training data."""

    def __init__(self, training: Training, options: MapOptions) -> None:
        data, self._trading = training.data, training.plan.trading
        self._training, self._options, self._forgets = training, options, training.plan.half_life is not None
        sides = zip(data.values.T, options.prior.shape, strict=True)
        self._edges = [equal_count_edges(values, side) for values, side in sides]
        self._cells = cell_of(data.values, self._edges)
        self._backtest = Backtest(data, self._cells, self._trading)
        self._prior = replace(options.prior, shape=tuple(len(inner) + 1 for inner in self._edges))
        evenings = data.by_evening(self._cells)
        self._gap_evenings = evenings[:: max(len(evenings) // GAP_EVENINGS, 1)]

    def fit(self, progress: Progress) -> Fit:
        return self._fit_from_prior(progress, keep_draws=False)[0]

    def start_online(self) -> tuple[Fit, OnlineState]:
        """The same fit, with the state that `update` goes on from."""
        fit, found, groups = self._fit_from_prior(lambda done, total: None, keep_draws=True)
        return fit, self._state(fit, FollowedPosterior.after_fit(found, groups))

    def update(self, state: OnlineState) -> tuple[Fit, OnlineState]:
        """Follow the posterior to this data. If it has changed too much for that, start again from the prior."""
        options, target, evaluations = self._options, self._options.target, 0
        if state["shape"] != self._prior.shape:
            return self.start_online()
        if options.lower_target and (self._forgets or state["target_lowered"]):
            reach = Reach(self._posterior(target))
            target, evaluations = reach.lowered(target), reach.evaluations
        before = FollowedPosterior.from_data(state["followed"])
        seed = np.random.SeedSequence([options.seed, self._training.data.mornings[-1].item().toordinal()])
        if (outcome := follow(before, self._posterior(target), options.chains, seed, self._seed_gap)) is None:
            return self.start_online()
        found, followed = outcome
        if options.lower_target and found.weights @ found.objective < target.least:  # It may be out of reach by now.
            return self.start_online()
        fit = self._write_fit(found, target, evaluations, followed.updates)
        return fit, self._state(fit, followed)

    def _state(self, fit: Fit, followed: FollowedPosterior) -> OnlineState:
        return {"shape": self._prior.shape, "target_lowered": bool(fit.target_asked), "followed": followed.as_data()}

    def _fit_from_prior(self, progress: Progress, keep_draws: bool) -> tuple[Fit, Summary, list[ChainGroup]]:
        options, target, evaluations = self._options, self._options.target, 0
        progress(0, options.chains.draws)
        if options.lower_target:
            reach = Reach(self._posterior(target))
            # With a short memory, a target that few maps reach would come and go too quickly to be followed.
            if self._forgets or not reach.includes(target.least):
                target = reach.lowered(target)
            evaluations = reach.evaluations
        posterior = self._posterior(target)
        found, groups = sample(posterior, options.chains, options.seed, self._seed_gap, progress, keep_draws)
        return self._write_fit(found, target, evaluations, updates=0), found, groups

    def _posterior(self, target: ObjectiveTarget) -> Posterior:
        def objective(log_maps: Floats) -> Floats:
            return self._training.score(self._backtest, log_maps)

        return Posterior(self._prior, objective, target.log_density, scale_free=self._trading.exposure is not None)

    def _weights(self, log_map: Floats, cells: np.ndarray) -> Floats:
        return limit_weight(map_weights(log_map, cells, self._trading.exposure), self._trading.max_weight or np.inf)

    def _seed_gap(self, totals: Floats, sums: Floats) -> float:
        """The expected sum of absolute differences, on an average evening, between the weights of two such samples.

        Each chain's mean log map is its row of `sums` over its row of `totals`.
        """
        rng, gaps = np.random.default_rng(0), []
        for _ in range(GAP_SPLITS):
            halves = np.array_split(rng.permutation(len(sums)), 2)
            one, other = (sums[half].sum(axis=0) / totals[half].sum(axis=0) for half in halves)
            gaps += [abs(self._weights(one, cells) - self._weights(other, cells)).sum() for cells in self._gap_evenings]
        return float(np.mean(gaps) / np.sqrt(2))  # A whole sample has half the variance of half of it.

    def _write_fit(self, found: Summary, target: ObjectiveTarget, other_evaluations: int, updates: int) -> Fit:
        training, options = self._training, self._options
        reached, tolerance = float(found.weights @ found.objective), options.chains.tolerance
        warnings = found.diagnostics.warnings(target, reached)
        if is_lowered := target != options.target:
            warnings["target-lowered"] = (
                f"The target of {options.target.mean:.4g} is out of reach, so it aims for {target.mean:.4g}, which one "
                "map in a thousand from the prior scores. target_mean sets another, and lower_target=false keeps it."
            )
        if found.gap > 2 * tolerance and not found.diagnostics.faults:
            warnings["seed-dependent"] = (
                f"Another seed would change the weights by about {found.gap:.2f} in all. Raise draws."
            )
        return training.fit(
            self._backtest.returns(found.log_map),
            max(abs(self._weights(found.log_map, cells)).max() for cells in training.data.by_evening(self._cells)),
            warnings,
            kind="gp",
            seed=options.seed,
            map=self._grid_map(found),
            seed_gap=found.gap,
            updates=updates,
            target_asked=options.target.mean if is_lowered else None,
            evaluations=found.evaluations + other_evaluations,
            **found.diagnostics.fields(target, reached, settled=found.gap < tolerance),
        )

    def _grid_map(self, found: Summary) -> GridMap:
        features, values = self._training.plan.features.names, self._training.data.values.T
        names = ["k0", *(f"{kind}_{feature}" for kind in ("length", "alpha") for feature in features)]
        medians = np.quantile(found.log_hyperparameters, 0.5, axis=0, weights=found.weights, method="inverted_cdf")
        return GridMap(
            edges=[inner.tolist() for inner in self._edges],
            centres=[_medians(column, inner) for column, inner in zip(values, self._edges, strict=True)],
            log_map=found.log_map.tolist(),
            log_map_sd=found.log_map_sd.tolist(),
            hyperparameters=dict(zip(names, np.exp(medians), strict=True)),
            temperatures=found.ladders,
        )


def _medians(values: Floats, edges: Floats) -> list[float]:
    ordered = np.sort(values)
    return [float(cell[len(cell) // 2]) for cell in np.split(ordered, np.searchsorted(ordered, edges))]
