"""The types of the arguments that the public functions share."""

from __future__ import annotations

import datetime
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Literal, TypeAlias, TypedDict

import numpy as np

from nextopen.agents.base import Agent
from nextopen.feeds.sources import Sources
from nextopen.market.dataset import Dataset
from nextopen.market.market import Market

DataLike: TypeAlias = "Sources | Dataset | Market"
ReadOptions: TypeAlias = Mapping[str, object]  # docs/data.md lists them.

AgentLike: TypeAlias = str | Path | Agent | type[Agent] | Callable[..., object]  # A function takes the day.
AgentsLike: TypeAlias = AgentLike | Iterable[AgentLike] | Mapping[str, AgentLike]  # A mapping gives the runs' names.

DateLike: TypeAlias = str | datetime.date | np.datetime64 | None
FactorsLike: TypeAlias = "Sources"  # Names of the data's series, or tables of dates and factors' returns.
LabelsLike: TypeAlias = "Mapping[str, str] | Sources"  # By symbol or asset, as a mapping, a Series or a table.
DepositsLike: TypeAlias = "Mapping[str, float] | Mapping[datetime.date, float] | Sources"  # Or as in `500/monthly`.
HoldingsLike: TypeAlias = "Mapping[str, float] | Sources"
Progress: TypeAlias = Callable[[int, int], None]  # It is told how much is done, and how much there is in all.


class SettingsKeywords(TypedDict, total=False):
    """The fields of `Settings`, as keyword arguments. A test keeps the two the same."""

    cash: float
    cost_bps: float
    fee_per_share: float
    min_fee: float
    slippage_bps: float
    impact: float
    whole_shares: bool
    size_at: Literal["open", "close"]
    min_trade: float
    volume_cap: float | None
    borrow_fee: float
    cash_rate: float | str
    debt_rate: float | str
    deposits: DepositsLike | None
    holdings: HoldingsLike | None
    seed: int
    universe: Literal["members", "all"]
    also: str | Sequence[str]
    stale_days: int
    characteristic_days: int
    closes_only_fill: Literal["previous-close", "next-close"]
    net_limit: float
    gross_limit: float
    benchmark: str
    targets: bool
    keep: Literal["all", "equity"]
