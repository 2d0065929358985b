"""The one formula about a sample's moments that both agents and statistics need."""

from __future__ import annotations

from typing import Any


def psr_z(sharpe: Any, benchmark: Any, count: Any, skew: Any, kurtosis: Any) -> Any:
    """By how many standard errors a Sharpe ratio beats `benchmark` (Bailey and López de Prado, 2012).

    The probabilistic Sharpe ratio is the normal distribution function of this. Both ratios are per period, not
    yearly; `count` is the number of returns, and `kurtosis` is 3 for normal ones. Numbers or arrays will do.
    """
    variance = 1 - skew * sharpe + (kurtosis - 1) / 4 * sharpe**2
    return (sharpe - benchmark) * ((count - 1) / variance) ** 0.5
