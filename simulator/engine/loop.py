"""One function is one trading day. Replay, paper trading and sweeps all call it."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController

from nextopen.engine.agent_run import AgentRun
from nextopen.market.market import Market


def trade_day(market: Market, today: int, traders: Sequence[AgentRun]) -> None:
    """Book one day for every trader that is still running, and take its decision for the next."""
    morning, opening, bars = market.events(today)
    universe = market.universe(today)
    shared: dict[Hashable, Any] = {}
    for trader in traders:
        if trader.status != "running":
            continue
        _turn_page(market, today, trader)
        accounts = [account for account in trader.family if account.broker.solvent]  # its shadows, then itself
        for account in accounts:
            broker, yesterday = account.broker, account.broker.equity
            broker.before_open(morning)  # corporate actions apply, and due dividends are paid
            broker.at_open(opening)  # trades to the weights decided at the previous close
            account.statement = broker.at_close(bars)  # holdings are marked, and interest accrues
            account.last_return = broker.equity / yesterday - 1
        trader.journal.equity(trader.statement, trader.benchmark)
        if not trader.broker.solvent:
            trader.status, trader.message = "insolvent", f"equity fell below one cent on {market.dates[today]}"
            continue
        try:
            for account in accounts:
                if account.broker.solvent:
                    account.decide(market, today, universe, shared)
        except (Exception, SystemExit) as error:  # one agent's failure never stops the others
            trader.fail(error, account, str(market.dates[today]))


def _turn_page(market: Market, today: int, trader: AgentRun) -> None:
    journal = trader.journal
    if journal.day >= 0:
        trader.benchmark *= 1 + market.benchmark_returns(trader.settings.benchmark)[today]
        # Only now is it certain that yesterday ended its month: the exchange may have closed unplanned.
        if market.months[today] != market.months[journal.day]:
            journal.positions(trader.broker)
    journal.day = today


_thread_pools = cache(ThreadpoolController)


def one_blas_thread() -> Any:
    """A sum split over threads depends on their number, and results must not."""
    return _thread_pools().limit(limits=1, user_api="blas")
