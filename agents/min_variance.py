"""The unconstrained minimum-variance portfolio."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

import numpy as np
from pydantic import Field

from nextopen.agents.spectrum import Spectrum, WindowAgent, spectrum_of
from nextopen.market.dataset import Floats

if TYPE_CHECKING:
    from nextopen.market.view import Day

LEAST_SHRINKAGE = 1e-6  # keeps a singular covariance invertible, whatever the estimate


class MinVariance(WindowAgent, name="min-variance"):
    """The fully invested portfolio, shorts and all, that had the least variance over the window."""

    shrinkage: Annotated[
        float | None,
        Field(gt=0, le=1, description="towards a scaled identity; by default Ledoit and Wolf's, and only if singular"),
    ] = None

    def on_close(self, day: Day) -> Floats | None:
        weights = day.shared((least_variance, self.window, self.shrinkage), lambda: self._weights(day))
        if weights is None:
            self.wait(day)
            return None
        self._stuck = False
        return weights.copy()

    def _weights(self, day: Day) -> Floats | None:
        spectrum = spectrum_of(day, self.window)
        if not len(spectrum.positions):
            return None
        weights = np.zeros(len(day.symbols))
        weights[spectrum.positions] = least_variance(spectrum, self.shrinkage)
        return weights


def least_variance(spectrum: Spectrum, shrinkage: float | None = None) -> Floats:
    """Σ⁻¹1 / 1'Σ⁻¹1, where Σ is (1 - shrinkage) x the sample covariance + shrinkage x its mean variance x I."""
    variances, loadings = spectrum.variances, spectrum.loadings
    components, assets = loadings.shape
    sums = loadings.sum(axis=1)
    if shrinkage is None and components == assets:
        weights = (sums / variances) @ loadings
    else:
        shrinkage = shrinkage or max(ledoit_wolf(spectrum), LEAST_SHRINKAGE)
        floor = shrinkage * variances.sum() / assets  # the variance of every direction that the sample never took
        weights = (sums / ((1 - shrinkage) * variances + floor) - sums / floor) @ loadings + 1 / floor
    return weights / weights.sum()


def ledoit_wolf(spectrum: Spectrum) -> float:
    """The shrinkage with the least expected squared error (Ledoit and Wolf, 2004)."""
    assets, days = spectrum.deviations.shape
    variances = spectrum.variances * (days - 1) / days
    size = (variances**2).sum()
    distance = size - variances.sum() ** 2 / assets
    noise = (((spectrum.deviations**2).sum(axis=0) ** 2).mean() - size) / days
    return float(noise / distance) if noise < distance else 1.0
