"""A fit as users handle it: loading, saving, printing and plotting."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import TYPE_CHECKING

import pydantic

from nextopen.agents.learned.fit_format import FIT_FORMAT, FORMAT_NAME, FitRecord
from nextopen.support.errors import AgentError

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_FILE_BYTES = 16 * 2**20


class Fit(FitRecord):
    """A learned map, how it was trained and how far to trust it. docs/learned.md lists the fields."""

    @classmethod
    def from_json(cls, text: str | bytes, origin: str = "the fit") -> Fit:
        """From a file's text, or from the column `fit` of the `fits` view."""
        try:
            data = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise AgentError(f"{origin} is not a fit that `nextopen fit` wrote: {error}") from None
        if not isinstance(data, dict) or data.get("format") != FORMAT_NAME:
            raise AgentError(f"{origin} is not a fit that `nextopen fit` wrote")
        try:
            return cls.model_validate(FIT_FORMAT.upgrade(data, data.get("version"), origin))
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

    def figures(self) -> dict[str, Figure]:
        """The paper's figures, by title."""
        from nextopen.agents.learned.figures import separate_figures

        return separate_figures(self)

    def plot(self, path: str | Path) -> Path:
        """Write all the figures as one picture: PNG, SVG or PDF, by the file's ending."""
        from nextopen.agents.learned.figures import write_picture

        return write_picture(self, Path(path))

    def rules(self) -> str:
        """The rules of timing that it was trained for, as a spec writes them; empty for the defaults."""
        rules = [f"rebalance={self.rebalance}"] * (self.rebalance != "daily")
        return ",".join(rules + [f"speed={self.speed}"] * (self.speed != 1))

    def __repr__(self) -> str:
        return "\n".join([*(f"{name:<16}{text}" for name, text in self._facts()), *self.warnings])

    __str__ = __repr__

    def _facts(self) -> list[tuple[str, str]]:
        objective = f"{self.objective} {'undefined' if self.reached is None else format(self.reached, '.4g')}"
        spans = [f"{start} to {end}" for start, end in self.spans]
        spans = spans if len(spans) <= 3 else [spans[0], f"{len(spans) - 2} more spans", spans[-1]]
        facts = [
            ("Agent", self.agent),
            ("Trained", f"{', '.join(spans)}: {self.days:,} days, {self.assets:.0f} assets on average"),
            (
                "Cost",
                f"{self.cost * 1e4:g} bps" + f", and {self.borrow_fee:.2%} a year on shorts" * bool(self.exposure),
            ),
        ]
        if self.rules():
            facts.append(("Traded with", self.rules()))
        if self.exposure is not None:
            facts.append(("Long-short", f"gross exposure {self.exposure.gross:g}, net {self.exposure.net:g}"))
        if self.half_life is not None:
            facts.append(("Forgetting", f"a day counts half after {self.half_life:g} trading days"))
        if self.updates:
            facts.append(("Updates", f"{self.updates} since it was fitted from the prior"))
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
