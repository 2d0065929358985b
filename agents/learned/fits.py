"""What training leaves behind: plain data, the same in a file and in the `fits` view."""

from __future__ import annotations

import datetime
import json
import os
from itertools import pairwise
from math import prod
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

import numpy as np
import pydantic
from pydantic import Field

from nextopen.support.errors import AgentError

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FORMAT, VERSION = "nextopen-fit", 1
MAX_FILE_BYTES = 16 * 2**20


class _Data(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)


class Curve(_Data):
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


class GridMap(_Data):
    """The posterior of log f less its mean, in cells ordered with the last feature running fastest."""

    edges: list[list[float]]  # between the cells of each feature
    centres: list[list[float]]  # the median training value in each of them
    log_map: list[float]
    log_map_sd: list[float]
    hyperparameters: dict[str, float]  # posterior medians
    temperatures: list[list[float]]  # the ladder of β in each team of chains

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(edges) + 1 for edges in self.edges)

    @pydantic.model_validator(mode="after")
    def _check(self) -> Self:
        if any(low >= high for edges in self.edges for low, high in pairwise(edges)):
            raise ValueError("edges must rise")
        if tuple(map(len, self.centres)) != self.shape or {len(self.log_map), len(self.log_map_sd)} != {
            prod(self.shape)
        }:
            raise ValueError("the map must have a value for each cell")
        return self


class Fit(_Data):
    """A learned map, how it was trained and how far to trust it. docs/learned.md lists the fields."""

    format: Literal["nextopen-fit"] = "nextopen-fit"
    version: int = VERSION
    kind: Literal["dwp-grid", "dwp-bayes", "gp"]
    agent: str
    start: datetime.date
    end: datetime.date
    days: int
    assets: float
    features: Annotated[list[str], Field(min_length=1)]
    momentum_days: Annotated[int, Field(ge=2)]
    volatility_days: Annotated[int, Field(ge=2)]
    cost: float
    max_weight: Annotated[float | None, Field(gt=0)]
    objective: str
    benchmark: str
    reached: float | None
    yearly_return: float
    benchmark_return: float
    largest_weight: float
    seed: int | None = None
    target_mean: float | None = None
    target_sd: float | None = None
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
    curve: Curve | None = None
    map: GridMap | None = None

    @pydantic.model_validator(mode="after")
    def _check(self) -> Self:
        if self.kind == "gp" and (self.map is None or len(self.map.edges) != len(self.features)):
            raise ValueError("a gp fit needs a map with edges for each feature")
        if self.kind != "gp" and (self.p is None or self.features != ["cap"] or self.map is not None):
            raise ValueError(f"a {self.kind} fit needs p, the one feature cap and no map")
        return self

    @classmethod
    def from_json(cls, text: str | bytes, origin: str = "the fit") -> Fit:
        """From a file's text, or from the column `fit` of the `fits` view."""
        try:
            data = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise AgentError(f"{origin} is not a fit that `nextopen fit` wrote: {error}") from None
        if not isinstance(data, dict) or data.get("format") != FORMAT:
            raise AgentError(f"{origin} is not a fit that `nextopen fit` wrote")
        if data.get("version") != VERSION:
            raise AgentError(f"{origin} has format version {data.get('version')!r}; this Nextopen reads {VERSION}")
        try:
            return cls.model_validate(data)
        except pydantic.ValidationError as error:
            problem = error.errors()[0]
            place, cause = ".".join(map(str, problem["loc"])), problem["msg"].removeprefix("Value error, ")
            raise AgentError(f"{origin} is damaged: {place + ': ' if place else ''}{cause}") from None

    @classmethod
    def load(cls, path: str | Path) -> Fit:
        try:
            with open(path, "rb") as file:
                text = file.read(MAX_FILE_BYTES + 1)
        except OSError as error:
            raise AgentError(f"{path}: {error.strerror}") from None
        if len(text) > MAX_FILE_BYTES:
            raise AgentError(f"{path}: a fit has at most {MAX_FILE_BYTES:,} bytes")
        return cls.from_json(text, str(path))

    def save(self, path: str | Path) -> Path:
        """Write it whole or not at all. It replaces another fit, but no other kind of file."""
        path = check_destination(path)
        draft = path.with_name(f".{path.name}.{os.getpid()}.tmp")
        try:
            draft.write_text(self.model_dump_json(indent=1) + "\n", encoding="utf-8")
            draft.replace(path)
        except OSError as error:
            draft.unlink(missing_ok=True)
            raise AgentError(f"{path}: {error.strerror}") from None
        return path

    def policy(self) -> dict[str, Any]:
        """The little that trading needs, in a form that a paper account can keep."""
        policy = self.model_dump(include={"features", "momentum_days", "volatility_days", "max_weight", "p"})
        if self.map is not None:
            policy |= {"edges": [np.array(edges) for edges in self.map.edges], "log_map": np.array(self.map.log_map)}
        return policy

    def figures(self) -> dict[str, Figure]:
        """The paper's figures, by title."""
        from nextopen.agents.learned.figures import separate_figures

        return separate_figures(self)

    def plot(self, path: str | Path) -> Path:
        """Write all the figures as one picture: PNG, SVG or PDF, by the file's ending."""
        from nextopen.agents.learned.figures import write_picture

        return write_picture(self, Path(path))

    def __repr__(self) -> str:
        return "\n".join([*(f"{name:<16}{text}" for name, text in self._facts()), *self.warnings])

    __str__ = __repr__

    def _facts(self) -> list[tuple[str, str]]:
        objective = f"{self.objective} {'undefined' if self.reached is None else format(self.reached, '.4g')}"
        facts = [
            ("Agent", self.agent),
            ("Trained", f"{self.start} to {self.end}: {self.days:,} days, {self.assets:.0f} assets on average"),
            ("Cost", f"{self.cost * 1e4:g} bps"),
        ]
        if self.p is not None:
            facts.append(("p", f"{self.p:.4g}" + (f", posterior sd {self.p_sd:.2g}" if self.p_sd is not None else "")))
        if self.map is not None:
            sides = " x ".join(f"{side} {name}" for side, name in zip(self.map.shape, self.features, strict=True))
            facts.append(("Cells", sides))
            facts.append(
                ("Kernel", ", ".join(f"{name} {value:.3g}" for name, value in self.map.hyperparameters.items()))
            )
        if self.target_mean is not None:
            target = f"{self.target_mean:.4g}, sd {self.target_sd:.2g}"
            facts.append(("Target", f"{target}; the posterior's draws reach {self.posterior_objective:.4g}"))
        facts += [
            ("Objective", f"{objective} for the map that is traded"),
            ("In sample", f"{self.yearly_return:.2%} a year, against {self.benchmark_return:.2%} for {self.benchmark}"),
            ("Largest weight", f"{self.largest_weight:.1%}"),
        ]
        if self.converged is not None:
            ending = "stopped at the end of the budget" if self.stopped == "budget" else "stopped on good diagnostics"
            verdict = "converged" if self.converged else "NOT converged"
            rhat = "undefined" if self.rhat is None else f"{self.rhat:.3f}"
            facts.append(("Sampling", f"{self.chains} chains of {self.draws:,} draws, seed {self.seed}; {ending}"))
            facts.append(("Diagnostics", f"{verdict}: worst R-hat {rhat}, least effective sample size {self.ess:,.0f}"))
        if self.seed_gap is not None:
            facts.append(("Another seed", f"would change the weights by about {self.seed_gap:.3f} in all"))
        return facts


def check_destination(path: str | Path) -> Path:
    """Refuse now what `Fit.save` would refuse after training."""
    path = Path(path)
    if not path.parent.is_dir():
        raise AgentError(f"{path}: there is no folder {path.parent}")
    if path.exists():
        try:
            Fit.load(path)
        except AgentError:
            raise AgentError(f"{path} exists and is not a fit, so it is not replaced") from None
    return path
