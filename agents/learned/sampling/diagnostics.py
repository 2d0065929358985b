"""Whether to trust a sample, and what to tell the user if not."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from arviz_stats.base import array_stats

from nextopen.agents.learned.scoring.objective import ObjectiveTarget
from nextopen.market.dataset import Floats


class Thresholds(NamedTuple):
    """What a sample must meet to count as converged."""

    max_rhat: float
    min_ess: float


@dataclass(frozen=True)
class Diagnostics:
    """Rank-normalised split R-hat and bulk effective sample size (Vehtari et al., 2021), each at its worst."""

    chains: int
    draws: int
    rhat: float
    ess: float
    faults: list[str]

    @classmethod
    def of(cls, sample: Floats, thresholds: Thresholds, weights: Floats | None = None) -> Diagnostics:
        """`sample` is quantities by chains by draws. Uneven weights of the draws lower the effective sample size."""
        _, chains, draws = sample.shape
        varied = sample[np.ptp(sample, axis=(1, 2)) > 0]  # a constant, such as a pinned hyperparameter, has no R-hat
        rhat, ess = 1.0, float(chains * draws)
        if len(varied):
            with np.errstate(divide="ignore", invalid="ignore"):
                rhat, ess = float(np.max(array_stats.rhat(varied))), float(np.min(array_stats.ess(varied)))
        if weights is not None:
            ess *= float(weights.mean() ** 2 / (weights**2).mean())
        faults = []
        if not rhat < thresholds.max_rhat:  # NaN is a fault too.
            faults.append(f"R-hat is {rhat:.3f}, not under {thresholds.max_rhat:g}")
        if not ess >= thresholds.min_ess:
            faults.append(f"the effective sample size is {ess:.0f}, not {thresholds.min_ess:g}")
        return cls(chains, draws, rhat, ess, faults)

    def fields(self, target: ObjectiveTarget, reached: float, settled: bool = True) -> dict[str, Any]:
        """For a `Fit`. `settled` says that any further rule for stopping was met too."""
        return {
            "chains": self.chains,
            "draws": self.draws,
            "rhat": self.rhat if np.isfinite(self.rhat) else None,
            "ess": self.ess,
            "converged": not self.faults,
            "stopped": "diagnostics" if settled and not self.faults else "budget",
            "target_mean": target.mean,
            "target_sd": target.sd,
            "posterior_objective": reached,
        }

    def warnings(self, target: ObjectiveTarget, reached: float) -> dict[str, str]:
        """By their labels."""
        warnings = {}
        if target.is_missed_by(reached):
            what = "those that did best in the past" if reached < target.mean else "the least good of them"
            warnings["target-missed"] = (
                f"The target of {target.mean:.4g} is out of reach: the posterior's maps score {reached:.4g}, "
                f"and it settles on {what}. target_mean sets another."
            )
        if self.faults:
            warnings["not-converged"] = (
                f"The budget of {self.draws:,} draws ended before the chains converged: {'; '.join(self.faults)}. "
                "The result depends on the seed. Raise draws, or ask for less with target_mean."
            )
        return warnings
