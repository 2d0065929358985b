"""Replay history: all at once with `replay`, or a day at a time with `Replay`."""

from __future__ import annotations

import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Self, Unpack

from nextopen.agents.signals import SignalCache
from nextopen.arguments import AgentsLike, DataLike, DateLike, ReadOptions, SettingsKeywords
from nextopen.brokers.base import Broker
from nextopen.brokers.simulated import SimulatedBroker
from nextopen.engine.agent_run import AgentRun
from nextopen.engine.conditions import DailyConditions
from nextopen.engine.journal import FullJournal, Journal
from nextopen.engine.loop import one_blas_thread, trade_day
from nextopen.engine.snapshots import Close
from nextopen.inputs import (
    caveats_of,
    market_for,
    most_fills,
    named_agents,
    new_run,
    settings_for,
    source_of,
    span,
    standing,
)
from nextopen.provenance import provenance_of
from nextopen.results import Results
from nextopen.storage.recorders import DatabaseRecorder, MemoryRecorder
from nextopen.storage.runs import Mode
from nextopen.storage.stores import DatabaseStore, MemoryStore
from nextopen.support.errors import NextopenError

DAYS_A_STRIDE = 40  # Between looks at the journals. A batch ends with the holdings, so it should not be short.
ROWS_A_BATCH, ROWS_IN_ALL_BATCHES = 100_000, 400_000
SECONDS_A_BATCH = 2.0  # Readers can follow a slow run.


class Replay:
    """A replay that has not run yet. Iterate over it to see each close, or call `run`. Arguments are `replay`'s."""

    def __init__(
        self,
        data: DataLike,
        agents: AgentsLike,
        *,
        start: DateLike = None,
        end: DateLike = None,
        name: str | None = None,
        db: Path | str | None = None,
        read: ReadOptions | None = None,
        broker: type[Broker] = SimulatedBroker,
        debug: bool = False,
        mode: Mode = "replay",
        signal_cache: SignalCache | None = None,
        **settings: Unpack[SettingsKeywords],
    ) -> None:
        terms, named = settings_for(data, settings), named_agents(agents, name)
        self.market = market = market_for(data, terms, read)
        self.days = span(market, start, end)
        market.daily.prepare_for_trading()
        market.benchmark(terms.benchmark)  # A bad benchmark is refused here, before anything is written.
        journals = (FullJournal(terms.targets) if terms.keep == "all" else Journal() for _ in named)
        signal_cache, self._debug = signal_cache or SignalCache(), debug
        self._agent_runs = [
            AgentRun(agent, terms, journal, broker, signal_cache=signal_cache)
            for (_, agent), journal in zip(named, journals, strict=True)
        ]
        conditions = DailyConditions.of(terms, market, self.days[0])
        for agent_run in self._agent_runs:
            agent_run.follow(conditions)
        provenance = partial(provenance_of, broker=broker, data=source_of(market))  # A sweep records its own.
        runs = [
            new_run(own, mode, agent_run, market, self.days[0], None if mode == "sweep" else provenance(agent))
            for (own, agent), agent_run in zip(named, self._agent_runs, strict=True)
        ]
        self._db = None if db is None else Path(db).absolute()
        fills = len(runs) * most_fills(market, self.days) if terms.keep == "all" else 0
        self.recorder = MemoryRecorder(runs) if db is None else DatabaseRecorder(db, runs, fills)
        self._next = self.days[0]
        self._recorded_at = time.monotonic()
        self._closed = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __iter__(self) -> Iterator[Close]:
        while (close := self.step()) is not None:
            yield close

    @property
    def done(self) -> bool:
        return self._closed or all(agent_run.status != "running" for agent_run in self._agent_runs)

    def step(self) -> Close | None:
        """Book the next day and show its close; None once there is no more."""
        if self.done:
            return None
        with self._guarded():
            self._record_if_due()
            self._trade()
            close = Close.of(self.market, self._next - 1, dict(zip(self.recorder.names, self._agent_runs, strict=True)))
        if self.done:
            self.close()
        return close

    def run(self, progress: Callable[[int, int], None] | None = None) -> Results:
        """Book all the days that are left. `progress` hears of the days done and the days in all."""
        with self._guarded():
            while not self.done:
                for _ in range(min(DAYS_A_STRIDE, self.days.stop - self._next)):
                    self._trade()
                self._record_if_due()
                if progress:
                    progress(self._next - self.days.start, len(self.days))
        self.close()
        return self.results

    def close(self) -> None:
        """Store what has been booked. Runs that have days left end as `interrupted`."""
        if not self._closed:
            with self._guarded():
                self._record()
            self._closed = True
            self.recorder.close("it was closed before its last day")

    @property
    def results(self) -> Results:
        """Everything up to the last day booked."""
        if not self._closed:
            self._record()
            self.recorder.wait()
        names = self.recorder.names
        errors = {
            name: agent_run.error for name, agent_run in zip(names, self._agent_runs, strict=True) if agent_run.error
        }
        if isinstance(self.recorder, MemoryRecorder):
            return Results(MemoryStore(self.recorder), errors)
        assert self._db is not None
        return Results(DatabaseStore(self._db, names), errors)

    def _trade(self) -> None:
        trade_day(self.market, self._next, self._agent_runs)
        self._next += 1
        for agent_run in self._agent_runs if self._debug else ():
            if agent_run.error:
                raise agent_run.error
        if self._next == self.days.stop:
            for agent_run in self._agent_runs:
                agent_run.status = "finished" if agent_run.status == "running" else agent_run.status

    def _record_if_due(self) -> None:
        if self._db is not None:
            rows = sum(agent_run.journal.bulk_rows for agent_run in self._agent_runs)
            is_full = rows >= min(ROWS_A_BATCH * len(self._agent_runs), ROWS_IN_ALL_BATCHES)
            if is_full or time.monotonic() - self._recorded_at >= SECONDS_A_BATCH:
                self._record()

    def _record(self) -> None:
        batches = {}
        for position, agent_run in enumerate(self._agent_runs):
            if agent_run.journal.rows["equity"]:
                now = standing(agent_run, self.market, self.days.start)
                if agent_run.status != "running":
                    now = replace(now, caveats=caveats_of(agent_run, self.market, self.days.start))
                batches[position] = agent_run.journal.drain(self.market, agent_run.broker, now)
        if batches:
            self.recorder.record(batches)
        self._recorded_at = time.monotonic()

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        """Ctrl-C can strike in the middle of a day, so the days not yet handed over are dropped."""
        try:
            with one_blas_thread():
                yield
        except BaseException as error:
            self._closed = True
            self.recorder.close(str(error) if isinstance(error, NextopenError) else f"by {type(error).__name__}")
            raise


def replay(
    data: DataLike,
    agents: AgentsLike,
    *,
    start: DateLike = None,
    end: DateLike = None,
    name: str | None = None,
    db: Path | str | None = None,
    read: ReadOptions | None = None,
    broker: type[Broker] = SimulatedBroker,
    debug: bool = False,
    **settings: Unpack[SettingsKeywords],
) -> Results:
    """Run agents over history, in one pass, each with its own account.

    `data` is anything that `nextopen data import` reads (with its options in `read`), a `load_market`, or
    "synthetic". `agents` is an agent or a spec, a list of them, or a mapping from run names to them. `start` is the
    first decision day. With `db=None` the results stay in memory. With `debug`, an agent's error is raised at once,
    with its full traceback. Other keywords are `Settings`.
    """
    replaying = Replay(
        data, agents, start=start, end=end, name=name, db=db, read=read, broker=broker, debug=debug, **settings
    )
    if replaying.market is not data:  # Nobody else can use this market, so it needs only what a replay reads.
        replaying.market.drop_bar_table()
    results = replaying.run()
    for run in results.store.runs:
        if run.status == "failed":
            warnings.warn(run.message or "", RuntimeWarning, stacklevel=2)
    return results
