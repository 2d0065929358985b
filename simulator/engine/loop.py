"""One function is one trading day. Replay, paper trading and sweeps all call it."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController

from nextopen.engine.run import Run
from nextopen.market.market import Market


def trade_day(market: Market, today: int, runs: Sequence[Run]) -> None:
    """Book one day for every run that is still going, and take its decision for the next."""
    morning, opening, bars = market.events(today)
    universe = market.universe(today)
    shared: dict[Hashable, Any] = {}
    for run in runs:
        if run.status != "running":
            continue
        benchmark = market.benchmark(run.settings.benchmark)
        _begin_day(market, today, run, benchmark.returns[today])
        accounts = [account for account in run.family if account.broker.solvent]
        for account in accounts:
            broker, yesterday, conditions = account.broker, account.broker.equity, account.conditions
            account.journal.todays_fills.clear()
            if conditions:
                broker.set_conditions(conditions.on(today, account.is_new))  # Today's deposit, rates and impact.
            broker.before_open(morning)  # Corporate actions apply, and due dividends are paid.
            broker.at_open(opening)  # It trades to the weights decided at the previous close.
            account.statement = broker.at_close(bars)  # Holdings are marked, and interest accrues.
            if conditions:
                account.last_return = account.weigh_by_time(conditions, today, yesterday)
            else:
                account.last_return = broker.equity / yesterday - 1
        run.journal.equity(run.statement, run.benchmark if benchmark.priced[today] else math.nan)
        if not run.broker.solvent:
            cause = "a withdrawal took all that was left" if run.is_emptied else "equity fell below one cent"
            run.status, run.message = "insolvent", f"{cause} on {market.dates[today]}"
            continue
        try:
            for account in accounts:
                if account.broker.solvent:
                    account.decide(market, today, universe, shared)
        except (Exception, SystemExit) as error:  # One agent's failure never stops the others.
            run.fail(error, account, str(market.dates[today]))


def _begin_day(market: Market, today: int, run: Run, benchmark_return: float) -> None:
    journal = run.journal
    if journal.day >= 0:
        run.benchmark *= 1 + benchmark_return
        # Only now is it certain that yesterday ended its month, as the exchange may have closed unplanned.
        if market.months[today] != market.months[journal.day]:
            journal.positions(run.broker)
    journal.day = today


_thread_pools = cache(ThreadpoolController)


def one_blas_thread() -> Any:
    """Keep linear algebra on one thread. A sum split over threads depends on their number, and results must not."""
    return _thread_pools().limit(limits=1, user_api="blas")
