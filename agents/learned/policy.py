"""The part of a fit that trading needs."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from nextopen.agents.baselines.generated import equal_weights, power_weights
from nextopen.agents.learned.features import Features
from nextopen.agents.learned.fit_format import FIT_FORMAT, Exposure, FitRecord
from nextopen.agents.learned.grid import cell_of, map_weights
from nextopen.market.dataset import Floats


@dataclass(frozen=True)
class Policy:
    """Turns features into weights: by a map on a grid, by the exponent p or, with neither, as a flat map would."""

    features: Features
    max_weight: float | None = None
    exposure: Exposure | None = None  # None for a long-only map
    p: float | None = None
    edges: list[Floats] | None = None
    log_map: Floats | None = None

    @classmethod
    def of(cls, fit: FitRecord) -> Policy:
        features = Features(fit.features, fit.momentum_days, fit.volatility_days)
        if fit.map is None:
            return cls(features, fit.max_weight, p=fit.p)
        edges = [np.array(inner) for inner in fit.map.edges]
        return cls(features, fit.max_weight, fit.exposure, edges=edges, log_map=np.array(fit.map.log_map))

    def weights(self, values: Floats) -> Floats:
        """Before any cap. `values` has a row for each of one or more assets, with every feature."""
        if self.edges is not None and self.log_map is not None:
            return map_weights(self.log_map, cell_of(values, self.edges), self.exposure)
        if self.exposure:
            return np.zeros(len(values))
        return power_weights(np.exp(values[:, 0]), self.p) if self.p else equal_weights(len(values))

    def as_data(self) -> dict[str, Any]:
        """For a paper account's state. The fields are named and versioned as a fit's are."""
        own = {"max_weight": self.max_weight, "p": self.p, "edges": self.edges, "log_map": self.log_map}
        exposure = self.exposure and self.exposure.model_dump()
        return {"version": FIT_FORMAT.version, **self.features.as_data(), **own, "exposure": exposure}

    @classmethod
    def from_data(cls, data: dict[str, Any]) -> Policy:
        data = FIT_FORMAT.upgrade(data, data.get("version", 1), "the account's fit")  # Format 1 states no version.
        features = Features(data["features"], data["momentum_days"], data["volatility_days"])
        exposure = data["exposure"] and Exposure(**data["exposure"])
        return cls(features, data["max_weight"], exposure, data.get("p"), data.get("edges"), data.get("log_map"))
