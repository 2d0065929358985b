"""The unconstrained minimum-variance portfolio."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

import numpy as np
from pydantic import Field

from nextopen.agents.base import Skippable
from nextopen.agents.spectrum import Spectrum
from nextopen.agents.windowed import WindowAgent
from nextopen.market.dataset import Floats

if TYPE_CHECKING:
    from nextopen.agents.context import Day

LEAST_SHRINKAGE = 1e-6  # keeps a singular covariance invertible, whatever the estimate


class MinVariance(WindowAgent, Skippable, name="min-variance"):
    """The fully invested portfolio, shorts and all, that had the least variance over the window."""

    shrinkage: Annotated[
        float | None,
        Field(gt=0, le=1, description="towards a scaled identity; by default Ledoit and Wolf's, and only if singular"),
    ] = None

    def on_close(self, day: Day) -> Floats | None:
        weights = day.shared((MinVariance, self.window, self.shrinkage), lambda: self._weights(day))
        self.notice_left_out(day, day.spectrum(self.window).positions)
        if weights is None:
            self.wait(day)
            return None
        self._stuck = False
        return weights.copy()

    def _weights(self, day: Day) -> Floats | None:
        spectrum = day.spectrum(self.window)
        if not len(spectrum.positions):
            return None
        is_singular = len(spectrum.variances) < len(spectrum.positions)
        shrinkage = self.shrinkage or (max(ledoit_wolf(spectrum), LEAST_SHRINKAGE) if is_singular else 0.0)
        weights = np.zeros(len(day.symbols))
        weights[spectrum.positions] = least_variance(spectrum, shrinkage)
        return weights


def least_variance(spectrum: Spectrum, shrinkage: float) -> Floats:
    """Σ⁻¹1 / 1'Σ⁻¹1, for Σ = (1 - shrinkage) x covariance + shrinkage x mean variance x I."""
    variances, assets = spectrum.variances, len(spectrum.positions)
    # Directions that the sample never took have only the variance that shrinking gives them.
    floor = shrinkage * variances.sum() / assets
    unseen = 1 / floor if len(variances) < assets else 0.0
    amounts = spectrum.sums * (1 / ((1 - shrinkage) * variances + floor) - unseen)
    solution = unseen + spectrum.combined(amounts)
    return solution / solution.sum()


def ledoit_wolf(spectrum: Spectrum) -> float:
    """The shrinkage with the least expected squared error (Ledoit and Wolf, 2004)."""
    assets, days = spectrum.deviations.shape
    variances = spectrum.variances * (days - 1) / days
    size = (variances**2).sum()
    distance = size - variances.sum() ** 2 / assets
    noise = (((spectrum.deviations**2).sum(axis=0) ** 2).mean() - size) / days
    return float(noise / distance) if noise < distance else 1.0
