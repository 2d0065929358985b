"""Draws that outlive the posterior that they came from, and are weighted to fit a later one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np

from nextopen.agents.learned.sampling.smc import effective_share
from nextopen.market.dataset import Bools, Floats, Ints

MAX_KEPT_VALUES = 2**21  # Draws of maps take at most 8 MB of a paper account's state.


@dataclass(frozen=True)
class Draws:
    """Maps from every rung of the chains' ladders, oldest first.

    The warm rungs matter: the posterior is a thin shell about the target, which a month of returns moves by about its
    own width. Draws from the cold rung alone would soon miss much of it.
    """

    log_maps: np.ndarray  # [draw, cell], in single precision
    log_hyperparameters: np.ndarray
    log_proposal: Floats  # the density that each was drawn from, over that of the prior
    chain: Ints
    cohort: Ints  # the update that made it. `log_proposal` is known up to one constant for each cohort.

    def __len__(self) -> int:
        return len(self.chain)

    def __getitem__(self, rows: slice | Bools) -> Draws:
        return Draws(**{name: column[rows] for name, column in vars(self).items()})

    @classmethod
    def join(cls, parts: Sequence[Draws]) -> Draws:
        return cls(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(cls)))

    def weights(self, log_likelihood: Floats) -> Floats:
        """For the posterior with this likelihood. Each cohort's weights sum to its effective sample size."""
        weights = np.zeros(len(self))
        for cohort in np.unique(self.cohort):
            rows = np.flatnonzero(self.cohort == cohort)
            log_weights = log_likelihood[rows] - self.log_proposal[rows]
            if share := effective_share(log_weights):
                own = np.exp(log_weights - log_weights.max())
                weights[rows] = own * (share * len(rows) / own.sum())
        return weights


def log_ladder_density(log_likelihood: Floats, ladder: Floats) -> Floats:
    """For draws by sweep, rung and chain: the density of the even mixture of all rungs, over that of the prior.

    It is scaled so that the cold rung's is the likelihood. Each rung's constant follows from the next warmer one's
    draws, as the mean of likelihood^(rise in β).
    """
    rises = np.diff(ladder)[:, None] * log_likelihood[:, :-1]
    steps = np.logaddexp.reduce(np.logaddexp.reduce(rises, axis=2), axis=0) - np.log(rises.shape[0] * rises.shape[2])
    log_constants = np.r_[0, np.cumsum(steps)] - steps.sum()
    return np.logaddexp.reduce(ladder * log_likelihood[..., None] - log_constants, axis=-1) - np.log(len(ladder))
