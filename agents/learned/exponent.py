"""Learning the exponent p: by brute force, and by Metropolis-Hastings (the paper's equations 24 to 26)."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from nextopen.agents.learned.fit_format import Curve
from nextopen.agents.learned.fits import Fit
from nextopen.agents.learned.scoring.backtest import PowerBacktest
from nextopen.agents.learned.scoring.objective import NoPositiveObjective, ObjectiveTarget
from nextopen.agents.learned.training import Progress, Training
from nextopen.market.dataset import Floats

DRAWS_A_ROUND = 5000  # The paper keeps this many. The diagnostics are read after each round.
JUMP_SHARE = 0.1  # This share of proposals is uniform on the range, as Gaussian ones cannot cross between modes.
FINE_POINTS = 64_001  # The objective is interpolated at this many values of p.
CHECKED_POINTS = 32
INTERPOLATION_TOLERANCE = 0.05  # in standard deviations of the target
MAX_REFINEMENTS = 4
BINS = 80
SMALLEST_MODE = 0.02  # A mode with less than this share of the posterior is not reported.


@dataclass(frozen=True)
class ExponentRange:
    """The values that p may take, and the largest step of the grid over them."""

    low: float
    high: float
    step: float

    def grid(self) -> Floats:
        steps = int(np.ceil(round((self.high - self.low) / self.step, 6)))
        return np.linspace(self.low, self.high, steps + 1).round(12)


@dataclass(frozen=True, kw_only=True)
class MetropolisOptions:
    """How to sample p. These are the parameters of `dwp-bayes` with the same names."""

    chains: int
    burn_in: int
    draws: int
    proposal_sd: float
    max_rhat: float
    min_ess: float


class _Scorer:
    """The objective as a function of p."""

    def __init__(self, training: Training, exponents: ExponentRange) -> None:
        self.training, self.exponents, self.log_mu = training, exponents, training.data.values[:, 0]
        self.backtest = PowerBacktest(training.data, self.log_mu, training.plan.trading)
        self.evaluations = 0

    def __call__(self, exponents: Floats) -> Floats:
        self.evaluations += len(exponents)
        return self.training.score(self.backtest, exponents)

    def fit(self, p: float, warnings: dict[str, str], **found: Any) -> Fit:
        if min(p - self.exponents.low, self.exponents.high - p) < self.exponents.step:
            cause = " In real data, that is a sign of survivorship bias." if p < 0 else ""
            warnings = warnings | {"p-at-edge": f"p = {p:.4g} is at the edge of its range.{cause}"}
        data, cap, log_scores = self.training.data, self.training.plan.trading.max_weight, p * self.log_mu
        scores = np.exp(log_scores - data.over_each_evening(np.maximum, log_scores))
        largest = min(1 / data.over_each_evening(np.add, scores).min(), cap or 1.0)
        returns = self.backtest.returns(p)
        return self.training.fit(returns, largest, warnings, p=p, evaluations=self.evaluations, **found)


def best_exponent(training: Training, exponents: ExponentRange) -> Fit:
    scorer, grid = _Scorer(training, exponents), exponents.grid()
    values = scorer(grid)
    best = grid[values == values.max()]
    p = float(best[abs(best).argmin()])  # A tight cap makes several tie. Take the nearest to equal weights.
    warnings = (
        {} if values.max() > 0 else {"no-gain": f"No p has a positive objective; the best has {values.max():.4g}."}
    )
    return scorer.fit(p, warnings, kind="dwp-grid", curve=Curve(p=grid.tolist(), objective=_with_gaps(values)))


def posterior_exponent(
    training: Training,
    exponents: ExponentRange,
    target: ObjectiveTarget,
    options: MetropolisOptions,
    seed: int,
    progress: Progress,
) -> Fit:
    from nextopen.agents.learned.sampling.diagnostics import (  # Slow to load, and dwp-grid does without.
        Diagnostics,
        Thresholds,
    )

    scorer, thresholds = _Scorer(training, exponents), Thresholds(options.max_rhat, options.min_ess)
    grid, fine = exponents.grid(), np.linspace(exponents.low, exponents.high, FINE_POINTS)
    values = scorer(grid)
    objective, error = _interpolate(scorer, grid, values, fine, target)
    log_density = _log_density(objective, target)

    rng = np.random.default_rng(seed)
    sample = rng.choice(fine[objective > 0], (options.chains, 1))  # spread out, so that R-hat can tell

    def advance(count: int) -> Floats:
        return metropolis(
            lambda p: _log_density(np.interp(p, fine, objective), target),
            sample[:, -1],
            count,
            exponents,
            options.proposal_sd,
            rng,
        )

    sample = np.hstack([sample, advance(options.burn_in)])[:, -1:]
    while True:
        sample = np.hstack([sample, advance(min(DRAWS_A_ROUND, options.draws + 1 - sample.shape[1]))])
        diagnostics = Diagnostics.of(sample[None, :, 1:], thresholds)
        progress(diagnostics.draws, options.draws)
        if not diagnostics.faults or diagnostics.draws == options.draws:
            break

    draws, mass = sample[:, 1:].ravel(), _normalised(log_density)
    reached, modes = float(np.interp(draws, fine, objective).mean()), find_modes(fine, mass)
    warnings = diagnostics.warnings(target, reached)
    if len(modes) > 1:
        places = ", ".join(f"{p:.3g} ({share:.0%})" for p, share in modes)
        warnings["several-modes"] = (
            f"The posterior of p has modes at {places}. Its mean, which is traded, may lie in none."
        )
    if error > INTERPOLATION_TOLERANCE:
        warnings["rough-objective"] = (
            f"The objective is rough in p: its interpolation is off by {error:.2g} of the target's sd."
        )
    curve = Curve(
        p=grid.tolist(),
        objective=_with_gaps(values),
        modes=modes,
        interpolation_error=error,
        **_bins(draws, fine, mass),
    )
    found = diagnostics.fields(target, reached) | {"seed": seed, "p_sd": draws.std(), "curve": curve}
    return scorer.fit(float(draws.mean()), warnings, kind="dwp-bayes", **found)


def metropolis(
    log_density: Callable[[Floats], Floats],
    start: Floats,
    count: int,
    exponents: ExponentRange,
    proposal_sd: float,
    rng: np.random.Generator,
) -> Floats:
    """Returns a row of draws for each chain. Both proposals are symmetric, so equation 25 accepts either."""
    size = (count, len(start))
    steps, jumps = rng.normal(0, proposal_sd, size), rng.uniform(exponents.low, exponents.high, size)
    is_jump, slack = rng.random(size) < JUMP_SHARE, rng.standard_exponential(size)
    draws, p, density = np.empty(size), start, log_density(start)
    for draw in range(count):
        proposed = np.where(is_jump[draw], jumps[draw], p + steps[draw])
        proposed_density = log_density(proposed)
        accepted = (
            (proposed_density + slack[draw] > density) & (exponents.low <= proposed) & (proposed <= exponents.high)
        )
        draws[draw] = p = np.where(accepted, proposed, p)
        density = np.where(accepted, proposed_density, density)
    return draws.T


def find_modes(p: Floats, mass: Floats) -> list[tuple[float, float]]:
    """The separate stretches of the densest 99% of the posterior: each one's peak and mass."""
    falling = np.sort(mass)[::-1]
    inside = mass >= falling[np.searchsorted(np.cumsum(falling), 0.99)]
    stretches = np.flatnonzero(np.diff(inside, prepend=False, append=False)).reshape(-1, 2)
    modes = [(float(p[begin + mass[begin:end].argmax()]), float(mass[begin:end].sum())) for begin, end in stretches]
    return [mode for mode in modes if mode[1] >= SMALLEST_MODE]


def _interpolate(
    scorer: _Scorer, grid: Floats, values: Floats, fine: Floats, target: ObjectiveTarget
) -> tuple[Floats, float]:
    """The objective at each of `fine`, and its worst error at the posterior's quantiles.

    While that error is too large, the exact values at those quantiles are added to the grid.
    """
    from scipy.interpolate import Akima1DInterpolator

    if not (values > 0).any():
        raise NoPositiveObjective(float(values.max()))
    for _ in range(MAX_REFINEMENTS):
        lowest = min(values[np.isfinite(values)].min(), 0.0)  # for where the objective is undefined
        objective = Akima1DInterpolator(grid, np.maximum(values, lowest), method="makima")(fine.clip(grid[0], grid[-1]))
        if not (objective > 0).any():
            raise NoPositiveObjective(float(objective.max()))
        quantiles = (np.arange(CHECKED_POINTS) + 0.5) / CHECKED_POINTS
        checked = np.unique(np.searchsorted(np.cumsum(_normalised(_log_density(objective, target))), quantiles))
        exact = scorer(fine[checked])
        error = float(abs(np.maximum(exact, lowest) - objective[checked]).max() / target.sd)
        if error <= INTERPOLATION_TOLERANCE:
            break
        grid, first = np.unique(np.r_[grid, fine[checked].round(12)], return_index=True)
        values = np.r_[values, exact][first]
    return objective, error


def _log_density(objective: Floats, target: ObjectiveTarget) -> Floats:
    return np.where(objective > 0, target.log_density(np.maximum(objective, 1e-200)), -np.inf)


def _normalised(log_density: Floats) -> Floats:
    mass = np.exp(log_density - log_density.max())
    return mass / mass.sum()


def _bins(draws: Floats, fine: Floats, mass: Floats) -> dict[str, Any]:
    counts, edges = np.histogram(draws, BINS)
    # The trapezoid rule, with the mass below a bin's edge interpolated, as bins may be narrower than `fine`.
    below = np.r_[0, np.cumsum(mass[1:] + mass[:-1])]
    return {
        "bin_centres": ((edges[1:] + edges[:-1]) / 2).tolist(),
        "histogram": (counts / len(draws) / np.diff(edges)).tolist(),
        "quadrature": (np.diff(np.interp(edges, fine, below / below[-1])) / np.diff(edges)).tolist(),
    }


def _with_gaps(values: Floats) -> list[float | None]:
    return [value if np.isfinite(value) else None for value in values.tolist()]
