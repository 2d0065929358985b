"""What the user can ask of a report, besides which runs it shows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from nextopen.analysis.attribution import Labels
from nextopen.analysis.factors import Factor
from nextopen.analysis.window import ALL_DAYS, Window

if TYPE_CHECKING:
    from nextopen.arguments import DateLike, FactorsLike, LabelsLike, ReadOptions


@dataclass(frozen=True)
class ReportOptions:
    """The arguments of `nextopen.report`, checked and with their files read."""

    risk_free: float = 0.0
    window: Window = ALL_DAYS
    labels: Sequence[Labels] = ()
    factors: Sequence[Factor] = ()

    @classmethod
    def of(
        cls,
        risk_free: float,
        start: DateLike,
        end: DateLike,
        labels: LabelsLike | None,
        by: str | None,
        factors: FactorsLike | None,
        read: ReadOptions | None,
    ) -> ReportOptions:
        window = Window.of(start, end)
        if labels is None and factors is None:
            return cls(risk_free, window)
        from nextopen.analysis.user_tables import read_factors, read_labels  # The readers are slow to load.

        found = [] if labels is None else [read_labels(labels, by, read)]
        return cls(risk_free, window, found, () if factors is None else read_factors(factors, read))
