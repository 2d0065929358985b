"""Where a replay's batches go: to a database, from a thread so that writing overlaps simulating, or nowhere."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from nextopen.storage.batches import Batch
from nextopen.storage.runs import RunRecord, unique_name
from nextopen.support.errors import StorageError

if TYPE_CHECKING:
    from nextopen.storage.writer import ReadyBatch

BATCHES_WAITING = 1  # Beyond this the simulation waits, so that memory does not grow with the number of fills.
ROWS_A_TRANSACTION = 200_000


class MemoryRecorder:
    """Keeps a replay's batches in memory."""

    def __init__(self, runs: Sequence[RunRecord]) -> None:
        taken: set[str] = set()
        self.runs = [replace(run, run=unique_name(run.run, taken)) for run in runs]
        self.names: list[str] = [run.run for run in self.runs]
        self.batches: list[list[Batch]] = [[] for _ in runs]

    def record(self, batches: dict[int, Batch]) -> None:
        """Take a batch for each of some runs, which are given by position."""
        for position, batch in batches.items():
            self.batches[position].append(batch)
            self.runs[position] = self.runs[position].with_standing(batch.standing)

    def wait(self) -> None:
        """Wait until everything recorded can be read."""

    def close(self, cause: str) -> None:
        """Whatever is still running was interrupted by `cause`."""
        for position, run in enumerate(self.runs):
            if run.status == "running":
                self.runs[position] = replace(run, status="interrupted", message=cause)


class DatabaseRecorder:
    """Writes a replay's batches to a database, from a second thread."""

    def __init__(self, path: Path | str, runs: Sequence[RunRecord], most_fills: float) -> None:
        from nextopen.storage.database import Database

        self._database = Database(path, most_fills=most_fills)
        try:
            with self._database.transaction() as connection:
                added = self._database.add_runs(connection, runs)
        except BaseException:
            self._database.close()
            raise
        self._ids, self.names = [run_id for run_id, _ in added], [name for _, name in added]
        self._thread = ThreadPoolExecutor(1, "nextopen-writer")
        self._waiting: deque[Future[None]] = deque()
        self._running = set(self._ids)
        self._broken = False

    def record(self, batches: dict[int, Batch]) -> None:
        from nextopen.storage.writer import ReadyBatch

        ready = {position: ReadyBatch(batch) for position, batch in batches.items()}
        self._waiting.append(self._thread.submit(self._write, ready))
        while self._waiting and (len(self._waiting) > BATCHES_WAITING or self._waiting[0].done()):
            is_writer_behind = not self._waiting[0].done()
            self._waiting.popleft().result()
            if is_writer_behind:
                self._database.checkpoint()

    def _write(self, batches: dict[int, ReadyBatch]) -> None:
        if self._broken:  # An earlier batch failed, and later days must not land after a gap.
            return
        self._broken, pending = True, deque(batches.items())
        while pending:
            ended, rows = set(), 0
            with self._database.transaction() as connection:
                while pending and rows < ROWS_A_TRANSACTION:
                    position, ready = pending.popleft()
                    self._database.write(connection, self._ids[position], ready)
                    rows += sum(len(days) for days, _, _ in ready.bulk.values())
                    if ready.batch.standing.status != "running":
                        ended.add(self._ids[position])
            self._running -= ended
        self._broken = False

    def wait(self) -> None:
        while self._waiting:
            self._waiting.popleft().result()

    def close(self, cause: str) -> None:
        try:
            self.wait()
        finally:
            self._thread.shutdown(cancel_futures=True)
            # If even this cannot be written, the next writer will notice that our lock is free.
            with self._database, suppress(StorageError):
                if self._running:
                    with self._database.transaction() as connection:
                        for run_id in self._running:
                            self._database.update_run(connection, run_id, status="interrupted", message=cause)
