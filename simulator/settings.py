"""Everything about a run other than its data, its dates and its agent."""

from __future__ import annotations

from dataclasses import fields
from typing import Annotated, Any, Literal

import pydantic
from pydantic import BeforeValidator, Field

from nextopen.agents.base import explain
from nextopen.brokers.base import ONE_CENT, Terms
from nextopen.deposits import Deposits, deposits_from, holdings_from
from nextopen.market.market import MarketRules
from nextopen.support.errors import NextopenError


def _symbols(value: Any) -> Any:
    return tuple(value.split("+")) if isinstance(value, str) else value


class Settings(Terms):
    """An account's terms, the rules for reading its data, and what to record."""

    deposits: Annotated[
        Deposits, BeforeValidator(deposits_from), Field(description="a file of date and amount, or as in 500/monthly")
    ] = None
    holdings: Annotated[
        dict[str, float] | None,
        BeforeValidator(holdings_from),
        Field(description="a file of symbol and quantity: the shares owned at the start"),
    ] = None
    seed: Annotated[int, Field(ge=0, lt=2**63, description="with an agent's spec, seeds its generator")] = 0
    universe: Annotated[Literal["members", "all"], Field(description="`all` ignores index membership")] = "members"
    also: Annotated[
        tuple[str, ...], BeforeValidator(_symbols), Field(description="symbols to add to the universe, as A+B")
    ] = ()
    stale_days: Annotated[
        int, Field(ge=1, le=10**6, description="trading days without a price until an asset counts as delisted")
    ] = MarketRules.stale_days
    characteristic_days: Annotated[
        int, Field(ge=0, le=10**6, description="calendar days for which a characteristic holds")
    ] = MarketRules.characteristic_days
    closes_only_fill: Annotated[
        Literal["previous-close", "next-close"], Field(description="the fill price for data without opens")
    ] = "next-close"
    net_limit: Annotated[float, Field(gt=0, description="net exposure beyond this stops the run")] = 2.0
    gross_limit: Annotated[float, Field(gt=0, description="gross exposure of this or more stops the run")] = 100.0
    benchmark: Annotated[str, Field(description="`equal` or `market` weights free of costs, or a symbol")] = "equal"
    targets: Annotated[bool, Field(description="record each day's target weights, as paper accounts do")] = False
    keep: Annotated[Literal["all", "equity"], Field(description="`equity` records only that and notices")] = "all"

    @classmethod
    def of(cls, **given: Any) -> Settings:
        """Validate, with a message for users. `cost-bps` and `cost_bps` are the same."""
        try:
            settings = cls(**{name.replace("-", "_"): value for name, value in given.items()})
        except pydantic.ValidationError as error:
            raise NextopenError(f"settings: {explain(error, cls)}") from None
        if settings.cash < ONE_CENT and not settings.holdings:
            raise NextopenError(f"settings: cash={settings.cash:g}: without holdings it must be at least {ONE_CENT}")
        return settings

    @property
    def market_rules(self) -> MarketRules:
        return MarketRules(**{field.name: getattr(self, field.name) for field in fields(MarketRules)})
