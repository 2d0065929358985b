"""How a fit is stored: its fields, and the migrations from earlier formats."""

from __future__ import annotations

import datetime
from itertools import pairwise
from math import prod
from typing import Annotated, Any, Literal, Self

import pydantic
from pydantic import Field

from nextopen.support.errors import AgentError
from nextopen.support.versions import Format

FORMAT_NAME = "nextopen-fit"

# Format 1 has warnings but no labels. Each label, and words that only its warning had.
_FORMAT_1_WARNINGS = {
    "target-missed": "is out of reach",
    "not-converged": "before the chains converged",
    "seed-dependent": "Another seed would change",
    "several-modes": "has modes at",
    "rough-objective": "is rough in p",
    "no-gain": "No p has a positive objective",
    "p-at-edge": "at the edge of its range",
    "concentrated": "in one asset",
}


def _to_format_2(fit: dict[str, Any]) -> dict[str, Any]:
    """A fit of format 1 is long-only, and was trained on one span for daily trading, as format 2's defaults say.

    A paper account keeps only the fields that trading needs, so any of the others may be missing here.
    """
    labels = [label for label, words in _FORMAT_1_WARNINGS.items() if words in str(fit.get("warnings"))]
    return fit | {"version": 2, "spans": [(fit.get("start"), fit.get("end"))], "labels": labels, "exposure": None}


FIT_FORMAT: Format[dict[str, Any]] = Format([_to_format_2], AgentError)


class _Record(pydantic.BaseModel):
    """Plain data that cannot be changed."""

    model_config = pydantic.ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)


class Curve(_Record):
    """The objective over the grid of p and, for `dwp-bayes`, the posterior."""

    p: Annotated[list[float], Field(min_length=2)]
    objective: list[float | None]
    quadrature: list[float] | None = None  # the density at each of `bin_centres`, by numerical integration
    histogram: list[float] | None = None  # the density of the draws there
    bin_centres: list[float] | None = None
    modes: list[tuple[float, float]] = []  # each one's p and its share of the posterior
    interpolation_error: float | None = None  # the largest seen, in standard deviations of the target

    @pydantic.model_validator(mode="after")
    def _check(self) -> Self:
        bins = {len(values or ()) for values in (self.quadrature, self.histogram, self.bin_centres)}
        if len(self.objective) != len(self.p) or len(bins) > 1 or bins == {1}:
            raise ValueError("its lists must be equally long")
        return self


class GridMap(_Record):
    """The posterior of log f less its mean, in cells ordered with the last feature running fastest."""

    edges: list[list[float]]  # between the cells of each feature
    centres: list[list[float]]  # the median training value in each of them
    log_map: list[float]
    log_map_sd: list[float]
    hyperparameters: dict[str, float]  # posterior medians
    temperatures: list[list[float]]  # the ladder of β in each group of chains

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(edges) + 1 for edges in self.edges)

    @pydantic.model_validator(mode="after")
    def _check(self) -> Self:
        if any(low >= high for edges in self.edges for low, high in pairwise(edges)):
            raise ValueError("edges must rise")
        sizes = {len(self.log_map), len(self.log_map_sd), prod(self.shape)}
        if tuple(map(len, self.centres)) != self.shape or len(sizes) > 1:
            raise ValueError("the map must have a value for each cell")
        return self


class Exposure(_Record):
    """Of a long-short map: the sum of its weights' sizes, and the sum of its weights."""

    gross: Annotated[float, Field(gt=0)]
    net: float

    @property
    def sides(self) -> tuple[float, float]:
        """The sum of the longs, and of the shorts' sizes."""
        return (self.gross + self.net) / 2, (self.gross - self.net) / 2

    @pydantic.model_validator(mode="after")
    def _check(self) -> Self:
        if abs(self.net) >= self.gross:
            raise ValueError("net must lie between -gross and gross")
        return self


class FitRecord(_Record):
    """The fields of a fit, the same in a file and in the `fits` view. docs/learned.md explains them."""

    format: Literal["nextopen-fit"] = "nextopen-fit"
    version: int = FIT_FORMAT.version
    kind: Literal["dwp-grid", "dwp-bayes", "gp"]
    agent: str
    start: datetime.date
    end: datetime.date
    spans: list[tuple[datetime.date, datetime.date]]  # the stretches from `start` to `end` that it trained on
    days: int
    assets: float
    features: Annotated[list[str], Field(min_length=1)]
    momentum_days: Annotated[int, Field(ge=2)]
    volatility_days: Annotated[int, Field(ge=2)]
    cost: float
    borrow_fee: float = 0.0
    max_weight: Annotated[float | None, Field(gt=0)]
    rebalance: str | int = "daily"
    speed: float = 1.0
    left_out: list[str] = []  # the trading rules that were set, but that training does not model
    exposure: Exposure | None = None  # None for a long-only map
    half_life: float | None = None
    updates: int = 0  # since the map was last fitted from the prior
    objective: str
    benchmark: str
    reached: float | None
    yearly_return: float
    benchmark_return: float
    largest_weight: float
    seed: int | None = None
    target_mean: float | None = None
    target_sd: float | None = None
    target_asked: float | None = None  # the mean that was asked for, if it was out of reach and has been lowered
    posterior_objective: float | None = None
    p: float | None = None
    p_sd: float | None = None
    chains: int | None = None
    draws: int | None = None
    rhat: float | None = None
    ess: float | None = None
    seed_gap: float | None = None
    converged: bool | None = None
    stopped: Literal["diagnostics", "budget"] | None = None
    evaluations: int
    warnings: list[str] = []
    labels: list[str] = []  # a short name for each kind of warning
    curve: Curve | None = None
    map: GridMap | None = None

    @pydantic.model_validator(mode="after")
    def _check(self) -> Self:
        if self.kind == "gp" and (self.map is None or len(self.map.edges) != len(self.features)):
            raise ValueError("a gp fit needs a map with edges for each feature")
        if self.kind != "gp" and (self.p is None or self.features != ["cap"] or self.map is not None):
            raise ValueError(f"a {self.kind} fit needs p, the one feature cap and no map")
        return self
