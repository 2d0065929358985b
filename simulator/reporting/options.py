"""What the user can ask of a report, besides which runs it shows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from nextopen.analysis.attribution import Grouping, grouping_of
from nextopen.analysis.factor_choice import FactorChoice
from nextopen.analysis.window import ALL_DAYS, Window

if TYPE_CHECKING:
    from nextopen.arguments import DateLike, FactorsLike, LabelsLike, ReadOptions


@dataclass(frozen=True)
class ReportOptions:
    """The arguments of `nextopen.report`, checked and with their files read."""

    risk_free: float | None = None  # None stands for each run's own cash rate.
    window: Window = ALL_DAYS
    groupings: Sequence[Grouping] = ()  # Besides side and symbol. With none, each run is split by its data's labels.
    factors: FactorChoice = field(default_factory=FactorChoice)

    @classmethod
    def of(
        cls,
        risk_free: float | None,
        start: DateLike,
        end: DateLike,
        labels: LabelsLike | None,
        by: str | None,
        factors: FactorsLike | None,
        read: ReadOptions | None,
    ) -> ReportOptions:
        groupings = [] if by in (None, "side", "symbol") and labels is None else [grouping_of(by, labels, read)]
        return cls(risk_free, Window.of(start, end), groupings, FactorChoice.of(factors, read))
