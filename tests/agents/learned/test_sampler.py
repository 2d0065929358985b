"""The Gaussian process and its sampler, on objectives that cost nothing to evaluate."""

from functools import reduce

import numpy as np
import pytest
from scipy import stats

from nextopen.agents import GP
from nextopen.agents.learned.sampling import chains
from nextopen.agents.learned.sampling.moves import Block, Particles, Posterior
from nextopen.agents.learned.sampling.prior import Prior
from nextopen.agents.learned.scoring.objective import NoPositiveObjective, ObjectiveTarget


def dense_kernel(shape, k0, lengths, alphas):
    """Equation 28, one pair of cells at a time."""
    axes = [(np.arange(side) - (side - 1) / 2) / (np.arange(side).std() or 1) for side in shape]
    cells = np.stack(np.meshgrid(*axes, indexing="ij"), -1).reshape(-1, len(shape))
    return k0**2 * np.prod((1 + (cells[:, None] - cells) ** 2 / (2 * alphas * lengths**2)) ** -alphas, axis=-1)


def sample(posterior, seed=0, **parameters):
    return chains.sample(
        posterior, GP(**parameters).chain_options(), seed, lambda totals, sums: 1.0, lambda done, total: None
    )[0]


@pytest.mark.parametrize("shape", [(7,), (8, 5), (1, 3), (3, 2, 4), (3, 4, 2, 3)])
def test_the_kronecker_root_equals_the_dense_one(shape):
    prior = Prior(shape, length=(-0.7, 0.3))
    points = np.random.default_rng(1).standard_normal((3, prior.size))
    roots = prior.roots(points)
    for row, log_map in enumerate(prior.log_maps(points, roots)):
        k0, *rest = np.exp(prior.log_hyperparameters(points)[row])
        kernel = dense_kernel(shape, k0, np.array(rest[: len(shape)]), np.array(rest[len(shape) :]))
        D, U = np.linalg.eigh(kernel)
        assert log_map == pytest.approx((U * np.sqrt(D)) @ U.T @ points[row, : prior.cells], abs=1e-7)
        factor = k0 * reduce(np.kron, [root[row] for root in roots])
        assert factor @ factor.T == pytest.approx(kernel, abs=1e-12)


def test_the_root_is_smooth_in_the_hyperparameters():
    prior = Prior((16,))
    points = np.zeros((2001, prior.size))
    points[:, -2] = np.linspace(-3, 3, len(points))
    assert abs(np.diff(prior.roots(points)[0], axis=0)).max() < 0.005


def test_the_likelihood_is_the_gamma_density_with_that_mean_and_sd():
    values, gamma = np.array([0.01, 3.0, 7.0, 8.5, 400.0]), stats.gamma(196, scale=7 / 196)
    assert (gamma.mean(), gamma.std()) == pytest.approx((7, 0.5))
    ours = ObjectiveTarget(7, 0.5).log_density(values)
    assert ours - ours[2] == pytest.approx(gamma.logpdf(values) - gamma.logpdf(7))


def test_a_flat_likelihood_returns_the_prior():
    prior = Prior((4, 3), k0=(0.3, 0.2), length=(-0.5, 0.4), alpha=(1.0, 0.7))
    found = sample(Posterior(prior, lambda maps: np.ones(len(maps)), np.zeros_like), draws=100)
    chosen = np.random.default_rng(0).random(len(found.weights)) < found.weights / found.weights.max()
    hyperparameters = found.log_hyperparameters[chosen]
    for draws, law in zip(hyperparameters.T, [prior.k0, *[prior.length] * 2, *[prior.alpha] * 2], strict=True):
        assert stats.kstest(draws, stats.norm(*law).cdf).pvalue > 0.001

    rng, centring = np.random.default_rng(0), np.eye(12) - 1 / 12
    kernels = [
        dense_kernel((4, 3), rng.lognormal(0.3, 0.2), rng.lognormal(-0.5, 0.4, 2), rng.lognormal(1, 0.7, 2))
        for _ in range(3000)
    ]
    assert found.log_map_sd == pytest.approx(np.sqrt(np.diag(centring @ np.mean(kernels, 0) @ centring)), rel=0.025)
    assert abs(found.log_map).max() < 0.04
    assert found.diagnostics.rhat < 1.02


def two_peaks(log_maps):
    """Good if the map favours one cell, and a little better if it favours another, far away."""
    weights = np.exp(log_maps - log_maps.max(axis=1, keepdims=True))
    weights /= weights.sum(axis=1, keepdims=True)
    return weights[:, 0] ** 2 + 1.3 * weights[:, -2] ** 2 - 0.05


@pytest.fixture(scope="module")
def exact():
    """A posterior with two modes, by weighting draws from the prior: points, their log maps and their weights."""
    posterior = Posterior(Prior((3, 3)), two_peaks, ObjectiveTarget(0.7, 0.1).log_density)
    points = np.random.default_rng(0).standard_normal((200_000, posterior.prior.size))
    log_maps = posterior.prior.log_maps(points, posterior.prior.roots(points))
    weights = stats.gamma.pdf(two_peaks(log_maps), 49, scale=0.1 / 7)
    return posterior, points, log_maps - log_maps.mean(axis=1, keepdims=True), weights / weights.sum()


def test_the_sampler_matches_importance_sampling_across_modes(exact):
    posterior, points, log_maps, weights = exact
    found, mean = sample(posterior, draws=120), weights @ log_maps
    assert found.log_map == pytest.approx(mean, abs=0.25)
    assert found.log_map_sd == pytest.approx(np.sqrt(weights @ (log_maps - mean) ** 2), rel=0.08)
    assert found.weights @ found.log_hyperparameters == pytest.approx(weights @ points[:, 9:], abs=0.08)
    assert found.weights @ found.objective == pytest.approx(weights @ two_peaks(log_maps), abs=0.006)
    assert len(found.ladders[0]) > 1


@pytest.mark.parametrize("move", ["slice", "step", "shift"])
def test_each_move_keeps_the_posterior_even_about_a_wrong_centre(exact, move):
    posterior, points, _, weights = exact
    rng = np.random.default_rng(1)
    start = points[rng.choice(len(points), 4000, p=weights)]
    particles = Particles(posterior, start, rng)
    particles.beta[:], particles.centre[:], start = 1, 0.5, start.copy()
    for turn, block in enumerate([*Block] * 6):
        particles.axis = turn // 4 % 2
        if move == "shift":
            particles.shift()
        else:
            (particles.slice_sample if move == "slice" else particles.step)(block, np.full(4000, 0.6))
    assert (particles.points != start).any(axis=1).mean() > 0.5
    assert particles.points.mean(axis=0) == pytest.approx(weights @ points, abs=0.1)
    assert (particles.points**2).mean(axis=0) == pytest.approx(weights @ points**2, rel=0.12)
    assert particles.values.std() == pytest.approx(0.1, abs=0.015)


def test_the_result_does_not_depend_on_the_cores(exact, monkeypatch):
    results = []
    for cores in (1, 3):
        monkeypatch.setattr(chains, "cpu_count", lambda cores=cores: cores)
        results.append(sample(exact[0], chains=40, draws=10, burn_in=0).log_map)
    assert results[0].tobytes() == results[1].tobytes()


def test_a_rare_positive_start_is_found_and_a_missing_one_is_reported():
    prior = Prior((4,), k0=(0, 0), length=(-3, 0), alpha=(3, 0))  # independent standard normals
    rare = Posterior(prior, lambda maps: maps[:, 0] - 4, np.zeros_like)
    expected = stats.truncnorm(4, np.inf).mean() - 4
    found = sample(rare, chains=16, draws=60)
    assert found.weights @ found.objective == pytest.approx(expected, rel=0.15)
    with pytest.raises(NoPositiveObjective, match=r"the best had -1\b"):
        sample(Posterior(prior, lambda maps: -1 - maps[:, 0] ** 2, np.zeros_like), chains=4)
